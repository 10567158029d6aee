//! `probity shake`: what a Heisenbug depends on.

use std::cell::OnceCell;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};
use std::time::Duration;

use anyhow::Context;
use probity_base::{command_line, printable};
use probity_model::{Limits, Outcome, Target};
use probity_shake::{Behaviour, Effort, Recipe, Subject, Witness, describe, ending, to_json};

use super::output::Output;
use super::values::{parse_memory, parse_time};
use super::{tell, wrap};

const EXAMPLES: &str = "\
Examples:
  probity shake -- ./prog < input                      Name what the outcome depends on
  probity shake --replay heap=2 -- ./prog < input      Get one of the outcomes again

The command runs sealed: it changes no file and has no network. Exit status: 0 if the outcome is steady,
1 if it depends on something. With --replay, it ends as the command ends.";

const TIMEOUT: Duration = Duration::from_secs(10);
const MEMORY: u64 = 2 << 30;
const MOST_OUTPUT: u64 = 256 << 20;
const BEHAVIOURS_PER_CAUSE: usize = 2;
/// As `timeout` has it.
const STOPPED_BY_LIMIT: u8 = 124;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Also write the causes to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Try this many values of each factor, and four times as many schedules [default: 6 to 64]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    tries: Option<u64>,
    /// Run once, as a line of an earlier report says
    #[arg(long, value_name = "RECIPE", conflicts_with_all = ["json", "tries"])]
    replay: Option<Recipe>,
    /// A run that takes longer is a hang [default: 10s]
    #[arg(long, value_name = "T", value_parser = parse_time)]
    timeout: Option<Duration>,
    /// The memory that a run may use [default: 2G]
    #[arg(long, value_name = "BYTES", value_parser = parse_memory)]
    memory: Option<u64>,
    /// The program and its arguments
    #[arg(value_name = "COMMAND", trailing_var_arg = true, required = true)]
    command: Vec<OsString>,
}

/// Runs the command.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let program = wrap::find_command(&args.command[0])?;
    probity_binary::check_program(&program)?;
    let env = std::env::vars_os().map(|(name, value)| OsString::from_iter([name, "=".into(), value])).collect();
    let limits =
        Limits { timeout: args.timeout.unwrap_or(TIMEOUT), memory: args.memory.unwrap_or(MEMORY), output: MOST_OUTPUT };
    let (argv0, rest) = (args.command[0].clone(), args.command[1..].to_vec());
    let target = Target { program, argv0, args: rest, env, limits, ..Target::default() };
    let (folder, input) = (std::env::current_dir()?, OnceCell::new());
    let read_input = || input.get_or_init(read_input).as_deref().unwrap_or_default();
    let mut subject = Subject::new(&target, (!target.input_is_file()).then_some(folder.as_path()), &read_input);
    let check_input = || match input.get() {
        Some(Err(error)) => anyhow::bail!("cannot read standard input: {error}"),
        _ => Ok(()),
    };

    if let Some(recipe) = args.replay {
        let witness = subject.run(recipe)?;
        return check_input().and_then(|()| replay(&witness));
    }
    let json = Output::create(&args.json)?;
    let effort = Effort { tries: args.tries, behaviours: BEHAVIOURS_PER_CAUSE, locates: true, gives_up: &|| false };
    let findings = subject.shake(&effort)?;
    check_input()?;
    let command = |recipe| replay_command(recipe, &args);
    json.write_json(|| to_json(&findings, subject.notes(), &command))?;
    let mut text = describe(&findings, &command);
    if !findings.causes.is_empty() && matches!(input.get(), Some(Ok(input)) if !input.is_empty()) {
        text += "\nGive a replay the same standard input.\n";
    }
    text.extend(subject.notes().iter().map(|note| format!("note: {}\n", printable(note))));
    io::stdout().write_all(text.as_bytes()).context("cannot write the report")?;
    Ok(ExitCode::from(u8::from(!findings.causes.is_empty())))
}

fn read_input() -> io::Result<Vec<u8>> {
    probity_base::read_stream_within(io::stdin(), 0, MOST_OUTPUT >> 20)
}

fn replay(witness: &Witness) -> anyhow::Result<ExitCode> {
    let Behaviour { end, streams: [stdout, stderr], .. } = &witness.behaviour;
    io::stdout().write_all(stdout).and_then(|()| io::stdout().flush())?;
    io::stderr().write_all(stderr)?;
    if !matches!(end, Outcome::Exit(_)) {
        tell(format_args!("probity: the program {}", ending(witness)));
    }
    Ok(match *end {
        Outcome::Exit(status) => status.into(),
        Outcome::Crash(probity_model::Crash { signal, .. }) | Outcome::Signalled(signal) => {
            wrap::end_as(Ok(ExitStatus::from_raw(signal)))
        }
        _ => STOPPED_BY_LIMIT.into(),
    })
}

fn replay_command(recipe: Recipe, args: &Args) -> String {
    let timeout = args.timeout.map(|timeout| format!(" --timeout {}", timeout.as_secs_f64()));
    let limits = String::from_iter(timeout.into_iter().chain(args.memory.map(|bytes| format!(" --memory {bytes}"))));
    format!("probity shake --replay {recipe}{limits} -- {}", command_line(&args.command))
}
