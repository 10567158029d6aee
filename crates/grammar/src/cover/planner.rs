//! Plans sentences that meet many goals.
//!
//! A plan takes the nearest open goal that agrees with it, again and again, until it is full. The work on one plan
//! does not grow with the goals that it leaves, as a wide choice needs a plan for each of its alternatives.

use std::collections::VecDeque;

use fastrand::Rng;
use rustc_hash::FxHashSet;

use super::goals::Goals;
use crate::Language;
use crate::generate::plan::{Plan, Turn};
use crate::model::{Expr, ExprId};

/// A plan takes no further goals once it has this many parts, so that a sentence stays readable.
const FULL_PLAN: usize = 400;
/// A part is offered no more goals once it has refused so many in a row.
const MOST_REFUSALS: usize = 256;
/// The search for a goal enters so many ways of an expression before it turns to the others.
const FAN_OUT: usize = 64;

pub(super) struct Planner<'a> {
    language: &'a Language,
    /// For each expression, where a derivation can go from it.
    ways: Vec<Vec<ExprId>>,
    /// For each expression with many ways, the one that last led to a goal.
    first_way: Vec<usize>,
    /// For each expression its goals: those that lead into a list and so leave room for others, and then the rest.
    /// Those that are done drop out in time.
    queues: Vec<[Vec<usize>; 2]>,
    /// The goals that have been tried in company.
    apart: Vec<bool>,
    /// For each expression, the last search that came to it, or [`BARREN`].
    visits: Vec<u64>,
    searches: u64,
    /// How many of the expressions nearest to the root have no goal left.
    settled: usize,
    /// The requirements that the current plan meets.
    planned: FxHashSet<usize>,
}

/// Marks an expression from which no goal is left to reach.
const BARREN: u64 = u64::MAX;

/// A place where a plan can go on: a part of it, or an expression below one.
struct Spot {
    node: ExprId,
    /// The spot above it, and which of that one's ways it is.
    parent: usize,
    way: usize,
}

impl<'a> Planner<'a> {
    pub fn new(language: &'a Language, goals: &Goals) -> Self {
        let opens_list = |&goal: &usize| {
            let goal = &goals.goals[goal];
            let opens =
                |route: &Vec<Turn>| route.last() != Some(&Turn::Fewest) && language.recursive[goal.end(route).index()];
            goal.routes.iter().all(opens)
        };
        let queue = |anchored: &Vec<usize>| <[Vec<usize>; 2]>::from(anchored.iter().copied().partition(opens_list));
        let count = goals.anchored.len();
        Self {
            language,
            ways: (0..count as u32).map(|id| language.ways_on(ExprId(id)).collect()).collect(),
            first_way: vec![0; count],
            queues: goals.anchored.iter().map(queue).collect(),
            apart: vec![false; goals.goals.len()],
            visits: vec![0; count],
            searches: 0,
            settled: 0,
            planned: FxHashSet::default(),
        }
    }

    /// Leaves a goal out of all further plans.
    pub fn set_apart(&mut self, goal: usize) {
        self.apart[goal] = true;
    }

    /// A plan with up to `room` goals, and those.
    pub fn plan(&mut self, goals: &Goals, room: usize, rng: &mut Rng) -> (Plan, Vec<usize>) {
        let (mut plan, mut taken, mut offered) = (Plan::new(self.language.root), Vec::new(), 0);
        self.planned.clear();
        while taken.len() < room && (taken.is_empty() || plan.parts.len() < FULL_PLAN) {
            let wanting = (offered..plan.parts.len()).find(|&part| self.has_goal(goals, plan.parts[part].node));
            let further = || match plan.parts.len() == 1 && taken.is_empty() {
                true => self.begin(goals, &mut plan),
                false => self.extend(goals, &mut plan),
            };
            let Some(part) = wanting.or_else(further) else { break };
            offered = part + 1;
            for queue in &mut self.queues[plan.parts[part].node.index()] {
                let (mut drawn, mut refusals) = (0, 0);
                while drawn < queue.len() && refusals < MOST_REFUSALS && taken.len() < room {
                    let luck = rng.usize(drawn..queue.len());
                    queue.swap(drawn, luck);
                    let (index, goal) = (queue[drawn], &goals.goals[queue[drawn]]);
                    if self.apart[index] || !goals.is_open(index) {
                        queue.swap_remove(drawn);
                        continue;
                    }
                    (drawn, refusals) = (drawn + 1, refusals + 1);
                    if (plan.parts.len() < 2 * FULL_PLAN || taken.is_empty())
                        && goal.routes.iter().all(|route| plan.allows(self.language, part, route))
                        && self.planned.insert(goal.requirement)
                    {
                        for route in &goal.routes {
                            plan.lay(self.language, part, route);
                        }
                        taken.push(index);
                        refusals = 0;
                    }
                }
            }
        }
        (plan, taken)
    }

