//! A suite or store is read and reported on, with one file replaced. The first line names that file in `samples/`.
#![no_main]

use std::fs;
use std::path::{Component, Path};
use std::process::Command;

use probity_binary::{Binary, read_store};
use probity_coverage::{Coverage, Store};
use probity_fuzz::{heading, render, save, scratch};
use probity_report::{Reach, Report, ShownDefect, ShownSuite, Timeline};
use probity_suite::SuiteFolder;

libfuzzer_sys::fuzz_target!(init: copy_samples(), |data: &[u8]| {
    let Some((name, contents)) = heading(data) else { return };
    if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_))) {
        return;
    }
    let Ok(original) = fs::read(scratch().join(name)) else { return };
    save(name, contents);
    let report = if name.starts_with("suite") { suite(&scratch().join("suite")) } else { store(&scratch().join("store")) };
    report.inspect(|report| render(report, data.len()));
    save(name, &original);
});

fn copy_samples() {
    let samples = concat!(env!("CARGO_MANIFEST_DIR"), "/samples/.");
    assert!(Command::new("cp").args(["-R", samples]).arg(scratch()).status().unwrap().success(), "run fuzz/seed first");
}

fn suite(path: &Path) -> Option<Report> {
    let folder = SuiteFolder::edit(path).ok()?;
    folder.corpus().ok()?;
    let suite = folder.read().ok()??;
    suite.tests.iter().for_each(|test| drop(test.expected.to_string()));
    let coverage = Coverage::load(path).ok()?;
    let (reach, timeline) = (Reach::load(path, &coverage).ok()?, Timeline::load(path).ok()?);
    Some(Report {
        coverage,
        suites: vec![ShownSuite { name: "suite".into(), tests: Vec::new(), reach, timeline }],
        defects: suite.defects.into_iter().map(|known| ShownDefect { defect: known.defect, case: None }).collect(),
        binaries: Vec::from_iter(Binary::open(&suite.target.program)),
        ..Report::default()
    })
}

fn store(path: &Path) -> Option<Report> {
    let store = Store::open(path).ok()?;
    store.skipped().ok()?;
    Some(Report {
        coverage: read_store(&store, |_| true).ok()?,
        binaries: store.modules().ok()?.iter().filter_map(|module| Binary::open(&module.image).ok()).collect(),
        ..Report::default()
    })
}
