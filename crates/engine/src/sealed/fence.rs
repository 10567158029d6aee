//! Notices when a generated case names the machine's own files, as `ls /` or `cat /etc/passwd` would.
//!
//! A path is the case's doing if the input or an argument holds it, its folder or its `..`, unless it is a constant of
//! the program or the program has asked for it unprompted.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;

use super::{Answer, Sealed};

const MOST_OWN_PATHS: usize = 4096;
const NOTE: &str = "an input or argument that names a file of this machine makes no test; copy one in with --file";

#[derive(Default)]
pub struct Fence {
    /// Those of the case; `None` until there is one.
    pub args: Option<Vec<Vec<u8>>>,
    own_paths: FxHashSet<PathBuf>,
}

impl Sealed {
    /// Call it when the path at this address has led to something of the machine's.
    pub(super) fn pass_fence(&mut self, address: u64) -> Answer<()> {
        let path = self.text(address)?;
        let way_up = path.iter().find(|&part| part == "..").map(Path::new);
        let is_read_only = self.memory.regions().find(address).is_some_and(|region| !region.allows(libc::PROT_WRITE));
        let is_constant = is_read_only && self.modules.find(address).is_some();
        let is_own = is_constant || self.fence.own_paths.contains(path);
        if self.state.has_strayed || is_own || !path.has_root() && way_up.is_none() {
            return Ok(());
        }
        let telltale = way_up.or(path.parent().filter(|folder| folder.parent().is_some())).unwrap_or(path);
        let holds_it = |text: &Vec<u8>| memchr::memmem::find(text, telltale.as_os_str().as_bytes()).is_some();
        if self.fence.args.as_ref().is_some_and(|args| args.iter().chain([&self.input]).any(holds_it)) {
            self.notes.insert(NOTE.into());
            self.state.has_strayed = true;
        } else if self.fence.own_paths.len() < MOST_OWN_PATHS {
            let path = path.to_owned();
            self.fence.own_paths.insert(path);
        }
        Ok(())
    }

    pub fn has_strayed(&self) -> bool {
        self.state.has_strayed
    }
}
