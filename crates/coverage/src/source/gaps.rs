//! What MC/DC still needs: for each value of a condition that is not yet shown, an evaluation that would show it.

use std::fmt::{self, Display, Formatter};

use super::{Decision, Logic, Next, Step};

/// The steps that one search may try. Only repeated conditions make it turn back.
const EFFORT: u32 = 20_000;

/// A value of a condition that has not yet decided its decision.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gap {
    /// The condition and the value.
    pub step: Step,
    /// Values that would show it, `None` for a condition that is then skipped. Empty if none were found.
    pub needs: Vec<Option<bool>>,
    /// Why it is not shown.
    pub reason: Reason,
}

/// Why a value of a condition is not shown to decide.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// No values do: the decision would need one expression to be both true and false.
    Infeasible,
    /// No run reached the decision.
    DecisionNotReached,
    /// The conditions before it always settled the matter.
    AlwaysSkipped,
    /// It never had this value.
    NeverHadValue,
    /// Whenever it had this value, a later condition overruled it.
    AlwaysMasked,
}

impl Display for Reason {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Infeasible => "infeasible, as a repeated condition would need both values at once",
            Self::DecisionNotReached => "no run reached the decision",
            Self::AlwaysSkipped => "earlier conditions always skipped it",
            Self::NeverHadValue => "it never had this value",
            Self::AlwaysMasked => "a later condition always masked it",
        })
    }
}

impl Decision {
    /// Whether any run evaluated it.
    pub fn is_reached(&self) -> bool {
        self.conditions.iter().any(|condition| condition.seen != [false; 2])
    }

    /// Whether every condition that counts is shown independent.
    pub fn is_complete(&self) -> bool {
        self.conditions.iter().all(|condition| condition.constant || condition.is_independent())
    }

    /// The gaps of this decision, which has this shape.
    pub fn gaps(&self, shape: &str) -> Vec<Gap> {
        let Some(logic) = Logic::parse(shape) else { return Vec::new() };
        let mut gaps = Vec::new();
        for (index, condition) in self.conditions.iter().enumerate().filter(|(_, condition)| !condition.constant) {
            for value in [true, false].into_iter().filter(|&value| !condition.shown[usize::from(value)]) {
                let open = logic.open_ways(index);
                let values = vec![None; self.conditions.len()];
                let mut search =
                    Search { decision: self, logic: &logic, goal: (index, value), open, values, effort: EFFORT };
                let found = search.go_on(0);
                let reason = match () {
                    _ if !found && search.effort > 0 => Reason::Infeasible,
                    _ if !self.is_reached() => Reason::DecisionNotReached,
                    _ if condition.seen == [false; 2] => Reason::AlwaysSkipped,
                    _ if !condition.seen[usize::from(value)] => Reason::NeverHadValue,
                    _ => Reason::AlwaysMasked,
                };
                gaps.push(Gap { step: (index, value), needs: if found { search.values } else { Vec::new() }, reason });
            }
        }
        gaps
    }
}

struct Search<'a> {
    decision: &'a Decision,
    logic: &'a Logic,
    goal: Step,
    open: Vec<[bool; 2]>,
    values: Vec<Option<bool>>,
    effort: u32,
}

impl Search<'_> {
    /// Depth first, and so no deeper than there are conditions.
    fn go_on(&mut self, index: usize) -> bool {
        let conditions = &self.decision.conditions;
        // A value that has been seen is more likely to be possible.
        let first = conditions[index].seen == [false, true];
        for value in [first, !first] {
            let is_twin = |other: usize| conditions[other].twin == conditions[index].twin;
            let contradicts = (0..index).any(|other| is_twin(other) && self.values[other] == Some(!value))
                || is_twin(self.goal.0) && value != self.goal.1;
            if self.effort == 0 || contradicts || !self.open[index][usize::from(value)] {
                continue;
            }
            self.effort -= 1;
            self.values[index] = Some(value);
            if match self.logic.next((index, value)) {
                Next::Condition(next) => self.go_on(next),
                Next::Outcome(_) => true,
            } {
                return true;
            }
        }
        self.values[index] = None;
        false
    }
}
