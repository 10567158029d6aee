//! `probity check`: heap errors and leaks.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};

use anyhow::Context;
use probity_base::printable;
use probity_report::describe_defect;
use probity_tools::{CheckJob, Job, MOST_FRAMES, Mode, Results, Suppressions, USUAL_FRAMES, Verdict};

use super::output::Output;
use super::{tell, wrap};

const EXAMPLES: &str = "\
Examples:
  probity check -- ./prog input                   Report overflows, uses after free, bad frees and leaks
  probity check --no-leaks -- make check          Check every process that the tests start
  probity check --suppressions app.supp -- ./app  Leave out what a Valgrind suppression file names

It ends as COMMAND ends, but with 1 in place of 0 if it found a defect, or 125 if it could not check
COMMAND's heap. It does not see overruns of stack or global arrays, uses of undefined values, or errors
inside a program's own allocator.";

/// In mebibytes.
const LARGEST_SUPPRESSIONS: u64 = 16;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Also write the defects to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Leave out what this file, in Valgrind's format, names (may be repeated)
    #[arg(long, value_name = "FILE")]
    suppressions: Vec<PathBuf>,
    /// Do not look for leaks
    #[arg(long)]
    no_leaks: bool,
    /// Keep this many frames of each allocation and release
    #[arg(long, value_name = "N", default_value_t = USUAL_FRAMES as u64, value_parser = clap::value_parser!(u64).range(2..=MOST_FRAMES as u64))]
    frames: u64,
    /// The command and its arguments
    #[arg(value_name = "COMMAND", trailing_var_arg = true, required = true)]
    command: Vec<OsString>,
}

/// Runs the command.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    Ok(wrap::end_as(check(&args)))
}

fn check(args: &Args) -> anyhow::Result<ExitStatus> {
    let mut suppressions = Suppressions::default();
    for path in &args.suppressions {
        let bytes =
            probity_base::read_within(path, LARGEST_SUPPRESSIONS).with_context(|| format!("cannot read {path:?}"))?;
        suppressions.read(&String::from_utf8_lossy(&bytes)).with_context(|| format!("{path:?}"))?;
    }
    let program = wrap::find_command(&args.command[0])?;
    let (json, results) = (Output::create(&args.json)?, Results::new().context("cannot make a temporary folder")?);
    let job = Job::Check(CheckJob { results: results.folder(), frames: args.frames as usize, leaks: !args.no_leaks });
    let status = wrap::run_watched(&program, &args.command, &job, Mode::Jit)?;

    let verdict = Verdict::collect(&results, &suppressions).context("cannot read the results")?;
    verdict.defects.iter().for_each(|defect| tell(format_args!("probity: {}", describe_defect(defect))));
    verdict.notes.iter().for_each(|note| tell(format_args!("probity: {}", printable(note))));
    let suppressed =
        if verdict.suppressed > 0 { format!(", {} suppressed", verdict.suppressed) } else { String::new() };
    match verdict.defects.len() {
        0 if verdict.missed_command => tell(format_args!("probity: the command could be checked only for crashes")),
        0 if !verdict.complete => tell(format_args!("probity: incomplete: no defects in what was checked{suppressed}")),
        0 => tell(format_args!("probity: no defects found{suppressed}")),
        1 => tell(format_args!("probity: 1 defect found{suppressed}")),
        count => tell(format_args!("probity: {count} defects found{suppressed}")),
    }
    json.write_json(|| serde_json::json!(verdict))?;
    Ok(match status.success() {
        true if !verdict.defects.is_empty() => ExitStatus::from_raw(1 << 8),
        true if verdict.missed_command => ExitStatus::from_raw(i32::from(wrap::FAILED) << 8),
        _ => status,
    })
}
