//! Remembers answers by the shape of the query, so that they carry over to other bytes and other paths.

use std::hash::{DefaultHasher, Hash, Hasher};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::arena::Kind;
use crate::chain::Reply;
use crate::query::Query;

/// The cache is emptied when it holds this many words.
const CAPACITY: usize = 1 << 19;

#[derive(Default)]
pub(crate) struct Cache {
    /// These shapes have no solution, whatever the run's values were.
    infeasible: FxHashSet<u64>,
    /// By shape and the run's values, since a solution stays near those.
    others: FxHashMap<u64, Reply>,
    words: usize,
}

impl Cache {
    pub fn answer(&mut self, query: &Query, cost: &mut u64, ask: impl FnOnce(&mut u64) -> Reply) -> Reply {
        let mut hasher = DefaultHasher::new();
        for node in &query.steps {
            match node.kind {
                Kind::Lookup(table, index) => (query.tables[table.0 as usize].digest, index).hash(&mut hasher),
                kind => kind.hash(&mut hasher),
            }
            node.width.hash(&mut hasher);
        }
        query.roots.hash(&mut hasher);
        query.unknowns.iter().for_each(|unknown| unknown.domain.hash(&mut hasher));
        let shape = hasher.finish();
        query.unknowns.iter().for_each(|unknown| unknown.current.hash(&mut hasher));
        let exact = hasher.finish();
        *cost += 50 * query.steps.len() as u64;

        if self.infeasible.contains(&shape) {
            return Reply::Infeasible;
        }
        if let Some(reply) = self.others.get(&exact) {
            return reply.clone();
        }
        if self.words > CAPACITY {
            *self = Self::default();
        }
        let reply = ask(cost);
        self.words += 8 + query.unknowns.len();
        if reply == Reply::Infeasible {
            self.infeasible.insert(shape);
        } else {
            self.others.insert(exact, reply.clone());
        }
        reply
    }
}
