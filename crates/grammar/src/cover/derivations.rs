//! Derivation coverage: every sentence, or every one up to a length.
//!
//! The recogniser is deterministic, so its paths are the distinct sentences however ambiguous the grammar. They are
//! counted length by length until there are too many, and only then listed.

use std::collections::BTreeMap;

use fastrand::Rng;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Missed, Score};
use crate::generate::Spelling;
use crate::generate::walker::Walker;
use crate::model::{CharSet, TokenId};
use crate::parse::chart::{Chart, STUCK, Situation};
use crate::parse::symbols::END;
use crate::parse::threads::Style;
use crate::{Error, Language};

/// When there are too many sentences, a class with more characters stands for its first and last.
const SMALL_CLASS: u64 = 16;
/// An infinite language is listed up to this much beyond its shortest sentence.
const MOST_BEYOND: u64 = 64;
/// The most situations explored.
const MOST_SITUATIONS: usize = 1 << 18;
const SPELLING_TRIES: usize = 20;

/// The sentences that are required, as characters or token types.
pub(super) struct Derivations<'a> {
    language: &'a Language,
    /// By their length, with whether each is met.
    required: BTreeMap<(usize, Vec<u32>), bool>,
    /// How many sentences of the least length there was no room for.
    unlisted: u64,
    bound: Option<String>,
}

/// The recogniser's paths, by length.
struct Paths<'a> {
    chart: Chart<'a>,
    /// The symbols that stand for each class.
    symbols: Vec<CharSet>,
    edges: FxHashMap<Situation, Vec<(usize, Situation)>>,
    /// The situations after each number of symbols.
    levels: Vec<Vec<Situation>>,
    /// The sentences within those levels.
    count: u64,
    /// Whether there are no longer ones.
    is_complete: bool,
    /// Whether longer ones were seen that would pass the limit.
    is_crowded: bool,
}

impl<'a> Paths<'a> {
    fn new(language: &'a Language, limit: u64, abridged: bool) -> Self {
        let mut chart = Chart::new(language, Style::LeftGrouped);
        let mut level = BTreeMap::from([(chart.start(language.root), 1_u64)]);
        chart.keeps_situations = true;
        let symbols = (0..chart.states.classes.len() as u32).map(|class| {
            let set = chart.states.classes.set(class).minus(&CharSet::range(END, u32::MAX));
            let members = set.ranges().iter().flat_map(|&(low, high)| low..=high);
            let kept: Vec<u32> = match &language.grammar.lexer {
                Some(lexer) => members
                    .take_while(|&kind| (kind as usize) < lexer.tokens.len())
                    .filter(|&kind| language.lexicon.can_spell(TokenId(kind)))
                    .collect(),
                None if abridged && set.len() > SMALL_CLASS => {
                    members.clone().next().into_iter().chain(members.rev().take(1)).collect()
                }
                None => return set,
            };
            CharSet::new(kept.into_iter().map(|symbol| (symbol, symbol)))
        });
        let symbols = symbols.collect();
        let mut paths = Self {
            chart,
            symbols,
            edges: FxHashMap::default(),
            levels: Vec::new(),
            count: 0,
            is_complete: false,
            is_crowded: false,
        };
        let is_finite = language.growth.rank(language.root) < 2;
        let longest = if is_finite { u64::MAX } else { language.shortest.length(language.root) + MOST_BEYOND };
        let mut explored = 0;
        while paths.levels.len() as u64 <= longest && explored < MOST_SITUATIONS && paths.count <= limit {
            let ending = level.iter().filter(|(situation, _)| paths.chart.can_end(**situation));
            let count = ending.fold(paths.count, |sum, (_, &ways)| sum.saturating_add(ways));
            paths.is_crowded = count > limit;
            if paths.is_crowded && paths.count > 0 {
                break;
            }
            paths.count = count;
            paths.levels.push(level.keys().copied().collect());
            explored += level.len();
            level = paths.advance(&level);
            if level.is_empty() {
                paths.is_complete = true;
                break;
            }
        }
        paths
    }

    /// The next level, with the number of paths to each of its situations.
    fn advance(&mut self, level: &BTreeMap<Situation, u64>) -> BTreeMap<Situation, u64> {
        let mut next = BTreeMap::new();
        for (&from, &ways) in level.iter().take(MOST_SITUATIONS) {
            let edges = self.edges.entry(from).or_insert_with(|| {
                let classes =
                    self.symbols.iter().enumerate().filter_map(|(class, set)| Some((class, set.ranges().first()?.0)));
                classes
                    .map(|(class, symbol)| (class, self.chart.advance(from, symbol)))
                    .filter(|edge| edge.1 != STUCK)
                    .collect()
            });
            for &(class, to) in edges.iter() {
                let sum: &mut u64 = next.entry(to).or_default();
                *sum = sum.saturating_add(ways.saturating_mul(self.symbols[class].len()));
            }
        }
        next
    }

