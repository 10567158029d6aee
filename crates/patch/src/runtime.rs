//! The code that goes inside instrumented programs, as `build.rs` compiled it from `runtime/`.

use std::sync::LazyLock;

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol};

/// What the runtime's `notify` leaves in `r10`.
pub const HOOK_MAGIC: u64 = u64::from_be_bytes(*b"\0probity");

/// Position-independent code, and the offsets of its entries; see `runtime/entries.S`.
pub struct Runtime {
    pub code: Vec<u8>,
    pub call: u64,
    pub hook: u64,
    pub early: u64,
    pub program: u64,
    pub library: u64,
}

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| read().expect("build.rs links the runtime"));

fn read() -> Option<Runtime> {
    // The copy is aligned, as the parser needs.
    let bytes = include_bytes!(concat!(env!("OUT_DIR"), "/runtime")).to_vec();
    let file = ElfFile64::<LittleEndian>::parse(&*bytes).ok()?;
    let offset = |name| Some(file.symbol_by_name(name)?.address());
    Some(Runtime {
        code: file.section_by_name(".text")?.data().ok()?.into(),
        call: offset("probity_call")?,
        hook: offset("probity_hook")?,
        early: offset("probity_early")?,
        program: offset("probity_program")?,
        library: offset("probity_library")?,
    })
}
