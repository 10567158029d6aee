//! Recognises the sentences of any context-free grammar, and recovers their derivations.

pub(crate) mod chart;
mod descent;
pub(crate) mod lexer;
mod matcher;
mod reading;
mod rejection;
mod sprint;
pub(crate) mod states;
pub(crate) mod symbols;
pub(crate) mod threads;

use std::collections::BTreeSet;
use std::mem::replace;
use std::ops::Range;

use crate::describe::class;
use crate::model::{CharSet, Expr, ExprId, cases};
use crate::{Language, Tree};
use chart::{Chart, MOST_ENDS, STUCK, Situation};
use descent::{Failure, Ways};
use lexer::Scanner;
use reading::Reader;
pub use rejection::Rejection;
use symbols::{END, decode};
use threads::{Need, Style};

/// The work that is spent on keeping every grouping of operators open, before they are grouped to the left.
const EXACT_PATIENCE: i64 = 1 << 20;
/// A step of the search for ANTLR's derivation counts for this much work: it takes memory, and the chart has a tree too.
const WORK_A_DESCENT: i64 = 1024;

/// A character or a token, and where it stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Symbol {
    pub value: u32,
    pub start: usize,
    pub end: usize,
}

/// A stretch of a text, and the expression that is to derive it.
#[derive(Clone, Copy)]
struct Part<'t> {
    entry: ExprId,
    text: &'t [u8],
    start: usize,
    end: usize,
}

impl<'t> Part<'t> {
    fn whole(entry: ExprId, text: &'t [u8]) -> Self {
        Self { entry, text, start: 0, end: text.len() }
    }
}

/// Tells whether inputs are in a language. It learns as it goes, so use one for many inputs.
pub struct Parser<'a> {
    language: &'a Language,
    chart: Chart<'a>,
    scanner: Option<Scanner<'a>>,
    reader: Reader,
    /// For short inputs to a grammar whose operators group either way.
    exact: Option<(Chart<'a>, Reader)>,
    /// For the trees of an ANTLR grammar.
    ways: Option<Ways<'a>>,
    has_substituted: bool,
}

impl<'a> Parser<'a> {
    /// A parser that has seen no input.
    pub fn new(language: &'a Language) -> Self {
        let (chart, scanner) = (Chart::new(language, Style::LeftGrouped), Scanner::new(language));
        Self { language, chart, scanner, reader: Reader::default(), exact: None, ways: None, has_substituted: false }
    }

    /// Checks that all of `text` is one sentence, with every computed field right.
    pub fn recognise(&mut self, text: &[u8]) -> Result<(), Rejection> {
        let root = self.language.root;
        if self.language.scopes.involves(root) {
            return matcher::run(self, text).map(drop);
        }
        if self.scanner.is_some() {
            return self.follow(root, text, 0..text.len(), false).map(drop);
        }
        match self.chart.read(root, text) {
            (at, last) if at == text.len() && self.chart.accepts(last) => Ok(()),
            (at, last) => Err(self.reject(text, at..at, last)),
        }
    }

    /// A derivation of `text`. Of several it gives the one that ANTLR gives or, in other notations, one that favours
    /// early alternatives. It also gives such a one where ambiguity makes ANTLR's too costly to find.
    pub fn parse(&mut self, text: &[u8]) -> Result<Tree, Rejection> {
        let (language, mut tree) = (self.language, Tree::default());
        self.has_substituted = false;
        let Some(fixities) = language.grammar.fixities.as_ref().filter(|_| self.scanner.is_some()) else {
            return self.parse_variant(text, 0);
        };
        let (mut symbols, _) = self.follow(language.root, text, 0..text.len(), false)?;
        let tokens = symbols.partition_point(|symbol| symbol.value != END);
        symbols.resize(tokens + MOST_ENDS, Symbol { value: END, start: text.len(), end: text.len() });
        let ways = self.ways.get_or_insert_with(|| Ways::new(language, fixities));
        match descent::decisions(ways, &symbols, tokens, (self.chart.patience / WORK_A_DESCENT) as usize) {
            Ok(decisions) => reading::replay(language, language.root, decisions, text, &symbols, &mut tree),
            Err(failure) => {
                self.has_substituted = matches!(failure, Failure::GaveUp);
                return self.parse_variant(text, 0);
            }
        }
        .map(|()| tree)
        .ok_or_else(|| Rejection::undecided(language.grammar.alphabet, text, 0))
    }

    /// Whether ANTLR's tree was too costly for the last [`Self::parse`] to find, so that it gave any.
    pub fn has_substituted(&self) -> bool {
        self.has_substituted
    }

