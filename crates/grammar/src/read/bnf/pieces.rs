//! Cuts BNF into names, words, strings and symbols, without yet deciding which symbols are operators.

use rustc_hash::FxHashSet;

use super::fields;
use crate::model::Span;
use crate::read::builder::Builder;
use crate::read::cursor::{Cursor, closing_quotes, is_space, is_word, tidy_name};
use crate::read::fault::Result;
use crate::read::habits::has_character_range;
use crate::read::token::Token;

/// What may stand between a rule's name and its body, the longer before its prefixes.
pub(in crate::read) const DEFINERS: [&str; 12] =
    ["::==", "::=", "∷=", "⩴", ":==", ":=", "-->", "->", "→", "⟶", "=", ":"];

#[derive(Clone, Debug)]
pub(super) enum Kind {
    /// A name in angle brackets.
    Name(String),
    Word,
    Symbol(char),
    Quoted(Vec<u32>),
    /// Something that can be read in only one way.
    Token(Token),
}

#[derive(Clone, Debug)]
pub(super) struct Piece {
    pub kind: Kind,
    pub span: Span,
    /// Whether it follows the piece before without a space.
    pub glued: bool,
}

impl Piece {
    pub fn is(&self, symbols: &str) -> bool {
        matches!(self.kind, Kind::Symbol(c) if symbols.contains(c))
    }
}

pub(super) struct RawRule {
    pub name: String,
    pub span: Span,
    pub pieces: Vec<Piece>,
    /// Whether it comes after `@terminals`.
    pub lexical: bool,
}

/// How a file is written. The first pass over it finds out what the second needs.
#[derive(Default)]
pub(super) struct Style {
    pub angled: bool,
    pub definer: &'static str,
    pub escapes: bool,
    pub quoted: bool,
    pub defined: FxHashSet<String>,
}

#[derive(Default)]
pub(super) struct File {
    pub rules: Vec<RawRule>,
    pub imports: Vec<(String, Span)>,
    /// The first text before the first rule.
    pub preamble: Option<Span>,
}

/// The name of the rule that W3C's `@pass` defines.
pub(in crate::read) const PASS: &str = "@pass";

/// The start of a rule: an optional number, a name and a definer.
pub(in crate::read) struct Head<'a> {
    pub name: &'a str,
    pub span: Span,
    pub angled: bool,
    pub definer: &'static str,
}

pub(in crate::read) fn head<'a>(cursor: &mut Cursor<'a>) -> Option<Head<'a>> {
    let mut next = *cursor;
    let bracketed = next.eat_any(&["[", "("]).is_some();
    if next.starts_line() || (bracketed && cursor.starts_line()) {
        let numbered = next.take_while(is_word).starts_with(|c: char| c.is_ascii_digit());
        if !(numbered && next.eat_any(&["]", ")", "."]).is_some()) {
            next = *cursor;
        }
        next.skip_space();
    } else {
        next = *cursor;
    }
    let start = next.at;
    let angled = angled_name(&mut next);
    let name = angled.unwrap_or_else(|| word(&mut next, true));
    let span = next.span(start);
    next.skip_space();
    let definer = next.eat_any(&DEFINERS).filter(|_| !name.trim().is_empty())?;
    *cursor = next;
    Some(Head { name, span, angled: angled.is_some(), definer })
}

fn angled_name<'a>(cursor: &mut Cursor<'a>) -> Option<&'a str> {
    let mut next = *cursor;
    next.eat_any(&["<", "⟨", "〈"])?;
    let name = next.take_while(|c| !"<>⟨⟩〈〉|\n\"".contains(c));
    next.eat_any(&[">", "⟩", "〉"]).filter(|_| name.contains(char::is_alphanumeric))?;
    *cursor = next;
    Some(name)
}

/// Letters and digits. A name may also have inner hyphens and dots, and primes at its end.
fn word<'a>(cursor: &mut Cursor<'a>, is_name: bool) -> &'a str {
    let start = cursor.at;
    while !cursor.take_while(is_word).is_empty() && is_name {
        if !cursor.rest().strip_prefix(['-', '–', '.']).is_some_and(|rest| rest.starts_with(is_word)) {
            let primes = cursor.rest().trim_start_matches('\'');
            if primes.chars().next().is_none_or(is_space) && !cursor.text[..start].ends_with('\'') {
                cursor.take_while(|c| c == '\'');
            }
            break;
        }
        cursor.bump();
    }
    &cursor.text[start..cursor.at]
}

