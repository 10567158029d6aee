//! Turns tokens into text that ANTLR's lexer splits into the same tokens.
//!
//! Each spelling is run through the lexer. So is every earlier match that could still grow longer, which is how the
//! need for a separator is known.

use std::sync::Arc;

use fastrand::Rng;

use super::machine::{Budget, Machine};
use crate::Language;
use crate::fields::Ledger;
use crate::model::{ExprId, Grammar, Lexer, ModeChange, ModeId, Outcome, RuleId, TokenId, TokenRule};
use crate::parse::lexer::{Modes, Scanner};
use crate::parse::states::{DEAD, StateId};

/// How many spellings of a token are tried in one place, and how many before it counts as impossible.
const TRIES: usize = 5;
const SURVEY_TRIES: usize = 400;
/// The most matches that make up one token, with `more` and hidden changes of mode.
const MOST_LEXEMES: usize = 24;
/// The most earlier matches that may be able to grow.
const MOST_OPEN: usize = 4;
const SPACES: [&[u8]; 4] = [b" ", b"\n", b"\t", b"\r\n"];

type Separators = Arc<[Vec<u8>]>;

/// What is known of each token type.
#[derive(Default)]
pub(crate) struct Lexicon {
    /// The bodies of the rules that yield it.
    bodies: Vec<Vec<ExprId>>,
    /// A text that is such a token, and in which mode. Empty before the survey.
    samples: Vec<Option<(ModeId, Vec<u8>)>>,
}

impl Lexicon {
    pub fn new(grammar: &Grammar) -> Self {
        let bodies = |rules: Vec<RuleId>| rules.into_iter().map(|rule| grammar.rule(rule).body).collect();
        Self { bodies: grammar.lexer.iter().flat_map(Lexer::spellings).map(bodies).collect(), samples: Vec::new() }
    }

    /// Finds a sample of each token type. A rule that earlier rules always beat has none.
    pub fn survey(language: &Language) -> Option<Self> {
        let (mut speller, mut rng) = (Speller::new(language)?, Rng::with_seed(0));
        let mut samples = vec![None; language.lexicon.bodies.len()];
        for (index, mode) in speller.scanner.lexer.modes.iter().enumerate() {
            for rule in &mode.rules {
                let (Outcome::Token(kind), mode) = (rule.outcome, ModeId(index as u32)) else { continue };
                if samples[kind.index()].is_none() && speller.spell_in(mode, kind, false, SURVEY_TRIES, &mut rng) {
                    samples[kind.index()] = Some((mode, speller.word.clone()));
                }
            }
        }
        Some(Self { bodies: language.lexicon.bodies.clone(), samples })
    }

    pub fn bodies(&self, kind: TokenId) -> &[ExprId] {
        &self.bodies[kind.index()]
    }

    pub fn can_spell(&self, kind: TokenId) -> bool {
        self.samples.get(kind.index()).is_none_or(Option::is_some)
    }
}

/// What the lexer would know after the text so far.
#[derive(Clone, Copy)]
pub(crate) struct Spelling {
    modes: Modes,
    /// The states of matches that more text could lengthen.
    open: [StateId; MOST_OPEN],
    /// Whether `EOF` has been generated.
    pub ended: bool,
}

impl Spelling {
    pub const INITIAL: Self = Self { modes: Modes::INITIAL, open: [DEAD; MOST_OPEN], ended: false };

    fn keep_open(&mut self, state: StateId) -> Option<()> {
        if state != DEAD {
            *self.open.iter_mut().find(|open| [DEAD, state].contains(open))? = state;
        }
        Some(())
    }
}

pub(crate) struct Speller<'a> {
    language: &'a Language,
    scanner: Scanner<'a>,
    machine: Machine<'a>,
    ledger: Ledger<'a>,
    /// For each mode, once it is needed, texts that the parser never sees.
    separators: Vec<Option<Separators>>,
    /// For each mode, its rules by the token type that they yield. With none, those that lead on to another rule.
    rules: Vec<Vec<(Option<TokenId>, &'a TokenRule)>>,
    /// The latest spelling.
    pub word: Vec<u8>,
    /// Whether words and numbers are kept apart even where this lexer has no need, as other lexers may have.
    pub cautious: bool,
}

