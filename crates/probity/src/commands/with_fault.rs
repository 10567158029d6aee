//! The hidden command that the sandbox runs for a test with a fault.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    env: Vec<OsString>,
    fault: String,
    program: PathBuf,
    argv: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    probity_tools::exec_with_fault(&args.fault, &args.program, &args.env, &args.argv)?;
    Ok(ExitCode::SUCCESS)
}
