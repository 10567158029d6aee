//! Packs goals into few sentences.
//!
//! What a planned sentence covers is decided by parsing it, as for any input. Goals that fail in company are tried
//! alone, by other routes.

use fastrand::Rng;
use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::forest::Forest;
use super::goals::Goals;
use super::planner::Planner;
use crate::generate::plan::Plan;
use crate::generate::walker::Walker;
use crate::{Language, Parser};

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
    sentences: IndexSet<Vec<u8>, FxBuildHasher>,
}

/// Sentences that meet all the goals that can be met.
pub(super) fn build<'a>(language: &'a Language, goals: &mut Goals<'a>, seed: u64) -> Vec<Vec<u8>> {
    let (parser, walker) = (Parser::new(language), Walker::new(language, seed));
    let mut builder =
        Builder { language, goals, parser, walker, rng: Rng::with_seed(seed), sentences: IndexSet::default() };
    builder.pack();
    let open: Vec<usize> = builder.goals.anchored.iter().flatten().copied().collect();
    open.into_iter().for_each(|goal| builder.try_alone(goal));
    builder.sentences.into_iter().collect()
}

impl Builder<'_, '_> {
    fn pack(&mut self) {
        let candidates = (CANDIDATE_WORK / self.goals.goals.len().max(1)).clamp(1, MOST_CANDIDATES);
        let (mut planner, mut room) = (Planner::new(self.language, self.goals), usize::MAX);
        while let Some((plan, taken)) = (0..candidates)
            .map(|_| planner.plan(self.goals, room, &mut self.rng))
            .max_by_key(|(_, taken)| taken.len())
            .filter(|(_, taken)| !taken.is_empty())
        {
            let made = self.walker.follow(&plan, 2).is_some();
            if made {
                self.offer();
            }
            if made || taken.len() == 1 {
                taken.iter().for_each(|&goal| planner.set_apart(goal));
            }
            room = if made || taken.len() == 1 { room.saturating_mul(2) } else { taken.len() / 2 };
        }
    }

    /// Keeps the walker's sentence if it covers something new.
    fn offer(&mut self) {
        if super::credit(self.goals, &mut self.parser, &self.walker.text) == Ok(true) {
            self.sentences.insert(self.walker.text.clone());
        }
    }

    fn try_alone(&mut self, index: usize) {
        let (language, mut unread) = (self.language, None);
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
            if self.walker.follow(&plan, 1).is_some() {
                self.offer();
                unread.get_or_insert_with(|| self.walker.text.clone());
                // The grammar is ambiguous, and the parser reads this sentence in other ways.
                if self.goals.is_open(index)
                    && let Some(forest) = Forest::new(language, &mut self.parser, &self.walker.text)
                    && self.goals.credit_all(forest)
                {
                    self.sentences.insert(self.walker.text.clone());
                }
            }
        }
        if self.goals.is_open(index) {
            let why = match unread {
                Some(_) => "a sentence was made for it, but the parser finds only its other derivations",
                None => "no sentence was found: the lexer, a subtraction or a field ruled out all that were tried",
            };
            self.sentences.extend(unread);
            self.goals.requirements[self.goals.goals[index].requirement].obstacle = Some(why.to_owned());
        }
    }
}
