//! Modules in a store: which ones a run measures, what a store needs to know of them, and their coverage.

use std::collections::BTreeMap;
use std::path::Path;

use probity_coverage::{
    Coverage, DifferentBuilds, ModuleCoverage, ModuleFile, Observed, Store, StoreError, StoredModule,
};
use probity_model::ModuleAddress;

use crate::coverage::{Outline, measure};
use crate::{Binary, Error, can_stop, debug_file, is_runtime_library, module_is_named, ranges};

/// The modules that a run measures.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Names as `--module` takes them. None means every program, and its libraries less the runtimes.
    pub modules: Vec<String>,
}

impl Selection {
    /// Whether a mapped file is measured.
    pub fn includes(&self, path: &Path) -> bool {
        match self.modules.as_slice() {
            [] => !is_runtime_library(path),
            names => names.iter().any(|name| module_is_named(path, name)),
        }
    }
}

impl Binary {
    /// This file, for [`probity_coverage::Store::recorder`]. It reads only the headers, if there is a build id.
    pub fn module_file(&self) -> ModuleFile<'_> {
        let path = self.path().canonicalize().unwrap_or_else(|_| self.path().into());
        ModuleFile { path, build: self.build(), code: self.code_extent(), contents: self.data() }
    }
}

/// Why a store cannot be turned into coverage.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum ReadError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Image(#[from] Error),
    #[error("{0}; choose one with --module PATH")]
    Builds(DifferentBuilds),
}

/// The coverage of the modules in a store that `wanted` accepts, by the path at which they ran.
pub fn read_store(store: &Store, wanted: impl Fn(&Path) -> bool) -> Result<Coverage, ReadError> {
    let mut namesakes = BTreeMap::<String, Vec<(String, ModuleCoverage)>>::new();
    for module in store.modules()?.iter().filter(|module| wanted(&module.path)) {
        let name: String = module.path.file_name().unwrap_or_default().to_string_lossy().into();
        let (coverage, others) = (read_module(store, module)?, namesakes.entry(name.clone()).or_default());
        // Files of one name are unrelated programs, unless they come from the same source.
        let is_related = |other: &ModuleCoverage| other.lines.keys().any(|file| coverage.lines.contains_key(file));
        if let Some((_, other)) = others.iter().find(|(_, other)| is_related(other)) {
            return Err(ReadError::Builds(DifferentBuilds {
                module: name,
                builds: [other.build.clone(), coverage.build],
            }));
        }
        others.push((module.path.to_string_lossy().into(), coverage));
    }
    let mut coverage = Coverage::default();
    for (name, modules) in namesakes {
        let is_unique = modules.len() == 1;
        for (path, module) in modules {
            if let Some(other) = coverage.modules.get(&path) {
                return Err(ReadError::Builds(DifferentBuilds {
                    module: path,
                    builds: [other.build.clone(), module.build],
                }));
            }
            coverage.modules.insert(if is_unique { name.clone() } else { path }, module);
        }
    }
    coverage.merge(Coverage { source: store.source_coverage()?, ..Coverage::default() }).map_err(ReadError::Builds)?;
    Ok(coverage)
}

fn read_module(store: &Store, module: &StoredModule) -> Result<ModuleCoverage, ReadError> {
    let binary = open_copy(module)?;
    let under_test = binary.code_under_test();
    let mut observed = store.observed(module, binary.code_extent().start)?;
    settle_unfinished(&binary, &mut observed);
    observed.code = ranges::intersect(&ranges::union(observed.code), &under_test);
    observed.outcomes.retain(|&(site, _)| ranges::contains(&under_test, site));
    Ok(measure(&binary, &Outline::read(&binary, &under_test), observed))
}

/// Code that was entered ran up to its first instruction that can stop. With no later evidence the rest is unknown.
fn settle_unfinished(binary: &Binary, observed: &mut Observed) {
    for blind in &mut observed.watchers {
        for code in std::mem::take(&mut blind.unfinished) {
            let stop = binary.decoder(&code).into_iter().find(can_stop);
            let end = stop.map_or(code.end, |stop| ModuleAddress(stop.next_ip()));
            observed.code.push(code.start..end);
            blind.code.push(end..code.end);
        }
        blind.code = ranges::union(std::mem::take(&mut blind.code));
    }
}

fn open_copy(module: &StoredModule) -> Result<Binary, Error> {
    let mut binary = Binary::open(&module.image)?;
    binary.path.clone_from(&module.path);
    if let Some(debug_file) = debug_file::open(&module.debug_file).filter(|_| !binary.has_own_dwarf()) {
        binary.debug_file = Some(Box::new(debug_file)).into();
    }
    Ok(binary)
}

/// Copies the modules' separate debug files into the store, so that it has their lines after a rebuild or a move.
pub fn keep_debug_files(store: &Store) -> Result<(), ReadError> {
    for module in store.modules()?.iter().filter(|module| !module.debug_file.exists()) {
        if let Some(debug_file) = open_copy(module)?.debug_file() {
            store.write(&module.debug_file, debug_file.data())?;
        }
    }
    Ok(())
}
