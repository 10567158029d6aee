//! Coverage and defects, written out for people and for other tools.

mod defect;
mod frontier;
mod json;
mod lcov;
mod paths;
mod printable;
mod source;
mod text;

use probity_coverage::Coverage;

pub use defect::{defect_heading, describe_defect, describe_place};
pub use paths::PathPattern;
pub use printable::printable;
pub use text::summary;

/// The forms of a coverage report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Tables for a terminal.
    Text,
    /// Totals and details for scripts.
    Json,
    /// A tracefile for `genhtml`, editors and coverage services.
    Lcov,
}

/// The format is about source lines, and the coverage has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("lcov needs source lines, and the program has no DWARF: build it with -g, or use text or json")]
pub struct NoLines;

/// The whole report, ending in a newline.
pub fn render(coverage: &Coverage, format: Format) -> Result<String, NoLines> {
    match format {
        Format::Text => Ok(text::Report(coverage).to_string()),
        Format::Json => Ok(format!("{:#}\n", json::report(coverage))),
        Format::Lcov if coverage.lines().is_empty() => Err(NoLines),
        Format::Lcov => Ok(lcov::Tracefile(coverage).to_string()),
    }
}
