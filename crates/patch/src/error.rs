//! Why probes could not be put in or taken out.

use std::io;
use std::path::PathBuf;

use probity_coverage::StoreError;

use crate::Unsupported;

/// Why probes could not be put in or taken out.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Binary(#[from] probity_binary::Error),
    /// The file is of a kind that takes no probes.
    #[error("cannot instrument {path:?}: {reason}")]
    Unsupported { path: PathBuf, reason: Unsupported },
    /// `exec` failed.
    #[error("cannot run {program:?}: {cause}")]
    Exec { program: PathBuf, cause: io::Error },
    #[error("there is no process {0}")]
    NoProcess(i32),
    /// The system does not let probity trace the process.
    #[error("ptrace is forbidden: {advice}")]
    Forbidden { advice: String },
    #[error("process {0} has no code that can be measured")]
    NothingToMeasure(i32),
    #[error("process {0} was started by `probity cov`, and still records in the store that was named then")]
    AlreadyProbed(i32),
    /// The probes stay, and do no harm.
    #[error("a thread of process {0} would not leave the probes, so they stay; attach again to take them out")]
    Busy(i32),
    /// The runtime inside the process failed.
    #[error("the process could not open the store, or make its code writable: {0}")]
    Install(io::Error),
    #[error("cannot control the process: {0}")]
    Trace(io::Error),
    #[error("cannot write {path:?}: {cause}")]
    Write { path: PathBuf, cause: io::Error },
}

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        Self::Trace(cause)
    }
}
