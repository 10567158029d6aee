//! The links that answer a query, stacked in one place, cheapest first.

use std::cell::RefCell;
use std::rc::Rc;

use crate::blast::BitBlaster;
use crate::cache::Cache;
use crate::digits::Digits;
use crate::invert::Inversion;
use crate::local_search::LocalSearch;
use crate::query::{Query, Values};
use crate::value_sets::{Enumeration, ValueSets};

/// Which links are used, and how hard the last one tries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    /// Bring in an earlier condition only when a candidate breaks it.
    pub slice: bool,
    /// Remember answers across paths.
    pub cache: bool,
    /// Turn conditions on one byte into sets of values.
    pub value_sets: bool,
    /// Work a wanted result back through the operations to the variables, and spell out digits.
    pub inversion: bool,
    /// Walk toward a solution by the distance from each comparison.
    pub local_search: bool,
    /// The SAT solver's budget for a query. With 0 it is not asked.
    pub conflicts: u32,
    /// Ask every link, and panic if they disagree. For tests.
    pub cross_check: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            slice: true,
            cache: true,
            value_sets: true,
            inversion: true,
            local_search: true,
            conflicts: 1000,
            cross_check: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Reply {
    Found(Values),
    Infeasible,
    Unknown,
}

/// One way to answer a query.
pub(crate) trait Link {
    /// `start` respects the domains and is no solution. The work done is added to `cost`, in fuel.
    fn solve(&self, query: &Query, start: &[u64], cost: &mut u64) -> Reply;
}

/// The links and their cache. Clones share the cache, so one chain should serve all the paths of a program.
#[derive(Clone)]
pub struct Chain {
    pub(crate) options: Options,
    links: Rc<[Box<dyn Link>]>,
    cache: Rc<RefCell<Cache>>,
}

impl Default for Chain {
    fn default() -> Self {
        Self::new(Options::default())
    }
}

impl Chain {
    /// Stacks the links that the options name.
    pub fn new(options: Options) -> Self {
        let links: [(bool, Box<dyn Link>); 6] = [
            (options.value_sets, Box::new(ValueSets)),
            (options.inversion, Box::new(Inversion)),
            (options.inversion, Box::new(Digits)),
            (options.value_sets, Box::new(Enumeration)),
            (options.local_search, Box::new(LocalSearch)),
            (options.conflicts > 0, Box::new(BitBlaster { conflicts: options.conflicts })),
        ];
        let links = links.into_iter().filter_map(|(used, link)| used.then_some(link)).collect();
        Self { options, links, cache: Rc::default() }
    }

    pub(crate) fn solve(&self, query: &Query, cost: &mut u64) -> Reply {
        let Some(start) = query.start() else { return Reply::Infeasible };
        if query.holds(&start, &mut Vec::new(), cost) {
            return Reply::Found(start);
        }
        let ask = |cost: &mut u64| self.ask_links(query, &start, cost);
        let reply = if self.options.cache { self.cache.borrow_mut().answer(query, cost, ask) } else { ask(cost) };
        if self.options.cross_check {
            self.cross_check(query, &start, &reply);
        }
        reply
    }

    fn ask_links(&self, query: &Query, start: &[u64], cost: &mut u64) -> Reply {
        let mut replies = self.links.iter().map(|link| link.solve(query, start, cost));
        let mut reply = replies.find(|reply| *reply != Reply::Unknown).unwrap_or(Reply::Unknown);
        if let Reply::Found(values) = &mut reply {
            query.polish(values, cost);
        }
        reply
    }

    fn cross_check(&self, query: &Query, start: &[u64], given: &Reply) {
        let mut replies: Vec<Reply> = self.links.iter().map(|link| link.solve(query, start, &mut 0)).collect();
        replies.push(given.clone());
        for reply in &replies {
            if let Reply::Found(values) = reply {
                assert!(query.holds(values, &mut Vec::new(), &mut 0), "a false solution among {replies:?}");
                assert!(!replies.contains(&Reply::Infeasible), "links disagree: {replies:?}");
            }
        }
    }
}
