//! `probity accept`: marks a known defect as one that the project lives with.

use std::io::{self, Write};
use std::process::ExitCode;

use probity_suite::SuiteFolder;

use super::named::Named;

const EXAMPLES: &str = "\
Examples:
  probity accept abort-check-1 --reason 'asserts on purpose'   gen no longer exits with 1 for it
  probity accept probity-suite/defects/abort-check-1 --undo";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    named: Named,
    /// Why, for whoever reads the suite
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Take the acceptance back
    #[arg(long, conflicts_with = "reason")]
    undo: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (folder, mut suite) = args.named.read(SuiteFolder::edit)?;
    let known = args.named.defect(&mut suite.defects, "defect")?;
    let reason = args.reason.or(known.defect.accepted.take()).unwrap_or_default();
    known.defect.accepted = (!args.undo).then_some(reason);
    let heading = probity_report::defect_heading(&known.defect);
    folder.write_expectations(&suite)?;
    writeln!(io::stdout(), "{}: {heading}", if args.undo { "No longer accepted" } else { "Accepted" })?;
    Ok(ExitCode::SUCCESS)
}
