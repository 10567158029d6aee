//! What is wrong with a grammar, or worth knowing about it, shown at its source line.

use std::fmt;

use crate::model::{Place, Source, Span};

/// How many characters of a long line are shown on each side of the fault.
const CONTEXT: usize = 60;

/// Comparing every undefined name with every rule is quadratic, so only this many get a suggestion.
pub(crate) const MOST_SUGGESTIONS: usize = 100;

/// How much a [`Diagnostic`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Says how something ambiguous was read.
    Note,
    /// May be meant.
    Warning,
    /// A fault.
    Error,
}

/// A message about a grammar. It quotes the grammar's text as it is, control characters included.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    /// How much it matters.
    pub severity: Severity,
    /// What was found.
    pub message: String,
    /// What to do about it.
    pub help: Option<String>,
    /// Where it was found.
    pub excerpt: Option<Box<Excerpt>>,
}

/// A source line with a part marked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Excerpt {
    /// Where the marked part starts.
    pub place: Place,
    line: String,
    indent: usize,
    width: usize,
}

impl Diagnostic {
    pub(crate) fn new(severity: Severity, message: impl Into<String>) -> Self {
        Diagnostic { severity, message: message.into(), help: None, excerpt: None }
    }

    pub(crate) fn error(message: impl Into<String>) -> Self {
        Self::new(Severity::Error, message)
    }

    pub(crate) fn help(self, help: impl Into<String>) -> Self {
        Diagnostic { help: Some(help.into()), ..self }
    }

    pub(crate) fn at(self, sources: &[Source], span: Span) -> Self {
        let source = &sources[span.source as usize];
        let place = source.place(span);
        let indent = (place.column - 1).min(CONTEXT);
        let shown = source.text[..span.start as usize].chars().rev().take(indent).map(char::len_utf8).sum::<usize>();
        let line = source.text[span.start as usize - shown..].chars().take_while(|c| !matches!(c, '\r' | '\n'));
        let line: String = line.take(indent + CONTEXT).map(|c| if c == '\t' { ' ' } else { c }).collect();
        let room = line.chars().count().saturating_sub(indent);
        let width = source.text[span.range()].chars().take(room).count().max(1);
        Diagnostic { excerpt: Some(Box::new(Excerpt { place, line, indent, width })), ..self }
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Severity::Note => "note",
            Severity::Warning => "warning",
            Severity::Error => "error",
        })
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(excerpt) = &self.excerpt {
            write!(f, "{}: ", excerpt.place)?;
        }
        write!(f, "{}: {}", self.severity, self.message)?;
        if let Some(Excerpt { place, line, indent, width }) = self.excerpt.as_deref() {
            write!(f, "\n{:>5} | {line}\n      | {}{}", place.line, " ".repeat(*indent), "^".repeat(*width))?;
        }
        match &self.help {
            Some(help) => write!(f, "\n      = {help}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Diagnostic {}

/// "did you mean ...?", if one of `names` is a likely spelling of `wanted`.
pub(crate) fn did_you_mean<'a>(wanted: &str, names: impl Iterator<Item = &'a str>) -> Option<String> {
    const LONGEST: usize = 100;
    let lower = wanted.to_lowercase();
    let (distance, name) = names
        .filter(|name| name.len().abs_diff(wanted.len()) <= 3 && name.len() < LONGEST)
        .map(|name| (strsim::osa_distance(&lower, &name.to_lowercase()), name))
        .min_by_key(|&(distance, _)| distance)?;
    (distance <= (wanted.len() + 1) / 3).then(|| format!("did you mean `{name}`?"))
}
