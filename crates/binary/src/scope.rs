//! Which code is under test: the program and its libraries, less what the toolchain added.

use std::ops::Range;
use std::path::Path;

use probity_model::{LoadedModule, ModuleAddress};

use crate::ranges::{self, Span};
use crate::{Binary, linked_runtime};

/// Asked once for each mapped file, the executable first: which parts of it are under test?
pub type Scope = Box<dyn FnMut(&Path) -> Vec<Range<ModuleAddress>> + Send>;

/// The libraries of glibc, musl, GCC and LLVM, by their names up to `.so`.
const RUNTIME_LIBRARIES: &str = "ld ld-linux-x86-64 ld-musl-x86_64 libc libc.musl-x86_64 libm libmvec libpthread libdl \
    librt libutil libanl libresolv libnsl libBrokenLocale libthread_db libc_malloc_debug libstdc++ libgcc_s libatomic \
    libgomp libquadmath libssp libasan libubsan libtsan liblsan libc++ libc++abi libunwind libomp";
/// Those that are loaded or preloaded with no version in their names. Any other such file is the user's.
const UNVERSIONED_RUNTIMES: &str = "ld libc libomp libc_malloc_debug libasan libubsan libtsan liblsan";
const RUNTIME_PREFIXES: [&str; 3] = ["libnss_", "libclang_rt.", "libstd-"];

/// The library with which probity runs a fuzzing harness, and the program that hosts it.
pub const HARNESS_DRIVERS: [&str; 2] = ["libprobity-harness.so", "probity-harness"];

const LINKER_SECTIONS: [&str; 7] = [".init", ".fini", ".plt", ".plt.got", ".plt.sec", ".plt.bnd", ".iplt"];

/// What `crt1.o`, `crtbegin.o` and `libc_nonshared.a` add to every program.
const START_UP_FUNCTIONS: &str = "_start_c _dl_relocate_static_pie deregister_tm_clones register_tm_clones frame_dummy \
    __do_global_dtors_aux __do_init __do_fini __libc_csu_init __libc_csu_fini __stack_chk_fail_local atexit \
    at_quick_exit __pthread_atfork";
const MOST_CRTBEGIN_BYTES: u64 = 512;

/// The default scope or, if `modules` has names, only the files that they name.
pub fn scope(modules: Vec<String>) -> Scope {
    let (mut is_first, mut is_hosted) = (true, false);
    Box::new(move |path| {
        let is_executable = std::mem::take(&mut is_first);
        is_hosted |= is_executable && is_harness_driver(path);
        // The user's library may have the name of a runtime, such as `libutil.so.1`.
        let is_harness = || is_hosted && Binary::shared(path).is_ok_and(|binary| binary.linkage().has_harness);
        let chosen = match modules.as_slice() {
            [] => !is_harness_driver(path) && (is_executable || !is_runtime_library(path) || is_harness()),
            names => names.iter().any(|name| module_is_named(path, name)),
        };
        // A file whose headers cannot be read cannot be loaded either, and the loader says so.
        chosen.then(|| Binary::shared(path).ok()).flatten().map(|binary| binary.code_under_test()).unwrap_or_default()
    })
}

/// Whether the file is one of the two with which probity runs a fuzzing harness.
fn is_harness_driver(path: &Path) -> bool {
    HARNESS_DRIVERS.iter().any(|name| path.ends_with(name))
}

/// Whether `--module NAME` means this file. `jq`, `libjq`, `libjq.so.1` and a path to it all name `libjq.so.1.0.4`.
pub fn module_is_named(path: &Path, name: &str) -> bool {
    let real = path.canonicalize().unwrap_or_else(|_| path.into());
    if name.contains('/') {
        return Path::new(name).canonicalize().unwrap_or_else(|_| name.into()).to_string_lossy()
            == real.to_string_lossy();
    }
    [path, &real].into_iter().filter_map(|path| Some(path.file_name()?.to_string_lossy())).any(|file| {
        let stem = library_stem(&file);
        let shortened = file.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        shortened || stem.is_some_and(|stem| stem == name || stem.strip_prefix("lib") == Some(name))
    })
}

