//! Every case that may become a test, in memory and in the suite's working corpus, so that no death loses one.

use std::collections::BTreeSet;

use probity_model::Case;
use probity_suite::SuiteFolder;

use crate::error::Result;

pub struct Corpus {
    file: probity_suite::Corpus,
    /// In the order in which they came.
    pub cases: Vec<Case>,
    known: BTreeSet<Case>,
}

impl Corpus {
    /// Starts with `first`, which the suite holds elsewhere, and then what earlier runs left.
    pub fn open(folder: &SuiteFolder, first: impl IntoIterator<Item = Case>, most_args: usize) -> Result<Self> {
        let (file, earlier) = folder.corpus()?;
        let mut known = BTreeSet::new();
        let usable = first.into_iter().chain(earlier).filter(|case| case.args.len() <= most_args);
        let cases = usable.filter(|case| known.insert(case.clone())).collect();
        Ok(Self { file, cases, known })
    }

    /// Whether the case is new.
    pub fn add(&mut self, case: &Case) -> Result<bool> {
        let new = self.save(case)?;
        if new {
            self.cases.push(case.clone());
        }
        Ok(new)
    }

    /// Takes out a case that has turned out not to exit. Choosing tests would only wait for it again.
    pub fn remove(&mut self, case: &Case) {
        if self.known.contains(case) {
            self.cases.retain(|other| other != case);
        }
    }

    /// Leaves only the cases and these failures in the file.
    pub fn compact(&mut self, failures: &[Case]) -> Result<()> {
        Ok(self.file.replace(self.cases.iter().chain(failures))?)
    }

    /// Keeps a failing case for the next run, in case this one ends before it is confirmed.
    pub fn save(&mut self, case: &Case) -> Result<bool> {
        let new = self.known.insert(case.clone());
        if new {
            self.file.append(case)?;
        }
        Ok(new)
    }
}
