//! Parses sentences with computed fields, where a length that was read decides how the rest is split.
//!
//! That is beyond a context-free recogniser, so this is a depth-first search over the expressions that involve
//! fields. All others go to the recogniser, which tells where they can end.

use std::hash::BuildHasher;
use std::ops::Range;

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::{Parser, Part, Rejection, rejection};
use crate::describe::quote;
use crate::fields::{self, Ledger, LedgerMark, Scopes};
use crate::interner::Numbering;
use crate::model::{Expr, ExprId, Field, RuleId};
use crate::{Language, Tree};

/// The search gives up after this much work, and this much more for each byte.
const LEAST_WORK: usize = 1 << 22;
const WORK_A_BYTE: usize = 256;
/// A step of the search, in bytes scanned.
const STEP_WORK: usize = 4;

/// A derivation in outline.
#[derive(Clone)]
pub(crate) enum Event {
    Open(ExprId),
    Close,
    /// A field with its value, or an expression that involves none.
    Leaf(ExprId, u64, Range<usize>),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Task {
    Match(ExprId),
    /// A repetition with so many items done, the last of which began at this offset.
    Again(ExprId, u32, usize),
    Close(ExprId),
    /// Checks that a subtraction that began at this offset does not match what is excluded.
    Exclude(ExprId, usize),
    Finish,
}

/// A task, the frame that follows it, and the fewest bytes that they all need.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Frame(Task, u32, usize);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Cursor {
    frame: u32,
    at: usize,
    /// A digest of all in the ledger.
    past: u64,
    /// How many rules that can contain themselves began at this offset and are still open.
    idle: usize,
}

impl Cursor {
    fn moved_to(self, at: usize) -> Self {
        Self { at, idle: if at == self.at { self.idle } else { 0 }, ..self }
    }
}

/// A way that is yet to be tried.
struct Branch {
    cursor: Cursor,
    events: usize,
    ledger: LedgerMark,
    /// A leaf that ends at the cursor: its expression, value and start.
    leaf: Option<(ExprId, u64, usize)>,
}

/// What stopped the attempt that got furthest.
enum Failure {
    Expected(Range<usize>, Vec<String>),
    /// An expression without fields that began here.
    Unmatched(ExprId, usize),
}

struct Search<'p, 'a> {
    parser: &'p mut Parser<'a>,
    language: &'a Language,
    text: &'p [u8],
    frames: Numbering<Frame>,
    ledger: Ledger<'a>,
    events: Vec<Event>,
    branches: Vec<Branch>,
    tried: FxHashSet<Cursor>,
    /// With how far the attempt got, doubled, and one more if all that was wrong was a field's value.
    failure: (usize, Failure),
    work: usize,
    /// How many rules the search counts as it enters them.
    pivots: usize,
    /// Whether the recogniser did.
    gave_up: bool,
}

/// Finds a derivation of all of `text` whose fields are right.
pub(crate) fn run(parser: &mut Parser, text: &[u8]) -> Result<Vec<Event>, Rejection> {
    let (language, mut frames) = (parser.language, Numbering::default());
    let finish = frames.number(Frame(Task::Finish, 0, 0));
    let (events, branches, tried) = Default::default();
    let (ledger, failure) = (Ledger::new(language), (0, Failure::Expected(0..0, Vec::new())));
    let pivots = language.grammar.rule_ids().filter(|&rule| is_pivot(language, rule)).count();
    let mut search = Search {
        parser,
        language,
        text,
        frames,
        ledger,
        events,
        branches,
        tried,
        failure,
        work: 0,
        pivots,
        gave_up: false,
    };
    let frame = search.push(Task::Match(language.root), finish);
    let mut next = Some(Cursor { frame, at: 0, past: 0, idle: 0 });
    while let Some(cursor) = next.or_else(|| search.backtrack()) {
        if cursor.frame == finish && search.finish(cursor.at) {
            return Ok(search.events);
        }
        next = search.step(cursor);
        search.work += STEP_WORK;
        if search.work > LEAST_WORK + WORK_A_BYTE * text.len() || search.gave_up {
            return Err(Rejection::undecided(language.grammar.alphabet, text, cursor.at));
        }
    }
    Err(search.rejection())
}

/// Whether the search counts a rule as it enters it.
fn is_pivot(language: &Language, rule: RuleId) -> bool {
    language.pivots[rule.index()] && language.scopes.involves(language.grammar.rule(rule).body)
}

