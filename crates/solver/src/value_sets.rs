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
