//! Files of words that many processes change at once.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::AtomicU64;

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::FallocateFlags;

use crate::StoreError;

/// A shared mapping of a file. No descriptor stays open.
pub struct SharedWords(MmapRaw);

impl SharedWords {
    /// Unless the file is `sparse`, a full disk shows here and not as a SIGBUS in the program.
    pub fn map(path: &Path, words: usize, sparse: bool) -> Result<Self, StoreError> {
        let map = || MmapOptions::new().len(words * 8).map_raw(&open_sized(path, words as u64 * 8, sparse)?);
        map().map(Self).map_err(StoreError::writing(path))
    }

    #[allow(unsafe_code)]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, writable and lives as long as `self`. Every process that shares it
        // changes it only through atomics.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / 8) }
    }
}

/// Opens or makes a file of at least this size. Racing processes ask for the same size, so none loses data.
fn open_sized(path: &Path, size: u64, sparse: bool) -> io::Result<File> {
    let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
    if file.metadata()?.len() < size {
        match (!sparse).then(|| rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, size)) {
            None | Some(Err(rustix::io::Errno::OPNOTSUPP)) => file.set_len(size)?,
            Some(result) => result?,
        }
    }
    Ok(file)
}
