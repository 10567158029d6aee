//! Why a report cannot be made.

use std::io;
use std::path::PathBuf;

/// Why a report cannot be made.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// This format or option is about source lines, and the coverage has none.
    #[error("{0} needs source lines, and the program has no DWARF: build it with -g")]
    NoLines(&'static str),
    /// The format needs this module's instructions.
    #[error("drcov needs the build of {0:?} that was measured, and it is not where it was: name it with --program")]
    NoBinary(String),
    /// The format is about machine code, and only source probes ran.
    #[error("drcov needs the coverage of machine code, from `probity gen` or `probity cov` on a plain build")]
    NoBlocks,
    /// A threshold is set on this measure, and there is none of it.
    #[error("--fail-under: no {0} were measured")]
    NotMeasured(&'static str),
    /// Git did not start.
    #[error("--diff cannot run git: {0}")]
    NoGit(io::Error),
    /// Git gave this message.
    #[error("--diff: git says: {0}")]
    Git(String),
    /// No source file of the coverage lies in this repository, so no change could ever count.
    #[error("--diff: none of the measured source files is in the repository at {0:?}; see --source-root")]
    OtherRepository(PathBuf),
    /// A file of a suite is unusable.
    #[error("cannot read {0:?}: {1}")]
    Stored(PathBuf, String),
}
