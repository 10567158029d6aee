//! Recovers a derivation from the situations that the recogniser went through.
//!
//! The walk goes backwards from the end. Each step is taken again, this time with its reasons, and the moves between
//! two threads give the decisions. Those, replayed forwards against the grammar, give the tree.

use fastrand::Rng;
use rustc_hash::FxHashMap;

use super::Symbol;
use super::chart::{Chart, Reason, Situation, Source};
use super::states::{DEAD, Edge, StateId, States, Trail};
use super::threads::{Decision, ThreadId};
use crate::model::{Expr, ExprId};
use crate::{Language, Tree};

/// The most steps in a tree.
const LARGEST_TREE: usize = 1 << 27;
/// A closure of more threads is kept, as that of a wide choice serves a passage to each alternative.
const WIDE: usize = 128;
/// All that is kept is dropped once it has so many passages and threads.
const MOST_KEPT: usize = 1 << 20;

/// A way from an edge to a thread.
struct Passage {
    /// The thread that took the edge.
    taker: ThreadId,
    /// Last first.
    decisions: Vec<Decision>,
    /// Whether another variant might go another way.
    had_tie: bool,
}

/// All the ways from an edge, or from the start of an entry.
struct Closure {
    /// For each seed, the thread that took the edge and became it.
    takers: FxHashMap<ThreadId, ThreadId>,
    trail: Trail,
    had_tie: bool,
}

impl Closure {
    fn new(states: &mut States, takers: Vec<(ThreadId, ThreadId)>, shuffle: Option<&mut Rng>) -> Self {
        let trail = states.explore(takers.iter().map(|taker| taker.1).collect(), false, shuffle);
        Self {
            takers: takers.into_iter().rev().map(|(taker, seed)| (seed, taker)).collect(),
            trail,
            had_tie: states.had_tie,
        }
    }

    fn passage(&self, mut thread: ThreadId) -> Option<Passage> {
        let mut decisions = Vec::new();
        while let Some((from, decision)) = *self.trail.get(&thread)? {
            decisions.extend((decision != Decision::Forced).then_some(decision));
            thread = from;
        }
        Some(Passage { taker: *self.takers.get(&thread)?, decisions, had_tie: self.had_tie })
    }
}

#[derive(Default)]
pub(crate) struct Reader {
    /// By the state, the edge (none for the start of an entry), the thread reached and the variant.
    passages: FxHashMap<(StateId, Option<Edge>, ThreadId, u64), Passage>,
    /// The wide ones, by the same but for the thread. In its place stands the start of the entry, if there is no edge.
    closures: FxHashMap<(StateId, Option<Edge>, Option<ThreadId>, u64), Closure>,
    kept: usize,
    /// Which of the chart's automata those belong to.
    rebuilds: u64,
    /// How often a reading had a choice. One that adds nothing here is the same in every variant.
    pub ties: u64,
}

impl Reader {
    /// The decisions of one derivation, last first. `history` has the situation before each symbol, and the last.
    /// Variant 0 prefers early alternatives, and the others break ties at random.
    pub fn decisions(
        &mut self,
        chart: &mut Chart,
        history: &[Situation],
        symbols: &[Symbol],
        variant: u64,
    ) -> Option<Vec<Decision>> {
        if self.rebuilds != chart.rebuilds || self.kept > MOST_KEPT {
            *self = Self { rebuilds: chart.rebuilds, ties: self.ties, ..Self::default() };
        }
        let mut rng = Rng::with_seed(variant);
        let mut pick = |count: usize, ties: &mut u64| {
            *ties += u64::from(count > 1);
            if variant == 0 || count < 2 { 0 } else { rng.usize(..count) }
        };
        let mut at = symbols.len();
        let matches: Vec<_> = chart.matches(history[at]).collect();
        let mut source = Source { item: *matches.get(pick(matches.len(), &mut self.ties))?, predicted: false };
        let entry = chart.states.facts(source.item.state).returns[0];
        let mut thread = chart.states.threads.finish(entry);
        let (mut decisions, mut callers, mut explained) = (Vec::new(), Vec::new(), None);
        loop {
            if source.predicted || at == 0 {
                decisions.extend(&self.passage(chart, DEAD, None, thread, variant)?.decisions);
                match callers.pop() {
                    Some(caller) => (source, thread) = caller,
                    None => return Some(decisions),
                }
                continue;
            }
            let class = chart.states.classes.of(symbols[at - 1].value);
            if explained.replace((history[at - 1], class)) != Some((history[at - 1], class)) {
                chart.agenda.reasons.get_or_insert_default().clear();
                chart.step(history[at - 1], class);
            }
            let index = chart.agenda.items.iter().position(|&item| item == source.item)?;
            // A reason that rests on a later item could lead round in a circle.
            let mut reasons = chart.agenda.reasons.iter().flatten().filter(|(of, reason)| {
                *of == index && !matches!(reason, Reason::Returned { child, .. } if *child >= index)
            });
            let (from, edge, child) = match reasons.nth(pick(reasons.clone().count(), &mut self.ties))?.1 {
                Reason::Scanned(from) => (from, Edge::Scan(class), None),
                Reason::Returned { child, entry, caller } => (caller, Edge::Goto(entry), Some((child, entry))),
            };
            let passage = self.passage(chart, from.item.state, Some(edge), thread, variant)?;
            decisions.extend(&passage.decisions);
            (source, thread) = (from, passage.taker);
            match child {
                Some((child, entry)) => {
                    callers.push((source, thread));
                    source = Source { item: chart.agenda.items[child], predicted: false };
                    thread = chart.states.threads.finish(entry);
                }
                None => at -= 1,
            }
        }
    }

