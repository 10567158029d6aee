//! Error paths: tests in which one call fails, and the defects that such a call brings out.
//!
//! They come after the other tests, and add to them. A worker of their own looks for them, since its snapshot must
//! come before the program opens its input.

mod defects;
mod recording;

use std::collections::BTreeSet;
use std::time::Duration;

use probity_model::{LoadedModule, Probe, Target};
use probity_suite::{KnownDefect, Suite, Test};

use crate::choice::{self, Choice};
use crate::clock::Clock;
use crate::crew::Crew;
use crate::error::Result;
use crate::protocol::{FaultFindings, FaultPlan, Order, Setup, answer};
use crate::session::{OldTest, Session};
use crate::{Phase, Request};

/// The share of `--time` that is set aside.
const SHARE: f64 = 0.2;
/// The least fuel for trying faults. A long search gets a fifth of its own.
const EFFORT: u64 = 2_000_000_000;

/// What the suite that is continued has with a fault.
pub struct Known {
    tests: Vec<Test>,
    defects: Vec<KnownDefect>,
}

/// The tests with a fault, and what they add to the others.
#[derive(Default)]
pub struct Faulted {
    pub tests: Vec<Test>,
    /// All earlier ones, of which `staying` are among the tests.
    pub old_tests: Vec<OldTest>,
    pub staying: usize,
    pub reached: BTreeSet<Probe>,
    pub source_probes: Vec<u8>,
    pub footprints: Vec<crate::reach::FaultFootprint>,
    /// Those of the other tests too.
    pub modules: Vec<LoadedModule>,
}

impl Known {
    pub fn take_from(suite: &mut Suite) -> Self {
        Self {
            tests: suite.tests.extract_if(.., |test| test.fault.is_some()).collect(),
            defects: suite.defects.extract_if(.., |known| known.defect.fault.is_some()).collect(),
        }
    }

    fn is_empty(&self) -> bool {
        self.tests.is_empty() && self.defects.is_empty()
    }

    /// The time to set aside for [`add`].
    pub fn time(&self, request: &Request) -> Duration {
        let budget = request.time_budget().filter(|_| request.faults || !self.is_empty());
        budget.unwrap_or_default().mul_f64(SHARE)
    }
}

/// Keeps what is known and, with `--faults`, looks for more. Defects with a fault join the others in `all_defects`.
pub fn add(
    session: &mut Session,
    mut known: Known,
    choice: &Choice,
    all_defects: &mut Vec<KnownDefect>,
) -> Result<Faulted> {
    session.estimate.set_aside = Duration::ZERO;
    let mut faulted = Faulted { modules: choice.modules.clone(), ..Faulted::default() };
    if !session.request.faults && known.is_empty() {
        return Ok(faulted);
    }
    session.report(Phase::Minimising);
    let mut crew = crew(&session.target, &session.request.modules);
    let located = locate(&mut crew, &session.clock, &mut known.tests, &mut known.defects);
    let mut findings = located.and_then(|()| explore(session, &mut crew, &known, choice)).unwrap_or_else(|error| {
        session.notes.push(format!("no fault was tried or measured: {error}"));
        FaultFindings::default()
    });
    if findings.is_cut_short {
        session.notes.push("there was no time to make a call fail at every place; raise the budget".into());
    } else if findings.has_unchecked {
        session.notes.push("there was no time to check the heap on every error path; raise the budget".into());
    }
    faulted.modules.extend(findings.modules.into_iter().filter(|module| !choice.modules.contains(module)));

    let of_defects = findings.known.split_off(known.tests.len().min(findings.known.len()));
    let mut suspects = defects::Suspects::new(session, &mut crew, known.defects, of_defects);
    drop(crew);
    suspects.add_sealed(session, findings.failures, findings.flaws);

    session.report(Phase::Recording);
    faulted.old_tests = choice::replay(session, known.tests)?;
    faulted.keep_old(findings.known);
    faulted.record_new(session, findings.gains, &choice.tests, &mut suspects)?;
    suspects.confirm(session, all_defects)?;
    if !faulted.tests.is_empty() {
        session.notes.push(format!("tests in which a call fails, kept in faults/: {}", faulted.tests.len()));
    }
    Ok(faulted)
}

/// A worker whose snapshot is at the entry point, from which calls are counted.
pub fn crew(target: &Target, modules: &[String]) -> Crew {
    // That is where it lies if arguments are generated.
    let target = Target { generated_args: target.generated_args.max(1), ..target.clone() };
    Crew::new(Setup { target, modules: modules.to_vec(), ..Setup::default() }, 1)
}

/// Gives each fault of a suite the number that its call has in the suite's program as it is now. Where the engine
/// cannot run that, as with a sanitizer, the numbers stay.
pub fn locate_faults(suite: &mut Suite) {
    let Suite { target, tests, defects, .. } = suite;
    let has_faults = tests.iter().any(|it| it.fault.is_some()) || defects.iter().any(|it| it.defect.fault.is_some());
    if has_faults && crate::harness::check(target).is_ok() {
        drop(locate(&mut crew(target, &target.modules), &Clock::unlimited(), tests, defects));
    }
}

fn locate(crew: &mut Crew, clock: &Clock, tests: &mut [Test], defects: &mut [KnownDefect]) -> Result<()> {
    let of_tests = tests.iter_mut().map(|test| (&test.case, &mut test.fault));
    let of_defects = defects.iter_mut().map(|known| (&known.case, &mut known.defect.fault));
    let faults = Vec::from_iter(of_tests.chain(of_defects).filter_map(|(case, fault)| Some((case, fault.as_mut()?))));
    if !faults.is_empty() {
        let order = |_| Order::Locate(faults.iter().map(|(case, fault)| ((*case).clone(), **fault)).collect());
        let located = crew.call(clock, Duration::ZERO, order, answer!(Located))?;
        faults.into_iter().zip(located).for_each(|((_, fault), located)| *fault = located);
    }
    Ok(())
}

fn explore(session: &mut Session, crew: &mut Crew, known: &Known, choice: &Choice) -> Result<FaultFindings> {
    let of_tests = known.tests.iter().map(|test| (&test.case, test.fault));
    let of_defects = known.defects.iter().map(|known| (&known.case, known.defect.fault));
    let plan = FaultPlan {
        known: of_tests.chain(of_defects).filter_map(|(case, fault)| Some((case.clone(), fault?))).collect(),
        tests: choice.tests.iter().filter(|_| session.request.faults).map(|test| test.case.clone()).collect(),
        reached: choice.reached.clone(),
        effort: EFFORT.max(session.counts.cost / 5),
    };
    // A replay costs far more than a sealed run.
    crew.call(&session.clock, time_left(session) / 3, |_| Order::Fault(plan.clone()), answer!(Faulted))
}

fn time_left(session: &Session) -> Duration {
    session.clock.spare(session.estimate.after_observing(0))
}
