//! Search by solving: run a case symbolically, let a scheduler choose a decision, solve for its other side, repeat.

mod dfs;
mod frontier;
mod graph;
mod paths;
mod pshc;

use std::collections::VecDeque;
use std::rc::Rc;

use probity_model::{CallFrame, Case, Decision, DecisionKind, Keep, Outcome, Run, Verdict};

use crate::bench::{Bench, Shared, Spent, Trial};
use crate::{Progress, Settings, Strategy, Technique};
use frontier::Frontier;
use graph::Graph;
use paths::{Flip, KeptPath, Paths};

/// The hybrid search lets every edge be tried once more each time that it has traced this many cases at random.
const FORGIVE_EVERY: u64 = 16;
/// It does not follow a solved case that is this much longer than its parent. Filling a program's whole buffer seldom
/// leads anywhere, and the trace costs as much as hundreds of others.
const MOST_GROWTH: usize = 512;

/// Decides which decision is flipped next.
trait Scheduler {
    /// Takes the untried decisions of a path that has just been run.
    fn add(&mut self, new: &NewPath, graph: &mut Graph, bench: &mut Bench);

    /// The next decision to flip, or `None` when nothing is left.
    fn select(&mut self, graph: &mut Graph, bench: &mut Bench) -> Option<Choice>;

    /// Whether the next choice may lead straight to something uncovered.
    fn has_uncovered(&self) -> bool {
        false
    }

    /// Allows one more try of whatever has had its last.
    fn forgive(&mut self) {}
}

/// A path that has just been run.
struct NewPath<'a> {
    kept: Rc<KeptPath>,
    decisions: &'a [Decision],
    frames: &'a [CallFrame],
    /// The first decision that is not shared with the path that this one was solved from.
    suffix: usize,
}

impl NewPath<'_> {
    fn flip(&self, index: usize) -> Flip {
        Flip { path: self.kept.clone(), index, decision: self.decisions[index] }
    }
}

struct Choice {
    flip: Flip,
    /// Whether the other side is itself uncovered, and not only on the way to something that is.
    uncovered: bool,
}

/// The work that follows from a choice, one step each.
enum Task {
    Solve {
        choice: Choice,
        keep: Keep,
    },
    /// Run a solved case, and then trace it if `suffix` is given.
    Run {
        case: Case,
        parent: Rc<KeptPath>,
        suffix: Option<usize>,
    },
    Trace {
        case: Case,
        run: Run,
        suffix: usize,
    },
}

pub(crate) struct Solving {
    scheduler: Box<dyn Scheduler>,
    graph: Graph,
    paths: Paths,
    tasks: VecDeque<Task>,
    /// Present in the hybrid search, where paths start from the corpus.
    frontier: Option<Frontier>,
    random_traces: u64,
    /// Solved cases that paid, each after the case that it was solved from.
    lessons: Vec<(Case, Case)>,
}

impl Solving {
    pub fn new(settings: &Settings) -> Self {
        Self {
            scheduler: match settings.strategy {
                Strategy::Dfs => Box::new(dfs::Dfs::default()),
                _ => Box::new(pshc::Pshc::default()),
            },
            graph: Graph::default(),
            paths: Paths::default(),
            tasks: VecDeque::new(),
            frontier: (!matches!(settings.strategy, Strategy::Pshc | Strategy::Dfs)).then(Frontier::default),
            random_traces: 0,
            lessons: Vec::new(),
        }
    }

    /// Takes a case that has just been run as the start of a path, if it is the first or did something new.
    pub fn start_from(&mut self, case: &Case, trial: Trial, shared: &Shared) {
        if shared.stats.runs == 1 || self.frontier.is_none() && trial.kept.is_some() {
            self.tasks.push_back(Task::Trace { case: case.clone(), run: trial.run, suffix: 0 });
        }
    }

    pub fn take_lessons(&mut self) -> Vec<(Case, Case)> {
        std::mem::take(&mut self.lessons)
    }

    /// Makes one symbolic run, one query or one plain run.
    pub fn step(&mut self, bench: &mut Bench) -> Result<Progress, Spent> {
        if bench.left.paths == 0 || bench.left.runs == 0 {
            return Err(Spent);
        }
        self.graph.catch_up(bench);
        let task = match self.tasks.pop_front() {
            Some(task) => Some(task),
            None => self.plan(bench)?,
        };
        match task {
            Some(Task::Solve { choice, keep }) => self.solve(choice, keep, bench)?,
            Some(Task::Run { case, parent, suffix }) => self.run(case, &parent, suffix, bench)?,
            Some(Task::Trace { case, run, suffix }) => self.trace(case, run, suffix, bench)?,
            None => return Ok(Progress::Exhausted),
        }
        Ok(Progress::Working)
    }

