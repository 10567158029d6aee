//! BNF as it is taught and typed, and W3C's EBNF, which is BNF with bare names.
//!
//! No standard says what is text in a file with bare terminals. So the file is cut into [`pieces`], and then
//! [`meaning`] weighs how they are spaced and quoted.

mod fields;
mod meaning;
mod pieces;
mod terminals;

pub(super) use pieces::{Head, head};
pub(super) use terminals::add_lexer;

use super::ReadOptions;
use super::builder::Builder;
use super::cursor::Cursor;
use super::fault::Result;
use super::habits::uses_escapes;
use super::token::{Definition, Token};
use crate::diagnostic::{Diagnostic, Severity};
use crate::model::{Expr, Origin, Role, Span};
use meaning::Reading;
use pieces::{File, Kind, Piece, RawRule, Style};

/// A file whose style is known.
pub(super) struct Surveyed<'a> {
    cursor: Cursor<'a>,
    style: Style,
    /// The files that it imports.
    pub imports: Vec<(String, Span)>,
}

/// The start of the first rule that is not in a comment.
pub(super) fn first_head(mut cursor: Cursor<'_>) -> Option<Head<'_>> {
    let mut weak = None;
    while cursor.peek().is_some() {
        cursor.skip_space();
        if cursor.skip_comment("/*", "*/").ok()? || cursor.skip_comment("(*", "*)").ok()? {
            continue;
        }
        match head(&mut cursor) {
            // A title may hold a colon too.
            Some(head) if head.definer == ":" && !head.angled => weak = weak.or(Some(head)),
            Some(head) => return Some(head),
            None => {}
        }
        cursor.skip_line();
    }
    weak
}

pub(super) fn survey(cursor: Cursor<'_>) -> Result<Surveyed<'_>> {
    let (angled, definer) = first_head(cursor).map_or((true, "::="), |head| (head.angled, head.definer));
    let is_standard = !angled && cursor.text.contains("#x");
    let mut style = Style { angled, definer, escapes: !is_standard && uses_escapes(cursor.text), ..Style::default() };
    let File { rules, imports, .. } = pieces::cut(cursor, &style, None)?;
    let is_quoted = |rule: &RawRule| {
        rule.pieces.iter().enumerate().any(|(at, piece)| match piece.kind {
            Kind::Quoted(_) => !angled || !is_within_text(&rule.pieces[..=at]),
            Kind::Token(Token::Leaf(Expr::Field(_))) => true,
            Kind::Token(Token::Weight(_)) => false,
            Kind::Token(_) => !angled,
            _ => false,
        })
    };
    let has_bare_text =
        |rule: &RawRule| rule.pieces.iter().any(|piece| matches!(piece.kind, Kind::Word) || piece.is("=,;:/!"));
    style.quoted =
        rules.iter().any(is_quoted) || (!imports.is_empty() && !rules.iter().any(|rule| angled && has_bare_text(rule)));
    style.defined = rules.into_iter().map(|rule| rule.name).collect();
    Ok(Surveyed { cursor, style, imports })
}

/// Whether the last piece is part of bare text, as the string in `print("x")` is.
fn is_within_text(pieces: &[Piece]) -> bool {
    let touching = pieces.windows(2).rev().take(2).take_while(|pair| pair[1].glued && !pair[0].is("|"));
    touching.map(|pair| &pair[0].kind).any(|kind| matches!(kind, Kind::Word))
}

impl Surveyed<'_> {
    /// Whether the file is W3C's EBNF, whose characters are always code points.
    pub fn is_w3c(&self) -> bool {
        !self.style.angled
    }

    /// Whether the file quotes its terminals and yet has a comma outside them, which BNF has no use for.
    pub fn has_stray_comma(&self) -> Result<bool> {
        let rules = pieces::cut(self.cursor, &self.style, None)?.rules;
        Ok(self.style.quoted && rules.iter().flat_map(|rule| &rule.pieces).any(|piece| piece.is(",")))
    }

    pub fn define(&self, builder: &mut Builder, options: &ReadOptions, origin: Origin) -> Result<()> {
        let File { mut rules, preamble, .. } = pieces::cut(self.cursor, &self.style, Some(builder))?;
        if let Some(span) = preamble.filter(|_| !rules.is_empty()) {
            builder.note(Diagnostic::new(Severity::Warning, "ignoring the text before the first rule"), span);
        }
        drop_terminators(&mut rules, self.style.quoted);
        let mut reading = Reading::new(self.cursor.text, &self.style, &rules, options);
        for (note, span) in reading.signs(&rules).into_iter().filter(|_| options.brackets.is_none()) {
            builder.note(Diagnostic::new(Severity::Note, note), span);
        }
        for RawRule { name, span, pieces, lexical } in rules {
            let role = if lexical || name == pieces::PASS { Role::Lexical } else { Role::Syntax };
            let definition = Definition { name, span, body: reading.tokens(&pieces)?, extends: false };
            builder.define(definition, role, origin)?;
        }
        if let Some(summary) = reading.summary().filter(|_| options.brackets.is_none()) {
            builder.notes.push(Diagnostic::new(Severity::Note, summary));
        }
        Ok(())
    }
}

/// Drops the `;` or `.` that ends every rule or, where terminals are quoted, the `;` that ends any.
fn drop_terminators(rules: &mut [RawRule], quoted: bool) {
    let ends_with =
        |rule: &RawRule, mark| matches!(&rule.pieces[..], [.., before, last] if last.is(mark) && !before.is("|"));
    for mark in [";", "."] {
        let all = rules.iter().all(|rule| ends_with(rule, mark)) && (quoted || rules.len() > 1);
        for rule in rules.iter_mut().filter(|rule| all || (quoted && mark == ";" && ends_with(rule, mark))) {
            rule.pieces.pop();
        }
    }
}
