//! `probity trace`: records all that a command does, or shows such a record.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufReader, BufWriter};
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus};

use anyhow::Context;
use probity_base::{grouped, shell_word};
use probity_suite::Lock;
use probity_tools::{Job, Shown, TraceError, TraceFilter, TraceJob, Written, create_trace, show_trace};

use super::{measure, tell, wrap};

const EXAMPLES: &str = "\
Examples:
  probity trace -o t -- ./prog input          Record everything
  probity trace -o t --last 200 -- ./prog     Keep only the run-up to a crash
  probity trace -o t --function parse -- ./a  Record one function
  probity trace --show t | less               Read it, with source lines

Recording ends as COMMAND ends.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The file to record to
    #[arg(short, long, value_name = "FILE", required_unless_present = "show")]
    out: Option<PathBuf>,
    /// Keep only the last N instructions of each process
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    last: Option<u64>,
    /// Print this recording instead
    #[arg(long, value_name = "FILE", conflicts_with_all = ["out", "last", "command"])]
    show: Option<PathBuf>,
    /// How much --show prints
    #[arg(long, value_enum, default_value_t = Detail::Instructions, conflicts_with = "command")]
    detail: Detail,
    /// Record or show only this program or library (may be repeated)
    #[arg(long = "module", value_name = "NAME")]
    modules: Vec<String>,
    /// Record or show only this function (may be repeated)
    #[arg(long = "function", value_name = "NAME")]
    functions: Vec<String>,
    /// The command and its arguments
    #[arg(value_name = "COMMAND", trailing_var_arg = true, required_unless_present = "show")]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Detail {
    /// System calls and signals
    Syscalls,
    /// Also calls and returns
    Calls,
    /// Also source lines
    Lines,
    /// Also instructions and their memory accesses
    Instructions,
}

/// Runs the command.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let filter = TraceFilter { modules: args.modules, functions: args.functions };
    match args.show {
        Some(path) => show(&path, filter, args.detail).with_context(|| format!("cannot show {path:?}")),
        None => Ok(wrap::end_as(record(&args.command, &args.out.unwrap_or_default(), filter, args.last))),
    }
}

fn record(command: &[OsString], path: &Path, filter: TraceFilter, last: Option<u64>) -> anyhow::Result<ExitStatus> {
    // A mistyped command must not cost the last trace.
    let program = wrap::find_command(&command[0])?.canonicalize()?;
    anyhow::ensure!(path.canonicalize().ok() != Some(program), "{path:?} is the program itself; name a new file");
    // The file is locked before it is emptied, since another recording may be adding to it.
    let _ = File::create_new(path);
    let _lock = path.is_file().then(|| Lock::take(path, true)).transpose()?;
    let file = create_trace(path).with_context(|| format!("cannot write {path:?}"))?;
    let (status, written) =
        measure::run::<Written>(command, |results| Job::Trace(TraceJob { results, file, filter, last }), |_| None)?;
    let written = written.results;
    if let Some(failure) = written.iter().find_map(|written| written.failure.as_ref()) {
        anyhow::bail!("the trace in {path:?} is incomplete: {failure}");
    }
    let sum = |count: fn(&Written) -> u64| grouped(written.iter().map(count).sum());
    let accesses =
        if last.is_none() { format!(" and {} memory accesses", sum(|it| it.accesses)) } else { String::new() };
    let (instructions, bytes, name) = (sum(|it| it.instructions), grouped(path.metadata()?.len()), shell_word(path));
    tell(format_args!(
        "probity: {instructions} instructions{accesses} in {bytes} bytes; see `probity trace --show {name}`"
    ));
    Ok(status)
}

fn show(path: &Path, filter: TraceFilter, detail: Detail) -> anyhow::Result<ExitCode> {
    let shown = match detail {
        Detail::Syscalls => Shown::SystemCalls,
        Detail::Calls => Shown::Calls,
        Detail::Lines => Shown::Lines,
        Detail::Instructions => Shown::Instructions,
    };
    match show_trace(BufReader::new(File::open(path)?), filter, shown, BufWriter::new(io::stdout().lock())) {
        Err(cut @ TraceError::Truncated(_)) => tell(format_args!("probity: the trace is incomplete: {cut}")),
        Err(TraceError::Io(error)) => return Err(error.into()),
        outcome => outcome?,
    }
    Ok(ExitCode::SUCCESS)
}
