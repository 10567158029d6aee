//! The ELF files in the program's address space.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use object::LittleEndian;
use object::elf::{ET_DYN, FileHeader64, PF_X, PT_INTERP, PT_LOAD, ProgramHeader64};
use object::read::ReadCache;
use object::read::elf::{FileHeader, ProgramHeader};
use probity_model::{GuestAddress, LoadedModule, ModuleAddress};
use rustc_hash::FxHashMap;

use crate::layout::{MODULES, page_down, page_up};

/// Asked once for each ELF file that is mapped, the executable first: which parts, sorted, are code under test?
pub type Scope = Box<dyn FnMut(&Path) -> Vec<Range<ModuleAddress>>>;

/// What loading needs to know of an ELF file.
pub struct Image {
    pub header: FileHeader64<LittleEndian>,
    pub segments: Vec<ProgramHeader64<LittleEndian>>,
    pub interpreter: Option<Vec<u8>>,
    /// The pages from the first segment to the last.
    pub span: Range<u64>,
}

impl Image {
    pub fn read(file: &File) -> object::Result<Self> {
        let data = &ReadCache::new(file);
        let header = *FileHeader64::parse(data)?;
        let mut segments = header.program_headers(LittleEndian, data)?.to_vec();
        let interpreter = segments.iter().find(|segment| segment.p_type(LittleEndian) == PT_INTERP);
        let interpreter = interpreter.map(|segment| segment.interpreter(LittleEndian, data)).transpose()?;
        let interpreter = interpreter.flatten().map(<[u8]>::to_vec);
        segments.retain(|segment| segment.p_type(LittleEndian) == PT_LOAD);
        let starts = segments.iter().map(|segment| segment.p_vaddr(LittleEndian));
        let ends = starts.clone().zip(&segments).map(|(at, segment)| at.saturating_add(segment.p_memsz(LittleEndian)));
        let span = page_down(starts.min().unwrap_or(0))..page_up(ends.max().unwrap_or(0));
        Ok(Self { header, segments, interpreter, span })
    }

    pub fn is_position_independent(&self) -> bool {
        self.header.e_type(LittleEndian) == ET_DYN
    }

    /// The bias that puts the code at this file offset at this address.
    pub fn bias_of_code(&self, offset: u64, address: u64) -> Option<u64> {
        let code = self.segments.iter().find(|segment| {
            segment.p_flags(LittleEndian) & PF_X != 0 && page_down(segment.p_offset(LittleEndian)) == offset
        })?;
        Some(address.wrapping_sub(page_down(code.p_vaddr(LittleEndian))))
    }
}

pub struct Modules {
    scope: Scope,
    loaded: Vec<LoadedModule>,
    /// Each file keeps its place for good, so that its translations stay right when a later run loads it again.
    places: FxHashMap<PathBuf, Range<u64>>,
    next_place: u64,
}

impl Modules {
    pub fn new(scope: Scope) -> Self {
        Self { scope, loaded: Vec::new(), places: FxHashMap::default(), next_place: MODULES.start }
    }

    pub fn into_scope(self) -> Scope {
        self.scope
    }

    pub fn loaded(&self) -> &[LoadedModule] {
        &self.loaded
    }

    pub fn is_under_test(&self, address: u64) -> bool {
        let address = GuestAddress(address);
        let module = self.loaded.iter().rfind(|module| module.range.contains(&address));
        module.is_some_and(|module| module.is_under_test(address))
    }

    /// The file's place near the code caches, if there is still room.
    pub fn place(&mut self, path: &Path, size: u64) -> Option<Range<u64>> {
        if let Some(place) = self.places.get(path) {
            return (place.end - place.start == size).then(|| place.clone());
        }
        let place = self.next_place..self.next_place.checked_add(size).filter(|&end| end <= MODULES.end)?;
        self.next_place = place.end + (1 << 16);
        self.places.insert(path.into(), place.clone());
        Some(place)
    }

    /// Records a mapped file. True if it took the place of another, whose translations are then wrong.
    pub fn add(&mut self, path: &Path, image: &Image, bias: u64) -> bool {
        let range = GuestAddress(image.span.start) + bias..GuestAddress(image.span.end) + bias;
        let overlaps = |module: &&LoadedModule| module.range.start < range.end && range.start < module.range.end;
        let last_here = self.loaded.iter().rfind(overlaps);
        if last_here.is_some_and(|module| module.path == path && module.bias == bias) {
            return false;
        }
        let replaces = last_here.is_some();
        let to_guest = |address: ModuleAddress| GuestAddress(address.0) + bias;
        let under_test = (self.scope)(path).into_iter().map(|part| to_guest(part.start)..to_guest(part.end)).collect();
        self.loaded.push(LoadedModule { path: path.into(), bias, range, under_test });
        replaces
    }
}
