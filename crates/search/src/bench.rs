//! Where every case is run: this counts the work, keeps what is new and reports what fails.

use fastrand::Rng;
use probity_model::{Case, Outcome, Path, Run};

use crate::corpus::{Corpus, Entry};
use crate::coverage::Coverage;
use crate::failures::Failures;
use crate::{Executor, Settings, Technique};

/// The price, in fuel, of making a case, restoring the snapshot and reading the counters.
pub const RUN_OVERHEAD: u64 = 6_000;
/// The price of logging one comparison and looking at it.
const COMPARE_COST: u64 = 60;
/// A run is cut off at this many times the usual cost, but never below [`LEAST_FUEL`].
const PATIENCE: u64 = 8;
const LEAST_FUEL: u64 = 400_000;
/// Added to that least for each byte, or no long input would get to the limits that it is meant to reach.
const FUEL_A_BYTE: u64 = 1_000;
/// One run in this many counts towards how common each probe is.
const SAMPLE_EVERY: u64 = 8;

/// The most that one step may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allowance {
    /// Executions of any kind, symbolic ones too.
    pub runs: u64,
    /// New symbolic paths.
    pub paths: u64,
}

/// Totals since the search began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// Executions of any kind.
    pub runs: u64,
    /// Symbolic paths.
    pub paths: u64,
    /// All work, in fuel.
    pub cost: u64,
    /// Probes hit by runs that exited.
    pub covered: usize,
}

/// Something that the caller should keep.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    /// A case that exits and reaches a probe that no earlier such case did, or is a much smaller way to reach one.
    /// Imported cases are not reported back.
    Kept(Case),
    /// A crash (a few for each kind and place) or a suspected hang, to be confirmed at full fuel. Imports too.
    Failed(Case, Outcome),
}

/// The step's allowance is used up.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Spent;

/// What every part of a search shares.
pub(crate) struct Shared {
    pub settings: Settings,
    pub rng: Rng,
    pub coverage: Coverage,
    pub corpus: Corpus,
    pub findings: Vec<Finding>,
    pub stats: Stats,
    /// The worth of all that has been found, for sharing work by yield.
    pub gain: f64,
    /// The totals when a probe or a failure was last found.
    pub last_find: Stats,
    failures: Failures,
    /// Fuel spent on second runs of cases that were cut off.
    rerun_cost: u64,
}

impl Shared {
    pub fn new(settings: Settings) -> Self {
        Self {
            rng: Rng::with_seed(settings.seed),
            settings,
            coverage: Coverage::default(),
            corpus: Corpus::default(),
            findings: Vec::new(),
            stats: Stats::default(),
            gain: 0.0,
            last_find: Stats::default(),
            failures: Failures::default(),
            rerun_cost: 0,
        }
    }

    /// The fuel of an ordinary run: small, so that hangs cost little.
    pub fn fuel(&self, case: &Case) -> u64 {
        let usual = self.corpus.usual_cost().unwrap_or(LEAST_FUEL);
        usual.saturating_mul(PATIENCE).max(LEAST_FUEL + FUEL_A_BYTE * case.size() as u64).min(self.settings.fuel)
    }

    pub fn draw_entry(&mut self) -> Option<usize> {
        let coverage = self.settings.uses(Technique::Rarity).then_some(&self.coverage);
        self.corpus.draw(coverage, &mut self.rng)
    }
}

/// What came of running a case.
#[derive(Clone, Copy)]
pub(crate) struct Trial {
    pub run: Run,
    /// Its place in the corpus, if it did something new.
    pub kept: Option<usize>,
}

impl Trial {
    pub fn exited(&self) -> bool {
        matches!(self.run.outcome, Outcome::Exit(_))
    }
}

/// The executor and the shared state, for the length of one step.
pub(crate) struct Bench<'a> {
    pub executor: &'a mut dyn Executor,
    pub shared: &'a mut Shared,
    pub left: Allowance,
}

