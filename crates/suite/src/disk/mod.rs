//! A suite's folder: whose it is, who is using it, and reading and writing it whole.

mod corpus;
mod expected;
mod journal;
mod layout;
mod lock;
mod manifest;
pub(crate) mod names;
pub(crate) mod tree;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use probity_model::Case;

pub use corpus::Corpus;
use journal::Changes;
pub use lock::Lock;
use manifest::{MANIFEST, Manifest};
pub use names::{file_name, find_program};
use tree::Tree;

use crate::error::At;
use crate::{Error, Result, Suite};

/// What is no part of the suite proper, and is hidden from git. It also marks a folder as ours before the first write.
const WORK: &str = ".probity-work";

/// A suite's folder, locked until this is dropped.
pub struct SuiteFolder {
    tree: Tree,
    lock: Lock,
    is_writable: bool,
    is_new: bool,
}

impl SuiteFolder {
    /// For writing. Makes the folder if need be, and refuses one that holds anything but a suite.
    pub fn create(path: &Path) -> Result<Self> {
        let is_new = !path.exists();
        if is_new {
            fs::create_dir_all(path).at(path)?;
        }
        let mut folder = Self::lock(path, true)?;
        folder.is_new = is_new;
        if Self::is_suite(path) {
            // A newer format is refused before any work is done.
            folder.finish_last_write()?;
            Manifest::read(&folder.tree)?;
        } else if !folder.tree.has(WORK) && fs::read_dir(path).at(path)?.next().is_some() {
            return Err(Error::invalid(path, "is neither empty nor a probity suite, so it is left alone"));
        }
        Ok(folder)
    }

    /// An existing suite, for reading. Other readers may have it too.
    pub fn open(path: &Path) -> Result<Self> {
        Self::existing(path, false)
    }

    /// An existing suite, for reading and writing.
    pub fn edit(path: &Path) -> Result<Self> {
        Self::existing(path, true)
    }

    /// Whether a suite has been written to the folder.
    pub fn is_suite(path: &Path) -> bool {
        let Ok(root) = path.canonicalize() else { return false };
        let tree = Tree { root };
        Manifest::is_in(&tree) || journal::is_unfinished(&tree)
    }

    /// Whether the folder is a suite, or would be if its manifest could be read. [`Self::open`] says what is wrong.
    pub fn seems_suite(path: &Path) -> bool {
        Tree { root: path.into() }.has(MANIFEST) || Self::is_suite(path)
    }

    fn existing(path: &Path, is_writable: bool) -> Result<Self> {
        let folder = Self::lock(path, is_writable)?;
        if !Self::is_suite(path) {
            if folder.tree.has(MANIFEST) {
                Manifest::read(&folder.tree)?;
            }
            return Err(Error::invalid(path, format!("is not a probity suite: it has no valid {MANIFEST}")));
        }
        folder.finish_last_write()?;
        Ok(folder)
    }

    fn lock(path: &Path, is_writable: bool) -> Result<Self> {
        let root = path.canonicalize().at(path)?;
        if !root.is_dir() {
            return Err(Error::invalid(path, "is not a folder"));
        }
        Ok(Self { lock: Lock::take(&root, is_writable)?, tree: Tree { root }, is_writable, is_new: false })
    }

    fn finish_last_write(&self) -> Result<()> {
        if journal::is_unfinished(&self.tree) {
            self.lock.change(true)?;
            // Another reader may have done it while we waited.
            if journal::is_unfinished(&self.tree) {
                journal::finish(&self.tree)?;
            }
            self.lock.change(self.is_writable)?;
        }
        Ok(())
    }

    /// The suite, with its tests sorted by name.
    pub fn read(&self) -> Result<Suite> {
        layout::read(&self.tree)
    }

    /// Refuses a top-level file that another version wrote. `ours` starts with the line `FORMAT VERSION`.
    pub fn check_version(&self, name: &str, ours: &str) -> Result<()> {
        self.tree.check_version(name, ours)
    }

