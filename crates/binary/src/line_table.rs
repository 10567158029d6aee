//! Every line that has code, and where each function is declared.

use std::sync::Arc;

use gimli::{AttributeValue, DebuggingInformationEntry, Reader as _, UnitRef};
use iced_x86::Mnemonic;
use probity_coverage::SourceLine;
use probity_model::ModuleAddress;
use rustc_hash::FxHashMap;

use crate::dwarf::{self, Reader};
use crate::ranges::{self, Span};
use crate::{Binary, source_path};

const NOP: u8 = 0x90;
const RETURN: u8 = 0xc3;

/// Code that was compiled from one place in the source.
pub struct Row {
    /// Empty for a statement whose code starts with that of the next row.
    pub span: Span,
    pub source: SourceLine,
    pub column: u64,
    /// Whether a statement starts here. Other rows are pieces that an optimiser moved.
    pub is_statement: bool,
}

impl Row {
    /// Whether its code starts with a `nop`, which GCC emits for a `return` that was left out.
    pub fn starts_with_nop(&self, binary: &Binary) -> bool {
        binary.array_at(self.span.start) == Some([NOP])
    }

    fn ends_with_return(&self, binary: &Binary) -> bool {
        binary.bytes_in(&self.span).last() == Some(&RETURN)
            && binary.decoder(&self.span).into_iter().last().is_some_and(|last| last.mnemonic() == Mnemonic::Ret)
    }
}

/// What a function's own entry in `.debug_info` says.
#[derive(Clone, Copy)]
pub struct Declaration {
    /// The line of its name.
    pub line: Option<u32>,
    /// Whether GCC compiled it without optimising, so that its epilogue carries the place of its closing brace.
    pub is_plain_gcc: bool,
}

#[derive(Default)]
pub struct LineTable {
    /// Sorted by address.
    rows: Vec<Row>,
    pub declarations: FxHashMap<ModuleAddress, Declaration>,
}

impl Binary {
    /// Where the statements start whose lines a report may count, in order. This is quicker than a report's reading.
    pub fn statements(&self) -> Vec<(ModuleAddress, SourceLine)> {
        let (mut statements, mut table) = (Vec::new(), LineTable::default());
        for_each_unit(self, |unit| {
            table.read_rows(self, unit);
            let is_plain_gcc = is_plain_gcc(unit);
            let is_brace = |row: &Row| is_plain_gcc && !row.starts_with_nop(self) && row.ends_with_return(self);
            let files = table.rows.chunk_by(|a, b| a.source.file == b.source.file);
            let rows = files.filter(|rows| !source_path::is_toolchain(&rows[0].source.file)).flatten();
            let rows = rows.filter(|row| row.is_statement && !is_brace(row));
            statements.extend(rows.map(|row| (row.span.start, row.source.clone())));
            table.rows.clear();
        });
        statements.sort_by_key(|&(address, _)| address);
        statements
    }
}

impl LineTable {
    /// Empty without DWARF. Of a damaged unit, what comes before the damage is kept.
    pub fn read(binary: &Binary) -> Self {
        let mut table = Self::default();
        for_each_unit(binary, |unit| {
            table.read_rows(binary, unit);
            table.read_declarations(unit);
        });
        table.rows.sort_by_key(|row| row.span.start);
        table
    }

