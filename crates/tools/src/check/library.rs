//! Finds the functions of the C and C++ runtimes that the check replaces or treats apart.
//!
//! Most string functions are chosen at load time by a resolver. Its code takes the address of every version that it
//! can choose, so they are all found even in a stripped library.

use std::ops::Range;
use std::sync::Arc;

use probity_binary::{Binary, Symbol, SymbolKind, is_runtime_library};
use probity_engine::iced_x86::{Decoder, DecoderOptions, Mnemonic};
use probity_model::{GuestAddress, LoadedModule, ModuleAddress};
use rustc_hash::FxHashMap;

use super::allocation::{Allocator, OPERATORS, allocators};
use super::strings::{STRING_FUNCTIONS, StringFunction};

/// These touch only the bytes that they are asked to, so they are checked like any other code.
const EXACT_FUNCTIONS: &str = "memcpy memmove mempcpy memset";
const RET: u8 = 0xc3;
const DT_NEEDED: u32 = 1;

#[derive(Clone, Copy)]
pub enum Hook {
    /// With the address of a `ret` through which to leave. That keeps the CPU's return predictor in step.
    Allocator(Allocator, GuestAddress),
    String(StringFunction),
    Exit,
}

/// One version of a string function.
pub struct Body {
    range: Range<GuestAddress>,
    /// The symbol by which the user knows it.
    pub symbol: GuestAddress,
    /// Whether it reads whole vectors past the end of its strings.
    pub reads_ahead: bool,
}

/// What is known of one module.
#[derive(Default)]
pub struct Module {
    pub hooks: FxHashMap<u64, Hook>,
    /// The `ret`s that the hooks name.
    pub ways_out: Vec<GuestAddress>,
    /// Sorted.
    bodies: Vec<Body>,
    /// The dynamic linker has string functions of its own, which no symbol names.
    pub is_linker: bool,
    pub has_libc: bool,
    /// Data that the program filled in, and then made read-only.
    pub sealed_data: Option<Range<u64>>,
}

impl Module {
    pub fn body_at(&self, address: GuestAddress) -> Option<&Body> {
        let last = self.bodies[..self.bodies.partition_point(|body| body.range.start <= address)].last();
        last.filter(|body| body.range.contains(&address))
    }

    fn read(index: usize, loaded: &LoadedModule) -> Self {
        let name = loaded.path.file_name().unwrap_or_default().to_string_lossy();
        let is_named = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        let is_runtime = is_runtime_library(&loaded.path);
        let mut module = Self { is_linker: is_runtime && is_named(&["ld-linux", "ld-2.", "ld.so"]), ..Self::default() };
        let is_libc = is_runtime && is_named(&["libc.", "libc-", "ld-musl"]);
        let is_cxx = is_runtime && is_named(&["libstdc++", "libc++"]);
        let Some(binary) = (index == 0 || is_libc || is_cxx).then(|| Binary::shared(&loaded.path).ok()).flatten()
        else {
            return module;
        };
        let is_static = binary.dynamic(DT_NEEDED).is_none();
        module.has_libc = is_libc || is_static && functions(&binary, "__libc_malloc __libc_malloc_impl").count() > 0;
        if module.has_libc {
            module.add_allocators(&binary, loaded, allocators());
            module.add_strings(&binary, loaded);
            module.hooks.extend(functions(&binary, "exit").map(|exit| (loaded.to_guest(exit.address).0, Hook::Exit)));
            let data = binary.section(".data.rel.ro");
            module.sealed_data = data.map(|data| loaded.to_guest(data.start).0..loaded.to_guest(data.end).0);
        }
        if is_cxx || operators(&binary).next().is_some() && !has_own_operators(&binary) {
            module.add_allocators(&binary, loaded, OPERATORS.iter().copied());
        }
        module
    }

