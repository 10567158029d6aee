//! Tells the modules of a script, which its interpreter may load at any time, from the other files that lie beside it.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;

use crate::sealed::tree::normalise;

const EXTENSIONS: [&str; 12] = ["py", "pyc", "pl", "pm", "rb", "lua", "js", "mjs", "cjs", "php", "tcl", "awk"];
/// Only so much of a source is searched for names.
const LONGEST_SOURCE: u64 = 1 << 22;
/// These stand for the folder that they are in.
const PARTS_OF_A_PACKAGE: [&str; 4] = ["__init__", "__pycache__", "init", "index"];

#[derive(Default)]
pub struct Scripts {
    /// Where their modules are.
    folders: Vec<PathBuf>,
    /// Those of the scripts, and of the modules that they have loaded.
    words: FxHashSet<OsString>,
}

impl Scripts {
    /// The scripts among a program's fixed arguments.
    pub fn among(args: &[OsString]) -> Self {
        let mut scripts = Self::default();
        for path in args.iter().map(Path::new).filter(|path| path.has_root()) {
            if is_source(path) || start_of(path, 2) == b"#!" {
                for script in path.canonicalize().into_iter().chain([normalise(path)]) {
                    let Some(folder) = script.parent() else { continue };
                    scripts.folders.push(folder.into());
                    scripts.folders.extend(folder.ends_with("bin").then(|| folder.with_file_name("lib")));
                }
                scripts.read(path);
            }
        }
        scripts
    }

    /// Takes note of a file that is the program's own, and tells whether it can lead to more modules.
    pub fn learn(&mut self, path: &Path) -> bool {
        let is_module = self.is_near(path) && is_source(path) && path.extension() != Some("pyc".as_ref());
        if is_module {
            self.read(path);
        }
        is_module
    }

    /// Whether it is a module that the code mentions, or a folder that Python lists to find one.
    pub fn need(&self, path: &Path) -> bool {
        let has_python = || {
            let mut entries = path.read_dir().into_iter().flatten().flatten();
            entries.any(|entry| entry.path().extension() == Some("py".as_ref()))
        };
        self.is_near(path)
            && (self.folders.iter().any(|folder| folder == path) || self.mention(path))
            && (is_source(path) || has_python())
    }

    fn is_near(&self, path: &Path) -> bool {
        self.folders.iter().any(|folder| path.starts_with(folder))
    }

    fn mention(&self, path: &Path) -> bool {
        let mut names = path.ancestors().filter_map(Path::file_name).filter_map(|name| words(name.as_bytes()).next());
        names.find(|name| !PARTS_OF_A_PACKAGE.iter().any(|part| name == part)).is_some_and(|it| self.words.contains(it))
    }

    fn read(&mut self, source: &Path) {
        self.words.extend(words(&start_of(source, LONGEST_SOURCE)).map(OsString::from));
    }
}

fn is_source(path: &Path) -> bool {
    path.extension().is_some_and(|extension| EXTENSIONS.iter().any(|known| extension == *known))
}

fn words(text: &[u8]) -> impl Iterator<Item = &OsStr> {
    let is_between = |byte: &u8| byte.is_ascii() && !byte.is_ascii_alphanumeric() && !b"_-".contains(byte);
    text.split(is_between).filter(|word| !word.is_empty()).map(OsStr::from_bytes)
}

/// Empty for all but a readable, ordinary file: to open a pipe could take for ever.
fn start_of(path: &Path, most: u64) -> Vec<u8> {
    let mut text = Vec::new();
    if path.is_file() {
        File::open(path).and_then(|file| file.take(most).read_to_end(&mut text)).ok();
    }
    text
}
