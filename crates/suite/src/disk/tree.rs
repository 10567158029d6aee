//! Access to the files below a folder that follows no symbolic link, since a suite from elsewhere may hold any.

use std::ffi::OsString;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::names::is_downward;
use crate::error::At;
use crate::{Error, Result};

/// The largest file that is read, in bytes.
const MAX_FILE: u64 = 1 << 30;
/// The most bytes of a file that are searched for its version.
const LONGEST_HEADING: u64 = 64;
const IS_LINK: &str = "is a symbolic link, which a suite may not hold";

pub struct Tree {
    pub root: PathBuf,
}

/// Turns "no such file" into `None`.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
        other => other.map(Some),
    }
}

/// Also gives the file's size.
fn open_regular(path: &Path, options: &mut OpenOptions) -> Result<(File, u64)> {
    // Opening a FIFO would otherwise wait.
    let file = match options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path) {
        Err(error) if error.raw_os_error() == Some(libc::ELOOP) => return Err(Error::invalid(path, IS_LINK)),
        opened => opened.at(path)?,
    };
    match file.metadata().at(path)? {
        found if !found.is_file() => Err(Error::invalid(path, "is not a regular file")),
        found if found.len() > MAX_FILE => Err(Error::invalid(path, "is larger than 1 GiB")),
        found => Ok((file, found.len())),
    }
}

impl Tree {
    /// The full path of an entry, once it is sure that no link leads there. The entry itself may be one.
    pub fn path(&self, name: impl AsRef<Path>) -> Result<PathBuf> {
        let (name, path) = (name.as_ref(), self.root.join(&name));
        if !is_downward(name) {
            return Err(Error::invalid(path, "leads out of the suite"));
        }
        match path.ancestors().skip(1).take_while(|&folder| folder != self.root).find(|folder| folder.is_symlink()) {
            Some(link) => Err(Error::invalid(link, IS_LINK)),
            None => Ok(path),
        }
    }

    /// The same, for an entry that is to be used as a folder or file, and so may not be a link.
    pub fn real_path(&self, name: impl AsRef<Path>) -> Result<PathBuf> {
        let mut path = self.path(name.as_ref().join("x"))?;
        path.pop();
        Ok(path)
    }

    pub fn open(&self, name: impl AsRef<Path>, options: &mut OpenOptions) -> Result<File> {
        open_regular(&self.path(name)?, options).map(|(file, _)| file)
    }

    pub fn read(&self, name: impl AsRef<Path>) -> Result<Vec<u8>> {
        let path = self.path(name)?;
        let (file, size) = open_regular(&path, File::options().read(true))?;
        let mut bytes = Vec::with_capacity(size as usize);
        file.take(size).read_to_end(&mut bytes).at(&path)?;
        Ok(bytes)
    }

    /// Refuses a file whose first line, `FORMAT VERSION`, differs from that of `ours` in the version alone.
    pub fn check_version(&self, name: &str, ours: &str) -> Result<()> {
        let (ours, mut start) = (ours.lines().next().unwrap_or_default(), Vec::new());
        if self.has(name) {
            let file = self.open(name, File::options().read(true))?;
            file.take(LONGEST_HEADING).read_to_end(&mut start).at(&self.root.join(name))?;
        }
        let start = String::from_utf8_lossy(&start);
        let found = start.lines().next().unwrap_or_default().trim_end();
        match (found.split_once(' '), ours.split_once(' ')) {
            (Some((format, version)), Some((our_format, our_version)))
                if format == our_format && version != our_version =>
            {
                let problem = format!("is {format} version {version}, but this probity reads version {our_version}");
                Err(Error::invalid(self.root.join(name), problem))
            }
            _ => Ok(()),
        }
    }

    /// Waits until all that was written is on the disk. One call for the file system is far quicker than one a file.
    pub fn flush(&self) -> Result<()> {
        rustix::fs::syncfs(File::open(&self.root).at(&self.root)?).at(&self.root)
    }

    pub fn has(&self, name: impl AsRef<Path>) -> bool {
        self.root.join(name).symlink_metadata().is_ok()
    }

    /// The sorted names in a folder. Git keeps no empty folder, so a missing one is empty.
    pub fn list(&self, folder: impl AsRef<Path>) -> Result<Vec<OsString>> {
        let path = self.real_path(folder)?;
        let entries = if_present(fs::read_dir(&path)).at(&path)?.into_iter().flatten();
        let mut names = entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>().at(&path)?;
        names.sort();
        Ok(names)
    }

    pub fn make_folder(&self, name: impl AsRef<Path>) -> Result<PathBuf> {
        let path = self.real_path(name)?;
        fs::create_dir_all(&path).at(&path)?;
        Ok(path)
    }
}
