//! ANTLR's lexer: the longest match wins, and of equal matches the earliest rule of the mode.

use super::{ModeId, RuleId, TokenId};

/// How text becomes tokens.
#[derive(Clone, Debug, Default)]
pub struct Lexer {
    /// The token types.
    pub tokens: Vec<TokenType>,
    /// The modes. Lexing starts in the first.
    pub modes: Vec<Mode>,
}

impl Lexer {
    /// The rules of all modes.
    pub fn rules(&self) -> impl Iterator<Item = &TokenRule> {
        self.modes.iter().flat_map(|mode| &mode.rules)
    }

    /// For each token type, the rules that yield it.
    pub fn spellings(&self) -> Vec<Vec<RuleId>> {
        let mut spellings = vec![Vec::new(); self.tokens.len()];
        for rule in self.rules() {
            if let Outcome::Token(kind) = rule.outcome {
                spellings[kind.index()].push(rule.rule);
            }
        }
        spellings
    }
}

/// A kind of token. No rule need yield it: it may be only declared, or left to an action.
#[derive(Clone, Debug)]
pub struct TokenType {
    /// Its name, or the quoted literal that implies it.
    pub name: String,
}

/// A set of rules that are tried together.
#[derive(Clone, Debug)]
pub struct Mode {
    /// Its rules, by falling priority. Fragments are not among them.
    pub rules: Vec<TokenRule>,
}

/// A lexer rule and its commands.
#[derive(Clone, Debug)]
pub struct TokenRule {
    /// The lexical rule that spells the token.
    pub rule: RuleId,
    /// What becomes of the matched text.
    pub outcome: Outcome,
    /// What then happens to the mode, in order.
    pub changes: Vec<ModeChange>,
}

/// What becomes of the text that a lexer rule matched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The parser gets a token of this type.
    Token(TokenId),
    /// The parser never sees it: `skip`, or a channel other than the default.
    Hidden,
    /// It becomes the start of the next token: `more`.
    More,
}

/// A lexer command that changes the mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ModeChange {
    /// `mode(M)`.
    Set(ModeId),
    /// `pushMode(M)`.
    Push(ModeId),
    /// `popMode`.
    Pop,
}
