//! Builds the test programs.

use std::path::{Path, PathBuf};
use std::process::Command;

use probity_binary::{Binary, Cfg};
use probity_model::ModuleAddress;
use tempfile::TempDir;

/// A scratch folder that holds the program `p`.
pub struct Build(TempDir);

impl Build {
    /// Copies a file of `programs/` into a new folder, and runs `COMPILER FILE -o p REST` there.
    pub fn new(compiler: &str, source: &str, rest: &str) -> Build {
        let build = Build(tempfile::tempdir().unwrap());
        let from = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/binary/programs").join(source);
        std::fs::copy(from, build.path(source)).unwrap();
        build.shell(&format!("{compiler} {source} -o p {rest}"));
        build
    }

    pub fn shell(&self, script: &str) -> String {
        let output = Command::new("sh").args(["-c", script]).current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    pub fn open(&self, name: &str) -> Binary {
        Binary::open(&self.path(name)).unwrap()
    }
}

/// Those of the commands whose compiler is installed.
pub fn installed<'a>(commands: &[&'a str]) -> Vec<&'a str> {
    let works = |command: &&str| Command::new(command.split(' ').next().unwrap()).arg("--version").output().is_ok();
    commands.iter().copied().filter(works).collect()
}

pub fn address_of(binary: &Binary, name: &str) -> ModuleAddress {
    binary.symbols_named(name).next().unwrap_or_else(|| panic!("no symbol {name}")).address
}

pub fn graph(binary: &Binary) -> Cfg {
    Cfg::build(binary, &binary.code_under_test())
}
