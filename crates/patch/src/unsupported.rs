//! The programs and libraries that cannot be instrumented.

use std::path::Path;

use probity_binary::Unwatchable;

/// Why a file cannot be instrumented.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Unsupported {
    #[error(transparent)]
    Unwatchable(Unwatchable),
    #[error("it was made by `probity rewrite`, and records its own coverage")]
    Rewritten,
    #[error("it has no code")]
    NoCode,
    #[error("the loader changes its code (text relocations)")]
    TextRelocations,
    #[error("it spans more than 1 GB of addresses")]
    TooLarge,
    #[error("the code in memory is not the file's; was it rebuilt, or is a debugger in it?")]
    Changed,
    #[error("its loader does not announce libraries, so they are left out")]
    SilentLoader,
    #[error("its leak checker needs ptrace, so its children and the libraries that it opens later are left out")]
    LeakChecker,
    #[error("it outlived the command, so what it loads or starts from then on is left out")]
    Outlived,
    #[error("it is a library with no DT_INIT, and no room for one")]
    NoInitialiser,
}

impl Unsupported {
    pub(crate) fn of(program: &Path) -> Option<Self> {
        Unwatchable::of(program).map(Self::Unwatchable)
    }

    pub(crate) fn at(self, path: &Path) -> crate::Error {
        crate::Error::Unsupported { path: path.into(), reason: self }
    }
}
