//! Finds the derivation that ANTLR gives.
//!
//! At each decision, from left to right, ANTLR takes the first way on which the rest of the input can be read. So that
//! is the first derivation that a depth-first search finds. The search remembers where each call ends, so that no rule
//! is matched twice from one token. Ambiguity can still make it cubic, so it gives up soon when it gets no further.

mod ways;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Symbol;
use super::symbols::matches;
use super::threads::Decision;
use crate::model::{Expr, ExprId, RuleId};
pub(super) use ways::Ways;
use ways::{Mark, Place};

/// The steps that a search earns with each token that it is the first to reach.
const STEPS_A_TOKEN: usize = 1024;
/// What it may save of those for each token of the input, beyond its patience: enough to go back over it all.
const SAVED_A_TOKEN: usize = 32;
const MOST_STEPS: usize = 1 << 27;

/// Why a sentence gets no derivation here.
pub(super) enum Failure {
    /// It meets left recursion of a kind that ANTLR refuses.
    Refused,
    GaveUp,
}

/// The last [`Link`] of what a call has done so far.
type Trail = Option<u32>;

enum Link {
    Marked(Mark),
    Called(Trail),
}

/// A place in a call, before the token `at`.
#[derive(Clone, Copy)]
struct Walker {
    call: u32,
    place: Place,
    at: u32,
    trail: Trail,
}

struct Call {
    /// The rule, the reach and the first token.
    key: (RuleId, u32, u32),
    /// The first caller, after its mention of the rule.
    caller: Walker,
    /// Where it ends and how, the preferred first.
    ends: Vec<(u32, Trail)>,
    /// Whether those are all.
    is_exhausted: bool,
}

enum Task {
    Walk(Walker),
    Exhaust(u32),
}

#[derive(Default)]
struct Search {
    tasks: Vec<Task>,
    calls: Vec<Call>,
    known: FxHashMap<(RuleId, u32, u32), u32>,
    /// Each expression that a call has matched, with the token after it. Ways meet only there.
    passed: FxHashSet<(u32, ExprId, u32)>,
    links: Vec<(Trail, Link)>,
    /// The tasks that were done, and the ends of calls that were resumed. Each takes memory.
    steps: usize,
}

/// The call of the walkers that are in none.
const OUTERMOST: u32 = u32::MAX;

/// The decisions of ANTLR's derivation, last first. `symbols` holds `tokens` tokens, and then some ends of input.
pub(super) fn decisions(
    ways: &mut Ways,
    symbols: &[Symbol],
    tokens: usize,
    patience: usize,
) -> Result<Vec<Decision>, Failure> {
    let (language, mut search) = (ways.language(), Search::default());
    search.tasks.push(Task::Walk(Walker { call: OUTERMOST, place: Place::Before(language.root), at: 0, trail: None }));
    let most_saved = patience + SAVED_A_TOKEN * tokens;
    let (mut furthest, mut last_step) = (0, most_saved + STEPS_A_TOKEN);
    while search.steps < last_step.min(MOST_STEPS) {
        search.steps += 1;
        let walker = match search.tasks.pop().ok_or(Failure::Refused)? {
            Task::Walk(walker) => walker,
            Task::Exhaust(call) => {
                search.calls[call as usize].is_exhausted = true;
                continue;
            }
        };
        let Walker { call, place, at, trail } = walker;
        if at > furthest {
            (furthest, last_step) = (at, last_step.min(search.steps + most_saved) + STEPS_A_TOKEN);
        }
        let Some(symbol) = symbols.get(at as usize).map(|symbol| symbol.value) else { continue };
        match place {
            Place::After(id) if id == language.root && at as usize >= tokens => return Ok(search.unwind(trail)),
            Place::After(id) if !search.passed.insert((call, id, at)) => continue,
            Place::Return(_) => {
                let call = &mut search.calls[call as usize];
                call.ends.push((at, trail));
                let caller = call.caller;
                search.resume(caller, at, trail);
                continue;
            }
            Place::Before(id) => {
                let after = Walker { place: Place::After(id), ..walker };
                match *language.expr(id) {
                    Expr::Rule(rule) => {
                        search.call((rule, ways.reach(id), at), language.grammar.rule(rule).body, after)?;
                        continue;
                    }
                    ref expr if matches(expr, 0, symbol) => {
                        search.tasks.push(Task::Walk(Walker { at: at + 1, ..after }));
                        continue;
                    }
                    _ => {}
                }
            }
            _ => {}
        }
        let reach = search.calls.get(call as usize).map_or(0, |call| call.key.1);
        for &(place, mark) in ways.from(place, reach, symbol).iter().rev() {
            let is_forced = matches!(mark, Mark::Decided(Decision::Forced));
            let trail = if is_forced { trail } else { search.link(trail, Link::Marked(mark)) };
            search.tasks.push(Task::Walk(Walker { place, trail, ..walker }));
        }
    }
    Err(Failure::GaveUp)
}

impl Search {
    fn link(&mut self, trail: Trail, link: Link) -> Trail {
        self.links.push((trail, link));
        Some(self.links.len() as u32 - 1)
    }

    fn resume(&mut self, caller: Walker, at: u32, callee: Trail) {
        self.steps += 1;
        let trail = self.link(caller.trail, Link::Called(callee));
        self.tasks.push(Task::Walk(Walker { at, trail, ..caller }));
    }

    fn call(&mut self, key: (RuleId, u32, u32), body: ExprId, caller: Walker) -> Result<(), Failure> {
        if let Some(known) = self.known.get(&key).map(|&known| &self.calls[known as usize]) {
            if known.is_exhausted {
                known.ends.clone().into_iter().rev().for_each(|(at, trail)| self.resume(caller, at, trail));
                return Ok(());
            }
            // Either this lies within that call, or that one has just matched no token and may yet match more.
            let call = |walker: &Walker| self.calls.get(walker.call as usize).filter(|call| call.key.2 == key.2);
            if std::iter::successors(call(&caller), |inner| call(&inner.caller)).any(|call| call.key == key) {
                return Err(Failure::Refused);
            }
        }
        let call = self.calls.len() as u32;
        self.known.insert(key, call);
        self.calls.push(Call { key, caller, ends: Vec::new(), is_exhausted: false });
        let start = Walker { call, place: Place::Before(body), at: key.2, trail: None };
        self.tasks.extend([Task::Exhaust(call), Task::Walk(start)]);
        Ok(())
    }

    /// The decisions along a trail, last first. In a tree an operator is chosen before its first operand.
    fn unwind(&self, trail: Trail) -> Vec<Decision> {
        enum Pending {
            Trail(Trail),
            Operator(ExprId),
        }
        let (mut decisions, mut pending) = (Vec::new(), vec![Pending::Trail(trail)]);
        while let Some(next) = pending.pop() {
            match next {
                Pending::Operator(way) => decisions.push(Decision::Enter(way)),
                Pending::Trail(None) => {}
                Pending::Trail(Some(last)) => {
                    let (earlier, ref link) = self.links[last as usize];
                    let earlier = Pending::Trail(earlier);
                    match *link {
                        Link::Marked(Mark::Decided(decision)) => {
                            decisions.push(decision);
                            pending.push(earlier);
                        }
                        Link::Marked(Mark::Extended(way)) => pending.extend([Pending::Operator(way), earlier]),
                        Link::Called(callee) => pending.extend([earlier, Pending::Trail(callee)]),
                    }
                }
            }
        }
        decisions
    }
}
