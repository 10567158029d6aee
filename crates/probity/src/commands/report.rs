//! `probity report`: merges the coverage of stores and suites, and shows it.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use probity_binary::module_is_named;
use probity_coverage::source::SourceCoverage;
use probity_coverage::{Coverage, DEFAULT_STORE, Skipped, Store, StoreError};
use probity_report::PathPattern;

const DEFAULT_SUITE: &str = "probity-suite";
const EXAMPLES: &str = "\
Examples:
  probity report probity-cov probity-suite          What your tests and the generated ones cover together
  probity report --path src --exclude '*_test.c'    Only some source files
  probity report --format lcov -o coverage.info";

/// Show the coverage of stores and suites
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Stores and suites whose coverage is merged [default: probity-suite, or else probity-cov]
    #[arg(value_name = "STORE|SUITE")]
    folders: Vec<PathBuf>,
    /// Show only this program or library (may be repeated)
    #[arg(long = "module", value_name = "NAME")]
    modules: Vec<String>,
    /// Show only these source files: a file, a folder or a wildcard pattern (may be repeated)
    #[arg(long = "path", visible_alias = "include", value_name = "PATTERN")]
    paths: Vec<PathPattern>,
    /// Leave out these source files (may be repeated)
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<PathPattern>,
    /// The form of the report
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "PATH")]
    out: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// Tables for a terminal
    Text,
    /// Totals, files and functions, for scripts
    Json,
    /// A tracefile for genhtml, editors and coverage services
    Lcov,
}

/// Runs the command.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let coverage = gather(&args)?;
    let format = match args.format {
        Format::Text => probity_report::Format::Text,
        Format::Json => probity_report::Format::Json,
        Format::Lcov => probity_report::Format::Lcov,
    };
    let report = probity_report::render(&coverage, format)?;
    match &args.out {
        Some(path) => std::fs::write(path, report).with_context(|| format!("cannot write {path:?}"))?,
        None => io::stdout().write_all(report.as_bytes()).context("cannot write the report")?,
    }
    Ok(ExitCode::SUCCESS)
}

fn gather(args: &Args) -> anyhow::Result<Coverage> {
    let default = [DEFAULT_SUITE, DEFAULT_STORE].into_iter().find(|folder| Path::new(folder).exists());
    let default = [default.unwrap_or(DEFAULT_SUITE).into()];
    let is_wanted =
        |path: &Path| args.modules.is_empty() || args.modules.iter().any(|name| module_is_named(path, name));
    let mut coverage = Coverage::default();
    for folder in if args.folders.is_empty() { &default[..] } else { &args.folders } {
        coverage.merge(load(folder, is_wanted)?).with_context(|| format!("cannot add {folder:?} to the report"))?;
    }
    anyhow::ensure!(args.modules.is_empty() || !coverage.modules.is_empty(), "no module is named {:?}", args.modules);
    if !(args.paths.is_empty() && args.exclude.is_empty()) {
        let matches = |patterns: &[PathPattern], file: Option<&str>| {
            file.is_some_and(|file| patterns.iter().any(|pattern| pattern.matches(file)))
        };
        coverage
            .keep_files(|file| (args.paths.is_empty() || matches(&args.paths, file)) && !matches(&args.exclude, file));
    }
    Ok(coverage)
}

/// The coverage in one store, suite or dump of source probes.
fn load(folder: &Path, is_wanted: impl Fn(&Path) -> bool) -> anyhow::Result<Coverage> {
    if folder.is_file() {
        return Ok(Coverage { source: SourceCoverage::load_dump(folder)?, ..Coverage::default() });
    }
    let store = match Store::open(folder) {
        Err(StoreError::Missing { .. }) => {
            let mut coverage = Coverage::load(folder)?;
            coverage.modules.retain(|name, _| is_wanted(Path::new(name)));
            return Ok(coverage);
        }
        store => store?,
    };
    store.skipped()?.iter().filter(|skipped| is_wanted(&skipped.path)).for_each(tell_skipped);
    Ok(probity_binary::read_store(&store, &is_wanted)?)
}

/// Names a file that ran without being measured.
pub fn tell_skipped(Skipped { path, reason }: &Skipped) {
    super::tell(format_args!("probity: not measured: {path:?}: {}", probity_report::printable(reason)));
}
