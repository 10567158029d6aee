//! Reads the stores, suites and files that `probity report` was given.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Context;
use probity_base::{LARGEST_STORED, read_within, show, show_path};
use probity_binary::{Binary, module_is_named};
use probity_coverage::source::SourceCoverage;
use probity_coverage::{Coverage, DEFAULT_STORE, Defect, Store, StoreError};
use probity_model::Case;
use probity_report::{PathPattern, Reach, Report, ShownCase, ShownDefect, ShownSuite, ShownTest, Sources, Timeline};
use probity_suite::SuiteFolder;

use super::Args;
use crate::commands::DEFAULT_SUITE;

/// Of each input and expected result, a page holds this many bytes.
const MOST_SHOWN: usize = 4096;

/// `whole` asks for tests, defects and binaries too.
pub fn gather(args: &Args, whole: bool) -> anyhow::Result<Report> {
    let default = [DEFAULT_SUITE, DEFAULT_STORE].into_iter().find(|folder| Path::new(folder).exists());
    let default = [default.unwrap_or(DEFAULT_SUITE).into()];
    let is_wanted =
        |path: &Path| args.modules.is_empty() || args.modules.iter().any(|name| module_is_named(path, name));
    let binaries = args.programs.iter().map(|path| Binary::open(path)).collect::<Result<_, _>>()?;
    let mut report = Report { binaries, ..Report::default() };
    for path in if args.folders.is_empty() { &default[..] } else { &args.folders } {
        let coverage = load(path, &mut report, whole, is_wanted)?;
        report.coverage.merge(coverage).with_context(|| format!("cannot add {path:?} to the report"))?;
    }
    let coverage = &mut report.coverage;
    anyhow::ensure!(args.modules.is_empty() || !coverage.modules.is_empty(), "no module is named {:?}", args.modules);

    let resolve = |folder: &Path| folder.canonicalize().with_context(|| format!("cannot find the folder {folder:?}"));
    let root = resolve(args.source_root.as_deref().unwrap_or(Path::new(".")))?;
    let files = coverage.modules.values().flat_map(|module| module.lines.keys()).chain(coverage.source.files.keys());
    let blamed = report.defects.iter().filter_map(|shown| shown.defect.place.file.as_deref());
    report.sources = Sources::new(root, args.source_root.is_some(), files.map(|file| &**file).chain(blamed));
    for folder in &args.embed {
        report.sources.embed(resolve(folder)?);
    }

    let matches = |patterns: &[PathPattern], file: Option<&str>| {
        file.is_some_and(|file| patterns.iter().any(|pattern| pattern.matches(file)))
    };
    let keeps =
        |file: Option<&str>| (args.paths.is_empty() || matches(&args.paths, file)) && !matches(&args.exclude, file);
    if !(args.paths.is_empty() && args.exclude.is_empty()) {
        coverage.keep_files(keeps);
    }
    let mut seen = BTreeSet::new();
    report.defects.retain(|ShownDefect { defect, .. }| {
        let module = Path::new(defect.place.module.as_deref().unwrap_or_default());
        keeps(defect.place.file.as_deref()) && is_wanted(module) && seen.insert(defect.identity())
    });
    Ok(report)
}

/// Gives the coverage in one store, suite or file, and adds whatever else it holds to the report.
fn load(path: &Path, report: &mut Report, whole: bool, is_wanted: impl Fn(&Path) -> bool) -> anyhow::Result<Coverage> {
    if path.is_file() {
        return load_file(path, report).with_context(|| format!("cannot read {path:?}"));
    }
    let store = match Store::open(path) {
        Err(StoreError::Missing { .. }) => {
            let mut coverage = Coverage::load(path)?;
            if whole && SuiteFolder::seems_suite(path) {
                add_suite(path, &coverage, report)?;
            }
            coverage.modules.retain(|name, _| is_wanted(Path::new(name)));
            return Ok(coverage);
        }
        store => store?,
    };
    store.skipped()?.iter().filter(|skipped| is_wanted(&skipped.path)).for_each(super::tell_skipped);
    if whole {
        report.binaries.extend(store.modules()?.iter().filter_map(|module| Binary::open(&module.image).ok()));
    }
    Ok(probity_binary::read_store(&store, &is_wanted)?)
}

/// The defects of `check --json`, or a dump of source probes.
fn load_file(path: &Path, report: &mut Report) -> anyhow::Result<Coverage> {
    #[derive(serde::Deserialize)]
    struct Findings {
        defects: Vec<Defect>,
    }
    let bytes = read_within(path, LARGEST_STORED)?;
    if !bytes.starts_with(b"{") {
        return Ok(Coverage { source: SourceCoverage::from_dump(&bytes)?, ..Coverage::default() });
    }
    let Findings { defects } = serde_json::from_slice(&bytes)?;
    report.defects.extend(defects.into_iter().map(|defect| ShownDefect { defect, case: None }));
    Ok(Coverage::default())
}

fn add_suite(path: &Path, coverage: &Coverage, report: &mut Report) -> anyhow::Result<()> {
    let folder = SuiteFolder::open(path)?;
    let suite = folder.read()?;
    let (reach, timeline) = (Reach::load(path, coverage)?, Timeline::load(path)?);
    let paths = reach.modules.iter().chain([&suite.target.program]);
    report.binaries.extend(paths.filter_map(|path| Binary::open(path).ok()));
    report.defects.extend(suite.defects.into_iter().map(|known| {
        let input = known.defect.input.as_ref().map(|input| show_path(&path.join(input)));
        ShownDefect { defect: Defect { input, ..known.defect }, case: Some(shown_case(&known.case)) }
    }));
    let tests = suite.tests.into_iter().map(|test| {
        let mut expected = test.expected.to_string();
        if expected.len() > MOST_SHOWN {
            expected.replace_range(expected.floor_char_boundary(MOST_SHOWN).., "…");
        }
        ShownTest {
            name: test.name,
            case: shown_case(&test.case),
            fault: test.fault.map(|it| it.to_string()),
            expected,
        }
    });
    report.suites.push(ShownSuite { name: show_path(path), tests: tests.collect(), reach, timeline });
    Ok(())
}

fn shown_case(case: &Case) -> ShownCase {
    let lines = case.input[..case.input.len().min(MOST_SHOWN)].split_inclusive(|&byte| byte == b'\n');
    let more = (case.input.len() > MOST_SHOWN).then(|| "…".into());
    ShownCase {
        input: Vec::from_iter(lines.map(show).chain(more)).join("\n"),
        bytes: case.input.len(),
        args: case.args.iter().map(|arg| show(arg)).collect(),
    }
}
