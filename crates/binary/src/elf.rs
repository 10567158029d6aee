//! A mapped ELF file: its headers, and its bytes by address.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use memmap2::Mmap;
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader, SectionHeader, SectionTable};
use object::{LittleEndian as LE, elf};
use probity_model::ModuleAddress;

use crate::eh_frame::FrameEntry;
use crate::ranges::{self, Span, span};
use crate::regions::Region;
use crate::symbols::SymbolTable;
use crate::{Cause, Error, Pointer};

/// The type of the empty segment that marks a rewritten file. It is in the range for operating systems.
pub const PT_REWRITTEN: u32 = 0x6070_7262;

type Header = elf::FileHeader64<LE>;
pub(crate) type Segment = elf::ProgramHeader64<LE>;

/// An x86-64 ELF file. Opening it reads only the headers; each table is parsed when it is first needed.
pub struct Binary {
    pub(crate) path: PathBuf,
    data: Mmap,
    pub(crate) header: Header,
    /// The loadable segments: the addresses that the file gives contents, and the offset of those.
    loads: Vec<(Span, u64)>,
    /// The sections of instructions, or such segments if there are no sections.
    pub(crate) code: Vec<Span>,
    pub(crate) symbols: OnceLock<SymbolTable>,
    pub(crate) pointers: OnceLock<Vec<(ModuleAddress, Pointer)>>,
    pub(crate) frame_entries: OnceLock<Vec<FrameEntry>>,
    pub(crate) regions: OnceLock<Vec<Region>>,
    pub(crate) debug_file: OnceLock<Option<Box<Binary>>>,
}

impl Binary {
    /// Maps an executable or a library.
    pub fn open(path: &Path) -> Result<Binary, Error> {
        let open = || {
            let binary = Self::parse(path, map(path)?)?;
            for (addresses, offset) in &binary.loads {
                require_size(&binary.data, offset.saturating_add(ranges::length(addresses)))?;
            }
            Ok(binary)
        };
        open().map_err(|cause: Cause| cause.at(path))
    }

    /// Does not require the segments' contents, which a debug file lacks.
    pub(crate) fn parse(path: &Path, data: Mmap) -> Result<Binary, Cause> {
        let header = *check_header(&data)?;
        let mut binary = Binary {
            path: path.into(),
            data,
            header,
            loads: Vec::new(),
            code: Vec::new(),
            symbols: OnceLock::new(),
            pointers: OnceLock::new(),
            frame_entries: OnceLock::new(),
            regions: OnceLock::new(),
            debug_file: OnceLock::new(),
        };
        let loads = binary.segments(elf::PT_LOAD).map(|load| (file_backed(load), load.p_offset(LE)));
        binary.loads = loads.filter(|(addresses, _)| !addresses.is_empty()).collect();
        binary.code = binary.find_code();
        Ok(binary)
    }

    fn find_code(&self) -> Vec<Span> {
        let executable = self.segments(elf::PT_LOAD).filter(|load| load.p_flags(LE) & elf::PF_X != 0);
        let executable = ranges::union(executable.map(file_backed));
        let sections = self.sections();
        let sections = sections.iter().filter(|section| section.sh_flags(LE) & u64::from(elf::SHF_EXECINSTR) != 0);
        let sections = ranges::union(sections.map(|section| span(section.sh_addr(LE), section.sh_size(LE))));
        if sections.is_empty() {
            return executable;
        }
        ranges::intersect(&executable, &sections)
    }

    /// The path that was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The first instruction of a program.
    pub fn entry(&self) -> ModuleAddress {
        ModuleAddress(self.header.e_entry(LE))
    }

    /// From the first executable segment to the end of the last, which stripping does not change.
    pub fn code_extent(&self) -> Span {
        let executable = self.segments(elf::PT_LOAD).filter(|load| load.p_flags(LE) & elf::PF_X != 0);
        let executable = executable.map(file_backed).filter(|span| !self.bytes_at(span.start).is_empty());
        executable.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
    }

    /// From the first page that is loaded to the end of the last segment's contents.
    pub fn image_extent(&self) -> Span {
        let loads = self.loads.iter().map(|(addresses, _)| addresses.clone());
        let all = loads.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default();
        ModuleAddress(all.start.0 & !0xfff)..all.end
    }

