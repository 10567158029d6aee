//! The paths that still have decisions to flip, within a bound on memory.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use probity_model::{Case, Decision, Keep, PathSolver, Verdict};

use crate::bench::{Bench, Spent};

/// Bytes of constraints kept. Older paths lose theirs, and are traced again if they are needed.
const MOST_MEMORY: usize = 96 << 20;

/// A path that has been run. It lives as long as a scheduler holds one of its decisions.
pub(super) struct KeptPath {
    pub case: Case,
    fuel: u64,
    solver: RefCell<Option<Box<dyn PathSolver>>>,
}

/// One decision of one path.
#[derive(Clone)]
pub(super) struct Flip {
    pub path: Rc<KeptPath>,
    pub index: usize,
    pub decision: Decision,
}

#[derive(Default)]
pub(super) struct Paths {
    /// Those that hold constraints, oldest first.
    loaded: VecDeque<Weak<KeptPath>>,
}

impl Paths {
    pub fn keep(&mut self, case: Case, fuel: u64, solver: Box<dyn PathSolver>) -> Rc<KeptPath> {
        let path = Rc::new(KeptPath { case, fuel, solver: RefCell::new(None) });
        self.load(&path, solver);
        path
    }

    pub fn solve(&mut self, flip: &Flip, keep: Keep, bench: &mut Bench) -> Result<Verdict, Spent> {
        if flip.path.solver.borrow().is_none() {
            let again = bench.trace_again(&flip.path.case, flip.path.fuel)?;
            if again.decisions.get(flip.index).is_none_or(|decision| decision.site != flip.decision.site) {
                return Ok(Verdict::GaveUp);
            }
            self.load(&flip.path, again.solver);
        }
        let solved = flip.path.solver.borrow_mut().as_mut().map(|solver| solver.solve(flip.index, keep));
        Ok(solved.map_or(Verdict::GaveUp, |solved| {
            bench.shared.stats.cost += solved.cost + 1;
            solved.verdict
        }))
    }

    fn load(&mut self, path: &Rc<KeptPath>, solver: Box<dyn PathSolver>) {
        let memory = |path: &KeptPath| path.solver.borrow().as_ref().map_or(0, |solver| solver.memory());
        self.loaded.retain(|path| path.strong_count() > 0);
        let mut total =
            solver.memory() + self.loaded.iter().filter_map(Weak::upgrade).map(|path| memory(&path)).sum::<usize>();
        while total > MOST_MEMORY
            && let Some(oldest) = self.loaded.pop_front().and_then(|path| path.upgrade())
        {
            total -= memory(&oldest);
            oldest.solver.take();
        }
        path.solver.replace(Some(solver));
        self.loaded.push_back(Rc::downgrade(path));
    }
}
