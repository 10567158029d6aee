//! What a trace writes down: the conditions that held, and for each decision how to make it go another way.

use probity_model::op::Binary;
use probity_model::{Case, Decision, DecisionKind, GuestAddress};
use probity_solver::{Arena, Expr};
use rustc_hash::FxHashSet;

use crate::calls::{Activation, Calls};
use crate::inputs::{Edit, Inputs};

/// A value behind more operations than this is most likely a hash. Holding it fixed would only ask for collisions.
pub(crate) const DEEPEST_PIN: u32 = 16;

/// A condition to make true while the first so many conditions of the path are kept.
#[derive(Clone, Copy)]
pub(crate) struct Aim {
    pub condition: Expr,
    pub before: u32,
}

pub(crate) enum Goal {
    /// The opposite of a condition.
    Invert(Aim),
    /// A case for each that can be met.
    Each(Box<[Aim]>),
    /// A case for each other value of a jump's target, which stands in the place of a condition.
    OtherTargets(Aim),
    /// A longer input, by about this many bytes.
    Grow(usize),
    /// One more argument.
    AddArgument,
    /// A case for each edit.
    Rewrite(Box<[Edit]>),
}

/// Where a condition comes from.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub activation: Activation,
    /// It only holds fixed a value that the trace went on with as a number. The program did not ask for it.
    pub is_pin: bool,
}

pub(crate) struct Record {
    pub arena: Arena,
    pub inputs: Inputs,
    pub calls: Calls,
    pub conditions: Vec<Expr>,
    /// By condition.
    pub origins: Vec<Origin>,
    pub decisions: Vec<Decision>,
    /// By decision.
    pub goals: Vec<Goal>,
    /// The sites of the decisions.
    pub sites: FxHashSet<GuestAddress>,
    /// What has been tested at each site, and with no site what has been pinned.
    seen: FxHashSet<(GuestAddress, Expr)>,
}

impl Record {
    pub fn new(case: &Case, outer_calls: &[GuestAddress]) -> Self {
        Self {
            arena: Arena::default(),
            inputs: Inputs::new(case),
            calls: Calls::new(outer_calls),
            conditions: Vec::new(),
            origins: Vec::new(),
            decisions: Vec::new(),
            goals: Vec::new(),
            sites: FxHashSet::default(),
            seen: FxHashSet::default(),
        }
    }

    /// Roughly the bytes held.
    pub fn memory(&self) -> usize {
        let decisions = self.decisions.len() * (size_of::<Decision>() + size_of::<Goal>());
        self.arena.memory() + decisions + 16 * self.conditions.len() + 24 * self.seen.len()
    }

    /// Whether this is the first time that the site tests the expression. Loops test the same one again and again.
    pub fn is_new(&mut self, site: GuestAddress, expr: Expr) -> bool {
        self.is_symbolic(expr) && self.seen.insert((site, expr))
    }

    pub fn is_symbolic(&self, expr: Expr) -> bool {
        self.arena.as_constant(expr).is_none()
    }

    /// The condition, to be met with everything recorded so far.
    pub fn aim(&self, condition: Expr) -> Aim {
        Aim { condition, before: self.conditions.len() as u32 }
    }

    /// The condition or its opposite, whichever is true in this run.
    pub fn as_held(&mut self, condition: Expr) -> Expr {
        if self.arena.value(condition) == 1 { condition } else { self.arena.not(condition) }
    }

    /// Notes that the path needs the condition to be as it is in this run.
    pub fn require(&mut self, condition: Expr) {
        self.push_condition(condition, false);
    }

    /// As [`Record::require`], for a condition that solving may give up.
    pub fn prefer(&mut self, condition: Expr) {
        if self.is_new(GuestAddress(0), condition) {
            self.push_condition(condition, true);
        }
    }

    /// Notes that the trace goes on with the expression's number alone.
    pub fn pin(&mut self, expr: Expr) {
        if self.arena.depth(expr) <= DEEPEST_PIN {
            let same = self.arena.with_constant(Binary::Equal, expr, self.arena.value(expr));
            self.prefer(same);
        }
    }

    fn push_condition(&mut self, condition: Expr, is_pin: bool) {
        if self.is_symbolic(condition) {
            let held = self.as_held(condition);
            self.conditions.push(held);
            self.origins.push(Origin { activation: self.calls.activation(), is_pin });
        }
    }

    pub fn decide(&mut self, site: GuestAddress, kind: DecisionKind, goal: Goal) {
        self.decisions.push(Decision { site, kind, context: self.calls.context() });
        self.goals.push(goal);
        self.sites.insert(site);
    }

    /// A decision with a case for each aim that depends on input, if there is one.
    pub fn decide_each(&mut self, site: GuestAddress, kind: DecisionKind, mut aims: Vec<Aim>) {
        aims.retain(|aim| self.is_symbolic(aim.condition));
        if !aims.is_empty() {
            self.decide(site, kind, Goal::Each(aims.into()));
        }
    }
}
