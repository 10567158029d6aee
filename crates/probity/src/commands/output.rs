//! The files that options name for results. An earlier one stays whole until the new one is.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use probity_base::replace_file;
use rustix::fs::{Access, access};

const IN_PLACE_AFTER: [ErrorKind; 3] =
    [ErrorKind::PermissionDenied, ErrorKind::ResourceBusy, ErrorKind::ReadOnlyFilesystem];

/// A file that may have been asked for. It is checked before the command runs, so that a wrong path wastes no run.
pub struct Output(Option<PathBuf>);

impl Output {
    pub fn create(path: &Option<PathBuf>) -> anyhow::Result<Self> {
        path.iter().try_for_each(|path| check(path).with_context(|| format!("cannot write {path:?}")))?;
        Ok(Self(path.clone()))
    }

    pub fn write(self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
        let Some(path) = self.0 else { return Ok(()) };
        let mut bytes = Vec::new();
        write(&mut bytes)?;
        write_whole(&path, &bytes)
    }

    pub fn write_json(self, value: impl FnOnce() -> serde_json::Value) -> anyhow::Result<()> {
        self.write(|out| serde_json::to_writer(&mut *out, &value()).map_err(Into::into).and_then(|()| writeln!(out)))
    }
}

fn check(path: &Path) -> io::Result<()> {
    let folder = Path::new(".").join(path).with_file_name("");
    match path.metadata() {
        Ok(found) if found.is_dir() => Err(ErrorKind::IsADirectory.into()),
        Ok(_) => Ok(access(path, Access::WRITE_OK)?),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(access(folder, Access::WRITE_OK)?),
        Err(error) => Err(error),
    }
}

/// Replaces a file in one step. What cannot be replaced, such as a pipe, `/dev/stdout` or a file that is mounted into a
/// container, is written in place.
pub fn write_whole(path: &Path, bytes: &[u8]) -> anyhow::Result<()> {
    let write = || {
        check(path)?;
        let is_descriptor = path.is_symlink() && (path.starts_with("/dev") || path.starts_with("/proc"));
        if !is_descriptor && (path.is_file() || path.symlink_metadata().is_err()) {
            match replace_file(&path.canonicalize().or_else(|_| std::path::absolute(path))?, bytes) {
                Err(error) if IN_PLACE_AFTER.contains(&error.kind()) => {}
                other => return other,
            }
        }
        File::create(path)?.write_all(bytes)
    };
    write().with_context(|| format!("cannot write {path:?}"))
}
