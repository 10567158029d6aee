//! The command line. It parses, calls and prints, and holds no other logic.

mod commands;

use std::io;
use std::process::ExitCode;

use clap::Parser;

/// Writes the tests for an unmodified x86-64 Linux program.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

const EXAMPLES: &str = "\
Examples:
  probity gen -- ./prog          Write a suite for a program that reads standard input
  probity test                   Check that a new build behaves the same
  probity report probity-suite   Show what the suite covers

Exit status: 0 if nothing was found, 1 for a defect or a failed test, 2 for wrong usage or unusable input.";

/// Wrong usage or unusable input.
const UNUSABLE: u8 = 2;
/// What a shell reports for a command that SIGPIPE ended.
const CLOSED_PIPE: u8 = 141;

fn main() -> ExitCode {
    probity_tools::host_if_asked();
    Cli::parse().command.run().unwrap_or_else(|error| {
        if is_closed_pipe(&error) {
            return ExitCode::from(CLOSED_PIPE);
        }
        commands::tell(format_args!("probity: {error:#}"));
        ExitCode::from(UNUSABLE)
    })
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>()).any(|io| io.kind() == io::ErrorKind::BrokenPipe)
}
