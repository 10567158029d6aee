//! One module for each subcommand: its `Args`, and a `run` that gives the exit status.

mod cache;
mod cc;
mod check;
mod cov;
mod generate;
mod grammar;
mod load;
mod measure;
mod profile;
mod report;
mod rewrite;
mod shake;
mod test;
mod trace;
mod with_fault;
mod wrap;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

/// The subcommands.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Generate a test suite for an unmodified executable
    Gen(Box<generate::Args>),
    /// Replay a suite natively, as regression tests
    Test(test::Args),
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
            Self::Worker => generate::serve(),
            Self::WithFault(args) => with_fault::run(args),
            Self::Grammar(args) => grammar::run(*args),
            Self::Load(args) => load::run(*args),
            Self::Test(args) => test::run(args),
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
