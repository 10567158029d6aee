//! Names of tests, fixtures and the program. Those read from a suite are checked, as anyone may have written it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::Access;

use crate::{Error, Result};

const MAX_NAME_BYTES: usize = 60;

/// Turns any text, such as a C++ symbol, into a short name that is safe in a file system and a shell.
pub fn file_name(text: &str) -> String {
    let words = text.split(|character: char| !character.is_ascii_alphanumeric() && !"_-".contains(character));
    let mut name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_");
    name.truncate(MAX_NAME_BYTES);
    match name.trim_start_matches('-') {
        "" => "test".to_owned(),
        name => name.to_owned(),
    }
}

/// A name must be that of one file, not hidden, and fit to print.
pub fn check_name(name: &str) -> Result<()> {
    let is_printable = probity_base::show(name.as_bytes()) == name;
    if name.is_empty() || name.starts_with('.') || name.contains('/') || !is_printable {
        return Err(Error::invalid(name, "not a valid name for a test"));
    }
    Ok(())
}

/// Whether a path is made of plain names alone, so that it leads only downwards.
pub fn is_downward(path: &Path) -> bool {
    let is_plain = |part: &[u8]| !matches!(part, b"" | b"." | b"..") && !part.contains(&0);
    path.as_os_str().as_bytes().split(|&byte| byte == b'/').all(is_plain)
}

pub fn check_fixture_name(name: &Path) -> Result<()> {
    if !is_downward(name) {
        return Err(Error::invalid(name, "a fixture's name must be a relative path with no `.` or `..` in it"));
    }
    Ok(())
}

/// The program that a shell in `folder` would run, as an absolute path. A bare name that is not on `PATH` stays bare.
pub fn find_program(name: &Path, folder: &Path) -> PathBuf {
    if name.as_os_str().as_bytes().contains(&b'/') {
        return tidy(&folder.join(name));
    }
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_program = |file: &PathBuf| file.is_file() && rustix::fs::access(file, Access::EXEC_OK).is_ok();
    let mut candidates = std::env::split_paths(&path).filter(|entry| entry.is_absolute()).map(|entry| entry.join(name));
    candidates.find(is_program).unwrap_or_else(|| name.to_owned())
}

/// Resolves the folders of a path. The last name stays, as it may be a link that is meant to be followed afresh.
fn tidy(path: &Path) -> PathBuf {
    let resolved = path.parent().and_then(|folder| folder.canonicalize().ok()).zip(path.file_name());
    resolved.map_or_else(|| path.to_owned(), |(folder, name)| folder.join(name))
}

/// How a suite in `folder` best names its program, so that [`find_program`] finds it after a move: bare if it was
/// given so, relative if the two are near enough to move together, and otherwise absolute.
pub fn portable_program(program: &Path, argv0: &OsStr, folder: &Path) -> PathBuf {
    if !program.is_absolute() {
        return program.to_owned();
    }
    let is_same = |other: PathBuf| other.is_absolute() && other.canonicalize().ok() == program.canonicalize().ok();
    if !argv0.as_bytes().contains(&b'/') && is_same(find_program(argv0.as_ref(), folder)) {
        return argv0.into();
    }
    let program = tidy(program);
    let shared = program.components().zip(folder.components()).take_while(|(a, b)| a == b).count();
    let ups = folder.components().count() - shared;
    // The root and a folder in it, such as /home or /tmp, are no project's own, unless the suite lies right there.
    if shared <= 1 || (shared == 2 && ups > 1) {
        return program;
    }
    let start = if ups == 0 { vec![Component::CurDir] } else { vec![Component::ParentDir; ups] };
    start.into_iter().chain(program.components().skip(shared)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_gives_a_valid_name() {
        assert_eq!(file_name("ns::Parser<int>::parse-3"), "ns_Parser_int_parse-3");
        for text in ["", "..", "../../x", "-rf", "\x1b[2J", "é", &"x".repeat(999)] {
            let name = file_name(text);
            assert!(check_name(&name).is_ok() && !name.starts_with('-') && name.len() <= MAX_NAME_BYTES, "{name}");
        }
    }

    #[test]
    fn a_program_is_named_so_that_it_can_be_found_again() {
        let named = |program: &str, folder: &str| portable_program(program.as_ref(), "./p".as_ref(), folder.as_ref());
        assert_eq!(named("/none/project/build/p", "/none/project/tests/suite"), Path::new("../../build/p"));
        assert_eq!(named("/none/p", "/none/suite"), Path::new("../p"));
        assert_eq!(named("/none/suite/p", "/none/suite").as_os_str(), "./p");
        assert_eq!(named("/none/bin/p", "/other/suite"), Path::new("/none/bin/p"));
        let shell = find_program("sh".as_ref(), "/".as_ref());
        assert_eq!(portable_program(&shell, "sh".as_ref(), "/other".as_ref()), Path::new("sh"));
    }
}
