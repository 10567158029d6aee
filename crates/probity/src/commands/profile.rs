//! `probity profile`: exact instruction counts.

use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};

use probity_tools::{Job, Lines, ProcessProfile, Profile, ProfileJob};

use super::measure::{self, Tables};
use super::output::Output;
use super::{tell, wrap};

const EXAMPLES: &str = "\
Examples:
  probity profile -- ./prog input               Show the busiest functions, lines and blocks
  probity profile --callgrind out.cg -- ./prog  Also write the call graph, for KCachegrind
  probity profile --folded stacks.txt -- make   Also write stacks, for a flame graph

The tables go to standard error, and it ends as COMMAND ends.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Write counts and calls in Callgrind's format (slower)
    #[arg(long, value_name = "FILE")]
    callgrind: Option<PathBuf>,
    /// Write folded stacks (slower)
    #[arg(long, value_name = "FILE")]
    folded: Option<PathBuf>,
    #[command(flatten)]
    tables: Tables,
}

/// Runs the command.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    Ok(wrap::end_as(profile(args)))
}

fn profile(Args { callgrind, folded, tables }: Args) -> anyhow::Result<ExitStatus> {
    let (stacks, lines) =
        (callgrind.is_some() || folded.is_some(), if callgrind.is_some() { Lines::All } else { Lines::Own });
    let (json, callgrind, folded) =
        (Output::create(&tables.json)?, Output::create(&callgrind)?, Output::create(&folded)?);
    let job = |results| Job::Profile(ProfileJob { results, stacks });
    let (status, processes) = measure::run(&tables.command, job, ProcessProfile::rescue)?;
    let profile = Profile::new(&processes, lines);
    tell(format_args!("probity: {}", profile.text(tables.top).trim_end()));
    json.write_json(|| profile.json())?;
    callgrind.write(|out| profile.write_callgrind(&probity_base::command_line(&tables.command), out))?;
    folded.write(|out| profile.write_folded(out))?;
    Ok(status)
}
