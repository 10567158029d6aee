//! Sets of threads as the states of a deterministic automaton, built as the input needs them.

use fastrand::Rng;
use rustc_hash::FxHashMap;

use super::symbols::Classes;
use super::threads::{Decision, Need, Style, ThreadId, Threads};
use crate::Language;
use crate::interner::Slices;
use crate::model::{Expr, ExprId};

pub(crate) type StateId = u32;
/// The state with no threads.
pub(crate) const DEAD: StateId = 0;
pub(crate) const UNKNOWN: u32 = u32::MAX;
/// The most threads that one closure may visit.
const LARGEST_CLOSURE: usize = 1 << 22;
/// The threads that may be visited for one input, and so many more for each closure.
const PATIENCE: i64 = 1 << 26;
const WORK_A_CLOSURE: i64 = 256;
/// A closure may make so many threads, and four for each of the grammar's expressions. Past that each visit costs this
/// much work: deeply nested counts make threads by the million, and then every look-up misses the cache.
const FREE_THREADS: usize = 1 << 14;
const WORK_A_THREAD: i64 = 96;
/// The most that the automaton may hold, in the units of [`States::volume`].
const MOST_VOLUME: usize = 1 << 28;

/// What leads from one state to another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Edge {
    /// A symbol of this class.
    Scan(u32),
    /// A match of this entry.
    Goto(ExprId),
}

/// How each thread of a closure was reached: from which, by what decision. Seeds have no entry but `None`.
pub(crate) type Trail = FxHashMap<ThreadId, Option<(ThreadId, Decision)>>;

#[derive(Default)]
pub(crate) struct Facts {
    /// The entries that are matched.
    pub returns: Vec<ExprId>,
    /// Whether any thread waits for a symbol or a call.
    pub waits: bool,
    /// Whether any thread calls a subtraction.
    pub subtracts: bool,
    /// The state that starts all that is called, once it is known.
    predicted: Option<StateId>,
    /// Each entry that is called and a thread that calls it, sorted. The first for an entry has the edge on its match.
    calls: Vec<(ExprId, ThreadId, StateId)>,
}

impl Facts {
    pub fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    fn first_call(&self, entry: ExprId) -> usize {
        self.calls.partition_point(|call| call.0 < entry)
    }
}

pub(crate) struct States<'a> {
    pub language: &'a Language,
    pub threads: Threads<'a>,
    pub classes: Classes,
    sets: Slices<ThreadId>,
    facts: Vec<Facts>,
    /// A row for each state, with a column for each class.
    scans: Vec<StateId>,
    unions: FxHashMap<(StateId, StateId), StateId>,
    /// Whether a closure was cut short, so that a rejection proves nothing and the states cannot be used again.
    pub overflowed: bool,
    work_left: i64,
    /// Whether the last [`States::explore`] left a way out, so that its trail depends on the order.
    pub had_tie: bool,
}

impl<'a> States<'a> {
    pub fn new(language: &'a Language, style: Style) -> Self {
        let classes = Classes::new(language, false);
        Self {
            language,
            threads: Threads::new(language, style),
            scans: vec![DEAD; classes.len()],
            classes,
            sets: Slices::default(),
            facts: vec![Facts::default()],
            unions: FxHashMap::default(),
            overflowed: false,
            work_left: PATIENCE,
            had_tie: false,
        }
    }

    /// About how much memory the automaton takes, in units of four bytes.
    pub fn volume(&self) -> usize {
        2 * self.sets.volume() + self.scans.len() + 24 * self.facts.len() + 12 * self.threads.len()
    }

    /// Makes ready for another input.
    pub fn renew_patience(&mut self) {
        self.work_left = PATIENCE;
    }

    pub fn facts(&self, state: StateId) -> &Facts {
        &self.facts[state as usize]
    }

    pub fn members(&self, state: StateId) -> &[ThreadId] {
        self.sets.get(state)
    }

    pub fn start(&mut self, entry: ExprId) -> StateId {
        let start = self.threads.start(entry);
        self.close(vec![start], false)
    }

    #[inline]
    pub fn scan(&mut self, state: StateId, class: u32) -> StateId {
        let cell = state as usize * self.classes.len() + class as usize;
        if self.scans[cell] == UNKNOWN {
            self.scans[cell] = self.follow(state, Edge::Scan(class));
        }
        self.scans[cell]
    }

    #[inline]
    pub fn goto(&mut self, state: StateId, entry: ExprId) -> StateId {
        let at = self.facts(state).first_call(entry);
        match self.facts(state).calls.get(at).filter(|call| call.0 == entry) {
            Some((.., UNKNOWN)) => {
                let next = self.follow(state, Edge::Goto(entry));
                self.facts[state as usize].calls[at].2 = next;
                next
            }
            known => known.map_or(DEAD, |call| call.2),
        }
    }

