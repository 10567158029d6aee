//! Coverage of a grammar: small suites that meet a criterion, and how far given inputs meet it.

mod derivations;
mod forest;
mod goals;
mod index;
mod planner;
mod suite;

use crate::model::Span;
use crate::{Error, Language, Parser, Rejection};
use derivations::Derivations;
use forest::Forest;
use goals::Goals;

/// An input that is too long for a [`Forest`], but short, counts for this many of its derivations.
const READINGS: u64 = 6;
const SHORT_INPUT: usize = 1 << 16;

/// What a suite must contain. With a lexer, terminals are tokens and only the parser's rules count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Criterion {
    /// Each terminal. A class of characters is one terminal.
    Terminal,
    /// Each alternative, and each option or repetition both with its fewest items and with more.
    Production,
    /// Each sentence or, if there are more than `limit`, each up to the greatest length that keeps within it.
    Derivation {
        /// The most sentences.
        limit: usize,
    },
    /// Each chain of so many symbols, every one written in the rule of the one before.
    KPath(usize),
    /// The productions, and each pair of ways for two choices that one sequence always makes.
    Pairwise,
}

impl Criterion {
    /// The usual limit of [`Criterion::Derivation`].
    pub const DERIVATION_LIMIT: usize = 10_000;
}

/// How far some sentences meet a criterion.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Score {
    /// The requirements that are met.
    pub met: usize,
    /// All requirements, also those that cannot be met.
    pub total: usize,
    /// The requirements that are not met.
    pub missed: Vec<Missed>,
    /// A sentence that states how derivation coverage was bounded, or that not every derivation of the inputs was
    /// counted, if that is so.
    pub bound: Option<String>,
}

/// A requirement that is not met.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Missed {
    /// The requirement, in words.
    pub what: String,
    /// Where it comes from in the grammar.
    pub span: Option<Span>,
    /// Why it cannot be met, if it cannot.
    pub why: Option<String>,
}

/// Sentences that meet a criterion as far as it can be met.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Suite {
    /// The sentences.
    pub sentences: Vec<Vec<u8>>,
    /// What they cover.
    pub score: Score,
}

/// Makes a small suite for a criterion. A seed decides it.
pub fn cover(language: &Language, criterion: Criterion, seed: u64) -> Result<Suite, Error> {
    Ok(match Requirements::new(language, criterion)? {
        Requirements::Shapes(mut goals) => {
            Suite { sentences: suite::build(language, &mut goals, seed), score: goals.score() }
        }
        Requirements::Sentences(mut derivations) => Suite {
            sentences: derivations.spell(seed),
            score: derivations.score(Some("no text was found that lexes to these tokens")),
        },
    })
}

enum Requirements<'a> {
    Shapes(Goals<'a>),
    Sentences(Derivations<'a>),
}

impl<'a> Requirements<'a> {
    fn new(language: &'a Language, criterion: Criterion) -> Result<Self, Error> {
        match criterion {
            Criterion::Derivation { limit } => Derivations::new(language, limit.max(1)).map(Self::Sentences),
            _ => Goals::new(language, criterion).map(Self::Shapes),
        }
    }
}

/// Scores inputs against a criterion.
pub struct Measure<'a> {
    language: &'a Language,
    parser: Parser<'a>,
    requirements: Requirements<'a>,
    /// The inputs of which only some derivations were counted.
    sampled: usize,
}

impl<'a> Measure<'a> {
    /// A measure that has seen no input.
    pub fn new(language: &'a Language, criterion: Criterion) -> Result<Self, Error> {
        let requirements = Requirements::new(language, criterion)?;
        Ok(Self { language, parser: Parser::new(language), requirements, sampled: 0 })
    }

    /// Counts an input. One that is not in the language counts for nothing.
    pub fn add(&mut self, text: &[u8]) -> Result<(), Rejection> {
        match &mut self.requirements {
            Requirements::Shapes(goals) => {
                credit(goals, &mut self.parser, text)?;
                if goals.has_open() {
                    match Forest::new(self.language, &mut self.parser, text) {
                        Some(forest) => drop(goals.credit_all(forest)),
                        None => self.sampled += 1,
                    }
                }
                Ok(())
            }
            Requirements::Sentences(derivations) => {
                self.parser.symbols(text).map(|symbols| derivations.credit(symbols))
            }
        }
    }

    /// The score of the inputs so far.
    pub fn score(&self) -> Score {
        match &self.requirements {
            Requirements::Shapes(goals) => {
                Score { bound: (self.sampled > 0 && goals.has_open()).then(|| self.doubt()), ..goals.score() }
            }
            Requirements::Sentences(derivations) => derivations.score(None),
        }
    }

    fn doubt(&self) -> String {
        let cause = match self.sampled {
            _ if self.language.scopes.involves(self.language.root) => "In a grammar with fields".to_owned(),
            1 => "For 1 long input".to_owned(),
            count => format!("For {count} long inputs"),
        };
        format!("{cause}, only some derivations are counted. If the grammar is ambiguous, the score may be too low.")
    }
}

/// Marks what a text meets, and tells whether any of that is new.
fn credit(goals: &mut Goals, parser: &mut Parser, text: &[u8]) -> Result<bool, Rejection> {
    let ties = parser.ties();
    let (first, mut gained) = (parser.parse_variant(text, 0)?, false);
    let readings = if parser.ties() > ties && text.len() <= SHORT_INPUT { READINGS } else { 1 };
    for variant in 1..readings {
        let other = parser.parse_variant(text, variant)?;
        gained |= other != first && goals.credit(&other);
    }
    Ok(goals.credit(&first) | gained)
}