    /// Starts to put on the disk what others have left unwritten, such as a fresh build, so that a later write of the
    /// suite need not wait for that.
    pub fn flush_ahead(&self) {
        let tree = Tree { root: self.tree.root.clone() };
        let _ = std::thread::Builder::new().spawn(move || tree.flush());
    }

    /// Replaces the suite and these further top-level files, all or nothing. Files that the user added stay.
    pub fn write(&self, suite: &Suite, extra_files: &[(&str, &[u8])]) -> Result<()> {
        self.start_writing()?;
        let owned = layout::owned_files(&self.tree)?;
        let mut changes: Changes =
            owned.iter().filter(|name| self.tree.has(name)).map(|name| (name.clone(), None)).collect();
        let files = layout::files(suite, &self.tree.root)?;
        for (name, contents) in &files {
            let is_users = name.iter().count() > 1 && !owned.contains(name) && self.tree.root.join(name).is_file();
            let theirs = if is_users { Some(self.tree.read(name)?) } else { None };
            if let Some(theirs) = theirs.filter(|theirs| theirs != contents) {
                let is_free = |spare: &PathBuf| !self.tree.has(spare) && !files.contains_key(spare);
                changes.extend(
                    (1..).map(|number| kept_name(name, number)).find(is_free).map(|spare| (spare, Some(theirs))),
                );
            }
        }
        for &(name, contents) in extra_files {
            names::check_name(name)?;
            changes.insert(name.into(), Some(contents.to_vec()));
        }
        if !self.tree.has(layout::GIT_ATTRIBUTES) {
            let attributes = "# Every byte counts, so git must not convert line endings.\n* -text\n";
            changes.insert(layout::GIT_ATTRIBUTES.into(), Some(attributes.into()));
        }
        changes.extend(files.into_iter().map(|(name, contents)| (name, Some(contents))));
        journal::commit(&self.tree, &changes)?;
        // Other tools expect the folder even when there is no test.
        self.tree.make_folder(layout::INPUTS).map(drop)
    }

    /// Stores the expected results, masks and acceptances of a suite that was read from here, all or nothing, and
    /// changes nothing else.
    pub fn write_expectations(&self, suite: &Suite) -> Result<()> {
        self.start_writing()?;
        let mut changes: Changes = layout::result_files(suite).map(|(name, bytes)| (name, Some(bytes))).collect();
        let mut manifest = Manifest::read(&self.tree)?;
        if manifest.masks != suite.target.masks {
            manifest.masks.clone_from(&suite.target.masks);
            changes.insert(MANIFEST.into(), Some(manifest::to_json(&manifest)));
        }
        journal::commit(&self.tree, &changes)
    }

    /// The working corpus, which git ignores, and the cases that it already holds.
    pub fn corpus(&self) -> Result<(Corpus, Vec<Case>)> {
        self.start_writing()?;
        Corpus::open(&self.tree)
    }

    fn start_writing(&self) -> Result<()> {
        if !self.is_writable {
            return Err(Error::invalid(&self.tree.root, "was opened only for reading"));
        }
        self.finish_last_write()?;
        let work = self.tree.make_folder(WORK)?;
        let mut ignore =
            self.tree.open(Path::new(WORK).join(".gitignore"), File::options().write(true).create(true))?;
        ignore.write_all(b"*\n").at(&work)
    }
}

/// Where a user's file goes when the suite needs its name.
fn kept_name(name: &Path, number: u32) -> PathBuf {
    let mut kept = name.as_os_str().to_owned();
    kept.push(format!(".kept-{number}"));
    kept.into()
}

impl Drop for SuiteFolder {
    fn drop(&mut self) {
        if self.is_new {
            // This succeeds only if nothing was written.
            let _ = fs::remove_dir(&self.tree.root);
        }
    }
}
