//! The folder of an export: whose it is, and replacing its contents so that a kill or a full disk spoils nothing.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::{CTEST, DATA, FORMAT, SCRIPT};
use crate::disk::tree::{Tree, if_present};
use crate::error::At;
use crate::{Error, Lock, Result};

/// Where all is written first. One that a killed export has left marks the folder as ours.
const DRAFT: &str = ".probity-draft";
const FORMAT_FILE: &str = "data/format";
const GIT_ATTRIBUTES: &str = ".gitattributes";

/// Refuses a folder that is not new, empty or an earlier export.
pub fn check(folder: &Path) -> Result<()> {
    let tree = Tree { root: folder.into() };
    if tree.read(FORMAT_FILE).is_ok_and(|text| text.starts_with(b"probity-export ")) {
        return tree.check_version(FORMAT_FILE, FORMAT);
    }
    if !tree.has(DRAFT) && fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Error::invalid(folder, "is neither empty nor an exported suite, so it is left alone"));
    }
    Ok(())
}

/// A failure leaves the earlier export whole, and no link is ever followed.
pub fn replace(folder: &Path, files: impl Iterator<Item = (PathBuf, Vec<u8>)>) -> Result<()> {
    let _lock = Lock::take(folder, true)?;
    let (tree, draft) = (Tree { root: folder.into() }, folder.join(DRAFT));
    let discard = || if_present(fs::remove_dir_all(&draft)).at(&draft).map(drop);
    // A shell cannot read a script with CRLF.
    let attributes = (GIT_ATTRIBUTES.into(), format!("/{SCRIPT} -text\n").into());
    discard()?;
    let result = write(&draft, files.chain([attributes])).and_then(|()| tree.flush()).and_then(|()| {
        let (new, old) = (draft.join(DATA), folder.join(DATA));
        // Not every file system can exchange two folders.
        if renameat_with(CWD, &new, CWD, &old, RenameFlags::EXCHANGE).is_err() {
            if_present(fs::rename(&old, draft.join("earlier"))).and_then(|_| fs::rename(&new, &old)).at(&old)?;
        }
        let mut names = [SCRIPT, CTEST].into_iter().chain((!tree.has(GIT_ATTRIBUTES)).then_some(GIT_ATTRIBUTES));
        names.try_for_each(|name| fs::rename(draft.join(name), folder.join(name)).at(&folder.join(name)))
    });
    result.and(discard())
}

fn write(draft: &Path, files: impl Iterator<Item = (PathBuf, Vec<u8>)>) -> Result<()> {
    for (name, bytes) in files {
        let (path, mode) = (draft.join(&name), if name == Path::new(SCRIPT) { 0o777 } else { 0o666 });
        let file = path.parent().map(fs::create_dir_all).transpose();
        let file = file.and_then(|_| File::options().write(true).create_new(true).mode(mode).open(&path));
        file.and_then(|mut file| file.write_all(&bytes)).at(&draft.with_file_name(name))?;
    }
    Ok(())
}
