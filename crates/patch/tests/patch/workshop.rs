//! A folder in which test programs are built and run.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use probity_binary::{Selection, read_store};
use probity_coverage::{Coverage, Store};

pub struct Workshop(tempfile::TempDir);

/// How a script ended, and what it printed.
#[derive(Debug, PartialEq, Eq)]
pub struct Outcome {
    pub status: ExitStatus,
    pub text: String,
}

impl Workshop {
    /// A folder with the files of `programs/`, in which `script` has been run.
    pub fn new(script: &str) -> Self {
        let shop = Self(tempfile::tempdir().unwrap());
        shop.must(&format!("cp {:?}/tests/patch/programs/* . && {script}", env!("CARGO_MANIFEST_DIR")));
        shop
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    fn command(&self, script: &str) -> [String; 3] {
        ["sh".into(), "-c".into(), format!("cd {:?}; ulimit -c 0; exec >printed 2>&1; {script}", self.0.path())]
    }

    fn outcome(&self, status: ExitStatus) -> Outcome {
        Outcome { status, text: std::fs::read_to_string(self.path("printed")).unwrap() }
    }

    pub fn native(&self, script: &str) -> Outcome {
        let [shell, arguments @ ..] = self.command(script);
        self.outcome(Command::new(shell).args(arguments).status().unwrap())
    }

    #[track_caller]
    pub fn must(&self, script: &str) -> String {
        let outcome = self.native(script);
        assert!(outcome.status.success(), "{script}: {outcome:?}");
        outcome.text
    }

    /// Runs a script in probe mode. With no `modules`, the shell is measured too.
    pub fn probed(&self, store: &str, modules: &[&str], script: &str) -> Outcome {
        let selection = Selection { modules: modules.iter().map(|&name| name.into()).collect() };
        let command = self.command(script).map(Into::into);
        self.outcome(probity_patch::run(&command, &self.store(store), &selection, |_| {}).unwrap())
    }

    pub fn rewrite(&self, from: &str, to: &str) {
        probity_patch::rewrite(&self.path(from), &self.path(to)).unwrap();
    }

    pub fn store(&self, name: &str) -> Store {
        Store::create(&self.path(name)).unwrap()
    }

    /// The coverage of the files that were built here.
    pub fn coverage(&self, store: &str) -> Coverage {
        read_store(&self.store(store), |path: &Path| path.starts_with(self.path(""))).unwrap()
    }

    /// The names of the functions that ran.
    pub fn ran(&self, store: &str) -> BTreeSet<String> {
        self.coverage(store).functions().filter(|it| it.is_covered()).map(|it| it.name.clone()).collect()
    }

    /// The lines that ran.
    pub fn lines(&self, store: &str) -> Vec<u32> {
        self.coverage(store).lines().into_values().flatten().filter_map(|(line, ran)| ran.then_some(line)).collect()
    }

    /// Those of the function in `server.c` that crashes.
    pub fn lines_of_on_x(&self, store: &str) -> Vec<u32> {
        self.lines(store).into_iter().filter(|line| (32..=37).contains(line)).collect()
    }

    /// Why files were left out.
    pub fn skipped(&self, store: &str) -> Vec<String> {
        self.store(store).skipped().unwrap().into_iter().map(|skipped| skipped.reason).collect()
    }
}

pub fn names(list: &str) -> BTreeSet<String> {
    list.split(' ').map(String::from).collect()
}

pub fn is_installed(compiler: &str) -> bool {
    Command::new(compiler.split(' ').next().unwrap()).arg("--version").output().is_ok()
}
