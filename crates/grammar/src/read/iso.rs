//! ISO 14977 EBNF, and Wirth's older form of it, which has no commas and ends a rule with a full stop.

use rustc_hash::FxHashMap;

use super::cursor::{Cursor, closing_quotes, is_space, is_word, tidy_name};
use super::fault::Result;
use super::habits::{Backslash, has_character_range, uses_escapes};
use super::token::{Bracket, Definition, Prefix, Token};
use crate::model::{Expr, Span};

pub(super) struct Scanned {
    pub definitions: Vec<Definition>,
    /// Whether every rule has its `;` or `.`.
    pub terminated: bool,
    /// The commas between items.
    pub commas: Vec<Span>,
    /// A backslash that could be read either way, with the reading taken.
    backslash: Option<(&'static str, Span)>,
}

impl Scanned {
    /// How often one item follows another without a comma.
    pub fn missing_commas(&self) -> usize {
        let is_atom = |token: &Token| matches!(token, Token::Leaf(_) | Token::Class(_) | Token::Name(_));
        let joints = self.definitions.iter().flat_map(|definition| definition.body.windows(2)).filter(|pair| {
            (is_atom(&pair[0].0) || matches!(pair[0].0, Token::Close(_) | Token::After { .. }))
                && (is_atom(&pair[1].0) || matches!(pair[1].0, Token::Open(_) | Token::Before(_)))
        });
        joints.count().saturating_sub(self.commas.len())
    }

    /// The readings that were taken where the file leaves a doubt.
    pub fn notes(&self) -> impl Iterator<Item = (&'static str, Span)> + use<> {
        let comma = self.commas.first().filter(|_| self.missing_commas() > 0);
        let note = "reading commas as separators, though some items have none between them (quote one that is text)";
        self.backslash.into_iter().chain(comma.map(|&span| (note, span)))
    }

    /// Each quoted terminal that has a backslash, with what that looks like.
    fn backslashes<'a>(&'a self, text: &'a str) -> impl Iterator<Item = (Backslash, Span)> + 'a {
        let tokens = self.definitions.iter().flat_map(|definition| &definition.body);
        tokens.filter_map(|(token, span)| {
            let quoted = &text[span.range()];
            (matches!(token, Token::Leaf(Expr::Text { .. })) && quoted.contains('\\') && !quoted.starts_with('`'))
                .then(|| (Backslash::of(quoted), *span))
        })
    }
}

/// The standard has no escapes, yet people write `"\n"`. So a file with its commas has them, unless it cannot be read
/// that way, or some terminal's backslash is plainly text and none is plainly an escape.
pub(super) fn scan(cursor: Cursor) -> Result<Scanned> {
    if !cursor.text.contains('\\') || !uses_escapes(cursor.text) {
        return scan_with(cursor, false);
    }
    let mut escaped = scan_with(cursor, true);
    if let Ok(file) = &mut escaped {
        if file.commas.is_empty() {
            return escaped;
        }
        let doubt = file.backslashes(cursor.text).find(|(look, _)| *look != Backslash::Escape);
        file.backslash = doubt.map(|(_, span)| (r"reading `\n` and the like as escapes (`\\` is a backslash)", span));
        let has = |wanted| file.backslashes(cursor.text).any(|(look, _)| look == wanted);
        if has(Backslash::Escape) || !has(Backslash::Text) {
            return escaped;
        }
    }
    match scan_with(cursor, false) {
        Ok(plain) if !plain.commas.is_empty() => {
            let first = plain.backslashes(cursor.text).next();
            let backslash = first.map(|(_, span)| ("reading backslashes as text, as ISO 14977 does", span));
            Ok(Scanned { backslash, ..plain })
        }
        _ => escaped,
    }
}

fn scan_with(mut cursor: Cursor, escapes: bool) -> Result<Scanned> {
    let mut scanned = Scanned { definitions: Vec::new(), terminated: true, commas: Vec::new(), backslash: None };
    let mut open = false;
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
            scanned.commas.push(cursor.span(start));
        } else if !cursor.rest().starts_with("..") && cursor.eat_any(&[";", "."]).is_some() {
            open = false;
        } else if let Some(definition) = scanned.definitions.last_mut() {
            let (token, span) = (token(&mut cursor, escapes)?, cursor.span(start));
            let subtracts_nothing = matches!(token, Token::Minus) && ends_term(cursor)?;
            definition.body.push((token, span));
            definition.body.extend(subtracts_nothing.then(|| (Token::literal(""), span)));
        }
    }
    scanned.terminated &= !open;
    resolve_names(&mut scanned.definitions, cursor.text, !scanned.commas.is_empty());
    Ok(scanned)
}

