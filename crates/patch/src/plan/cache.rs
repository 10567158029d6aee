//! Keeps plans in the store, so that each is worked out once.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use probity_binary::Binary;
use probity_coverage::{ModuleFile, Store, layout};

use super::format::{HEAD_SIZE, Head};
use super::{Extent, Moment, Plan};
use crate::Error;

/// The files that the runtime needs to install a module's probes.
pub struct Prepared {
    pub plan: PathBuf,
    pub flags: PathBuf,
}

impl Prepared {
    pub const EXTENSION: &str = "plan";

    /// Registers the module, under `path`, and plans it if no earlier run has.
    pub fn new(store: &Store, binary: &Binary, path: PathBuf, extent: &Extent, moment: Moment) -> Result<Self, Error> {
        let folder = store.register(&ModuleFile { path, ..binary.module_file() })?;
        // A debug file that turns up later calls for a new plan.
        let name = format!("plan-{}-{moment:?}-{}", binary.data().len(), env!("CARGO_PKG_VERSION"));
        let keys = [folder.join(&name), folder.join(name + "-debug")];
        let key = &keys[usize::from(folder.join(layout::DEBUG).exists())];
        let cached = store.read(key)?.and_then(|id| String::from_utf8(id).ok());
        let file = |id: &str, extension| folder.join(id).with_extension(extension);
        let is_usable =
            |id: &String| id.bytes().all(|byte| byte.is_ascii_hexdigit()) && is_whole(&file(id, Self::EXTENSION));
        let id = match cached.filter(is_usable) {
            Some(id) => id,
            None => {
                let plan = Plan::new(binary, extent, moment);
                store.write(file(&plan.id, layout::LEGEND), &plan.legend)?;
                store.write(file(&plan.id, Self::EXTENSION), &plan.table)?;
                // The program may run under a `ulimit -f` that would not let it make them.
                store
                    .reserve(file(&plan.id, layout::FLAGS), Head::read(&plan.table).map_or(0, |head| head.sites + 1))?;
                for key in keys.iter().filter(|&it| it == key || plan.knows_lines) {
                    store.write(key, plan.id.as_bytes())?;
                }
                plan.id
            }
        };
        Ok(Prepared { plan: file(&id, Self::EXTENSION), flags: file(&id, layout::FLAGS) })
    }
}

fn is_whole(plan: &Path) -> bool {
    let mut head = [0; HEAD_SIZE];
    let size = File::open(plan).and_then(|mut file| file.read_exact(&mut head).and(file.metadata()));
    size.is_ok_and(|metadata| Head::read(&head).is_some_and(|head| head.size == metadata.len()))
}
