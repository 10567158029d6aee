//! ANTLR's lexer, as an automaton that is built as the input needs it.
//!
//! A state is a list of threads by falling priority. The longest match wins, and of equal ones the earliest rule.
//! Once a rule has matched, those of its later threads that have passed a non-greedy loop are dropped, which is all
//! that makes such a loop stop early.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Symbol;
use super::states::{DEAD, StateId, UNKNOWN};
use super::symbols::{Classes, END, decode};
use super::threads::{Need, Style, ThreadId, Threads};
use crate::Language;
use crate::interner::{Numbering, Slices};
use crate::model::{ExprId, Lexer, ModeChange, ModeId, Outcome, TokenRule};

/// The most threads that one step may visit.
const LARGEST_CLOSURE: usize = 1 << 20;
/// The work that one input may take, and so much more for each byte. Reading a byte is 1.
const PATIENCE: i64 = 1 << 28;
const WORK_A_BYTE: i64 = 256;
const WORK_A_THREAD: i64 = 32;
/// Past so many threads, members and steps, the automaton is built anew for the next input.
const MOST_KEPT: usize = 1 << 23;

/// Hopeless states are remembered at offsets so far apart.
const STRIDE: usize = 64;

/// The current mode and the stack below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Modes {
    pub current: ModeId,
    below: Option<u32>,
}

impl Modes {
    pub const INITIAL: Self = Self { current: ModeId(0), below: None };
}

/// The outcome of matching at one place.
pub(crate) struct Lexeme<'a> {
    /// The rule of the longest match, and its length.
    pub longest: Option<(&'a TokenRule, usize)>,
    /// The state at the end of the text, which further text might carry to a longer match.
    pub open: StateId,
}

pub(crate) struct Scanner<'a> {
    language: &'a Language,
    pub lexer: &'a Lexer,
    threads: Threads<'a>,
    classes: Classes,
    /// Each thread with whether it has passed a non-greedy loop.
    states: Slices<(ThreadId, bool)>,
    /// The rule that each state accepts.
    accepted: Vec<Option<&'a TokenRule>>,
    steps: Vec<StateId>,
    starts: Vec<StateId>,
    rules: FxHashMap<ExprId, &'a TokenRule>,
    stacks: Numbering<Modes>,
    work_left: i64,
    /// Whether a closure was cut short.
    overflowed: bool,
}

impl<'a> Scanner<'a> {
    pub fn new(language: &'a Language) -> Option<Self> {
        language.grammar.lexer.as_ref().map(|lexer| Self::of(language, lexer))
    }

    fn of(language: &'a Language, lexer: &'a Lexer) -> Self {
        let classes = Classes::new(language, true);
        Self {
            language,
            lexer,
            threads: Threads::new(language, Style::Inlined),
            steps: vec![DEAD; classes.len()],
            classes,
            states: Slices::default(),
            accepted: vec![None],
            starts: vec![UNKNOWN; lexer.modes.len()],
            rules: lexer.rules().map(|rule| (language.grammar.rule(rule.rule).body, rule)).collect(),
            stacks: Numbering::default(),
            work_left: i64::MAX,
            overflowed: false,
        }
    }

    /// Whether a limit was reached, so that the last tokens prove nothing.
    pub fn gave_up(&self) -> bool {
        self.overflowed || self.work_left < 0
    }

    /// Appends the parser's tokens. Fails with the offset of text that is no token.
    pub fn tokens(&mut self, text: &[u8], out: &mut Vec<Symbol>) -> Result<(), usize> {
        if self.gave_up() || self.threads.len() + self.states.volume() + self.steps.len() > MOST_KEPT {
            *self = Self::of(self.language, self.lexer);
        }
        self.work_left = PATIENCE + WORK_A_BYTE * text.len() as i64;
        let (mut modes, mut start, mut at, mut hopeless) = (Modes::INITIAL, 0, 0, FxHashSet::default());
        while at < text.len() {
            let (rule, end) =
                self.longest(modes.current, text, at, &mut hopeless).filter(|_| !self.gave_up()).ok_or(at)?;
            modes = self.change(modes, &rule.changes).ok_or(at)?;
            at = end;
            match rule.outcome {
                Outcome::Token(kind) => out.push(Symbol { value: kind.0, start, end: at }),
                Outcome::Hidden => {}
                Outcome::More => continue,
            }
            start = at;
        }
        Ok(())
    }

