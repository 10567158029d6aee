//! The engine, judged by native runs of small C programs.

mod examples;
mod fidelity;
mod open;
mod outcomes;
mod probes;
mod seal;
mod sifter;
mod watcher;

use std::path::Path;
use std::process::Command;

use probity_engine::Machine;
use probity_model::{ModuleAddress, Target};
use tempfile::TempDir;

struct Program {
    folder: TempDir,
    target: Target,
}

impl Program {
    fn compile(source: &str, flags: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let program = folder.path().join("program");
        let compiler = if source.ends_with(".cpp") { "g++" } else { "gcc" };
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(source);
        let mut command = Command::new(compiler);
        assert!(
            command
                .args(["-w", "-pthread"])
                .args(flags)
                .arg(source)
                .arg("-o")
                .arg(&program)
                .status()
                .unwrap()
                .success()
        );
        Self { folder, target: Target { program, argv0: "program".into(), ..Target::default() } }
    }

    /// The whole executable is under test, and no library is.
    fn start(&self) -> Machine {
        let program = self.target.program.clone();
        let all = ModuleAddress(0)..ModuleAddress(1 << 32);
        let scope = move |path: &Path| (path == program).then(|| all.clone()).into_iter().collect();
        Machine::start(&self.target, Box::new(scope)).unwrap()
    }

    fn fuel(&self) -> u64 {
        self.target.limits.fuel()
    }
}
