//! Finds the C, C++ or Rust runtime that is linked into a file.
//!
//! Linkers lay out code in the order of their command line, where the runtimes come last, so most of a runtime is one
//! tail. Its cold and start-up parts lie elsewhere, and are found as what the tail's code names: a runtime
//! reaches the program only through pointers that it is handed.

use std::collections::BTreeSet;

use iced_x86::{Mnemonic, Register};
use object::elf;
use probity_model::ModuleAddress;

use crate::instructions::{direct_target, first_register};
use crate::ranges::{self, Span, span};
use crate::symbols::demangle_rust;
use crate::{Binary, Symbol, SymbolKind};

/// Programs instantiate templates of `std` too, but as weak or local symbols.
const RUNTIME_PREFIXES: &str =
    "__libc_ _IO_ _dl_start __cxa_ __gxx_ _Unwind_ __ieee754_ _ZNSt _ZNKSt _ZSt _ZN10__cxxabi _ZN9__gnu_cxx9__freeres";
/// What every libstdc++ holds for exceptions and run-time types.
const SUPPORT_PREFIXES: [&str; 4] = ["_ZN10__cxxabi", "__gxx_personality", "__cxa_allocate_", "__cxa_begin_catch"];
/// The weak functions with which libstdc++ starts are those of classes that have this in their names.
const LOCK_ERRORS: &str = "__concurrence_";

/// What a program may define in the runtime's place, and so the only code of its own that the runtime calls directly.
const REPLACEABLE: [&str; 10] =
    ["main", "malloc", "calloc", "realloc", "free", "memalign", "_Znwm", "_Znam", "_ZdlPv", "_ZdlPvm"];

const CLANG_PREFIXES: [&str; 4] = ["_ZN6fuzzer", "_ZN11__sanitizer", "_ZN7__ubsan", "__ubsan_handle_"];

const RUST_FACADE: [&str; 4] = ["std", "core", "alloc", "__rustc"];
const RUST_INTERNALS: &str = "addr2line adler adler2 compiler_builtins gimli hashbrown libc memchr miniz_oxide object \
    panic_abort panic_unwind rustc_demangle std_detect unwind";

pub fn find(binary: &Binary) -> Vec<Span> {
    let mut runtime = rust_tail(binary);
    runtime.extend(clang_head(binary));
    if let Some(tail) = c_tail(binary).or_else(|| cxx_tail(binary)) {
        let certain = ranges::union(reached_from(binary, &tail).into_iter().chain([tail.clone()]));
        runtime.extend(stray_parts(binary, &tail));
        runtime.extend(constructors(binary, &certain));
        runtime.extend(certain);
    }
    runtime
}

/// In a static executable, from the first function that is surely the runtime's to the end.
fn c_tail(binary: &Binary) -> Option<Span> {
    if binary.dynamic(elf::DT_NEEDED).is_some() || !binary.has_crt_start() {
        return None;
    }
    let named = |name| binary.symbols_named(name).next().map(|symbol| symbol.address);
    let (main, start_main) = named("main").zip(named("__libc_start_main")).or_else(|| follow_start(binary))?;
    // GNU ld puts cold and start-up code of all objects before the entry point.
    let own_code = main.max(binary.entry());
    if start_main <= own_code {
        return None;
    }
    let [first, last] = [own_code, start_main].map(|at| binary.symbols().partition_point(|it| it.address < at));
    let start = start_of_runtime(&binary.symbols()[first..last], is_surely_runtime).unwrap_or(start_main);
    Some(start..binary.code.last()?.end)
}

/// The same in a dynamic file that has libstdc++ inside it. Other libraries may have been linked later, so it starts
/// after the last function that could be theirs.
fn cxx_tail(binary: &Binary) -> Option<Span> {
    binary.symbols_named("__gxx_personality_v0").next()?;
    // Cold code of the runtime lies before the program's, which must therefore be seen.
    let own = binary.symbols().iter().rposition(|symbol| binary.is_code(symbol.address) && may_be_own(symbol))?;
    let code = &binary.symbols()[own + 1..];
    let is_support = |symbol: &Symbol| SUPPORT_PREFIXES.iter().any(|prefix| symbol.name.starts_with(prefix));
    let start = start_of_runtime(code, |aliases| {
        aliases.iter().any(|it| it.global && binary.is_code(it.address) && is_support(it))
    })?;
    Some(start..binary.code.last()?.end)
}

