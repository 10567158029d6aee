//! Runs `LLVMFuzzerTestOneInput` as a program, by preloading a driver that replaces `main`.

use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use probity_binary::{HARNESS_DRIVERS, HARNESS_FUNCTION, Linkage};
use probity_model::{INPUT_NAME, Target};

use super::put_first;
use crate::error::At;
use crate::{Error, Result};

/// The names and contents of the driver, and of the program that hosts it for a library. `runtime/harness.c` says how
/// they are used.
pub const HARNESS_FILES: [(&str, &[u8]); 2] = [
    (HARNESS_DRIVERS[0], include_bytes!(concat!(env!("OUT_DIR"), "/libprobity-harness.so"))),
    (HARNESS_DRIVERS[1], include_bytes!(concat!(env!("OUT_DIR"), "/probity-harness"))),
];

pub fn prepare(target: &mut Target, linkage: &Linkage) -> Result<()> {
    check(linkage).map_err(|problem| Error::invalid(&target.program, problem))?;
    let folder = unpack()?;
    let [driver, host] = HARNESS_FILES.map(|(name, _)| folder.join(name));
    put_first(target, "LD_PRELOAD", driver);
    if target.input_is_file() {
        put_first(target, "PROBITY_INPUT", INPUT_NAME);
    }
    if linkage.is_library {
        let library = std::mem::replace(&mut target.program, host);
        put_first(target, "PROBITY_LIBRARY", library);
        // A sanitizer cannot join a process that has started.
        linkage.sanitizer_libraries.iter().rev().for_each(|runtime| put_first(target, "LD_PRELOAD", runtime));
    }
    Ok(())
}

fn check(linkage: &Linkage) -> Result<(), String> {
    let lacks_runtime = linkage.is_library && !linkage.holds_sanitizer && linkage.sanitizer_libraries.is_empty();
    if !linkage.has_harness && linkage.is_library {
        Err(format!("is a shared library that does not export {HARNESS_FUNCTION}"))
    } else if !linkage.has_harness {
        Err(format!("has no symbol {HARNESS_FUNCTION}; give a build of the harness that is not stripped"))
    } else if !linkage.is_dynamic {
        Err("is linked statically, so its harness cannot be called; give a build without -static".into())
    } else if let Some(sanitizer) = linkage.sanitizer.filter(|_| lacks_runtime) {
        Err(format!("is a library that lacks the runtime of {sanitizer}; link it as a program, with -fsanitize=fuzzer"))
    } else {
        Ok(())
    }
}

/// The folder that holds [`HARNESS_FILES`]. It is the same each time, so that searches repeat and nothing piles up.
fn unpack() -> Result<PathBuf> {
    let (user, mut contents) = (rustix::process::geteuid().as_raw(), DefaultHasher::new());
    HARNESS_FILES.hash(&mut contents);
    let folder = std::env::temp_dir().join(format!("probity-harness-{user}-{:016x}", contents.finish()));
    let folder = std::path::absolute(&folder).at(&folder)?;
    if folder.as_os_str().as_bytes().iter().any(|byte| b" :".contains(byte)) {
        return Err(Error::invalid(folder, "LD_PRELOAD cannot name a path with a space or colon; set another TMPDIR"));
    }
    DirBuilder::new().recursive(true).mode(0o700).create(&folder).at(&folder)?;
    let found = folder.symlink_metadata().at(&folder)?;
    if !found.is_dir() || found.uid() != user || found.mode() & 0o022 != 0 {
        return Err(Error::invalid(folder, "is not a folder that only you can change; remove it, or set TMPDIR"));
    }
    HARNESS_FILES.into_iter().try_for_each(|(name, bytes)| place(&folder, name, bytes).at(&folder.join(name)))?;
    Ok(folder)
}

/// Other commands may be doing the same, so the file appears whole or not at all.
fn place(folder: &Path, name: &str, bytes: &[u8]) -> std::io::Result<()> {
    if fs::read(folder.join(name)).is_ok_and(|found| found == bytes) {
        return Ok(());
    }
    probity_base::replace_with(&folder.join(name), 0o700, bytes.len() as u64, |mut draft| draft.write_all(bytes))
}
