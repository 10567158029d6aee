//! Changes many files of a suite as one step.
//!
//! The new files are first written, numbered, into the work folder. Renaming the list of changes into place then
//! commits them: before it the suite is untouched, and after it only renames and removals remain, which whoever opens
//! the suite next can finish. The files are on the disk before that rename, so no kill, full disk or power cut leaves
//! half a suite.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::layout;
use super::tree::{Tree, if_present};
use crate::error::At;
use crate::{Error, Result};

const PENDING: &str = ".probity-work/pending";
const LIST: &str = ".probity-work/pending/changes";

/// New contents by path, or `None` to remove the file.
pub type Changes = BTreeMap<PathBuf, Option<Vec<u8>>>;

pub fn commit(tree: &Tree, changes: &Changes) -> Result<()> {
    if let Err(error) = prepare(tree, changes) {
        discard(tree)?;
        return Err(error);
    }
    finish(tree)
}

fn prepare(tree: &Tree, changes: &Changes) -> Result<()> {
    discard(tree)?;
    let pending = tree.make_folder(PENDING)?;
    let mut list = Vec::new();
    // Removals go first, as a file may give way to a folder of its name.
    let (removed, written): (Vec<_>, Vec<_>) = changes.iter().partition(|(_, contents)| contents.is_none());
    let is_news = |&(name, contents): &(&PathBuf, &Option<Vec<u8>>)| tree.read(name).ok() != *contents;
    for (number, (name, contents)) in removed.into_iter().chain(written.into_iter().filter(is_news)).enumerate() {
        let place = tree.path(name)?;
        if let Some(contents) = contents {
            check_room(tree, name, changes)?;
            fs::write(pending.join(number.to_string()), contents).at(&place)?;
        }
        list.push(if contents.is_some() { b'+' } else { b'-' });
        list.extend(name.as_os_str().as_bytes().iter().chain(&[0]));
    }
    let draft = pending.join("draft");
    fs::write(&draft, list).at(&draft)?;
    tree.flush()?;
    fs::rename(&draft, tree.root.join(LIST)).at(&draft)
}

/// Makes sure that nothing will be in a file's way once the removals are done, as a committed change must not fail.
fn check_room(tree: &Tree, name: &Path, changes: &Changes) -> Result<()> {
    let goes = |name: &Path| changes.get(name) == Some(&None);
    let is_folder = |name: &Path| tree.root.join(name).symlink_metadata().is_ok_and(|found| found.is_dir());
    let mut above = name.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty());
    if let Some(file) = above.find(|&folder| tree.has(folder) && !is_folder(folder) && !goes(folder)) {
        return Err(Error::invalid(tree.root.join(file), "is a file, where the suite needs a folder"));
    }
    let mut folders = Vec::from_iter(is_folder(name).then(|| name.to_owned()));
    while let Some(folder) = folders.pop() {
        let inside = tree.list(&folder)?.into_iter().map(|entry| folder.join(entry));
        let (inner, files): (Vec<_>, Vec<_>) = inside.partition(|entry| is_folder(entry));
        if (inner.is_empty() && files.is_empty()) || !files.iter().all(|file| goes(file)) {
            return Err(Error::invalid(tree.root.join(name), "is a folder, where the suite needs a file"));
        }
        folders.extend(inner);
    }
    Ok(())
}

fn discard(tree: &Tree) -> Result<()> {
    let pending = tree.path(PENDING)?;
    if_present(fs::remove_dir_all(&pending)).at(&pending).map(drop)
}

/// Whether a committed change is yet to be finished.
pub fn is_unfinished(tree: &Tree) -> bool {
    tree.has(LIST)
}

/// Carries out the committed changes. Any part of this may already have been done.
pub fn finish(tree: &Tree) -> Result<()> {
    let list = tree.read(LIST)?;
    for (number, entry) in list.split(|&byte| byte == 0).enumerate() {
        let Some((&sign, name)) = entry.split_first() else { continue };
        let name = Path::new(OsStr::from_bytes(name));
        if !layout::may_write(name) {
            return Err(Error::invalid(tree.root.join(LIST), "names a file that is not the suite's"));
        }
        let (place, new) = (tree.path(name)?, tree.root.join(PENDING).join(number.to_string()));
        if sign == b'-' && (place.is_symlink() || !place.is_dir()) {
            if_present(fs::remove_file(&place)).at(&place)?;
            let mut folders = place.ancestors().skip(1).take_while(|&folder| folder != tree.root);
            let _ = folders.try_for_each(fs::remove_dir);
        } else if sign == b'+' && new.is_file() {
            place.parent().map(fs::create_dir_all).transpose().and_then(|_| fs::rename(new, &place)).at(&place)?;
        }
    }
    let list = tree.root.join(LIST);
    fs::remove_file(&list).at(&list)?;
    discard(tree)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_cut_short_at_any_step_can_be_finished() {
        let changes = |files: &[(&str, Option<&str>)]| -> Changes {
            files.iter().map(|&(name, contents)| (name.into(), contents.map(Vec::from))).collect()
        };
        let old = changes(&[("inputs/a", Some("1")), ("inputs/b", Some("2"))]);
        let new = changes(&[("inputs/a", None), ("inputs/b", Some("3")), ("inputs/c", Some("4"))]);
        for steps_done in 0..=3 {
            let folder = tempfile::tempdir().unwrap();
            let tree = Tree { root: folder.path().to_owned() };
            let state = || ["inputs/a", "inputs/b", "inputs/c"].map(|name| tree.read(name).ok());
            commit(&tree, &old).unwrap();
            prepare(&tree, &new).unwrap();
            assert_eq!(state(), [Some(b"1".to_vec()), Some(b"2".to_vec()), None]);
            for (step, name) in new.keys().enumerate().take(steps_done) {
                match step {
                    0 => fs::remove_file(tree.root.join(name)).unwrap(),
                    _ => fs::rename(tree.root.join(PENDING).join(step.to_string()), tree.root.join(name)).unwrap(),
                }
            }
            assert!(is_unfinished(&tree));
            finish(&tree).unwrap();
            assert_eq!(state(), [None, Some(b"3".to_vec()), Some(b"4".to_vec())]);
        }
    }
}
