//! Earley's algorithm without the chart.
//!
//! An Earley item names the position where its rule began, but all it needs from there is the callers. Here an item
//! names that set of callers, its context, and equal sets get one number. Matches that began at different places in
//! one run of spaces so become one item, and no position is left in the set of items. The whole set, a situation, can
//! then be numbered too and its steps remembered: text whose nesting has been seen before costs one look-up a symbol.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::states::{DEAD, StateId, States, UNKNOWN};
use super::symbols::END;
use super::threads::Style;
use crate::Language;
use crate::interner::Slices;
use crate::model::{Expr, ExprId, Node};

/// A numbered set of items. [`STUCK`] is the empty one.
pub(crate) type Situation = u32;
pub(crate) const STUCK: Situation = 0;
/// The context of the outermost match, which has no callers.
pub(crate) const OUTERMOST: u32 = 0;
/// The remembered steps are dropped when they fill this many cells.
const MOST_CELLS: usize = 1 << 22;
/// Past this volume, the automaton is built anew for the next input.
const MOST_KEPT: usize = 1 << 24;
/// The most items in all contexts.
const MOST_CALLERS: usize = 1 << 25;
/// The items and callers that may be looked at for one input, and so many more for each step.
const PATIENCE: i64 = 1 << 29;
const WORK_A_STEP: i64 = 256;
/// `EOF` matches any number of times at the end. So many are tried.
pub(crate) const MOST_ENDS: usize = 8;
/// Larger sets of items get an index.
const FEW: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Item {
    pub state: StateId,
    pub context: u32,
}

/// An item of an earlier step. A predicted one belongs to no situation, but follows from its context.
#[derive(Clone, Copy)]
pub(crate) struct Source {
    pub item: Item,
    pub predicted: bool,
}

/// Why an item is in a situation.
#[derive(Clone, Copy)]
pub(crate) enum Reason {
    Scanned(Source),
    /// The item with this index matched `entry`.
    Returned {
        child: usize,
        entry: ExprId,
        caller: Source,
    },
}

/// The items of the situation being built, in the order in which they were found.
#[derive(Default)]
pub(crate) struct Agenda {
    pub items: Vec<Item>,
    /// If wanted, every reason for each item, by its index.
    pub reasons: Option<Vec<(usize, Reason)>>,
    index: FxHashMap<Item, usize>,
}

impl Agenda {
    #[inline]
    fn add(&mut self, item: Item, reason: Reason) {
        if item.state == DEAD {
            return;
        }
        let count = self.items.len();
        let at = if count < FEW {
            self.items.iter().position(|&known| known == item).unwrap_or(count)
        } else {
            if self.index.is_empty() {
                self.index.extend(self.items.iter().copied().zip(0..));
            }
            *self.index.entry(item).or_insert(count)
        };
        if at == count {
            self.items.push(item);
        }
        if let Some(reasons) = &mut self.reasons {
            reasons.push((at, reason));
        }
    }
}

pub(crate) struct Chart<'a> {
    pub states: States<'a>,
    pub agenda: Agenda,
    pub(super) contexts: Slices<Item>,
    /// The state that each context predicts.
    pub(super) predictions: Vec<StateId>,
    situations: Slices<Item>,
    /// A row for each situation, with a column for each class.
    steps: Vec<Situation>,
    /// The situations that were dropped.
    dropped: u32,
    /// How often the automaton was built anew.
    pub rebuilds: u64,
    /// Whether situations must keep their numbers.
    pub keeps_situations: bool,
    /// What each subtraction's base must not match, and the subtraction's position.
    exclusions: FxHashMap<ExprId, (ExprId, u32)>,
    excluded: FxHashSet<ExprId>,
    starts: FxHashMap<ExprId, StateId>,
    /// The work that one input may take, beyond what its length allows for.
    pub patience: i64,
    work_left: i64,
    scratch: Vec<Item>,
}

impl<'a> Chart<'a> {
    pub fn new(language: &'a Language, style: Style) -> Self {
        let states = States::new(language, style);
        let exclusion = |(node, &position): (&Node, &u32)| match node.expr {
            Expr::Except { base, excluded } => Some((base, (excluded, position))),
            _ => None,
        };
        let exclusions: FxHashMap<_, _> =
            language.grammar.nodes.iter().zip(&language.positions).filter_map(exclusion).collect();
        Self {
            steps: vec![STUCK; states.classes.len()],
            states,
            agenda: Agenda::default(),
            contexts: Slices::default(),
            predictions: vec![DEAD],
            situations: Slices::default(),
            dropped: 0,
            rebuilds: 0,
            keeps_situations: false,
            excluded: exclusions.values().map(|exclusion| exclusion.0).collect(),
            exclusions,
            starts: FxHashMap::default(),
            patience: PATIENCE,
            work_left: PATIENCE,
            scratch: Vec::new(),
        }
    }

