//! A folder of coverage that any number of runs and processes add to.
//!
//! Writers change shared mappings of its files, so what they saw outlives a crash or SIGKILL, and the folder does not
//! grow with the number of runs. They record bare addresses; a reader symbolises those from the store's copy of each
//! module.

pub mod layout;
pub mod legend;
mod read;
mod recorder;
mod shared;

use std::ffi::OsString;
use std::fs;
use std::io::{ErrorKind, Write};
use std::ops::Range;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use probity_base::{LARGEST_STORED, check_size_limit, read_within, replace_file};
use probity_model::ModuleAddress;

pub use read::{Observed, StoredModule};
pub use recorder::Recorder;

use crate::StoreError;

/// The store that is used when none is named.
pub const DEFAULT_STORE: &str = "probity-cov";
/// The environment variable that names the store to an instrumented program.
pub const STORE_VARIABLE: &str = "PROBITY_COV";

/// A store. It holds nothing open, so it can be kept across `fork` and `chdir`.
#[derive(Clone, Debug)]
pub struct Store {
    folder: PathBuf,
}

/// An ELF file, as a store needs to know it.
#[derive(Clone, Debug)]
pub struct ModuleFile<'a> {
    /// Absolute, with links resolved.
    pub path: PathBuf,
    /// The build id, or else a hash of the loaded contents.
    pub build: String,
    /// All its code lies in here.
    pub code: Range<ModuleAddress>,
    /// The whole file.
    pub contents: &'a [u8],
}

/// A file that ran without being measured.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Skipped {
    /// The program or library.
    pub path: PathBuf,
    /// Why, such as `it is a 32-bit program`.
    pub reason: String,
}

impl Store {
    /// Opens a store, and makes it if it is not there. A folder that holds other things is refused.
    pub fn create(folder: &Path) -> Result<Store, StoreError> {
        match Self::open(folder) {
            Err(StoreError::Missing { .. }) => {
                let store = Store { folder: std::path::absolute(folder).map_err(StoreError::writing(folder))? };
                // A program with source probes makes its folder before the version's file.
                if store.list("")?.iter().any(|entry| !entry.ends_with(crate::source::UNITS)) {
                    // Another process may have made the store just now.
                    return Self::open(folder).map_err(|_| StoreError::Foreign { folder: folder.into() });
                }
                store.write(layout::VERSION_FILE, layout::VERSION.as_bytes())?;
                Ok(store)
            }
            result => result,
        }
    }

    /// Opens a store that exists; any other folder gives [`StoreError::Missing`].
    pub fn open(folder: &Path) -> Result<Store, StoreError> {
        let store = Store { folder: std::path::absolute(folder).map_err(StoreError::reading(folder))? };
        match store.read(layout::VERSION_FILE)? {
            Some(version) if version == layout::VERSION.as_bytes() => Ok(store),
            Some(version) => {
                let found = String::from_utf8_lossy(&version).trim().chars().take(20).collect();
                Err(StoreError::Version { folder: folder.into(), found })
            }
            None => Err(StoreError::Missing { folder: folder.into() }),
        }
    }

    /// The folder's absolute path.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The contents of a file in the store, if it is there.
    pub fn read(&self, name: impl AsRef<Path>) -> Result<Option<Vec<u8>>, StoreError> {
        let path = self.folder.join(name);
        match read_within(&path, LARGEST_STORED) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            result => result.map(Some).map_err(StoreError::reading(&path)),
        }
    }

    /// Puts a whole file in the store, atomically, and makes its folder.
    pub fn write(&self, name: impl AsRef<Path>, contents: &[u8]) -> Result<(), StoreError> {
        let path = self.folder.join(name);
        let folder = path.parent().unwrap_or(&self.folder);
        fs::create_dir_all(folder).map_err(StoreError::writing(folder))?;
        replace_file(&path, contents).map_err(StoreError::writing(&path))
    }

    /// Makes a file of zeros for programs to map, unless it is there.
    pub fn reserve(&self, name: impl AsRef<Path>, size: u64) -> Result<(), StoreError> {
        let path = self.folder.join(name);
        shared::open_sized(&path, size, false).map(drop).map_err(StoreError::writing(&path))
    }

    /// Fails if the disk is full or the folder read-only. A running program has no way to say that it met with either.
    pub fn check_room(&self) -> Result<(), StoreError> {
        let page = [0; 4096];
        let file = check_size_limit(page.len() as u64).and_then(|()| tempfile::tempfile_in(&self.folder));
        let written = file.and_then(|mut file| file.write_all(&page));
        written.map_err(StoreError::writing(&self.folder))
    }

    /// The paths in one of the store's folders, sorted, less files that are still being written.
    pub fn list(&self, name: impl AsRef<Path>) -> Result<Vec<PathBuf>, StoreError> {
        let folder = self.folder.join(name);
        let mut paths: Vec<_> = match fs::read_dir(&folder) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            entries => entries.and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()),
        }
        .map_err(StoreError::reading(&folder))?;
        paths.retain(|path| path.file_name().is_some_and(|name| !name.as_bytes().starts_with(b".")));
        paths.sort();
        Ok(paths)
    }

    /// Makes a module known, unless the store has seen another build at its path, and gives its folder.
    pub fn register(&self, module: &ModuleFile) -> Result<PathBuf, StoreError> {
        let claim = layout::claim(&module.path);
        match self.read(&claim)? {
            None => self.write(&claim, module.build.as_bytes())?,
            Some(build) if build == module.build.as_bytes() => {}
            Some(_) => {
                return Err(StoreError::DifferentBuild { folder: self.folder.clone(), module: module.path.clone() });
            }
        }
        let folder = self.folder.join(layout::module(&module.build));
        let image = folder.join(layout::image(module.contents.len()));
        if !image.exists() {
            self.write(folder.join(layout::PATH), module.path.as_os_str().as_bytes())?;
            self.write(image, module.contents)?;
        }
        Ok(folder)
    }

    /// Notes that a file ran without being measured, for summaries and reports.
    pub fn note_skipped(&self, path: &Path, reason: &str) -> Result<(), StoreError> {
        let path = path.as_os_str().as_bytes();
        self.write(format!("{}/{}", layout::SKIPPED, layout::hash(path)), &[path, b"\0", reason.as_bytes()].concat())
    }

    /// The files that ran without being measured, in any run.
    pub fn skipped(&self) -> Result<Vec<Skipped>, StoreError> {
        let mut all = Vec::new();
        for note in self.list(layout::SKIPPED)? {
            let mut path = self.read(&note)?.unwrap_or_default();
            let end = path.iter().position(|&byte| byte == 0).ok_or(StoreError::Damaged { path: note })?;
            let reason = String::from_utf8_lossy(&path[end + 1..]).into();
            path.truncate(end);
            all.push(Skipped { path: OsString::from_vec(path).into(), reason });
        }
        all.sort();
        Ok(all)
    }
}
