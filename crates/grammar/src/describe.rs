//! Short descriptions of text and of parts of a grammar, safe to show on a terminal.

use crate::Language;
use crate::model::{CharSet, Expr, ExprId, TokenId};

/// Descriptions are cut after this many characters.
const WIDTH: usize = 60;

fn clip(mut chars: impl Iterator<Item = char>) -> String {
    let mut text: String = chars.by_ref().take(WIDTH).collect();
    text.extend(chars.next().map(|_| '…'));
    text
}

/// Bytes between quotes, with escapes for all that is not printable.
pub(crate) fn quote(bytes: &[u8]) -> String {
    let chars = bytes.utf8_chunks().flat_map(|chunk| {
        let valid = chunk.valid().chars().flat_map(|c| c.escape_debug().skip(usize::from(c == '\'')));
        valid.chain(chunk.invalid().escape_ascii().map(char::from))
    });
    format!("\"{}\"", clip(chars))
}

/// A set of characters, as a regular expression would write it.
pub(crate) fn class(set: &CharSet) -> String {
    let show = |c: u32| match u8::try_from(c) {
        Ok(c @ (b'-' | b']')) => format!("\\{}", char::from(c)),
        Ok(c @ (b'"' | b'\'')) => char::from(c).to_string(),
        Ok(c) => c.escape_ascii().to_string(),
        Err(_) => format!("\\u{{{c:x}}}"),
    };
    let range = |&(low, high): &(u32, u32)| match high - low {
        0 => show(low),
        1 => show(low) + &show(high),
        _ => format!("{}-{}", show(low), show(high)),
    };
    format!("[{}]", clip(set.ranges().iter().take(WIDTH + 1).map(range).collect::<String>().chars()))
}

/// Text from a grammar's file on one line.
fn one_line(text: &str) -> String {
    let words = text.split_whitespace().flat_map(|word| std::iter::once(' ').chain(word.chars())).skip(1);
    clip(words.map(|c| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c }))
}

impl Language {
    pub(crate) fn quote_chars(&self, chars: &[u32]) -> String {
        let mut bytes = Vec::new();
        chars.iter().take(WIDTH + 1).for_each(|&c| self.encode(c, &mut bytes));
        quote(&bytes)
    }

    pub(crate) fn token_name(&self, kind: TokenId) -> String {
        self.grammar.lexer.as_ref().map_or_else(String::new, |lexer| one_line(&lexer.tokens[kind.index()].name))
    }

    /// The name of the rule in which an expression is written.
    pub(crate) fn describe_owner(&self, id: ExprId) -> String {
        one_line(self.rule_name(id))
    }

    /// An expression: a terminal by what it matches, a rule by its name, and any other as it is written.
    pub(crate) fn describe(&self, id: ExprId) -> String {
        match self.expr(id) {
            Expr::Text { chars, .. } => self.quote_chars(chars),
            Expr::Class(set) => class(set),
            Expr::Rule(rule) => one_line(&self.grammar.rule(*rule).name),
            Expr::Tokens(types) if types.len() == 1 => self.token_name(types[0]),
            Expr::Sequence(items) if items.is_empty() => "the empty text".to_owned(),
            _ => one_line(self.grammar.text(self.grammar.nodes[id.index()].span)),
        }
    }
}