    /// The situation before any text, for matching `entry`. Earlier situations lose their meaning.
    pub fn start(&mut self, entry: ExprId) -> Situation {
        if self.states.overflowed || self.states.volume() > MOST_KEPT {
            let fresh = Self::new(self.states.language, self.states.threads.style);
            *self = Self { rebuilds: self.rebuilds + 1, patience: self.patience, ..fresh };
        } else if self.contexts.volume() > MOST_CALLERS / 8 {
            (self.contexts, self.predictions) = (Slices::default(), vec![DEAD]);
            self.drop_situations();
        }
        self.work_left = self.patience;
        self.states.renew_patience();
        let state = *self.starts.entry(entry).or_insert_with(|| self.states.start(entry));
        self.alone(Item { state, context: OUTERMOST })
    }

    /// The situation of one item. Earlier situations may lose their meaning.
    pub(super) fn alone(&mut self, item: Item) -> Situation {
        if self.is_full() {
            self.drop_situations();
        }
        self.scratch.clear();
        self.scratch.push(item);
        self.number_scratch()
    }

    fn is_full(&self) -> bool {
        self.steps.len().max(self.situations.volume()) > MOST_CELLS
    }

    /// The step from a situation on a class, or [`UNKNOWN`] if it has not been taken yet.
    #[inline]
    pub(super) fn known_step(&self, from: Situation, class: u32) -> Situation {
        self.steps[from as usize * self.states.classes.len() + class as usize]
    }

    #[inline]
    pub fn advance(&mut self, from: Situation, symbol: u32) -> Situation {
        let class = self.states.classes.of(symbol);
        match self.known_step(from, class) {
            UNKNOWN => self.learn(from, class),
            known => known,
        }
    }

    /// Whether a limit was reached, so that being stuck proves nothing.
    pub fn gave_up(&self) -> bool {
        self.states.overflowed || self.work_left < 0 || self.contexts.volume() > MOST_CALLERS
    }

    pub fn items(&self, situation: Situation) -> &[Item] {
        self.situations.get(situation)
    }

