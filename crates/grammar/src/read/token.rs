//! What every notation's scanner turns a rule into.

use super::class::Class;
use super::cursor::NUMERIC;
use super::fault::{Result, fault};
use crate::model::{Expr, Span, other_case};

#[derive(Clone, Debug)]
pub(super) struct Definition {
    pub name: String,
    pub span: Span,
    pub body: Vec<(Token, Span)>,
    /// ABNF's `=/`.
    pub extends: bool,
}

impl Definition {
    pub fn new(name: impl Into<String>, span: Span) -> Self {
        Definition { name: name.into(), span, body: Vec::new(), extends: false }
    }
}

#[derive(Clone, Debug)]
pub(super) enum Token {
    Leaf(Expr),
    Class(Class),
    Name(String),
    Open(Bracket),
    Close(Bracket),
    Bar,
    Before(Prefix),
    After { min: u32, max: Option<u32>, greedy: bool },
    Minus,
    Ellipsis,
    Weight(f64),
}

#[derive(Clone, Debug)]
pub(super) enum Prefix {
    Repeat(u32, Option<u32>),
    /// HTTP's `#`: a repetition with commas between the items.
    List(u32, Option<u32>),
    /// ANTLR's `~`, with everything that it subtracts from.
    Not(Expr),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Bracket {
    Group,
    Option,
    Repeat,
}

impl Token {
    pub fn text(chars: Vec<u32>, any_case: bool) -> Token {
        let has_letter = chars.iter().any(|&c| other_case(c, true) != c);
        let any_case = any_case && has_letter;
        Token::Leaf(if chars.is_empty() { Expr::Sequence(Vec::new()) } else { Expr::Text { chars, any_case } })
    }

    pub fn literal(text: &str) -> Token {
        Token::text(text.chars().map(u32::from).collect(), false)
    }

    pub fn times(min: u32, max: Option<u32>) -> Token {
        Token::After { min, max, greedy: true }
    }

    /// The bracket, bar or postfix operator that a character usually is.
    pub fn operator(c: char) -> Option<Token> {
        Some(match c {
            '(' => Token::Open(Bracket::Group),
            '[' => Token::Open(Bracket::Option),
            '{' => Token::Open(Bracket::Repeat),
            ')' => Token::Close(Bracket::Group),
            ']' => Token::Close(Bracket::Option),
            '}' => Token::Close(Bracket::Repeat),
            '|' => Token::Bar,
            '*' => Token::times(0, None),
            '+' => Token::times(1, None),
            '?' => Token::times(0, Some(1)),
            _ => return None,
        })
    }

    fn character(&self) -> Option<u32> {
        match self {
            Token::Leaf(Expr::Text { chars, .. }) if chars.len() == 1 => Some(chars[0]),
            _ => None,
        }
    }
}

/// Turns `"a" .. "z"`, `"a" - "z"` and `"a" | ... | "z"` into classes. `dashed` gets the first with a minus sign.
pub(super) fn join_ranges(body: Vec<(Token, Span)>, dashed: &mut Option<Span>) -> Result<Vec<(Token, Span)>> {
    let mut joined: Vec<(Token, Span)> = Vec::with_capacity(body.len());
    for (token, span) in body {
        let range = token.character().and_then(|high| match &joined[..] {
            [.., (low, from), (Token::Ellipsis, _)] => Some((2, low.character()?, high, *from)),
            // In `x - "a" - "z"` both are subtracted.
            [.., (Token::Minus, _), _, (Token::Minus, _)] => None,
            [.., (low, from), (Token::Minus, _)] => Some((2, low.character().filter(|&low| low < high)?, high, *from)),
            [.., (low, _), (Token::Bar, _), (Token::Ellipsis, from), (Token::Bar, _)] => {
                Some((2, (low.character()? & !NUMERIC) + 1, high, *from))
            }
            _ => None,
        });
        if let Some((replaced, low, high, from)) = range {
            if matches!(joined.last(), Some((Token::Minus, _))) {
                dashed.get_or_insert(from.to(span));
            }
            joined.truncate(joined.len() - replaced);
            joined.push((Token::Class(Class::range(low, high, from.to(span))?), from.to(span)));
        } else {
            joined.push((token, span));
        }
    }
    match joined.iter().find(|(token, _)| matches!(token, Token::Ellipsis)) {
        Some((_, span)) => fault(*span, "an ellipsis needs a single character on each side; quote it if it is text"),
        None => Ok(joined),
    }
}