    /// Adds the starts of all that `caller` calls, and of all that those call, to the state `so_far`.
    #[inline]
    pub fn predict(&mut self, so_far: StateId, caller: StateId) -> StateId {
        let predicted = self.facts(caller).predicted.unwrap_or_else(|| {
            let mut seeds = Vec::new();
            self.members(caller).to_vec().into_iter().for_each(|thread| self.push_callees(thread, &mut seeds));
            let predicted = self.close(seeds, true);
            *self.facts[caller as usize].predicted.insert(predicted)
        });
        if so_far == DEAD || so_far == predicted {
            return predicted;
        }
        self.unions.get(&(so_far, predicted)).copied().unwrap_or_else(|| {
            let union = self.number([self.members(so_far), self.members(predicted)].concat());
            self.unions.insert((so_far, predicted), union);
            union
        })
    }

    /// The threads of a state that take an edge, each with what it becomes.
    pub fn takers(&mut self, state: StateId, edge: Edge) -> Vec<(ThreadId, ThreadId)> {
        let takers: Vec<ThreadId> = match edge {
            Edge::Scan(class) => {
                let symbol = self.classes.member(class);
                self.members(state).iter().copied().filter(|&thread| self.threads.accepts(thread, symbol)).collect()
            }
            Edge::Goto(entry) => {
                let calls = &self.facts(state).calls[self.facts(state).first_call(entry)..];
                calls.iter().take_while(|call| call.0 == entry).map(|call| call.1).collect()
            }
        };
        takers.into_iter().map(|thread| (thread, self.threads.resume(thread))).collect()
    }

    /// Every thread that `seeds` lead to without reading. With `shuffle`, ties between ways are broken at random.
    pub fn explore(&mut self, seeds: Vec<ThreadId>, predicts: bool, mut shuffle: Option<&mut Rng>) -> Trail {
        let mut trail = Trail::default();
        let mut pending: Vec<_> = seeds.into_iter().rev().map(|seed| (seed, None)).collect();
        let (mut moves, mut callees) = (Vec::new(), Vec::new());
        let free = self.threads.len() + FREE_THREADS + 4 * self.language.grammar.nodes.len();
        self.had_tie = false;
        self.work_left += WORK_A_CLOSURE;
        self.overflowed |= self.volume() > MOST_VOLUME;
        while let Some((thread, from)) = pending.pop() {
            if trail.contains_key(&thread) || self.repeats_nothing(thread, from, &trail) {
                self.had_tie = true;
                continue;
            }
            self.work_left -= if self.threads.len() > free { WORK_A_THREAD } else { 1 };
            if trail.len() == LARGEST_CLOSURE || self.work_left < 0 || self.overflowed {
                (self.overflowed, self.had_tie) = (true, true);
                break;
            }
            trail.insert(thread, from);
            self.threads.moves(thread, &mut moves);
            shuffle.iter_mut().for_each(|rng| rng.shuffle(&mut moves));
            pending.extend(moves.drain(..).rev().map(|(next, decision)| (next, Some((thread, decision)))));
            if predicts {
                self.push_callees(thread, &mut callees);
                pending.extend(callees.drain(..).map(|start| (start, None)));
            }
        }
        trail
    }

    /// Whether a counted repetition got here by an empty item, which only uses up its count.
    fn repeats_nothing(&self, thread: ThreadId, from: Option<(ThreadId, Decision)>, trail: &Trail) -> bool {
        let looser = self.threads.looser(thread).filter(|looser| trail.contains_key(looser));
        looser.is_some_and(|looser| std::iter::successors(from, |step| trail[&step.0]).any(|step| step.0 == looser))
    }

    fn push_callees(&mut self, thread: ThreadId, out: &mut Vec<ThreadId>) {
        let Need::Call(entry) = self.threads.need(thread) else { return };
        out.push(self.threads.start(entry));
        if let Expr::Except { excluded, .. } = *self.language.expr(self.threads.get(thread).node) {
            out.push(self.threads.start(excluded));
        }
    }

    #[cold]
    fn follow(&mut self, state: StateId, edge: Edge) -> StateId {
        let seeds = self.takers(state, edge).into_iter().map(|taker| taker.1).collect();
        self.close(seeds, false)
    }

    fn close(&mut self, seeds: Vec<ThreadId>, predicts: bool) -> StateId {
        let trail = self.explore(seeds, predicts, None);
        // Callers step over empty matches themselves, so a prediction never returns.
        let matters = |need| need != Need::Nothing && !(predicts && need == Need::Return);
        let mut members = trail.into_keys().filter(|&thread| matters(self.threads.need(thread))).collect();
        self.work_left -= (self.threads.drop_outdone(&mut members) / 16) as i64;
        self.number(members)
    }

    fn number(&mut self, mut threads: Vec<ThreadId>) -> StateId {
        threads.sort_unstable();
        threads.dedup();
        let (state, is_new) = self.sets.number(&threads);
        if is_new {
            let mut facts = Facts::default();
            for id in threads {
                let (thread, need) = (self.threads.get(id), self.threads.need(id));
                facts.returns.extend((need == Need::Return).then_some(thread.entry));
                facts.waits |= need != Need::Return;
                if let Need::Call(entry) = need {
                    facts.calls.push((entry, id, UNKNOWN));
                    facts.subtracts |= matches!(self.language.expr(thread.node), Expr::Except { .. });
                }
            }
            facts.calls.sort_unstable();
            self.facts.push(facts);
            self.scans.resize(self.facts.len() * self.classes.len(), UNKNOWN);
        }
        state
    }
}