    /// The items that have matched the outermost entry.
    pub fn matches(&self, situation: Situation) -> impl Iterator<Item = Item> + '_ {
        let done = |item: &Item| item.context == OUTERMOST && !self.states.facts(item.state).returns.is_empty();
        self.items(situation).iter().copied().filter(done)
    }

    pub fn accepts(&self, situation: Situation) -> bool {
        self.matches(situation).next().is_some()
    }

    /// Whether the input can end in a situation, if need be after matching `EOF`.
    pub fn can_end(&mut self, mut situation: Situation) -> bool {
        (0..MOST_ENDS).any(|_| {
            let accepts = self.accepts(situation);
            situation = self.advance(situation, END);
            accepts
        })
    }

    /// The state that starts all that a situation calls.
    pub fn predicted(&mut self, situation: Situation) -> StateId {
        let Self { states, situations, .. } = self;
        let mut predicted = DEAD;
        for item in situations.get(situation) {
            if states.facts(item.state).has_calls() {
                predicted = states.predict(predicted, item.state);
            }
        }
        predicted
    }

    /// Fills the agenda with the items that follow a situation on a symbol.
    pub fn step(&mut self, from: Situation, class: u32) {
        self.work_left += WORK_A_STEP - 4 * self.items(from).len() as i64;
        self.agenda.items.clear();
        if !self.agenda.index.is_empty() {
            self.agenda.index = FxHashMap::default();
        }
        for &item in self.situations.get(from) {
            let state = self.states.scan(item.state, class);
            self.agenda.add(Item { state, ..item }, Reason::Scanned(Source { item, predicted: false }));
        }
        let predicted = self.predicted(from);
        let state = self.states.scan(predicted, class);
        if state != DEAD {
            let item = Item { state: predicted, context: self.context(from, predicted) };
            self.agenda.add(Item { state, ..item }, Reason::Scanned(Source { item, predicted: true }));
        }
        self.complete();
    }

    #[inline(never)]
    pub(super) fn learn(&mut self, from: Situation, class: u32) -> Situation {
        self.step(from, class);
        if self.gave_up() {
            return STUCK;
        }
        let matters = |item: &&Item| item.context == OUTERMOST || self.states.facts(item.state).waits;
        self.scratch.clear();
        self.scratch.extend(self.agenda.items.iter().filter(matters));
        self.scratch.sort_unstable();
        // A rejection still needs the situation that it is stuck in.
        if !self.keeps_situations && self.is_full() && !self.scratch.is_empty() {
            self.drop_situations();
            return self.number_scratch();
        }
        let next = self.number_scratch();
        self.steps[from as usize * self.states.classes.len() + class as usize] = next;
        next
    }

    fn drop_situations(&mut self) {
        self.dropped = self.dropped.wrapping_add((self.steps.len() / self.states.classes.len()) as u32);
        self.situations = Slices::default();
        self.steps.truncate(self.states.classes.len());
    }

    fn number_scratch(&mut self) -> Situation {
        let (situation, is_new) = self.situations.number(&self.scratch);
        if is_new {
            self.steps.resize(self.steps.len() + self.states.classes.len(), UNKNOWN);
        }
        situation
    }

    /// The context of the matches that begin in a situation.
    fn context(&mut self, situation: Situation, predicted: StateId) -> u32 {
        let Self { states, situations, scratch, .. } = self;
        scratch.clear();
        scratch.extend(situations.get(situation).iter().filter(|item| states.facts(item.state).has_calls()));
        // The two sides of a subtraction must have begun at one place. No context that is still in use can name this
        // situation, which would then contain itself, so the name keeps the place apart from all earlier ones.
        if scratch.iter().map(|item| item.state).chain([predicted]).any(|state| states.facts(state).subtracts) {
            scratch.push(Item { state: DEAD, context: self.dropped.wrapping_add(situation) });
        }
        let (context, is_new) = self.contexts.number(scratch);
        if is_new {
            self.predictions.push(predicted);
        }
        context
    }

    /// Resumes the callers of everything that is matched.
    fn complete(&mut self) {
        // A subtraction waits until all inside it is settled: the latest to begin, and the innermost, goes first.
        let (mut subtractions, mut matched) = (BinaryHeap::new(), FxHashSet::default());
        let mut next = 0;
        loop {
            while let Some(&item) = self.agenda.items.get(next) {
                let count = if item.context == OUTERMOST { 0 } else { self.states.facts(item.state).returns.len() };
                for index in 0..count {
                    let entry = self.states.facts(item.state).returns[index];
                    if let Some(&(excluded, position)) = self.exclusions.get(&entry) {
                        subtractions.push((item.context, Reverse(position), next, entry, excluded));
                    } else if self.excluded.contains(&entry) {
                        matched.insert((item.context, entry));
                    } else {
                        self.resume_callers(next, entry);
                    }
                }
                next += 1;
            }
            let Some((context, _, child, base, excluded)) = subtractions.pop() else { return };
            if !matched.contains(&(context, excluded)) {
                self.resume_callers(child, base);
            }
        }
    }

    fn resume_callers(&mut self, child: usize, entry: ExprId) {
        let context = self.agenda.items[child].context;
        let callers = self.contexts.get(context);
        self.work_left -= callers.len() as i64;
        let prediction = Source { item: Item { state: self.predictions[context as usize], context }, predicted: true };
        for caller in callers.iter().map(|&item| Source { item, predicted: false }).chain([prediction]) {
            let state = self.states.goto(caller.item.state, entry);
            self.agenda.add(Item { state, ..caller.item }, Reason::Returned { child, entry, caller });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accepts(chart: &mut Chart, text: impl IntoIterator<Item = u8>) -> bool {
        let start = chart.start(chart.states.language.root);
        let last = text.into_iter().fold(start, |situation, byte| chart.advance(situation, byte.into()));
        chart.accepts(last)
    }

    #[test]
    fn an_input_that_overflows_does_not_spoil_the_next() {
        let language = Language::new(r#"s = "a" / "b" "c""#.parse().unwrap()).unwrap();
        let mut chart = Chart::new(&language, Style::LeftGrouped);
        let start = chart.start(language.root);
        chart.states.overflowed = true;
        assert!(chart.advance(start, b'b'.into()) == STUCK && chart.gave_up());
        assert!(accepts(&mut chart, *b"bc") && !chart.gave_up());
    }

    #[test]
    fn an_automaton_that_keeps_growing_is_built_anew() {
        let letters = Vec::from_iter((0x100..0x200).map(|c| format!("%x{c:x}"))).join(" / ");
        let grammar = format!("s = *(%x61 / %x62) %x61 24(%x61 / %x62) / {letters}");
        let language = Language::new(grammar.parse().unwrap()).unwrap();
        let (mut chart, mut rng) = (Chart::new(&language, Style::LeftGrouped), fastrand::Rng::with_seed(0));
        for _ in 0..70 {
            let text = Vec::from_iter((0..1000).map(|_| rng.u8(b'a'..=b'b')));
            assert_eq!(accepts(&mut chart, text.iter().copied()), text[975] == b'a');
            assert!(chart.states.volume() < MOST_KEPT + MOST_KEPT / 16);
        }
        assert_eq!(chart.rebuilds, 1);
    }
}
