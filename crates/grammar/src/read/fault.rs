//! The error of every reader, before it is shown at its line.

use crate::model::Span;

/// Why a grammar cannot be read.
#[derive(Debug)]
pub(super) struct Fault {
    pub span: Span,
    pub message: String,
}

pub(super) type Result<T> = std::result::Result<T, Fault>;

pub(super) fn fault<T>(span: Span, message: impl Into<String>) -> Result<T> {
    Err(Fault { span, message: message.into() })
}
