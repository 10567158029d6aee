//! The ways through a decision, and which conditions each of them shows to be independent.
//!
//! The form of MC/DC is masking, with short circuits: in `A && B` a false `B` masks all of `A`, and in `A || B` a true
//! one does. A condition is independent once it has been false and true without being masked.

use std::ops::Range;

/// The most conditions in one decision.
pub const MOST_CONDITIONS: usize = 1024;

/// What follows a condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// This later condition.
    Condition(usize),
    /// The decision has this value.
    Outcome(bool),
}

/// A condition and its value.
pub type Step = (usize, bool);

/// A decision as a graph of its conditions.
#[derive(Clone, Debug)]
pub struct Logic {
    next: Vec<[Next; 2]>,
    masked: Vec<[Vec<Range<usize>>; 2]>,
    /// How many ways lead from each condition to an outcome. It saturates.
    ways: Vec<u64>,
}

/// A subexpression: its conditions, and the steps that make it false and true.
struct Operand {
    conditions: Range<usize>,
    exits: [Vec<Step>; 2],
}

impl Logic {
    /// Reads a shape: postfix, with `c` for a condition and `!`, `&` and `|`. `!(a && b) && c` is `cc&!c&`.
    pub fn parse(shape: &str) -> Option<Logic> {
        let count = shape.bytes().filter(|&symbol| symbol == b'c').take(MOST_CONDITIONS + 1).count();
        if count > MOST_CONDITIONS {
            return None;
        }
        let next = vec![[false, true].map(Next::Outcome); count];
        let mut logic = Logic { next, masked: vec![Default::default(); count], ways: vec![0; count] };
        let mut stack: Vec<Operand> = Vec::new();
        for symbol in shape.bytes() {
            match symbol {
                b'c' => {
                    let index = stack.last().map_or(0, |last| last.conditions.end);
                    stack
                        .push(Operand { conditions: index..index + 1, exits: [false, true].map(|v| vec![(index, v)]) });
                }
                b'!' => stack.last_mut()?.exits.swap(0, 1),
                b'&' | b'|' => {
                    let right = stack.pop()?;
                    logic.join(stack.last_mut()?, right, usize::from(symbol == b'|'));
                }
                _ => return None,
            }
        }
        let whole = stack.pop().filter(|_| stack.is_empty())?;
        for (exits, outcome) in whole.exits.iter().zip([false, true]) {
            exits.iter().for_each(|&(index, value)| logic.next[index][usize::from(value)] = Next::Outcome(outcome));
        }
        for index in (0..count).rev() {
            logic.ways[index] = logic.ways_after((index, false)).saturating_add(logic.ways_after((index, true)));
        }
        Some(logic)
    }

    /// `decisive` is the value of an operand that settles the operator.
    fn join(&mut self, left: &mut Operand, mut right: Operand, decisive: usize) {
        for &(index, value) in &left.exits[1 - decisive] {
            self.next[index][usize::from(value)] = Next::Condition(right.conditions.start);
        }
        for &(index, value) in &right.exits[decisive] {
            self.masked[index][usize::from(value)].push(left.conditions.clone());
        }
        left.exits[decisive].append(&mut right.exits[decisive]);
        left.exits[1 - decisive] = std::mem::take(&mut right.exits[1 - decisive]);
        left.conditions.end = right.conditions.end;
    }

    /// How many conditions there are.
    pub fn conditions(&self) -> usize {
        self.next.len()
    }

    /// What follows a step.
    pub fn next(&self, (index, value): Step) -> Next {
        self.next[index][usize::from(value)]
    }

    /// Whether a step masks an earlier condition.
    pub fn masks(&self, (index, value): Step, earlier: usize) -> bool {
        self.masked[index][usize::from(value)].iter().any(|range| range.contains(&earlier))
    }

    /// How many ways there are through the decision; at most `u64::MAX`.
    pub fn ways(&self) -> u64 {
        self.ways[0]
    }

    fn ways_after(&self, step: Step) -> u64 {
        match self.next(step) {
            Next::Condition(next) => self.ways[next],
            Next::Outcome(_) => 1,
        }
    }

