//! Writes a file so that readers see the old contents or the new, never a part.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Has `write` fill a draft with at most `size` bytes, and puts it in the file's place. The umask applies to `mode`.
pub fn replace_with(path: &Path, mode: u32, size: u64, write: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    check_size_limit(size)?;
    let folder = path.parent().unwrap_or(path);
    let draft = tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
    write(draft.as_file())?;
    // It is closed first, as a file that is open for writing cannot be executed.
    Ok(draft.into_temp_path().persist(path)?)
}

/// The same with these contents. The file keeps its permissions.
pub fn replace_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    replace_with(path, 0o666, contents.len() as u64, |mut draft| {
        if let Ok(old) = path.metadata() {
            // Not every file system has them.
            let _ = draft.set_permissions(old.permissions());
        }
        draft.write_all(contents)
    })
}

/// Fails if this process may make no file so large. Trying would raise `SIGXFSZ`, which kills it.
pub fn check_size_limit(size: u64) -> io::Result<()> {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
    if limit.is_some_and(|limit| size > limit) { Err(rustix::io::Errno::FBIG.into()) } else { Ok(()) }
}
