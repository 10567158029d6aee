//! The ELF files in the program's address space.

use std::ops::Range;
use std::path::{Path, PathBuf};

use probity_model::{GuestAddress, LoadedModule, ModuleAddress};
use rustc_hash::FxHashMap;

use crate::image::Image;
use crate::layout::MODULES;

/// Asked once for each ELF file that is mapped, the executable first: which parts, sorted, are code under test?
pub type Scope = Box<dyn FnMut(&Path) -> Vec<Range<ModuleAddress>> + Send>;

pub struct Modules {
    scope: Scope,
    loaded: Vec<LoadedModule>,
    /// Each file keeps its place for good, so that its translations stay right when a later run loads it again.
    places: FxHashMap<PathBuf, Range<u64>>,
    next_place: u64,
}

impl Modules {
    pub fn new(scope: Scope) -> Self {
        Self { scope, loaded: Vec::new(), places: FxHashMap::default(), next_place: MODULES.start }
    }

    pub fn into_scope(self) -> Scope {
        self.scope
    }

    pub fn loaded(&self) -> &[LoadedModule] {
        &self.loaded
    }

    /// The module at the address, and its index.
    pub fn find(&self, address: u64) -> Option<(usize, &LoadedModule)> {
        LoadedModule::at(&self.loaded, GuestAddress(address))
    }

    pub fn is_under_test(&self, address: u64) -> bool {
        self.find(address).is_some_and(|(_, module)| module.is_under_test(GuestAddress(address)))
    }

    /// Leaves a gap before the next file.
    pub fn skip(&mut self, bytes: u64) {
        self.next_place += bytes;
    }

    /// The file's place near the code caches, if there is still room.
    pub fn place(&mut self, path: &Path, size: u64) -> Option<Range<u64>> {
        if let Some(place) = self.places.get(path) {
            return (place.end - place.start == size).then(|| place.clone());
        }
        let place = self.next_place..self.next_place.checked_add(size).filter(|&end| end <= MODULES.end)?;
        self.next_place = place.end + (1 << 16);
        self.places.insert(path.into(), place.clone());
        Some(place)
    }

    /// Records a mapped file. True if it took the place of another, whose translations are then wrong.
    pub fn add(&mut self, path: &Path, image: &Image, bias: u64) -> bool {
        let range = GuestAddress(image.span.start) + bias..GuestAddress(image.span.end) + bias;
        let overlaps = |module: &&LoadedModule| module.range.start < range.end && range.start < module.range.end;
        let last_here = self.loaded.iter().rfind(overlaps);
        if last_here.is_some_and(|module| module.path == path && module.bias == bias) {
            return false;
        }
        let replaces = last_here.is_some();
        let to_guest = |address: ModuleAddress| GuestAddress(address.0) + bias;
        let under_test = (self.scope)(path).into_iter().map(|part| to_guest(part.start)..to_guest(part.end)).collect();
        self.loaded.push(LoadedModule { path: path.into(), bias, range, under_test });
        replaces
    }
}
