//! The modules in a process, and the work areas of those that have probes.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use probity_binary::Binary;
use probity_coverage::{Store, StoreError};
use probity_model::ModuleAddress;

use super::memory::{Mapping, Memory};
use crate::plan::format::{HEAD_SIZE, Head, flags_size};
use crate::plan::{Extent, Moment, PAGE, Prepared};
use crate::{Error, Unsupported};

/// An ELF file as it is loaded.
pub struct Module {
    pub path: PathBuf,
    pub binary: Binary,
    pub extent: Extent,
    pub bias: u64,
}

impl Module {
    /// The module whose text this mapping starts, if any.
    pub fn at(memory: &Memory, mapping: &Mapping) -> Result<Option<Module>, Error> {
        let (Mapping { path, range, .. }, process) = (mapping, memory.thread.0);
        let file = if mapping.is_deleted {
            format!("/proc/{process}/map_files/{:x}-{:x}", range.start, range.end).into()
        } else {
            path.clone()
        };
        let binary = match Binary::open(&file) {
            Ok(binary) => binary,
            // Generated code is often kept in a file that has no name.
            Err(_) if !memory.is_elf(range.start.wrapping_sub(mapping.offset)) => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        let extent = Extent::of(&binary).map_err(|reason| reason.at(path))?;
        if mapping.offset != extent.text_offset / PAGE * PAGE {
            return Ok(None);
        }
        let bias = range.start.wrapping_sub(extent.text.start / PAGE * PAGE);
        // The first bytes hold the headers and the build id.
        let head = binary.bytes_at(ModuleAddress(extent.whole.start));
        let head = &head[..head.len().min(1024)];
        if memory.read(bias.wrapping_add(extent.whole.start), head.len()).ok().as_deref() != Some(head) {
            return Err(Unsupported::Changed.at(path));
        }
        Ok(Some(Module { path: path.clone(), binary, extent, bias }))
    }

    /// Where its text is in the process.
    pub fn text(&self) -> u64 {
        self.bias.wrapping_add(self.extent.text.start)
    }

    pub fn code(&self) -> &[u8] {
        self.extent.code(&self.binary)
    }

    pub fn prepare(&self, store: &Store, moment: Moment) -> Result<Prepared, Error> {
        Prepared::new(store, &self.binary, self.path.clone(), &self.extent, moment)
    }
}

impl Memory {
    fn is_elf(&self, address: u64) -> bool {
        self.read(address, 4).is_ok_and(|magic| magic == object::elf::ELFMAG)
    }
}

/// The mappings that may be the text of a module.
pub fn code_files(mappings: &[Mapping]) -> impl Iterator<Item = &Mapping> {
    mappings.iter().filter(|mapping| mapping.is_private_code && mapping.path.is_absolute())
}

/// What the runtime mapped for one module: its plan, its flags, and its stubs.
pub struct WorkArea {
    pub range: Range<u64>,
    pub head: Head,
    pub text: Range<u64>,
}

pub fn work_areas(memory: &Memory, mappings: &[Mapping]) -> io::Result<Vec<WorkArea>> {
    let mut areas = Vec::new();
    for mapping in mappings.iter().filter(|mapping| mapping.path.extension() == Some(Prepared::EXTENSION.as_ref())) {
        let start = mapping.range.start;
        let Some(head) = memory.read(start, HEAD_SIZE).ok().and_then(|head| Head::read(&head)) else { continue };
        // The runtime's `struct state` follows the flags.
        let text = memory.word(mapping.range.end + flags_size(head.sites))?;
        areas.push(WorkArea {
            range: start..mapping.range.end + head.area_size,
            text: text..text + head.text_size,
            head,
        });
    }
    Ok(areas)
}

impl WorkArea {
    pub fn serves(&self, mapping: &Mapping) -> bool {
        mapping.range.start < self.text.end && self.text.start < mapping.range.end
    }
}

/// Says in the store why a file was left out. If even that fails, the command must still go on.
pub fn note_skipped(store: &Store, path: &Path, error: &Error) {
    let reason = match error {
        Error::Unsupported { reason, .. } => reason.to_string(),
        Error::Store(StoreError::DifferentBuild { .. }) => "the store holds a different build of it".into(),
        error => error.to_string(),
    };
    let _ = store.note_skipped(path, &reason);
}
