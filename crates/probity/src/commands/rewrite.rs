//! `probity rewrite`: a copy of an executable or library with coverage probes in it.

use std::path::PathBuf;
use std::process::ExitCode;

use probity_coverage::{DEFAULT_STORE, STORE_VARIABLE};

const EXAMPLES: &str = "\
Example:
  probity rewrite ./server -o server.cov
  PROBITY_COV=/tmp/store ./server.cov     Needs no probity; the default store is probity-cov
  probity report /tmp/store";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The file to start from, which is left as it is
    #[arg(value_name = "PROGRAM")]
    program: PathBuf,
    /// The file to write
    #[arg(short, long, value_name = "NEW")]
    out: PathBuf,
}

/// Runs the command.
pub fn run(Args { program, out }: Args) -> anyhow::Result<ExitCode> {
    let is_same = out.canonicalize().is_ok_and(|out| program.canonicalize().is_ok_and(|program| program == out));
    anyhow::ensure!(!is_same, "{out:?} is the program itself; name a new file");
    let done = probity_patch::rewrite(&program, &out)?;
    super::tell(format_args!(
        "probity: {out:?} measures {} of {} blocks, and records them in ${STORE_VARIABLE} or {DEFAULT_STORE}",
        done.measured_blocks, done.blocks
    ));
    Ok(ExitCode::SUCCESS)
}
