//! The source line of each instruction, and the inlined calls around it.

use probity_model::ModuleAddress;

use crate::dwarf::{self, Reader};
use crate::symbols::demangle;
use crate::{Binary, source_path};

/// A function that is running at some address, and how far it has got.
#[derive(Default)]
pub struct SourceFrame {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// A file's line tables, each read when it is first needed.
pub struct SourceLines(addr2line::Context<Reader>);

impl SourceLines {
    /// `None` without DWARF.
    pub fn new(binary: &Binary) -> Option<Self> {
        addr2line::Context::from_dwarf(dwarf::load(binary)?).ok().map(Self)
    }

    /// The file and line that the instruction was compiled from; for inlined code, those of the inlined function.
    pub fn at(&self, address: ModuleAddress) -> Option<(String, u32)> {
        let location = self.0.find_location(address.0).ok()??;
        Some((source_path::normalise(location.file?), location.line?))
    }

    /// Innermost first; all but the last are inlined.
    pub(crate) fn frames(&self, address: ModuleAddress) -> Vec<SourceFrame> {
        let Ok(mut frames) = self.0.find_frames(address.0).skip_all_loads() else { return Vec::new() };
        let frames = std::iter::from_fn(|| frames.next().ok()?).map(|frame| SourceFrame {
            function: frame.function.and_then(|name| Some(demangle(&name.raw_name().ok()?))),
            file: frame.location.as_ref().and_then(|location| location.file.map(source_path::normalise)),
            line: frame.location.and_then(|location| location.line),
        });
        frames.collect()
    }
}