    /// Whether it has unwind tables or symbols, without which its functions cannot be told from data.
    pub fn has_function_bounds(&self) -> bool {
        self.segments(elf::PT_GNU_EH_FRAME).next().is_some()
            || [".eh_frame", ".symtab"].iter().any(|name| self.section(name).is_some())
    }

    /// Whether `probity rewrite` made the file.
    pub fn is_rewritten(&self) -> bool {
        self.segments(PT_REWRITTEN).next().is_some()
    }

    /// The GNU build id.
    pub fn build_id(&self) -> Option<&[u8]> {
        object::Object::build_id(&self.object()?).ok()?
    }

    /// Tells builds apart, stripped or not: the build id in hexadecimal, or else a checksum of what is loaded.
    pub fn build(&self) -> String {
        self.build_id().map(hex).unwrap_or_else(|| {
            let mut checksum = crc32fast::Hasher::new();
            for (addresses, offset) in &self.loads {
                // Stripping rewrites the file header.
                let skipped = (size_of::<Header>() as u64).saturating_sub(*offset);
                checksum.update(self.bytes_in(&(addresses.start + skipped..addresses.end)));
            }
            format!("crc32-{:08x}", checksum.finalize())
        })
    }

    /// The file's contents from an address to the end of its segment; empty if it has none there.
    pub fn bytes_at(&self, address: ModuleAddress) -> &[u8] {
        let bytes = self.loads.iter().find(|(addresses, _)| addresses.contains(&address)).and_then(|(load, offset)| {
            let segment = self.data.get(*offset as usize..)?.get(..ranges::length(load) as usize)?;
            segment.get((address.0 - load.start.0) as usize..)
        });
        bytes.unwrap_or_default()
    }

    pub(crate) fn bytes_in(&self, span: &Span) -> &[u8] {
        let bytes = self.bytes_at(span.start);
        &bytes[..bytes.len().min(span.end.0.saturating_sub(span.start.0) as usize)]
    }

    pub(crate) fn array_at<const N: usize>(&self, address: ModuleAddress) -> Option<[u8; N]> {
        self.bytes_at(address).first_chunk().copied()
    }

    /// The NUL-ended string at an address, if it is no longer than `most`.
    pub(crate) fn string_at(&self, address: ModuleAddress, most: usize) -> Option<&[u8]> {
        let bytes = self.bytes_at(address);
        Some(&bytes[..bytes.iter().take(most + 1).position(|&byte| byte == 0)?])
    }

    pub(crate) fn is_code(&self, address: ModuleAddress) -> bool {
        ranges::contains(&self.code, address)
    }

    pub(crate) fn is_data(&self, address: ModuleAddress) -> bool {
        !self.is_code(address) && !self.bytes_at(address).is_empty()
    }

    /// Whether it is always loaded at its own addresses, so that plain numbers can be pointers.
    pub(crate) fn is_fixed(&self) -> bool {
        self.header.e_type(LE) == elf::ET_EXEC
    }

