//! A worker's half of comparing two programs. It searches its own program and tells what every run gave, and it tries
//! the runs of the other's search on its own program.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use probity_engine::Watch;
use probity_model::{Case, Compare, GuestAddress, Outcome, Path, Probe, Run, SCRATCH_FOLDER, TextCompare};
use probity_search::{Allowance, Block, Dictionary, Executor, Finding, Progress, Search, Settings};
use rustc_hash::{FxBuildHasher, FxHashSet};
use serde::{Deserialize, Serialize};

use super::runner::Runner;

/// About what the search spends in one round. Trying the other's runs may take ten times as much.
const ROUND_FUEL: u64 = 100_000_000;
/// A program counts as hanging once it has used this many times the other's fuel, and this much more.
const SLOWER: u64 = 50;
const HEAD_START: u64 = 4_000_000;
/// A common difference can be the simplest by way of every edge, so this many are also told for their set of edges.
const MOST_ROUTES: usize = 1000;
/// To learn the order of its edges, a run is made in about this many slices, of at least this much fuel.
const SLICES: u64 = 4000;
const SHORTEST_SLICE: u64 = 16;

/// What a run gave.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Gave {
    /// Of its status, streams and files; `None` if it did not exit.
    pub digest: Option<u64>,
    cost: u64,
}