/// Fields name rules, so they are read only when there is a `builder` to know them.
pub(super) fn cut(mut cursor: Cursor, style: &Style, mut builder: Option<&mut Builder>) -> Result<File> {
    let mut file = File::default();
    let mut lexical = false;
    loop {
        let glued = cursor.skip_space().is_empty();
        let start = cursor.at;
        if cursor.peek().is_none() {
            return Ok(file);
        }
        let last = file.rules.last().and_then(|rule| rule.pieces.last());
        let opens_alternative = last.is_none_or(|piece| piece.is("|"));
        if skip_comment(&mut cursor, style, glued, opens_alternative)? {
            continue;
        }
        let mut next = cursor;
        let starts_rule = |head: &Head| {
            head.angled == style.angled
                && (head.definer == "::=" || (head.definer == style.definer && cursor.starts_line()))
        };
        // Looking for a bare name at each piece would read a long hyphenated word again and again.
        let may_start_rule = !style.angled || cursor.starts_line() || cursor.rest().starts_with(['<', '⟨', '〈']);
        if may_start_rule && let Some(head) = head(&mut next).filter(starts_rule) {
            file.rules.push(RawRule { name: tidy_name(head.name), span: head.span, pieces: Vec::new(), lexical });
            cursor = next;
        } else if cursor.starts_line()
            && let Some(directive) = cursor.eat_any(&["@terminals", "@import", PASS])
        {
            match directive {
                "@terminals" => lexical = true,
                "@import" => file.imports.push(import(&mut cursor)?),
                _ => file.rules.push(RawRule {
                    name: PASS.into(),
                    span: cursor.span(start),
                    pieces: Vec::new(),
                    lexical,
                }),
            }
        } else if let Some(rule) = file.rules.last_mut() {
            let kind = match fields::extension(&mut cursor, builder.as_deref_mut())? {
                Some(token) => Kind::Token(token),
                None => piece(&mut cursor, style, rule.pieces.last().filter(|_| glued), opens_alternative)?,
            };
            rule.pieces.push(Piece { kind, span: cursor.span(start), glued: glued && !rule.pieces.is_empty() });
        } else {
            cursor.skip_line();
            file.preamble.get_or_insert(cursor.span(start));
        }
    }
}

fn import(cursor: &mut Cursor) -> Result<(String, Span)> {
    cursor.skip_blanks();
    let start = cursor.at;
    match cursor.quoted(false) {
        Some(chars) => Ok((chars.into_iter().filter_map(char::from_u32).collect(), cursor.span(start))),
        None => cursor.fault(start, "expected a file's name in quotes"),
    }
}

/// Where terminals may be bare, a comment's mark may be one too, so it must be followed by what reads as a remark.
fn skip_comment(cursor: &mut Cursor, style: &Style, glued: bool, opens_alternative: bool) -> Result<bool> {
    if !cursor.rest().starts_with(['/', '(', '#', ';', '-', '[', '\\', '%']) || cursor.at_hash_code() {
        return Ok(false);
    }
    let (line, first) = (cursor.ahead(), cursor.starts_line());
    for (open, close) in [("/*", "*/"), ("(*", "*)")] {
        let is_text = |rest: &str| rest.trim_start_matches(' ').starts_with(['|', ')']) || (glued && !style.quoted);
        if line.strip_prefix(open).is_some_and(|rest| first || !is_text(rest)) {
            return cursor.skip_comment(open, close);
        }
    }
    let constraint = line.strip_prefix('[').map(|rest| rest.trim_start().to_ascii_lowercase());
    if constraint.is_some_and(|rest| rest.starts_with("wfc:") || rest.starts_with("vc:")) {
        return cursor.skip_comment("[", "]");
    }
    if line.trim_end() == "\\" && !glued && (style.quoted || cursor.rest()[1..].trim_start().starts_with('|')) {
        return Ok(cursor.eat("\\"));
    }
    let marks: &[&str] = if first { &["#", "//", ";", "--", "%"] } else { &["#", "//", ";"] };
    let Some(remark) = marks.iter().find_map(|mark| line.strip_prefix(mark)) else { return Ok(false) };
    let is_alternative =
        remark.trim_start().starts_with('|') || (!first && opens_alternative && remark.trim().is_empty());
    let is_prose = |word: &&str| word.len() > 1 && word.starts_with(char::is_alphabetic);
    let words = remark.split_whitespace().take_while(|word| !word.starts_with('<')).filter(is_prose).count();
    let is_comment = !is_alternative
        && if line.starts_with(';') && !first {
            !remark.contains("::=")
                && if style.quoted { words > 0 } else { !glued && words > 1 && !remark.contains(['|', '<']) }
        } else {
            first || (!glued && (style.quoted || (words > 0 && remark.starts_with(' ') && !remark.contains('|'))))
        };
    if is_comment {
        cursor.skip_line();
    }
    Ok(is_comment)
}

