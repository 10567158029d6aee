//! Makes the tests: keeps the old ones that still earn their place, chooses new ones for what those miss, and records
//! what each does natively.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use probity_model::{Case, GuestAddress, LoadedModule, Probe};
use probity_suite::{Behaviour, Observations, SealedRun, Test};

use crate::Phase;
use crate::defects::Defects;
use crate::error::Result;
use crate::estimate::Estimate;
use crate::names::Names;
use crate::protocol::{Entrant, Order, Reply, Reviewed, answer};
use crate::session::{OldTest, Session};

/// The least fuel for shrinking all tests. A long search gets a tenth of its own.
const SHRINKING_EFFORT: u64 = 3_000_000_000;
/// How often other cases are chosen in place of those that natively make no test.
const MOST_ROUNDS: usize = 5;
/// The share of `--time` that replaying the old tests may take.
const REPLAY_SHARE: f64 = 0.25;
/// Shrinking and recording each aim to end after this share of their time.
const PACE: f64 = 0.9;
/// How many tests' outputs are in memory at once.
const BATCH: usize = 128;
/// The first tests get all their repeats, which shows whether the program varies.
const THOROUGH_TESTS: usize = 8;
/// Native runs get this long even when the time is up, so that there is a suite.
const SHORTEST_RECORDING: Duration = Duration::from_millis(200);
/// If reading a large program has made the command late, they also get one part in this many of the delay.
const LATE_RECORDING_SHARE: u32 = 4;

pub struct Choice {
    pub tests: Vec<Test>,
    /// How many of them are old.
    pub old_tests: usize,
    /// The blocks and branches that they reach.
    pub reached: Vec<Probe>,
    /// A dump of what their source probes saw.
    pub source_probes: Vec<u8>,
    pub modules: Vec<LoadedModule>,
}

/// The fewest tests that reach all that any does, and after them the others that may fail, since the last are the first to
/// be dropped. A sealed run vouches for the rest, at a fraction of the cost of a native one.
pub fn sift(session: &mut Session, tests: Vec<Test>) -> Result<Vec<Test>> {
    let cases = |tests: &[Test]| Vec::from_iter(tests.iter().map(|test| test.case.clone()));
    let order = |_| Order::Select { kept: Vec::new(), candidates: cases(&tests), effort: 0 };
    let answer = |reply| if let Reply::Selected { cases, .. } = reply { Some(cases) } else { None };
    let best = BTreeSet::from_iter(session.crew.call(&session.clock, Duration::ZERO, order, answer)?);
    let (mut staying, others): (Vec<_>, Vec<_>) = tests.into_iter().partition(|test| best.contains(&test.case));

    for batch in others.chunks(BATCH) {
        let runs = session.crew.call(&session.clock, Duration::ZERO, |_| Order::Give(cases(batch)), answer!(Gave))?;
        let doubtful =
            batch.iter().zip(runs).filter(|(test, run)| !run.as_ref().is_some_and(|run| test.expected.matches(run)));
        staying.extend(doubtful.map(|(test, _)| test.clone()));
    }
    Ok(staying)
}

/// Finds out which tests the program still passes.
pub fn replay(session: &mut Session, tests: Vec<Test>) -> Result<Vec<OldTest>> {
    let clock = &session.clock;
    let stop =
        clock.stop_after(clock.budget.map_or(Duration::MAX, |budget| budget.mul_f64(REPLAY_SHARE).min(clock.left())));
    let results = session.pool.map_on_time(&tests, &stop, |sandbox, test| {
        let run = sandbox.under(test.fault, |sandbox| sandbox.run_patiently(&test.case, probity_suite::PATIENCE))?;
        Ok((test.expected.matches(&run), matches!(run.end, probity_suite::End::Exit(_))))
    })?;
    let unchecked = results.iter().filter(|result| result.is_none()).count();
    if unchecked > 0 {
        session.notes.push(format!("earlier tests that there was no time to replay, and that were kept: {unchecked}"));
    }
    let old = |(test, (passes, exited))| OldTest { test, passes, exited: exited == Some(true) };
    Ok(tests.into_iter().zip(results.into_iter().map(Option::unzip)).map(old).collect())
}

/// The cases that may become tests.
pub fn candidates(session: &Session) -> Vec<Case> {
    let Session { corpus, clock, counts, .. } = session;
    // Starting inputs that the search had no time to run would not fit into the finish either.
    let most = if clock.left() == Duration::MAX { usize::MAX } else { counts.runs.max(1) as usize };
    let mut cases: Vec<_> = corpus.cases.iter().take(most).cloned().collect();
    if cases.is_empty() {
        cases.push(Case::default());
    }
    cases
}