impl Gave {
    /// The fuel that the other program gets for the same case.
    pub fn fuel_for_other(self) -> u64 {
        self.cost.saturating_mul(SLOWER).saturating_add(HEAD_START)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Round {
    /// For a worker's first round.
    pub begin: Option<(Settings, crate::GrammarFiles)>,
    pub imports: Vec<Case>,
    /// The other program's runs.
    pub theirs: Vec<(Case, Gave)>,
    /// The most runs and symbolic runs that the search may make.
    pub allowance: (u64, u64),
}

#[derive(Default, Serialize, Deserialize)]
pub struct RoundReport {
    pub tried: Vec<(Case, Gave)>,
    pub kept: Vec<Case>,
    pub crashes: Vec<Case>,
    /// Those of the other's runs that end otherwise here, by a new set of edges or as the simplest by way of some edge.
    pub differing: Vec<Case>,
    pub runs: u64,
    pub paths: u64,
    pub covered: u64,
    pub is_exhausted: bool,
}

/// A probe's place, and what tells it from others there. Unlike its index, this is the same in every worker.
pub type Edge = (GuestAddress, u32);

/// What a run gave, and the edges that it took.
pub type Measured = (Gave, Vec<Edge>);

#[derive(Default)]
pub struct Comparer {
    search: Option<Search>,
    /// For each counter, the fewest edges and then bytes of a differing run that raised it.
    simplest: Vec<(usize, usize)>,
    /// The hashes of the sets of edges that differing runs took.
    routes: FxHashSet<u64>,
}

impl Comparer {
    pub fn play(&mut self, runner: &mut Runner, round: Round) -> RoundReport {
        let mut report = RoundReport { differing: self.check(runner, round.theirs), ..RoundReport::default() };
        if let Some((settings, grammars)) = round.begin {
            self.search = Some(Search::with_grammars(settings, grammars.load(&mut Vec::new()).unwrap_or_default()));
        }
        let Some(search) = &mut self.search else { return report };
        round.imports.into_iter().for_each(|case| search.import(case));

        let (before, (runs, paths)) = (search.stats(), round.allowance);
        let mut recorder = Recorder { runner, tried: &mut report.tried };
        while report.runs < runs && report.paths < paths && search.stats().cost - before.cost < ROUND_FUEL {
            let left = Allowance { runs: runs - report.runs, paths: paths - report.paths };
            report.is_exhausted = search.step(&mut recorder, left) == Progress::Exhausted;
            (report.runs, report.paths) = (search.stats().runs - before.runs, search.stats().paths - before.paths);
            if report.is_exhausted {
                break;
            }
        }
        report.covered = search.stats().covered as u64;
        for finding in search.take_findings() {
            match finding {
                Finding::Kept(case) => report.kept.push(case),
                Finding::Failed(_, Outcome::Hang) => {}
                Finding::Failed(case, _) => report.crashes.push(case),
            }
        }
        report
    }

    fn check(&mut self, runner: &mut Runner, theirs: Vec<(Case, Gave)>) -> Vec<Case> {
        let (mut differing, mut stop) = (Vec::new(), runner.stop_after(10 * ROUND_FUEL));
        for (case, other) in theirs.into_iter().take_while(|_| !stop()) {
            if run(runner, &case, other.fuel_for_other()).digest != other.digest {
                let hits = Vec::from_iter(runner.hits(Watch::Edges).map(|hit| hit as usize));
                let rank = (hits.len(), case.size());
                self.simplest.resize(runner.machine.probes(Watch::Edges).len(), (usize::MAX, 0));
                let is_new = self.routes.len() < MOST_ROUTES && self.routes.insert(FxBuildHasher.hash_one(&hits));
                if is_new || hits.iter().any(|&hit| rank < self.simplest[hit]) {
                    hits.into_iter().for_each(|hit| self.simplest[hit] = rank.min(self.simplest[hit]));
                    differing.push(case);
                }
            }
        }
        differing
    }
}

/// With `in_order`, the edges come in the order in which the run first takes them.
pub fn measure(runner: &mut Runner, case: &Case, fuel: u64, in_order: bool) -> Measured {
    let gave = run(runner, case, fuel);
    let mut hits = Vec::from_iter(runner.hits(Watch::Edges));
    if in_order {
        let (slice, mut firsts) = ((gave.cost / SLICES).max(SHORTEST_SLICE), BTreeMap::new());
        let mut run = runner.run_watching(case, Watch::Edges, slice);
        for step in 0..2 * SLICES {
            runner.hits(Watch::Edges).for_each(|hit| _ = firsts.entry(hit).or_insert(step));
            if run.outcome != Outcome::Hang {
                break;
            }
            run = runner.run_on(Watch::Edges, slice);
        }
        hits.sort_by_key(|hit| firsts.get(hit).copied().unwrap_or(u64::MAX));
    }
    let probes = runner.machine.probes(Watch::Edges);
    let edge = |probe: Probe| (super::selection::place(probe), FxBuildHasher.hash_one(probe) as u32);
    (gave, hits.into_iter().map(|hit| edge(probes[hit as usize])).collect())
}

fn run(runner: &mut Runner, case: &Case, fuel: u64) -> Gave {
    let run = runner.run_watching(case, Watch::Edges, fuel.min(runner.fuel));
    gave(runner, run)
}

fn gave(Runner { machine, masks, .. }: &Runner, run: Run) -> Gave {
    let masked = |bytes: &[u8]| masks.apply(bytes.to_vec());
    let files = machine.files().filter(|(path, _)| path.starts_with(SCRATCH_FOLDER));
    let files = Vec::from_iter(files.map(|(path, bytes)| (path, masked(bytes))));
    let digest = |status| FxBuildHasher.hash_one((status, masked(machine.stdout()), masked(machine.stderr()), files));
    Gave { digest: if let Outcome::Exit(status) = run.outcome { Some(digest(status)) } else { None }, cost: run.cost }
}

/// Takes note of every plain run of a search, as a difference need not cover anything new.
struct Recorder<'r, 'a> {
    runner: &'r mut Runner<'a>,
    tried: &'r mut Vec<(Case, Gave)>,
}

impl Recorder<'_, '_> {
    fn record(&mut self, case: &Case, watch: Watch, fuel: u64) -> Run {
        let run = self.runner.run_watching(case, watch, fuel);

        if !matches!(run.outcome, Outcome::Passed(_)) {
            self.tried.push((case.clone(), gave(self.runner, run)));
        }
        run
    }
}

impl Executor for Recorder<'_, '_> {
    fn run(&mut self, case: &Case, fuel: u64) -> Run {
        self.record(case, Watch::Edges, fuel)
    }

    fn counters(&self) -> &[u16] {
        self.runner.counters()
    }

    fn probes(&self) -> &[Probe] {
        self.runner.probes()
    }

    fn log_compares(&mut self, case: &Case, fuel: u64) -> Run {
        self.record(case, Watch::Compares, fuel)
    }

    fn compares(&self) -> &[Compare] {
        self.runner.compares()
    }

    fn text_compares(&self) -> &[TextCompare] {
        self.runner.text_compares()
    }

    fn trace(&mut self, case: &Case, fuel: u64) -> Path {
        self.runner.trace(case, fuel)
    }

    fn block(&mut self, at: GuestAddress) -> Option<Block> {
        self.runner.block(at)
    }

    fn dictionary(&mut self) -> Dictionary {
        self.runner.dictionary()
    }

    fn knows_code(&self) -> bool {
        self.runner.knows_code()
    }
}
