//! The one form that every notation is read into.
//!
//! Expressions lie in a flat arena. A node's children come before it and each node has one parent, so a
//! forward loop visits the grammar bottom-up and nothing needs recursion, however deep the nesting.

mod chars;
mod field;
mod fixity;
mod lexer;
mod source;

use std::collections::BTreeMap;

pub use chars::{Alphabet, CharSet};
pub(crate) use chars::{cases, other_case};
pub(crate) use field::Number;
pub use field::{ByteOrder, Computed, Field, Function, Part, Value};
pub use fixity::Fixity;
pub use lexer::{Lexer, Mode, ModeChange, Outcome, TokenRule, TokenType};
pub use source::{Place, Source, Span};

macro_rules! index_type {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl $name {
            /// The position in its table.
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl From<u32> for $name {
            fn from(index: u32) -> Self {
                Self(index)
            }
        }

        impl From<$name> for u32 {
            fn from(id: $name) -> u32 {
                id.0
            }
        }
    )*};
}

index_type! {
    /// A position in [`Grammar::rules`].
    RuleId;
    /// A position in [`Grammar::nodes`].
    ExprId;
    /// A position in [`Lexer::tokens`].
    TokenId;
    /// A position in [`Lexer::modes`].
    ModeId;
}

/// A grammar, whatever notation it was written in.
#[derive(Clone, Debug)]
pub struct Grammar {
    /// What the numbers in [`Expr::Text`] and [`Expr::Class`] stand for.
    pub alphabet: Alphabet,
    /// The rules, each name once.
    pub rules: Vec<Rule>,
    /// The expressions. Those of an overridden rule stay here, though no rule leads to them.
    pub nodes: Vec<Node>,
    /// The rule that sentences derive from.
    pub start: RuleId,
    /// ANTLR's lexer. With one, [`Role::Syntax`] rules match tokens and never characters.
    pub lexer: Option<Lexer>,
    /// For an ANTLR grammar, the alternatives of each left-recursive rule. They shape its trees and not its language.
    pub fixities: Option<BTreeMap<RuleId, Vec<Fixity>>>,
    /// The files that spans point into.
    pub sources: Vec<Source>,
}

/// A named expression.
#[derive(Clone, Debug)]
pub struct Rule {
    /// The name, without angle brackets.
    pub name: String,
    /// What the rule derives.
    pub body: ExprId,
    /// The name where the rule is defined or, if it is undefined, first used.
    pub span: Span,
    /// What the rule is for.
    pub role: Role,
    /// Where the rule comes from.
    pub origin: Origin,
}

/// What a rule is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// An ordinary rule.
    Syntax,
    /// A rule that spells a token or a fragment of one. It matches characters and may be recursive.
    Lexical,
}

/// Where a rule comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The grammar's own text.
    Written,
    /// A file that the grammar imports.
    Imported,
    /// The notation: an ABNF core rule, or the lexer rule that a literal implies.
    Implied,
    /// Nowhere. The body is [`Expr::Nothing`].
    Undefined,
}

/// An expression and where it is written.
#[derive(Clone, Debug)]
pub struct Node {
    /// The expression.
    pub expr: Expr,
    /// Its text.
    pub span: Span,
}

/// One step of a rule's right-hand side.
#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    /// Matches no text at all: an undefined rule, or an empty set. A choice that needs it is left out.
    Nothing,
    /// A description in words, which matches no text either.
    Prose,
    /// A terminal of one or more characters.
    Text {
        /// Its bytes or code points.
        chars: Vec<u32>,
        /// Whether ASCII letters match in either case.
        any_case: bool,
    },
    /// Any one character of a set, which lies within the alphabet and is not empty.
    Class(CharSet),
    /// Whatever a rule derives.
    Rule(RuleId),
    /// The items in order. With none, the empty text.
    Sequence(Vec<ExprId>),
    /// One of two or more alternatives.
    Choice(Vec<Alternative>),
    /// An option or a repetition.
    Repeat {
        /// What is repeated.
        item: ExprId,
        /// The fewest times.
        min: u32,
        /// The most times, not below `min`, or `None` for any number.
        max: Option<u32>,
        /// False for ANTLR's `*?`, `+?` and `??`, which changes the language only in lexical rules.
        greedy: bool,
    },
    /// What `base` matches and `excluded` does not. Readers turn a difference of character sets into a class.
    Except {
        /// What must match.
        base: ExprId,
        /// What must not match the same text.
        excluded: ExprId,
    },
    /// Any one token of these types, sorted: one for a name or literal, several for `~` and `.`.
    Tokens(Vec<TokenId>),
    /// ANTLR's `EOF`, in a parser or a lexer rule: matches nothing, and only at the end of the input.
    End,
    /// A number, or a part that depends on other parts.
    Field(Field),
}

