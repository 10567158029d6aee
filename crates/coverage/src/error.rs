//! Why coverage could not be read or written.

use std::io;
use std::path::{Path, PathBuf};

use crate::{FILE_NAME, FormatError};

/// Why coverage could not be loaded or saved.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum StoreError {
    /// The folder or its coverage file does not exist.
    #[error("{folder:?} holds no coverage ({FILE_NAME} is missing); `probity gen` and `probity cov` write it")]
    Missing { folder: PathBuf },
    /// Reading failed.
    #[error("cannot read {path:?}: {cause}")]
    Read { path: PathBuf, cause: io::Error },
    /// Writing failed; the old file is untouched.
    #[error("cannot write {path:?}: {cause}")]
    Write { path: PathBuf, cause: io::Error },
    /// The file is damaged or too new.
    #[error("{path:?}: {cause}")]
    Format { path: PathBuf, cause: FormatError },
    /// A file of source probes is damaged or too new.
    #[error("{path:?}: {cause}")]
    Unit { path: PathBuf, cause: crate::source::UnitError },
    /// Another version of probity made the store.
    #[error("{folder:?} is a store of format {found:?}, but this probity reads format {}", crate::layout::VERSION.trim())]
    Version { folder: PathBuf, found: String },
    /// The folder holds other things.
    #[error("{folder:?} is neither empty nor a store, so it is left alone")]
    Foreign { folder: PathBuf },
    /// One of a store's files has the wrong size or contents.
    #[error("{path:?} is damaged")]
    Damaged { path: PathBuf },
    /// The file at this path was rebuilt since the store first saw it.
    #[error("{folder:?} holds coverage of a different build of {module:?}; remove the store, or name another")]
    DifferentBuild { folder: PathBuf, module: PathBuf },
    /// Its code is spread over more addresses than a store can index.
    #[error("{module:?} has more than 2 GB of code")]
    TooLarge { module: PathBuf },
}

impl StoreError {
    /// For `map_err` on a read of this path.
    pub fn reading(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Read { path: path.into(), cause }
    }

    /// For `map_err` on a write of this path.
    pub fn writing(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Write { path: path.into(), cause }
    }
}
