//! Notices when a generated case leads the program to the machine's own files, as in `ls /` or `cat /etc/passwd`.
//!
//! A path is the program's own if it is one of its constants, or if the program has asked for it unprompted: before
//! the snapshot, or with an empty case. Any other is the case's doing if the case holds it, its folder or its `..`.
//! The program may have decoded a name, so what the case does not hold still needs an explanation: the user has
//! named it, it is part of installed software, the program's read-only data spells it, or it is a script's module.

mod scripts;
mod spelling;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use memchr::memmem;
use probity_model::{SCRATCH_FOLDER, Target};
use rustc_hash::{FxHashMap, FxHashSet};

use super::tree::{is_hidden, normalise};
use super::{Answer, Sealed};
use scripts::Scripts;
use spelling::Constants;

const MOST_PATHS: usize = 4096;
/// Where packages put code and data.
const PREFIXES: [&str; 3] = ["/", "/usr", "/usr/local"];
const INSTALLED: [&str; 8] = ["lib", "lib32", "lib64", "libexec", "bin", "sbin", "share", "include"];
const STORES: [&str; 2] = ["/nix/store", "/gnu/store"];

pub struct Fence {
    /// Those of the case; `None` until there is one.
    pub args: Option<Vec<Vec<u8>>>,
    /// The files and folders that the fixed arguments and the environment name.
    given: Vec<PathBuf>,
    scripts: Scripts,
    own_paths: FxHashSet<PathBuf>,
    /// Whether there is an explanation, for the paths that were asked for with a case that did not hold them.
    explained: FxHashMap<PathBuf, bool>,
    refused: BTreeSet<PathBuf>,
}

impl Fence {
    pub fn new(target: &Target) -> Self {
        let words =
            target.args.iter().chain(&target.env).flat_map(|text| text.as_bytes().split(|it| b":,".contains(it)));
        let paths =
            words.filter_map(|word| Some(normalise(OsStr::from_bytes(&word[memchr::memchr(b'/', word)?..]).as_ref())));
        let given = paths.filter(|path| !Path::new("/tmp").starts_with(path)).collect();
        let (args, own_paths, explained, refused) = Default::default();
        Self { args, given, scripts: Scripts::among(&target.args), own_paths, explained, refused }
    }

    /// Call it with each new path that is the program's own. A module may name others that were refused before.
    fn learn(&mut self, path: &Path) {
        if self.scripts.learn(path) {
            self.explained.retain(|_, is_explained| *is_explained);
        }
    }

    /// A sentence for the user, if a run has strayed to a path that has not turned out to be the program's own.
    pub fn note(&self) -> Option<String> {
        let path = self.refused.iter().find(|path| !self.own_paths.contains(*path))?;
        Some(format!(
            "an input or argument that names a file of this machine, such as {path:?}, makes no test; copy one in with --file, \
             or admit the program's own folder with --env NAME=FOLDER"
        ))
    }
}

impl Sealed {
    /// Call it when the text at this address has led to `path`, which is the machine's. To look at a folder from
    /// outside tells nothing private, and programs do it to every folder on their way.
    pub(super) fn pass_fence(&mut self, address: u64, path: &Path, is_folder: bool) -> Answer<()> {
        let text = self.text(address)?;
        let is_read_only = self.memory.regions().find(address).is_some_and(|region| !region.allows(libc::PROT_WRITE));
        let is_constant = is_read_only && self.modules.find(address).is_some() && text.has_root();
        let is_named = !is_constant && !self.fence.explained.contains_key(path) && self.case_holds(text);
        if self.needs_no_explanation(path, is_constant && is_folder) || is_constant {
            return Ok(());
        }
        if is_named || !self.is_explained(path) && !is_folder {
            self.stray(path);
        }
        Ok(())
    }

    /// Call it when a folder is listed.
    pub(super) fn pass_fence_to_list(&mut self, folder: &Path) {
        if !self.state.tree.entries.contains_key(folder) {
            self.require_explanation(folder);
        }
    }

