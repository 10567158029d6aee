//! Names what a run showed: its stacks and its coverage.

use std::cell::OnceCell;
use std::path::PathBuf;
use std::sync::Arc;

use probity_coverage::legend::Blind;
use probity_coverage::{Coverage, Frame, Observed, Place, SourceLine};
use probity_model::{Cpu, GuestAddress, LoadedModule, ModuleAddress, Probe};
use rustc_hash::FxHashMap;

use crate::coverage::{Outline, line_addresses, measure};
use crate::linked_runtime::is_standard_library;
use crate::source_lines::{SourceFrame, SourceLines};
use crate::unwind::Unwinder;
use crate::{Backtrace, Binary, Error, source_path, under_test};

/// Keeps the modules' files and DWARF open between questions. A module that cannot be read has no names.
#[derive(Default)]
pub struct Symbolizer {
    files: FxHashMap<PathBuf, Option<File>>,
}

struct File {
    binary: Arc<Binary>,
    sources: OnceCell<Option<SourceLines>>,
    outline: OnceCell<Outline>,
}

impl File {
    fn open(module: &LoadedModule) -> Result<Self, Error> {
        Ok(Self { binary: Binary::shared(&module.path)?, sources: OnceCell::new(), outline: OnceCell::new() })
    }

    fn outline(&self, module: &LoadedModule) -> &Outline {
        self.outline.get_or_init(|| Outline::read(&self.binary, &under_test(module)))
    }
}

impl Symbolizer {
    /// One with no files open.
    pub fn new() -> Self {
        Self::default()
    }

    /// Walks a thread's stack. `read` fills its buffer from the program's memory, or gives false.
    pub fn unwind(
        &mut self,
        cpu: &Cpu,
        modules: &[LoadedModule],
        mut read: impl FnMut(GuestAddress, &mut [u8]) -> bool,
    ) -> Backtrace {
        self.open(modules);
        let locate = |address| {
            let (_, module) = LoadedModule::at(modules, GuestAddress(address))?;
            Some((&*self.file(module)?.binary, module.to_module(GuestAddress(address))))
        };
        Unwinder { locate: &locate, read: &mut read }.unwind(cpu)
    }

    /// The functions and lines of a stack, with a frame for each inlined call.
    pub fn frames(&mut self, backtrace: &Backtrace, modules: &[LoadedModule]) -> Vec<Frame> {
        self.open(modules);
        let frames = backtrace.addresses.iter().flat_map(|&address| match LoadedModule::at(modules, address) {
            Some((_, module)) => self.frames_at(module, address),
            None => {
                let place = Place { offset: ModuleAddress(address.0), ..Place::default() };
                vec![Frame { place, under_test: false }]
            }
        });
        frames.collect()
    }

    /// The name of the function at an address, as [`Binary::function_name`] gives it.
    pub fn function_name(&mut self, address: GuestAddress, modules: &[LoadedModule]) -> Option<String> {
        let (_, module) = LoadedModule::at(modules, address)?;
        self.open(std::slice::from_ref(module));
        Some(self.file(module)?.binary.function_name(module.to_module(address)))
    }

    /// Reads the graphs and line tables now that [`Self::coverage`] needs, which is about half of its work.
    pub fn prepare_coverage(&mut self, modules: &[LoadedModule]) {
        self.open(modules);
        for module in modules.iter().filter(|module| !module.under_test.is_empty()) {
            if let Some(file) = self.file(module) {
                file.outline(module);
            }
        }
    }

    /// The instructions that make a line of a module count as run, sorted. A line may have several.
    pub fn line_addresses(&mut self, module: &LoadedModule) -> Vec<(ModuleAddress, SourceLine)> {
        self.open(std::slice::from_ref(module));
        self.file(module).map(|file| line_addresses(&file.binary, file.outline(module))).unwrap_or_default()
    }

    /// The coverage of the code under test, given the `Block` and `Branch` probes that were hit. Probes may repeat.
    pub fn coverage(
        &mut self,
        modules: &[LoadedModule],
        hit: impl IntoIterator<Item = Probe>,
    ) -> Result<Coverage, Error> {
        let mut hits: FxHashMap<&PathBuf, Observed> = FxHashMap::default();
        for probe in hit {
            let (Probe::Block { start: address, .. } | Probe::Branch { site: address, .. }) = probe else { continue };
            let Some((_, module)) = LoadedModule::at(modules, address).filter(|(_, it)| it.is_under_test(address))
            else {
                continue;
            };
            let (hits, address) = (hits.entry(&module.path).or_default(), module.to_module(address));
            match probe {
                Probe::Block { end, .. } => hits.code.push(address..module.to_module(end)),
                Probe::Branch { taken, .. } => hits.outcomes.push((address, taken)),
                Probe::Select { .. } | Probe::Label { .. } | Probe::Entry(_) | Probe::Source { .. } => {}
            }
        }
        let mut coverage = Coverage::default();
        let mut measured = Vec::new();
        for module in modules.iter().filter(|module| !module.under_test.is_empty()) {
            if measured.contains(&&module.path) {
                continue;
            }
            measured.push(&module.path);
            let hits = Observed { watchers: vec![Blind::default()], ..hits.remove(&module.path).unwrap_or_default() };
            let file = match self.files.entry(module.path.clone()).or_default() {
                Some(file) => file,
                unread => unread.insert(File::open(module)?),
            };
            let data = measure(&file.binary, file.outline(module), hits);
            let name = Some(file_name(module)).filter(|name| !coverage.modules.contains_key(name));
            coverage.modules.insert(name.unwrap_or_else(|| module.path.to_string_lossy().into()), data);
        }
        Ok(coverage)
    }

    fn open(&mut self, modules: &[LoadedModule]) {
        for module in modules {
            if !self.files.contains_key(&module.path) {
                self.files.insert(module.path.clone(), File::open(module).ok());
            }
        }
    }

    fn file(&self, module: &LoadedModule) -> Option<&File> {
        self.files.get(&module.path)?.as_ref()
    }

    fn frames_at(&self, module: &LoadedModule, address: GuestAddress) -> Vec<Frame> {
        let (file, offset) = (self.file(module), module.to_module(address));
        // A runtime's DWARF is slow to unpack, and its lines are never the place of a defect.
        let with_sources = file.filter(|_| !module.under_test.is_empty());
        let sources =
            with_sources.and_then(|file| file.sources.get_or_init(|| SourceLines::new(&file.binary)).as_ref());
        let mut frames = sources.map(|sources| sources.frames(offset)).unwrap_or_default();
        let mut outermost = frames.pop().unwrap_or_default();
        outermost.function = outermost.function.or_else(|| Some(file?.binary.function_name(offset)));

        let symbol = file.and_then(|file| file.binary.symbols_at(file.binary.function_bounds(offset)?.start).first());
        let home = outermost.file.clone();
        let is_own = |frame: &SourceFrame| match &frame.file {
            Some(path) if source_path::is_toolchain(path) => false,
            Some(path) => !source_path::is_installed_header(path) || frame.file == home,
            None => !symbol.is_some_and(|symbol| is_standard_library(&symbol.name)),
        };
        let frames = frames.into_iter().chain([outermost]).map(|frame| {
            let under_test = module.is_under_test(address) && is_own(&frame);
            let SourceFrame { function, file, line } = frame;
            Frame { place: Place { file, line, function, module: Some(file_name(module)), offset }, under_test }
        });
        frames.collect()
    }
}

fn file_name(module: &LoadedModule) -> String {
    module.path.file_name().unwrap_or_default().to_string_lossy().into()
}
