//! The tables that exceptions use, which survive stripping: `.eh_frame`, and each function's landing pads.

use gimli::{
    BaseAddresses, CallFrameInstruction, CieOrFde, EhFrame, EhFrameHdr, EhFrameOffset, EndianSlice,
    FrameDescriptionEntry, LittleEndian, Reader, UnwindSection,
};
use object::elf;
use probity_model::ModuleAddress;

use crate::Binary;
use crate::ranges::{self, Span, span};

pub(crate) type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// What `.eh_frame` says of one stretch of code.
pub(crate) struct FrameEntry {
    pub span: Span,
    /// Whether a frame is already built at its first instruction, which makes it a part of another function.
    pub starts_in_frame: bool,
    /// The language-specific data area.
    lsda: Option<ModuleAddress>,
    offset: usize,
}

/// The `.eh_frame` section.
pub(crate) struct Frames<'a> {
    pub section: EhFrame<Bytes<'a>>,
    pub bases: BaseAddresses,
}

impl Binary {
    pub(crate) fn frames(&self) -> Option<Frames<'_>> {
        let place = self.section(".eh_frame").or_else(|| {
            let header = crate::elf::file_backed(self.segments(elf::PT_GNU_EH_FRAME).next()?);
            let bases = BaseAddresses::default().set_eh_frame_hdr(header.start.0);
            let header = EhFrameHdr::new(self.bytes_in(&header), LittleEndian).parse(&bases, 8).ok()?;
            Some(span(header.eh_frame_ptr().direct().ok()?, u64::MAX))
        })?;
        let section = EhFrame::new(self.bytes_in(&place), LittleEndian);
        Some(Frames { section, bases: BaseAddresses::default().set_eh_frame(place.start.0) })
    }

    /// Sorted by address.
    pub(crate) fn frame_entries(&self) -> &[FrameEntry] {
        self.frame_entries.get_or_init(|| {
            let mut entries = self.frames().map(|frames| frames.entries()).unwrap_or_default();
            entries.retain(|entry| !entry.span.is_empty());
            entries.sort_by_key(|entry| entry.span.start);
            entries.dedup_by(|next, kept| next.span.start < kept.span.end);
            entries
        })
    }

    pub(crate) fn frame_entry(&self, address: ModuleAddress) -> Option<&FrameEntry> {
        let entries = self.frame_entries();
        Some(&entries[ranges::position(entries, address, |entry| entry.span.clone())?])
    }

    /// Each stretch of calls that has a landing pad, with that pad; sorted.
    pub(crate) fn landing_pads(&self) -> Vec<(Span, ModuleAddress)> {
        let tables = self.frame_entries().iter().filter_map(|entry| {
            read_call_sites(Bytes::new(self.bytes_at(entry.lsda?), LittleEndian), &entry.span).ok()
        });
        tables.flatten().collect()
    }
}

impl<'a> Frames<'a> {
    pub fn description(&self, entry: &FrameEntry) -> Option<FrameDescriptionEntry<Bytes<'a>>> {
        self.section.fde_from_offset(&self.bases, EhFrameOffset(entry.offset), EhFrame::cie_from_offset).ok()
    }

    fn entries(&self) -> Vec<FrameEntry> {
        let mut found = Vec::new();
        let mut entries = self.section.entries(&self.bases);
        while let Ok(Some(entry)) = entries.next() {
            let CieOrFde::Fde(partial) = entry else { continue };
            let Ok(description) = partial.parse(EhFrame::cie_from_offset) else { continue };
            let first = description.instructions(&self.section, &self.bases).next();
            found.push(FrameEntry {
                span: span(description.initial_address(), description.len()),
                starts_in_frame: matches!(
                    first,
                    Ok(Some(
                        CallFrameInstruction::DefCfa { .. }
                            | CallFrameInstruction::DefCfaOffset { .. }
                            | CallFrameInstruction::DefCfaExpression { .. }
                    ))
                ),
                lsda: description.lsda().and_then(|lsda| lsda.direct().ok()).map(ModuleAddress),
                offset: description.offset(),
            });
        }
        found
    }
}

/// Reads the call-site table that GCC's and LLVM's personality routines share.
fn read_call_sites(mut data: Bytes, function: &Span) -> gimli::Result<Vec<(Span, ModuleAddress)>> {
    let mut sites = Vec::new();
    // Compilers give pads a base other than the function's start only when they split it into many sections.
    if data.read_u8()? != gimli::DW_EH_PE_omit.0 {
        return Ok(sites);
    }
    if data.read_u8()? != gimli::DW_EH_PE_omit.0 {
        let _type_table = data.read_uleb128()?;
    }
    let encoding = gimli::DwEhPe(data.read_u8()?);
    let size = data.read_uleb128()?;
    let mut table = data.split(size as usize)?;
    let mut done = function.start;
    while !table.is_empty() {
        let mut field = || match encoding {
            gimli::DW_EH_PE_uleb128 => table.read_uleb128(),
            gimli::DW_EH_PE_udata4 | gimli::DW_EH_PE_sdata4 => table.read_u32().map(u64::from),
            _ => Err(gimli::Error::UnsupportedPointerEncoding),
        };
        let (start, length, pad) = (field()?, field()?, field()?);
        let _action = table.read_uleb128()?;
        let calls = span((function.start + start).0, length);
        if calls.start < done || calls.end > function.end {
            break;
        }
        done = calls.end;
        if pad != 0 {
            sites.push((calls, function.start + pad));
        }
    }
    Ok(sites)
}
