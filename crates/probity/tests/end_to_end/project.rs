//! A temporary folder with a program in it, and the suite that is made for it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

pub const COMMANDS: &str = include_str!("programs/commands.c");
/// A budget that is ample for these programs.
pub const COUNTED: &str = "--max-runs 20000 --jobs 1";

pub struct Project(tempfile::TempDir);

/// How a command ended.
pub struct Ended {
    pub status: Option<i32>,
    /// Standard output, then standard error.
    pub text: String,
}

impl From<Output> for Ended {
    fn from(output: Output) -> Self {
        Self {
            status: output.status.code(),
            text: String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into(),
        }
    }
}

impl Ended {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}", self.text);
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.text.contains(words), "{words:?} is not in:\n{}", self.text);
        self
    }
}

impl Project {
    pub fn new(source: &str, flags: &str) -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        project.build(source, flags);
        project
    }

    /// Makes `prog`, unless the flags name another output.
    pub fn build(&self, source: &str, flags: &str) {
        self.write("prog.c", source);
        let mut gcc = Command::new("gcc");
        gcc.current_dir(&self.0).args(["-w", "-g", "prog.c", "-o", "prog"]).args(flags.split_whitespace());
        Ended::from(gcc.output().unwrap()).exits(0);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_probity"));
        command.current_dir(&self.0).args(words.split_whitespace());
        command
    }

    pub fn probity(&self, words: &str) -> Ended {
        self.command(words).output().unwrap().into()
    }

    /// Runs a shell command, with `probity` on its PATH.
    pub fn shell(&self, line: &str) -> Ended {
        let folder = Path::new(env!("CARGO_BIN_EXE_probity")).parent().unwrap();
        let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
        Command::new("sh").args(["-c", line]).env("PATH", path).current_dir(&self.0).output().unwrap().into()
    }

    /// Runs `gen` on `prog` with a counted budget.
    pub fn generate(&self, options: &str) -> Ended {
        self.probity(&format!("gen {COUNTED} {options} -- ./prog"))
    }

    pub fn summary(&self) -> Value {
        serde_json::from_slice(&fs::read(self.path("probity-suite/summary.json")).unwrap()).unwrap()
    }

    pub fn defects(&self) -> Vec<Value> {
        self.summary()["defects"].as_array().unwrap().clone()
    }

    pub fn input_of(&self, defect: &Value) -> PathBuf {
        self.path("probity-suite").join(defect["input"].as_str().unwrap())
    }

    /// Every file below a folder, by its path from there.
    pub fn files(&self, folder: &str) -> BTreeMap<String, Vec<u8>> {
        let root = self.path(folder);
        let entries = walkdir::WalkDir::new(&root).into_iter().map(Result::unwrap).filter(|e| e.file_type().is_file());
        let name = |path: &Path| path.strip_prefix(&root).unwrap().to_str().unwrap().to_owned();
        entries.map(|entry| (name(entry.path()), fs::read(entry.path()).unwrap())).collect()
    }

    pub fn inputs(&self) -> BTreeMap<String, Vec<u8>> {
        self.files("probity-suite/inputs")
    }

    /// Runs `prog` with no part of probity involved.
    pub fn run_natively(&self, input: &Path) -> Output {
        Command::new(self.path("prog")).current_dir(&self.0).stdin(File::open(input).unwrap()).output().unwrap()
    }

    /// What `prog` prints for all tests together.
    pub fn native_output(&self) -> String {
        let inputs = self.inputs().into_keys().map(|name| self.path("probity-suite/inputs").join(name));
        inputs.map(|input| Ended::from(self.run_natively(&input)).text).collect()
    }

    /// Checks that the tests of `commands.c` draw each of its answers.
    #[track_caller]
    pub fn assert_all_answers(&self) {
        let output = self.native_output();
        for answer in ["hello", "stranger", "no digit", "lucky", "digit ", "unknown"] {
            assert!(output.contains(answer), "{answer:?} is not in:\n{output}");
        }
    }
}
