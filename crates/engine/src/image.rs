//! An ELF file as the kernel's loader sees it, and the mapping of a program and its interpreter.

use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::LittleEndian as LE;
use object::elf::{EM_X86_64, ET_DYN, ET_EXEC, FileHeader64, PF_R, PF_W, PF_X, PT_INTERP, PT_LOAD, ProgramHeader64};
use object::read::ReadCache;
use object::read::elf::{FileHeader, ProgramHeader};

use crate::layout::{ENGINE_DATA, PIE_HEAP, page_down, page_up};
use crate::memory::Source;

pub struct Image {
    header: FileHeader64<LE>,
    segments: Vec<ProgramHeader64<LE>>,
    pub interpreter: Option<PathBuf>,
    /// The pages from the first segment to the last.
    pub span: Range<u64>,
}

/// An address space that a program can be loaded into.
pub trait Space {
    /// Finds room for a file: at `fixed` if that is given.
    fn place(&mut self, path: &Path, size: u64, fixed: Option<u64>) -> Option<u64>;
    /// False if that failed.
    fn map(&mut self, range: &Range<u64>, protection: i32, source: Source) -> bool;
    fn write_zeros(&mut self, range: &Range<u64>);
    fn add_module(&mut self, path: &Path, image: &Image, bias: u64);
}

/// A program that is mapped.
pub struct Loaded {
    /// The first instruction: the interpreter's, if there is one.
    pub start: u64,
    /// The executable's own entry point.
    pub entry: u64,
    /// Where `brk` may put the heap.
    pub heap: Range<u64>,
    /// The part of the auxiliary vector that describes the program.
    pub auxiliary: Vec<[u64; 2]>,
}

impl Image {
    pub fn read(file: &File) -> object::Result<Self> {
        let data = &ReadCache::new(file);
        let header = *FileHeader64::parse(data)?;
        let mut segments = header.program_headers(LE, data)?.to_vec();
        let interpreter = segments.iter().find(|segment| segment.p_type(LE) == PT_INTERP);
        let interpreter = interpreter.map(|segment| segment.interpreter(LE, data)).transpose()?;
        let interpreter = interpreter.flatten().map(|path| OsStr::from_bytes(path).into());
        segments.retain(|segment| segment.p_type(LE) == PT_LOAD);
        let starts = segments.iter().map(|segment| segment.p_vaddr(LE));
        let mut ends = starts.clone().zip(&segments).map(|(at, segment)| at.checked_add(segment.p_memsz(LE)));
        // A segment that wraps around leaves the span empty.
        let end = ends.try_fold(0, |last, end| Some(end?.max(last))).unwrap_or(0);
        let span = page_down(starts.min().unwrap_or(0))..page_up(end);
        Ok(Self { header, segments, interpreter, span })
    }

    pub fn is_x86_64_program(&self) -> bool {
        self.header.e_machine(LE) == EM_X86_64
            && matches!(self.header.e_type(LE), ET_EXEC | ET_DYN)
            && !self.span.is_empty()
    }

    fn is_position_independent(&self) -> bool {
        self.header.e_type(LE) == ET_DYN
    }

    /// The bias that puts the code at this file offset at this address.
    pub fn bias_of_code(&self, offset: u64, address: u64) -> Option<u64> {
        let is_it = |segment: &&ProgramHeader64<LE>| {
            segment.p_flags(LE) & PF_X != 0 && page_down(segment.p_offset(LE)) == offset
        };
        Some(address.wrapping_sub(page_down(self.segments.iter().find(is_it)?.p_vaddr(LE))))
    }
}

/// Maps the program and its interpreter. An error says why that cannot be done.
pub fn load(space: &mut impl Space, program: &Path) -> Result<Loaded, String> {
    let (image, bias) = map(space, program)?;
    let entry = image.header.e_entry(LE).wrapping_add(bias);
    let interpreter = image.interpreter.as_ref().map(|path| map(space, path)).transpose()?;
    let start = interpreter.as_ref().map_or(entry, |(image, bias)| image.header.e_entry(LE).wrapping_add(*bias));
    let first = &image.segments[0];
    let file_start = first.p_vaddr(LE).wrapping_sub(first.p_offset(LE)).wrapping_add(bias);
    let auxiliary = vec![
        [libc::AT_PHDR, file_start.wrapping_add(image.header.e_phoff(LE))],
        [libc::AT_PHENT, image.header.e_phentsize(LE).into()],
        [libc::AT_PHNUM, image.header.e_phnum(LE).into()],
        [libc::AT_BASE, interpreter.map_or(0, |(_, bias)| bias)],
        [libc::AT_ENTRY, entry],
    ];
    let low_heap = image.span.end.saturating_add(1 << 20)..ENGINE_DATA.start;
    let heap = if image.is_position_independent() || low_heap.is_empty() { PIE_HEAP } else { low_heap };
    Ok(Loaded { start, entry, heap, auxiliary })
}

fn map(space: &mut impl Space, path: &Path) -> Result<(Image, u64), String> {
    let refuse = |cause: &dyn std::fmt::Display| format!("cannot load {}: {cause}", path.display());
    let file = File::open(path).map_err(|error| refuse(&error))?;
    let image = Image::read(&file).map_err(|error| refuse(&error))?;
    if !image.is_x86_64_program() {
        return Err(refuse(&"it is not an x86-64 executable"));
    }
    let fixed = (!image.is_position_independent()).then_some(image.span.start);
    let place = space.place(path, image.span.end - image.span.start, fixed);
    let bias =
        place.ok_or_else(|| refuse(&"it needs addresses that probity itself uses"))?.wrapping_sub(image.span.start);
    let file_size = file.metadata().map_err(|error| refuse(&error))?.len();
    for segment in &image.segments {
        let (offset, stored) = segment.file_range(LE);
        if offset.saturating_add(stored) > file_size || stored > segment.p_memsz(LE) {
            return Err(refuse(&"the file is truncated"));
        }
        let start = segment.p_vaddr(LE).wrapping_add(bias);
        let bits = [(PF_R, libc::PROT_READ), (PF_W, libc::PROT_WRITE), (PF_X, libc::PROT_EXEC)];
        let protection = bits.iter().filter(|bit| segment.p_flags(LE) & bit.0 != 0).map(|bit| bit.1).sum();
        let from_file = page_down(start)..if stored > 0 { page_up(start + stored) } else { page_down(start) };
        let zeros = from_file.end..page_up(start + segment.p_memsz(LE));
        let parts = [(&from_file, Source::File(&file, page_down(offset))), (&zeros, Source::Zeros)];
        if !parts.into_iter().all(|(range, source)| range.is_empty() || space.map(range, protection, source)) {
            return Err(refuse(&"there is not enough memory for its segments"));
        }
        if segment.p_memsz(LE) > stored && stored > 0 {
            space.write_zeros(&(start + stored..from_file.end));
        }
    }
    space.add_module(path, &image, bias);
    Ok((image, bias))
}
