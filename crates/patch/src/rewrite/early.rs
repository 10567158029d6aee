//! Starts the runtime of a rewritten program before `.preinit_array` and its libraries' constructors, which may call it.
//!
//! The program's relocations move, and gain one that has the loader call a function. Only glibc's loader runs
//! constructors before the entry point.

use std::ops::Range;

use object::{LittleEndian as LE, Object, ObjectSymbol, SymbolKind, elf};
use probity_binary::Binary;
use probity_model::ModuleAddress;

pub struct Early {
    /// The old table.
    relocations: Vec<u8>,
    /// Where in the file the values of `DT_RELA` and `DT_RELASZ` are.
    values: [usize; 2],
}

impl Early {
    /// `None` if nothing can call the program so early.
    pub fn of(binary: &Binary) -> Option<Self> {
        let file = binary.object()?;
        let exports = || file.dynamic_symbols().any(|it| it.is_definition() && it.kind() == SymbolKind::Text);
        if !super::needs_glibc(binary) || binary.dynamic(elf::DT_PREINIT_ARRAY).is_none() && !exports() {
            return None;
        }
        let value_at = |tag: u32| {
            let (offset, _) = binary.dynamic_entries().find(|(_, entry)| entry.d_tag.get(LE) == u64::from(tag))?;
            Some(offset + 8)
        };
        let table = binary.bytes_at(ModuleAddress(binary.dynamic(elf::DT_RELA)?));
        let relocations = table.get(..binary.dynamic(elf::DT_RELASZ)? as usize)?.into();
        Some(Self { relocations, values: [value_at(elf::DT_RELA)?, value_at(elf::DT_RELASZ)?] })
    }

    /// The size of the new table.
    pub fn size(&self) -> u64 {
        (self.relocations.len() + size_of::<elf::Rela64<LE>>()) as u64
    }

    /// The part of the file that [`Self::moved_to`] changes.
    pub fn entries(&self) -> Range<usize> {
        self.values[0].min(self.values[1])..self.values[0].max(self.values[1]) + 8
    }

    /// The new table, which calls `function` and puts its result at `result`.
    pub fn relocations(&self, function: u64, result: u64) -> Vec<u8> {
        let call = [result, elf::R_X86_64_IRELATIVE.into(), function].map(u64::to_le_bytes);
        [&self.relocations, call.as_flattened()].concat()
    }

    /// What to write, and where, so that the loader finds the new table at this address.
    pub fn moved_to(&self, address: u64) -> [(u64, Vec<u8>); 2] {
        [(self.values[0], address), (self.values[1], self.size())]
            .map(|(offset, value)| (offset as u64, value.to_le_bytes().into()))
    }
}
