//! Why a file cannot be used.

use std::io;
use std::path::{Path, PathBuf};

/// A file that cannot be used, and why.
#[derive(Debug, thiserror::Error)]
#[error("{path:?} {cause}")]
pub struct Error {
    /// The file.
    pub path: PathBuf,
    /// What is wrong with it.
    pub cause: Cause,
}

/// What is wrong with a file. Each message follows the file's name.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Cause {
    #[error("does not exist")]
    Missing,
    #[error("cannot be read: {0}")]
    Unreadable(io::Error),
    #[error("is a folder, not a program")]
    Folder,
    #[error("is not a regular file")]
    NotRegular,
    #[error("is empty")]
    Empty,
    #[error("is not executable: it has no execute permission (chmod +x)")]
    NotExecutable,
    #[error("is a script (run by {0:?}), not an ELF executable; name the program that it starts")]
    Script(String),
    #[error("is a libtool wrapper script; the real program is {0:?} (--env LD_LIBRARY_PATH=... finds its libraries)")]
    LibtoolWrapper(PathBuf),
    #[error("is {0}, not an ELF executable")]
    OtherFormat(&'static str),
    #[error("is not an ELF executable")]
    NotElf,
    #[error("is built for another architecture, {0}; only 64-bit x86-64 is supported")]
    Architecture(String),
    #[error("is a truncated ELF file: it has {has} bytes, and its headers need {needs}")]
    Truncated { has: u64, needs: u64 },
    #[error("is a damaged ELF file: {0}")]
    Damaged(String),
    #[error(
        "is a shared library, not a program; name a program that uses it, and choose the library with --module. \
         gen also takes a library that exports LLVMFuzzerTestOneInput"
    )]
    SharedLibrary,
    #[error("is an object file, not a program; link it first")]
    ObjectFile,
    #[error("is a core dump, not a program")]
    CoreDump,
    #[error("has no code at its entry point; it may be a separate debug file")]
    NoCode,
    #[error("needs the interpreter (dynamic loader) {0:?}, which is missing")]
    MissingInterpreter(PathBuf),
}

impl Cause {
    pub(crate) fn at(self, path: &Path) -> Error {
        Error { path: path.into(), cause: self }
    }
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::NotFound { Self::Missing } else { Self::Unreadable(error) }
    }
}

impl From<object::Error> for Cause {
    fn from(error: object::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}
