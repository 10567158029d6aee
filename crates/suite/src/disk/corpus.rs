//! The search's working corpus: a log of cases that grows as they are found, so that a later search can go on.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use probity_model::Case;

use super::tree::Tree;
use crate::Result;
use crate::error::At;

const NAME: &str = ".probity-work/corpus";
const HEADER: &str = "probity-corpus 1\n";

/// The log, open for appending.
pub struct Corpus {
    path: PathBuf,
    file: File,
    /// The end of the last whole record.
    length: u64,
}

impl Corpus {
    pub(super) fn open(tree: &Tree) -> Result<(Self, Vec<Case>)> {
        tree.check_version(NAME, HEADER)?;
        let file = tree.open(NAME, File::options().write(true).create(true))?;
        let (path, bytes) = (tree.root.join(NAME), tree.read(NAME)?);
        let mut corpus = Self { path, file, length: 0 };
        let mut cases = Vec::new();
        if let Some(mut rest) = bytes.strip_prefix(HEADER.as_bytes()) {
            // A kill may have cut the last record short.
            while let Ok(((input, args), after)) = postcard::take_from_bytes(rest) {
                cases.push(Case { input, args });
                rest = after;
            }
            corpus.length = (bytes.len() - rest.len()) as u64;
            corpus.file.set_len(corpus.length).at(&corpus.path)?;
        } else {
            corpus.replace([])?;
        }
        Ok((corpus, cases))
    }

    /// Adds a case with one write, so that it outlasts a kill.
    pub fn append(&mut self, case: &Case) -> Result<()> {
        let record = record(case, Vec::new());
        if let Err(error) = self.file.write_all_at(&record, self.length) {
            let _ = self.file.set_len(self.length);
            return Err(error).at(&self.path);
        }
        self.length += record.len() as u64;
        Ok(())
    }

    /// Replaces the whole corpus, atomically.
    pub fn replace<'a>(&mut self, cases: impl IntoIterator<Item = &'a Case>) -> Result<()> {
        let bytes = cases.into_iter().fold(Vec::from(HEADER), |bytes, case| record(case, bytes));
        // The name is fixed, so that kills leave no drafts to pile up.
        let draft = self.path.with_extension("draft");
        let _ = fs::remove_file(&draft);
        let mut file = File::create_new(&draft).at(&draft)?;
        let written = file.write_all(&bytes).and_then(|()| fs::rename(&draft, &self.path));
        if written.is_err() {
            let _ = fs::remove_file(&draft);
        }
        written.at(&self.path)?;
        (self.file, self.length) = (file, bytes.len() as u64);
        Ok(())
    }
}

fn record(case: &Case, bytes: Vec<u8>) -> Vec<u8> {
    postcard::to_extend(&(&case.input, &case.args), bytes).expect("bytes can always be added to a vector")
}