    /// The rows that start in a stretch of code.
    pub fn rows_in(&self, code: &Span) -> &[Row] {
        ranges::overlapping(&self.rows, code, |row| row.span.start..row.span.start + 1)
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Whether the linker has made one function, which starts here, of several with the same code.
    pub fn is_folded(&self, entry: ModuleAddress) -> bool {
        // Each has its own rows at the entry, of which the first is its heading and only the last has code.
        let functions = self.rows_in(&(entry..entry + 1)).split_inclusive(|row| !row.span.is_empty());
        let mut headings = functions.map(|rows| (rows[0].source.line, rows[0].source.file.rsplit('/').next()));
        headings.next().is_some_and(|first| headings.any(|other| other != first))
    }

    /// The row of the instruction at an address.
    pub fn row_at(&self, address: ModuleAddress) -> Option<&Row> {
        self.rows[..self.rows.partition_point(|row| row.span.start <= address)]
            .last()
            .filter(|row| address < row.span.end)
    }

    fn read_rows(&mut self, binary: &Binary, unit: UnitRef<Reader>) -> Option<()> {
        let mut rows = unit.line_program.clone()?.rows();
        let mut files = FxHashMap::<u64, Option<Arc<str>>>::default();
        let mut open: Option<Row> = None;
        let (mut is_linked, mut earlier) = (None, self.rows.len());
        while let Some((header, row)) = rows.next_row().ok()? {
            let address = ModuleAddress(row.address());
            self.rows.extend(open.take().map(|open| Row { span: open.span.start..address, ..open }));
            if row.end_sequence() {
                // A statement after the last instruction is not part of whatever the linker put next.
                let empty = self.rows[earlier..].iter().rev().take_while(|row| row.span.start == address).count();
                self.rows.truncate(self.rows.len() - empty);
                (is_linked, earlier) = (None, self.rows.len());
                continue;
            }
            // The rows of code that the linker discarded start near 0, and can run on into real code.
            if *is_linked.get_or_insert_with(|| binary.is_code(address)) {
                let file = files.entry(row.file_index()).or_insert_with(|| file_path(unit, header, row.file(header)?));
                open = file.clone().zip(row.line()).map(|(file, line)| Row {
                    span: address..address,
                    source: SourceLine { file, line: line.get() as u32 },
                    column: match row.column() {
                        gimli::ColumnType::LeftEdge => 0,
                        gimli::ColumnType::Column(column) => column.get(),
                    },
                    is_statement: row.is_stmt(),
                });
            }
        }
        Some(())
    }

    fn read_declarations(&mut self, unit: UnitRef<Reader>) -> Option<()> {
        let (mut entries, is_plain_gcc) = (unit.entries(), is_plain_gcc(unit));
        while let Some((_, entry)) = entries.next_dfs().ok()? {
            if entry.tag() == gimli::DW_TAG_subprogram
                && let Some(start) = first_address(unit, entry)
            {
                let line = inherited(unit, entry, gimli::DW_AT_decl_line).and_then(|line| line.udata_value());
                let declaration = Declaration { line: line.map(|line| line as u32), is_plain_gcc };
                self.declarations.insert(ModuleAddress(start), declaration);
            }
        }
        Some(())
    }
}

fn for_each_unit(binary: &Binary, mut visit: impl FnMut(UnitRef<Reader>)) {
    let Some(dwarf) = dwarf::load(binary) else { return };
    let mut headers = dwarf.units();
    while let Ok(Some(header)) = headers.next() {
        if let Ok(unit) = dwarf.unit(header) {
            visit(unit.unit_ref(&dwarf));
        }
    }
}

fn is_plain_gcc(unit: UnitRef<Reader>) -> bool {
    let producer = || text(unit, unit.entries().next_dfs().ok()??.1.attr_value(gimli::DW_AT_producer).ok()??);
    producer().is_some_and(|producer| {
        let level = producer.split(' ').rfind(|flag| flag.starts_with("-O"));
        producer.starts_with("GNU C") && level.is_none_or(|level| level == "-O0")
    })
}

fn first_address(unit: UnitRef<Reader>, function: &DebuggingInformationEntry<Reader>) -> Option<u64> {
    match function.attr_value(gimli::DW_AT_low_pc).ok()? {
        Some(address) => unit.attr_address(address).ok()?,
        None => Some(unit.attr_ranges(function.attr_value(gimli::DW_AT_ranges).ok()??).ok()??.next().ok()??.begin),
    }
}

/// An attribute of a function, or of the abstract function or declaration that it completes.
fn inherited(
    unit: UnitRef<Reader>,
    entry: &DebuggingInformationEntry<Reader>,
    name: gimli::DwAt,
) -> Option<AttributeValue<Reader>> {
    let parent = |entry: &DebuggingInformationEntry<Reader>| {
        let links = [gimli::DW_AT_abstract_origin, gimli::DW_AT_specification];
        match links.into_iter().find_map(|link| entry.attr_value(link).ok()?)? {
            AttributeValue::UnitRef(offset) => unit.unit.entry(offset).ok(),
            _ => None,
        }
    };
    let ancestors = std::iter::successors(parent(entry), parent);
    entry.attr_value(name).ok()?.or_else(|| ancestors.take(3).find_map(|entry| entry.attr_value(name).ok()?))
}

fn text(unit: UnitRef<Reader>, value: AttributeValue<Reader>) -> Option<String> {
    Some(unit.attr_string(value).ok()?.to_string_lossy().ok()?.into())
}

fn file_path(
    unit: UnitRef<Reader>,
    header: &gimli::LineProgramHeader<Reader>,
    file: &gimli::FileEntry<Reader>,
) -> Option<Arc<str>> {
    let mut path = std::path::PathBuf::new();
    path.extend(unit.comp_dir.as_ref().and_then(|folder| Some(folder.to_string_lossy().ok()?.into_owned())));
    // Folder 0 is the compiler's own, which is already there.
    path.extend(file.directory(header).filter(|_| file.directory_index() != 0).and_then(|folder| text(unit, folder)));
    path.push(text(unit, file.path_name())?);
    Some(source_path::normalise(path.to_str()?).into())
}
