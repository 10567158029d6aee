//! `probity cov`: the coverage of an unmodified command, or of a running process.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus};
use std::time::Duration;

use probity_base::shell_word;
use probity_binary::{Binary, Selection};
use probity_coverage::{DEFAULT_STORE, Store};
use probity_patch::{Attachment, Interruptions};
use probity_tools::{CoverageJob, Job};

use super::wrap::{self, CannotRun};
use super::{report, tell};

const EXAMPLES: &str = "\
Examples:
  probity cov -- make check             Add what the tests run to probity-cov
  probity cov --module app -- ./t.sh    Measure only app, and not the shell and its tools
  probity cov --pid 4242 --time 5m      Watch a running server
  probity report probity-cov            Show the result

It ends as COMMAND ends. Its own failures are 125, 126 (cannot be run) and 127 (not found).";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// How the program is watched [default: the fastest that can do what is asked]
    #[arg(long, value_enum)]
    mode: Option<Mode>,
    /// The store that the coverage is added to
    #[arg(short, long, value_name = "STORE", default_value = DEFAULT_STORE)]
    out: PathBuf,
    /// Measure only this program or library (may be repeated) [default: all but the C and C++ runtimes]
    #[arg(long = "module", value_name = "NAME")]
    modules: Vec<String>,
    /// Count how often each block and branch runs (jit and interp)
    #[arg(long, visible_alias = "hit-counts")]
    counts: bool,
    /// Put probes into this running process instead
    #[arg(long, value_parser = clap::value_parser!(i32).range(1..), conflicts_with_all = ["command", "counts"])]
    pid: Option<i32>,
    /// Take them out after this time [default: on Ctrl-C]
    #[arg(long, value_name = "T", requires = "pid", conflicts_with = "command", value_parser = super::values::parse_time)]
    time: Option<Duration>,
    /// The command and its arguments
    #[arg(value_name = "COMMAND", trailing_var_arg = true, required_unless_present = "pid")]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Mode {
    /// Runs translated code: it sees everything, and can count
    Jit,
    /// Interprets one instruction at a time
    Interp,
    /// Runs natively, with probes that remove themselves
    Probe,
}

/// Runs the command.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let selection = Selection { modules: args.modules.clone() };
    let Some(pid) = args.pid else { return Ok(wrap::end_as(cover_command(&args, &selection))) };
    anyhow::ensure!(args.mode.is_none_or(|mode| mode == Mode::Probe), "only probes can go into a running process");
    let interruptions = Interruptions::catch()?;
    let store = Store::create(&args.out)?;
    let attachment = Attachment::new(pid, &store, &selection)?;
    tell(format_args!("probity: probes are in process {pid}; Ctrl-C takes them out"));
    attachment.wait(args.time, &interruptions);
    let detached = attachment.detach();
    summarise(&store, &args.out);
    detached?;
    Ok(ExitCode::SUCCESS)
}

fn cover_command(args: &Args, selection: &Selection) -> anyhow::Result<ExitStatus> {
    anyhow::ensure!(!(args.counts && args.mode == Some(Mode::Probe)), "probes do not count hits; use --mode jit");
    let program = wrap::find_command(&args.command[0])?;
    let store = Store::create(&args.out)?;
    // A different build is refused before anything runs. A script is left to its interpreter.
    let binary = Binary::open(&program).ok().filter(|it| selection.includes(&program) && !it.is_rewritten());
    if let Some(binary) = &binary {
        store.register(&binary.module_file())?;
    }
    let job = CoverageJob { store: store.folder().into(), modules: args.modules.clone(), counting: args.counts };
    let run_in_engine = |mode| wrap::run_watched(&program, &args.command, &Job::Coverage(job), mode);
    let needs_engine = args.counts || binary.is_some_and(|binary| !binary.has_function_bounds());
    let status = match args.mode.unwrap_or(if needs_engine { Mode::Jit } else { Mode::Probe }) {
        Mode::Probe => match probity_patch::run(&args.command, &store, selection, probity_patch::forward_signals) {
            Err(probity_patch::Error::Forbidden { .. }) if args.mode.is_none() => {
                run_in_engine(probity_tools::Mode::Jit)
            }
            Err(probity_patch::Error::Exec { program, cause }) => Err(CannotRun { program, cause }.into()),
            result => Ok(result?),
        },
        Mode::Jit => run_in_engine(probity_tools::Mode::Jit),
        Mode::Interp => run_in_engine(probity_tools::Mode::Interpret),
    }?;
    summarise(&store, &args.out);
    Ok(status)
}

/// Totals would take the modules' graphs and lines, so they are left to `report`. The command has run, so a failure here
/// does not change how probity ends.
fn summarise(store: &Store, name: &Path) {
    let describe = || {
        probity_binary::keep_debug_files(store)?;
        store.skipped()?.iter().for_each(report::tell_skipped);
        let name = shell_word(name);
        anyhow::Ok(match store.modules()?.len() {
            0 => "nothing was measured; is --module right?".into(),
            1 => format!("the store holds 1 module; see `probity report {name}`"),
            count => format!("the store holds {count} modules; see `probity report {name}`"),
        })
    };
    tell(format_args!("probity: {}", describe().unwrap_or_else(|error| error.to_string())));
    if let Err(error) = store.check_room() {
        tell(format_args!("probity: some of this run's coverage may be lost: {error}"));
    }
}