    /// Any derivation of `text`. Each variant breaks ties in its own way.
    pub(crate) fn parse_variant(&mut self, text: &[u8], variant: u64) -> Result<Tree, Rejection> {
        let (root, mut tree) = (self.language.root, Tree::default());
        if self.language.scopes.involves(root) {
            return matcher::run(self, text).and_then(|sketch| matcher::fill_in(self, text, &sketch));
        }
        self.derive(Part::whole(root, text), variant, &mut tree).map(|()| tree)
    }

    /// How often a derivation so far had a choice. A text that adds nothing to it has the same in every variant.
    pub(crate) fn ties(&self) -> u64 {
        self.reader.ties + self.exact.as_ref().map_or(0, |(_, reader)| reader.ties)
    }

    /// Limits the work on one input, beyond what its length allows for, to looking at so many partial matches. Past
    /// that the input is [undecided](Rejection::undecided).
    pub fn set_patience(&mut self, patience: u32) {
        self.chart.patience = patience.into();
    }

    /// A derivation of `text` from an expression without tokens or fields.
    pub(crate) fn parse_part(&mut self, entry: ExprId, text: &[u8]) -> Option<Tree> {
        let mut tree = Tree::default();
        (self.derives(entry, text)? && self.derive(Part::whole(entry, text), 0, &mut tree).is_ok()).then_some(tree)
    }

    /// The characters or token types of a sentence without fields.
    pub(crate) fn symbols(&mut self, text: &[u8]) -> Result<Vec<u32>, Rejection> {
        let (symbols, _) = self.follow(self.language.root, text, 0..text.len(), false)?;
        Ok(symbols.into_iter().map(|symbol| symbol.value).filter(|&value| value != END).collect())
    }

    /// Whether an expression without tokens or fields derives `text`, unless that is past a limit.
    pub(crate) fn derives(&mut self, entry: ExprId, text: &[u8]) -> Option<bool> {
        let (at, last) = self.chart.read(entry, text);
        (!self.chart.gave_up()).then(|| at == text.len() && self.chart.accepts(last))
    }

    /// Shows `see` each number of leading symbols that an expression without fields derives.
    pub(crate) fn prefixes(&mut self, entry: ExprId, symbols: &[u32], mut see: impl FnMut(usize)) {
        let (at, last) = self.walk(entry, |at| symbols.get(at).map(|&symbol| (symbol, 1)), &mut see);
        if at == symbols.len() && !self.chart.accepts(last) && self.chart.can_end(last) {
            see(at);
        }
    }

    /// Reads characters until they end or one does not fit, and gives that offset. Shows `see` each offset up to which
    /// an expression without tokens or fields derives them.
    fn scan(&mut self, entry: ExprId, text: &[u8], see: impl FnMut(usize)) -> usize {
        let alphabet = self.language.grammar.alphabet;
        self.walk(entry, |at| (at < text.len()).then(|| decode(alphabet, &text[at..])), see).0
    }

    /// Takes symbols, each with its width, until they end or one does not fit, and gives that offset and the situation
    /// there. Shows `see` each offset up to which `entry` derives them.
    fn walk(
        &mut self,
        entry: ExprId,
        symbol_at: impl Fn(usize) -> Option<(u32, usize)>,
        mut see: impl FnMut(usize),
    ) -> (usize, Situation) {
        let (mut at, mut situation) = (0, self.chart.start(entry));
        loop {
            if self.chart.accepts(situation) {
                see(at);
            }
            match symbol_at(at).map(|(symbol, width)| (self.chart.advance(situation, symbol), width)) {
                None | Some((STUCK, _)) => return (at, situation),
                Some((next, width)) => (at, situation) = (at + width, next),
            }
        }
    }

    /// Appends a derivation of a part.
    fn derive(&mut self, job: Part, variant: u64, tree: &mut Tree) -> Result<(), Rejection> {
        if self.language.has_two_sided {
            let (mut chart, reader) =
                self.exact.take().unwrap_or_else(|| (Chart::new(self.language, Style::Exact), Reader::default()));
            chart.patience = EXACT_PATIENCE.min(self.chart.patience);
            let usual = (replace(&mut self.chart, chart), replace(&mut self.reader, reader));
            let outcome = self.read(job, variant, tree);
            self.exact = Some((replace(&mut self.chart, usual.0), replace(&mut self.reader, usual.1)));
            if !outcome.as_ref().is_err_and(|rejection| rejection.undecided) {
                return outcome;
            }
        }
        self.read(job, variant, tree)
    }

