//! Decisions, and the probes that record how each was reached.
//!
//! Each condition `c` becomes `((c) && (yes, 1) || (no, 0))`, which keeps the order of evaluation and which compilers
//! turn back into plain jumps. The ways through a decision are numbered, and an evaluation sets the one probe of its
//! way. Where there are too many ways, it tracks the unmasked conditions in a bit set and marks those instead.

use std::fmt::Write;
use std::ops::Range;

use probity_coverage::source::{
    At, Condition, Logic, MOST_CONDITIONS, MOST_WAYS, Next, NotedDecision, Part, Recording, Step, What,
};
use rustc_hash::FxHashMap;

use super::expression::Expression;
use super::value::Value;
use super::{Parser, Unmeasured};
use crate::edits::set;
use crate::flow::{NodeId, Site};

/// A condition of more tokens is not compared with the others, so that nested decisions take linear time.
const LONGEST_TWIN: usize = 1000;

/// Conditions and the operators between them.
#[derive(Default)]
pub struct Logical {
    /// As [`Logic::parse`] reads it.
    shape: String,
    /// The tokens of each condition, and whether it is constant.
    conditions: Vec<(Range<usize>, bool)>,
    /// A constant operand settles it, as in `x && 0`. It then has no conditions.
    pub fixed: Option<bool>,
}

impl Logical {
    pub fn negated(mut self: Box<Self>) -> Box<Self> {
        self.shape.push('!');
        self.fixed = self.fixed.map(|fixed| !fixed);
        self
    }

    fn of(expression: Expression) -> Box<Self> {
        let only = (expression.tokens, expression.value != Value::Variable);
        expression.logical.unwrap_or_else(|| Box::new(Self { shape: "c".into(), conditions: vec![only], fixed: None }))
    }
}

impl Parser<'_, '_> {
    /// `left && right` or, if `decisive`, `left || right`. Operands of known truth drop out.
    pub(super) fn combine(&mut self, left: Expression, decisive: bool, right: Expression) -> Expression {
        let value = match (left.value.truth(), right.value.truth()) {
            (Some(truth), _) if truth == decisive => Value::Known(truth.into()),
            (Some(_), Some(truth)) => Value::Known(truth.into()),
            _ => left.value.with(right.value),
        };
        let mut whole = self.grown(&left, value);
        whole.logical = match (left.truth(), right.truth()) {
            _ if value != Value::Variable => None,
            (Some(truth), _) | (_, Some(truth)) if truth == decisive => {
                Some(Box::new(Logical { fixed: Some(truth), ..Logical::default() }))
            }
            (Some(_), Some(truth)) => Some(Box::new(Logical { fixed: Some(truth), ..Logical::default() })),
            (Some(_), None) => Some(Logical::of(right)),
            (None, Some(_)) => Some(Logical::of(left)),
            (None, None) => {
                let (mut left, mut right) = (Logical::of(left), Logical::of(right));
                left.shape.extend([right.shape.as_str(), if decisive { "|" } else { "&" }]);
                left.conditions.append(&mut right.conditions);
                Some(left)
            }
        };
        whole
    }

    /// Ends a decision whose value is used for something other than a branch.
    pub(super) fn finish(&mut self, mut expression: Expression) -> Expression {
        if self.options.mcdc
            && let Some(logical) = expression.logical.as_ref().filter(|_| self.is_branch(&expression))
        {
            self.probe_conditions(logical, &expression);
        }
        expression.logical = None;
        expression
    }

    /// Whether a condition can go either way at run time. One that asks what the compiler knows must stay as it is.
    pub(super) fn is_branch(&self, condition: &Expression) -> bool {
        condition.value == Value::Variable
            && condition.truth().is_none()
            && condition.before.compiler_queries == self.counters.compiler_queries
    }

    /// Measures a branch that has just been parsed. `outcomes` are the nodes for false and true.
    pub(super) fn decide(&mut self, condition: &Expression, outcomes: [NodeId; 2], keyword: &str, at: At) {
        if !self.is_branch(condition) {
            return;
        }
        for value in [true, false] {
            self.find_part(outcomes[usize::from(value)], at, Part::Outcome(format!("{keyword} {value}")));
        }
        if !self.options.mcdc {
            return;
        }
        if let Some(logical) = &condition.logical {
            let given = self.probe_conditions(logical, condition).into_iter().flatten();
            outcomes.into_iter().zip(given).for_each(|(node, probes)| self.node_mut(node).given = Some(probes));
        } else {
            let conditions = vec![Condition { text: self.quote(condition.tokens.clone()), ..Condition::default() }];
            let decision = NotedDecision { shape: "c".into(), conditions, recording: Recording::Points(outcomes) };
            self.find(outcomes[0], self.token_at(condition.tokens.start).at, What::Decision(decision.into()));
        }
    }

    /// Lets the probes of a branch's outcomes go into its condition.
    pub(super) fn probe_in_place(&mut self, condition: &Expression, outcomes: [NodeId; 2]) {
        if self.is_branch(condition) && self.node_mut(outcomes[0]).given.is_none() {
            let end = self.token_at(condition.tokens.end - 1).end;
            self.out.edits.open(self.token_at(condition.tokens.start).start, "((");
            self.out.edits.close(end, ")");
            for value in [true, false] {
                let site = Site::Condition(self.out.edits.close(end, ""), value);
                self.node_mut(outcomes[usize::from(value)]).site = Some(site);
            }
            self.out.edits.close(end, ")");
        }
    }

    pub(super) fn variable(&mut self) -> String {
        self.serial += 1;
        format!("__probity{}", self.serial)
    }