/// The tree of an outline.
pub(crate) fn fill_in(parser: &mut Parser, text: &[u8], events: &[Event]) -> Result<Tree, Rejection> {
    let (mut tree, mut open) = (Tree::default(), Vec::new());
    for event in events.iter().cloned() {
        match event {
            Event::Open(id) => open.push(tree.open(id, 0)),
            Event::Close => open.pop().into_iter().for_each(|at| tree.close(at)),
            Event::Leaf(id, value, place) if parser.language.scopes.involves(id) => {
                tree.push_terminal(id, value, &text[place])
            }
            Event::Leaf(entry, _, Range { start, end }) => {
                parser.derive(Part { entry, text, start, end }, 0, &mut tree)?
            }
        }
    }
    Ok(tree)
}

impl Search<'_, '_> {
    fn push(&mut self, task: Task, next: u32) -> u32 {
        let own = if let Task::Match(id) = task { self.language.shortest.length(id) as usize } else { 0 };
        self.frames.number(Frame(task, next, own + self.frames.get(next).2))
    }

    fn branch(&mut self, cursor: Cursor, leaf: Option<(ExprId, u64, usize)>) {
        self.branches.push(Branch { cursor, events: self.events.len(), ledger: self.ledger.mark(), leaf });
    }

    fn backtrack(&mut self) -> Option<Cursor> {
        loop {
            let Branch { mut cursor, events, ledger, leaf } = self.branches.pop()?;
            self.events.truncate(events);
            self.ledger.go_back(ledger);
            if let Some((id, value, start)) = leaf {
                self.events.push(Event::Leaf(id, value, start..cursor.at));
                if matches!(self.language.expr(id), Expr::Field(field) if field.computed().next().is_some()) {
                    self.ledger.expect(id, start..cursor.at, value);
                    cursor.past = FxBuildHasher.hash_one((cursor.past, id, start, cursor.at));
                }
            }
            if self.tried.insert(cursor) {
                return Some(cursor);
            }
        }
    }

    /// Does one task. With `None`, the search goes on from the latest branch.
    fn step(&mut self, cursor: Cursor) -> Option<Cursor> {
        let Frame(task, next, _) = self.frames.get(cursor.frame);
        let (language, mut after) = (self.language, Cursor { frame: next, ..cursor });
        match task {
            Task::Finish => return None,
            Task::Match(id) if !language.scopes.involves(id) => return self.match_plain(id, after),
            Task::Match(id) => return self.enter(id, after),
            Task::Close(id) => {
                self.events.push(Event::Close);
                after.idle = after.idle.saturating_sub(self.is_pivot(id).into());
                if matches!(*language.expr(id), Expr::Rule(rule) if language.scopes.is_recorded(rule)) {
                    after.past = FxBuildHasher.hash_one((cursor.past, cursor.at));
                    let checked = self.ledger.close_checked(cursor.at, self.text);
                    checked.map_err(|mismatch| self.blame_field(cursor.at, mismatch)).ok()?;
                }
            }
            Task::Exclude(excluded, start) => {
                let is_excluded = self.parser.derives(excluded, &self.text[start..cursor.at]);
                self.gave_up |= is_excluded.is_none();
                if is_excluded != Some(false) {
                    return None;
                }
            }
            Task::Again(id, count, last) => {
                let Expr::Repeat { item, min, max, .. } = *language.expr(id) else { return None };
                if count >= min {
                    self.branch(after, None);
                }
                if max == Some(count) || (count > min && last == cursor.at) {
                    return None;
                }
                let count = if max.is_some() { count + 1 } else { count.min(min).saturating_add(1) };
                let last = if language.shortest.length(item) == 0 { cursor.at } else { usize::MAX };
                let again = self.push(Task::Again(id, count, last), next);
                after.frame = self.push(Task::Match(item), again);
            }
        }
        Some(after)
    }

    fn enter(&mut self, id: ExprId, mut after: Cursor) -> Option<Cursor> {
        let (language, at) = (self.language, after.at);
        if let Expr::Field(field) = language.expr(id) {
            return self.match_field(id, field, after);
        }
        // This ends left recursion that has more to read,
        if language.recursive[id.index()] && at + self.frames.get(after.frame).2 > self.text.len() {
            self.fail(self.text.len()..0, "more".to_owned());
            return None;
        }
        // and this the rest: a rule need not lie within itself at one offset more often than it has places to end.
        after.idle += usize::from(self.is_pivot(id));
        if after.idle > self.pivots * (self.text.len() - at + 1) {
            return None;
        }
        self.events.push(Event::Open(id));
        after.frame = self.push(Task::Close(id), after.frame);
        let inner: Vec<ExprId> = language.inside(id).collect();
        match *language.expr(id) {
            Expr::Choice(_) => {
                for &way in inner.iter().rev().filter(|way| language.productive[way.index()]) {
                    let frame = self.push(Task::Match(way), after.frame);
                    self.branch(Cursor { frame, ..after }, None);
                }
                return None;
            }
            Expr::Repeat { .. } => {
                return Some(Cursor { frame: self.push(Task::Again(id, 0, usize::MAX), after.frame), ..after });
            }
            Expr::Except { excluded, .. } => after.frame = self.push(Task::Exclude(excluded, at), after.frame),
            Expr::Rule(rule) if language.scopes.is_recorded(rule) => {
                self.ledger.open(rule, at);
                after.past = FxBuildHasher.hash_one((after.past, id, at));
            }
            _ => {}
        }
        after.frame = inner.into_iter().rev().fold(after.frame, |next, item| self.push(Task::Match(item), next));
        Some(after)
    }

