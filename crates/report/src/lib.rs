//! Coverage and defects, written out for people and for other tools.

mod changes;
mod cobertura;
mod defect;
mod drcov;
mod error;
mod frontier;
mod html;
mod hunks;
mod json;
mod lcov;
mod paths;
mod reach;
mod record;
mod sarif;
mod source;
mod sources;
mod stored;
mod text;
mod threshold;
mod timeline;

use probity_binary::Binary;
use probity_coverage::{Coverage, Defect, ModuleCoverage};
use serde::Serialize;

pub use changes::Changes;
pub use defect::{defect_heading, describe_defect, describe_place};
pub use error::Error;
pub use html::GENERATOR;
pub use paths::PathPattern;
pub use reach::{Places, Reach};
pub use sources::Sources;
pub use text::summary;
pub use threshold::Threshold;
pub use timeline::{Sample, Timeline};

/// The forms of a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Tables for a terminal.
    Text,
    /// Totals and details for scripts.
    Json,
    /// A tracefile for `genhtml`, editors and coverage services.
    Lcov,
    /// Coverage as XML, for CI services.
    Cobertura,
    /// Defects, for code scanning services.
    Sarif,
    /// The blocks that ran, for disassemblers.
    Drcov,
    /// One page with everything.
    Html,
}

/// All that a report can show. Text, JSON, lcov and Cobertura need no suites, defects or binaries.
#[derive(Default)]
pub struct Report {
    /// Of all stores and suites together.
    pub coverage: Coverage,
    /// Where the source files are now.
    pub sources: Sources,
    /// What the coverage has been narrowed to.
    pub changes: Option<Changes>,
    /// What each suite adds to its coverage.
    pub suites: Vec<ShownSuite>,
    /// Each once.
    pub defects: Vec<ShownDefect>,
    /// Programs and libraries. Those that are not the build of a module are not used.
    pub binaries: Vec<Binary>,
}

/// A suite's tests, and what `gen` noted of them.
pub struct ShownSuite {
    /// Its folder.
    pub name: String,
    /// Sorted by name.
    pub tests: Vec<ShownTest>,
    /// Which of them reach what.
    pub reach: Reach,
    /// How the searches went.
    pub timeline: Timeline,
}

/// A test, as text.
#[derive(Serialize)]
pub struct ShownTest {
    /// Unique in its suite.
    pub name: String,
    /// What is run.
    pub case: ShownCase,
    /// The call that is made to fail.
    pub fault: Option<String>,
    /// As the suite states it.
    pub expected: String,
}

/// A defect, and the case that shows it if there is one.
pub struct ShownDefect {
    /// Its input is a path from the current folder.
    pub defect: Defect,
    /// What is run.
    pub case: Option<ShownCase>,
}

/// An input and arguments, as text.
#[derive(Serialize)]
pub struct ShownCase {
    /// The start of the input.
    pub input: String,
    /// The length of all of it.
    pub bytes: usize,
    /// The generated arguments.
    pub args: Vec<String>,
}

impl Report {
    /// The whole report.
    pub fn render(&self, format: Format) -> Result<Vec<u8>, Error> {
        let text = match format {
            Format::Lcov | Format::Cobertura if self.changes.is_none() && self.coverage.lines().is_empty() => {
                return Err(Error::NoLines(if format == Format::Lcov { "lcov" } else { "Cobertura" }));
            }
            Format::Text => text::Tables(self).to_string(),
            Format::Json => format!("{:#}\n", json::report(&self.coverage)),
            Format::Lcov => return Ok(lcov::tracefile(self)),
            Format::Cobertura => cobertura::Document(self).to_string(),
            Format::Sarif => format!("{:#}\n", sarif::log(self)),
            Format::Drcov => return drcov::file(self),
            Format::Html => html::page(self),
        };
        Ok(text.into())
    }

    /// For each module, the file of that build if it is at hand.
    fn binary_of(&self, module: &ModuleCoverage) -> Option<&Binary> {
        self.binaries.iter().find(|binary| binary.build() == module.build)
    }
}
