//! A grammar as a nondeterministic automaton that is built as it is explored.
//!
//! A thread is a place in an expression together with all that is left to do after it. Equal threads get one number,
//! so a rule that ends with itself becomes a loop, and a small rule becomes part of its caller, at no further cost.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use crate::Language;
use crate::interner::Numbering;
use crate::model::{Expr, ExprId, RuleId};

pub(crate) type ThreadId = u32;
const NONE: ThreadId = u32::MAX;
/// A thread is compared with at most so many others.
const MOST_RIVALS: usize = 64;
const FEW_ITEMS: u32 = 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Thread {
    pub node: ExprId,
    /// How many characters, items or repetitions of `node` are done.
    pub at: u32,
    /// What follows `node`. With [`NONE`], the entry is matched.
    next: ThreadId,
    /// The expression whose match this thread is part of.
    pub entry: ExprId,
}

/// A thread without its spare counts: the bounded repetitions that may stop where they are.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Shape {
    digest: u32,
    has_spare: bool,
}

/// What a thread waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    /// Nothing: it only has moves.
    Nothing,
    /// A symbol.
    Symbol,
    /// A match of this entry.
    Call(ExprId),
    /// Its caller: its own entry is matched.
    Return,
}

/// What a move says about the derivation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Decision {
    /// Nothing.
    Forced,
    /// This alternative, or this item once more.
    Enter(ExprId),
    /// A repetition ends before its bound.
    Stop,
    /// This expression matches the empty text.
    Empty(ExprId),
}

/// How rules are matched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Style {
    /// No rule is called: a thread holds the whole stack.
    Inlined,
    /// Every derivation is followed.
    Exact,
    /// A rule such as `e ::= e "+" e | ...` groups only to the left. That is the same language, in linear time.
    LeftGrouped,
}

pub(crate) struct Threads<'a> {
    language: &'a Language,
    threads: Numbering<Thread>,
    shapes: Vec<Shape>,
    pub style: Style,
}

impl<'a> Threads<'a> {
    pub fn new(language: &'a Language, style: Style) -> Self {
        Self { language, threads: Numbering::default(), shapes: Vec::new(), style }
    }

    pub fn len(&self) -> usize {
        self.threads.len()
    }

    pub fn get(&self, id: ThreadId) -> Thread {
        self.threads.get(id)
    }

    pub fn start(&mut self, entry: ExprId) -> ThreadId {
        let next = self.finish(entry);
        self.add(Thread { node: entry, at: 0, next, entry })
    }

    /// The thread that has matched `entry`.
    pub fn finish(&mut self, entry: ExprId) -> ThreadId {
        self.add(Thread { node: entry, at: 0, next: NONE, entry })
    }

    pub fn need(&self, id: ThreadId) -> Need {
        let thread = self.get(id);
        match *self.language.expr(thread.node) {
            _ if thread.next == NONE => Need::Return,
            Expr::Text { ref chars, .. } if chars.is_empty() => Need::Nothing,
            Expr::Text { .. } | Expr::Class(_) | Expr::Tokens(_) | Expr::End => Need::Symbol,
            _ if self.style == Style::Inlined => Need::Nothing,
            Expr::Except { base, .. } => Need::Call(base),
            Expr::Rule(rule) if self.language.called[rule.index()] => {
                let body = self.language.grammar.rule(rule).body;
                let jumps = self.get(thread.next).next == NONE && (thread.entry == body || !self.groups_left(rule));
                if jumps { Need::Nothing } else { Need::Call(body) }
            }
            _ => Need::Nothing,
        }
    }

    pub fn accepts(&self, id: ThreadId, symbol: u32) -> bool {
        let thread = self.get(id);
        thread.next != NONE
            && self.need(id) == Need::Symbol
            && super::symbols::matches(self.language.expr(thread.node), thread.at, symbol)
    }

    /// The thread once it has had what it needs.
    pub fn resume(&mut self, id: ThreadId) -> ThreadId {
        let thread = self.get(id);
        match self.language.expr(thread.node) {
            Expr::Text { chars, .. } => self.after(thread, chars.len()),
            _ => thread.next,
        }
    }

    /// The same repetition one item earlier, if that can do all that this thread can.
    pub fn looser(&self, id: ThreadId) -> Option<ThreadId> {
        let thread = self.get(id);
        let Expr::Repeat { item, min, .. } = *self.language.expr(thread.node) else { return None };
        self.threads.find(Thread { at: thread.at.checked_sub(1).filter(|&at| at >= self.least(item, min))?, ..thread })
    }

    /// Drops each thread that differs from another only in having used up more of its counts, and gives the work that
    /// took. Nested counts would otherwise keep a thread for every way to share the text among them.
    pub fn drop_outdone(&self, threads: &mut Vec<ThreadId>) -> usize {
        let (shape, mut work) = (|id: ThreadId| self.shapes[id as usize], 0);
        if !threads.iter().any(|&id| shape(id).has_spare) {
            return 0;
        }
        let mut all = std::mem::take(threads);
        all.sort_unstable_by_key(|&id| (shape(id).digest, id));
        for alike in all.chunk_by(|&a, &b| shape(a).digest == shape(b).digest) {
            let mut best: Vec<ThreadId> = Vec::new();
            for &id in alike {
                let compared = best.len().min(MOST_RIVALS);
                if !best[..compared].iter().any(|&other| self.outdoes(other, id, &mut work)) {
                    best.extract_if(..compared, |other| self.outdoes(id, *other, &mut work)).for_each(drop);
                    best.push(id);
                }
            }
            threads.append(&mut best);
        }
        work
    }

