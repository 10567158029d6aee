//! Finds a file again from its name as text, in which bytes that are not UTF-8 have become U+FFFD.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// The path with each such name replaced by the one entry of its folder that reads the same, where there is one.
pub fn restore_path(path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    let is_lossy = |name: &OsStr| name.to_string_lossy().contains(char::REPLACEMENT_CHARACTER);
    if !is_lossy(path.as_os_str()) {
        return path.into();
    }
    path.iter().fold(PathBuf::new(), |folder, name| {
        let entries = is_lossy(name).then(|| Path::new(".").join(&folder).read_dir().ok()).flatten();
        let names = entries.into_iter().flatten().flatten().map(|entry| entry.file_name());
        match &Vec::from_iter(names.filter(|real| OsStr::new(&*real.to_string_lossy()) == name))[..] {
            [real] => folder.join(real),
            _ => folder.join(name),
        }
    })
}