    fn is_pivot(&self, id: ExprId) -> bool {
        matches!(*self.language.expr(id), Expr::Rule(rule) if is_pivot(self.language, rule))
    }

    /// The text from `at` that the open parts can reach.
    fn reach(&self, at: usize) -> Range<usize> {
        at..self.ledger.limit().clamp(at, self.text.len())
    }

    fn match_plain(&mut self, id: ExprId, after: Cursor) -> Option<Cursor> {
        let (reach, mut ends) = (self.reach(after.at), Vec::new());
        let scanned = self.parser.scan(id, &self.text[reach], |end| ends.push(after.at + end));
        self.gave_up |= self.parser.chart.gave_up();
        self.work += scanned;
        if 2 * (after.at + scanned) >= self.failure.0 && ends.last() != Some(&(after.at + scanned)) {
            self.failure = (2 * (after.at + scanned), Failure::Unmatched(id, after.at));
        }
        ends.into_iter().for_each(|at| self.branch(after.moved_to(at), Some((id, 0, after.at))));
        None
    }

    fn match_field(&mut self, id: ExprId, field: &Field, after: Cursor) -> Option<Cursor> {
        let rest = &self.text[self.reach(after.at)];
        let original = if let Field::Copy(name) = *field { Some(&self.text[self.ledger.original(name)]) } else { None };
        let readings = match original {
            Some(original) => Vec::from_iter(rest.starts_with(original).then_some((original.len(), 0))),
            None => fields::read(field, rest),
        };
        if readings.is_empty() && 2 * after.at >= self.failure.0 {
            self.fail(after.at..0, original.map_or_else(|| self.language.describe(id), quote));
        }
        if let [(width, value)] = readings[..]
            && !Scopes::depends(field)
        {
            self.events.push(Event::Leaf(id, value, after.at..after.at + width));
            return Some(after.moved_to(after.at + width));
        }
        for (width, value) in readings {
            self.branch(after.moved_to(after.at + width), Some((id, value, after.at)));
        }
        None
    }

    fn finish(&mut self, at: usize) -> bool {
        if at < self.text.len() {
            self.fail(at..0, rejection::END_OF_INPUT.to_owned());
            return false;
        }
        self.ledger.check_rest(self.text).map_err(|mismatch| self.blame_field(at, mismatch)).is_ok()
    }

    fn fail(&mut self, place: Range<usize>, expected: String) {
        match &mut self.failure {
            (best, _) if 2 * place.start < *best => {}
            (_, Failure::Expected(known, all)) if *known == place => {
                all.extend((!all.contains(&expected)).then_some(expected))
            }
            _ => self.failure = (2 * place.start, Failure::Expected(place, vec![expected])),
        }
    }

    fn blame_field(&mut self, reached: usize, mismatch: fields::Mismatch) {
        if 2 * reached + 1 > self.failure.0 {
            let (mut bytes, language) = (Vec::new(), self.language);
            let name = format!("{} in {}", language.describe(mismatch.node), language.describe_owner(mismatch.node));
            let expected = match (language.expr(mismatch.node), mismatch.right) {
                (Expr::Field(field), Some(right)) => {
                    fields::write(field, right, &mut bytes);
                    format!("{} for {name}", quote(&bytes))
                }
                _ => format!("parts whose measure fits {name}"),
            };
            self.failure = (2 * reached + 1, Failure::Expected(mismatch.place, vec![expected]));
        }
    }

    fn rejection(self) -> Rejection {
        match self.failure {
            (_, Failure::Expected(place, expected)) => {
                Rejection::new(self.language.grammar.alphabet, self.text, place.start, place.len(), expected)
            }
            (reached, Failure::Unmatched(id, start)) => {
                let (_, last) = self.parser.chart.read(id, &self.text[start..reached / 2]);
                let expected = self.parser.expected(last);
                Rejection::new(self.language.grammar.alphabet, self.text, reached / 2, 0, expected)
            }
        }
    }
}