    fn passage(
        &mut self,
        chart: &mut Chart,
        state: StateId,
        edge: Option<Edge>,
        goal: ThreadId,
        variant: u64,
    ) -> Option<&Passage> {
        use std::collections::hash_map::Entry;
        let vacancy = match self.passages.entry((state, edge, goal, variant)) {
            Entry::Occupied(known) => {
                self.ties += u64::from(known.get().had_tie);
                return Some(known.into_mut());
            }
            Entry::Vacant(vacancy) => vacancy,
        };
        let states = &mut chart.states;
        let start = edge.is_none().then(|| states.threads.start(states.threads.get(goal).entry));
        let takers = |states: &mut States| match edge {
            Some(edge) => states.takers(state, edge),
            None => Vec::from_iter(start.map(|start| (start, start))),
        };
        let key = (state, edge, start, variant);
        let closure = self.closures.remove(&key).unwrap_or_else(|| {
            // Threads are numbered as inputs need them, so an order by number would depend on earlier inputs.
            let (mut takers, mut rng) = (takers(states), Rng::with_seed(variant));
            takers.sort_by_cached_key(|taker| states.threads.places(taker.0));
            if variant > 0 {
                rng.shuffle(&mut takers);
            }
            let closure = Closure::new(states, takers, (variant > 0).then_some(&mut rng));
            self.kept += if closure.trail.len() > WIDE { closure.trail.len() } else { 0 };
            closure
        });
        let passage = closure.passage(goal).or_else(|| {
            // Which counts a closure leaves out depends on its order, so retrace the recogniser's own.
            let own = takers(states);
            Some(Passage { had_tie: true, ..Closure::new(states, own, None).passage(goal)? })
        })?;
        if closure.trail.len() > WIDE {
            self.closures.insert(key, closure);
        }
        self.ties += u64::from(passage.had_tie);
        self.kept += 1;
        Some(vacancy.insert(passage))
    }
}

enum Task {
    Match(ExprId),
    /// The empty derivation of an expression.
    Empty(ExprId),
    /// A repetition that has had so many items.
    Again(ExprId, u32),
    /// So many empty items, which make up the least count of a repetition.
    Pad(ExprId, u32),
    Close(usize),
}

/// Appends the derivation of `entry` that takes `decisions`, which are last first. Fails if the tree gets too large.
pub(crate) fn replay(
    language: &Language,
    entry: ExprId,
    mut decisions: Vec<Decision>,
    text: &[u8],
    mut symbols: &[Symbol],
    tree: &mut Tree,
) -> Option<()> {
    let has_room = |tree: &Tree, empty: ExprId, times: u32| {
        let room = (LARGEST_TREE - tree.steps.len()) as u64;
        language.empty.costs[empty.index()].is_some_and(|cost| cost.steps.saturating_mul(times.into()) < room)
    };
    let mut tasks = vec![Task::Match(entry)];
    while let Some(task) = tasks.pop().filter(|_| tree.steps.len() < LARGEST_TREE) {
        match task {
            Task::Close(at) => tree.close(at),
            Task::Match(id) if decisions.pop_if(|next| *next == Decision::Empty(id)).is_some() => {
                tasks.push(Task::Empty(id))
            }
            Task::Match(id) => {
                let width = match language.expr(id) {
                    Expr::Text { chars, .. } => chars.len(),
                    Expr::Class(_) | Expr::Tokens(_) | Expr::End => 1,
                    _ => 0,
                };
                let own = symbols.split_off(..width)?;
                if let Some((first, last)) = own.first().zip(own.last()) {
                    tree.push_terminal(id, first.value.into(), &text[first.start..last.end]);
                    continue;
                }
                tasks.push(Task::Close(tree.open(id, 0)));
                match language.expr(id) {
                    Expr::Choice(_) => {
                        let Decision::Enter(way) = decisions.pop()? else { return None };
                        tasks.push(Task::Match(way));
                    }
                    Expr::Repeat { .. } => tasks.push(Task::Again(id, 0)),
                    Expr::Sequence(items) => tasks.extend(items.iter().rev().map(|&item| Task::Match(item))),
                    _ => tasks.extend(language.inside(id).map(Task::Match)),
                }
            }
            Task::Again(id, count) => {
                let Expr::Repeat { item, min, max, .. } = *language.expr(id) else { return None };
                if max != Some(count) && decisions.pop()? == Decision::Enter(item) {
                    tasks.extend([Task::Again(id, count + 1), Task::Match(item)]);
                } else {
                    tasks.push(Task::Pad(item, min.saturating_sub(count)));
                }
            }
            Task::Pad(_, 0) => {}
            Task::Pad(item, left) => {
                if !has_room(tree, item, left) {
                    return None;
                }
                tasks.extend([Task::Pad(item, left - 1), Task::Empty(item)]);
            }
            Task::Empty(id) => {
                if !has_room(tree, id, 1) {
                    return None;
                }
                tasks.push(Task::Close(tree.open(id, 0)));
                match *language.expr(id) {
                    Expr::Choice(_) => tasks.push(Task::Empty(language.empty.ways[id.index()])),
                    Expr::Repeat { item, min, .. } => tasks.push(Task::Pad(item, min)),
                    Expr::Sequence(ref items) => tasks.extend(items.iter().rev().map(|&item| Task::Empty(item))),
                    _ => tasks.extend(language.inside(id).map(Task::Empty)),
                }
            }
        }
    }
    (tree.steps.len() < LARGEST_TREE).then_some(())
}
