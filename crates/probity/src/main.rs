//! The command line. It parses, calls and prints, and holds no other logic.

mod commands;
mod config;
#[cfg(test)]
mod examples;

use std::io;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

/// Writes the tests for an unmodified x86-64 Linux program.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    /// Ignore probity.toml in the working folder
    #[arg(long, global = true, display_order = 900)]
    no_config: bool,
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
    run().unwrap_or_else(|error| {
        if is_closed_pipe(&error) {
            return ExitCode::from(CLOSED_PIPE);
        }
        commands::tell_error(&error);
        ExitCode::from(UNUSABLE)
    })
}

fn run() -> anyhow::Result<ExitCode> {
    let definition = definition();
    let completed = config::complete(&definition, std::env::args_os().collect())?;
    let parsed = definition.try_get_matches_from(completed.words).and_then(|matches| Cli::from_arg_matches(&matches));
    match parsed {
        Ok(cli) => cli.command.run(),
        Err(error) if !error.use_stderr() => Ok(error.print().map(|()| ExitCode::SUCCESS)?),
        Err(error) => {
            let _ = error.print();
            completed.origins.iter().for_each(|origin| commands::tell(format_args!("note: {origin}")));
            Ok(ExitCode::from(UNUSABLE))
        }
    }
}

/// Every command and option. The help, the manual page, the completions and `probity.toml` all follow from it.
fn definition() -> clap::Command {
    Cli::command()
}

/// The commands below this one that a user can give.
fn subcommands(command: &clap::Command) -> impl Iterator<Item = &clap::Command> {
    command.get_subcommands().filter(|inner| !inner.is_hide_set() && inner.get_name() != "help")
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>()).any(|io| io.kind() == io::ErrorKind::BrokenPipe)
}
