//! Spells out a number that the program builds from digits.
//!
//! If each byte adds its own amount to one side of an equation, trying the bytes one at a time shows the amounts,
//! whatever the code looks like. The digits are then chosen greedily from the most significant down, which takes
//! microseconds where SAT takes milliseconds.

use std::cmp::Reverse;

use probity_model::op::Binary;

use crate::arena::Kind;
use crate::chain::{Link, Reply};
use crate::query::Query;

const MOST_DIGIT_VALUES: usize = 36;
const MOST_EVALUATIONS: usize = 200_000;

pub(crate) struct Digits;

impl Link for Digits {
    fn solve(&self, query: &Query, start: &[u64], cost: &mut u64) -> Reply {
        spell(query, start, cost).map_or(Reply::Unknown, Reply::Found)
    }
}

fn spell(query: &Query, start: &[u64], cost: &mut u64) -> Option<Vec<u64>> {
    let mut results = Vec::new();
    query.evaluate(start, &mut results, cost);
    let equation = query.steps[*query.roots.iter().find(|&&root| results[root] == 0)?];
    let Kind::Binary(Binary::Equal, a, b) = equation.kind else { return None };
    let (sum, wanted) = if query.steps[a.index()].depth > query.steps[b.index()].depth { (a, b) } else { (b, a) };

    let mut digits = Vec::new();
    for (index, unknown) in query.unknowns.iter().enumerate() {
        if unknown.width == 8 && unknown.domain.len() <= MOST_DIGIT_VALUES {
            digits.push((index, (0..256).filter(|&byte| unknown.allows(byte)).collect::<Vec<u64>>()));
        }
    }
    if digits.iter().map(|(_, set)| set.len() * query.steps.len()).sum::<usize>() > MOST_EVALUATIONS {
        return None;
    }
    let subtract = |a, b| Binary::Sub.apply(a, b, equation.from);
    let mut lacking = |values: &[u64]| {
        query.evaluate(values, &mut results, cost);
        subtract(results[wanted.index()], results[sum.index()])
    };
    let mut values = start.to_vec();
    digits.iter().for_each(|(index, set)| values[*index] = set[0]);
    let mut remaining = lacking(&values);
    let mut amounts = Vec::new();
    for (index, set) in digits {
        let amount = |&value: &u64| {
            values[index] = value;
            (subtract(remaining, lacking(&values)), Reverse(value))
        };
        amounts.push((index, set.iter().map(amount).collect::<Vec<_>>()));
        values[index] = set[0];
    }
    amounts.sort_by_key(|(_, amounts)| Reverse(amounts.get(1).copied()));
    for (index, amounts) in amounts {
        let (amount, Reverse(value)) = amounts.into_iter().filter(|&(amount, _)| amount <= remaining).max()?;
        (values[index], remaining) = (value, remaining - amount);
    }
    query.holds(&values, &mut results, cost).then_some(values)
}
