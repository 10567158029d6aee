//! Follows calls through the PLT and GOT.

use iced_x86::{Mnemonic, Register};
use probity_model::ModuleAddress;
use rustc_hash::FxHashMap;

use super::ImportId;
use super::sweep::{Code, Target};
use crate::ranges::{Span, span};
use crate::{Binary, Pointer};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Resolved {
    UnderTest(ModuleAddress),
    Import(ImportId),
    Unknown,
}

pub struct Resolver<'a> {
    binary: &'a Binary,
    code: &'a Code,
    /// Slots elsewhere are variables, which the program may change.
    got: [Option<Span>; 2],
    known: FxHashMap<Target, Resolved>,
    ids: FxHashMap<String, ImportId>,
    pub imports: Vec<String>,
}

impl<'a> Resolver<'a> {
    pub fn new(binary: &'a Binary, code: &'a Code) -> Self {
        let got = [".got", ".got.plt"].map(|name| binary.section(name));
        Self { binary, code, got, known: FxHashMap::default(), ids: FxHashMap::default(), imports: Vec::new() }
    }

    pub fn resolve(&mut self, target: Target) -> Resolved {
        if let Some(&known) = self.known.get(&target) {
            return known;
        }
        let resolved = match target {
            Target::Direct(address) if self.code.part_at(address).is_some() => Resolved::UnderTest(address),
            Target::Direct(address) => match self.stub_slot(address) {
                Some(slot) => self.through(slot),
                None => self.function(address),
            },
            Target::Slot(slot) => self.through(slot),
            Target::Computed => Resolved::Unknown,
        };
        self.known.insert(target, resolved);
        resolved
    }

    /// The slot that a PLT stub jumps through. mold's stubs first load an index.
    fn stub_slot(&self, stub: ModuleAddress) -> Option<ModuleAddress> {
        let mut instructions = self.binary.decoder(&span(stub.0, 16)).into_iter();
        let jump = instructions.find(|it| it.mnemonic() != Mnemonic::Endbr64 && it.op0_register() != Register::R11D)?;
        let is_stub = jump.mnemonic() == Mnemonic::Jmp && jump.memory_base() == Register::RIP;
        is_stub.then(|| ModuleAddress(jump.memory_displacement64()))
    }

    fn through(&mut self, slot: ModuleAddress) -> Resolved {
        if !self.got.iter().flatten().any(|got| got.contains(&slot)) {
            return Resolved::Unknown;
        }
        match (self.binary.pointer_at(slot), self.binary.relocation_at(slot)) {
            (Some(address), _) => self.function(address),
            (_, Some(Pointer::Import(name))) => self.import(name),
            (_, Some(&Pointer::Ifunc(resolver))) => self.import_at(resolver),
            _ => Resolved::Unknown,
        }
    }

    fn function(&mut self, address: ModuleAddress) -> Resolved {
        if self.code.part_at(address).is_some() { Resolved::UnderTest(address) } else { self.import_at(address) }
    }

    fn import_at(&mut self, address: ModuleAddress) -> Resolved {
        match self.binary.symbols_at(address).first() {
            Some(symbol) => self.import(&symbol.name),
            None => self.import(&self.binary.name_at(address)),
        }
    }

    fn import(&mut self, name: &str) -> Resolved {
        Resolved::Import(*self.ids.entry(name.into()).or_insert_with(|| {
            self.imports.push(name.into());
            ImportId(self.imports.len() as u32 - 1)
        }))
    }
}