    /// The whole file.
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// The file as the `object` library reads it, unless its sections are damaged.
    pub fn object(&self) -> Option<ElfFile64<'_, LE>> {
        ElfFile64::parse(self.data()).ok()
    }

    /// The file header.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The program headers.
    pub fn all_segments(&self) -> &[Segment] {
        self.header.program_headers(LE, self.data()).unwrap_or_default()
    }

    /// Those of one type.
    pub fn segments(&self, kind: u32) -> impl Iterator<Item = &Segment> + Clone {
        self.all_segments().iter().filter(move |segment| segment.p_type(LE) == kind)
    }

    pub(crate) fn sections(&self) -> SectionTable<'_, Header> {
        self.header.sections(LE, self.data()).unwrap_or_default()
    }

    /// Where the section of this name is loaded.
    pub fn section(&self, name: &str) -> Option<Span> {
        let (_, section) = self.sections().section_by_name(LE, name.as_bytes())?;
        Some(span(section.sh_addr(LE), section.sh_size(LE)))
    }

    /// The dynamic section's entries with their offsets in the file, and those that are spare after `DT_NULL`.
    pub fn dynamic_entries(&self) -> impl Iterator<Item = (usize, &elf::Dyn64<LE>)> {
        self.segments(elf::PT_DYNAMIC).take(1).flat_map(|segment| {
            let entries = segment.dynamic(LE, self.data()).ok().flatten().unwrap_or_default().iter().enumerate();
            entries.map(|(index, entry)| (segment.p_offset(LE) as usize + index * size_of_val(entry), entry))
        })
    }

    /// The values of a tag in the dynamic section.
    pub(crate) fn dynamic_values(&self, tag: u32) -> impl Iterator<Item = u64> {
        let entries = self.dynamic_entries().map(|(_, entry)| (entry.d_tag.get(LE), entry.d_val.get(LE)));
        let used = entries.take_while(|&(found, _)| found != u64::from(elf::DT_NULL));
        used.filter(move |&(found, _)| found == u64::from(tag)).map(|(_, value)| value)
    }

    /// The first of those.
    pub fn dynamic(&self, tag: u32) -> Option<u64> {
        self.dynamic_values(tag).next()
    }
}

pub(crate) fn file_backed(segment: &Segment) -> Span {
    span(segment.p_vaddr(LE), segment.p_filesz(LE))
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[allow(unsafe_code)]
pub(crate) fn map(path: &Path) -> Result<Mmap, Cause> {
    // Looks before opening, as opening a FIFO would wait for a writer.
    match fs::metadata(path)? {
        metadata if metadata.is_dir() => Err(Cause::Folder),
        metadata if !metadata.is_file() => Err(Cause::NotRegular),
        metadata if metadata.len() == 0 => Err(Cause::Empty),
        // SAFETY: the bytes change only if the file is rewritten in place while it is under test. Linkers and
        // installers replace a file instead, which every loader of a shared library relies on too.
        _ => Ok(unsafe { Mmap::map(&File::open(path)?) }?),
    }
}

fn check_header(data: &[u8]) -> Result<&Header, Cause> {
    if !data.starts_with(&elf::ELFMAG) {
        return Err(Cause::NotElf);
    }
    require_size(data, size_of::<elf::FileHeader32<LE>>() as u64)?;
    // Both classes keep these fields at the same offsets.
    let (class, order, machine) = (data[4], data[5], [data[18], data[19]]);
    let machine = if order == elf::ELFDATA2MSB { u16::from_be_bytes(machine) } else { u16::from_le_bytes(machine) };
    if (class, order, machine) != (elf::ELFCLASS64, elf::ELFDATA2LSB, elf::EM_X86_64) {
        let bits = if class == elf::ELFCLASS32 { 32 } else { 64 };
        return Err(Cause::Architecture(format!("{bits}-bit {}", machine_name(machine))));
    }
    require_size(data, size_of::<Header>() as u64)?;
    let header = Header::parse(data)?;
    let end = |offset: u64, count: u16, size: u16| offset.saturating_add(u64::from(count) * u64::from(size));
    let segments_end = end(header.e_phoff(LE), header.e_phnum(LE), header.e_phentsize(LE));
    let sections_end = end(header.e_shoff(LE), header.e_shnum(LE), header.e_shentsize(LE));
    require_size(data, segments_end.max(sections_end))?;
    header.program_headers(LE, data)?;
    Ok(header)
}

fn require_size(data: &[u8], needs: u64) -> Result<(), Cause> {
    let has = data.len() as u64;
    if has < needs { Err(Cause::Truncated { has, needs }) } else { Ok(()) }
}

fn machine_name(machine: u16) -> String {
    let name = match machine {
        elf::EM_386 => "x86 (i386)",
        elf::EM_X86_64 => "x86-64 (x32)",
        elf::EM_AARCH64 => "ARM (AArch64)",
        elf::EM_ARM => "ARM",
        elf::EM_RISCV => "RISC-V",
        elf::EM_PPC | elf::EM_PPC64 => "PowerPC",
        elf::EM_MIPS => "MIPS",
        elf::EM_S390 => "s390",
        elf::EM_LOONGARCH => "LoongArch",
        other => return format!("ELF machine {other}"),
    };
    name.into()
}
