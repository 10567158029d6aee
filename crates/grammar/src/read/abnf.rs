//! ABNF: RFC 5234, the case-sensitive strings of RFC 7405, and the `#` lists of RFC 9110.

use super::builder::Builder;
use super::class::Class;
use super::cursor::{Cursor, closing_quotes};
use super::fault::Result;
use super::token::{Definition, Prefix, Token};
use crate::model::{Expr, Origin, Role};

/// RFC 5234's core rules. Each comes before those that it uses.
const CORE_RULES: &str = r#"
LWSP = *([CRLF] WSP)
WSP = SP / HTAB
CRLF = CR LF
HEXDIG = DIGIT / "A" / "B" / "C" / "D" / "E" / "F"
ALPHA = %x41-5A / %x61-7A
BIT = "0" / "1"
CHAR = %x01-7F
CR = %x0D
CTL = %x00-1F / %x7F
DIGIT = %x30-39
DQUOTE = %x22
HTAB = %x09
LF = %x0A
OCTET = %x00-FF
SP = %x20
VCHAR = %x21-7E
"#;

/// Defines the core rules that the grammar uses and leaves undefined, or defines only in prose.
pub(super) fn add_core_rules(builder: &mut Builder) -> Result<()> {
    let source = builder.add_source("ABNF core rules".as_ref(), CORE_RULES);
    if builder.evidence[..source as usize].iter().all(|file| file.wide.is_some()) {
        builder.evidence[source as usize].wide = builder.evidence[0].wide;
    }
    for definition in scan(Cursor::new(CORE_RULES, source))? {
        if builder.find(&definition.name).is_some() {
            builder.define(definition, Role::Syntax, Origin::Implied)?;
        }
    }
    Ok(())
}

pub(super) fn scan(mut cursor: Cursor) -> Result<Vec<Definition>> {
    let mut definitions: Vec<Definition> = Vec::new();
    loop {
        cursor.skip_space();
        let start = cursor.at;
        if cursor.peek().is_none() {
            return Ok(definitions);
        } else if cursor.eat(";") || (cursor.starts_line() && is_page_margin(cursor.ahead())) {
            cursor.skip_line();
        } else if let Some(definition) = head(&mut cursor) {
            definitions.push(definition);
        } else if let Some(definition) = definitions.last_mut() {
            let token = token(&mut cursor)?;
            definition.body.push((token, cursor.span(start)));
        } else {
            cursor.skip_line();
            return cursor.fault(start, "expected a rule, such as `name = ...`; an ABNF comment starts with `;`");
        }
    }
}

/// The header or footer of an RFC's page, which gets copied along with a long grammar.
fn is_page_margin(line: &str) -> bool {
    let is_number = |word: &str| !word.is_empty() && word.bytes().all(|c| c.is_ascii_digit());
    let ends_in_year = line.split_whitespace().next_back().is_some_and(|word| word.len() == 4 && is_number(word));
    let number = line.strip_prefix("RFC ").and_then(|rest| rest.split_once("  "));
    let is_header = ends_in_year && number.is_some_and(|(number, _)| is_number(number));
    is_header || (line.contains("  [Page ") && line.trim_end().ends_with(']'))
}

fn name<'a>(cursor: &mut Cursor<'a>) -> &'a str {
    cursor.take_while(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
}

fn head(cursor: &mut Cursor) -> Option<Definition> {
    if !cursor.starts_line() || !cursor.peek()?.is_ascii_alphabetic() {
        return None;
    }
    let mut next = *cursor;
    let mut definition = Definition::new(name(&mut next), next.span(cursor.at));
    next.skip_space();
    definition.extends = next.eat_any(&["=/", "=", ":="])? == "=/";
    *cursor = next;
    Some(definition)
}

fn token(cursor: &mut Cursor) -> Result<Token> {
    let start = cursor.at;
    match cursor.peek().unwrap_or_default() {
        c if c.is_ascii_alphabetic() => Ok(Token::Name(name(cursor).to_owned())),
        '"' | '“' | '”' => string(cursor, true),
        // Not in the RFCs, but common for case-sensitive text.
        c if closing_quotes(c).is_some() => string(cursor, false),
        '0'..='9' | '*' | '#' => {
            let min = cursor.number(10)?;
            let operator = cursor.eat_any(&["*", "#"]);
            let max = if operator.is_some() { cursor.number(10)? } else { min };
            let prefix = if operator == Some("#") { Prefix::List } else { Prefix::Repeat };
            Ok(Token::Before(prefix(min.unwrap_or(0), max)))
        }
        '%' => {
            cursor.bump();
            match cursor.bump().map(|c| c.to_ascii_lowercase()) {
                Some('s') => string(cursor, false),
                Some('i') => string(cursor, true),
                Some('x') => numbers(cursor, 16),
                Some('d') => numbers(cursor, 10),
                Some('b') => numbers(cursor, 2),
                _ => cursor.fault(start, "expected `%x`, `%d`, `%b`, `%s` or `%i`"),
            }
        }
        '<' if cursor.skip_comment("<", ">").is_ok() => Ok(Token::Leaf(Expr::Prose)),
        '<' => cursor.fault(start, "this prose has no closing `>`"),
        '/' if cursor.eat("/") => Ok(Token::Bar),
        c => match Token::operator(c).filter(|_| "|()[]".contains(c)) {
            Some(token) => {
                cursor.bump();
                Ok(token)
            }
            None => cursor.unexpected("ABNF"),
        },
    }
}

fn string(cursor: &mut Cursor, any_case: bool) -> Result<Token> {
    match cursor.quoted(false) {
        Some(chars) => Ok(Token::text(chars, any_case)),
        None => cursor.fault(cursor.at, "expected a string that ends on its line"),
    }
}

fn numbers(cursor: &mut Cursor, radix: u32) -> Result<Token> {
    let start = cursor.at - 2;
    let mut chars = vec![cursor.code(radix)?];
    if cursor.eat_any(&["-", "–"]).is_some() {
        let high = cursor.code(radix)?;
        return Ok(Token::Class(Class::range(chars[0], high, cursor.span(start))?));
    }
    while cursor.eat(".") {
        chars.push(cursor.code(radix)?);
    }
    Ok(Token::text(chars, false))
}
