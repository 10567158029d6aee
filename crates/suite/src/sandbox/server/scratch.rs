//! The folders that a run may write: filled before it, read after it, and emptied for the next.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use memchr::memmem;
use probity_model::{Limits, SCRATCH_FOLDER};
use rustix::fs::{MemfdFlags, memfd_create};

use super::sys;
use crate::{Entry, Files};

/// The most files and folders that a run may make.
pub const MAX_NEW_FILES: usize = 10_000;

/// The longest path, in bytes, that a run may make in the scratch folder.
const MAX_PATH: usize = 2048;

/// The date of every file that a run starts with (September 2001), as programs copy it into their output.
const FILE_TIMES: [i64; 4] = [1_000_000_000, 0, 1_000_000_000, 0];

pub struct Scratch {
    path: PathBuf,
    temporary: Vec<TemporaryFolder>,
    is_on_host: bool,
}

/// A private /tmp or the like. What a run leaves there is no part of its result.
pub struct TemporaryFolder {
    path: PathBuf,
    kept: BTreeSet<OsString>,
    /// The size of a tmpfs folder counts its entries, so this tells cheaply that none was added.
    size_and_mode: (u64, u32),
}

/// What the scratch folder held when a run started.
pub struct Start<'a> {
    /// Each file's contents, or `None` for a folder.
    entries: BTreeMap<&'a [u8], Option<&'a [u8]>>,
    pub bytes: u64,
}

impl TemporaryFolder {
    pub fn new(path: PathBuf) -> io::Result<Self> {
        let kept = fs::read_dir(&path)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<_>>()?;
        let found = path.metadata()?;
        Ok(Self { path, kept, size_and_mode: (found.size(), found.mode()) })
    }

    fn reset(&self) -> io::Result<()> {
        let found = self.path.metadata()?;
        if (found.size(), found.mode()) != self.size_and_mode {
            sys::chmod(&self.path, self.size_and_mode.1.into())?;
            empty(&self.path, &self.kept)?;
        }
        Ok(())
    }

    fn bytes_used(&self) -> u64 {
        rustix::fs::statvfs(&self.path).map_or(0, |found| (found.f_blocks - found.f_bfree) * found.f_frsize)
    }
}

impl Scratch {
    pub fn in_namespace(path: PathBuf, temporary: Vec<TemporaryFolder>) -> Self {
        Self { path, temporary, is_on_host: false }
    }

    pub fn on_host(temporary: &Path) -> io::Result<Self> {
        let path = tempfile::Builder::new().prefix("probity-").tempdir_in(temporary)?.keep().canonicalize()?;
        Ok(Self { path, temporary: Vec::new(), is_on_host: true })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn writable(&self) -> impl Iterator<Item = &Path> {
        self.temporary.iter().map(|folder| folder.path.as_path()).chain([self.path()])
    }

    fn clear(&self) -> io::Result<()> {
        self.temporary.iter().try_for_each(TemporaryFolder::reset)?;
        sys::chmod(&self.path, 0o700)?;
        empty(&self.path, &BTreeSet::new())
    }

    /// Leaves the folder with exactly these files, given by name and contents.
    pub fn fill<'a>(&self, files: &[(&'a [u8], &'a [u8])]) -> io::Result<Start<'a>> {
        self.clear()?;
        let mut entries = BTreeMap::new();
        let place = |name| self.path.join(OsStr::from_bytes(name));
        for &(name, contents) in files {
            for slash in memchr::memchr_iter(b'/', name) {
                if entries.insert(&name[..slash], None).is_none() {
                    fs::create_dir(place(&name[..slash]))?;
                }
            }
            write_dated(&File::create(place(name))?, contents)?;
            entries.insert(name, Some(contents));
        }
        // Source probes know the folder by this date.
        sys::set_times(File::open(&self.path)?.as_raw_fd(), None, &FILE_TIMES)?;
        Ok(Start { entries, bytes: files.iter().map(|(_, contents)| contents.len() as u64).sum() })
    }

    /// Calls `visit` with each entry's name and attributes, a folder before its contents. Returns false, early, if
    /// `visit` does or the run has made too many entries.
    fn walk(&self, start: &Start, mut visit: impl FnMut(&Path, &Metadata) -> io::Result<bool>) -> io::Result<bool> {
        let mut folders = vec![PathBuf::new()];
        let mut count = 0;
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(self.path.join(&folder))? {
                let entry = entry?;
                let (name, found) = (folder.join(entry.file_name()), entry.metadata()?);
                count += 1;
                if count > start.entries.len() + MAX_NEW_FILES
                    || name.as_os_str().len() > MAX_PATH
                    || !visit(&name, &found)?
                {
                    return Ok(false);
                }
                if found.is_dir() {
                    folders.push(name);
                }
            }
        }
        Ok(true)
    }

