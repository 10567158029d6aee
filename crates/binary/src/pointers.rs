//! The pointers in a file's data, most of which the loader fills in.

use object::read::elf::{Rela, SectionHeader, Sym};
use object::{LittleEndian as LE, SymbolIndex, elf};
use probity_model::ModuleAddress;

use crate::Binary;

/// What the loader puts in a slot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pointer {
    /// An address in this module.
    Local(ModuleAddress),
    /// The address of the symbol with this name, in whichever module defines it first.
    Import(String),
    /// What the resolver at this address returns.
    Ifunc(ModuleAddress),
}

impl Binary {
    /// The dynamic relocations that make pointers, sorted by slot.
    pub fn pointers(&self) -> &[(ModuleAddress, Pointer)] {
        self.pointers.get_or_init(|| {
            let mut pointers = Vec::new();
            let sections = self.sections();
            for section in sections.iter().filter(|section| section.sh_flags(LE) & u64::from(elf::SHF_ALLOC) != 0) {
                if let Ok(Some((relocations, link))) = section.rela(LE, self.data()) {
                    let symbols = sections.symbol_table_by_index(LE, self.data(), link).unwrap_or_default();
                    let name = |index| symbols.symbol(index).ok()?.name(LE, symbols.strings()).ok();
                    pointers.extend(relocations.iter().filter_map(|relocation| read_relocation(relocation, name)));
                } else if let Ok(Some(slots)) = section.relr(LE, self.data()) {
                    let local = |slot| Some((slot, Pointer::Local(ModuleAddress(self.word_at(slot)?))));
                    pointers.extend(slots.map(ModuleAddress).filter_map(local));
                }
            }
            pointers.sort_by_key(|&(slot, _)| slot);
            pointers
        })
    }

    pub(crate) fn relocation_at(&self, slot: ModuleAddress) -> Option<&Pointer> {
        let pointers = self.pointers();
        Some(&pointers[pointers.binary_search_by_key(&slot, |&(slot, _)| slot).ok()?].1)
    }

    /// Where in this module a slot points when the program starts.
    pub(crate) fn pointer_at(&self, slot: ModuleAddress) -> Option<ModuleAddress> {
        match self.relocation_at(slot) {
            Some(Pointer::Local(target)) => Some(*target),
            Some(Pointer::Import(name)) => self.exported(name),
            None if self.is_fixed() => {
                self.word_at(slot).map(ModuleAddress).filter(|&target| !self.bytes_at(target).is_empty())
            }
            _ => None,
        }
    }

    /// This module's own definition of a symbol that it also imports, as libraries do.
    pub(crate) fn exported(&self, name: &str) -> Option<ModuleAddress> {
        let symbol = self.symbols_named(name).next()?;
        (symbol.global && symbol.kind != crate::SymbolKind::Ifunc).then_some(symbol.address)
    }

    pub(crate) fn word_at(&self, address: ModuleAddress) -> Option<u64> {
        self.array_at(address).map(u64::from_le_bytes)
    }
}

fn read_relocation<'a>(
    relocation: &elf::Rela64<LE>,
    name: impl Fn(SymbolIndex) -> Option<&'a [u8]>,
) -> Option<(ModuleAddress, Pointer)> {
    let addend = ModuleAddress(relocation.r_addend(LE) as u64);
    let pointer = match relocation.r_type(LE, false) {
        elf::R_X86_64_RELATIVE => Pointer::Local(addend),
        elf::R_X86_64_IRELATIVE => Pointer::Ifunc(addend),
        elf::R_X86_64_GLOB_DAT | elf::R_X86_64_JUMP_SLOT | elf::R_X86_64_64 if addend.0 == 0 => {
            Pointer::Import(String::from_utf8_lossy(name(relocation.symbol(LE, false)?)?).into())
        }
        _ => return None,
    };
    Some((ModuleAddress(relocation.r_offset(LE)), pointer))
}