    fn read(&mut self, job: Part, variant: u64, tree: &mut Tree) -> Result<(), Rejection> {
        let Part { entry, text, start, end } = job;
        let (symbols, history) = self.follow(entry, text, start..end, true)?;
        let decisions = self.reader.decisions(&mut self.chart, &history, &symbols, variant);
        self.chart.agenda.reasons = None;
        decisions
            .and_then(|decisions| reading::replay(self.language, entry, decisions, text, &symbols, tree))
            .ok_or_else(|| Rejection::undecided(self.language.grammar.alphabet, text, start))
    }

    /// Splits a part of `text` into symbols and matches them. With `keep`, gives the situation around each.
    fn follow(
        &mut self,
        entry: ExprId,
        text: &[u8],
        part: Range<usize>,
        keep: bool,
    ) -> Result<(Vec<Symbol>, Vec<Situation>), Rejection> {
        let (mut symbols, mut unlexed) = (Vec::new(), None);
        match &mut self.scanner {
            Some(scanner) => {
                unlexed = scanner.tokens(text, &mut symbols).err();
                if scanner.gave_up() {
                    return Err(Rejection::undecided(
                        self.language.grammar.alphabet,
                        text,
                        unlexed.unwrap_or(text.len()),
                    ));
                }
            }
            None => {
                let mut start = part.start;
                while start < part.end {
                    let (value, width) = decode(self.language.grammar.alphabet, &text[start..part.end]);
                    symbols.push(Symbol { value, start, end: start + width });
                    start += width;
                }
            }
        }
        let (mut situation, mut history) = (self.chart.start(entry), Vec::new());
        self.chart.keeps_situations = keep;
        let given = symbols.len();
        let end = Symbol { value: END, start: part.end, end: part.end };
        let mut blamed = unlexed.unwrap_or(part.end)..0;
        for index in 0..given + MOST_ENDS {
            history.extend(keep.then_some(situation));
            if index >= given {
                if unlexed.is_some() {
                    break;
                } else if self.chart.accepts(situation) {
                    self.chart.keeps_situations = false;
                    return Ok((symbols, history));
                }
                symbols.push(end);
            }
            match self.chart.advance(situation, symbols[index].value) {
                STUCK => {
                    blamed = symbols[index].start..symbols[index].end;
                    break;
                }
                next => situation = next,
            }
        }
        self.chart.keeps_situations = false;
        Err(self.reject(text, blamed, situation))
    }

    fn reject(&mut self, text: &[u8], blamed: Range<usize>, last: Situation) -> Rejection {
        let alphabet = self.language.grammar.alphabet;
        if self.chart.gave_up() {
            return Rejection::undecided(alphabet, text, blamed.start);
        }
        let mut expected = self.expected(last);
        expected.extend(self.chart.accepts(last).then(|| rejection::END_OF_INPUT.to_owned()));
        expected.dedup();
        Rejection::new(alphabet, text, blamed.start, blamed.len(), expected)
    }

    /// The terminals that can follow a situation.
    fn expected(&mut self, situation: Situation) -> Vec<String> {
        let predicted = self.chart.predicted(situation);
        let states = &self.chart.states;
        let waiting = self.chart.items(situation).iter().map(|item| item.state).chain([predicted]);
        let (mut names, mut chars, mut end) = (BTreeSet::new(), Vec::<(u32, u32)>::new(), None);
        for &id in
            waiting.flat_map(|state| states.members(state)).filter(|&&id| states.threads.need(id) == Need::Symbol)
        {
            let thread = states.threads.get(id);
            match self.language.expr(thread.node) {
                Expr::Text { chars: text, any_case } => match text[thread.at as usize..] {
                    [c] => chars.extend(cases(c, *any_case).ranges()),
                    ref rest => drop(names.insert(self.language.quote_chars(rest))),
                },
                Expr::Class(set) => chars.extend(set.ranges()),
                Expr::Tokens(types) => names.extend(types.iter().map(|&kind| self.language.token_name(kind))),
                _ => end = Some(rejection::END_OF_INPUT.to_owned()),
            }
        }
        let (runs, singles): (Vec<_>, Vec<_>) =
            CharSet::new(chars).ranges().iter().partition(|(low, high)| high - low > 2);
        let singles = singles.into_iter().flat_map(|(low, high)| low..=high).map(|c| self.language.quote_chars(&[c]));
        singles.chain((!runs.is_empty()).then(|| class(&CharSet::new(runs)))).chain(names).chain(end).collect()
    }
}
