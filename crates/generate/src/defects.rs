//! Decides what is a defect. The untouched program is the judge; the engine supplies the kind and the stack.
//!
//! | In the engine | Natively | Reported as |
//! |---|---|---|
//! | fails | always fails in that way | that defect |
//! | anything | always fails in another way | a defect whose place is unknown |
//! | anything | fails sometimes | a heisenbug |
//! | crashes, blocks or ends its worker | exits | a heisenbug |
//! | runs out of fuel | exits | nothing: it is merely slow |
//! | panics with no report | exits with the same status | that defect |
//! | anything | passes a limit | nothing |
//! | has a heap defect | anything | that defect, and no crash that follows it |

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use probity_base::killed_by;
use probity_coverage::{Defect, DefectIdentity};
use probity_model::{Case, DefectKind};
use probity_suite::{Behaviour, End, KnownDefect, NativeRun, Sandbox};

use crate::error::Result;
use crate::heap_defects;
use crate::names::{Names, stem};
use crate::protocol::{Failure, Order, answer};
use crate::session::Session;
use crate::suspects::Suspect;

/// The fuel for shrinking one failure.
const SHRINKING_EFFORT: u64 = 1_000_000_000;
/// The runs for shrinking one that the engine cannot reproduce.
const NATIVE_SHRINKING_RUNS: usize = 100;
/// How many of the cases that dead workers were running are looked into.
const MOST_LAST_CASES: usize = 8;

struct Found {
    case: Case,
    defect: Defect,
    /// Only those of the suite that is continued have one yet.
    name: Option<String>,
}

/// The confirmed defects.
#[derive(Default)]
pub struct Defects {
    found: BTreeMap<DefectIdentity, Found>,
    /// Those of the suite that is continued.
    known: Vec<KnownDefect>,
    /// Those that come before the input is read.
    at_start: BTreeSet<DefectIdentity>,
    /// Suspects for which there was no time.
    untried: Vec<Case>,
}

/// Cases to try natively, until one shows a defect.
struct Trial {
    suspects: Vec<Suspect>,
    /// The defect that the first suspect was known for.
    known: Option<KnownDefect>,
}

/// Any case shows an error before the snapshot, so it is stored with the empty one.
fn may_be_at_start(known: &KnownDefect) -> bool {
    known.defect.kind.is_of_heap() && known.case == Case::default()
}

/// Whether the heap check found it, and may be its only judge.
fn is_of_check(defect: &Defect) -> bool {
    defect.kind.is_of_heap() || defect.is_unreported_panic()
}

impl Defects {
    /// Tries the known defects, the session's suspects, and the cases that dead workers were running.
    pub fn confirm(session: &mut Session, known: Vec<KnownDefect>) -> Result<Self> {
        let at_start = session.errors_at_start.iter().flatten().map(|suspect| suspect.defect.identity()).collect();
        let mut defects = Self { known: known.clone(), at_start, ..Self::default() };
        let mut trials: BTreeMap<_, _> = (session.suspects.0.iter())
            .map(|(identity, suspects)| (identity.clone(), Trial { suspects: suspects.clone(), known: None }))
            .collect();

        let mut unseen = Vec::new();
        let (full, patience) = (session.target.limits.fuel(), session.counts.patience(session.target.limits.fuel()));
        for known in known {
            let fuel = if known.defect.kind == DefectKind::Hang { patience } else { full };
            let seen = match known.defect.kind.is_of_heap() {
                true => match heap_defects::examine(session, &known.case)? {
                    Some(suspects) => heap_defects::find_again(&known, suspects.into_iter()),
                    None => {
                        defects.keep_unchecked(known);
                        continue;
                    }
                },
                false
                    if known.defect.is_unreported_panic() && heap_defects::examine(session, &known.case)?.is_none() =>
                {
                    defects.keep(known);
                    continue;
                }
                false => examine(session, &known.case, fuel, 0, Duration::ZERO)?,
            };
            let Some(suspect) = seen else {
                if may_be_at_start(&known) && session.errors_at_start.is_none() {
                    defects.keep_unchecked(known);
                } else {
                    unseen.push(known);
                }
                continue;
            };
            let trial = trials.entry(suspect.defect.identity()).or_insert(Trial { suspects: Vec::new(), known: None });
            if trial.known.is_none() {
                trial.suspects.retain(|other| other.case != suspect.case);
                trial.suspects.insert(0, suspect);
                trial.known = Some(known);
            }
        }
        defects.try_unseen(session, unseen)?;

        // New places go first, since a known defect for which there is no time stays as it is.
        let mut trials: Vec<_> = trials.into_values().collect();
        trials.sort_by_key(|trial| trial.known.is_some());
        let (hangs, crashes): (Vec<_>, Vec<_>) = trials.into_iter().partition(|trial| trial.suspects[0].is_hang());
        session.estimate.hangs = hangs.len();
        let for_hangs = session.estimate.confirming_hangs(session.clock.budget.unwrap_or(Duration::from_secs(3)));
        let for_tests = session.estimate.making_tests();
        defects.try_all(session, crashes, for_hangs + for_tests, session.clock.left() / 4)?;
        defects.try_all(session, hangs, for_tests, for_hangs)?;
        Ok(defects)
    }

