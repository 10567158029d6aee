//! The paths of source files, which are kept as text.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// Removes `.` and `..`, so that one file has one name whichever folder it was compiled from.
pub fn normalise(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part == ".." && parts.last().is_some_and(|&last| last != "..") {
            parts.pop();
        } else {
            parts.push(part);
        }
    }
    format!("{}{}", if path.starts_with('/') { "/" } else { "" }, parts.join("/"))
}

/// Finds a file again whose bytes that are not UTF-8 have become U+FFFD. Each such name is replaced by the one entry
/// of its folder that reads the same, where there is one.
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