    /// The rule and the end of the longest match at `at`.
    ///
    /// `hopeless` has states that led to no match from certain offsets. Without it, each of many comments that never
    /// close would be read to the end of the text.
    fn longest(
        &mut self,
        mode: ModeId,
        text: &[u8],
        mut at: usize,
        hopeless: &mut FxHashSet<(usize, StateId)>,
    ) -> Option<(&'a TokenRule, usize)> {
        let (mut state, mut longest, mut passed) = (self.lexeme(mode, &[]).open, None, Vec::new());
        while state != DEAD && at < text.len() {
            let stop = (at + 1).next_multiple_of(STRIDE).min(text.len());
            let stop = stop + text[stop..].iter().take(3).take_while(|&&byte| byte & 0xC0 == 0x80).count();
            let lexeme = self.go_on(state, &text[at..stop]);
            if let Some((rule, length)) = lexeme.longest {
                longest = Some((rule, at + length));
                passed.clear();
            }
            self.work_left -= (stop - at) as i64;
            (state, at) = (lexeme.open, stop);
            if state != DEAD && hopeless.contains(&(at, state)) {
                state = DEAD;
            }
            passed.extend((state != DEAD).then_some((at, state)));
        }
        hopeless.extend(passed);
        self.accepts_at_end(state).map(|rule| (rule, at)).or(longest)
    }

    /// Matches at the start of `text`.
    pub fn lexeme(&mut self, mode: ModeId, text: &[u8]) -> Lexeme<'a> {
        if self.starts[mode.index()] == UNKNOWN {
            let bodies =
                self.lexer.modes[mode.index()].rules.iter().map(|rule| self.language.grammar.rule(rule.rule).body);
            let seeds: Vec<_> = bodies.map(|body| (self.threads.start(body), false)).collect();
            self.starts[mode.index()] = self.close(&seeds);
        }
        self.go_on(self.starts[mode.index()], text)
    }

    /// Carries a match on from `state` through `text`.
    pub fn go_on(&mut self, mut state: StateId, text: &[u8]) -> Lexeme<'a> {
        let (mut longest, mut at) = (None, 0);
        while at < text.len() && state != DEAD {
            let (c, width) = decode(self.language.grammar.alphabet, &text[at..]);
            (state, at) = (self.step(state, c), at + width);
            longest = self.accepted[state as usize].map(|rule| (rule, at)).or(longest);
        }
        Lexeme { longest, open: state }
    }

    /// The rule that matches in this state.
    pub fn accepts(&self, state: StateId) -> Option<&'a TokenRule> {
        self.accepted[state as usize]
    }

    /// The rule that matches if the input ends in this state, by naming `EOF`.
    pub fn accepts_at_end(&mut self, state: StateId) -> Option<&'a TokenRule> {
        let next = self.step(state, END);
        self.accepted[next as usize]
    }

    /// The modes after a rule's commands, or `None` if they pop an empty stack.
    pub fn change(&mut self, modes: Modes, changes: &[ModeChange]) -> Option<Modes> {
        changes.iter().try_fold(modes, |modes, change| match *change {
            ModeChange::Set(current) => Some(Modes { current, ..modes }),
            ModeChange::Push(current) => Some(Modes { current, below: Some(self.stacks.number(modes)) }),
            ModeChange::Pop => modes.below.map(|below| self.stacks.get(below)),
        })
    }

    #[inline]
    fn step(&mut self, state: StateId, symbol: u32) -> StateId {
        let cell = state as usize * self.classes.len() + self.classes.of(symbol) as usize;
        if self.steps[cell] == UNKNOWN {
            let mut seeds = self.states.get(state).to_vec();
            seeds.retain(|seed| self.threads.accepts(seed.0, symbol));
            seeds.iter_mut().for_each(|seed| seed.0 = self.threads.resume(seed.0));
            self.steps[cell] = self.close(&seeds);
        }
        self.steps[cell]
    }

    #[cold]
    fn close(&mut self, seeds: &[(ThreadId, bool)]) -> StateId {
        let mut pending: Vec<_> = seeds.iter().rev().copied().collect();
        let (mut seen, mut members, mut moves) = (FxHashSet::default(), Vec::new(), Vec::new());
        let (mut first_matched, mut last_matched) = (None, None);
        while let Some((thread, reluctant)) = pending.pop() {
            self.work_left -= WORK_A_THREAD;
            if seen.len() == LARGEST_CLOSURE || self.work_left < 0 {
                self.overflowed = true;
                break;
            }
            let (entry, reluctant) = (self.threads.get(thread).entry, reluctant || self.threads.is_reluctant(thread));
            if !seen.insert((thread, reluctant)) {
                continue;
            }
            match self.threads.need(thread) {
                Need::Return => {
                    members.push((thread, false));
                    (first_matched, last_matched) = (first_matched.or(Some(entry)), Some(entry));
                }
                Need::Symbol if reluctant && last_matched == Some(entry) => {}
                Need::Symbol => members.push((thread, reluctant)),
                Need::Nothing | Need::Call(_) => {
                    self.threads.moves(thread, &mut moves);
                    pending.extend(moves.drain(..).rev().map(|(next, _)| (next, reluctant)));
                }
            }
        }
        let (state, is_new) = self.states.number(&members);
        if is_new {
            self.accepted.push(first_matched.map(|entry| self.rules[&entry]));
            self.steps.resize(self.accepted.len() * self.classes.len(), UNKNOWN);
        }
        state
    }
}
