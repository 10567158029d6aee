//! `probity report`: merges the coverage and defects of stores and suites, and shows them.

mod gather;

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use probity_coverage::Skipped;
use probity_report::{Changes, PathPattern, Report, Threshold};

use super::output::write_whole;

const EXAMPLES: &str = "\
Examples:
  probity report -o coverage.html                   One page to look at, with the source
  probity report probity-cov probity-suite          What your tests and the generated ones cover together
  probity report --path src --exclude '*_test.c'    Only some source files
  probity report --diff main --fail-under 80        Fail unless 80% of the lines changed since main ran
  probity report --format lcov -o coverage.info";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Stores and suites to merge, or files from `check --json` [default: probity-suite, or else probity-cov]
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
    /// Count only the lines that changed since this git revision
    #[arg(long, value_name = "BASE")]
    diff: Option<String>,
    /// Exit with 1 if less is covered: of lines, or of a measure as in branches=70 (may be repeated)
    #[arg(long, value_name = "[MEASURE=]PERCENT")]
    fail_under: Vec<Threshold>,
    /// The project's folder, in which source files are looked for [default: the current folder]
    #[arg(long, value_name = "DIR")]
    source_root: Option<PathBuf>,
    /// For html, also show the source files below this folder (may be repeated)
    #[arg(long, value_name = "DIR")]
    embed: Vec<PathBuf>,
    /// A program or library of a suite that has moved, for disassembly and drcov (may be repeated)
    #[arg(long = "program", value_name = "PATH")]
    programs: Vec<PathBuf>,
    /// The form of the report [default: by the extension of -o, or else text]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Write to this file instead of standard output. For html, a folder gets index.html
    #[arg(short, long, value_name = "PATH")]
    out: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// Tables for a terminal
    Text,
    /// One page with source, tests and defects, for a browser
    Html,
    /// Totals, files and functions, for scripts
    Json,
    /// A tracefile for genhtml, editors and coverage services
    Lcov,
    /// Coverage as XML, for GitLab, Jenkins and Azure
    Cobertura,
    /// Defects, for code scanning services and editors
    Sarif,
    /// The blocks that ran, for Lighthouse and Ghidra
    Drcov,
}

impl Format {
    fn of_file(path: &Path) -> Option<Self> {
        Some(match path.extension()?.to_str()? {
            "html" => Self::Html,
            "json" => Self::Json,
            "info" | "lcov" => Self::Lcov,
            "xml" => Self::Cobertura,
            "sarif" => Self::Sarif,
            "drcov" => Self::Drcov,
            _ => return None,
        })
    }
}

/// Runs the command.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let format = args.format.or_else(|| Format::of_file(args.out.as_ref()?)).unwrap_or(Format::Text);
    let is_binary_on_screen = format == Format::Drcov && args.out.is_none() && io::stdout().is_terminal();
    anyhow::ensure!(!is_binary_on_screen, "drcov is not text: name a file with -o");
    let mut report = gather::gather(&args, matches!(format, Format::Html | Format::Sarif | Format::Drcov))?;
    let measured = (!args.fail_under.is_empty()).then(|| report.coverage.totals());
    if let Some(base) = &args.diff {
        let changes = Changes::since(base, &report.sources, &report.coverage)?;
        changes.narrow(&mut report.coverage);
        report.changes = Some(changes);
    }
    let mut shortfalls = Vec::new();
    if let Some(measured) = measured {
        let counted = report.coverage.totals();
        for threshold in &args.fail_under {
            shortfalls.extend(threshold.shortfall(&measured, &counted)?);
        }
    }
    let bytes = report.render(match format {
        Format::Text => probity_report::Format::Text,
        Format::Html => probity_report::Format::Html,
        Format::Json => probity_report::Format::Json,
        Format::Lcov => probity_report::Format::Lcov,
        Format::Cobertura => probity_report::Format::Cobertura,
        Format::Sarif => probity_report::Format::Sarif,
        Format::Drcov => probity_report::Format::Drcov,
    })?;
    if format == Format::Html {
        tell_withheld(&report);
    }
    match &args.out {
        Some(path) => write_file(path, format, &bytes)?,
        None => match io::stdout().write_all(&bytes) {
            // A reader that has seen enough must not turn a failed gate into a pass.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe && !shortfalls.is_empty() => {}
            result => result.context("cannot write the report")?,
        },
    }
    shortfalls.iter().for_each(|shortfall| super::tell(format_args!("probity: {shortfall}")));
    Ok(if shortfalls.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn write_file(path: &Path, format: Format, bytes: &[u8]) -> anyhow::Result<()> {
    if format != Format::Html || !(path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/")) {
        return write_whole(path, bytes);
    }
    std::fs::create_dir_all(path).with_context(|| format!("cannot write {path:?}"))?;
    let page = path.join("index.html");
    let is_ours = || std::fs::read_to_string(&page).is_ok_and(|text| text.contains(probity_report::GENERATOR));
    anyhow::ensure!(!page.exists() || is_ours(), "{page:?} is not a report of probity's, so it is left alone");
    write_whole(&page, bytes)
}

fn tell_withheld(report: &Report) {
    let withheld = Vec::from_iter(report.coverage.lines().into_keys().filter(|file| report.sources.is_withheld(file)));
    if let Some(first) = withheld.first() {
        super::tell(format_args!(
            "probity: the page lacks the text of {} outside the source root or hidden in it, such as {first:?}; \
             to show them, name their folder with --embed",
            probity_base::counted(withheld.len(), "file"),
        ));
    }
}

/// Names a file that ran without being measured.
pub fn tell_skipped(Skipped { path, reason }: &Skipped) {
    super::tell(format_args!("probity: not measured: {path:?}: {}", probity_base::printable(reason)));
}
