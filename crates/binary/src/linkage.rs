//! What a file was linked with that changes how it must be started: a fuzzing harness, a fuzzer, a sanitizer.

use std::fmt;

use object::read::elf::Dyn;
use object::{LittleEndian as LE, Object, ObjectSymbol, elf};

use crate::Binary;

/// The function that a fuzzing harness defines.
pub const HARNESS_FUNCTION: &str = "LLVMFuzzerTestOneInput";

/// The start of a symbol's name, and the sanitizer that it gives away. The runtimes of the others hold UBSan's too.
const SANITIZER_MARKS: [(&str, Sanitizer); 5] = [
    ("__asan_init", Sanitizer::Address),
    ("__msan_init", Sanitizer::Memory),
    ("__tsan_init", Sanitizer::Thread),
    ("__lsan_init", Sanitizer::Leak),
    ("__ubsan_handle_", Sanitizer::Undefined),
];

/// A checker that is compiled into a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Sanitizer {
    Address,
    Memory,
    Thread,
    Leak,
    Undefined,
}

/// What a file's own symbol tables say about how it was linked.
#[derive(Clone, Debug, Default)]
pub struct Linkage {
    /// Whether it is a shared library.
    pub is_library: bool,
    /// Whether a dynamic linker loads it.
    pub is_dynamic: bool,
    /// Whether it defines [`HARNESS_FUNCTION`], and exports it if it is a library.
    pub has_harness: bool,
    /// Whether its `main` is that of libFuzzer, or of AFL++'s driver for such harnesses.
    pub has_fuzzer: bool,
    /// The first of those that it was built with.
    pub sanitizer: Option<Sanitizer>,
    /// Whether that sanitizer's runtime is inside it.
    pub holds_sanitizer: bool,
    /// The sanitizers' runtimes among the libraries that it needs.
    pub sanitizer_libraries: Vec<String>,
}

impl Linkage {
    /// Whether its harness is the only way to give it one input.
    pub fn is_only_harness(&self) -> bool {
        self.has_harness && (self.is_library || self.has_fuzzer)
    }
}

impl Binary {
    /// How it was linked.
    pub fn linkage(&self) -> Linkage {
        let is_library = self.header.e_type.get(LE) == elf::ET_DYN && crate::program::is_library(self);
        let is_dynamic = is_library || self.segments(elf::PT_INTERP).next().is_some();
        let mut linkage = Linkage { is_library, is_dynamic, ..Linkage::default() };
        let Some(file) = self.object() else { return linkage };
        let mut sanitizers = Vec::new();
        for symbol in file.dynamic_symbols().chain(file.symbols().take_while(|_| !is_library)) {
            let (name, is_defined) = (symbol.name_bytes().unwrap_or_default(), !symbol.is_undefined());
            linkage.has_harness |= is_defined && name == HARNESS_FUNCTION.as_bytes();
            linkage.has_fuzzer |= is_defined && name == b"LLVMFuzzerRunDriver";
            // A weak reference only asks whether a sanitizer is there.
            if name.starts_with(b"__") && (is_defined || !symbol.is_weak()) {
                let mark = SANITIZER_MARKS.iter().find(|(mark, _)| name.starts_with(mark.as_bytes()));
                sanitizers.extend(mark.map(|&(_, sanitizer)| (sanitizer, is_defined)));
            }
        }
        let is_sanitizer = |name: &String| crate::is_runtime_library(name.as_ref()) && name.contains("san");
        linkage.sanitizer_libraries = self.needed().into_iter().filter(is_sanitizer).collect();
        // LeakSanitizer changes no code, so only its library may show.
        let has_lsan = linkage.sanitizer_libraries.iter().any(|name| name.starts_with("liblsan"));
        let first = sanitizers.into_iter().chain(has_lsan.then_some((Sanitizer::Leak, false))).min();
        Linkage {
            sanitizer: first.map(|first| first.0),
            holds_sanitizer: first.is_some_and(|first| first.1),
            ..linkage
        }
    }

    fn needed(&self) -> Vec<String> {
        let sections = self.sections();
        let Ok(Some((entries, strings))) = sections.dynamic(LE, self.data()) else { return Vec::new() };
        let strings = sections.strings(LE, self.data(), strings).unwrap_or_default();
        let needed = entries.iter().filter(|entry| entry.tag32(LE) == Some(elf::DT_NEEDED));
        needed.filter_map(|entry| Some(String::from_utf8_lossy(entry.string(LE, strings).ok()?).into())).collect()
    }
}

/// Reads as the compiler's option.
impl fmt::Display for Sanitizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "-fsanitize={}", format!("{self:?}").to_lowercase())
    }
}
