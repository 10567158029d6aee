//! `gen --against`: inputs on which another program behaves otherwise, one for each cause.
//!
//! Before the search proper, `rounds` searches both programs and compares every run in the engine. Afterwards each
//! test is run natively on the other program too, which also serves one that the engine cannot run. Either way a case
//! is shrunk, `blame` finds its cause, and native runs have the last word. What differs on every input or varies from
//! run to run is set aside first, by `leeway`.

mod blame;
mod leeway;
mod numbers;
mod rounds;

use std::collections::BTreeSet;
use std::time::Duration;

use probity_binary::Backtrace;
use probity_coverage::{Defect, Event};
use probity_model::{Case, DefectKind, LoadedModule};
use probity_suite::{KnownDefect, Pair, Pool, Test, is_on_every_input, other_target};

use crate::Phase;
use crate::crew::Crew;
use crate::error::{Error, Result};
use crate::names::Names;
use crate::protocol::{Measured, Order, Reply, Setup};
use crate::session::Session;
use blame::{Cause, Evidence, Route};
use numbers::Numbers;

/// By these shares of `--time`, both programs have been searched, and their differences grouped.
const SEARCHED_BY: f64 = 0.45;
const GROUPED_BY: f64 = 0.65;
/// The share that is set aside for running the tests on the other program.
const LAST_SHARE: f64 = 0.1;
/// The most cases of the corpus, and the most differing ones, that are measured.
const MOST_SAMPLES: usize = 2000;
/// A run of ours that takes more than one part in this many of the timeout is no evidence.
const SAMPLE_SHARE: u64 = 20;
/// The most cases that are shrunk.
const MOST_TRIALS: usize = 200;
/// So many of a shrunk case's bytes are changed a little, to see what the difference does not depend on.
const NUDGED_BYTES: usize = 16;

/// What says whether a case differs while it is shrunk.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Judge {
    Engine,
    Native,
}

/// What the engine shows of one case in both programs.
struct Sample {
    route: Route,
    numbers: Numbers,
    /// Unknown if our program does not exit.
    differs: Option<bool>,
    /// Whether the other does.
    other_exits: bool,
}

struct Found {
    cause: Cause,
    numbers: Numbers,
    case: Case,
    defect: Defect,
    /// Only those of the suite that is continued have one yet.
    name: Option<String>,
}

impl Found {
    /// Whether a case shows another calculation's difference than this one.
    fn is_absent_from(&self, sample: &Sample) -> bool {
        self.cause.is_in_data && sample.numbers.is_free_of(&self.numbers)
    }

    fn explains(&self, sample: &Sample) -> bool {
        self.cause.explains(&sample.route) && !self.is_absent_from(sample)
    }
}

/// The other program, and what is known of how it differs.
struct Other {
    pair: Pair,
    pool: Pool,
    /// `None` if the engine cannot run it.
    crew: Option<Crew>,
    /// Of each side, as last seen.
    modules: [Vec<LoadedModule>; 2],
    evidence: Evidence,
    found: Vec<Found>,
    /// Known differences that have not yet been looked at.
    waiting: Vec<KnownDefect>,
    /// Cases that differed, and for which there was no time.
    untried: usize,
    /// How many of the corpus's cases the leeway has been learnt from.
    learnt: usize,
}

/// The comparison of one `gen`. It does nothing for a suite that is not compared.
#[derive(Default)]
pub struct Comparison {
    other: Option<Other>,
    /// The differences of the suite that is continued.
    known: Vec<KnownDefect>,
}