fn piece(cursor: &mut Cursor, style: &Style, glued_to: Option<&Piece>, opens_alternative: bool) -> Result<Kind> {
    let (start, c) = (cursor.at, cursor.peek().unwrap_or_default());
    let mut next = *cursor;
    if let Some(name) = angled_name(&mut next)
        && (style.angled || style.quoted)
        && (name.trim() == name || style.defined.contains(&tidy_name(name)))
    {
        *cursor = next;
        return Ok(Kind::Name(tidy_name(name)));
    }
    if closing_quotes(c).is_some() {
        let after = cursor.ahead()[c.len_utf8()..].trim_start();
        let is_alone = opens_alternative
            && (after.is_empty()
                || after
                    .strip_prefix('|')
                    .is_some_and(|rest| !rest.trim_start_matches([' ', '|', '=']).starts_with(c)))
            && cursor.rest()[c.len_utf8()..].starts_with(is_space);
        let is_apostrophe =
            matches!(c, '\'' | '’') && style.angled && glued_to.is_some_and(|piece| matches!(piece.kind, Kind::Word));
        if !is_alone && !is_apostrophe {
            match cursor.quoted(style.escapes) {
                Some(chars) => return Ok(Kind::Quoted(chars)),
                None if style.quoted => {
                    cursor.skip_line();
                    return cursor.fault(start, "this string does not end on its line");
                }
                None => {}
            }
        }
    }
    if cursor.at_hash_code() {
        cursor.at += 2;
        return Ok(Kind::Token(Token::text(vec![cursor.code(16)?], false)));
    }
    if c == '[' && is_class(cursor.ahead(), style) {
        return Ok(Kind::Token(Token::Class(cursor.class(style.escapes)?)));
    }
    if c == '{'
        && (glued_to.is_some() || (style.quoted && !opens_alternative))
        && let Some((min, max)) = cursor.braced_counts()?
    {
        return Ok(Kind::Token(Token::times(min, max)));
    }
    if is_word(c) {
        word(cursor, !style.angled);
        return Ok(Kind::Word);
    }
    cursor.bump();
    Ok(Kind::Symbol(c))
}

/// Whether the `[` at the start of `line` opens a character class, and not an option or bare text.
fn is_class(line: &str, style: &Style) -> bool {
    let Some((inside, after)) = line[1..].split_once(']') else {
        return line.starts_with("[#x") || line.starts_with("[^");
    };
    if inside.starts_with("#x") || (inside.starts_with('^') && inside.len() > 1 && !inside.starts_with("^ <")) {
        return true;
    }
    let mut cursor = Cursor::new(&line[1..], 0);
    cursor.take_while(|c| is_space(c) || "([{".contains(c));
    let mut string = cursor;
    let holds_string = string.quoted(style.escapes).is_some_and(|chars| string.at <= inside.len() || chars == [93]);
    let holds_name =
        inside.match_indices(['<', '⟨']).any(|(at, _)| angled_name(&mut Cursor::new(&inside[at..], 0)).is_some());
    if holds_string || holds_name || inside.is_empty() || inside.trim_start().starts_with('@') && inside.contains('(') {
        return false;
    }
    let first = word(&mut cursor, true);
    if !style.angled && style.defined.contains(first) && (first.len() > 1 || !after.starts_with(['*', '+', '?'])) {
        return false;
    }
    let spaced = inside.starts_with(' ') && inside.ends_with(' ') && inside.len() > 1;
    let is_choice = style.angled && inside.contains('|');
    !spaced
        && (has_character_range(inside)
            || (!is_choice && (style.quoted || after.starts_with(['*', '+', '?']) && !style.angled)))
}
