//! Remembers what the solver said of each branch during the search, so that explaining it costs nothing more.

use std::cell::RefCell;
use std::rc::Rc;

use probity_coverage::Reason;
use probity_model::{Decision, DecisionKind, GuestAddress, Keep, Path, PathSolver, Solved, Verdict};
use rustc_hash::FxHashMap;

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

    pub fn listen(&self, path: Path) -> Path {
        // A side is packed into one word, as a path can have hundreds of thousands of decisions.
        let pack = |(site, taken): Side| site.0 << 1 | u64::from(taken);
        let sides = path.decisions.iter().map(|decision| side(decision).map_or(0, pack)).collect();
        Path { solver: Box::new(Listener { solver: path.solver, sides, verdicts: self.clone() }), ..path }
    }
}

struct Listener {
    solver: Box<dyn PathSolver>,
    sides: Vec<u64>,
    verdicts: Verdicts,
}

impl PathSolver for Listener {
    fn solve(&mut self, decision: usize, keep: Keep) -> Solved {
        let solved = self.solver.solve(decision, keep);
        if let (Keep::Prefix, packed @ 1..) = (keep, self.sides[decision]) {
            let mut all = self.verdicts.0.borrow_mut();
            // A branch is infeasible only as long as every try says so.
            let known = all.entry((GuestAddress(packed >> 1), packed & 1 == 1)).or_insert(Reason::Infeasible);
            match solved.verdict {
                Verdict::Found(_) => *known = Reason::Solved,
                Verdict::GaveUp if *known == Reason::Infeasible => *known = Reason::GaveUp,
                _ => {}
            }
        }
        solved
    }

    fn memory(&self) -> usize {
        self.solver.memory() + size_of_val(&self.sides[..])
    }
}
