//! The state that the steps of one `gen` share.

use std::time::{Duration, Instant};

use probity_binary::Symbolizer;
use probity_model::{Case, Target};
use probity_report::{Sample, Timeline};
use probity_suite::{KnownDefect, Pool, Test};

use crate::board::Counts;
use crate::clock::Clock;
use crate::corpus::Corpus;
use crate::crew::Crew;
use crate::estimate::Estimate;
use crate::suspects::{Suspect, Suspects};
use crate::{Phase, Request, Status};

/// A test of the suite that is continued. Its expected results are never changed here.
pub struct OldTest {
    pub test: Test,
    /// Unknown if there was no time to run it.
    pub passes: Option<bool>,
    /// Whether it was run, and the program exited.
    pub exited: bool,
}

pub struct Session<'a> {
    pub request: &'a Request,
    pub is_merging: bool,
    pub target: Target,
    pub clock: Clock,
    pub crew: Crew,
    pub pool: Pool,
    pub symbolizer: Symbolizer,
    pub corpus: Corpus,
    pub suspects: Suspects,
    /// The heap errors before the snapshot; `None` if they could not be sought.
    pub errors_at_start: Option<Vec<Suspect>>,
    pub old_tests: Vec<OldTest>,
    pub estimate: Estimate,
    /// Of this search.
    pub counts: Counts,
    pub notes: Vec<String>,
    /// Of the earlier searches.
    pub timeline: Timeline,
    pub samples: Vec<Sample>,
    pub grammars: probity_search::Grammars,
    pub progress: &'a mut dyn FnMut(&Status),
}

impl Session<'_> {
    pub fn report(&mut self, phase: Phase) -> Status {
        let Counts { runs, paths, covered: edges, .. } = self.counts;
        let (elapsed, cases, suspects) = (self.clock.elapsed(), self.corpus.cases.len(), self.suspects.len());
        let status = Status { phase, elapsed, runs, paths, edges, cases, suspects };
        (self.progress)(&status);
        status
    }

    /// Notes how far the search has got. Only a search that the clock ends has times, since any other repeats exactly.
    pub fn sample(&mut self, runs: u64, edges: u64) {
        let seconds = self.clock.budget.map(|_| self.clock.elapsed().as_secs_f64());
        self.samples.push(Sample { runs, edges, seconds });
    }

    pub fn note_mended(&mut self, known: &KnownDefect) {
        self.notes.push(format!("the known defect {} no longer shows", known.name));
    }

    pub fn old_cases(&self) -> Vec<Case> {
        self.old_tests.iter().map(|old| old.test.case.clone()).collect()
    }
}

/// How long something takes.
pub fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let start = Instant::now();
    (work(), start.elapsed())
}
