//! Repeated runs of one case, and what follows from them.

use probity_coverage::Panic;

use crate::{End, Expectation, Limit, Masks, NativeRun};

/// What the runs of one case have in common.
#[derive(Clone, Debug)]
pub struct Observations {
    /// Fits every run that exited.
    exits: Option<Expectation>,
    /// How each other run ended.
    failures: Vec<End>,
    /// That of the first run that panicked.
    panic: Option<Panic>,
    /// What the sandbox has applied to the native runs.
    pub(crate) masks: Masks,
}

/// A run in the sealed engine that exited.
#[derive(Clone, Copy, Debug)]
pub struct SealedRun<'a> {
    /// Its exit status.
    pub status: u8,
    /// Its standard output.
    pub stdout: &'a [u8],
    /// Its standard error.
    pub stderr: &'a [u8],
}

/// How a case behaves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Behaviour {
    /// It always exits, so it can be a test.
    Test(Expectation),
    /// This signal always kills it.
    Crash(i32),
    /// It always panics, and exits with this status.
    Panic(u8, Panic),
    /// It never ends in time.
    Hang,
    /// It always passes this limit.
    Over(Limit),
    /// It fails in this way, but not always.
    Flaky(End),
}

impl Behaviour {
    /// How every run ends, if each crashes or panics.
    pub fn crash(&self) -> Option<End> {
        match *self {
            Self::Crash(signal) => Some(End::Signal(signal)),
            Self::Panic(status, _) => Some(End::Panic(status)),
            _ => None,
        }
    }
}

impl Observations {
    /// Starts from one native run.
    pub fn new(run: NativeRun) -> Self {
        let mut seen = Self { exits: None, failures: Vec::new(), panic: None, masks: Masks::default() };
        seen.add(run);
        seen
    }

    /// Adds a native run.
    pub fn add(&mut self, run: NativeRun) {
        match (run.end, &mut self.exits) {
            (End::Exit(status), None) => self.exits = Some(Expectation::exactly(status, run)),
            (End::Exit(status), Some(expected)) => {
                expected.widen_streams(status, &run.stdout, &run.stderr);
                expected.widen_files(&run.files);
            }
            (failure, _) => {
                self.failures.push(failure);
                self.panic = self.panic.take().or_else(|| run.panic());
            }
        }
    }

    /// Adds a repeat with another clock, pid and randomness. It can only leave more unchecked.
    pub fn add_sealed(&mut self, run: &SealedRun) {
        if let Some(expected) = &mut self.exits {
            let [stdout, stderr] = [run.stdout, run.stderr].map(|bytes| self.masks.apply(bytes.into()));
            expected.widen_streams(run.status, &stdout, &stderr);
        }
    }

    pub(crate) fn always_exits(&self) -> bool {
        self.failures.is_empty()
    }

    pub(crate) fn is_exact(&self) -> bool {
        self.exits.as_ref().is_some_and(Expectation::is_exact)
    }

    /// What follows from the runs so far.
    pub fn behaviour(&self) -> Behaviour {
        let Some(&first) = self.failures.first() else {
            return Behaviour::Test(self.exits.clone().expect("there is always a first run"));
        };
        let is_steady = self.exits.is_none() && self.failures.iter().all(|&end| end == first);
        match first {
            End::Signal(signal) if is_steady => Behaviour::Crash(signal),
            End::Panic(status) if is_steady => Behaviour::Panic(status, self.panic.clone().unwrap_or_default()),
            End::Hang if is_steady => Behaviour::Hang,
            End::Over(limit) if is_steady => Behaviour::Over(limit),
            _ => Behaviour::Flaky(first),
        }
    }
}
