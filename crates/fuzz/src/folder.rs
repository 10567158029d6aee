//! A suite or store is read and reported on, with one file replaced. The first line names that file in `fuzz/samples`.

use std::fs;
use std::path::{Component, Path};

use probity_binary::{Binary, read_store};
use probity_coverage::{Coverage, Store};
use probity_report::{Reach, Report, ShownDefect, ShownSuite, Timeline};
use probity_suite::SuiteFolder;
use walkdir::WalkDir;

use crate::{render, save, scratch};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fuzz/samples");

pub fn copy_sample(name: &str) {
    for entry in WalkDir::new(Path::new(SAMPLES).join(name)) {
        let entry = entry.expect("fuzz/seed has been run");
        let copy = scratch().join(entry.path().strip_prefix(SAMPLES).unwrap());
        let is_folder = entry.file_type().is_dir();
        if is_folder { fs::create_dir(copy) } else { fs::write(copy, fs::read(entry.path()).unwrap()) }.unwrap();
    }
}

pub fn suite(data: &[u8]) {
    with_replaced(data, || read_suite(&scratch().join("suite")));
}

pub fn store(data: &[u8]) {
    with_replaced(data, || read_store_folder(&scratch().join("store")));
}

fn with_replaced(data: &[u8], read: impl Fn() -> Option<Report>) {
    let mut parts = data.splitn(2, |&byte| byte == b'\n');
    let (Some(Ok(name)), Some(contents)) = (parts.next().map(str::from_utf8), parts.next()) else { return };
    if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_))) {
        return;
    }
    let Ok(original) = fs::read(scratch().join(name)) else { return };
    save(name, contents);
    read().inspect(|report| render(report, data.len()));
    save(name, &original);
}

fn read_suite(path: &Path) -> Option<Report> {
    let folder = SuiteFolder::edit(path).ok()?;
    folder.corpus().ok()?;
    let suite = folder.read().ok()?;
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

fn read_store_folder(path: &Path) -> Option<Report> {
    let store = Store::open(path).ok()?;
    store.skipped().ok()?;
    Some(Report {
        coverage: read_store(&store, |_| true).ok()?,
        binaries: store.modules().ok()?.iter().filter_map(|module| Binary::open(&module.image).ok()).collect(),
        ..Report::default()
    })
}
