//! Reads the files that the user names: starting inputs, fixtures and dictionaries.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use probity_base::read_within;

pub(crate) const LARGEST_INPUT: u64 = 16 << 20;
/// The limit on all starting inputs together, and on all fixtures together.
pub(crate) const LARGEST_TOTAL: u64 = 256 << 20;

/// A file, or the files below a folder, each with its path from `root`. Their sizes are taken from `room`. A file or
/// folder below it that is not `wanted` is passed over.
pub(crate) fn read_files(
    root: &Path,
    largest: u64,
    room: &mut u64,
    wanted: impl Fn(&Path) -> bool,
) -> Result<Vec<(PathBuf, Vec<u8>)>, String> {
    if !fs::metadata(root).map(|found| found.is_file() || found.is_dir()).map_err(|cause| cause.to_string())? {
        return Err("it is neither a file nor a folder".into());
    }
    let mut files = Vec::new();
    let entries = walkdir::WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter();
    for entry in entries.filter_entry(|entry| entry.depth() == 0 || wanted(entry.path())) {
        let entry = entry.map_err(|cause| cause.to_string())?;
        let path = entry.path();
        if !entry.file_type().is_file() {
            continue;
        }
        let contents = read_within(path, largest >> 20).map_err(|cause| match cause.kind() {
            ErrorKind::FileTooLarge => format!("{path:?} is larger than {} MiB", largest >> 20),
            _ => format!("cannot read {path:?}: {cause}"),
        })?;
        let size = contents.len() as u64;
        *room = room.checked_sub(size).ok_or(format!("the files hold more than {} MiB", LARGEST_TOTAL >> 20))?;
        files.push((path.strip_prefix(root).unwrap_or(path).to_owned(), contents));
    }
    Ok(files)
}

/// Whether a file or folder below `--inputs` is, or may hold, an input. In the output of AFL++ only three folders do.
pub fn is_input(path: &Path) -> bool {
    const OF_INPUTS: [&str; 3] = ["queue", "crashes", "hangs"];
    let is_afl_output = |folder: &Path| folder.join("fuzzer_setup").is_file() || folder.join("fuzzer_stats").is_file();
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return true };
    // Each earlier session leaves its own `crashes.DATE`.
    let holds_inputs = |path: &Path| path.file_prefix().is_some_and(|stem| OF_INPUTS.iter().any(|own| stem == *own));
    if is_afl_output(folder) {
        holds_inputs(path)
    } else if holds_inputs(folder) && is_afl_output(&folder.join("..")) {
        name != ".state" && name != "README.txt"
    } else {
        name != ".git"
    }
}
