//! The data of a rewritten file: its plan, and the files that its runtime puts in a store.
//!
//! The store's copy of the module is the file as it was. That is written from a second mapping of the file itself, so
//! only the bytes that rewriting changed are kept twice.

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use probity_coverage::{DEFAULT_STORE, ModuleFile, STORE_VARIABLE, layout};

use crate::plan::Plan;

const HEAD_WORDS: usize = 10;
const PIECES: usize = 4;
const ENTRY_WORDS: usize = 2 + 2 * PIECES;
const ENTRIES: usize = 8;

#[derive(Clone, Copy)]
enum Kind {
    Folder,
    /// If the file is there with other contents, nothing is recorded.
    MustMatch,
    IfMissing,
}

/// The addresses that a manifest refers to, as the rewritten file states them.
pub struct Places {
    pub manifest: u64,
    /// Zeroed memory for the runtime.
    pub area: u64,
    /// Where byte 0 of the file would be in its second mapping.
    pub mirror: u64,
    /// The code that the file used to start with.
    pub resume: Option<u64>,
    /// Where the loader keeps the result of the runtime's early start, if there is one.
    pub has_started: Option<u64>,
}

struct Writer {
    words: Vec<u64>,
    data: Vec<u8>,
}

/// `changed` is the part of the file, beside its first `head` bytes, that no longer is as it was.
pub fn write(
    module: &ModuleFile,
    plan: &Plan,
    places: &Places,
    head: usize,
    changed: Range<usize>,
    gets_environment: bool,
) -> Vec<u8> {
    let relative = |address: u64| address.wrapping_sub(places.manifest);
    let folder = layout::module(&module.build);
    let file = |extension| format!("{folder}/{}.{extension}", plan.id);

    let mut writer = Writer { words: Vec::new(), data: Vec::new() };
    let [table, _] = writer.bytes(&plan.table);
    let [flags, variable, default] =
        [&file(layout::FLAGS), &format!("{STORE_VARIABLE}="), DEFAULT_STORE].map(|it| writer.text(it));
    let resume = places.resume.map_or(0, relative);
    writer.words.extend([
        relative(0),
        resume,
        relative(places.area),
        table,
        flags,
        variable,
        default,
        gets_environment.into(),
        places.has_started.map_or(0, relative),
        ENTRIES as u64,
    ]);

    writer.file(Kind::MustMatch, layout::VERSION_FILE, layout::VERSION.as_bytes());
    writer.entry(Kind::Folder, layout::PATHS, &[]);
    writer.file(Kind::MustMatch, &layout::claim(&module.path), module.build.as_bytes());
    writer.entry(Kind::Folder, layout::MODULES, &[]);
    writer.entry(Kind::Folder, &folder, &[]);
    writer.file(Kind::IfMissing, &format!("{folder}/{}", layout::PATH), module.path.as_os_str().as_bytes());
    writer.file(Kind::IfMissing, &file(layout::LEGEND), &plan.legend);
    let size = module.contents.len();
    let mirrored = |part: Range<usize>| [relative(places.mirror + part.start as u64), part.len() as u64];
    let [head_copy, changed_copy] = [0..head, changed.clone()].map(|part| writer.bytes(&module.contents[part]));
    let image = [head_copy, mirrored(head..changed.start), changed_copy, mirrored(changed.end..size)];
    writer.entry(Kind::IfMissing, &format!("{folder}/{}", layout::image(size)), &image);
    writer.words.iter().flat_map(|word| word.to_le_bytes()).chain(writer.data).collect()
}

impl Writer {
    /// Gives their offset and size.
    fn bytes(&mut self, bytes: &[u8]) -> [u64; 2] {
        let offset = 8 * (HEAD_WORDS + ENTRIES * ENTRY_WORDS) + self.data.len();
        self.data.extend(bytes);
        [offset as u64, bytes.len() as u64]
    }

    fn text(&mut self, text: &str) -> u64 {
        self.bytes(&[text.as_bytes(), b"\0"].concat())[0]
    }

    fn file(&mut self, kind: Kind, name: &str, contents: &[u8]) {
        let piece = self.bytes(contents);
        self.entry(kind, name, &[piece]);
    }

    fn entry(&mut self, kind: Kind, name: &str, pieces: &[[u64; 2]]) {
        let name = self.text(name);
        self.words.extend([kind as u64, name]);
        self.words.extend(pieces.iter().chain(&[[0; 2]; PIECES]).take(PIECES).flatten());
    }
}