/// The first function that no program defines, or the standard ones just before it. A program may define those too.
fn start_of_runtime(symbols: &[Symbol], is_sure: impl Fn(&[Symbol]) -> bool) -> Option<ModuleAddress> {
    let functions = Vec::from_iter(symbols.chunk_by(|a, b| a.address == b.address));
    let sure = functions.iter().position(|aliases| is_sure(aliases))?;
    let is_standard = |symbol: &Symbol| {
        let is_operator = symbol.name.starts_with("_Zd") || symbol.name.starts_with("_Zn");
        is_operator || has_runtime_prefix(&symbol.name) && !symbol.demangled().contains('<')
    };
    let before = functions[..sure].iter().rev().take_while(|aliases| aliases.iter().any(is_standard)).count();
    Some(functions[sure - before][0].address)
}

/// Whether it is an ordinary function with none of the names that C++ reserves.
fn may_be_own(symbol: &Symbol) -> bool {
    let is_reserved = |name: String| {
        ["_", "operator", "atexit"].iter().any(|start| name.starts_with(start))
            || name.contains("std::")
            || name.contains("__")
    };
    symbol.global && !symbol.weak && !is_reserved(symbol.demangled())
}

fn is_surely_runtime(aliases: &[Symbol]) -> bool {
    aliases.iter().filter(|symbol| symbol.kind != SymbolKind::Data).any(|symbol| {
        // glibc defines `__sin`, and `sin` as a weak alias.
        let has_weak_alias = |plain| aliases.iter().any(|alias| alias.weak && alias.name == plain);
        symbol.name.strip_prefix("__").is_some_and(has_weak_alias)
            || symbol.global && !symbol.weak && has_runtime_prefix(&symbol.name) && !is_standard_library(&symbol.name)
    })
}

fn has_runtime_prefix(name: &str) -> bool {
    name.starts_with('_') && RUNTIME_PREFIXES.split(' ').any(|prefix| name.starts_with(prefix))
}

/// `main` and `__libc_start_main` without symbols: `_start` passes the one to the other, in musl by way of `_start_c`.
fn follow_start(binary: &Binary) -> Option<(ModuleAddress, ModuleAddress)> {
    let (mut next, mut main) = (binary.entry(), None);
    for _ in 0..2 {
        next = binary.decoder(&span(next.0, 96)).into_iter().find_map(|instruction| {
            if first_register(&instruction) == Register::RDI {
                main = binary.address_in(&instruction).filter(|&address| binary.is_code(address));
            }
            direct_target(&instruction).filter(|_| matches!(instruction.mnemonic(), Mnemonic::Call | Mnemonic::Jmp))
        })?;
        if let Some(main) = main {
            return Some((main, next));
        }
    }
    None
}

/// The functions before the tail that its code names, however indirectly.
fn reached_from(binary: &Binary, tail: &Span) -> Vec<Span> {
    let regions = binary.regions();
    let mut seen = vec![false; regions.len()];
    let mut found = Vec::new();
    let mut pending = ranges::subtract(&binary.code, &[ModuleAddress(0)..tail.start]);
    while let Some(code) = pending.pop() {
        let targets = binary.decoder(&code).into_iter().filter_map(|instruction| {
            let is_lea = instruction.mnemonic() == Mnemonic::Lea && instruction.memory_base() == Register::RIP;
            direct_target(&instruction).or_else(|| binary.address_in(&instruction).filter(|_| is_lea))
        });
        for target in targets.filter(|&target| target < tail.start) {
            let Some(index) = ranges::position(regions, target, |region| region.span.clone()) else { continue };
            let span = &regions[index].span;
            let is_replaceable = |symbol: &Symbol| REPLACEABLE.contains(&symbol.name.as_str());
            if !std::mem::replace(&mut seen[index], true) && !binary.symbols_at(span.start).iter().any(is_replaceable) {
                pending.push(span.clone());
                found.push(span.clone());
            }
        }
    }
    found
}

