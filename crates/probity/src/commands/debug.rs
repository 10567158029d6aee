//! `probity debug`: reruns one test or defect under gdb.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail};
use probity_model::DefectKind;
use probity_suite::{Debugger, FirstStop, SuiteFolder};

use super::named::Named;

const EXAMPLES: &str = "\
Examples:
  probity debug probity-suite/defects/abort-main-1   Stops at the crash
  probity debug parse-3 --program build/debug/app    Stops at main
  probity debug defects/abort-main-1 -- -batch -ex backtrace

The program gets the test's input, arguments, environment and fixtures, in a sandbox, at each `run`.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    named: Named,
    /// Debug this build, not the one that the suite names
    #[arg(long, value_name = "PATH")]
    program: Option<PathBuf>,
    /// Further options for gdb. Its commands come after the first run
    #[arg(value_name = "GDB_ARG", last = true)]
    gdb: Vec<OsString>,
}

/// Ends as gdb does.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    // The folder is let go at once, as a session can be long.
    let (_, mut suite) = args.named.read(SuiteFolder::open)?;
    probity_suite::use_program(&mut suite.target, args.program.as_deref())?;
    let (case, fault, stop) = match args.named.test(&suite.tests) {
        Some(test) => (&test.case, test.fault, FirstStop::Main),
        None => {
            let known = args.named.defect(&mut suite.defects, "test or defect")?;
            let stop = match known.defect.kind {
                kind if kind.is_of_heap() || kind == DefectKind::Hang => FirstStop::At(&known.defect.place),
                _ if known.defect.is_panic() => FirstStop::Panic(&known.defect.place),
                _ => FirstStop::Crash,
            };
            (&known.case, known.defect.fault, stop)
        }
    };
    // The stored number is left unsaid, as this build may give the call another.
    if let Some(call) = fault.map(|fault| fault.call) {
        bail!("in this case one {call} fails, which takes probity's code cache, and gdb cannot follow a program there");
    }
    let mut debugger = Debugger::new(&suite.target, case, stop)?;
    // Ctrl-C is for gdb, and this process must outlive it.
    signal_hook::flag::register(signal_hook::consts::SIGINT, Default::default())?;
    let status = debugger.command.args(args.gdb).status().context("cannot run gdb")?;
    drop(debugger);
    Ok(super::wrap::end_as(Ok(status)))
}
