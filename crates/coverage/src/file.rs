//! The coverage file in a suite's folder.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::{Coverage, StoreError, read_stored_text};

/// The name of the file that holds a suite's coverage.
pub const FILE_NAME: &str = "coverage.txt";

impl Coverage {
    /// Reads the coverage that [`Coverage::save`] put in a folder.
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

    /// Replaces the coverage file in an existing folder, atomically.
    pub fn save(&self, folder: &Path) -> Result<(), StoreError> {
        replace_file(&folder.join(FILE_NAME), self.to_string().as_bytes())
    }
}

/// Writes a file so that readers see the old contents or the new, never a part. It keeps its permissions.
pub fn replace_file(path: &Path, contents: &[u8]) -> Result<(), StoreError> {
    let write = || {
        check_size_limit(contents.len() as u64)?;
        let folder = path.parent().unwrap_or(path);
        let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
        if let Ok(old) = path.metadata() {
            // Not every file system has them.
            let _ = file.as_file().set_permissions(old.permissions());
        }
        file.as_file_mut().write_all(contents)?;
        file.persist(path)?;
        Ok(())
    };
    write().map_err(StoreError::writing(path))
}

/// Fails if this process may make no file so large. Trying would raise `SIGXFSZ`, which kills it.
pub fn check_size_limit(size: u64) -> io::Result<()> {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
    if limit.is_some_and(|limit| size > limit) { Err(rustix::io::Errno::FBIG.into()) } else { Ok(()) }
}