/// One way to make a choice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Alternative {
    /// What it derives.
    pub expr: ExprId,
    /// How often to choose it relative to the others, if the grammar says. Positive; the others count as 1.
    pub weight: Option<f64>,
}

/// Equal for terminals that match the same, and for mentions of one rule.
#[derive(PartialEq, Eq, Hash)]
pub(crate) enum Symbol<'a> {
    /// Each character in its upper case if it has two, and whether any has.
    Text(Vec<u32>, bool),
    Class(&'a CharSet),
    Tokens(&'a [TokenId]),
    Field(&'a Field),
    Rule(RuleId),
}

impl Expr {
    /// Whether this is a string, a class, a field or a token.
    pub fn is_terminal(&self) -> bool {
        matches!(self, Expr::Text { .. } | Expr::Class(_) | Expr::Tokens(_) | Expr::Field(_))
    }

    /// Whether this is a terminal or names a rule.
    pub fn is_symbol(&self) -> bool {
        self.is_terminal() || matches!(self, Expr::Rule(_))
    }

    pub(crate) fn symbol(&self) -> Option<Symbol<'_>> {
        Some(match self {
            Expr::Text { chars, any_case } => Symbol::Text(
                chars.iter().map(|&c| c.min(other_case(c, *any_case))).collect(),
                chars.iter().any(|&c| c != other_case(c, *any_case)),
            ),
            Expr::Class(set) => Symbol::Class(set),
            Expr::Tokens(types) => Symbol::Tokens(types),
            Expr::Field(field) => Symbol::Field(field),
            Expr::Rule(rule) => Symbol::Rule(*rule),
            _ => return None,
        })
    }

    /// The expressions directly inside this one.
    pub fn children(&self) -> impl DoubleEndedIterator<Item = ExprId> + '_ {
        let (items, alternatives, pair): (&[ExprId], &[Alternative], _) = match self {
            Expr::Sequence(items) => (items, &[], [None, None]),
            Expr::Choice(alternatives) => (&[], alternatives, [None, None]),
            Expr::Repeat { item, .. } => (&[], &[], [Some(*item), None]),
            Expr::Except { base, excluded } => (&[], &[], [Some(*base), Some(*excluded)]),
            _ => (&[], &[], [None, None]),
        };
        let alternatives = alternatives.iter().map(|alternative| alternative.expr);
        items.iter().copied().chain(alternatives).chain(pair.into_iter().flatten())
    }
}

impl Grammar {
    /// The expression with this number.
    pub fn expr(&self, id: ExprId) -> &Expr {
        &self.nodes[id.index()].expr
    }

    /// The rule with this number.
    pub fn rule(&self, id: RuleId) -> &Rule {
        &self.rules[id.index()]
    }

    /// The number of every rule.
    pub fn rule_ids(&self) -> impl DoubleEndedIterator<Item = RuleId> + use<> {
        (0..self.rules.len() as u32).map(RuleId)
    }

    /// An expression and all inside it, parents first and left to right, without entering other rules.
    pub fn walk(&self, root: ExprId) -> impl Iterator<Item = ExprId> + '_ {
        let mut pending = vec![root];
        std::iter::from_fn(move || {
            let id = pending.pop()?;
            pending.extend(self.expr(id).children().rev());
            Some(id)
        })
    }

    /// The text that a span covers.
    pub fn text(&self, span: Span) -> &str {
        &self.sources[span.source as usize].text[span.range()]
    }

    /// The file, line and column where a span starts.
    pub fn place(&self, span: Span) -> Place {
        self.sources[span.source as usize].place(span)
    }
}