impl Bench<'_> {
    /// Runs a case that the search made.
    pub fn try_case(&mut self, case: &Case) -> Result<Trial, Spent> {
        let fuel = self.shared.fuel(case);
        let mut run = self.run(case, fuel)?;
        if run.outcome == Outcome::Hang && fuel < self.shared.settings.fuel {
            let Some(more) = self.fuel_for_rerun(fuel) else { return Ok(Trial { run, kept: None }) };
            run = self.run(case, more)?;
            self.shared.rerun_cost += run.cost;
        }
        Ok(self.judge(case, run, true))
    }

    /// Runs a case that the caller already has.
    pub fn try_import(&mut self, case: &Case) -> Result<Trial, Spent> {
        let run = self.run(case, self.shared.settings.fuel)?;
        Ok(self.judge(case, run, false))
    }

    /// Lets the case just tried take an entry's place if it is smaller and meets the entry's claims.
    pub fn reduce(&mut self, index: usize, case: &Case, trial: Trial) -> bool {
        let corpus = &mut self.shared.corpus;
        let entry = &corpus.entries[index];
        let better = case.size() < entry.case.size()
            && trial.exited()
            && trial.run.cost <= entry.least_cost * 2
            && entry.claims_hold(self.executor.counters());
        if better {
            corpus.replace(index, case, trial.run.cost + RUN_OVERHEAD);
        }
        better
    }

    /// Reports an entry again if it has become much smaller.
    pub fn report_reduced(&mut self, index: usize) {
        let entry = &mut self.shared.corpus.entries[index];
        if entry.case.size() * 2 < entry.reported_size && entry.claims_probe() {
            entry.reported_size = entry.case.size();
            self.shared.findings.push(Finding::Kept(entry.case.clone()));
        }
    }

    /// Runs a case for the operands of its comparisons, which the executor then holds.
    pub fn log_compares(&mut self, case: &Case) -> Result<Run, Spent> {
        self.count_run()?;
        let run = self.executor.log_compares(case, self.shared.fuel(case));
        let logged = self.executor.compares().len() + 4 * self.executor.text_compares().len();
        self.shared.stats.cost += 2 * run.cost + RUN_OVERHEAD + COMPARE_COST * logged as u64;
        Ok(run)
    }

    /// Runs a case symbolically, as a new path.
    pub fn trace(&mut self, case: &Case, fuel: u64) -> Result<Path, Spent> {
        let paths = self.left.paths.checked_sub(1).ok_or(Spent)?;
        let path = self.trace_again(case, fuel)?;
        self.left.paths = paths;
        self.shared.stats.paths += 1;
        Ok(path)
    }

    /// Rebuilds a path whose constraints were dropped to save memory.
    pub fn trace_again(&mut self, case: &Case, fuel: u64) -> Result<Path, Spent> {
        self.count_run()?;
        let path = self.executor.trace(case, fuel);
        self.shared.stats.cost += path.run.cost + RUN_OVERHEAD;
        Ok(path)
    }

    fn count_run(&mut self) -> Result<(), Spent> {
        self.left.runs = self.left.runs.checked_sub(1).ok_or(Spent)?;
        self.shared.stats.runs += 1;
        Ok(())
    }

    fn run(&mut self, case: &Case, fuel: u64) -> Result<Run, Spent> {
        self.count_run()?;
        let run = self.executor.run(case, fuel);
        self.shared.stats.cost += run.cost + RUN_OVERHEAD;
        Ok(run)
    }

    /// A run that was cut off gets more fuel if it went somewhere new, or while such reruns have cost little.
    fn fuel_for_rerun(&mut self, fuel: u64) -> Option<u64> {
        let Shared { coverage, failures, stats, rerun_cost, settings, .. } = &mut *self.shared;
        let counters = self.executor.counters();
        let share = if coverage.seen.lacks_probe(counters) { 6 } else { 40 };
        let first = *rerun_cost == 0;
        if !first && (*rerun_cost > stats.cost / share || !failures.cut_off.is_new(counters)) {
            return None;
        }
        failures.cut_off.absorb(counters, false);
        Some(fuel.saturating_mul(16).max(stats.cost / 128).min(settings.fuel))
    }

    fn judge(&mut self, case: &Case, run: Run, report: bool) -> Trial {
        let shared = &mut *self.shared;
        let counters = self.executor.counters();
        let failed = match run.outcome {
            Outcome::Exit(_) => return Trial { run, kept: self.keep_if_new(case, run, report) },
            Outcome::Crash(crash) => shared.failures.is_new_crash(crash, counters),
            Outcome::Hang => shared.failures.is_new_hang(counters),
            Outcome::Signalled(_) | Outcome::Passed(_) => false,
        };
        if failed {
            shared.gain += 1.0;
            shared.last_find = shared.stats;
            shared.findings.push(Finding::Failed(case.clone(), run.outcome));
        }
        Trial { run, kept: None }
    }

    fn keep_if_new(&mut self, case: &Case, run: Run, report: bool) -> Option<usize> {
        let shared = &mut *self.shared;
        let counters = self.executor.counters();
        if shared.stats.runs.is_multiple_of(SAMPLE_EVERY) {
            shared.coverage.sample(counters);
        }
        // A program with no branch still gets its one test.
        let first = shared.corpus.entries.is_empty();
        if !shared.coverage.seen.is_new(counters) && !first {
            return None;
        }
        let claims = shared.coverage.absorb(counters, self.executor.probes(), &shared.settings);
        let probes = claims.iter().filter(|claim| claim.is_probe()).count();
        shared.gain += if probes > 0 { (probes as f64).sqrt() } else { 0.02 };
        if probes > 0 {
            shared.last_find = shared.stats;
        }
        if report && (probes > 0 || first) {
            shared.findings.push(Finding::Kept(case.clone()));
        }
        let entry = Entry {
            case: case.clone(),
            cost: run.cost + RUN_OVERHEAD,
            least_cost: run.cost + RUN_OVERHEAD,
            claims,
            visits: 0,
            trimmed: false,
            reported_size: case.size(),
        };
        shared.corpus.add(entry, &mut shared.rng)
    }
}