    /// Keeps a heap defect that the check could not look for.
    fn keep_unchecked(&mut self, known: KnownDefect) {
        self.at_start.extend(may_be_at_start(&known).then(|| known.defect.identity()));
        self.keep(known);
    }

    /// Leaves `needed` on the clock, but takes `at_least`.
    fn try_all(
        &mut self,
        session: &mut Session,
        mut trials: Vec<Trial>,
        needed: Duration,
        at_least: Duration,
    ) -> Result<()> {
        let allowed = session.clock.spare(needed).max(at_least).min(session.clock.left());
        let (start, jobs) = (std::time::Instant::now(), session.estimate.jobs);
        let rounds = trials.len().div_ceil(jobs);
        for (round, trials) in trials.chunks_mut(jobs).enumerate() {
            let left = || allowed.saturating_sub(start.elapsed());
            let native = if trials[0].suspects[0].is_hang() { session.target.limits.timeout } else { Duration::ZERO };
            if left() > native && !session.clock.is_in_a_hurry() {
                // Half of what is spare remains for shrinking the tests.
                let spare = session.clock.spare(needed.saturating_add(native.saturating_mul((rounds - round) as u32)));
                let patience = spare / (2 * (rounds - round) * trials.len()) as u32;
                for trial in trials.iter_mut().filter(|trial| trial.known.is_none()) {
                    trial.shrink(session, patience)?;
                }
            }
            let stop = session.clock.stop_after(if left() > native { left() } else { Duration::ZERO });
            let verdicts = session.pool.map(trials, &stop, |sandbox, trial| trial.hold(sandbox))?;
            for (trial, verdict) in trials.iter_mut().zip(verdicts) {
                match (verdict, trial.known.take()) {
                    (Some(Some((case, defect))), known) => {
                        self.add(Found {
                            name: known.filter(|known| known.case == case).map(|k| k.name),
                            case,
                            defect,
                        });
                    }
                    (Some(None), Some(known)) => retire(session, &known)?,
                    (Some(None), None) => {}
                    (None, Some(known)) => self.keep(known),
                    (None, None) if is_of_check(&trial.suspects[0].defect) => {
                        let Suspect { case, defect, .. } = trial.suspects[0].clone();
                        self.add(Found { case, defect, name: None });
                    }
                    (None, None) => self.untried.push(trial.suspects[0].case.clone()),
                }
            }
        }
        Ok(())
    }

    /// Tries known defects that the engine does not show: they are either mended or seen only natively.
    fn try_unseen(&mut self, session: &mut Session, unseen: Vec<KnownDefect>) -> Result<()> {
        let stop = session.clock.stop_after(session.clock.spare(session.estimate.making_tests()) / 2);
        let seen = session.pool.map(&unseen, &stop, |sandbox, known| Ok(sandbox.observe(&known.case)?.behaviour()))?;
        for (known, behaviour) in unseen.into_iter().zip(seen) {
            match behaviour.as_ref().map(native_defect) {
                Some(Some(defect)) if defect.kind != known.defect.kind => {
                    self.add(Found { case: known.case, defect, name: Some(known.name) });
                }
                // A few good runs say nothing about a failure that shows only sometimes.
                Some(None) if known.defect.kind != DefectKind::Heisenbug => retire(session, &known)?,
                _ => self.keep(known),
            }
        }
        Ok(())
    }

    /// Takes note of how a would-be test behaved natively.
    pub fn add_native(&mut self, case: &Case, behaviour: &Behaviour) {
        if let Some(defect) = native_defect(behaviour) {
            self.add(Found { case: case.clone(), defect, name: None });
        }
    }

    /// The input of a leak, or of an error that any input shows, is still fit to be a test, so it does not count.
    pub fn has_input(&self, case: &Case) -> bool {
        let mut own = self.found.iter().filter(|(_, found)| found.case == *case);
        own.any(|(identity, found)| found.defect.kind != DefectKind::Leak && !self.at_start.contains(identity))
    }

    fn keep(&mut self, known: KnownDefect) {
        self.add(Found { case: known.case, defect: known.defect, name: Some(known.name) });
    }

    /// A known input is preferred to a new one, and a small one to a large one.
    fn add(&mut self, found: Found) {
        let rank = |found: &Found| (found.name.is_none(), found.case.size());
        let identity = found.defect.identity();
        if self.found.get(&identity).is_none_or(|other| rank(&found) < rank(other)) {
            self.found.insert(identity, found);
        }
    }

