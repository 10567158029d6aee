//! One module for each subcommand: its `Args`, and a `run` that gives the exit status.

mod accept;
mod cache;
mod cc;
mod check;
mod cov;
mod debug;
mod doctor;
mod export;
mod generate;
mod grammar;
mod load;
mod manual;
mod measure;
mod named;
mod output;
mod profile;
mod report;
mod rewrite;
mod shake;
mod test;
mod trace;
mod values;
mod with_fault;
mod wrap;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use probity_base::printable;

/// The suite that a command means if it is told of none.
pub const DEFAULT_SUITE: &str = "probity-suite";

/// The subcommands. Only the chosen one's options are built, so a doc comment on its `Args` would replace its text here.
#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Generate a test suite for an unmodified executable
    Gen(Box<generate::Args>),
    /// Replay a suite natively, as regression tests
    Test(test::Args),
    /// Rerun one test or defect under gdb
    Debug(debug::Args),
    /// Mark a known defect as accepted
    Accept(accept::Args),
    /// Write a suite as a shell script and a CTest file that run without probity
    Export(export::Args),
    /// Join suites of one program, and minimise them again
    Merge(generate::merge::Args),
    /// Measure the coverage of an unmodified command, or of a running process
    Cov(cov::Args),
    /// Find the heap errors and leaks of an unmodified command
    Check(check::Args),
    /// Put coverage probes into an executable or shared library on disk
    Rewrite(rewrite::Args),
    /// Compile C with source probes
    Cc(cc::Args),
    /// Merge and show coverage
    Report(report::Args),
    /// Count the instructions that a command runs, by block, function and line
    Profile(profile::Args),
    /// Simulate the processor's caches, and count misses by function and line
    Cache(cache::Args),
    /// Record a command's instructions, memory accesses, calls and system calls
    Trace(trace::Args),
    /// Find what a Heisenbug depends on
    Shake(shake::Args),
    /// Check a grammar; generate, recognise, cover and mutate its sentences
    Grammar(Box<grammar::Args>),
    /// Send HTTP requests from a grammar to a server
    Load(Box<load::Args>),
    /// Say what this kernel or container lacks, and what to do about it
    Doctor(doctor::Args),
    /// Print a script that completes commands and options in a shell
    Completions(manual::CompletionsArgs),
    /// Print the manual page
    Man(manual::ManArgs),
    #[command(name = probity_generate::WORKER_COMMAND, hide = true)]
    Worker,
    #[command(name = probity_suite::FAULT_COMMAND, hide = true)]
    WithFault(with_fault::Args),
}

impl Command {
    /// An error stands for wrong usage or unusable input.
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Gen(args) => generate::run(*args),
            Self::Merge(args) => generate::merge::run(args),
            Self::Worker => generate::serve(),
            Self::WithFault(args) => with_fault::run(args),
            Self::Grammar(args) => grammar::run(*args),
            Self::Load(args) => load::run(*args),
            Self::Test(args) => test::run(args),
            Self::Debug(args) => debug::run(args),
            Self::Accept(args) => accept::run(args),
            Self::Export(args) => export::run(args),
            Self::Doctor(args) => doctor::run(args),
            Self::Completions(args) => manual::completions(args),
            Self::Man(args) => manual::man(args),
            Self::Cc(args) => cc::run(args),
            Self::Cov(args) => cov::run(args),
            Self::Check(args) => check::run(args),
            Self::Rewrite(args) => rewrite::run(args),
            Self::Report(args) => report::run(args),
            Self::Profile(args) => profile::run(args),
            Self::Cache(args) => cache::run(args),
            Self::Trace(args) => trace::run(args),
            Self::Shake(args) => shake::run(args),
        }
    }
}

/// Writes a line to standard error. If nobody reads it any more, the work still goes on.
pub fn tell(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// An error may quote the user's files, which must not steer the terminal.
pub fn tell_error(error: &anyhow::Error) {
    let lines = Vec::from_iter(format!("probity: {error:#}").lines().map(|line| printable(&line.replace('\t', " "))));
    tell(lines.join("\n"));
}
