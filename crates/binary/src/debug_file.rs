//! Finds separate debug files, in the places that GDB's manual gives.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Object;

use crate::Binary;
use crate::elf::{hex, map};

const DEBUG_FOLDER: &str = "/usr/lib/debug";

impl Binary {
    /// The file that holds the DWARF and symbols that were stripped from this one.
    pub(crate) fn debug_file(&self) -> Option<&Binary> {
        self.debug_file.get_or_init(|| self.find_debug_file(Path::new(DEBUG_FOLDER)).map(Box::new)).as_deref()
    }

    fn find_debug_file(&self, root: &Path) -> Option<Binary> {
        if self.has_own_dwarf() {
            return None;
        }
        self.build_id().and_then(|id| by_build_id(root, id)).or_else(|| self.by_debug_link(root))
    }

    pub(crate) fn has_own_dwarf(&self) -> bool {
        self.section(".debug_info").or_else(|| self.section(".zdebug_info")).is_some()
    }

    fn by_debug_link(&self, root: &Path) -> Option<Binary> {
        let (name, checksum) = self.object()?.gnu_debuglink().ok()??;
        let folder = self.folder()?;
        let folders = [folder.join(".debug"), root.join(folder.strip_prefix("/").ok()?), folder];
        let mut candidates = folders.iter().filter_map(|folder| open(&folder.join(OsStr::from_bytes(name))));
        candidates.find(|candidate| crc32fast::hash(candidate.data()) == checksum)
    }

    /// The file into which `dwz` moved the DWARF that this one shares with others.
    pub(crate) fn supplement(&self) -> Option<Binary> {
        let (name, id) = self.object()?.gnu_debugaltlink().ok()??;
        let named = open(&self.folder()?.join(OsStr::from_bytes(name))).filter(|file| file.build_id() == Some(id));
        named.or_else(|| by_build_id(Path::new(DEBUG_FOLDER), id))
    }

    fn folder(&self) -> Option<PathBuf> {
        // A store's copy goes by the path of its original, which may be gone.
        Some(self.path().canonicalize().unwrap_or_else(|_| self.path().into()).parent()?.into())
    }
}

fn by_build_id(root: &Path, id: &[u8]) -> Option<Binary> {
    let (first, rest) = id.split_at_checked(1)?;
    let path = root.join(format!(".build-id/{}/{}.debug", hex(first), hex(rest)));
    open(&path).filter(|file| file.build_id() == Some(id))
}

pub(crate) fn open(path: &Path) -> Option<Binary> {
    Binary::parse(path, map(path).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_debug_file_is_found_by_build_id() {
        let root = tempfile::tempdir().unwrap();
        let script = "echo 'int main(){}' | gcc -g -xc - -Wl,--build-id=0xabcdef01 -o p && mkdir -p .build-id/ab \
                      && objcopy --only-keep-debug p .build-id/ab/cdef01.debug && strip p";
        assert!(Command::new("sh").args(["-c", script]).current_dir(&root).status().unwrap().success());
        let stripped = Binary::open(&root.path().join("p")).unwrap();
        assert!(!stripped.has_own_dwarf());
        assert!(stripped.find_debug_file(root.path()).unwrap().has_own_dwarf());
    }
}