    /// Looks into the deaths of workers, which may have gone on until now, and names the defects. Also gives the
    /// suspects for which there was no time.
    pub fn finish(mut self, session: &mut Session) -> Result<(Vec<KnownDefect>, Vec<Case>)> {
        self.try_last_cases(session)?;
        self.blame_heap_errors(session)?;
        self.shrink_natively(session)?;

        let mut names = Names::avoiding(self.known.iter().map(|known| known.name.as_str()));
        let name = |Found { case, mut defect, name }| {
            let is_same = |known: &&KnownDefect| {
                known.defect.identity() == defect.identity()
                    || (Some(&known.name) == name.as_ref() && known.defect.kind == defect.kind)
            };
            defect.accepted = self.known.iter().filter(is_same).find_map(|known| known.defect.accepted.clone());
            KnownDefect { name: name.unwrap_or_else(|| names.next(&stem(&defect))), case, defect }
        };
        Ok((self.found.into_values().map(name).collect(), self.untried))
    }

    fn try_last_cases(&mut self, session: &mut Session) -> Result<()> {
        let mut cases = session.crew.last_cases.clone();
        cases.retain(|case| !self.has_input(case));
        cases.sort_by_key(Case::size);
        cases.truncate(MOST_LAST_CASES);
        let stop = session.clock.stop_after(session.clock.left().max(Duration::from_millis(100)));
        let seen = session.pool.map(&cases, &stop, |sandbox, case| Ok(sandbox.observe(case)?.behaviour()))?;
        for (case, behaviour) in cases.into_iter().zip(seen) {
            let Some(behaviour) = behaviour else {
                self.untried.push(case);
                continue;
            };
            if session.crew.is_deadly(&session.clock, &case)? {
                let detail = "exits natively, but ends the process that runs it under instrumentation";
                let only_sealed = matches!(behaviour, Behaviour::Test(_)).then(|| heisenbug(Vec::new(), detail));
                if let Some(defect) = native_defect(&behaviour).or(only_sealed) {
                    self.add(Found { case, defect, name: None });
                }
            } else if let Some(defect) = native_defect(&behaviour) {
                let placed =
                    examine(session, &case, session.counts.patience(session.target.limits.fuel()), 0, Duration::ZERO)?;
                self.add(Found { case, defect: placed.map_or(defect, |suspect| suspect.defect), name: None });
            }
        }
        Ok(())
    }

    /// Puts a heap error in the place of each crash that was seen only natively and that follows one.
    fn blame_heap_errors(&mut self, session: &mut Session) -> Result<()> {
        for found in std::mem::take(&mut self.found).into_values() {
            let is_unplaced = found.defect.stack.is_empty() && found.defect.kind != DefectKind::Hang;
            let error = if is_unplaced { heap_defects::first_error(session, &found.case)? } else { None };
            self.add(Found { defect: error.unwrap_or(found.defect), ..found });
        }
        Ok(())
    }

    /// Shrinks the new crashes that have no stack, which are those that the engine does not show.
    fn shrink_natively(&mut self, session: &mut Session) -> Result<()> {
        let is_crash = |defect: &Defect| !matches!(defect.kind, DefectKind::Hang | DefectKind::Heisenbug);
        let wanted =
            |found: &&mut Found| found.name.is_none() && found.defect.stack.is_empty() && is_crash(&found.defect);
        let unplaced: Vec<_> = self.found.values_mut().filter(wanted).collect();
        let stop = session.clock.stop_after(session.clock.spare(session.estimate.after_observing(0)));
        let shrunk = session.pool.map(&unplaced, &stop, |sandbox, found| {
            let failure = |run: NativeRun| (run.end, run.panic().map(|panic| panic.site()));
            let wanted = failure(sandbox.run(&found.case)?);
            let mut runs = 0..NATIVE_SHRINKING_RUNS;
            let mut holds = |case: &Case| sandbox.run(case).is_ok_and(|run| failure(run) == wanted);
            let case = probity_search::shrink(found.case.clone(), &mut holds, &mut || runs.next().is_none());
            Ok(sandbox.observe(&case)?.behaviour().crash().map(|_| case))
        })?;
        for (found, case) in unplaced.into_iter().zip(shrunk) {
            if let Some(case) = case.flatten() {
                found.case = case;
            }
        }
        Ok(())
    }
}

