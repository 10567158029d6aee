//! What can go wrong.

use std::io;
use std::path::{Path, PathBuf};

use probity_base::show_path;

/// A result with this crate's error.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error, whose message names the cause and the place.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A [`Stop`](crate::Stop) came due.
    #[error("stopped")]
    Stopped,
    /// Neither kind of sandbox can be had.
    #[error(
        "will not run the program without a sandbox, which needs user namespaces or Landlock, and Linux 5.14 ({0})"
    )]
    NoSandbox(String),
    /// The sandbox's server could not be started, or failed.
    #[error("the sandbox failed: {0}")]
    Server(io::Error),
    /// The program cannot be executed.
    #[error("cannot run {}: {cause}", show_path(.program))]
    CannotRun {
        /// The program.
        program: PathBuf,
        /// Why not.
        cause: io::Error,
    },
    /// The program is not where the suite says.
    #[error("cannot find the suite's program, {}; name it with --program", show_path(.0))]
    NoProgram(PathBuf),
    /// The program or a library changed in mid-run.
    #[error("{} changed while it was being run, so no result was written; run the command again", show_path(.0))]
    Rebuilt(PathBuf),
    /// A run that was witnessed did this, and was ended before it took effect.
    #[error("{0}")]
    Trespass(String),
    /// A mask is not a valid one.
    #[error("cannot use the mask `{mask}`: {problem}")]
    Mask {
        /// The mask.
        mask: String,
        /// Why not.
        problem: String,
    },
    /// A file cannot be read or written.
    #[error("{}: {cause}", show_path(.path))]
    File {
        /// The file.
        path: PathBuf,
        /// Why not.
        cause: io::Error,
    },
    /// A file or folder is not what it should be.
    #[error("{}: {problem}", show_path(.path))]
    Invalid {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
}

impl Error {
    pub(crate) fn invalid(path: impl Into<PathBuf>, problem: impl ToString) -> Self {
        Self::Invalid { path: path.into(), problem: probity_base::show(problem.to_string().as_bytes()) }
    }
}

/// Names the file in an I/O error.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::File { path: path.to_owned(), cause: cause.into() })
    }
}