    /// Whether the first thread can match all that the second can, by stopping its repetitions in time.
    fn outdoes(&self, mut first: ThreadId, mut second: ThreadId, work: &mut usize) -> bool {
        while first != second {
            let (a, b) = (self.get(first), self.get(second));
            let is_spare = self.is_spare(a);
            if a.next == NONE || b.next == NONE && !is_spare {
                return false;
            } else if a.node == b.node && b.next != NONE && (a.at == b.at || is_spare && a.at < b.at) {
                second = b.next;
            } else if !is_spare {
                return false;
            }
            (first, *work) = (a.next, *work + 1);
        }
        true
    }

    /// The thread's place and those that follow it.
    pub fn places(&self, id: ThreadId) -> Vec<(ExprId, u32)> {
        let chain =
            std::iter::successors(Some(self.get(id)), |thread| (thread.next != NONE).then(|| self.get(thread.next)));
        chain.map(|thread| (thread.node, thread.at)).collect()
    }

    /// Whether the thread is where a non-greedy repetition decides.
    pub fn is_reluctant(&self, id: ThreadId) -> bool {
        let thread = self.get(id);
        thread.next != NONE
            && matches!(*self.language.expr(thread.node), Expr::Repeat { min, greedy: false, .. } if thread.at >= min)
    }

    /// Appends where the thread can go without reading, the preferred first.
    pub fn moves(&mut self, id: ThreadId, out: &mut Vec<(ThreadId, Decision)>) {
        let (language, thread) = (self.language, self.get(id));
        match self.need(id) {
            Need::Nothing => {}
            Need::Call(_) if language.empty.has(thread.node) => {
                return out.push((thread.next, Decision::Empty(thread.node)));
            }
            _ => return,
        }
        let enter = |threads: &mut Self, node: ExprId, next, decision| {
            let inner = Thread { node, at: 0, next, entry: thread.entry };
            language.productive[node.index()].then(|| (threads.add(inner), decision))
        };
        match *language.expr(thread.node) {
            // Whatever would extend this last operand can as well extend the whole match, which its context expects.
            Expr::Rule(rule) if self.groups_left(rule) => {
                let starts = language.inside(thread.entry).filter(|&way| language.ending(way).is_none());
                out.extend(starts.filter_map(|way| enter(self, way, thread.next, Decision::Enter(way))));
            }
            Expr::Rule(_) | Expr::Except { .. } => {
                out.extend(
                    language.inside(thread.node).filter_map(|node| enter(self, node, thread.next, Decision::Forced)),
                );
            }
            Expr::Choice(ref ways) => {
                out.extend(ways.iter().filter_map(|way| enter(self, way.expr, thread.next, Decision::Enter(way.expr))));
            }
            Expr::Sequence(ref items) if !items.is_empty() => {
                let next = self.after(thread, items.len());
                out.extend(enter(self, items[thread.at as usize], next, Decision::Forced));
            }
            Expr::Repeat { item, min, max, greedy } if max != Some(0) => {
                let min = self.least(item, min);
                let next = match max {
                    Some(max) => self.after(thread, max as usize),
                    None if thread.at < min => self.after(thread, usize::MAX),
                    None => id,
                };
                let again = enter(self, item, next, Decision::Enter(item));
                let stop = (thread.at >= min).then_some((thread.next, Decision::Stop));
                out.extend(if greedy { [again, stop] } else { [stop, again] }.into_iter().flatten());
            }
            Expr::Nothing | Expr::Prose | Expr::Field(_) => {}
            _ => out.push((thread.next, Decision::Forced)),
        }
    }

    fn add(&mut self, thread: Thread) -> ThreadId {
        let id = self.threads.number(thread);
        if id as usize == self.shapes.len() {
            let rest = self.shapes.get(thread.next as usize).copied().unwrap_or_default();
            self.shapes.push(if self.is_spare(thread) {
                Shape { has_spare: true, ..rest }
            } else {
                Shape { digest: FxBuildHasher.hash_one((rest.digest, thread.node, thread.at)) as u32, ..rest }
            });
        }
        id
    }

    /// The fewest items that must be read. Empty ones need not be: a tree gets them afterwards. A few recursive ones
    /// still are, as a state with all their counts stands for many callers with one count each.
    fn least(&self, item: ExprId, min: u32) -> u32 {
        let is_read = self.style == Style::Inlined || self.language.recursive[item.index()] && min <= FEW_ITEMS;
        if !is_read && self.language.empty.has(item) { 0 } else { min }
    }

    fn is_spare(&self, thread: Thread) -> bool {
        thread.next != NONE
            && matches!(*self.language.expr(thread.node), Expr::Repeat { item, min, max: Some(_), .. } if thread.at >= self.least(item, min))
    }

    fn groups_left(&self, rule: RuleId) -> bool {
        self.style == Style::LeftGrouped && self.language.two_sided[rule.index()]
    }

    /// The thread one part further into an expression of so many parts.
    fn after(&mut self, thread: Thread, parts: usize) -> ThreadId {
        let at = thread.at + 1;
        if at as usize == parts { thread.next } else { self.add(Thread { at, ..thread }) }
    }
}
