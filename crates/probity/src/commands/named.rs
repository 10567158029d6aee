//! How `accept` and `debug` are told which test or defect is meant: by its name, or by the path that `gen` prints.

use std::path::{Path, PathBuf};

use anyhow::anyhow;
use probity_base::show_path;
use probity_suite::{KnownDefect, Suite, SuiteFolder, Test};

use super::DEFAULT_SUITE;

#[derive(clap::Args)]
pub struct Named {
    /// Its name, such as parse-3 or defects/abort-main-1, or the path of its input
    #[arg(value_name = "NAME")]
    name: PathBuf,
    /// The suite's folder, unless NAME is a path into one
    #[arg(long, value_name = "DIR", default_value = DEFAULT_SUITE)]
    suite: PathBuf,
}

impl Named {
    fn folder(&self) -> &Path {
        let holder = self.name.ancestors().skip(1).find(|folder| SuiteFolder::is_suite(folder));
        holder.unwrap_or(&self.suite)
    }

    /// The suite, opened by `open`.
    pub fn read(&self, open: fn(&Path) -> probity_suite::Result<SuiteFolder>) -> anyhow::Result<(SuiteFolder, Suite)> {
        let folder = open(self.folder())?;
        let suite = folder.read()?;
        Ok((folder, suite))
    }

    fn is(&self, name: &str) -> bool {
        self.name.file_name() == Some(name.as_ref())
    }

    pub fn test<'a>(&self, tests: &'a [Test]) -> Option<&'a Test> {
        let means_defect = self.name.parent().is_some_and(|folder| folder.ends_with("defects"));
        tests.iter().find(|test| !means_defect && self.is(&test.name))
    }

    /// `wanted` says, for the error, what was looked for.
    pub fn defect<'a>(&self, defects: &'a mut [KnownDefect], wanted: &str) -> anyhow::Result<&'a mut KnownDefect> {
        let missing = || anyhow!("{} has no {wanted} named {}", show_path(self.folder()), show_path(&self.name));
        defects.iter_mut().find(|known| self.is(&known.name)).ok_or_else(missing)
    }
}
