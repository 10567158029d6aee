//! Functions and source lines for places in the code, in terms that hold across processes.

use std::cell::OnceCell;
use std::ffi::OsString;
use std::path::Path;

use indexmap::{IndexMap, IndexSet};
use probity_binary::{Binary, SourceLines, is_runtime_library};
use probity_engine::tool::Block;
use probity_model::ModuleAddress;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::{Deserialize, Serialize};

const STUB_SECTIONS: [&str; 3] = [".plt", ".plt.sec", ".plt.got"];
const STUBS: &str = "<plt>";
const GENERATED: &str = "<generated>";
const UNKNOWN: &str = "<unknown>";

/// One build of one file.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ModuleId {
    pub path: OsString,
    pub build: String,
}

/// A module of some [`Names`] and the file's own address; or, for generated code, the running address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Site(pub Option<u32>, pub u64);

impl Site {
    pub fn plus(self, bytes: u64) -> Self {
        Self(self.0, self.1.wrapping_add(bytes))
    }

    /// With its module as [`Names::adopt`] has numbered it.
    pub fn renumbered(self, modules: &[u32]) -> Self {
        Self(self.0.map(|module| modules[module as usize]), self.1)
    }
}

/// Whose DWARF is read. That of the C and C++ runtimes is slow to unpack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lines {
    /// Nobody's.
    None,
    /// All but the runtimes'.
    Own,
    /// Every module's.
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Line {
    pub file: usize,
    pub number: u32,
}

/// A function with its cold parts and clones.
#[derive(PartialEq, Eq, Hash)]
pub struct Function {
    pub module: Option<u32>,
    pub name: String,
    pub file: Option<usize>,
}

struct Module {
    binary: Option<Binary>,
    lines: OnceCell<Option<SourceLines>>,
}

/// Numbers modules, functions and source files as it meets them. A file that has changed since it ran has no names.
pub struct Names {
    lines: Lines,
    modules: IndexMap<ModuleId, Module, FxBuildHasher>,
    /// By the engine's index.
    loaded: FxHashMap<usize, u32>,
    /// With the start of the first part of each that was met.
    functions: IndexMap<Function, Site, FxBuildHasher>,
    function_starts: FxHashMap<Site, usize>,
    files: IndexSet<String, FxBuildHasher>,
}

impl Names {
    pub fn new(lines: Lines) -> Self {
        let (modules, loaded, functions, function_starts, files) = Default::default();
        Self { lines, modules, loaded, functions, function_starts, files }
    }

    /// Where a block of this process starts.
    pub fn site_of(&mut self, block: &Block) -> Site {
        let start = block.range().start;
        let Some((index, loaded)) = block.module() else { return Site(None, start.0) };
        let module = *self.loaded.entry(index).or_insert_with(|| {
            let binary = Binary::open(&loaded.path).ok();
            let build = binary.as_ref().map(Binary::build).unwrap_or_default();
            let entry = self.modules.entry(ModuleId { path: loaded.path.clone().into(), build });
            let module = entry.index() as u32;
            entry.or_insert(Module { binary, lines: OnceCell::new() });
            module
        });
        Site(Some(module), loaded.to_module(start).0)
    }

    /// The number here of a module that another process saw.
    pub fn adopt(&mut self, id: &ModuleId) -> u32 {
        self.modules.get_index_of(id).unwrap_or_else(|| {
            let binary = Binary::open(id.path.as_ref()).ok().filter(|binary| binary.build() == id.build);
            self.modules.insert_full(id.clone(), Module { binary, lines: OnceCell::new() }).0
        }) as u32
    }

    pub fn modules(&self) -> Vec<ModuleId> {
        self.modules_from(0)
    }

    pub fn modules_from(&self, first: usize) -> Vec<ModuleId> {
        self.modules[first..].keys().cloned().collect()
    }

    pub fn module(&self, module: u32) -> &ModuleId {
        self.modules.get_index(module as usize).expect("modules are numbered here").0
    }

    pub fn path(&self, module: Option<u32>) -> &Path {
        module.map_or(GENERATED.as_ref(), |module| self.module(module).path.as_ref())
    }

    /// The last part of the module's path.
    pub fn module_name(&self, module: Option<u32>) -> String {
        self.path(module).file_name().unwrap_or_default().to_string_lossy().into()
    }

    /// The number of the function at a place.
    pub fn function_at(&mut self, site @ Site(module, address): Site) -> usize {
        let binary = module.and_then(|module| self.modules[module as usize].binary.as_ref());
        let address = ModuleAddress(address);
        let start = match binary {
            Some(binary) => binary.function_bounds(address).map_or(site, |bounds| Site(module, bounds.start.0)),
            None => Site(module, 0),
        };
        if let Some(&known) = self.function_starts.get(&start) {
            return known;
        }
        let is_stub = |binary: &Binary| {
            STUB_SECTIONS.iter().any(|name| binary.section(name).is_some_and(|stubs| stubs.contains(&address)))
        };
        let name = match binary {
            Some(binary) if is_stub(binary) => STUBS.into(),
            Some(binary) => binary.function_name(address),
            None => module.map_or(GENERATED, |_| UNKNOWN).into(),
        };
        let file = self.line_at(start).map(|line| line.file);
        let entry = self.functions.entry(Function { module, name, file });
        let function = entry.index();
        entry.or_insert(start);
        self.function_starts.insert(start, function);
        function
    }

    pub fn function(&self, function: usize) -> &Function {
        self.functions.get_index(function).expect("functions are numbered here").0
    }

    pub fn function_start(&self, function: usize) -> Site {
        self.functions[function]
    }

    /// Whether the function is only the way to one in another module.
    pub fn is_stub(&self, function: usize) -> bool {
        self.function(function).name == STUBS
    }

    pub fn line_at(&mut self, Site(module, address): Site) -> Option<Line> {
        let (id, module) = self.modules.get_index(module? as usize)?;
        let read = || match self.lines {
            Lines::None => None,
            Lines::Own if is_runtime_library(id.path.as_ref()) => None,
            _ => SourceLines::new(module.binary.as_ref()?),
        };
        let (file, number) = module.lines.get_or_init(read).as_ref()?.at(ModuleAddress(address))?;
        Some(Line { file: self.files.insert_full(file).0, number })
    }

    pub fn file(&self, file: usize) -> &str {
        &self.files[file]
    }
}