    fn plan(&mut self, bench: &mut Bench) -> Result<Option<Task>, Spent> {
        if let Some(frontier) = &mut self.frontier
            && !self.scheduler.has_uncovered()
        {
            if let Some(case) = frontier.choose(&mut self.graph, bench) {
                return self.plan_trace(case, bench);
            }
            // Another way to a branch may make feasible what was not.
            if bench.shared.rng.u32(..4) == 0
                && let Some(index) = bench.shared.draw_entry()
            {
                self.random_traces += 1;
                if self.random_traces.is_multiple_of(FORGIVE_EVERY) {
                    self.scheduler.forgive();
                }
                let case = frontier.untraced(bench).unwrap_or_else(|| bench.shared.corpus.entries[index].case.clone());
                return self.plan_trace(case, bench);
            }
        }
        Ok(self.scheduler.select(&mut self.graph, bench).map(|choice| Task::Solve { choice, keep: Keep::Prefix }))
    }

    fn plan_trace(&mut self, case: Case, bench: &mut Bench) -> Result<Option<Task>, Spent> {
        let run = bench.try_case(&case)?.run;
        if let Some(frontier) = &mut self.frontier {
            frontier.pass(bench.executor.counters());
        }
        Ok(Some(Task::Trace { case, run, suffix: 0 }))
    }

    fn solve(&mut self, choice: Choice, keep: Keep, bench: &mut Bench) -> Result<(), Spent> {
        let Choice { flip, uncovered } = &choice;
        let hybrid = self.frontier.is_some();
        match self.paths.solve(flip, keep, bench)? {
            Verdict::Found(cases) => {
                let kind = flip.decision.kind;
                // A longer input may meet its end again at the same place.
                let suffix = flip.index + usize::from(kind != DecisionKind::EndOfInput);
                // In the hybrid search, what covers something new is traced from the corpus, in its turn.
                let direct = *uncovered && !matches!(kind, DecisionKind::Summary { .. });
                let suffix = (!hybrid || !direct && keep == Keep::Prefix).then_some(suffix);
                self.tasks.extend(cases.into_iter().map(|case| Task::Run { case, parent: flip.path.clone(), suffix }));
            }
            Verdict::Infeasible if hybrid && *uncovered && bench.shared.settings.uses(Technique::Recovery) => {
                match keep {
                    Keep::Prefix => self.tasks.push_back(Task::Solve { choice, keep: Keep::Controlling }),
                    Keep::Controlling => self.tasks.push_back(Task::Solve { choice, keep: Keep::Nothing }),
                    Keep::Nothing => {}
                }
            }
            Verdict::Infeasible | Verdict::GaveUp => {}
        }
        Ok(())
    }

    fn run(&mut self, case: Case, parent: &KeptPath, suffix: Option<usize>, bench: &mut Bench) -> Result<(), Spent> {
        let trial = bench.try_case(&case)?;
        if trial.kept.is_some() && self.frontier.is_some() {
            self.lessons.push((parent.case.clone(), case.clone()));
        }
        // If it covers something, it is traced from the corpus, where it is trimmed.
        let is_bloated = self.frontier.is_some() && case.size() > parent.case.size() + MOST_GROWTH;
        if let Some(suffix) = suffix.filter(|_| !is_bloated) {
            self.tasks.push_front(Task::Trace { case, run: trial.run, suffix });
        }
        Ok(())
    }

    fn trace(&mut self, case: Case, run: Run, suffix: usize, bench: &mut Bench) -> Result<(), Spent> {
        let usual = bench.shared.fuel(&case);
        let fuel = match run.outcome {
            Outcome::Hang => usual,
            _ if self.frontier.is_some() && run.cost > usual => usual,
            // Fuel is counted only roughly, so the symbolic run may need more.
            _ => run.cost.saturating_mul(4).max(usual).min(bench.shared.settings.fuel),
        };
        let mut path = bench.trace(&case, fuel)?;
        if let Some(shard) = bench.shared.settings.shard.filter(|_| self.frontier.is_none()) {
            shard.prune(&mut path.decisions);
        }
        let kept = self.paths.keep(case, fuel, path.solver);
        let new = NewPath { kept, decisions: &path.decisions, frames: &path.frames, suffix };
        self.scheduler.add(&new, &mut self.graph, bench);
        Ok(())
    }
}
