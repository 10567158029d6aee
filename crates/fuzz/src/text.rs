//! The readers that take one text.

#[path = "../../generate/src/dictionary/entries.rs"]
mod entries;
#[path = "../../report/src/hunks.rs"]
mod hunks;

use probity_coverage::Coverage;
use probity_coverage::source::SourceCoverage;
use probity_report::Report;
use probity_suite::Masks;
use probity_tools::Suppressions;

use crate::render;

pub fn coverage(data: &[u8]) {
    String::from_utf8_lossy(data).parse().into_iter().for_each(|coverage| show(coverage, data.len()));
}

pub fn dictionary(data: &[u8]) {
    assert!(entries::parse(data).iter().flatten().all(|word| word.len() <= entries::LONGEST_WORD));
}

pub fn diff(data: &[u8]) {
    let _ = hunks::hunks(data);
}

pub fn dump(data: &[u8]) {
    let read = SourceCoverage::from_dump(data);
    read.into_iter().for_each(|source| show(Coverage { source, ..Coverage::default() }, data.len()));
}

pub fn mask(data: &[u8]) {
    let _ = Masks::new(&[String::from_utf8_lossy(data).into()]).map(|masks| masks.apply(data.into()));
}

pub fn suppressions(data: &[u8]) {
    let _ = Suppressions::default().read(&String::from_utf8_lossy(data));
}

/// What was read must merge with itself, be read again once written, and make a report.
fn show(mut coverage: Coverage, format: usize) {
    coverage.merge(coverage.clone()).expect("the builds are the same");
    coverage.to_string().parse::<Coverage>().expect("probity wrote it");
    render(&Report { coverage, ..Report::default() }, format);
}
