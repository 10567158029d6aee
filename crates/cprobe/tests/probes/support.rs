//! A temporary folder in which programs are built and run.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use probity_coverage::source::{Part, SourceCoverage, SourceFile};
use probity_coverage::{STORE_VARIABLE, Store};
use probity_cprobe::{Request, compile};

pub struct Folder(tempfile::TempDir);

/// GCC, and Clang if it is installed.
pub fn compilers() -> Vec<&'static str> {
    ["gcc", "clang"].into_iter().filter(|name| Command::new(name).arg("--version").output().is_ok()).collect()
}

impl Folder {
    pub fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        files.iter().for_each(|(name, text)| fs::write(folder.path(name), text).unwrap());
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    /// Runs `probity cc` with these words, in which `./` is the folder, and gives its warnings.
    pub fn cc_warning(&self, words: &str) -> Vec<String> {
        let has = |option| words.split(' ').any(|word| word == option);
        let command = words.split(' ').skip_while(|word| word.starts_with("--"));
        let command = command.map(|word| word.strip_prefix("./").map_or(word.into(), |name| self.path(name).into()));
        let request =
            Request { command: command.collect(), mcdc: has("--mcdc"), checks: has("--checks"), fast: has("--fast") };
        let mut warnings = Vec::new();
        assert!(compile(&request, None, &mut |warning| warnings.push(warning.into())).unwrap().success(), "{words}");
        warnings
    }

    #[track_caller]
    pub fn cc(&self, words: &str) {
        assert_eq!(self.cc_warning(words), [""; 0], "{words}");
    }

    /// Runs a command in the folder, with `store` as its store.
    pub fn run(&self, words: &str) -> Output {
        let mut words = words.split(' ');
        let program = words.next().unwrap();
        let mut command = Command::new(program.strip_prefix("./").map_or(program.into(), |name| self.path(name)));
        command.args(words).current_dir(self.path("")).env(STORE_VARIABLE, "store").output().unwrap()
    }

    /// The same for one that must succeed; gives what it prints.
    #[track_caller]
    pub fn output(&self, words: &str) -> String {
        let output = self.run(words);
        assert!(output.status.success(), "{words}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Reads the store and removes it.
    pub fn take_coverage(&self) -> SourceCoverage {
        let coverage = Store::open(&self.path("store")).unwrap().source_coverage().unwrap();
        fs::remove_dir_all(self.path("store")).unwrap();
        coverage
    }

    pub fn take_file(&self, name: &str) -> SourceFile {
        self.take_coverage().files.remove(self.path(name).to_str().unwrap()).unwrap()
    }
}

/// Checks that the lines that end in `// yes` ran, that those with `// no` did not, and that `// none` has no code.
#[track_caller]
pub fn assert_lines(file: &SourceFile, source: &str) {
    let lines = file.lines();
    for (text, number) in source.lines().zip(1..) {
        for (mark, expected) in [("// yes", Some(true)), ("// no", Some(false)), ("// none", None)] {
            assert!(!text.ends_with(mark) || lines.get(&number).copied() == expected, "line {number}: {text}");
        }
    }
}

/// Each outcome as `LINE LABEL`, of those that were or were not reached.
pub fn outcomes(file: &SourceFile, wanted: bool) -> Vec<String> {
    let parts = file.parts.iter().filter(|&(_, &reached)| reached == wanted);
    parts
        .filter_map(
            |((site, part), _)| {
                if let Part::Outcome(label) = part { Some(format!("{} {label}", site.line)) } else { None }
            },
        )
        .collect()
}