impl Comparison {
    /// Takes the differences out of `known`, and searches for more.
    pub fn begin(session: &mut Session, known: &mut Vec<KnownDefect>) -> Result<Self> {
        let known = known.extract_if(.., |known| known.defect.kind == DefectKind::Difference).collect();
        let comparison = Self { known, ..Self::default() };
        let mut other = match Other::start(session) {
            Ok(Some(other)) => Other { waiting: comparison.known.clone(), ..other },
            Ok(None) => return Ok(comparison),
            Err(error) if session.request.against.is_some() => return Err(error),
            Err(error) => {
                session.notes.push(format!("nothing was compared, and known differences stay: {error}"));
                return Ok(comparison);
            }
        };
        if other.crew.is_some() {
            let by = |share| session.clock.budget.map_or(Duration::MAX, |budget| budget.mul_f64(share));
            let (searched_by, grouped_by) = (by(SEARCHED_BY), by(GROUPED_BY));
            other.learn_leeway(session, searched_by)?;
            let differing =
                if session.is_merging { BTreeSet::new() } else { rounds::search(session, &mut other, searched_by)? };
            let corpus = session.corpus.cases.clone();
            let every = corpus.len().div_ceil(MOST_SAMPLES).max(1);
            let mut differing = Vec::from_iter(differing);
            differing.sort_by_key(Case::size);
            let cases = differing.into_iter().take(MOST_SAMPLES).chain(corpus.into_iter().step_by(every));
            other.group(session, cases.map(|case| (case, None)).collect(), Judge::Engine, grouped_by)?;
        }
        Ok(Self { other: Some(other), ..comparison })
    }

    /// The time to set aside for [`Self::finish`].
    pub fn time(&self, session: &Session) -> Duration {
        session.clock.budget.filter(|_| self.other.is_some()).unwrap_or_default().mul_f64(LAST_SHARE)
    }

    /// Runs the tests on the other program, and gives all differences.
    pub fn finish(self, session: &mut Session, tests: &[Test]) -> Result<Vec<KnownDefect>> {
        let Some(mut other) = self.other else { return Ok(self.known) };
        session.report(Phase::Comparing);
        let constant = other.settle_constant(session, tests)?;
        let (stop, leeway) = (session.clock.stop_after(session.clock.left() / 2), &other.pair.leeway);
        let differs = other
            .pool
            .map(tests, &stop, |sandbox, test| Ok(!leeway.allows(&test.expected, sandbox.run(&test.case)?)))?;
        let unrun = differs.iter().filter(|differs| differs.is_none()).count();
        if differs.contains(&Some(true)) || !other.waiting.is_empty() {
            let cases =
                tests.iter().zip(differs).filter_map(|(test, differs)| Some((test.case.clone(), Some(differs?))));
            let until = session.clock.elapsed().saturating_add(session.clock.left() / 2);
            other.group(session, cases.collect(), Judge::Native, until)?;
        }
        if unrun + other.untried > 0 {
            session
                .notes
                .push(format!("inputs that there was no time to compare: {}; run again", unrun + other.untried));
        }

        let mut names = Names::avoiding(self.known.iter().map(|known| known.name.as_str()));
        let named = constant.into_iter().chain(other.found).map(|Found { case, defect, name, .. }| KnownDefect {
            name: name.unwrap_or_else(|| names.next(&crate::names::stem(&defect))),
            case,
            defect,
        });
        Ok(named.chain(other.waiting).collect())
    }
}

impl Other {
    fn start(session: &mut Session) -> Result<Option<Self>> {
        let Some(program) = &session.target.against else { return Ok(None) };
        let target = other_target(&session.target, program);
        let (pair, mut pool) = (Pair::new(&session.target, program)?, Pool::new(&target, session.request.jobs())?);
        // Only a run shows that it can be executed.
        pool.map(&[Case::default()], &session.clock.stop_after(session.clock.left()), |sandbox, case| {
            sandbox.run(case)
        })?;

        let setup = Setup { target: target.clone(), modules: Vec::new(), ..session.crew.setup().clone() };
        let mut crew = Crew::new(setup, (session.crew.seats() / 2).max(1));
        let crew = match crate::harness::check(&target).and_then(|_| crew.start(&session.clock)) {
            Ok(_) => Some(crew),
            Err(error @ Error::MissingLibrary { .. }) => return Err(error),
            Err(error) => {
                let cause = error.to_string().lines().next().unwrap_or_default().to_owned();
                session
                    .notes
                    .push(format!("only the tests were compared, as the other program cannot be searched: {cause}"));
                None
            }
        };
        let (modules, evidence, found, waiting, untried, learnt) = Default::default();
        Ok(Some(Self { pair, pool, crew, modules, evidence, found, waiting, untried, learnt }))
    }