    /// Whether a run in progress has written too much. Its temporary files count as memory, which they are.
    pub fn is_overfull(&self, start: &Start, limits: &Limits) -> bool {
        let mut bytes = 0u64;
        let fits = self.walk(start, |_, found| {
            bytes = bytes.saturating_add(if found.is_file() { found.size() } else { 0 });
            Ok(bytes <= limits.output.saturating_add(start.bytes))
        });
        // An error means that the folder changed under us, and the next look will do.
        fits.is_ok_and(|fits| !fits)
            || self.temporary.iter().map(TemporaryFolder::bytes_used).sum::<u64>() > limits.memory
    }

    /// What a run that has ended changed, or `None` if the files grew by more than `room`.
    pub fn changes(&self, start: &Start, room: u64) -> io::Result<Option<Files>> {
        sys::chmod(&self.path, 0o700)?;
        let mut changes: Files = start.entries.keys().map(|name| (name.to_vec(), Entry::Removed)).collect();
        let mut bytes = 0u64;
        let fits = self.walk(start, |name, found| {
            let (path, key) = (self.path.join(name), name.as_os_str().as_bytes());
            let needed = if found.is_dir() { 0o500 } else { 0o400 };
            if found.mode() & needed != needed && !found.is_symlink() {
                sys::chmod(&path, 0o700)?;
            }
            if is_coverage_data(name) {
                changes.remove(key);
                return Ok(true);
            }
            let entry = if found.is_file() {
                bytes = bytes.saturating_add(found.size());
                if bytes > room.saturating_add(start.bytes) {
                    return Ok(false);
                }
                Entry::File(fs::read(path)?)
            } else if found.is_symlink() {
                Entry::Link(self.disguise(fs::read_link(path)?.into_os_string().into_vec()))
            } else if found.is_dir() {
                Entry::Folder
            } else {
                Entry::Special
            };
            match (entry, start.entries.get(key)) {
                (Entry::Folder, Some(None)) => changes.remove(key),
                (Entry::File(now), Some(Some(before))) if now == *before => changes.remove(key),
                (Entry::File(now), _) => changes.insert(key.to_vec(), Entry::File(self.disguise(now))),
                (entry, _) => changes.insert(key.to_vec(), entry),
            };
            Ok(true)
        })?;
        Ok(fits.then_some(changes))
    }

    /// Gives the scratch folder its usual name wherever output holds another, so that results agree on all machines.
    pub fn disguise(&self, output: Vec<u8>) -> Vec<u8> {
        let real = self.path.as_os_str().as_bytes();
        if real == SCRATCH_FOLDER.as_bytes() {
            return output;
        }
        let mut disguised = Vec::with_capacity(output.len());
        let mut copied = 0;
        for at in memmem::find_iter(&output, real) {
            disguised.extend_from_slice(&output[copied..at]);
            disguised.extend_from_slice(SCRATCH_FOLDER.as_bytes());
            copied = at + real.len();
        }
        disguised.extend_from_slice(&output[copied..]);
        disguised
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.is_on_host {
            let _ = self.clear().and_then(|()| fs::remove_dir(&self.path));
        }
    }
}

/// Whether an instrumented build wrote this, rather than the program's own code.
fn is_coverage_data(name: &Path) -> bool {
    name.starts_with(probity_coverage::DEFAULT_STORE)
        || name == Path::new("gmon.out")
        || name.extension().is_some_and(|extension| extension == "gcda" || extension == "profraw")
}

fn write_dated(mut file: &File, contents: &[u8]) -> io::Result<()> {
    file.write_all(contents)?;
    sys::set_times(file.as_raw_fd(), None, &FILE_TIMES)
}

/// A regular file that is in no folder, open for reading.
pub fn nameless_file(contents: &[u8]) -> io::Result<File> {
    let file = File::from(memfd_create("input", MemfdFlags::CLOEXEC)?);
    write_dated(&file, contents)?;
    let link = format!("/proc/self/fd/{}", file.as_raw_fd());
    sys::chmod(&link, 0o644)?;
    File::open(link)
}

/// Removes all but `kept` from a folder, whatever the modes and the depth: each inner folder is first moved to the top.
fn empty(top: &Path, kept: &BTreeSet<OsString>) -> io::Result<()> {
    let mut folders = vec![top.to_owned()];
    let mut spare_names = (0u64..).map(|number| top.join(format!(".emptying-{number}")));
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(&folder)?.collect::<io::Result<Vec<_>>>()? {
            let mut path = entry.path();
            if folder == top && kept.contains(&entry.file_name()) {
                continue;
            } else if !entry.file_type()?.is_dir() {
                fs::remove_file(path)?;
                continue;
            }
            sys::chmod(&path, 0o700)?;
            if let Some(spare) =
                spare_names.by_ref().take_while(|_| folder != top).find(|name| name.symlink_metadata().is_err())
            {
                fs::rename(&path, &spare)?;
                path = spare;
            }
            folders.push(path);
        }
        if folder != top {
            fs::remove_dir(folder)?;
        }
    }
    Ok(())
}
