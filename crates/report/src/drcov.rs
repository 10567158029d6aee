//! The blocks that ran, in version 2 of the format of DynamoRIO's drcov, which disassemblers' plug-ins read.
//!
//! A table of modules in text comes before eight bytes for each block: its offset, its size and its module.

use probity_base::printable;
use probity_binary::Listing;

use crate::{Error, Report};

pub fn file(report: &Report) -> Result<Vec<u8>, Error> {
    let modules = &report.coverage.modules;
    let mut text = format!(
        "DRCOV VERSION: 2\nDRCOV FLAVOR: drcov\nModule Table: version 2, count {}\nColumns: id, base, end, entry, path\n",
        modules.len()
    );
    if modules.is_empty() {
        return Err(Error::NoBlocks);
    }
    let (mut blocks, mut free) = (Vec::new(), 0u64);
    for (id, (name, module)) in (0..=u16::MAX).zip(modules) {
        let binary = report.binary_of(module).ok_or_else(|| Error::NoBinary(name.clone()))?;
        let (image, listing) = (binary.image_extent(), Listing::new(binary));
        // The runs had bases of their own, so these only keep the modules apart.
        let base = free.max(image.start.0);
        let end = base.saturating_add(image.end.0 - image.start.0);
        free = (end | 0xffff).saturating_add(1);
        // Readers split a row at each comma that a space follows, and go by the file's name.
        text += &format!("{id:3}, {base:#018x}, {end:#018x}, {:#018x}, {}\n", 0, printable(name).replace(", ", ",_"));
        for (&start, _) in module.functions.values().flat_map(|function| &function.blocks).filter(|(_, ran)| **ran) {
            let end = listing.block_end(start).0;
            for piece in (start.0..end).step_by(u16::MAX.into()) {
                let (offset, size) = ((piece - image.start.0) as u32, (end - piece).min(u16::MAX.into()) as u16);
                blocks.extend([&offset.to_le_bytes()[..], &size.to_le_bytes(), &id.to_le_bytes()].concat());
            }
        }
    }
    text += &format!("BB Table: {} bbs\n", blocks.len() / 8);
    Ok([text.into_bytes(), blocks].concat())
}
