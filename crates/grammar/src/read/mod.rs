//! Reads BNF, W3C and ISO EBNF, ABNF and ANTLR 4 into the one model.
//!
//! A notation's scanner only turns text into [`token`]s. One [`builder`] then assembles the expressions, resolves
//! names and settles the alphabet for all of them.

mod abnf;
mod alphabet;
mod antlr;
mod assemble;
mod bnf;
mod builder;
mod class;
mod cursor;
mod fault;
mod habits;
mod iso;
mod notation;
mod start;
mod token;

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::str::FromStr;

use crate::diagnostic::{Diagnostic, Severity};
use crate::model::{Alphabet, Expr, Grammar, Origin, Role, Span};
use builder::Builder;
use cursor::Cursor;
use fault::{Fault, fault};
use notation::notation;

/// The largest grammar file.
const MAX_FILE_BYTES: usize = 16 << 20;

/// A way of writing grammars.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notation {
    /// `<name> ::= ...`, or W3C's `name ::= ...`.
    Bnf,
    /// ISO 14977's `name = ... ;`.
    Iso,
    /// RFC 5234's `name = ...`.
    Abnf,
    /// ANTLR 4.
    Antlr,
}

/// What unquoted brackets are in BNF.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Brackets {
    /// Terminals, as in `x[0]`. So are `*`, `+` and `?`.
    Text,
    /// Groups, options and repetitions, as in `[ : <port> ]`.
    Operators,
}

/// What the spaces within a BNF alternative are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spaces {
    /// Part of the sentence.
    Keep,
    /// Layout.
    Drop,
}

/// Overrides of what is otherwise told from the file.
#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    /// The start rule.
    pub start: Option<String>,
    /// The notation of the file itself, but not of its imports.
    pub notation: Option<Notation>,
    /// What unquoted brackets are.
    pub brackets: Option<Brackets>,
    /// What spaces are.
    pub spaces: Option<Spaces>,
    /// What numbers from 0x80 to 0xFF stand for. ANTLR grammars and binary fields leave no choice.
    pub alphabet: Option<Alphabet>,
}

/// A grammar that could be read. It may still have faults: see [`Loaded::lint`] and [`Loaded::check`].
#[derive(Clone, Debug)]
pub struct Loaded {
    /// The grammar.
    pub grammar: Grammar,
    /// What came up while reading it.
    pub notes: Vec<Diagnostic>,
}

/// Reads a grammar's file, and those that it imports.
pub fn read(path: &Path, options: &ReadOptions) -> Result<Loaded, Diagnostic> {
    read_str(path, &decode(path).map_err(Diagnostic::error)?, options)
}

/// Reads a grammar from text. Messages call it `name`, and imports are looked for beside that path.
pub fn read_str(name: impl AsRef<Path>, text: &str, options: &ReadOptions) -> Result<Loaded, Diagnostic> {
    let name = name.as_ref();
    if text.len() > MAX_FILE_BYTES {
        return Err(Diagnostic::error(too_large(name)));
    }
    let mut builder = Builder::new();
    builder.add_source(name, text);
    let defined = define(&mut builder, name, text, options);
    let located =
        |builder: &Builder, Fault { span, message }| Diagnostic::error(message).at(&builder.grammar.sources, span);
    defined.map_err(|fault| located(&builder, fault))?;
    builder.close_rules();
    builder.settle_alphabet(options.alphabet).map_err(|fault| located(&builder, fault))?;
    if builder.grammar.lexer.is_some() {
        antlr::check(&builder.grammar).map_err(|fault| located(&builder, fault))?;
    }
    let chosen = start::named(&builder, options.start.as_deref())?;
    let first = chosen.or(builder.written.first().copied()).unwrap_or(builder.grammar.start);
    if builder.grammar.lexer.is_none() {
        bnf::add_lexer(&mut builder, first);
    }
    builder.grammar.start = match chosen {
        Some(start) => start,
        None => start::choose(&mut builder)?,
    };
    Ok(Loaded { grammar: builder.grammar, notes: builder.notes })
}

impl FromStr for Grammar {
    type Err = Diagnostic;

    /// Reads a grammar in any notation, dropping the notes.
    fn from_str(text: &str) -> Result<Grammar, Diagnostic> {
        read_str("grammar", text, &ReadOptions::default()).map(|loaded| loaded.grammar)
    }
}

fn too_large(path: &Path) -> String {
    format!("{} is larger than the limit of {} MiB for a grammar", path.display(), MAX_FILE_BYTES >> 20)
}

fn decode(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
    match read.map_err(|error| format!("cannot read {}: {error}", path.display()))? {
        length if length > MAX_FILE_BYTES => Err(too_large(path)),
        _ => Ok(encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n")),
    }
}

fn define(builder: &mut Builder, name: &Path, text: &str, options: &ReadOptions) -> fault::Result<()> {
    // Every file is opened before any rule is defined, because ABNF anywhere makes all names match in either case.
    let mut files = vec![(text.to_owned(), options.notation.map_or_else(|| notation(name, Cursor::new(text, 0)), Ok)?)];
    let mut next = 0;
    while let Some((text, found)) = files.get(next) {
        let imports =
            if *found == Notation::Bnf { bnf::survey(Cursor::new(text, next as u32))?.imports } else { Vec::new() };
        for (name, span) in imports {
            let path = builder.beside(span, &name);
            let Some((source, text)) = builder.open(&path, span)? else { continue };
            match notation(&path, Cursor::new(&text, source))? {
                Notation::Antlr => return fault(span, "BNF cannot import an ANTLR grammar"),
                found => files.push((text, found)),
            }
        }
        next += 1;
    }
    builder.fold_names = files.iter().any(|(_, notation)| *notation == Notation::Abnf);
    for (source, (text, notation)) in files.iter().enumerate() {
        let origin = if source == 0 { Origin::Written } else { Origin::Imported };
        define_file(builder, Cursor::new(text, source as u32), *notation, options, origin)?;
    }
    if builder.grammar.rules.is_empty() {
        return fault(Span::default(), "found no rule, such as `<name> ::= ...` or `name = ...`");
    }
    if builder.fold_names {
        abnf::add_core_rules(builder)?;
    }
    let is_garbled = |span| builder.grammar.text(span).contains(char::REPLACEMENT_CHARACTER);
    match builder
        .grammar
        .nodes
        .iter()
        .find(|node| matches!(node.expr, Expr::Text { .. } | Expr::Class(_)) && is_garbled(node.span))
    {
        Some(node) => {
            fault(node.span, "this is not UTF-8: save the file as UTF-8, or write the character by its number")
        }
        None => Ok(()),
    }
}

fn define_file(
    builder: &mut Builder,
    cursor: Cursor,
    notation: Notation,
    options: &ReadOptions,
    origin: Origin,
) -> fault::Result<()> {
    let definitions = match notation {
        Notation::Antlr => return antlr::read(builder, cursor),
        Notation::Abnf => abnf::scan(cursor)?,
        Notation::Iso => {
            let file = iso::scan(cursor)?;
            for (note, span) in file.notes() {
                builder.note(Diagnostic::new(Severity::Note, note), span);
            }
            file.definitions
        }
        Notation::Bnf => {
            let file = bnf::survey(cursor)?;
            file.define(builder, options, origin)?;
            let evidence = &mut builder.evidence[cursor.span(0).source as usize];
            if file.is_w3c() && !evidence.binary && options.alphabet.is_none() {
                evidence.wide.get_or_insert(cursor.span(0));
            }
            return Ok(());
        }
    };
    definitions.into_iter().try_for_each(|definition| builder.define(definition, Role::Syntax, origin).map(drop))
}
