//! The readers that take one text. The first line names the reader.
#![no_main]

#[path = "../../crates/generate/src/dictionary/entries.rs"]
mod dictionary;
#[path = "../../crates/report/src/hunks.rs"]
mod hunks;

use probity_coverage::Coverage;
use probity_coverage::source::SourceCoverage;
use probity_fuzz::{heading, render};
use probity_report::Report;
use probity_suite::Masks;
use probity_tools::Suppressions;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((reader, bytes)) = heading(data) else { return };
    let text = String::from_utf8_lossy(bytes);
    match reader {
        "coverage" => text.parse().into_iter().for_each(|coverage| show(coverage, data.len())),
        "dictionary" => drop(dictionary::parse(bytes)),
        "diff" => drop(hunks::hunks(bytes)),
        "dump" => {
            let read = SourceCoverage::from_dump(bytes);
            read.into_iter().for_each(|source| show(Coverage { source, ..Coverage::default() }, data.len()));
        }
        "mask" => drop(Masks::new(&[text.into()]).map(|masks| masks.apply(bytes.into()))),
        "suppressions" => drop(Suppressions::default().read(&text)),
        _ => {}
    }
});

/// What was read must merge with itself, be read again once written, and make a report.
fn show(mut coverage: Coverage, format: usize) {
    coverage.merge(coverage.clone()).expect("the builds are the same");
    coverage.to_string().parse::<Coverage>().expect("probity wrote it");
    render(&Report { coverage, ..Report::default() }, format);
}