    /// Gives the probes that mean false, and those that mean true.
    fn probe_conditions(&mut self, logical: &Logical, whole: &Expression) -> Option<[Vec<u32>; 2]> {
        let at = self.token_at(whole.tokens.start).at;
        let Some(logic) = Logic::parse(&logical.shape) else {
            let name = String::from_utf8_lossy(self.function.name).into();
            let reason = format!("MC/DC is left out of a decision with more than {MOST_CONDITIONS} conditions");
            self.out.unmeasured.push(Unmeasured { name, at, reason });
            return None;
        };
        let (first, variable) = (self.out.probes, self.variable());
        let by_ways = logic.ways() <= MOST_WAYS;
        let scheme = if by_ways { by_way(&logic, first, &variable) } else { by_row(&logic, first, &variable) };
        self.out.probes += scheme.probes;
        self.function.variables += &scheme.variables;
        for ((tokens, _), [no, yes]) in logical.conditions.iter().zip(&scheme.actions) {
            self.out.edits.open(self.token_at(tokens.start).start, "((");
            let yes = if yes.is_empty() { String::new() } else { format!("&&({yes}1)") };
            let no = if no.is_empty() { String::new() } else { format!("||({no}0)") };
            self.out.edits.close(self.token_at(tokens.end - 1).end, format!("){yes}{no})"));
        }

        let is_pure = whole.before.side_effects == self.counters.side_effects;
        let mut firsts = FxHashMap::default();
        let conditions = (0..).zip(&logical.conditions).map(|(index, (tokens, constant))| {
            let spelling = || Vec::from_iter(self.lexed.tokens[tokens.clone()].iter().map(|token| token.text));
            let is_compared = is_pure && tokens.len() <= LONGEST_TWIN;
            let twin = if is_compared { *firsts.entry(spelling()).or_insert(index) } else { index };
            Condition { text: self.quote(tokens.clone()), constant: *constant, twin, ..Condition::default() }
        });
        let recording = if by_ways { Recording::Ways(first) } else { Recording::Rows(first) };
        let decision = NotedDecision { shape: logical.shape.clone(), conditions: conditions.collect(), recording };
        self.find(self.function.current, at, What::Decision(decision.into()));
        Some(scheme.outcomes)
    }
}

/// The code that records one decision.
#[derive(Default)]
struct Scheme {
    probes: u32,
    variables: String,
    /// For each value of each condition, expressions that each end in a comma.
    actions: Vec<[String; 2]>,
    outcomes: [Vec<u32>; 2],
}

/// While only one way leads to a condition, its number is a constant and needs no variable.
fn by_way(logic: &Logic, first: u32, variable: &str) -> Scheme {
    let steps = || (0..logic.conditions()).flat_map(|index| [(index, false), (index, true)]);
    let mut ways_in = vec![0; logic.conditions()];
    let mut numbers = vec![u64::from(first); logic.conditions()];
    ways_in[0] = 1;
    for step in steps() {
        if let Next::Condition(next) = logic.next(step) {
            ways_in[next] += ways_in[step.0];
            numbers[next] = numbers[step.0] + logic.weight(step);
        }
    }
    let action = |step: Step| {
        let (weight, is_constant) = (logic.weight(step), ways_in[step.0] == 1);
        let number = if is_constant { (numbers[step.0] + weight).to_string() } else { format!("{variable}+{weight}") };
        match logic.next(step) {
            Next::Outcome(_) => set(number) + ",",
            Next::Condition(next) if ways_in[next] == 1 || !is_constant && weight == 0 => String::new(),
            Next::Condition(_) => format!("{variable}={number},"),
        }
    };
    let mut scheme = Scheme { probes: logic.ways() as u32, ..Scheme::default() };
    scheme.actions = (0..logic.conditions()).map(|index| [false, true].map(|value| action((index, value)))).collect();
    if ways_in.iter().any(|&ways| ways > 1) {
        scheme.variables = format!("unsigned long {variable};");
    }
    (0..scheme.probes).for_each(|way| scheme.outcomes[usize::from(logic.way(way.into()).1)].push(first + way));
    scheme
}

fn by_row(logic: &Logic, first: u32, variable: &str) -> Scheme {
    const BITS: usize = 32;
    let count = logic.conditions();
    let words = count.div_ceil(BITS);
    let probe = |row: usize, index: usize| first + (row * count + index) as u32;
    let mut scheme = Scheme { probes: 4 * count as u32, ..Scheme::default() };
    scheme.variables = format!("unsigned long {variable}[{words}];");
    for index in 0..count {
        scheme.actions.push([false, true].map(|value| {
            let mut action = set(probe(value.into(), index)) + ",";
            for word in 0..words {
                let conditions = word * BITS..index.min((word + 1) * BITS);
                let masked = conditions.filter(|&earlier| logic.masks((index, value), earlier));
                let kept = !masked.fold(0u32, |bits, earlier| bits | 1 << (earlier % BITS));
                let own = u32::from(word == index / BITS) << (index % BITS);
                if index == 0 {
                    let _ = write!(action, "{variable}[{word}]={own}UL,");
                } else if kept != u32::MAX || own != 0 {
                    let _ = write!(action, "{variable}[{word}]=({variable}[{word}]&{kept}UL)|{own}UL,");
                }
            }
            if let Next::Outcome(outcome) = logic.next((index, value)) {
                scheme.outcomes[usize::from(outcome)].push(probe(value.into(), index));
                let row = probe(2 + usize::from(outcome), 0);
                let _ = write!(action, "__probity_mark({}+{row},{variable},{words}),", crate::edits::ARRAY);
            }
            action
        }));
    }
    scheme
}
