//! A worker's half of comparing two programs. It searches its own program and tells what every run gave, and it tries
//! the runs of the other's search on its own program.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use probity_engine::Watch;
use probity_model::{Case, Compare, GuestAddress, Outcome, Path, Probe, Run, SCRATCH_FOLDER, TextCompare};
use probity_search::{Allowance, Block, Dictionary, Executor, Finding, Progress, Search};
use probity_suite::{Leeway, Line, Outlet};
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::runner::Runner;
use crate::protocol::{Gave, Measured, Round, RoundReport};

/// About what the search spends in one round. Trying the other's runs may take ten times as much.
const ROUND_FUEL: u64 = 100_000_000;
/// A common difference can be the simplest by way of every edge, so this many are also told for their set of edges.
const MOST_ROUTES: usize = 1000;
/// To learn the order of its edges, a run is made in about this many slices, of at least this much fuel.
const SLICES: u64 = 4000;
const SHORTEST_SLICE: u64 = 16;
/// So many of a run's first lines tell differences in calculations apart.
const MOST_LINES: usize = 256;

#[derive(Default)]
pub struct Comparer {
    search: Option<Search>,
    leeway: Leeway,
    /// For each counter, the fewest edges and then bytes of a differing run that raised it.
    simplest: Vec<(usize, usize)>,
    /// The hashes of the sets of edges that differing runs took, each with the lines that differed.
    routes: FxHashSet<u64>,
}

impl Comparer {
    pub fn play(&mut self, runner: &mut Runner, round: Round) -> RoundReport {
        if round.leeway != self.leeway {
            *self = Self { search: self.search.take(), leeway: round.leeway, ..Self::default() };
        }
        let mut report = RoundReport { differing: self.check(runner, round.theirs), ..RoundReport::default() };
        let mut stop = runner.stop_after(10 * ROUND_FUEL);
        let mut recorder = Recorder { runner, leeway: &self.leeway, tried: &mut report.tried };
        round.again.iter().take_while(|_| !stop()).for_each(|case| _ = recorder.run(case, ROUND_FUEL));
        if let Some((settings, grammars)) = round.begin {
            self.search = Some(Search::new(settings, grammars.load(&mut Vec::new()).unwrap_or_default()));
        }
        let Some(search) = &mut self.search else { return RoundReport { is_exhausted: true, ..report } };
        round.imports.into_iter().for_each(|case| search.import(case));

        let (before, (runs, paths)) = (search.stats(), round.allowance);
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
            let own = run(runner, &case, other.fuel_for_other(), &self.leeway);
            if own.digest != other.digest {
                let lines: [bool; 8] = std::array::from_fn(|index| own.lines[index] == other.lines[index]);
                let hits = Vec::from_iter(runner.hits(Watch::Edges).map(|hit| hit as usize));
                let rank = (hits.len(), case.size());
                self.simplest.resize(runner.machine.probes(Watch::Edges).len(), (usize::MAX, 0));
                let is_new =
                    self.routes.len() < MOST_ROUTES && self.routes.insert(FxBuildHasher.hash_one((&hits, lines)));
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
pub fn measure(runner: &mut Runner, case: &Case, fuel: u64, in_order: bool, leeway: &Leeway) -> Measured {
    let gave = run(runner, case, fuel, leeway);
    let lines = streams(runner, leeway).iter().flat_map(|bytes| Line::all(bytes)).take(MOST_LINES).collect();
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
    Measured { gave, edges: hits.into_iter().map(|hit| edge(probes[hit as usize])).collect(), lines }
}

fn run(runner: &mut Runner, case: &Case, fuel: u64, leeway: &Leeway) -> Gave {
    let run = runner.run_watching(case, Watch::Edges, fuel.min(runner.fuel));
    gave(runner, run, leeway)
}

/// What counts of a stream or file.
fn compared(runner: &Runner, leeway: &Leeway, outlet: Outlet, bytes: &[u8]) -> Vec<u8> {
    leeway.steady(outlet, runner.masks.apply(bytes.to_vec()))
}

fn streams(runner: &Runner, leeway: &Leeway) -> [Vec<u8>; 2] {
    [(Outlet::Stdout, runner.machine.stdout()), (Outlet::Stderr, runner.machine.stderr())]
        .map(|(outlet, bytes)| compared(runner, leeway, outlet, bytes))
}

fn gave(runner: &Runner, run: Run, leeway: &Leeway) -> Gave {
    let Outcome::Exit(status) = run.outcome else { return Gave { digest: None, lines: [0; 8], cost: run.cost } };
    let [stdout, stderr] = streams(runner, leeway);
    let files = runner.machine.files().filter(|(path, _)| path.starts_with(SCRATCH_FOLDER));
    let files = Vec::from_iter(files.map(|(path, bytes)| (path, compared(runner, leeway, Outlet::File, bytes))));
    let mut lines = [0; 8];
    for (index, line) in stdout.split(|&byte| byte == b'\n').take(MOST_LINES).enumerate() {
        lines[index % 8] = FxBuildHasher.hash_one((lines[index % 8], line)) as u8;
    }
    Gave { digest: Some(FxBuildHasher.hash_one((leeway.status(status), stdout, stderr, files))), lines, cost: run.cost }
}

/// Takes note of every plain run of a search, as a difference need not cover anything new.
struct Recorder<'r, 'a> {
    runner: &'r mut Runner<'a>,
    leeway: &'r Leeway,
    tried: &'r mut Vec<(Case, Gave)>,
}

impl Recorder<'_, '_> {
    fn record(&mut self, case: &Case, watch: Watch, fuel: u64) -> Run {
        let run = self.runner.run_watching(case, watch, fuel);

        if !matches!(run.outcome, Outcome::Passed(_)) {
            self.tried.push((case.clone(), gave(self.runner, run, self.leeway)));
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
