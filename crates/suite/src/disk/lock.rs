//! Keeps two commands from changing one folder at once.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

use crate::error::At;
use crate::{Error, Result};

/// The children of a command that was killed can hold its lock a moment longer, so it is tried for half a second.
const TRIES: u32 = 25;
const PAUSE: Duration = Duration::from_millis(20);

/// Held until it is dropped. It is on the file or folder itself, so a read-only one can have it too.
pub struct Lock {
    path: PathBuf,
    file: File,
}

impl Lock {
    /// Takes it `alone`, or together with other readers.
    pub fn take(path: &Path, alone: bool) -> Result<Self> {
        let lock = Self { path: path.into(), file: File::open(path).at(path)? };
        lock.change(alone).map(|()| lock)
    }

    pub(crate) fn change(&self, alone: bool) -> Result<()> {
        let kind = if alone { FlockOperation::NonBlockingLockExclusive } else { FlockOperation::NonBlockingLockShared };
        for _ in 0..TRIES {
            match flock(&self.file, kind) {
                Err(Errno::WOULDBLOCK) => std::thread::sleep(PAUSE),
                other => return other.at(&self.path),
            }
        }
        Err(Error::invalid(&self.path, "is in use by another probity command"))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child that is being started has a copy of the descriptor.
        let _ = flock(&self.file, FlockOperation::Unlock);
    }
}
