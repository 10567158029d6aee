//! Skips what a program does before it first looks at its input, such as setting up an interpreter.
//!
//! Until a byte of the case is read, a run depends on nothing but the case's size. So the first trace of each size
//! notes which calls returned without having touched input, and later traces run those calls natively.

use std::rc::Rc;

use probity_model::{Case, GuestAddress};
use rustc_hash::FxHashMap;

/// A call that costs less fuel than this to interpret is not worth entering the engine for.
const LEAST_COST: u64 = 5000;

/// The most calls that are noted for one size, and the most sizes.
const MOST_CALLS: usize = 1024;
const MOST_SIZES: usize = 2048;

/// The calls that a trace meets, in order: where each returns, and whether it is to run natively.
type Plan = Rc<[(GuestAddress, bool)]>;

#[derive(Default)]
pub(crate) struct Plans(FxHashMap<(usize, usize), Plan>);

/// Where a trace stands.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    pub rsp: u64,
    pub cost: u64,
    /// How often input has been read in, copied or found to end.
    pub transfers: u64,
}

pub(crate) enum Prelude {
    Learning { calls: Vec<(GuestAddress, bool)>, open: Vec<(usize, Moment)> },
    Following { plan: Plan, next: usize },
    Over,
}

impl Plans {
    pub fn begin(&self, case: &Case) -> Prelude {
        match self.0.get(&(case.input.len(), case.args.len())) {
            Some(plan) => Prelude::Following { plan: plan.clone(), next: 0 },
            None => Prelude::Learning { calls: Vec::new(), open: Vec::new() },
        }
    }

    /// The case has been read, or the trace has ended.
    pub fn end(&mut self, case: &Case, prelude: &mut Prelude) {
        if let Prelude::Learning { calls, .. } = std::mem::replace(prelude, Prelude::Over) {
            if self.0.len() == MOST_SIZES {
                self.0.clear();
            }
            let needed = calls.iter().take(MOST_CALLS).rposition(|&(_, native)| native).map_or(0, |last| last + 1);
            self.0.insert((case.input.len(), case.args.len()), calls[..needed].into());
        }
    }
}

impl Prelude {
    /// A call has just been made. Says whether it should run natively.
    pub fn enter(&mut self, return_to: GuestAddress, now: Moment) -> bool {
        match self {
            Self::Learning { calls, open } => {
                open.push((calls.len(), now));
                calls.push((return_to, false));
            }
            Self::Following { plan, next } => match plan.get(*next) {
                Some(&(planned, native)) if planned == return_to => {
                    *next += 1;
                    return native;
                }
                _ => *self = Self::Over,
            },
            Self::Over => {}
        }
        false
    }

    /// A call has just returned.
    pub fn leave(&mut self, now: Moment) {
        let Self::Learning { calls, open } = self else { return };
        while let Some((index, start)) = open.pop_if(|(_, start)| start.rsp < now.rsp) {
            if start.rsp + 8 == now.rsp && start.transfers == now.transfers && now.cost - start.cost >= LEAST_COST {
                calls.truncate(index + 1);
                calls[index].1 = true;
            }
        }
    }
}
