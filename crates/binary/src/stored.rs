//! Modules in a store: which ones a run measures, and what a store needs to know of them.

use std::path::Path;

use probity_coverage::ModuleFile;

use crate::{Binary, is_runtime_library, module_is_named};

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