    fn add_allocators(
        &mut self,
        binary: &Binary,
        loaded: &LoadedModule,
        table: impl Iterator<Item = (Allocator, &'static str)>,
    ) {
        for (allocator, names) in table {
            for symbol in functions(binary, names) {
                let entry = loaded.to_guest(symbol.address);
                if let Some(offset) = binary.bytes_at(symbol.address + 1).iter().position(|&byte| byte == RET) {
                    let way_out = entry + 1 + offset as u64;
                    self.hooks.insert(entry.0, Hook::Allocator(allocator, way_out));
                    self.ways_out.push(way_out);
                }
            }
        }
    }

    fn add_strings(&mut self, binary: &Binary, loaded: &LoadedModule) {
        let all = STRING_FUNCTIONS.iter().map(|&(function, names)| (Some(function), names));
        for (function, names) in all.chain([(None, EXACT_FUNCTIONS)]) {
            for symbol in functions(binary, names) {
                for version in versions(binary, symbol) {
                    let range = loaded.to_guest(version.start)..loaded.to_guest(version.end);
                    if let Some(function) = function {
                        self.hooks.entry(range.start.0).or_insert(Hook::String(function));
                    }
                    let (symbol, reads_ahead) = (loaded.to_guest(symbol.address), function.is_some());
                    self.bodies.push(Body { range, symbol, reads_ahead });
                }
            }
        }
        self.bodies.sort_by_key(|body| body.range.start);
        self.bodies.dedup_by_key(|body| body.range.start);
    }
}

fn functions<'a>(binary: &'a Binary, names: &'a str) -> impl Iterator<Item = &'a Symbol> {
    let symbols = names.split_whitespace().flat_map(|name| binary.symbols_named(name));
    symbols.filter(|symbol| symbol.kind != SymbolKind::Data)
}

fn operators(binary: &Binary) -> impl Iterator<Item = &Symbol> {
    OPERATORS.iter().flat_map(|(_, names)| functions(binary, names))
}

fn has_own_operators(binary: &Binary) -> bool {
    let own = binary.code_under_test();
    operators(binary).any(|operator| own.iter().any(|range| range.contains(&operator.address)))
}

/// The code that may run when the symbol is called.
fn versions(binary: &Binary, symbol: &Symbol) -> Vec<Range<ModuleAddress>> {
    let mut starts = vec![symbol.address];
    if symbol.kind == SymbolKind::Ifunc {
        let code = binary.bytes_at(symbol.address);
        let code = &code[..code.len().min(symbol.size as usize)];
        let resolver = Decoder::with_ip(64, code, symbol.address.0, DecoderOptions::NONE).into_iter();
        let taken = resolver.filter(|it| it.mnemonic() == Mnemonic::Lea && it.is_ip_rel_memory_operand());
        starts = taken.map(|it| ModuleAddress(it.ip_rel_memory_address())).collect();
    }
    starts.into_iter().filter_map(|start| Some(start..binary.function_bounds(start)?.end)).collect()
}

#[derive(Default)]
pub struct Library {
    /// By index, once a module's first block has been seen.
    modules: Vec<Option<Module>>,
    /// How many modules have been searched for C++'s operators, and how many define some.
    searched: usize,
    with_operators: usize,
}

impl Library {
    pub fn module(&mut self, index: usize, loaded: &LoadedModule) -> &Module {
        if self.modules.len() <= index {
            self.modules.resize_with(index + 1, || None);
        }
        self.modules[index].get_or_insert_with(|| Module::read(index, loaded))
    }

    pub fn modules(&self) -> impl Iterator<Item = &Module> {
        self.modules.iter().flatten()
    }

    /// Whether only the runtime defines `new` and `delete`. If not, they run as they are, down to `malloc`.
    pub fn has_standard_operators(&mut self, modules: &[LoadedModule]) -> bool {
        for module in &modules[self.searched..] {
            let defines = Binary::shared(&module.path).is_ok_and(|binary| operators(&binary).next().is_some());
            self.with_operators += usize::from(defines);
        }
        self.searched = modules.len();
        self.with_operators <= 1
    }

    /// Why no allocation was seen, if it is not just that there was none.
    pub fn blind_spot(&self, modules: &[LoadedModule]) -> Option<String> {
        let program = &modules.first()?.path;
        if !self.modules().any(|module| module.has_libc) {
            return Some(format!("the heap of {program:?} was not checked: no symbol names the C library's malloc"));
        }
        let defines_malloc = |binary: Arc<Binary>| {
            binary.dynamic(DT_NEEDED).is_some() && functions(&binary, "malloc").any(|symbol| symbol.global)
        };
        let mut paths = modules.iter().map(|module| &module.path).filter(|path| !is_runtime_library(path));
        let owner = paths.find(|path| Binary::shared(path).is_ok_and(defines_malloc))?;
        Some(format!("the heap of {program:?} was not checked: {owner:?} has a malloc of its own"))
    }
}
