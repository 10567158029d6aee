//! How the tool in each of a program's processes hands its result to the `probity` that waits for them.
//!
//! Each tool has one file in a private folder. The file is made, empty, when the tool starts, so a process that was
//! killed or still runs is missed by count and not in silence. Until its result replaces that file, a tool may keep a
//! draft there, which starts with a zero byte. No descriptor stays open while the program runs.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

const PREFIX: &str = "result-";

/// The waiting side. Dropping it removes the folder.
pub struct Results(TempDir);

/// What the processes left.
pub struct Collected<T> {
    /// One result for each program that each process ran, in the order of their starts.
    pub results: Vec<T>,
    /// How many left none, or only a draft: they were killed by SIGKILL, still run, or could not be watched.
    pub missing: usize,
}

impl Results {
    /// Makes the folder.
    pub fn new() -> io::Result<Self> {
        tempfile::Builder::new().prefix("probity-").permissions(Permissions::from_mode(0o700)).tempdir().map(Self)
    }

    /// What a job carries to its tools.
    pub fn folder(&self) -> ResultFolder {
        ResultFolder(self.0.path().into())
    }

    /// Reads all that has been left so far.
    pub fn collect<T: DeserializeOwned>(&self) -> io::Result<Collected<T>> {
        self.collect_with_drafts(|_| None)
    }

    /// The same, with what `rescue` makes of the drafts.
    pub fn collect_with_drafts<T: DeserializeOwned>(&self, rescue: fn(&File) -> Option<T>) -> io::Result<Collected<T>> {
        let mut names = fs::read_dir(&self.0)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
        names.sort();
        let mut collected = Collected { results: Vec::new(), missing: 0 };
        for name in names.iter().filter(|name| name.as_encoded_bytes().starts_with(PREFIX.as_bytes())) {
            let (mut file, mut bytes) = (File::open(self.0.path().join(name))?, vec![0]);
            if file.read_at(&mut bytes, 0)? == 0 || bytes == [0] {
                collected.missing += 1;
                collected.results.extend(rescue(&file));
            } else {
                bytes.clear();
                file.read_to_end(&mut bytes)?;
                collected.results.push(serde_json::from_slice(&bytes)?);
            }
        }
        Ok(collected)
    }
}

/// The absolute path of a [`Results`] folder.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResultFolder(OsString);

impl ResultFolder {
    /// The place for one tool's result.
    pub(crate) fn slot(self) -> Slot {
        let mut slot = Slot { folder: self.0.into(), file: Err(io::ErrorKind::NotFound) };
        slot.forked();
        slot
    }
}

/// One tool's file. The program goes on even if it cannot be written, for it may have outlived the folder.
pub(crate) struct Slot {
    folder: PathBuf,
    file: Result<PathBuf, io::ErrorKind>,
}

impl Slot {
    /// Takes a new file, as the old one is the parent's.
    pub(crate) fn forked(&mut self) {
        let started = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let made = tempfile::Builder::new().prefix(&format!("{PREFIX}{started:020}-")).tempfile_in(&self.folder);
        self.file = made
            .and_then(|file| make_readable(file.as_file()).and_then(|()| Ok(file.keep()?.1)))
            .map_err(|error| error.kind());
    }

    /// The file, for a draft.
    pub(crate) fn open(&self) -> io::Result<File> {
        File::options().read(true).write(true).open(self.file.clone()?)
    }

    /// Counts one more process as missing.
    pub(crate) fn miss(&self) {
        ResultFolder(self.folder.clone().into()).slot();
    }

    /// Leaves the result, in place of any that this slot had.
    pub(crate) fn leave(&self, result: &impl Serialize) {
        // Under a limit on the size of files, the message could pass it too.
        if let Err(error) = self.write(result)
            && !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::FileTooLarge)
        {
            writeln!(io::stderr(), "probity: the result of process {} is lost: {error}", std::process::id()).ok();
        }
    }

    fn write(&self, result: &impl Serialize) -> io::Result<()> {
        let (path, bytes) = (self.file.clone()?, serde_json::to_vec(result)?);
        probity_base::replace_with(&path, PRIVATE, bytes.len() as u64, |mut draft| {
            make_readable(draft)?;
            draft.write_all(&bytes)
        })
    }
}

const PRIVATE: u32 = 0o600;

/// Whatever the program's umask is.
fn make_readable(file: &File) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(PRIVATE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_each_slots_last_result_and_counts_the_silent() {
        let results = Results::new().unwrap();
        let mut slot = results.folder().slot();
        slot.leave(&1);
        slot.leave(&2);
        slot.forked();
        slot.leave(&3);
        slot.forked();
        let collected = results.collect::<u32>().unwrap();
        assert_eq!((collected.results, collected.missing), (vec![2, 3], 1));
    }
}