    /// Whether an expression has a goal that is still to be planned.
    fn has_goal(&mut self, goals: &Goals, id: ExprId) -> bool {
        for queue in &mut self.queues[id.index()] {
            let mut at = 0;
            while let Some(&goal) = queue.get(at) {
                if self.apart[goal] || !goals.is_open(goal) {
                    queue.swap_remove(at);
                } else if self.planned.contains(&goals.goals[goal].requirement) {
                    at += 1;
                } else {
                    return true;
                }
            }
        }
        false
    }

    /// Extends an empty plan to the nearest goal, and gives the part for that. A search from the root would go through
    /// ever more of the grammar for each plan, as the near goals are met first.
    fn begin(&mut self, goals: &Goals, plan: &mut Plan) -> Option<usize> {
        while !self.has_goal(goals, *goals.routes.reached.get(self.settled)?) {
            self.settled += 1;
        }
        Some(plan.lay(self.language, 0, &goals.routes.to(goals.routes.reached[self.settled], None)))
    }

    /// Extends the plan to the nearest expression below it that has a goal, and gives the part for that.
    fn extend(&mut self, goals: &Goals, plan: &mut Plan) -> Option<usize> {
        let (language, parts) = (self.language, plan.parts.len());
        let mut spots = Vec::from_iter(plan.parts.iter().map(|part| Spot { node: part.node, parent: 0, way: 0 }));
        let is_open = |&at: &usize| match language.expr(plan.parts[at].node) {
            Expr::Repeat { .. } => true,
            Expr::Sequence(items) => plan.parts[at].children.len() < items.len(),
            _ => plan.parts[at].children.is_empty(),
        };
        // Each spot with how many of its ways have been entered.
        let mut queue = VecDeque::from_iter((0..parts).filter(is_open).map(|at| (at, 0)));
        self.searches += 1;
        while let Some((at, entered)) = queue.pop_front() {
            let node = spots[at].node.index();
            let count = self.ways[node].len();
            for turn in entered..count.min(entered + FAN_OUT) {
                let way = if count > FAN_OUT { (self.first_way[node] + turn) % count } else { turn };
                let next = self.ways[node][way];
                if self.visits[next.index()] >= self.searches || at < parts && !plan.has_room(language, at, next) {
                    continue;
                }
                self.visits[next.index()] = self.searches;
                queue.push_back((spots.len(), 0));
                spots.push(Spot { node: next, parent: at, way });
                if self.has_goal(goals, next) {
                    return Some(self.lay_to_last(&spots, plan));
                }
            }
            queue.extend((entered + FAN_OUT < count).then_some((at, entered + FAN_OUT)));
        }
        if spots[parts..].iter().all(|spot| self.queues[spot.node.index()].iter().all(Vec::is_empty)) {
            spots[parts..].iter().for_each(|spot| self.visits[spot.node.index()] = BARREN);
        }
        None
    }

    /// Extends the plan to the last spot, and gives its part. The first spots are the plan's parts.
    fn lay_to_last(&mut self, spots: &[Spot], plan: &mut Plan) -> usize {
        let (mut at, mut route) = (spots.len() - 1, Vec::new());
        while at >= plan.parts.len() {
            let Spot { node, parent, way } = spots[at];
            route.push(Turn::To(node));
            self.first_way[spots[parent].node.index()] = way;
            at = parent;
        }
        route.reverse();
        plan.lay(self.language, at, &route)
    }
}