/// Whether no item comes next, as after the minus sign of `{x}-`, which so subtracts the empty text.
fn ends_term(mut cursor: Cursor) -> Result<bool> {
    Ok(!skip_gap(&mut cursor)?
        || cursor.rest().starts_with([',', ';', '.', '|', '/', '!', ')', ']', '}', ':'])
        || head(&mut cursor, true).is_some())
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

/// A word. A hyphen between letters is part of it until [`resolve_names`] knows better.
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
    let span = Span { end: (cursor.at + name.len()) as u32, ..next.span(cursor.at) };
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
        '?' if !glued && cursor.skip_comment("?", "?")? => Ok(Token::Leaf(Expr::Prose)),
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
            Some(token) => {
                cursor.bump();
                Ok(token)
            }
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

/// Settles what depends on the rules that there are: which words make one name, and which hyphens subtract.
fn resolve_names(definitions: &mut [Definition], text: &str, commas: bool) {
    // Spaces in a name do not count, so each rule goes by its first spelling.
    let key = |name: &str| name.split_whitespace().collect::<String>();
    let mut spellings: FxHashMap<String, String> = FxHashMap::default();
    for definition in definitions.iter_mut() {
        definition.name = spellings.entry(key(&definition.name)).or_insert_with(|| definition.name.clone()).clone();
    }
    let rule = |name: &str| spellings.get(&key(name));
    let difference = |name: &str| {
        let (base, excluded) = name.split_once('-')?;
        Some(vec![Token::Name(rule(base)?.clone()), Token::Minus, Token::Name(rule(excluded)?.clone())])
    };
    let term = |name: &str| rule(name).map(|rule| vec![Token::Name(rule.clone())]).or_else(|| difference(name));
    for definition in definitions {
        let body = std::mem::take(&mut definition.body);
        let runs = body.chunk_by(|(first, before), (second, after)| {
            matches!((first, second), (Token::Name(_), Token::Name(_)))
                && text[before.end as usize..after.start as usize].trim().is_empty()
        });
        for run in runs {
            let span = run[0].1.to(run[run.len() - 1].1);
            let mut add =
                |tokens: Vec<Token>, span| definition.body.extend(tokens.into_iter().map(|token| (token, span)));
            let written = &text[span.range()];
            match &run[0].0 {
                Token::Class(_) if let Some(inside) = term(&written[1..written.len() - 1]) => {
                    add(
                        [vec![Token::Open(Bracket::Option)], inside, vec![Token::Close(Bracket::Option)]].concat(),
                        span,
                    );
                }
                Token::Name(_) => {
                    let name = tidy_name(written);
                    let are_rules = name.split(' ').all(|word| rule(word).is_some());
                    // Without commas, `a b` is two rules even where `ab` is one.
                    let is_list = are_rules && !commas && rule(&name) != Some(&name);
                    match term(&name).filter(|_| !is_list) {
                        Some(tokens) => add(tokens, span),
                        None if commas && !are_rules => add(vec![Token::Name(name)], span),
                        None => run.iter().for_each(|(word, span)| {
                            add(term(&text[span.range()]).unwrap_or_else(|| vec![word.clone()]), *span)
                        }),
                    }
                }
                token => add(vec![token.clone()], span),
            }
        }
    }
}
