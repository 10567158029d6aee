//! Folders that hold one sentence a file and nothing else.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use probity_grammar::{Grammar, Mutant};
use serde_json::{Value, json};

use crate::{Error, cannot_write};

const MANIFEST_VERSION: u64 = 1;
const DIGITS: usize = 6;

/// A folder of files named `STEM-000001` and so on, which replace those of an earlier run.
pub struct Folder {
    path: PathBuf,
    stem: &'static str,
    earlier: Vec<PathBuf>,
    count: u64,
}

impl Folder {
    /// Fails if the folder holds anything but an earlier run's files. Nothing changes yet.
    pub fn open(path: &Path, stem: &'static str) -> Result<Self, Error> {
        let mut folder = Folder { path: path.to_owned(), stem, earlier: Vec::new(), count: 0 };
        let entries = match fs::read_dir(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(folder),
            entries => entries.map_err(cannot_write(path))?,
        };
        for entry in entries {
            let entry = entry.map_err(cannot_write(path))?;
            let name = entry.file_name();
            let rest = name.to_str().and_then(|name| name.strip_prefix(stem)?.strip_prefix('-'));
            let number = rest.filter(|rest| !rest.contains('.')).and_then(|rest| rest.split('-').next());
            let is_ours =
                number.is_some_and(|number| number.len() >= DIGITS && number.bytes().all(|c| c.is_ascii_digit()));
            if !is_ours || !entry.file_type().is_ok_and(|kind| kind.is_file()) {
                return Err(Error::Foreign(entry.path()));
            }
            folder.earlier.push(entry.path());
        }
        Ok(folder)
    }

    /// Makes the folder, and removes the earlier run's files.
    pub fn clear(&mut self) -> Result<(), Error> {
        fs::create_dir_all(&self.path).map_err(cannot_write(&self.path))?;
        self.earlier.drain(..).try_for_each(|path| fs::remove_file(&path).map_err(cannot_write(&path)))
    }

    /// Creates the next file. A `label` ends its name.
    pub fn create(&mut self, label: &str) -> Result<(File, PathBuf), Error> {
        if self.count == 0 {
            self.clear()?;
        }
        self.count += 1;
        let dash = if label.is_empty() { "" } else { "-" };
        let path = self.path.join(format!("{}-{:0DIGITS$}{dash}{label}", self.stem, self.count));
        Ok((File::create_new(&path).map_err(cannot_write(&path))?, path))
    }

    /// Writes the next file.
    pub fn add(&mut self, label: &str, contents: &[u8]) -> Result<PathBuf, Error> {
        let (mut file, path) = self.create(label)?;
        file.write_all(contents).map_err(cannot_write(&path))?;
        Ok(path)
    }
}

/// Writes a suite, and gives the path of each sentence.
pub fn write_sentences(path: &Path, sentences: &[Vec<u8>]) -> Result<Vec<PathBuf>, Error> {
    let mut folder = Folder::open(path, "sentence")?;
    folder.clear()?;
    sentences.iter().map(|sentence| folder.add("", sentence)).collect()
}

/// Writes `valid/`, `invalid/` and `manifest.json`, and gives the path of each mutant.
pub fn write_mutants(path: &Path, grammar: &Grammar, mutants: &[Mutant]) -> Result<Vec<PathBuf>, Error> {
    let manifest = path.join("manifest.json");
    let is_ours = |bytes: Vec<u8>| {
        serde_json::from_slice::<Value>(&bytes)
            .is_ok_and(|old| old["version"] == MANIFEST_VERSION && old["mutants"].is_array())
    };
    if manifest.symlink_metadata().is_ok() && !fs::read(&manifest).is_ok_and(is_ours) {
        return Err(Error::Foreign(manifest));
    }
    let mut folders = [Folder::open(&path.join("invalid"), "mutant")?, Folder::open(&path.join("valid"), "mutant")?];
    folders.iter_mut().try_for_each(Folder::clear)?;
    let (mut paths, mut entries) = (Vec::new(), Vec::new());
    for mutant in mutants {
        let operator = mutant.operator.to_string();
        let file = folders[usize::from(mutant.valid)].add(&operator, &mutant.text)?;
        entries.push(json!({
            "file": file.strip_prefix(path).unwrap_or(&file).to_string_lossy(),
            "valid": mutant.valid,
            "rule": mutant.rule,
            "operator": operator,
            "change": mutant.change,
            "place": grammar.place(mutant.span).to_string(),
        }));
        paths.push(file);
    }
    let contents = format!("{:#}\n", json!({ "version": MANIFEST_VERSION, "mutants": entries }));
    probity_base::replace_file(&manifest, contents.as_bytes()).map_err(cannot_write(&manifest))?;
    Ok(paths)
}
