//! The coverage file in a suite's folder.

use std::io;
use std::path::Path;

use probity_base::read_stored_text;

use crate::{Coverage, StoreError};

/// The name of the file that holds a suite's coverage.
pub const FILE_NAME: &str = "coverage.txt";

impl Coverage {
    /// Reads the coverage in a suite's folder.
    pub fn load(folder: &Path) -> Result<Coverage, StoreError> {
        let path = folder.join(FILE_NAME);
        // A suite from elsewhere may have a link to a device here.
        let is_irregular = path.symlink_metadata().is_ok_and(|found| !found.is_file());
        match if is_irregular { Err(io::Error::other("it is not a regular file")) } else { read_stored_text(&path) } {
            Ok(text) => text.parse().map_err(|cause| StoreError::Format { path, cause }),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Err(StoreError::Missing { folder: folder.into() }),
            Err(cause) => Err(StoreError::Read { path, cause }),
        }
    }
}