/// What only its name gives away, such as cold parts that exceptions enter.
fn stray_parts(binary: &Binary, tail: &Span) -> Vec<Span> {
    let strays = binary.symbols().iter().take_while(|symbol| symbol.address < tail.start).filter(|symbol| {
        if symbol.address >= binary.entry() {
            return is_standard_library(&symbol.name) && symbol.name.contains(LOCK_ERRORS);
        }
        owner_of_cold_part(binary, symbol)
            .map_or_else(|| has_runtime_prefix(&symbol.name), |owner| tail.contains(&owner.address))
    });
    strays.filter_map(|symbol| binary.function_bounds(symbol.address)).collect()
}

fn owner_of_cold_part<'a>(binary: &'a Binary, part: &Symbol) -> Option<&'a Symbol> {
    binary.symbols_named(part.name.strip_suffix(".cold")?).next()
}

/// The C++ constructors of the object files that also have code in the runtime.
fn constructors(binary: &Binary, runtime: &[Span]) -> Vec<Span> {
    let is_theirs =
        |symbol: &&Symbol| ranges::contains(runtime, owner_of_cold_part(binary, symbol).unwrap_or(symbol).address);
    let objects: BTreeSet<_> = binary.symbols().iter().filter(is_theirs).filter_map(|symbol| symbol.object).collect();
    let constructors = binary.symbols().iter().filter(|symbol| symbol.name.starts_with("_GLOBAL__sub_I_"));
    let theirs = constructors.filter(|symbol| symbol.object.is_some_and(|object| objects.contains(&object)));
    theirs.filter_map(|symbol| binary.function_bounds(symbol.address)).collect()
}

/// libFuzzer and the sanitizers, which Clang links before the program's own objects.
fn clang_head(binary: &Binary) -> Vec<Span> {
    let is_theirs = |symbol: &&Symbol| CLANG_PREFIXES.iter().any(|prefix| symbol.name.starts_with(prefix));
    let theirs = binary.symbols().iter().filter(is_theirs).filter(|symbol| symbol.kind == SymbolKind::Function);
    let mut spans: Vec<_> = theirs.filter_map(|symbol| binary.function_bounds(symbol.address)).collect();
    let Some(end) = spans.last().map(|last| last.end) else { return spans };
    // What lies between them is theirs too, unless this linker has put the program's own code there.
    let own = [crate::HARNESS_FUNCTION, "main"].into_iter().find_map(|name| binary.symbols_named(name).next());
    if own.is_some_and(|own| !(binary.entry()..end).contains(&own.address)) && binary.entry() < end {
        spans.push(binary.entry()..end);
    }
    spans
}

/// Rust's precompiled library. Its generic functions that the program instantiated lie among the program's own, and
/// stay under test because the program's closures are inlined into them.
fn rust_tail(binary: &Binary) -> Vec<Span> {
    if !binary.is_rust() {
        return Vec::new();
    }
    let mut tail = Vec::new();
    for symbol in binary.symbols().iter().rev().filter(|symbol| binary.is_code(symbol.address)) {
        let is_internal = |name: &str| RUST_FACADE.contains(&name) || RUST_INTERNALS.split(' ').any(|own| own == name);
        match demangle_rust(&symbol.name) {
            Some(path) if !crates_in(&path).all(is_internal) => break,
            None if !symbol.name.starts_with("__") && !symbol.name.starts_with("rust_") => {}
            _ => tail.extend(binary.function_bounds(symbol.address)),
        }
    }
    tail
}

/// The first part of each path in a demangled Rust name.
fn crates_in(name: &str) -> impl Iterator<Item = &str> {
    let paths = name.split(|character: char| !character.is_alphanumeric() && !"_:".contains(character));
    paths.filter_map(|path| Some(path.split_once("::")?.0)).filter(|first| !first.is_empty())
}

/// Whether a mangled name is that of a function which the C++ or Rust standard library defines.
pub fn is_standard_library(name: &str) -> bool {
    match demangle_rust(name) {
        Some(path) => crates_in(path.split("::<").next().unwrap_or_default()).all(|name| RUST_FACADE.contains(&name)),
        None => ["_ZNSt", "_ZNKSt", "_ZSt", "_ZN9__gnu_cxx", "_ZNK9__gnu_cxx"].iter().any(|std| name.starts_with(std)),
    }
}

impl Binary {
    /// Whether Rust's standard library is linked in, as far as symbols tell.
    pub(crate) fn is_rust(&self) -> bool {
        self.symbols().iter().any(|symbol| symbol.name.ends_with("rust_eh_personality"))
    }
}
