//! Loads a file's DWARF, and gives the inlined calls at an address.

use std::sync::Arc;

use gimli::{EndianArcSlice, LittleEndian, SectionId};
use object::{Object, ObjectSection};
use probity_model::ModuleAddress;

use crate::symbols::demangle;
use crate::{Binary, source_path};

pub type Reader = EndianArcSlice<LittleEndian>;
pub type Dwarf = gimli::Dwarf<Reader>;

/// DEFLATE cannot shrink data further, so a section that claims more is damaged.
const MOST_COMPRESSION: u64 = 1032;

pub fn load(binary: &Binary) -> Option<Dwarf> {
    let file = binary.debug_file().unwrap_or(binary);
    if !file.has_own_dwarf() {
        return None;
    }
    let mut dwarf = load_sections(file)?;
    if let Some(supplement) = file.supplement().as_ref().and_then(load_sections) {
        dwarf.set_sup(supplement);
    }
    Some(dwarf)
}

fn load_sections(file: &Binary) -> Option<Dwarf> {
    let object = file.object()?;
    let read = |id: SectionId| {
        // Where variables live is the bulk of optimised code's DWARF, and is not needed.
        let is_needed = !matches!(id, SectionId::DebugLoc | SectionId::DebugLocLists | SectionId::DebugMacro);
        let data = object.section_by_name(id.name()).filter(|_| is_needed)?.compressed_data().ok()?;
        (data.uncompressed_size <= MOST_COMPRESSION * data.data.len() as u64).then(|| data.decompress().ok())?
    };
    Dwarf::load(|id| Ok::<_, ()>(Reader::new(Arc::from(read(id).unwrap_or_default()), LittleEndian))).ok()
}

/// A function that is running at some address, and how far it has got.
#[derive(Default)]
pub struct SourceFrame {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

pub struct SourceIndex(addr2line::Context<Reader>);

impl SourceIndex {
    pub fn new(binary: &Binary) -> Option<Self> {
        addr2line::Context::from_dwarf(load(binary)?).ok().map(Self)
    }

    /// Innermost first; all but the last are inlined.
    pub fn frames(&self, address: ModuleAddress) -> Vec<SourceFrame> {
        let Ok(mut frames) = self.0.find_frames(address.0).skip_all_loads() else { return Vec::new() };
        let frames = std::iter::from_fn(|| frames.next().ok()?).map(|frame| SourceFrame {
            function: frame.function.and_then(|name| Some(demangle(&name.raw_name().ok()?))),
            file: frame.location.as_ref().and_then(|location| location.file.map(source_path::normalise)),
            line: frame.location.and_then(|location| location.line),
        });
        frames.collect()
    }
}