    /// Looks at the known differences, and then at those among `cases` that nothing explains yet, simplest first. A
    /// case comes with whether it differs, if that is known. It ends at `until` on the session's clock.
    fn group(
        &mut self,
        session: &mut Session,
        cases: Vec<(Case, Option<bool>)>,
        judge: Judge,
        until: Duration,
    ) -> Result<()> {
        let is_late = |session: &Session| session.clock.elapsed() >= until || session.clock.is_in_a_hurry();
        self.evidence = Evidence::default();
        let mut differing = Vec::new();
        let start = session.clock.elapsed();
        for (case, differs) in cases {
            // Half of the time remains for what differs.
            if session.clock.elapsed() - start > until.saturating_sub(start) / 2 && differs != Some(true) {
                continue;
            }
            if let Some(sample) = self.sample(session, &case, judge, differs)? {
                differing.push((case, sample));
            }
        }
        differing.sort_by_key(|(case, Sample { route, numbers, .. })| {
            (route[0].len() + route[1].len(), numbers.differing.len().max(1), case.size())
        });

        for known in std::mem::take(&mut self.waiting) {
            let waits = is_late(session) || judge == Judge::Engine && is_on_every_input(&known);
            match if waits { None } else { Some(self.sample(session, &known.case, judge, None)?.is_some()) } {
                Some(true) => self.try_case(session, known.case.clone(), Some(known), judge, &is_late)?,
                Some(false) if judge == Judge::Native => crate::defects::retire(session, &known)?,
                _ => self.waiting.push(known),
            }
        }
        let mut trials = 0..MOST_TRIALS;
        for (case, sample) in differing {
            if self.found.iter().any(|found| found.explains(&sample)) {
                continue;
            }
            match trials.next().filter(|_| !is_late(session)) {
                Some(_) => self.try_case(session, case, None, judge, &is_late)?,
                None => self.untried += 1,
            }
            session.report(Phase::Comparing);
        }
        Ok(())
    }

    /// Makes a defect of a differing case, unless it has the cause of an earlier one or natively agrees.
    fn try_case(
        &mut self,
        session: &mut Session,
        case: Case,
        known: Option<KnownDefect>,
        judge: Judge,
        is_late: &dyn Fn(&Session) -> bool,
    ) -> Result<()> {
        let Some(mut detail) = self.pair.difference(&case)? else {
            self.waiting.extend(known.filter(|_| judge == Judge::Engine));
            return Ok(());
        };
        let mut shrunk = self.explore_around(session, &case, judge, is_late)?;
        match (known.is_none() && shrunk != case).then(|| self.pair.difference(&shrunk)).transpose()?.flatten() {
            Some(of_shrunk) => detail = of_shrunk,
            None => shrunk = case,
        }
        let sample = self.measure(session, &shrunk, true)?;
        self.evidence.add(&sample.route, true);
        let cause = self.evidence.blame(&sample.route);
        let mut defect = self.defect(session, &cause, detail);
        // A known difference is not given up for a guess.
        let explains = |found: &Found| found.explains(&sample) && (found.cause.is_sure || known.is_none());
        let is_same = |found: &Found| found.defect.is_at(&defect) && !found.is_absent_from(&sample);
        if !self.found.iter().any(|found| explains(found) || is_same(found)) {
            if let Some(known) = &known {
                let Defect { place, detail, stack, history, .. } = defect;
                defect = Defect { place, detail, stack, history, ..known.defect.clone() };
            }
            let name = known.map(|known| known.name);
            self.found.push(Found { cause, numbers: sample.numbers, case: shrunk, defect, name });
        }
        Ok(())
    }

