//! What a file was linked with that changes how it must be started: a fuzzing harness, a fuzzer, a sanitizer.

use std::fmt;

use object::{LittleEndian as LE, Object, ObjectSymbol, elf};
use probity_model::ModuleAddress;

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
        linkage.sanitizer_libraries = self.needed().filter(is_sanitizer).collect();
        // LeakSanitizer changes no code, so only its library may show.
        let has_lsan = linkage.sanitizer_libraries.iter().any(|name| name.starts_with("liblsan"));
        let first = sanitizers.into_iter().chain(has_lsan.then_some((Sanitizer::Leak, false))).min();
        Linkage {
            sanitizer: first.map(|first| first.0),
            holds_sanitizer: first.is_some_and(|first| first.1),
            ..linkage
        }
    }

    /// The libraries that it names for the loader.
    pub fn needed(&self) -> impl Iterator<Item = String> {
        const LONGEST_PATH: usize = 4096;
        self.dynamic_values(elf::DT_NEEDED).filter_map(|offset| {
            let name = ModuleAddress(self.dynamic(elf::DT_STRTAB)?.wrapping_add(offset));
            Some(String::from_utf8_lossy(self.string_at(name, LONGEST_PATH)?).into())
        })
    }

    /// Where the dynamic symbol of this name is. An import is at address 0.
    pub fn dynamic_symbol(&self, name: &str) -> Option<ModuleAddress> {
        let file = self.object()?;
        let symbol = file.dynamic_symbols().find(|symbol| symbol.name_bytes() == Ok(name.as_bytes()))?;
        Some(ModuleAddress(symbol.address()))
    }

    /// Whether LeakSanitizer runs in the program, stripped or not. For most files this reads only the dynamic symbols.
    pub fn checks_leaks(&self) -> bool {
        // A runtime that is linked in need export nothing, but it starts from `.preinit_array`.
        const MESSAGE: &[u8] = b"LeakSanitizer has encountered a fatal error";
        let has_message = |data| self.bytes_in(&data).windows(MESSAGE.len()).any(|text| text == MESSAGE);
        ["__asan_init", "__lsan_init"].iter().any(|name| self.dynamic_symbol(name).is_some())
            || self.dynamic(elf::DT_PREINIT_ARRAY).is_some() && self.section(".rodata").is_some_and(has_message)
    }
}

/// Reads as the compiler's option.
impl fmt::Display for Sanitizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "-fsanitize={}", format!("{self:?}").to_lowercase())
    }
}
