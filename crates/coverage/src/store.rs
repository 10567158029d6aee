//! The coverage file in a suite's folder.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::{Coverage, FormatError};

/// The name of the file that holds a suite's coverage.
pub const FILE_NAME: &str = "coverage.txt";

/// Why coverage could not be loaded or saved.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum StoreError {
    /// The folder or its coverage file does not exist.
    #[error("{folder:?} holds no coverage ({FILE_NAME} is missing); `probity gen` writes it")]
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
}

impl Coverage {
    /// Reads the coverage that [`Coverage::save`] put in a folder.
    pub fn load(folder: &Path) -> Result<Coverage, StoreError> {
        let path = folder.join(FILE_NAME);
        match fs::read_to_string(&path) {
            Ok(text) => text.parse().map_err(|cause| StoreError::Format { path, cause }),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Err(StoreError::Missing { folder: folder.into() }),
            Err(cause) => Err(StoreError::Read { path, cause }),
        }
    }

    /// Replaces the coverage file in an existing folder, atomically.
    pub fn save(&self, folder: &Path) -> Result<(), StoreError> {
        let path = folder.join(FILE_NAME);
        let write = || {
            let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
            file.write_all(self.to_string().as_bytes())?;
            file.persist(&path)?;
            Ok(())
        };
        write().map_err(|cause| StoreError::Write { path: path.clone(), cause })
    }
}
