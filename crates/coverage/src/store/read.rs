//! Reads back what all writers recorded of a module.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufReader, ErrorKind, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use probity_model::ModuleAddress;

use super::legend::{Blind, FIRED, Legend};
use super::recorder::{NOT_TAKEN, TAKEN};
use super::{Store, layout};
use crate::StoreError;

/// One build of a module in a store.
#[derive(Clone, Debug)]
pub struct StoredModule {
    /// Where it was when it ran.
    pub path: PathBuf,
    /// The store's fullest copy of it.
    pub image: PathBuf,
    /// Where a copy of its separate debug file belongs.
    pub debug_file: PathBuf,
    folder: PathBuf,
}

/// What was seen to run in one module. Items may repeat and overlap.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    /// Instructions that ran.
    pub code: Vec<Range<ModuleAddress>>,
    /// Conditional jumps, and whether they jumped.
    pub outcomes: Vec<(ModuleAddress, bool)>,
    /// How often instructions ran, in the runs that counted.
    pub code_counts: Vec<(Range<ModuleAddress>, u64)>,
    /// How often jumps went each way, in those runs.
    pub outcome_counts: Vec<((ModuleAddress, bool), u64)>,
    /// For each way in which the module was watched, what that way could not see.
    pub watchers: Vec<Blind>,
}

impl Store {
    /// The modules that have been registered.
    pub fn modules(&self) -> Result<Vec<StoredModule>, StoreError> {
        let mut modules = Vec::new();
        for folder in self.list(layout::MODULES)? {
            let size = |file: &Path| file.file_name()?.to_str()?.strip_prefix(layout::IMAGE)?.parse::<u64>().ok();
            let images = self.list(&folder)?.into_iter().filter_map(|file| Some((size(&file)?, file)));
            // Without both, its first process is still starting, or was killed before any of it ran.
            if let (Some((_, image)), Some(path)) = (images.max(), self.read(folder.join(layout::PATH))?) {
                let debug_file = folder.join(layout::DEBUG);
                modules.push(StoredModule { path: OsString::from_vec(path).into(), image, debug_file, folder });
            }
        }
        Ok(modules)
    }

    /// What ran in a module, whose code starts at `base`.
    pub fn observed(&self, module: &StoredModule, base: ModuleAddress) -> Result<Observed, StoreError> {
        let mut observed = Observed::default();
        let path = module.folder.join(layout::MARKS);
        let marks = self.read(&path)?.unwrap_or_default();
        if marks.len() % 24 != 0 {
            return Err(StoreError::Damaged { path });
        }
        if !marks.is_empty() {
            observed.watchers.push(Blind::default());
        }
        let bitmap = |index: usize| set_bits(&marks[index * marks.len() / 3..][..marks.len() / 3]).map(|at| base + at);
        for address in bitmap(0) {
            match observed.code.last_mut() {
                Some(last) if last.end == address => last.end = address + 1,
                _ => observed.code.push(address..address + 1),
            }
        }
        observed.outcomes.extend(bitmap(1).map(|site| (site, true)).chain(bitmap(2).map(|site| (site, false))));
        let path = module.folder.join(layout::COUNTS);
        match observed.add_counts(&path, base) {
            Err(cause) if !matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::UnexpectedEof) => {
                return Err(StoreError::Read { path, cause });
            }
            _ => {}
        }
        for path in self.list(&module.folder)?.iter().filter(|file| file.extension() == Some(layout::FLAGS.as_ref())) {
            let flags = self.read(path)?.unwrap_or_default();
            if flags.last() == Some(&FIRED) {
                let path = path.with_extension(layout::LEGEND);
                let legend = self.read(&path)?.unwrap_or_default();
                Legend::read(&legend, &flags, &mut observed).ok_or(StoreError::Damaged { path })?;
            }
        }
        Ok(observed)
    }
}

impl Observed {
    /// Reads to the end of the file, which comes as an error.
    fn add_counts(&mut self, path: &Path, base: ModuleAddress) -> std::io::Result<()> {
        let mut file = BufReader::new(File::open(path)?);
        loop {
            let mut slot = [[0; 8]; 2];
            file.read_exact(slot.as_flattened_mut())?;
            let [key, count] = slot.map(u64::from_le_bytes);
            let start = base + (key & 0xffff_ffff);
            match key >> 32 {
                _ if count == 0 => {}
                kind @ (TAKEN | NOT_TAKEN) => {
                    self.outcomes.push((start, kind == TAKEN));
                    self.outcome_counts.push(((start, kind == TAKEN), count));
                }
                length => {
                    self.code.push(start..start + length);
                    self.code_counts.push((start..start + length, count));
                }
            }
        }
    }
}

fn set_bits(bytes: &[u8]) -> impl Iterator<Item = u64> {
    let used = bytes.iter().zip(0u64..).filter(|&(&byte, _)| byte != 0);
    used.flat_map(|(byte, index)| (0..8).filter(move |bit| byte >> bit & 1 != 0).map(move |bit| index * 8 + bit))
}
