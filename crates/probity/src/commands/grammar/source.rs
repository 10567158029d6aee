//! The options that name a grammar and say how to read it.

use std::path::PathBuf;

use anyhow::{anyhow, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use probity_base::printable;
use probity_grammar::model::Alphabet;
use probity_grammar::{Brackets, Diagnostic, Grammar, Language, Loaded, Notation, ReadOptions, Spaces};

use crate::commands::tell;

const HEADING: &str = "Reading the grammar";
/// Other commands than `lint` show no more messages than this.
const MOST_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Source {
    /// The grammar's file. For a split ANTLR grammar, the parser's
    #[arg(value_name = "GRAMMAR")]
    grammar: PathBuf,
    /// The start rule [default: the first, unless it is plainly only a part]
    #[arg(long, value_name = "RULE", help_heading = HEADING)]
    start: Option<String>,
    /// The notation [default: told from the file]
    #[arg(long, value_name = "NAME", help_heading = HEADING, value_parser = one_of(&[
        ("bnf", Notation::Bnf), ("w3c", Notation::Bnf), ("iso", Notation::Iso), ("abnf", Notation::Abnf), ("antlr", Notation::Antlr)
    ]))]
    notation: Option<Notation>,
    /// What unquoted brackets are in BNF [default: told from spacing and quoting]
    #[arg(long, value_name = "AS", help_heading = HEADING)]
    #[arg(value_parser = one_of(&[("text", Brackets::Text), ("operators", Brackets::Operators)]))]
    brackets: Option<Brackets>,
    /// Whether spaces within a BNF alternative are part of the sentence [default: only in program text, such as f(<x>, <y>)]
    #[arg(long, value_name = "HOW", help_heading = HEADING)]
    #[arg(value_parser = one_of(&[("keep", Spaces::Keep), ("drop", Spaces::Drop)]))]
    spaces: Option<Spaces>,
    /// What numbers from 0x80 to 0xFF stand for [default: bytes, unless the file has larger ones]
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    #[arg(value_parser = one_of(&[("bytes", Alphabet::Bytes), ("unicode", Alphabet::Unicode)]))]
    alphabet: Option<Alphabet>,
}

fn one_of<T: Copy + Send + Sync>(values: &'static [(&'static str, T)]) -> impl TypedValueParser<Value = T> {
    let value = |given: String| values.iter().find(|(name, _)| *name == given).expect("clap allows no other name").1;
    PossibleValuesParser::new(values.iter().map(|(name, _)| name)).map(value)
}

impl Source {
    pub fn read(&self) -> anyhow::Result<Loaded> {
        let Source { notation, brackets, spaces, alphabet, .. } = *self;
        let options = ReadOptions { start: self.start.clone(), notation, brackets, spaces, alphabet };
        probity_grammar::read(&self.grammar, &options).map_err(|fault| anyhow!(shown(&fault)))
    }

    /// The grammar, if it can be used. Its warnings go to standard error.
    pub fn checked(&self) -> anyhow::Result<Grammar> {
        let loaded = self.read()?;
        let checked = loaded.check();
        let (Ok(messages) | Err(messages)) = &checked;
        for message in messages.iter().take(MOST_SHOWN) {
            // Warnings come with every use, so each gets one line.
            let text = shown(message);
            tell(if checked.is_ok() { text.lines().next().unwrap_or_default() } else { &text });
        }
        if messages.len() > MOST_SHOWN {
            tell(format_args!("and {} more: see `probity grammar lint`", messages.len() - MOST_SHOWN));
        }
        if checked.is_err() {
            bail!("{} cannot be used as it is", printable(&self.grammar.to_string_lossy()));
        }
        Ok(loaded.grammar)
    }

    pub fn language(&self) -> anyhow::Result<Language> {
        Ok(Language::new(self.checked()?)?)
    }
}

/// A diagnostic that is safe in a terminal.
pub fn shown(diagnostic: &Diagnostic) -> String {
    diagnostic.to_string().lines().map(printable).collect::<Vec<_>>().join("\n")
}