impl Trial {
    /// Puts a shrunk copy of the first suspect before it. The copy may turn out to be harmless natively.
    fn shrink(&mut self, session: &mut Session, patience: Duration) -> Result<()> {
        let first = &self.suspects[0];
        let shrunk = match first.failure {
            failure @ Failure::Heap { .. } => {
                let order = |effort| Order::ShrinkChecked { case: first.case.clone(), failure, effort };
                ask(session, patience, |is_first| order(if is_first { SHRINKING_EFFORT } else { 0 }))?
            }
            _ => examine(session, &first.case, first.fuel, SHRINKING_EFFORT, patience)?,
        };
        let is_better =
            |shrunk: &Suspect| shrunk.case != first.case && shrunk.defect.identity() == first.defect.identity();
        if let Some(shrunk) = shrunk.filter(is_better) {
            self.suspects.insert(0, shrunk);
        }
        Ok(())
    }

    fn hold(&self, sandbox: &mut Sandbox) -> probity_suite::Result<Option<(Case, Defect)>> {
        let mut second_best = None;
        for suspect in &self.suspects {
            let Suspect { case, failure, defect, .. } = suspect;
            if let Failure::Heap { .. } = failure {
                return Ok(Some((case.clone(), defect.clone())));
            }
            // A hang costs a whole timeout, and the engine has already seen it once.
            if suspect.is_hang() {
                match sandbox.run(case)?.end {
                    End::Hang => return Ok(Some((case.clone(), defect.clone()))),
                    End::Exit(_) if *failure == Failure::Looping => continue,
                    _ => {}
                }
            }
            let behaviour = sandbox.observe(case)?.behaviour();
            let sealed = format!("{} under instrumentation", defect.kind);
            let other = match (&behaviour, *failure) {
                (Behaviour::Panic(_, native), Failure::Panic { site, .. }) if native.site() != site => {
                    native_defect(&behaviour)
                }
                _ if failure.crash().is_some() && failure.crash() == behaviour.crash() => {
                    return Ok(Some((case.clone(), defect.clone())));
                }
                (Behaviour::Test(expected), _) if expected.status.is_some_and(|status| defect.may_hide_in(status)) => {
                    return Ok(Some((case.clone(), defect.clone())));
                }
                (Behaviour::Test(_), _) => Some(heisenbug(defect.stack.clone(), format!("{sealed}, but not natively"))),
                (Behaviour::Flaky(End::Signal(_) | End::Panic(_) | End::Hang), _) => {
                    Some(heisenbug(defect.stack.clone(), format!("{sealed}, but natively only sometimes")))
                }
                _ => native_defect(&behaviour),
            };
            second_best = second_best.or(other.map(|defect| (case.clone(), defect)));
        }
        Ok(second_best)
    }
}

fn examine(session: &mut Session, case: &Case, fuel: u64, effort: u64, patience: Duration) -> Result<Option<Suspect>> {
    ask(session, patience, |first| Order::Examine { case: case.clone(), fuel, effort: if first { effort } else { 0 } })
}

fn ask(session: &mut Session, patience: Duration, order: impl Fn(bool) -> Order) -> Result<Option<Suspect>> {
    let sighting = session.crew.call(&session.clock, patience, order, answer!(Examined))?;
    Ok(sighting.map(|sighting| Suspect::new(sighting, &mut session.symbolizer)))
}

/// The defect that native runs alone show. Their signal tells the kind only roughly.
pub fn native_defect(behaviour: &Behaviour) -> Option<Defect> {
    let (kind, how) = match *behaviour {
        Behaviour::Crash(signal @ libc::SIGFPE) => (DefectKind::DivisionByZero, killed_by(signal)),
        Behaviour::Crash(signal @ (libc::SIGSEGV | libc::SIGBUS)) => (DefectKind::InvalidAccess, killed_by(signal)),
        Behaviour::Crash(signal) => (DefectKind::Abort, killed_by(signal)),
        // Its report names the place.
        Behaviour::Panic(_, ref panic) => return Some(Defect { stack: Vec::new(), ..panic.defect(Vec::new()) }),
        Behaviour::Flaky(End::Panic(_)) => (DefectKind::Heisenbug, "sometimes panics".into()),
        Behaviour::Hang => (DefectKind::Hang, "still running at the timeout".into()),
        Behaviour::Flaky(End::Signal(signal)) => (DefectKind::Heisenbug, format!("sometimes {}", killed_by(signal))),
        Behaviour::Flaky(End::Hang) => (DefectKind::Heisenbug, "sometimes still running at the timeout".into()),
        Behaviour::Flaky(_) | Behaviour::Test(_) | Behaviour::Over(_) => return None,
    };
    Some(Defect::new(kind, Vec::new(), format!("{how}; seen only natively, so its place is unknown")))
}

fn heisenbug(stack: Vec<probity_coverage::Frame>, detail: impl Into<String>) -> Defect {
    Defect::new(DefectKind::Heisenbug, stack, detail)
}

/// The input of a mended defect may now become a test.
pub fn retire(session: &mut Session, known: &KnownDefect) -> Result<()> {
    session.note_mended(known);
    session.corpus.add(&known.case).map(drop)
}
