//! Files of words that many processes change at once.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::fs::FallocateFlags;
use rustix::io::Errno;

use crate::StoreError;

const PAGE: usize = probity_model::PAGE as usize;

/// A shared mapping of a file. No descriptor stays open.
pub struct SharedWords {
    map: MmapRaw,
    /// For each page, whether it is known to have its place on the disk.
    has_room: Vec<AtomicBool>,
}

impl SharedWords {
    /// A full disk shows here, or for a `sparse` file in [`Self::make_room`], and not as a SIGBUS in the program.
    pub fn map(path: &Path, words: usize, sparse: bool) -> Result<Self, StoreError> {
        let map = || MmapOptions::new().len(words * 8).map_raw(&open_sized(path, words as u64 * 8, sparse)?);
        let has_room = (0..(words * 8).div_ceil(PAGE)).map(|_| AtomicBool::new(!sparse)).collect();
        Ok(Self { map: map().map_err(StoreError::writing(path))?, has_room })
    }

    /// Whether the word at this index may be used.
    pub fn make_room(&self, index: usize) -> bool {
        let page = index * 8 / PAGE;
        if !self.has_room[page].load(Relaxed) {
            // The call gives this error where an access would give SIGBUS.
            let error = self.map.advise_range(Advice::PopulateWrite, page * PAGE, 1).err();
            if error.is_some_and(|error| Errno::from_io_error(&error) == Some(Errno::FAULT)) {
                return false;
            }
            self.has_room[page].store(true, Relaxed);
        }
        true
    }

    #[allow(unsafe_code)]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, writable and lives as long as `self`. Every process that shares it
        // changes it only through atomics.
        unsafe { std::slice::from_raw_parts(self.map.as_ptr().cast(), self.map.len() / 8) }
    }
}

/// Opens or makes a file of at least this size. Racing processes ask for the same size, so none loses data.
pub fn open_sized(path: &Path, size: u64, sparse: bool) -> io::Result<File> {
    let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
    if file.metadata()?.len() < size {
        probity_base::check_size_limit(size)?;
        // The size changes last, since a disk that fills up would leave it at some part.
        match (!sparse).then(|| rustix::fs::fallocate(&file, FallocateFlags::KEEP_SIZE, 0, size)) {
            None | Some(Ok(()) | Err(Errno::OPNOTSUPP)) => file.set_len(size)?,
            Some(Err(error)) => return Err(error.into()),
        }
    }
    Ok(file)
}
