//! Notices a program that is rebuilt while a command uses it, since results from two builds must not be mixed.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use probity_model::Target;

use crate::{Error, Result};

/// A file's inode, size and time of modification, if it exists.
type Stamp = Option<(u64, u64, i64, i64)>;

/// Some files, and how they were when they were first seen.
#[derive(Clone, Debug, Default)]
pub struct Builds(Vec<(PathBuf, Stamp)>);

impl Builds {
    /// The program of a target, and the one that it is compared with.
    pub fn of(target: &Target) -> Self {
        let mut builds = Self::default();
        target.against.iter().chain([&target.program]).for_each(|path| builds.add(path));
        builds
    }

    /// Watches one more file, such as a library.
    pub fn add(&mut self, path: &Path) {
        self.0.push((path.into(), stamp(path)));
    }

    /// Gives [`Error::Rebuilt`] if one has been changed, replaced or removed.
    pub fn check(&self) -> Result<()> {
        let changed = self.0.iter().find(|(path, first)| stamp(path) != *first);
        changed.map_or(Ok(()), |(path, _)| Err(Error::Rebuilt(path.clone())))
    }
}

fn stamp(path: &Path) -> Stamp {
    path.metadata().ok().map(|file| (file.ino(), file.size(), file.mtime(), file.mtime_nsec()))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_file_that_is_rewritten_replaced_or_removed_is_noticed() {
        let changes: [fn(&Path); 3] = [
            |path| fs::write(path, "longer").unwrap(),
            |path| {
                fs::copy(path, path.with_extension("new"))
                    .and_then(|_| fs::rename(path.with_extension("new"), path))
                    .unwrap()
            },
            |path| fs::remove_file(path).unwrap(),
        ];
        let folder = tempfile::tempdir().unwrap();
        let target = Target { program: folder.path().join("program"), ..Target::default() };
        for change in changes {
            fs::write(&target.program, "old").unwrap();
            let builds = Builds::of(&target);
            builds.check().unwrap();
            change(&target.program);
            assert!(matches!(builds.check(), Err(Error::Rebuilt(path)) if path == target.program));
        }
    }
}
