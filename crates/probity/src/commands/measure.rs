//! What the commands that measure a COMMAND share: running it under a tool, and the files for the results.

use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;
use std::process::ExitStatus;

use anyhow::Context;
use probity_tools::{Collected, Job, Mode, ResultFolder, Results};
use serde::de::DeserializeOwned;

use super::{tell, wrap};

#[derive(clap::Args)]
pub struct Tables {
    /// Write all counts to this file
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Show this many rows of each table
    #[arg(long, value_name = "N", default_value_t = 10)]
    pub top: usize,
    /// The command and its arguments
    #[arg(value_name = "COMMAND", trailing_var_arg = true, required = true)]
    pub command: Vec<OsString>,
}

/// Runs the command to its end, and gives what each of its processes left. `rescue` reads the draft of one that
/// left no result.
pub fn run<T: DeserializeOwned>(
    command: &[OsString],
    job: impl FnOnce(ResultFolder) -> Job,
    rescue: fn(&File) -> Option<T>,
) -> anyhow::Result<(ExitStatus, Collected<T>)> {
    let program = wrap::find_command(&command[0])?;
    let results = Results::new().context("cannot make a temporary folder")?;
    let status = wrap::run_watched(&program, command, &job(results.folder()), Mode::Jit)?;
    let collected = results.collect_with_drafts(rescue).context("cannot read the results")?;
    if collected.missing > 0 {
        let processes = "processes counted in part or not at all (killed, running or unwatched)";
        tell(format_args!("probity: incomplete: {processes}: {}", collected.missing));
    }
    Ok((status, collected))
}
