//! Packs goals into few sentences.
//!
//! A plan takes the nearest open goal that agrees with it, again and again, until it is full. What the sentence then
//! covers is decided by parsing it, as for any input. Goals that fail in company are tried alone, by other routes.

use std::collections::VecDeque;

use fastrand::Rng;
use rustc_hash::FxHashSet;

use super::goals::Goals;
use crate::generate::plan::{Plan, Turn};
use crate::generate::walker::Walker;
use crate::model::ExprId;
use crate::{Language, Parser};

/// A plan takes no further goals once it has this many parts, so that a sentence stays readable.
const FULL_PLAN: usize = 400;
/// How many plans compete for each sentence: fewer as there are more goals.
const MOST_CANDIDATES: usize = 24;
const CANDIDATE_WORK: usize = 4096;
/// How many sentences are tried for one goal alone.
const LONE_TRIES: usize = 24;

pub(super) struct Builder<'g, 'a> {
    language: &'a Language,
    goals: &'g mut Goals<'a>,
    parser: Parser<'a>,
    walker: Walker<'a>,
    rng: Rng,
    /// The goals that have failed in company.
    apart: Vec<bool>,
    sentences: Vec<Vec<u8>>,
}

/// A place where a plan can go on: a part of it, or an expression below one.
struct Spot {
    node: ExprId,
    part: Option<usize>,
    /// The spot above it.
    parent: usize,
}

/// Sentences that meet all the goals that can be met.
pub(super) fn build<'a>(language: &'a Language, goals: &mut Goals<'a>, seed: u64) -> Vec<Vec<u8>> {
    let (parser, walker, apart) = (Parser::new(language), Walker::new(language, seed), vec![false; goals.goals.len()]);
    let mut builder =
        Builder { language, goals, parser, walker, rng: Rng::with_seed(seed), apart, sentences: Vec::new() };
    builder.pack();
    let open: Vec<usize> = builder.goals.waiting.iter().flatten().copied().collect();
    open.into_iter().for_each(|goal| builder.try_alone(goal));
    builder.sentences
}

impl Builder<'_, '_> {
    fn pack(&mut self) {
        let candidates = (CANDIDATE_WORK / self.goals.goals.len().max(1)).clamp(1, MOST_CANDIDATES);
        let mut room = usize::MAX;
        while let Some((plan, taken)) = (0..candidates)
            .map(|_| self.plan(room))
            .max_by_key(|(_, taken)| taken.len())
            .filter(|(_, taken)| !taken.is_empty())
        {
            let made = self.walker.follow(&plan, 2).is_some();
            if made {
                self.offer();
            }
            if made || taken.len() == 1 {
                taken.iter().for_each(|&goal| self.apart[goal] = true);
            }
            room = if made || taken.len() == 1 { room.saturating_mul(2) } else { taken.len() / 2 };
        }
    }

    /// Keeps the walker's sentence if it covers something new.
    fn offer(&mut self) {
        if super::credit(self.goals, &mut self.parser, &self.walker.text) == Ok(true) {
            self.sentences.push(self.walker.text.clone());
        }
    }

    /// A plan with up to `room` goals, and those.
    fn plan(&mut self, room: usize) -> (Plan, Vec<usize>) {
        let (mut plan, mut taken) = (Plan::new(self.language.root), Vec::new());
        // The requirements that the plan meets, and the parts that have been offered their goals.
        let (mut planned, mut offered) = (FxHashSet::default(), FxHashSet::default());
        while taken.len() < room && (taken.is_empty() || plan.parts.len() < FULL_PLAN) {
            let Some(part) = self.extend(&mut plan, &planned, &offered) else { break };
            offered.insert(part);
            let mut goals: Vec<usize> = self.wanted(plan.parts[part].node, &planned).collect();
            self.rng.shuffle(&mut goals);
            // A goal that leads into a list leaves room for the others there.
            goals.sort_by_key(|&goal| {
                let goal = &self.goals.goals[goal];
                let opens = |route: &Vec<Turn>| {
                    route.last() != Some(&Turn::Fewest) && self.language.recursive[goal.end(route).index()]
                };
                !goal.routes.iter().all(opens)
            });
            for index in goals {
                let goal = &self.goals.goals[index];
                let allowed =
                    taken.len() < room && goal.routes.iter().all(|route| plan.allows(self.language, part, route));
                if allowed && (plan.parts.len() < 2 * FULL_PLAN || taken.is_empty()) && planned.insert(goal.requirement)
                {
                    for route in &goal.routes {
                        plan.lay(self.language, part, route);
                    }
                    taken.push(index);
                }
            }
        }
        (plan, taken)
    }

    /// The goals at an expression that are still to be planned.
    fn wanted(&self, id: ExprId, planned: &FxHashSet<usize>) -> impl Iterator<Item = usize> {
        let is_wanted = |&goal: &usize| {
            !self.apart[goal] && self.goals.is_open(goal) && !planned.contains(&self.goals.goals[goal].requirement)
        };
        self.goals.waiting[id.index()].iter().copied().filter(is_wanted)
    }

    /// Finds the nearest spot with goals, extends the plan to it, and gives its part.
    fn extend(&self, plan: &mut Plan, planned: &FxHashSet<usize>, offered: &FxHashSet<usize>) -> Option<usize> {
        let language = self.language;
        let mut spots: Vec<Spot> = plan
            .parts
            .iter()
            .enumerate()
            .map(|(at, part)| Spot { node: part.node, part: Some(at), parent: at })
            .collect();
        let (mut queue, mut seen) = (VecDeque::from_iter(0..spots.len()), vec![false; language.grammar.nodes.len()]);
        let mut at = loop {
            let at = queue.pop_front()?;
            let Spot { node, part, .. } = spots[at];
            if part.is_none_or(|part| !offered.contains(&part)) && self.wanted(node, planned).next().is_some() {
                break at;
            }
            for next in
                language.ways_on(node).filter(|&next| part.is_none_or(|part| plan.has_room(language, part, next)))
            {
                if !std::mem::replace(&mut seen[next.index()], true) {
                    queue.push_back(spots.len());
                    spots.push(Spot { node: next, part: None, parent: at });
                }
            }
        };
        let mut route = Vec::new();
        while spots[at].part.is_none() {
            route.push(Turn::To(spots[at].node));
            at = spots[at].parent;
        }
        route.reverse();
        Some(plan.lay(language, at, &route))
    }

    fn try_alone(&mut self, index: usize) {
        let (language, mut fallback) = (self.language, None);
        for attempt in 0..LONE_TRIES {
            if !self.goals.is_open(index) {
                return;
            }
            let goal = &self.goals.goals[index];
            let route = self.goals.routes.to(goal.anchor, (attempt > 0).then_some(&mut self.rng));
            let (mut plan, part) = Plan::along(language, language.root, &route);
            for route in &goal.routes {
                plan.lay(language, part, route);
            }
            if let Some(tree) = self.walker.follow(&plan, 1) {
                fallback = fallback.or_else(|| Some((tree, self.walker.text.clone())));
                self.offer();
            }
        }
        match fallback.filter(|_| self.goals.is_open(index)) {
            // The grammar is ambiguous, and the parser reads this sentence in other ways.
            Some((tree, text)) => {
                self.goals.credit(&tree);
                self.sentences.extend((!self.sentences.contains(&text)).then_some(text));
            }
            None => {
                let requirement = &mut self.goals.requirements[self.goals.goals[index].requirement];
                requirement.obstacle = Some(
                    "no sentence was found: the lexer, a subtraction or a field ruled out all that were tried"
                        .to_owned(),
                );
            }
        }
    }
}