pub fn make_tests(session: &mut Session, defects: &mut Defects) -> Result<Choice> {
    let new = if session.is_merging { Vec::new() } else { choose(session, defects)? };

    // The last are dropped first, so a new test never merely replaces an old one.
    let old = |old: &OldTest| Entrant { case: old.test.case.clone(), pinned: old.passes != Some(true), is_new: false };
    let young = |(case, _): &(Case, _)| Entrant { case: case.clone(), pinned: false, is_new: true };
    let order = |_| Order::Review(session.old_tests.iter().map(old).chain(new.iter().map(young)).collect());
    let mut review = session.crew.call(&session.clock, Duration::ZERO, order, answer!(Reviewed))?;
    session.crew.notes.extend(review.notes);

    let new_reviews = review.tests.split_off(session.old_tests.len());
    let staying = session.old_tests.iter().zip(review.tests).filter(|(_, reviewed)| reviewed.is_some());
    let mut tests: Vec<_> = staying.map(|(old, _)| old.test.clone()).collect();
    let old_tests = tests.len();
    let mut names = Names::avoiding(session.old_tests.iter().map(|old| old.test.name.as_str()));
    for ((case, mut seen), reviewed) in new.into_iter().zip(new_reviews) {
        let Some(Reviewed { unique, repeats }) = reviewed else { continue };
        for (status, [stdout, stderr]) in repeats {
            seen.add_sealed(&SealedRun { status, stdout: &stdout, stderr: &stderr });
        }
        if let Behaviour::Test(expected) = seen.behaviour() {
            let name = names.next(&busiest_function(session, &unique, &review.modules));
            tests.push(Test { name, case, fault: None, expected });
        }
    }
    tests.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(Choice {
        tests,
        old_tests,
        reached: review.reached,
        source_probes: review.source_probes,
        modules: review.modules,
    })
}

/// New cases that make tests natively. Where one does not, others take over what it reached.
fn choose(session: &mut Session, defects: &mut Defects) -> Result<Vec<(Case, Observations)>> {
    let mut candidates = candidates(session);
    // The input of a heisenbug may well pass a few runs.
    candidates.retain(|case| !defects.has_input(case));
    let mut accepted: Vec<(Case, Observations)> = Vec::new();
    for round in 0..MOST_ROUNDS {
        session.report(Phase::Minimising);
        let kept: Vec<_> =
            session.old_cases().into_iter().chain(accepted.iter().map(|(case, _)| case.clone())).collect();
        // Shrinking could lead straight back to a case that was turned down.
        let effort = if round == 0 { SHRINKING_EFFORT.max(session.counts.cost / 10) } else { 0 };
        let order = |first| Order::Select {
            kept: kept.clone(),
            candidates: candidates.clone(),
            effort: if first { effort } else { 0 },
        };
        let answer = |reply| if let Reply::Selected { cases, .. } = reply { Some(cases) } else { None };
        let spare = session.clock.spare(session.estimate.after_choosing(session.estimate.new_tests()));
        let patience = spare.mul_f64(PACE).max(session.clock.budget.map_or(Duration::ZERO, Estimate::shrinking) / 4);
        let mut chosen = session.crew.call(&session.clock, patience, order, answer)?;
        chosen.retain(|case| !kept.contains(case));

        session.report(Phase::Recording);
        let spare = session.clock.spare(session.estimate.after_observing(accepted.len() + chosen.len()));
        let at_least = SHORTEST_RECORDING + 2 * session.estimate.observing.saturating_mul(session.estimate.jobs as u32);
        let at_least = at_least + session.clock.lateness() / LATE_RECORDING_SHARE;
        let mut seen = record(session, &chosen, if round == 0 { spare.max(at_least) } else { spare })?;
        // However busy the machine is, a suite gets its first test.
        if kept.is_empty() && !chosen.is_empty() && seen.iter().all(Option::is_none) {
            seen[0] = record(session, &chosen[..1], Duration::MAX)?.remove(0);
        }

        let (mut refused, mut unrecorded) = (BTreeSet::new(), 0);
        for (case, seen) in chosen.into_iter().zip(seen) {
            match seen.map(|seen| (seen.behaviour(), seen)) {
                Some((Behaviour::Test(_), seen)) => accepted.push((case, seen)),
                Some((behaviour, _)) => {
                    defects.add_native(&case, &behaviour);
                    refused.insert(case);
                }
                None => unrecorded += 1,
            }
        }
        if unrecorded > 0 {
            session.notes.push(format!("tests that there was no time to record: {unrecorded}; run again to add them"));
        }
        if refused.is_empty() || unrecorded > 0 {
            break;
        }
        candidates.retain(|case| !refused.contains(case));
    }
    Ok(accepted)
}

/// Runs cases natively within `time`. Falling behind costs more sandboxes and fewer repeats before it costs tests, and a case that is far
/// slower natively than in the engine, as one that sleeps, waits until the others are done.
fn record(session: &mut Session, cases: &[Case], time: Duration) -> Result<Vec<Option<Observations>>> {
    let (start, stop) = (Instant::now(), session.clock.stop_recording_after(time));
    let leash = session.estimate.leash();
    let numbered: Vec<_> = cases.iter().enumerate().collect();
    let seen = session.pool.map_on_time(&numbered, &stop, |sandbox, &(done, case)| {
        let used = start.elapsed().div_duration_f64(time);
        let is_behind = done >= THOROUGH_TESTS && used > PACE * done as f64 / cases.len() as f64;
        sandbox.observe_within(case, leash, is_behind)
    })?;
    let mut seen: Vec<_> = seen.into_iter().map(Option::flatten).collect();
    let rest: Vec<_> = (0..cases.len()).filter(|&index| seen[index].is_none()).collect();
    let late = session.pool.map(&rest, &stop, |sandbox, &index| sandbox.observe(&cases[index]))?;
    rest.into_iter().zip(late).for_each(|(index, late)| seen[index] = late);
    Ok(seen)
}

/// The function that holds the most of these places; of equals, the first by name.
fn busiest_function(session: &mut Session, places: &[GuestAddress], modules: &[LoadedModule]) -> String {
    let mut counts = BTreeMap::new();
    for name in places.iter().filter_map(|&place| session.symbolizer.function_name(place, modules)) {
        *counts.entry(name).or_insert(0) += 1;
    }
    counts.into_iter().rev().max_by_key(|&(_, count)| count).map_or_else(|| "test".into(), |(name, _)| name)
}
