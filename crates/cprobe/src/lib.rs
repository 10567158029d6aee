//! Source probes for C: a parser, an instrumenter, and a wrapper that makes them look like the user's compiler.
//!
//! A source is preprocessed by that compiler and parsed. Probes are spliced in as text, and the result is compiled.
//! What the probes mean is defined in [`probity_coverage::source`].

mod driver;
mod edits;
mod exclusions;
mod falls;
mod flow;
mod instrument;
mod lex;
mod library;
mod parse;
mod runtime;
mod stores;

use std::io;
use std::path::PathBuf;

pub use driver::{Request, compile};
pub use instrument::{Instrumented, instrument};

/// Why the wrapper itself failed. A compiler's failure is its exit status.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("cannot run {program:?}: {cause}")]
    CannotRun { program: PathBuf, cause: io::Error },
    #[error("cannot read the response file {path:?}: response files name one another more than {files} times")]
    ResponseFiles { path: PathBuf, files: usize },
    #[error("cannot read the response file {path:?}: with it, response files pass the limit of {mebibytes} MiB")]
    LongResponse { path: PathBuf, mebibytes: u64 },
    #[error("there is no C source to show")]
    NothingToEmit,
    #[error("it is longer than {} MiB after preprocessing", instrument::LONGEST >> 20)]
    TooLarge,
    #[error("the compiler does not take `-E` and `-include` as GCC does")]
    NotPreprocessed,
    #[error("cannot prepare the instrumented source")]
    Io(#[from] io::Error),
}

/// How one source is instrumented.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Conditions and masking MC/DC are measured too.
    pub mcdc: bool,
    /// Undefined operations stop the program.
    pub checks: bool,
    /// No statement is implied by another.
    pub exact: bool,
    /// Fewer probes, which may miss the statements just before a crash.
    pub fast: bool,
    /// The compiler will optimise.
    pub optimised: bool,
    /// OpenMP or OpenACC directives are in force.
    pub parallel: bool,
    /// It will do so again when linking.
    pub link_time_optimised: bool,
}
