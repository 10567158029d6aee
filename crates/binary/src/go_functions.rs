//! The functions of a Go program, from the table that its runtime needs and that stripping therefore leaves.

use probity_model::ModuleAddress;

use crate::{Binary, Symbol, SymbolKind};

/// The table's section in a fixed and in a position-independent program.
const SECTIONS: [&str; 2] = [".gopclntab", ".data.rel.ro.gopclntab"];
/// Those of Go 1.18 and Go 1.20, whose tables agree in all that is read here.
const MAGIC_NUMBERS: [u32; 2] = [0xffff_fff0, 0xffff_fff1];
/// An instance of a generic function spells out its types.
const LONGEST_NAME: usize = 1024;

/// `None` if there is no table in a known format.
pub fn read(binary: &Binary) -> Option<Vec<Symbol>> {
    let table = SECTIONS.iter().find_map(|name| binary.section(name))?.start;
    let half = |at| binary.array_at(at).map(u32::from_le_bytes);
    let word = |index: u64| binary.array_at(table + 8 * index).map(u64::from_le_bytes);
    half(table).filter(|magic| MAGIC_NUMBERS.contains(magic))?;
    let (count, names, index) = (word(1)?, table + word(4)?, table + word(8)?);
    let text = word(3).filter(|&start| start != 0).map(ModuleAddress);
    let text = text.or_else(|| Some(binary.section(".text")?.start))?;

    // Each row holds the offsets of a function's code and of its record. One more row says where the code ends.
    let function = |number: u64| {
        let row = index + 8 * number;
        let (start, record, end) = (half(row)?, half(row + 4)?, half(row + 8)?);
        let name = binary.string_at(names + u64::from(half(index + u64::from(record) + 4)?), LONGEST_NAME);
        Some(Symbol {
            name: String::from_utf8_lossy(name.unwrap_or_default()).into(),
            address: text + u64::from(start),
            size: end.checked_sub(start).filter(|&size| size > 0)?.into(),
            kind: SymbolKind::Function,
            global: false,
            weak: false,
            object: None,
        })
    };
    let functions = (0..count).map_while(function).take_while(|symbol| binary.is_code(symbol.address));
    Some(functions.filter(|symbol| !symbol.name.is_empty()).collect())
}
