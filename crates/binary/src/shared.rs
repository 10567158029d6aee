//! The files of a running program, whose tables are parsed once however many parts of probity ask about them.

use std::cell::RefCell;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{Binary, Cause, Error};

/// A file's device, inode and time of last change, which tell that it was replaced.
type Version = (u64, u64, i64, i64);

thread_local! {
    // One for each thread, since a lock could be held while the program forks.
    static OPEN: RefCell<FxHashMap<PathBuf, (Version, Arc<Binary>)>> = RefCell::default();
}

impl Binary {
    /// Like [`Self::open`], but the file stays open for later calls. It is for the modules of one program.
    pub fn shared(path: &Path) -> Result<Arc<Binary>, Error> {
        let file = path.metadata().map_err(|error| Cause::from(error).at(path))?;
        let version = (file.dev(), file.ino(), file.ctime(), file.ctime_nsec());
        OPEN.with_borrow_mut(|open| match open.get(path) {
            Some((known, binary)) if *known == version => Ok(binary.clone()),
            _ => {
                let binary = Arc::new(Self::open(path)?);
                open.insert(path.into(), (version, binary.clone()));
                Ok(binary)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_file_is_shared_until_it_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let [path, draft] = ["program", "draft"].map(|name| folder.path().join(name));
        fs::copy("/bin/true", &path).unwrap();
        let first = Binary::shared(&path).unwrap();
        assert!(Arc::ptr_eq(&first, &Binary::shared(&path).unwrap()));
        fs::copy("/bin/sh", &draft).and_then(|_| fs::rename(draft, &path)).unwrap();
        assert_eq!(Binary::shared(&path).unwrap().data(), fs::read("/bin/sh").unwrap());
    }
}
