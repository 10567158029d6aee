//! Tries every value of one byte at a time. That settles a query on one byte, and many small ones on more.

use crate::chain::{Link, Reply};
use crate::query::Query;

/// With more than one unknown, larger queries are left to inversion, which does not try values blindly.
const MOST_STEPS: usize = 12;

pub(crate) struct ValueSets;

impl Link for ValueSets {
    fn solve(&self, query: &Query, start: &[u64], cost: &mut u64) -> Reply {
        let exhaustive = matches!(&query.unknowns[..], [only] if only.width == 8);
        if !exhaustive && query.steps.len() > MOST_STEPS {
            return Reply::Unknown;
        }
        for (index, unknown) in query.unknowns.iter().enumerate().rev().filter(|(_, unknown)| unknown.width == 8) {
            if let Some(byte) = query.solutions_for_byte(index, start, cost).best(unknown.current as u8) {
                let mut values = start.to_vec();
                values[index] = byte.into();
                return Reply::Found(values);
            }
        }
        if exhaustive { Reply::Infeasible } else { Reply::Unknown }
    }
}

/// Tries every combination of the bytes' values, where their sets leave few.
pub(crate) struct Enumeration;

impl Link for Enumeration {
    fn solve(&self, query: &Query, start: &[u64], cost: &mut u64) -> Reply {
        const MOST_EVALUATIONS: usize = 100_000;
        let mut sets = Vec::new();
        let mut evaluations = query.steps.len();
        for (unknown, &first) in query.unknowns.iter().zip(start) {
            let others = (0..256).filter(|&byte| byte != first && unknown.allows(byte));
            let set: Vec<u64> = std::iter::once(first).chain(others).collect();
            evaluations *= set.len();
            *cost += 600;
            if unknown.width != 8 || evaluations > MOST_EVALUATIONS {
                return Reply::Unknown;
            }
            sets.push(set);
        }
        let Some(widest) = (0..sets.len()).max_by_key(|&index| sets[index].len()) else { return Reply::Unknown };
        sets[widest].truncate(1);
        for combination in 0..sets.iter().map(Vec::len).product() {
            let mut rest: usize = combination;
            let pick = |set: &Vec<u64>| {
                let value = set[rest % set.len()];
                rest /= set.len();
                value
            };
            let mut values: Vec<u64> = sets.iter().map(pick).collect();
            if let Some(byte) = query.solutions_for_byte(widest, &values, cost).best(start[widest] as u8) {
                values[widest] = byte.into();
                return Reply::Found(values);
            }
        }
        Reply::Infeasible
    }
}