    /// What a step adds to the number of a way. The sums count the ways from 0, as in Ball and Larus's path profiling.
    pub fn weight(&self, (index, value): Step) -> u64 {
        if value { self.ways_after((index, false)) } else { 0 }
    }

    /// The steps of the way with this number, and its outcome.
    pub fn way(&self, mut number: u64) -> (Vec<Step>, bool) {
        let (mut steps, mut index) = (Vec::new(), 0);
        loop {
            let step = (index, number >= self.weight((index, true)));
            number -= self.weight(step);
            steps.push(step);
            match self.next(step) {
                Next::Condition(next) => index = next,
                Next::Outcome(outcome) => return (steps, outcome),
            }
        }
    }

    /// The steps of a way that no later one masks.
    pub fn unmasked(&self, steps: &[Step]) -> impl Iterator<Item = Step> {
        steps.iter().copied().filter(|&(index, _)| !steps.iter().any(|&later| self.masks(later, index)))
    }

    /// For each step, whether some way through it evaluates the condition and leaves it unmasked.
    pub(super) fn open_ways(&self, condition: usize) -> Vec<[bool; 2]> {
        let mut open = vec![[false; 2]; self.conditions()];
        for index in (0..self.conditions()).rev() {
            open[index] = [false, true].map(|value| {
                let goes_on = match self.next((index, value)) {
                    Next::Condition(next) => open[next] != [false; 2] && (index >= condition || next <= condition),
                    Next::Outcome(_) => index >= condition,
                };
                goes_on && !self.masks((index, value), condition)
            });
        }
        open
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_shape(rng: &mut fastrand::Rng, conditions: usize) -> String {
        let negation = if rng.u8(..4) == 0 { "!" } else { "" };
        if conditions == 1 {
            return format!("c{negation}");
        }
        let left = rng.usize(1..conditions);
        let operator = if rng.bool() { '&' } else { '|' };
        format!("{}{}{operator}{negation}", random_shape(rng, left), random_shape(rng, conditions - left))
    }

    fn evaluate(shape: &str, values: u32) -> bool {
        let (mut stack, mut next) = (Vec::<bool>::new(), 0..);
        for symbol in shape.chars() {
            let value = match symbol {
                'c' => values >> next.next().unwrap() & 1 == 1,
                '!' => !stack.pop().unwrap(),
                '&' => stack.pop().unwrap() & stack.pop().unwrap(),
                _ => stack.pop().unwrap() | stack.pop().unwrap(),
            };
            stack.push(value);
        }
        stack[0]
    }

    /// The definition: for some values of the conditions that were skipped, flipping this one flips the decision.
    #[test]
    fn a_condition_is_unmasked_exactly_when_flipping_it_can_flip_the_decision() {
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..300 {
            let count = rng.usize(1..8);
            let shape = random_shape(&mut rng, count);
            let logic = Logic::parse(&shape).unwrap();
            for number in 0..logic.ways() {
                let (steps, outcome) = logic.way(number);
                assert_eq!(steps.iter().map(|&step| logic.weight(step)).sum::<u64>(), number);
                let fits = |values: &u32| steps.iter().all(|&(index, value)| (values >> index & 1 == 1) == value);
                let vectors: Vec<u32> = (0..1 << count).filter(fits).collect();
                assert!(vectors.iter().all(|&values| evaluate(&shape, values) == outcome), "{shape}");
                let decides = |&(index, _): &Step| vectors.iter().any(|v| evaluate(&shape, v ^ 1 << index) != outcome);
                let expected: Vec<Step> = steps.iter().copied().filter(decides).collect();
                assert_eq!(Vec::from_iter(logic.unmasked(&steps)), expected, "{shape} {steps:?}");
            }
        }
    }

    #[test]
    fn malformed_shapes_are_refused() {
        for shape in ["", "cc", "c&", "!", "cx", &format!("c{}", "c&".repeat(MOST_CONDITIONS))] {
            assert!(Logic::parse(shape).is_none(), "{shape}");
        }
    }
}
