//! `probity cc`: stands in for a C compiler, and adds source probes.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use probity_base::printable;
use probity_cprobe::{Error, Request};

use super::wrap::{CannotRun, end_as};

const EXAMPLES: &str = "\
Examples:
  make CC=\"probity cc gcc\"                  Build with statement and branch probes
  probity cc --mcdc clang -O2 -o prog prog.c
  ./prog && probity report probity-cov      Runs add to the store in PROBITY_COV, or to probity-cov
  probity gen -- ./prog                     Write the tests that complete the coverage";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Also measure conditions and masking MC/DC
    #[arg(long)]
    mcdc: bool,
    /// Stop at a zero divisor, INT_MIN / -1, a null dereference, an index out of bounds or a shift out of range
    #[arg(long)]
    checks: bool,
    /// When optimising, use fewer probes, which may miss the statements just before a crash
    #[arg(long, conflicts_with = "checks")]
    fast: bool,
    /// Print the instrumented source instead of compiling it
    #[arg(long)]
    emit: bool,
    /// GCC or Clang, and its arguments
    #[arg(value_name = "COMPILER", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Runs the command.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let request = Request { command: args.command, mcdc: args.mcdc, checks: args.checks, fast: args.fast };
    let mut stdout = io::stdout();
    let emit = args.emit.then_some(&mut stdout as &mut dyn Write);
    let mut warn = |warning: &str| super::tell(format_args!("probity cc: warning: {}", printable(warning)));
    Ok(end_as(match probity_cprobe::compile(&request, emit, &mut warn) {
        Err(Error::Io(cause)) if cause.kind() == io::ErrorKind::BrokenPipe => return Err(cause.into()),
        Err(Error::CannotRun { program, cause }) => Err(CannotRun { program, cause }.into()),
        outcome => outcome.map_err(Into::into),
    }))
}
