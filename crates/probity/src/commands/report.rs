//! `probity report`: merges the coverage of suites and shows it.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use probity_coverage::Coverage;

/// Show the coverage of one or more suites
#[derive(clap::Args)]
pub struct Args {
    /// Suites whose coverage is merged
    #[arg(value_name = "SUITE", default_value = "probity-suite")]
    suites: Vec<PathBuf>,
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
    let mut coverage = Coverage::default();
    for suite in &args.suites {
        coverage.merge(Coverage::load(suite)?).with_context(|| format!("cannot add {suite:?} to the report"))?;
    }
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
