//! `probity gen`: a supervisor that never runs the program's code, and worker processes that do.
//!
//! The program runs inside a worker, where a wild write can hit anything. So the supervisor holds all that was found,
//! and any worker can be replaced at any time. `steps` goes through these modules in order:
//!
//! 1. `request` makes the target, and `crew` starts the workers.
//! 2. `campaign` relays finds between them, for as long as `estimate` allows.
//! 3. `defects` confirms the failures natively.
//! 4. `choice` makes the tests.
//! 5. `faults` adds those in which a call fails.
//!
//! With `--against`, `comparing` comes before and after these. `merge` goes through them without the search.

mod board;
mod campaign;
mod choice;
mod clock;
mod comparing;
mod corpus;
mod crew;
mod defects;
mod dictionary;
mod error;
mod estimate;
mod faults;
mod files;
mod frontier;
mod grammars;
mod harness;
mod heap_defects;
mod link;
mod merge;
mod names;
mod protocol;
mod reach;
mod request;
mod session;
mod source_coverage;
mod steps;
mod suspects;
mod suspension;
mod unstable;
mod worker;

use std::time::Duration;

use probity_coverage::{Defect, Totals};

pub use error::Error;
pub use faults::locate_faults;
pub use grammars::{GrammarCoverage, GrammarFiles};
pub use heap_defects::replay_heap_defects;
pub use merge::{Merge, merge};
pub use probity_search::Shard;
pub use probity_search::{Strategy, Technique};
pub use request::Request;
pub use worker::serve;

/// The running executable must call [`serve`] when this is its only argument.
pub const WORKER_COMMAND: &str = "gen-worker";

/// Writes or continues a suite. `progress` is called many times a second.
///
/// It takes over SIGINT and SIGTERM, which from then on end the search and not the process.
pub fn generate(request: &Request, progress: &mut dyn FnMut(&Status)) -> Result<Generated, Error> {
    let request =
        Request { seed: request.shard.map_or(request.seed, |shard| shard.seed(request.seed)), ..request.clone() };
    match steps::generate(&request, None, progress) {
        Err(Error::NeverReads { program, .. }) if !request.harness && harness::is_in(&program) => {
            steps::generate(&Request { harness: true, ..request }, None, progress)
        }
        other => other,
    }
}

/// What [`generate`] is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Running the program up to its input, and replaying the tests that exist.
    Starting,
    /// Looking for cases on which another program differs.
    Comparing,
    /// Looking for new cases.
    Searching,
    /// Shrinking failures and running them natively.
    Confirming,
    /// Choosing and shrinking tests.
    Minimising,
    /// Running tests natively for their expected results.
    Recording,
}

/// How far [`generate`] has got.
#[derive(Clone, Copy, Debug)]
pub struct Status {
    /// What it is doing.
    pub phase: Phase,
    /// Since it began.
    pub elapsed: Duration,
    /// Runs of the search.
    pub runs: u64,
    /// The symbolic ones among them.
    pub paths: u64,
    /// Edges that were reached.
    pub edges: u64,
    /// Cases that may become tests.
    pub cases: usize,
    /// Places at which the program seems to fail.
    pub suspects: usize,
}

/// Why the search ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Its time, runs or paths were used up.
    Budget,
    /// Nothing was left to try.
    Exhausted,
    /// Ctrl-C or SIGTERM.
    Interrupted,
    /// Its workers kept dying.
    Broken,
    /// There was none, as suites were merged.
    Merged,
}

/// What [`generate`] wrote.
#[derive(Clone, Debug)]
pub struct Generated {
    /// The final counts.
    pub status: Status,
    /// Why the search ended.
    pub ending: Ending,
    /// Tests in the suite.
    pub tests: usize,
    /// How many of them were there before.
    pub old_tests: usize,
    /// How many of them leave a part of their result unchecked.
    pub inexact_tests: usize,
    /// Earlier tests that the program now fails. Their expected results are unchanged.
    pub failing_tests: Vec<String>,
    /// In how many of those it still exits, so that the change can be accepted.
    pub acceptable_tests: usize,
    /// What the tests cover.
    pub totals: Totals,
    /// What they cover of each grammar that was given.
    pub grammars: Vec<GrammarCoverage>,
    /// Each with its input, as a path inside the suite.
    pub defects: Vec<Defect>,
    /// Whatever else the user should know, one sentence each.
    pub notes: Vec<String>,
}
