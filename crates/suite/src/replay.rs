//! Checks a program against a suite.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use probity_model::DefectKind;

use crate::{Behaviour, End, Expectation, KnownDefect, Pool, Result, Sandbox, Stop, Suite, Test, diff};

/// A test gets this many timeouts, as it may have been made on a faster machine or a better optimised build.
pub const PATIENCE: u32 = 4;

/// The results of a replay, in the suite's order.
#[derive(Debug)]
pub struct Replay<'a> {
    /// One for each test.
    pub tests: Vec<TestResult<'a>>,
    /// One for each known defect.
    pub defects: Vec<(&'a KnownDefect, DefectState)>,
}

impl Replay<'_> {
    /// Puts the results that were accepted into a suite, and says whether there were any.
    pub fn update(&self, suite: &mut Suite) -> bool {
        let updates = BTreeMap::from_iter(self.tests.iter().filter_map(|result| match &result.verdict {
            Verdict::Updated(expected) => Some((&result.test.name, expected)),
            _ => None,
        }));
        for test in &mut suite.tests {
            updates.get(&test.name).into_iter().for_each(|&expected| test.expected = expected.clone());
        }
        !updates.is_empty()
    }
}

/// How one test fared.
#[derive(Debug)]
pub struct TestResult<'a> {
    /// The test.
    pub test: &'a Test,
    /// Whether it passed.
    pub verdict: Verdict,
    /// Whether the program exited. No other end can be accepted as expected.
    pub exited: bool,
    /// How the run differed, as lines that are safe to print. Empty if it passed.
    pub differences: Vec<String>,
    /// The wall-clock time that it took.
    pub time: Duration,
}

/// Whether a test passed.
#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It gave what was expected.
    Passed,
    /// It did not.
    Failed,
    /// It did not, and this is to be expected from now on.
    Updated(Expectation),
}

/// What has become of a known defect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DefectState {
    /// Its case still fails, in this way.
    StillThere(End),
    /// Its case now exits.
    Fixed,
    /// Its case exited, but it never failed reliably.
    NotSeen,
    /// Its case exits, and only the heap check can tell whether it is still there.
    Unchecked,
    /// The heap check still finds it.
    StillFound,
    /// Its case exits, but the heap check sees that a panic is the cause.
    StillPanics,
    /// The program and the one that it was compared with still differ.
    StillDiffers,
    /// Its case exits, and only the program that it was compared with can tell whether it is still there.
    Uncompared,
}

impl fmt::Display for DefectState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::StillThere(end) => write!(f, "still there: the program {end}"),
            Self::Unchecked => f.write_str("not checked"),
            Self::StillFound => f.write_str("still there: the heap check finds it"),
            Self::StillPanics => f.write_str("still there: the program panicked"),
            Self::StillDiffers => f.write_str("still there: the two programs differ"),
            Self::Uncompared => f.write_str("not checked: the program that it was compared with cannot be run"),
            Self::Fixed => f.write_str("fixed"),
            Self::NotSeen => f.write_str("not seen this time"),
        }
    }
}

enum Either<D, T> {
    Defect(D),
    Test(T),
}

/// Runs every test and known defect. With `update`, a test that fails but always exits gets a new expectation.
pub fn replay(suite: &Suite, jobs: usize, update: bool) -> Result<Replay<'_>> {
    // Defects go first, as hangs take longest.
    let work: Vec<_> = suite.defects.iter().map(Either::Defect).chain(suite.tests.iter().map(Either::Test)).collect();
    let results = Pool::new(&suite.target, jobs)?.map(&work, &Stop::default(), |sandbox, item| match *item {
        Either::Defect(known) => {
            let state = sandbox.under(known.defect.fault, |sandbox| replay_defect(sandbox, known))?;
            Ok(Either::Defect((known, state)))
        }
        Either::Test(test) => sandbox.under(test.fault, |sandbox| replay_test(sandbox, test, update)).map(Either::Test),
    })?;
    let mut replay = Replay { tests: Vec::new(), defects: Vec::new() };
    for result in results.into_iter().flatten() {
        match result {
            Either::Defect(defect) => replay.defects.push(defect),
            Either::Test(test) => replay.tests.push(test),
        }
    }
    Ok(replay)
}

fn replay_defect(sandbox: &mut Sandbox, known: &KnownDefect) -> Result<DefectState> {
    Ok(match sandbox.run(&known.case)?.end {
        End::Exit(_) if known.defect.kind == DefectKind::Heisenbug => DefectState::NotSeen,
        End::Exit(_) if known.defect.kind.is_of_heap() => DefectState::Unchecked,
        End::Exit(_) if known.defect.kind == DefectKind::Difference => DefectState::Uncompared,
        End::Exit(status) if known.defect.may_hide_in(status) => DefectState::Unchecked,
        End::Exit(_) => DefectState::Fixed,
        failure => DefectState::StillThere(failure),
    })
}

fn replay_test<'a>(sandbox: &mut Sandbox, test: &'a Test, update: bool) -> Result<TestResult<'a>> {
    let started = Instant::now();
    let run = sandbox.run_patiently(&test.case, PATIENCE)?;
    let (exited, time) = (matches!(run.end, End::Exit(_)), started.elapsed());
    let mut result = TestResult { test, verdict: Verdict::Passed, exited, differences: Vec::new(), time };
    if test.expected.matches(&run) {
        return Ok(result);
    }
    result.verdict = Verdict::Failed;
    result.differences = crate::launch::sanitizer::report(&run).unwrap_or_else(|| diff::describe(&test.expected, &run));
    result.differences.extend(test.fault.map(|fault| format!("fault: {fault}")));
    if update && exited {
        let mut seen = sandbox.observe_patiently(&test.case, PATIENCE)?;
        seen.add(run);
        match seen.behaviour() {
            Behaviour::Test(mut expected) => {
                expected.keep_gaps(&test.expected);
                result.verdict = Verdict::Updated(expected);
            }
            Behaviour::Flaky(end) => result.differences.push(format!("in a further run the program {end}")),
            // One run exited, so it does not always fail.
            Behaviour::Crash(_) | Behaviour::Panic(..) | Behaviour::Hang | Behaviour::Over(_) => {}
        }
    }
    Ok(result)
}