impl<'a> Speller<'a> {
    pub fn new(language: &'a Language) -> Option<Self> {
        let scanner = Scanner::new(language)?;
        let by_yield = |rule: &'a TokenRule| match rule.outcome {
            _ if !language.shortest.has(language.grammar.rule(rule.rule).body) => None,
            Outcome::Token(kind) => Some((Some(kind), rule)),
            outcome => (outcome == Outcome::More || !rule.changes.is_empty()).then_some((None, rule)),
        };
        let mut rules: Vec<Vec<_>> =
            scanner.lexer.modes.iter().map(|mode| mode.rules.iter().filter_map(by_yield).collect()).collect();
        rules.iter_mut().for_each(|rules| rules.sort_by_key(|rule| rule.0));
        let (machine, ledger, separators) = (Machine::new(language), Ledger::new(language), vec![None; rules.len()]);
        Some(Self { language, scanner, machine, ledger, separators, rules, word: Vec::new(), cautious: false })
    }

    /// Appends a token of this type in a fresh spelling, which stays in `word`.
    pub fn add(&mut self, state: &mut Spelling, kind: TokenId, short: bool, text: &mut Vec<u8>, rng: &mut Rng) -> bool {
        for attempt in 0..=TRIES {
            let drawn = if attempt == TRIES {
                self.take_sample(kind)
            } else {
                self.draw(state.modes, kind, short && attempt < 2, rng)
            };
            let word = std::mem::take(&mut self.word);
            let placed = drawn && self.place(state, kind, &word, text);
            self.word = word;
            if placed {
                return true;
            }
        }
        false
    }

    /// Puts in `word` a spelling that is right in some mode.
    pub fn spell_alone(&mut self, kind: TokenId, short: bool, rng: &mut Rng) -> bool {
        let Some((mode, _)) = self.language.lexicon.samples[kind.index()] else { return false };
        self.spell_in(mode, kind, short, TRIES, rng) || self.take_sample(kind)
    }

    /// Whether a text is one token of this type in the mode of the type's sample.
    pub fn is_spelling(&mut self, kind: TokenId, word: &[u8]) -> bool {
        let mode = self.language.lexicon.samples[kind.index()].as_ref().map(|sample| sample.0);
        mode.and_then(|mode| self.within(mode)).and_then(|state| self.after(state, word, Some(kind))).is_some()
    }

    /// Appends a given spelling, after a separator if it needs one. Fails if it would not be that token here.
    pub fn place(&mut self, state: &mut Spelling, kind: TokenId, word: &[u8], text: &mut Vec<u8>) -> bool {
        if state.ended {
            return false;
        }
        let direct = self.after(*state, word, Some(kind));
        let wordy = |byte: Option<&u8>| byte.is_some_and(|byte| byte.is_ascii_alphanumeric() || *byte == b'_');
        let touches = self.cautious
            && wordy(text.last())
            && (wordy(word.first()) || text.last().is_some_and(u8::is_ascii_digit) && word.starts_with(b".."));
        let mut chosen = direct.map(|(next, _)| (next, &[][..]));
        let separators;
        // A match that runs on through the whole word, as after the two halves of `/*`, may end anywhere later.
        if touches || direct.is_none_or(|(_, runs_on)| runs_on) {
            separators = self.separators(state.modes.current);
            for separator in separators.iter() {
                let spaced =
                    self.after(*state, separator, None).and_then(|(next, _)| self.after(next, word, Some(kind)));
                if let Some((next, _)) = spaced.filter(|&(_, runs_on)| !runs_on || chosen.is_none()) {
                    chosen = Some((next, separator));
                    break;
                }
            }
        }
        let Some((next, separator)) = chosen else { return false };
        *state = next;
        text.extend(separator);
        text.extend(word);
        true
    }

    /// Appends a text that is not the token it stands for, apart from what comes before.
    pub fn force(&mut self, state: &mut Spelling, word: &[u8], text: &mut Vec<u8>) {
        if !text.is_empty() {
            text.extend(self.separators(state.modes.current).first().into_iter().flatten());
        }
        text.extend(word);
        let lexeme = self.scanner.lexeme(state.modes.current, word);
        let changed = lexeme.longest.and_then(|(rule, _)| self.scanner.change(state.modes, &rule.changes));
        *state = Spelling { modes: changed.unwrap_or(state.modes), ..Spelling::INITIAL };
        state.keep_open(lexeme.open);
    }

    /// Whether the text can end here without a rule that names `EOF` taking over.
    pub fn can_end(&mut self, state: &Spelling) -> bool {
        state.open.iter().all(|&open| {
            let own = self.scanner.accepts(open).map(|rule| rule.outcome);
            self.scanner.accepts_at_end(open).is_none_or(|rule| Some(rule.outcome) == own)
        })
    }

    /// The state after a text that must be just the token wanted, or hidden. Also whether an earlier match runs on.
    fn after(&mut self, state: Spelling, mut text: &[u8], wanted: Option<TokenId>) -> Option<(Spelling, bool)> {
        let mut next = Spelling { open: [DEAD; MOST_OPEN], ..state };
        for open in state.open.into_iter().take_while(|&open| open != DEAD) {
            let lexeme = self.scanner.go_on(open, text);
            if lexeme.longest.is_some() {
                return None;
            }
            next.keep_open(lexeme.open)?;
        }
        let (runs_on, mut outcome) = (next.open[0] != DEAD, Outcome::More);
        while !text.is_empty() && !matches!(outcome, Outcome::Token(_)) {
            let lexeme = self.scanner.lexeme(next.modes.current, text);
            let (rule, length) = lexeme.longest?;
            next.keep_open(lexeme.open)?;
            next.modes = self.scanner.change(next.modes, &rule.changes)?;
            (outcome, text) = (rule.outcome, &text[length..]);
        }
        (text.is_empty() && outcome == wanted.map_or(Outcome::Hidden, Outcome::Token)).then_some((next, runs_on))
    }

    /// The start of a text in a mode, with others below it to pop to.
    fn within(&mut self, mode: ModeId) -> Option<Spelling> {
        let modes = self.scanner.change(Modes::INITIAL, &[ModeChange::Push(mode); 4])?;
        Some(Spelling { modes, ..Spelling::INITIAL })
    }

    fn spell_in(&mut self, mode: ModeId, kind: TokenId, short: bool, tries: usize, rng: &mut Rng) -> bool {
        let Some(state) = self.within(mode) else { return false };
        (0..tries).any(|_| {
            let drawn = self.draw(state.modes, kind, short, rng);
            let word = std::mem::take(&mut self.word);
            let right = drawn && self.after(state, &word, Some(kind)).is_some();
            self.word = word;
            right
        })
    }

    fn take_sample(&mut self, kind: TokenId) -> bool {
        self.language.lexicon.samples[kind.index()].as_ref().map(|sample| self.word.clone_from(&sample.1)).is_some()
    }

    /// Puts in `word` the text of a rule for this type, after those of any rules that lead to its mode.
    fn draw(&mut self, mut modes: Modes, kind: TokenId, short: bool, rng: &mut Rng) -> bool {
        self.word.clear();
        for lexemes in 0..MOST_LEXEMES {
            let rules = &self.rules[modes.current.index()];
            let yielding = |kind| {
                &rules[rules.partition_point(|rule| rule.0 < kind)..rules.partition_point(|rule| rule.0 <= kind)]
            };
            let (direct, leading) = (yielding(Some(kind)), yielding(None));
            let lingers = lexemes > 0 && !short && !leading.is_empty() && rng.u8(..4) > 0;
            let Some(&(yields, rule)) = rng.choice(if direct.is_empty() || lingers { leading } else { direct }) else {
                break;
            };
            self.append(rule, short, rng);
            match self.scanner.change(modes, &rule.changes) {
                Some(next) if yields.is_none() => modes = next,
                changed => return changed.is_some(),
            }
        }
        false
    }

    fn append(&mut self, rule: &TokenRule, short: bool, rng: &mut Rng) {
        let body = self.language.grammar.rule(rule.rule).body;
        let budget = if short { Budget::SHORTEST } else { Budget { fuel: 64, height: usize::MAX } };
        self.machine.run(body, budget, &mut self.word, &mut self.ledger, rng);
    }

    /// White space where it is hidden. Other hidden text serves only where white space means nothing to the lexer.
    fn separators(&mut self, mode: ModeId) -> Separators {
        if let Some(known) = &self.separators[mode.index()] {
            return known.clone();
        }
        let mut found: Vec<Vec<u8>> = SPACES.map(Vec::from).into();
        if self.scanner.lexeme(mode, b" ").longest.is_none() {
            let (word, mut rng) = (std::mem::take(&mut self.word), Rng::with_seed(0));
            for rule in
                self.scanner.lexer.modes[mode.index()].rules.iter().filter(|rule| rule.outcome == Outcome::Hidden)
            {
                if self.language.shortest.has(self.language.grammar.rule(rule.rule).body) {
                    self.append(rule, true, &mut rng);
                    found.push(std::mem::take(&mut self.word));
                }
            }
            self.word = word;
        }
        let state = self.within(mode).unwrap_or(Spelling::INITIAL);
        found.retain(|text| self.after(state, text, None).is_some_and(|(next, _)| next.modes == state.modes));
        self.separators[mode.index()].insert(found.into()).clone()
    }
}
