//! Loads a file's DWARF.

use std::sync::Arc;

use gimli::{EndianArcSlice, LittleEndian, SectionId};
use object::{Object, ObjectSection};

use crate::Binary;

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
