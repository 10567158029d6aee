//! A suite, in memory.

use std::collections::BTreeSet;

use probity_coverage::{Defect, Fault};
use probity_model::{Case, Target};

use crate::Expectation;

/// Tests and known defects of one program.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Suite {
    /// What is run. Its program is a bare name if the suite's is not on this machine's `PATH`.
    pub target: Target,
    /// The tests.
    pub tests: Vec<Test>,
    /// The cases that crash or hang.
    pub defects: Vec<KnownDefect>,
    /// Figures about the search.
    pub summary: Summary,
}

impl Suite {
    /// A copy with just the tests and defects of these names, or with all if there are none. An error is a name it lacks.
    pub fn only<'a>(&self, names: &'a [String]) -> Result<Self, &'a str> {
        let (mut suite, mut missing) = (self.clone(), BTreeSet::from_iter(names));
        if !names.is_empty() {
            suite.tests.retain(|test| missing.remove(&test.name));
            suite.defects.retain(|known| missing.remove(&known.path()));
        }
        missing.first().map_or(Ok(suite), |&name| Err(name))
    }
}

/// A case and what it should give.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Test {
    /// Unique among the tests, and fit to name a file: see [`file_name`](crate::file_name).
    pub name: String,
    /// What is run.
    pub case: Case,
    /// The call that is made to fail.
    pub fault: Option<Fault>,
    /// What it should give.
    pub expected: Expectation,
}

/// A defect and a case that shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KnownDefect {
    /// Unique among the defects, and fit to name a file.
    pub name: String,
    /// What is run.
    pub case: Case,
    /// What goes wrong. Its `input` is set, to `defects/NAME`, when the suite is written.
    pub defect: Defect,
}

impl KnownDefect {
    /// Where its input lies in the suite, which is also its name among the tests.
    pub fn path(&self) -> String {
        format!("defects/{}", self.name)
    }
}

/// What `summary.json` holds besides the count of tests and the defects.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    /// All executions.
    pub runs: u64,
    /// Symbolic executions.
    pub paths: u64,
    /// Further members.
    pub more: serde_json::Map<String, serde_json::Value>,
}
