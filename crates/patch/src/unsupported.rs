//! The programs and libraries that cannot be instrumented.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use object::elf;

/// Why a file cannot be instrumented.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Unsupported {
    #[error("it is a 32-bit program, and only 64-bit x86-64 is supported")]
    ThirtyTwoBit,
    #[error("it is setuid or setgid, or has file capabilities, and would lose those rights; try a plain copy of it")]
    Privileged,
    #[error("it was made by `probity rewrite`, and records its own coverage")]
    Rewritten,
    #[error("it has no code")]
    NoCode,
    #[error("the loader changes its code (text relocations)")]
    TextRelocations,
    #[error("it spans more than 1 GB of addresses")]
    TooLarge,
    #[error("the code in memory is not the file's; was it rebuilt, or is a debugger in it?")]
    Changed,
    #[error("its loader does not announce libraries, so they are left out")]
    SilentLoader,
    #[error("its leak checker needs ptrace, so its children and the libraries that it opens later are left out")]
    LeakChecker,
    #[error("it is a library with no DT_INIT, and no room for one")]
    NoInitialiser,
}

impl Unsupported {
    /// Why this program must run as it is, if it must. Scripts and unreadable files are left to `exec`.
    pub fn of(program: &Path) -> Option<Self> {
        let metadata = program.metadata().ok().filter(|metadata| metadata.is_file())?;
        let mut head = [0; 5];
        let _ = File::open(program).and_then(|mut file| file.read_exact(&mut head));
        let has = |bits| metadata.mode() & bits == bits;
        let has_capabilities = || rustix::fs::getxattr(program, "security.capability", &mut [0u8; 64]).is_ok();
        if head.starts_with(&elf::ELFMAG) && head[4] == elf::ELFCLASS32 {
            Some(Self::ThirtyTwoBit)
        } else if !head.starts_with(b"#!")
            && (has(libc::S_ISUID) || has(libc::S_ISGID | libc::S_IXGRP) || has_capabilities())
        {
            Some(Self::Privileged)
        } else {
            None
        }
    }

    pub(crate) fn at(self, path: &Path) -> crate::Error {
        crate::Error::Unsupported { path: path.into(), reason: self }
    }
}
