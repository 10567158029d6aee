//! Hears the solver's answers during the search. What it said of each branch is remembered, so that explaining the
//! branch costs nothing more, and its ways out of a heap block are checked, since they seldom cover anything new.

use std::cell::RefCell;
use std::rc::Rc;

use probity_coverage::Reason;
use probity_model::{Decision, DecisionKind, GuestAddress, Keep, Path, PathSolver, Solved, Verdict};
use rustc_hash::FxHashMap;

use super::heap::Waiting;

/// A conditional jump, and the way that it went.
pub type Side = (GuestAddress, bool);

#[derive(Clone, Default)]
pub struct Verdicts(Rc<RefCell<FxHashMap<Side, Reason>>>);

pub fn side(decision: &Decision) -> Option<Side> {
    if let DecisionKind::Branch { taken, .. } = decision.kind { Some((decision.site, taken)) } else { None }
}

impl Verdicts {
    /// What came of trying to leave this side.
    pub fn of(&self, side: Side) -> Option<Reason> {
        self.0.borrow().get(&side).copied()
    }

    pub fn listen(&self, path: Path, to_check: Waiting) -> Path {
        let pack = |decision: &Decision| match side(decision) {
            Some((site, taken)) => site.0 << 1 | u64::from(taken),
            None if decision.kind == DecisionKind::Bounds => BOUNDS,
            None => OTHER,
        };
        let decisions = path.decisions.iter().map(pack).collect();
        Path { solver: Box::new(Listener { solver: path.solver, decisions, verdicts: self.clone(), to_check }), ..path }
    }

    fn note(&self, side: Side, verdict: &Verdict) {
        let mut all = self.0.borrow_mut();
        // A branch is infeasible only as long as every try says so.
        let known = all.entry(side).or_insert(Reason::Infeasible);
        match verdict {
            Verdict::Found(_) => *known = Reason::Solved,
            Verdict::GaveUp if *known == Reason::Infeasible => *known = Reason::GaveUp,
            _ => {}
        }
    }
}

const OTHER: u64 = 0;
const BOUNDS: u64 = 1;

struct Listener {
    solver: Box<dyn PathSolver>,
    /// One word for each, as a path can have hundreds of thousands: a [`Side`], [`BOUNDS`] or [`OTHER`].
    decisions: Vec<u64>,
    verdicts: Verdicts,
    to_check: Waiting,
}

impl PathSolver for Listener {
    fn solve(&mut self, decision: usize, keep: Keep) -> Solved {
        let solved = self.solver.solve(decision, keep);
        match (self.decisions[decision], &solved.verdict) {
            (BOUNDS, Verdict::Found(cases)) => self.to_check.borrow_mut().extend_from_slice(cases),
            (OTHER | BOUNDS, _) => {}
            (side, verdict) if keep == Keep::Prefix => {
                self.verdicts.note((GuestAddress(side >> 1), side & 1 == 1), verdict)
            }
            _ => {}
        }
        solved
    }

    fn memory(&self) -> usize {
        self.solver.memory() + size_of_val(&self.decisions[..])
    }
}
