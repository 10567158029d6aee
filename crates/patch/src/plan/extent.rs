//! The addresses of a module, and what its headers say about patching it.

use std::ops::Range;

use object::read::elf::ProgramHeader;
use object::{LittleEndian as LE, elf};
use probity_binary::Binary;

use crate::Unsupported;

pub use probity_model::PAGE;
/// Leaves a 32-bit offset room to reach the probes' stubs from all of a module.
const MOST_ADDRESSES: u64 = 1 << 30;

pub struct Extent {
    /// The largest executable segment, which alone gets probes.
    pub text: Range<u64>,
    /// Where that is in the file.
    pub text_offset: u64,
    /// Whether the file asks for it to be writable.
    pub is_writable: bool,
    /// From the first segment to the end of the last.
    pub whole: Range<u64>,
}

impl Extent {
    pub fn of(binary: &Binary) -> Result<Extent, Unsupported> {
        if binary.is_rewritten() {
            return Err(Unsupported::Rewritten);
        }
        let flags = binary.dynamic(elf::DT_FLAGS).unwrap_or(0);
        if binary.dynamic(elf::DT_TEXTREL).is_some() || flags & u64::from(elf::DF_TEXTREL) != 0 {
            return Err(Unsupported::TextRelocations);
        }
        let loads = binary.segments(elf::PT_LOAD);
        let executable = loads.clone().filter(|load| load.p_flags(LE) & elf::PF_X != 0 && load.p_filesz(LE) > 0);
        let text = executable.max_by_key(|load| load.p_filesz(LE)).ok_or(Unsupported::NoCode)?;
        let low = loads.clone().map(|load| load.p_vaddr(LE)).min().unwrap_or(0);
        let high = loads
            .map(|load| load.p_vaddr(LE).saturating_add(load.p_memsz(LE).max(load.p_filesz(LE))))
            .max()
            .unwrap_or(0);
        if high - low > MOST_ADDRESSES || high >= 1 << 47 {
            return Err(Unsupported::TooLarge);
        }
        let start = text.p_vaddr(LE);
        Ok(Extent {
            text: start..start + text.p_filesz(LE),
            text_offset: text.p_offset(LE),
            is_writable: text.p_flags(LE) & elf::PF_W != 0,
            whole: low..high,
        })
    }

    /// The file's bytes of [`Extent::text`].
    pub fn code<'a>(&self, binary: &'a Binary) -> &'a [u8] {
        &binary.data()[self.text_offset as usize..][..(self.text.end - self.text.start) as usize]
    }
}

/// Go's runtime looks up the address of every fault and preemption, and preempts anywhere.
pub fn is_go(binary: &Binary) -> bool {
    [".go.buildinfo", ".gopclntab", ".note.go.buildid"].iter().any(|name| binary.section(name).is_some())
}

/// Whether the module may make its own code read-only again, as programs that patch themselves do.
pub fn may_protect_itself(binary: &Binary) -> bool {
    let is_imported =
        |(_, pointer): &(_, _)| matches!(pointer, probity_binary::Pointer::Import(name) if name == "mprotect");
    // A sanitizer that is linked in defines its own.
    binary.dynamic(elf::DT_NEEDED).is_none()
        || binary.pointers().iter().any(is_imported)
        || binary.dynamic_symbol("mprotect").is_some()
}
