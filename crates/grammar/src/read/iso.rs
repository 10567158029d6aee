//! ISO 14977 EBNF, and Wirth's older form of it, which has no commas and ends a rule with a full stop.

use rustc_hash::FxHashSet;

use super::cursor::{Cursor, Result, closing_quotes, has_character_range, is_space, is_word, tidy_name, uses_escapes};
use super::token::{Bracket, Definition, Prefix, Token};
use crate::model::Expr;

pub(super) struct Scanned {
    pub definitions: Vec<Definition>,
    /// Whether every rule has its `;` or `.`.
    pub terminated: bool,
}

pub(super) fn scan(mut cursor: Cursor) -> Result<Scanned> {
    let escapes = uses_escapes(cursor.text);
    let mut scanned = Scanned { definitions: Vec::new(), terminated: true };
    let (mut open, mut commas) = (false, false);
    while skip_gap(&mut cursor)? {
        let start = cursor.at;
        if let Some(definition) = head(&mut cursor, open) {
            scanned.terminated &= !open;
            scanned.definitions.push(definition);
            open = true;
        } else if !open {
            cursor.skip_line();
            return cursor.fault(start, "expected a rule, such as `name = ... ;`");
        } else if cursor.eat(",") {
            commas = true;
        } else if !cursor.rest().starts_with("..") && cursor.eat_any(&[";", "."]).is_some() {
            open = false;
        } else if let Some(definition) = scanned.definitions.last_mut() {
            let token = token(&mut cursor, escapes)?;
            definition.body.push((token, cursor.span(start)));
        }
    }
    scanned.terminated &= !open;
    join_words(&mut scanned.definitions, cursor.text, commas);
    Ok(scanned)
}

/// Skips white space and comments, which nest. Returns whether anything follows.
fn skip_gap(cursor: &mut Cursor) -> Result<bool> {
    loop {
        cursor.skip_space();
        let start = cursor.at;
        if cursor.eat("(*") {
            let mut depth = 1;
            while depth > 0 {
                match cursor.eat_any(&["(*", "*)"]) {
                    Some(mark) => depth += if mark == "(*" { 1 } else { -1 },
                    None if cursor.bump().is_some() => {}
                    None => return cursor.fault(start, "this comment has no closing `*)`"),
                }
            }
        } else if cursor.eat_any(&["//", "#"]).is_some() {
            cursor.skip_line();
        } else if !cursor.skip_comment("/*", "*/")? {
            return Ok(cursor.peek().is_some());
        }
    }
}

/// A word. A hyphen between letters is part of it until [`join_words`] knows better.
fn word(cursor: &mut Cursor) {
    cursor.take_while(is_word);
    while cursor.rest().strip_prefix('-').is_some_and(|rest| rest.starts_with(is_word)) {
        cursor.bump();
        cursor.take_while(is_word);
    }
}

fn head(cursor: &mut Cursor, in_rule: bool) -> Option<Definition> {
    if in_rule && !cursor.starts_line() {
        return None;
    }
    let mut next = *cursor;
    let name = next.take_while(|c| is_word(c) || c == '-' || (is_space(c) && c != '\n')).trim_end();
    let span = crate::model::Span { end: (cursor.at + name.len()) as u32, ..next.span(cursor.at) };
    skip_gap(&mut next).ok()?;
    next.eat_any(&["=", "::=", ":=", ":"]).filter(|_| !name.is_empty() && !next.rest().starts_with(')'))?;
    *cursor = next;
    Some(Definition::new(tidy_name(name), span))
}

fn token(cursor: &mut Cursor, escapes: bool) -> Result<Token> {
    let start = cursor.at;
    let glued = cursor.previous().is_some_and(|c| is_word(c) || ")]}\"'".contains(c));
    if let Some(mark) = cursor.eat_any(&["(/", "/)", "(:", ":)", "...", "..", "…", "-", "/", "!"]) {
        return Ok(match mark {
            "(/" => Token::Open(Bracket::Option),
            "/)" => Token::Close(Bracket::Option),
            "(:" => Token::Open(Bracket::Repeat),
            ":)" => Token::Close(Bracket::Repeat),
            "-" => Token::Minus,
            "/" | "!" => Token::Bar,
            _ => Token::Ellipsis,
        });
    }
    match cursor.peek().unwrap_or_default() {
        c if closing_quotes(c).is_some() => match cursor.quoted(escapes) {
            Some(chars) => Ok(Token::text(chars, false)),
            None => cursor.fault(start, "this string does not end on its line"),
        },
        '`' if cursor.skip_comment("`", "`")? => Ok(Token::literal(&cursor.text[start + 1..cursor.at - 1])),
        '?' if !glued && cursor.skip_comment("?", "?")? => Ok(Token::Leaf(Expr::Nothing)),
        '[' if is_class(cursor.ahead()) => cursor.class(escapes).map(Token::Class),
        c if is_word(c) => {
            let mut next = *cursor;
            let count = next.number(10)?;
            next.skip_space();
            if let Some(count) = count.filter(|_| next.eat("*")) {
                *cursor = next;
                return Ok(Token::Before(Prefix::Repeat(count, Some(count))));
            }
            word(cursor);
            Ok(Token::Name(cursor.text[start..cursor.at].to_owned()))
        }
        c => match Token::operator(c) {
            Some(token) => Ok(cursor.bump().map_or(Token::Bar, |_| token)),
            None => cursor.unexpected("ISO EBNF"),
        },
    }
}

/// `[a-z0-9_]`, which the standard lacks and people write. An option such as `[sign-part]` has longer words.
fn is_class(ahead: &str) -> bool {
    let inside = ahead[1..].split(']').next().unwrap_or_default();
    let starts_with_range = inside.trim_start_matches(['^', '_']).chars().nth(1) == Some('-');
    starts_with_range && has_character_range(inside) && !inside.contains([' ', '"', '\''])
}

/// Makes one name of words with only white space between them, where the grammar has commas or such a rule.
fn join_words(definitions: &mut [Definition], text: &str, commas: bool) {
    let defined: FxHashSet<String> = definitions.iter().map(|definition| definition.name.clone()).collect();
    for definition in definitions {
        let body = std::mem::take(&mut definition.body);
        let runs = body.chunk_by(|(first, before), (second, after)| {
            matches!((first, second), (Token::Name(_), Token::Name(_)))
                && text[before.end as usize..after.start as usize].trim().is_empty()
        });
        for run in runs {
            let span = run[0].1.to(run[run.len() - 1].1);
            if !matches!(run[0].0, Token::Name(_)) {
                definition.body.extend_from_slice(run);
                continue;
            }
            let name = tidy_name(&text[span.range()]);
            let difference = name.split_once('-').filter(|&(a, b)| defined.contains(a) && defined.contains(b));
            if defined.contains(&name) {
                definition.body.push((Token::Name(name), span));
            } else if let Some((base, excluded)) = difference {
                let tokens = [Token::Name(base.to_owned()), Token::Minus, Token::Name(excluded.to_owned())];
                definition.body.extend(tokens.map(|token| (token, span)));
            } else if commas && !name.split(' ').all(|word| defined.contains(word)) {
                definition.body.push((Token::Name(name), span));
            } else {
                definition.body.extend_from_slice(run);
            }
        }
    }
}