/// Whether the file is a library of the C, C++ or Rust runtime.
pub fn is_runtime_library(path: &Path) -> bool {
    let file = path.file_name().and_then(|file| file.to_str()).unwrap_or_default();
    library_stem(file).is_some_and(|stem| {
        let names = if file.strip_suffix(".so") == Some(stem) { UNVERSIONED_RUNTIMES } else { RUNTIME_LIBRARIES };
        names.split(' ').any(|name| name == stem)
            || RUNTIME_PREFIXES.iter().any(|prefix| stem.starts_with(prefix))
            || path.parent().is_some_and(|folder| folder.ends_with("gconv"))
    })
}

/// `libc` for both `libc.so.6` and `libc-2.31.so`.
fn library_stem(file: &str) -> Option<&str> {
    let stem = file.strip_suffix(".so").or_else(|| Some(file.split_once(".so.")?.0))?;
    let is_version = |text: &str| text.contains('.') && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    Some(stem.rsplit_once('-').filter(|(_, version)| is_version(version)).map_or(stem, |(name, _)| name))
}

/// A loaded module's code under test, in the file's own addresses.
pub fn under_test(module: &LoadedModule) -> Vec<Range<ModuleAddress>> {
    module.under_test.iter().map(|range| module.to_module(range.start)..module.to_module(range.end)).collect()
}

impl Binary {
    /// This file's code, less the linker's stubs, the start-up code and any runtime that was linked into it. Sorted.
    pub fn code_under_test(&self) -> Vec<Range<ModuleAddress>> {
        let stubs = LINKER_SECTIONS.iter().filter_map(|name| self.section(name));
        let start_up = self.symbols().iter().filter(|symbol| is_start_up(&symbol.name));
        let start_up = start_up.filter_map(|symbol| self.function_bounds(symbol.address));
        let added = stubs.chain(start_up).chain(self.crt_start()).chain(self.stripped_crtbegin());
        ranges::subtract(&self.code, &ranges::union(added.chain(linked_runtime::find(self))))
    }

    /// Whether the entry point is the C library's `_start`, which opens by clearing the frame pointer.
    pub(crate) fn has_crt_start(&self) -> bool {
        const END_BRANCH: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
        let code = self.bytes_at(self.entry());
        matches!(code.strip_prefix(END_BRANCH).unwrap_or(code), [0x31, 0xed, ..] | [0x48, 0x31, 0xed, ..])
    }

    fn crt_start(&self) -> Option<Span> {
        const MOST_BYTES: u64 = 64;
        self.function_bounds(self.entry()).filter(|bounds| self.has_crt_start() && ranges::length(bounds) <= MOST_BYTES)
    }

    /// `crtbegin.o` has no unwind entries, so it is the small gap between functions that holds the first destructor.
    fn stripped_crtbegin(&self) -> Option<Span> {
        let destructor = self.pointer_at(self.section(".fini_array")?.start)?;
        let gap = self.gap_at(destructor).filter(|gap| ranges::length(gap) <= MOST_CRTBEGIN_BYTES)?;
        // One more function of `crt1.o`, a bare `ret`, can lie between `_start` and the gap.
        let crt1 = self.crt_start().filter(|start| (start.end..start.end + 24).contains(&gap.start));
        Some(crt1.map_or(gap.start, |start| start.end)..gap.end)
    }
}

fn is_start_up(name: &str) -> bool {
    // The runtime of source probes is no part of the program either.
    name.starts_with("__probity_")
        || name == "probity_dump"
        || !name.starts_with("_Z")
            && START_UP_FUNCTIONS.contains(name)
            && START_UP_FUNCTIONS.split(' ').any(|own| own == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runtimes_are_told_from_libraries_with_like_names() {
        let runtimes = "libc.so.6 libm-2.31.so ld-linux-x86-64.so.2 libstdc++.so.6.0.30 libnss_dns.so.2 gconv/UTF-7.so";
        for name in runtimes.split(' ') {
            assert!(is_runtime_library(Path::new(name)), "{name}");
        }
        for name in "libcurl.so.4 libmagic.so.1 libc-client.so.2007e libnss3.so ld".split(' ') {
            assert!(!is_runtime_library(Path::new(name)), "{name}");
        }
    }

    #[test]
    fn a_module_answers_to_its_short_names() {
        let named = |name| module_is_named(Path::new("/nowhere/libjq.so.1.0.4"), name);
        assert!(["jq", "libjq", "libjq.so", "libjq.so.1", "libjq.so.1.0.4"].into_iter().all(named));
        assert!(!["", "lib", "libj", "libjq.so.2", "/nowhere"].into_iter().any(named));
    }
}
