//! Keeps generated cases from naming the machine's own files, as `ls /` or `cat /etc/passwd` would.
//!
//! A path is the case's doing if its text is part of the input or of an argument, and the program has never asked for
//! it unprompted.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use probity_model::Outcome;
use rustc_hash::FxHashSet;

use super::{Answer, Sealed, Stop};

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
        if !path.has_root() && !path.iter().any(|part| part == "..") || self.fence.own_paths.contains(path) {
            return Ok(());
        }
        let holds_path = |text: &Vec<u8>| memchr::memmem::find(text, path.as_os_str().as_bytes()).is_some();
        if self.fence.args.as_ref().is_some_and(|args| args.iter().chain([&self.input]).any(holds_path)) {
            self.notes.insert(NOTE.into());
            return Err(Stop::End(Outcome::Strayed));
        }
        if self.fence.own_paths.len() < MOST_OWN_PATHS {
            let path = Path::to_owned(path);
            self.fence.own_paths.insert(path);
        }
        Ok(())
    }
}
