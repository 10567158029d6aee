//! Whether a file can be the program under test.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as LE, elf};

use crate::{Binary, Cause, Error};

/// Checks that the file is an x86-64 executable that this machine can start. It does not search `PATH`.
pub fn check_program(path: &Path) -> Result<(), Error> {
    match Binary::open(path) {
        Ok(binary) => check_elf(&binary).map_err(|cause| cause.at(path)),
        Err(Error { cause: Cause::NotElf, .. }) => {
            Err(crate::elf::map(path).map_or_else(|cause| cause, |data| other_format(path, &data)).at(path))
        }
        Err(error) => Err(error),
    }
}

fn check_elf(binary: &Binary) -> Result<(), Cause> {
    match binary.header.e_type(LE) {
        elf::ET_DYN if is_library(binary) => return Err(Cause::SharedLibrary),
        elf::ET_EXEC | elf::ET_DYN => {}
        elf::ET_REL => return Err(Cause::ObjectFile),
        elf::ET_CORE => return Err(Cause::CoreDump),
        other => return Err(Cause::Damaged(format!("unknown file type {other}"))),
    }
    if !binary.is_code(binary.entry()) {
        return Err(Cause::NoCode);
    }
    if let Some(segment) = binary.segments(elf::PT_INTERP).next() {
        let interpreter = Path::new(OsStr::from_bytes(segment.interpreter(LE, binary.data())?.unwrap_or_default()));
        if !interpreter.is_file() {
            return Err(Cause::MissingInterpreter(interpreter.into()));
        }
    }
    if fs::metadata(binary.path())?.permissions().mode() & 0o111 == 0 {
        return Err(Cause::NotExecutable);
    }
    Ok(())
}

/// A position-independent executable has a library's file type. It differs in its interpreter or, if static, a flag.
pub(crate) fn is_library(binary: &Binary) -> bool {
    let flags = binary.dynamic(elf::DT_FLAGS_1).unwrap_or(0);
    binary.segments(elf::PT_INTERP).next().is_none() && flags & u64::from(elf::DF_1_PIE) == 0
}

fn other_format(path: &Path, data: &[u8]) -> Cause {
    match data {
        [b'#', b'!', rest @ ..] => {
            let head = String::from_utf8_lossy(&rest[..rest.len().min(4096)]);
            match libtool_program(path, &head) {
                Some(program) => Cause::LibtoolWrapper(program),
                None => Cause::Script(head.lines().next().unwrap_or_default().trim().chars().take(80).collect()),
            }
        }
        [b'M', b'Z', ..] => Cause::OtherFormat("a Windows program"),
        [0xce | 0xcf, 0xfa, 0xed, 0xfe, ..] => Cause::OtherFormat("a macOS program"),
        _ if data.starts_with(b"!<arch>\n") => Cause::OtherFormat("an archive or static library"),
        _ => Cause::NotElf,
    }
}

/// A wrapper opens with `# NAME - temporary wrapper script for .libs/NAME`.
fn libtool_program(wrapper: &Path, head: &str) -> Option<PathBuf> {
    let (_, rest) = head.split_once(" - temporary wrapper script for ")?;
    Some(wrapper.parent()?.join(rest.lines().next()?.trim()))
}