    fn list(&mut self, limit: usize) -> Vec<Vec<u32>> {
        // The situations of each level from which a sentence ends within the levels.
        let mut useful = vec![FxHashSet::default(); self.levels.len() + 1];
        for (length, level) in self.levels.iter().enumerate().rev() {
            let goes_on = |from| {
                self.edges.get(from).is_some_and(|edges| edges.iter().any(|edge| useful[length + 1].contains(&edge.1)))
            };
            useful[length] = level.iter().filter(|&from| goes_on(from) || self.chart.can_end(*from)).copied().collect();
        }
        let (mut sentences, mut prefix) = (Vec::new(), Vec::new());
        let mut pending = vec![(0, None, self.levels[0][0])];
        while let Some((length, symbol, situation)) = pending.pop().filter(|_| sentences.len() < limit) {
            prefix.truncate(length - usize::from(symbol.is_some()));
            prefix.extend(symbol);
            sentences.extend(self.chart.can_end(situation).then(|| prefix.clone()));
            for &(class, to) in
                self.edges.get(&situation).into_iter().flatten().filter(|edge| useful[length + 1].contains(&edge.1))
            {
                let symbols = self.symbols[class].ranges().iter().flat_map(|&(low, high)| low..=high);
                pending.extend(symbols.map(|symbol| (length + 1, Some(symbol), to)));
            }
        }
        sentences
    }
}

impl<'a> Derivations<'a> {
    pub fn new(language: &'a Language, limit: usize) -> Result<Self, Error> {
        if language.scopes.involves(language.root) {
            return Err(Error::Criterion(
                "derivation coverage does not apply to a grammar with numeric or computed fields".to_owned(),
            ));
        }
        let mut paths = Paths::new(language, limit as u64, false);
        let (mut bound, unit) = (None, if language.grammar.lexer.is_some() { "tokens" } else { "characters" });
        if !paths.is_complete || paths.count > limit as u64 {
            let whole = paths.symbols.clone();
            if paths.edges.values().flatten().any(|edge| whole[edge.0].len() > SMALL_CLASS) {
                paths = Paths::new(language, limit as u64, true);
            }

            let mut text = format!("the sentences of up to {} {unit}", paths.levels.len() - 1);
            let is_abridged = |(class, set): (usize, &CharSet)| {
                *set != whole[class] && paths.edges.values().flatten().any(|edge| edge.0 == class)
            };
            if paths.symbols.iter().enumerate().any(is_abridged) {
                text += &format!(", with the first and last of any class of more than {SMALL_CLASS} characters");
            }
            let are = if paths.is_crowded || language.plain[language.root.index()] { "are" } else { "may be" };
            bound = Some(format!("There {are} more than {limit} sentences; required are {text}."));
        }
        if paths.chart.gave_up() {
            return Err(Error::Criterion("this grammar is too ambiguous to list its sentences".to_owned()));
        } else if paths.count == 0 && paths.is_complete {
            return Err(Error::NoSentence(language.rule_name(language.root).to_owned()));
        } else if paths.count == 0 {
            let longest = paths.levels.len() - 1;
            return Err(Error::Criterion(format!(
                "no sentence has up to {longest} {unit}, and longer ones cannot be listed"
            )));
        }
        let required: BTreeMap<_, _> =
            paths.list(limit).into_iter().map(|symbols| ((symbols.len(), symbols), false)).collect();
        Ok(Self { language, unlisted: paths.count - required.len() as u64, required, bound })
    }

    pub fn credit(&mut self, symbols: Vec<u32>) {
        self.required.entry((symbols.len(), symbols)).and_modify(|met| *met = true);
    }

    /// The text of every sentence that has one, shortest first.
    pub fn spell(&mut self, seed: u64) -> Vec<Vec<u8>> {
        let (language, mut speller, mut rng) =
            (self.language, Walker::new(self.language, seed).speller, Rng::with_seed(seed));
        let mut sentences = Vec::new();
        for ((_, symbols), met) in &mut self.required {
            let mut text = Vec::new();
            *met = (0..SPELLING_TRIES).any(|attempt| {
                text.clear();
                let Some(speller) = &mut speller else {
                    symbols.iter().for_each(|&c| language.encode(c, &mut text));
                    return true;
                };
                let mut state = Spelling::INITIAL;
                symbols.iter().all(|&kind| speller.add(&mut state, TokenId(kind), attempt == 0, &mut text, &mut rng))
                    && speller.can_end(&state)
            });
            sentences.extend(met.then_some(text));
        }
        sentences
    }

    /// The score, with `why` as the reason for each sentence that is missed.
    pub fn score(&self, why: Option<&str>) -> Score {
        let language = self.language;
        let show = |symbols: &[u32]| match language.grammar.lexer {
            Some(_) => symbols.iter().map(|&kind| language.token_name(TokenId(kind))).collect::<Vec<_>>().join(" "),
            None => language.quote_chars(symbols),
        };
        let missed = self.required.iter().filter(|(_, met)| !**met);
        let mut missed: Vec<_> = missed
            .map(|((_, symbols), _)| Missed { what: show(symbols), span: None, why: why.map(str::to_owned) })
            .collect();
        let met = self.required.len() - missed.len();
        if self.unlisted > 0 {
            let what = format!("{} further sentences of the least length", self.unlisted);
            missed.push(Missed { what, span: None, why: Some("they are more than the limit allows".to_owned()) });
        }
        Score {
            met,
            total: self.required.len().saturating_add(self.unlisted as usize),
            missed,
            bound: self.bound.clone(),
        }
    }
}