    /// Shrinks a case, and nudges what is left. The cases on the way are the best evidence, being so alike.
    fn explore_around(
        &mut self,
        session: &mut Session,
        case: &Case,
        judge: Judge,
        is_late: &dyn Fn(&Session) -> bool,
    ) -> Result<Case> {
        let mut runs = 0..if judge == Judge::Engine { 500 } else { 100 };
        let numbers = self.measure(session, case, false)?.numbers;
        let (mut failure, is_over) = (None, std::cell::Cell::new(false));
        let mut differs = |case: &Case| {
            let sampled = self.sample(session, case, judge, None).map_err(|error| failure = Some(error));
            is_over.set(sampled.is_err() || is_late(session) || runs.next().is_none());
            sampled.is_ok_and(|sample| sample.is_some_and(|sample| numbers.is_kept_by(&sample.numbers)))
        };
        let shrunk = probity_search::shrink(case.clone(), &mut differs, &mut || is_over.get());
        if let Some(error) = failure {
            return Err(error);
        }
        self.evidence.expect_neighbours();
        for neighbour in neighbours(&shrunk) {
            if !is_late(session) {
                self.sample(session, &neighbour, judge, None)?;
            }
        }
        Ok(shrunk)
    }

    /// Adds a case to the evidence, and gives its sample if it differs.
    fn sample(
        &mut self,
        session: &mut Session,
        case: &Case,
        judge: Judge,
        differs: Option<bool>,
    ) -> Result<Option<Sample>> {
        let sample = self.measure(session, case, false)?;
        let differs = match (differs, sample.differs) {
            (Some(differs), _) => differs,
            _ if judge == Judge::Native => self.pair.difference(case)?.is_some(),
            (None, Some(differs)) => differs,
            // Our own failure is a defect of another kind, and no evidence.
            (None, None) => return Ok(None),
        };
        self.evidence.add(&sample.route, differs);
        Ok(differs.then_some(sample))
    }

    fn measure(&mut self, session: &mut Session, case: &Case, in_order: bool) -> Result<Sample> {
        let Session { crew, clock, target, .. } = session;
        let mut measure = |side: usize, crew: &mut Crew, fuel: u64| -> Result<Measured> {
            let order = |_| Order::Measure { case: case.clone(), fuel, in_order, leeway: self.pair.leeway.clone() };
            let answer =
                |reply| if let Reply::Measured(measured, modules) = reply { Some((measured, modules)) } else { None };
            // A worker that was told to hurry would cut its next round short.
            let (measured, modules) = crew.call(clock, Duration::MAX, order, answer)?;
            self.modules[side] = modules;
            Ok(measured)
        };
        let ours = measure(0, crew, target.limits.fuel() / SAMPLE_SHARE)?;
        let theirs = self.crew.as_mut().map(|crew| measure(1, crew, ours.gave.fuel_for_other())).transpose()?;
        let their_digest = theirs.as_ref().map(|theirs| theirs.gave.digest);
        Ok(Sample {
            differs: ours.gave.digest.map(|digest| their_digest.is_some_and(|theirs| theirs != Some(digest))),
            other_exits: their_digest.flatten().is_some(),
            numbers: theirs.as_ref().map(|theirs| Numbers::new(&ours.lines, &theirs.lines)).unwrap_or_default(),
            route: [ours.edges, theirs.map(|theirs| theirs.edges).unwrap_or_default()],
        })
    }

    /// It is placed in our program if the cause is partly there.
    fn defect(&self, session: &mut Session, cause: &Cause, detail: String) -> Defect {
        let mut stacks = cause.places().into_iter().zip(&self.modules).filter_map(|(edge, modules)| {
            Some(session.symbolizer.frames(&Backtrace { addresses: vec![edge?.0] }, modules))
        });
        let defect = Defect::new(DefectKind::Difference, stacks.next().unwrap_or_default(), detail);
        let history = stacks.map(|stack| Event { what: "the other program decides".into(), stack }).collect();
        Defect { history, ..defect }
    }
}

/// Cases in which one of the last bytes is one more or one less.
fn neighbours(case: &Case) -> impl Iterator<Item = Case> {
    let nudged = |(from_end, step): (usize, u8)| {
        let mut nudged = case.clone();
        let byte = nudged.input.iter_mut().chain(nudged.args.iter_mut().flatten()).nth_back(from_end)?;
        *byte = byte.wrapping_add(step);
        (!nudged.args.concat().contains(&0)).then_some(nudged)
    };
    (0..NUDGED_BYTES).flat_map(|from_end| [(from_end, 1), (from_end, u8::MAX)]).filter_map(nudged)
}
