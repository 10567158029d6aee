//! The source line of each instruction.

use probity_model::ModuleAddress;

use crate::dwarf::{self, Reader};
use crate::{Binary, source_path};

/// A file's line tables, each read when it is first needed.
pub struct SourceLines(addr2line::Context<Reader>);

impl SourceLines {
    /// `None` without DWARF.
    pub fn new(binary: &Binary) -> Option<Self> {
        addr2line::Context::from_dwarf(dwarf::load(binary)?).ok().map(Self)
    }

    /// The file and line that the instruction was compiled from; for inlined code, those of the inlined function.
    pub fn at(&self, address: ModuleAddress) -> Option<(String, u32)> {
        let location = self.0.find_location(address.0).ok()??;
        Some((source_path::normalise(location.file?), location.line?))
    }
}
