//! The programs that must run as they are: neither under the engine nor with probes.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use object::elf;
use rustix::fs::Mode;

/// Why a program cannot be watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Unwatchable {
    #[error("it is a 32-bit program or another machine's, and only 64-bit x86-64 is supported")]
    Foreign,
    #[error("it is setuid or setgid, or has file capabilities, and would lose those rights; try a plain copy of it")]
    Privileged,
}

impl Unwatchable {
    /// Why this program must run as it is, if it must. Scripts and missing files are left to `exec`.
    pub fn of(program: &Path) -> Option<Self> {
        let metadata = program.metadata().ok().filter(|metadata| metadata.is_file())?;
        // An ELF header up to its machine. A setuid program need not be readable.
        let mut head = Vec::new();
        let _ = File::open(program).and_then(|file| file.take(20).read_to_end(&mut head));
        let is_foreign = head.starts_with(&elf::ELFMAG)
            && (head.get(4) == Some(&elf::ELFCLASS32)
                || head.get(18..20).is_some_and(|machine| machine != elf::EM_X86_64.to_le_bytes()));
        let has = |bits| Mode::from_raw_mode(metadata.mode()).contains(bits);
        let has_capabilities = || rustix::fs::getxattr(program, "security.capability", &mut [0u8; 64]).is_ok();
        if is_foreign {
            Some(Self::Foreign)
        } else if !head.starts_with(b"#!") && (has(Mode::SUID) || has(Mode::SGID | Mode::XGRP) || has_capabilities()) {
            Some(Self::Privileged)
        } else {
            None
        }
    }
}