    /// Call it when the program would start a process. What that opens is not seen, so any path in the case counts.
    pub(super) fn pass_fence_to_child(&mut self) {
        let is_between = |byte: &u8| byte.is_ascii() && !byte.is_ascii_alphanumeric() && !b"/._-+".contains(byte);
        let words = self.fence.args.iter().flatten().chain([&self.input]).flat_map(|field| field.split(is_between));
        let paths = words.map(|word| normalise(&Path::new(SCRATCH_FOLDER).join(OsStr::from_bytes(word))));
        for path in BTreeSet::from_iter(paths.filter(|path| !path.starts_with(SCRATCH_FOLDER))) {
            if path.exists() {
                self.require_explanation(&path);
            }
        }
    }

    pub fn has_strayed(&self) -> bool {
        self.state.has_strayed
    }

    fn require_explanation(&mut self, path: &Path) {
        if !self.needs_no_explanation(path, false) && !self.is_explained(path) {
            self.stray(path);
        }
    }

    fn stray(&mut self, path: &Path) {
        self.state.has_strayed = true;
        if self.fence.refused.len() < MOST_PATHS {
            self.fence.refused.insert(path.into());
        }
    }

    /// Takes note of a path that is the program's own, and tells whether it is or the run is lost already.
    fn needs_no_explanation(&mut self, path: &Path, is_own: bool) -> bool {
        let is_own = is_own || self.fence.args.as_ref().is_none_or(|args| args.is_empty() && self.input.is_empty());
        let is_known = self.fence.own_paths.contains(path);
        if is_own && !is_known && self.fence.own_paths.len() < MOST_PATHS {
            self.fence.own_paths.insert(path.into());
            self.fence.learn(path);
        }
        is_own || is_known || self.state.has_strayed
    }

    fn case_holds(&self, text: &Path) -> bool {
        let way_up = text.iter().find(|&part| part == "..").map(Path::new);
        let telltale = way_up.or(text.parent().filter(|folder| folder.parent().is_some())).unwrap_or(text);
        let mut fields = self.fence.args.iter().flatten().chain([&self.input]);
        (text.has_root() || way_up.is_some())
            && fields.any(|field| memmem::find(field, telltale.as_os_str().as_bytes()).is_some())
    }

    fn is_explained(&mut self, path: &Path) -> bool {
        if let Some(&known) = self.fence.explained.get(path) {
            return known;
        }
        let is_public = || path.metadata().is_ok_and(|file| file.mode() & libc::S_IROTH != 0);
        let is_explained = is_hidden(path)
            || self.fence.given.iter().any(|given| path.starts_with(given))
            || is_public()
                && (self.is_installed(path) || self.fence.scripts.need(path) || self.constants().spell(path));
        if is_explained {
            self.fence.learn(path);
        }
        if self.fence.explained.len() < MOST_PATHS {
            self.fence.explained.insert(path.into(), is_explained);
        }
        is_explained
    }

    /// Whether it is the program, a shared library, or among the files of packages or of the program's own `lib`.
    fn is_installed(&self, path: &Path) -> bool {
        let own_prefix = self.program.parent().filter(|folder| folder.ends_with("bin")).and_then(Path::parent);
        let is_among = |path: &Path| {
            let mut below = PREFIXES.iter().filter_map(|prefix| path.strip_prefix(prefix).ok());
            below.any(|rest| INSTALLED.iter().any(|folder| rest.starts_with(folder)))
                || STORES.iter().any(|store| path.starts_with(store))
                || own_prefix.is_some_and(|prefix| path.starts_with(prefix.join("lib")))
                || path
                    .file_name()
                    .is_some_and(|name| name.as_bytes().split(|&it| it == b'.').skip(1).any(|it| it == b"so"))
                || path == self.program
        };
        is_among(path) || path.canonicalize().is_ok_and(|real| is_among(&real))
    }

    fn constants(&self) -> Constants<'_> {
        let own_modules = || self.modules.loaded().iter().filter(|module| !module.under_test.is_empty());
        let regions = own_modules()
            .flat_map(|it| self.memory.regions().within(&(it.range.start.0..it.range.end.0)))
            .filter(|region| !region.allows(libc::PROT_WRITE))
            .map(|region| self.memory.available(region.start, (region.end - region.start) as usize));
        Constants { regions: regions.collect(), folders: own_modules().filter_map(|it| it.path.parent()).collect() }
    }
}
