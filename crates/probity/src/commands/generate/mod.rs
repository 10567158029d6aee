//! `probity gen`: its options.

pub mod merge;
mod progress;
mod summary;

use std::ffi::OsString;
use std::io::{self, Write};
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use probity_generate::{Request, Strategy, Technique};

use super::values::{parse_mask, parse_memory, parse_time};

const EXAMPLES: &str = "\
Examples:
  probity gen -- ./parser                      The input is standard input
  probity gen --time 5m -- readelf -a @@       The input is a file
  probity gen --args 3 -o tests/cut -- cut     Arguments are generated too
  probity gen --grammar json.abnf -- jq .      Inputs follow a grammar
  probity gen -- ./libfuzz.so                  A library exports LLVMFuzzerTestOneInput
  probity gen --against ./old -- ./new         Find where two builds differ
  probity gen --max-runs 500000 --jobs 1 -- ./parser
                                               The same suite every time

Running again continues the suite. Ctrl-C writes what has been found.
Exit status: 0 if nothing was found, 1 for a defect or a failing test, 2 for wrong usage or an unusable program.";

const MOST_ARGS: u64 = 64;
const MOST_JOBS: u64 = 1024;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, override_usage = "probity gen [OPTIONS] -- PROGRAM [ARG]...")]
#[command(group = clap::ArgGroup::new("grammars").multiple(true))]
pub struct Args {
    /// The program and its arguments. @@ stands for the input file; without it the input is standard input
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    /// Run the program's LLVMFuzzerTestOneInput, even though its own main reads input
    #[arg(long)]
    harness: bool,
    /// The suite's folder
    #[arg(short, long, value_name = "DIR", default_value = super::DEFAULT_SUITE)]
    out: PathBuf,
    /// Also generate up to N arguments, which follow the given ones
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(..=MOST_ARGS))]
    args: Option<usize>,

    /// Time for the whole command, such as 30, 90s or 5m [default: 60s, unless another budget is given]
    #[arg(long, value_name = "T", value_parser = parse_time, help_heading = "Budget")]
    time: Option<Duration>,
    /// End the search after N runs
    #[arg(long, value_name = "N", help_heading = "Budget")]
    max_runs: Option<NonZeroU64>,
    /// End the search after N symbolic runs
    #[arg(long, value_name = "N", help_heading = "Budget")]
    max_paths: Option<NonZeroU64>,
    /// Worker processes [default: all cores]
    #[arg(short, long, value_name = "N", help_heading = "Budget")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=MOST_JOBS))]
    jobs: Option<usize>,

    /// A run that takes longer is a hang [default: 1s]
    #[arg(long, value_name = "T", value_parser = parse_time, help_heading = "Each run")]
    timeout: Option<Duration>,
    /// Memory that a run may add, such as 1G [default: 256M]
    #[arg(long, value_name = "BYTES", value_parser = parse_memory, help_heading = "Each run")]
    memory: Option<u64>,
    /// Add to the environment, which holds only LC_ALL=C and TZ=UTC
    #[arg(long, value_name = "NAME=VALUE", help_heading = "Each run")]
    env: Vec<OsString>,
    /// Copy a file or folder into the scratch folder in which the program starts
    #[arg(long, value_name = "PATH", help_heading = "Each run")]
    file: Vec<PathBuf>,
    /// Leave unchecked the output that this POSIX extended regular expression matches, such as a timestamp
    #[arg(long, value_name = "REGEX", value_parser = parse_mask, help_heading = "Each run")]
    mask: Vec<String>,

    /// Inputs to start from, such as a libFuzzer corpus or the output of AFL++. None are needed
    #[arg(long, value_name = "DIR", help_heading = "Search")]
    inputs: Vec<PathBuf>,
    /// Words that inputs may hold: a dictionary of AFL++ or libFuzzer
    #[arg(long, value_name = "FILE", help_heading = "Search")]
    dict: Vec<PathBuf>,
    /// Report inputs on which this program behaves differently
    #[arg(long, value_name = "PROGRAM", help_heading = "Search")]
    against: Option<OsString>,
    /// Do part I of a search in N parts, which `probity merge` joins
    #[arg(long, value_name = "I/N", help_heading = "Search")]
    shard: Option<probity_generate::Shard>,
    /// A grammar for the input: BNF, EBNF, ABNF or ANTLR
    #[arg(long, value_name = "FILE", group = "grammars", help_heading = "Search")]
    grammar: Option<OsString>,
    /// A grammar for the arguments that follow the given ones. Its sentences are split as a shell would split them
    #[arg(long, value_name = "FILE", group = "grammars", help_heading = "Search")]
    args_grammar: Option<OsString>,
    /// The start rule of --grammar or, without that, of --args-grammar
    #[arg(long, value_name = "RULE", requires = "grammars", help_heading = "Search")]
    start: Option<String>,
    /// hybrid; pshc or dfs (constraint solving alone); or random (mutation alone)
    #[arg(long, value_name = "NAME", default_value = "hybrid", help_heading = "Search")]
    strategy: Strategy,
    /// The code under test [default: the executable and its libraries, less the C and C++ runtimes]
    #[arg(long, value_name = "NAME", help_heading = "Search")]
    module: Vec<String>,
    /// Also make chosen malloc, read, write and open calls fail, to cover error handling
    #[arg(long, help_heading = "Search")]
    faults: bool,
    /// Seeds every random choice
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Search")]
    seed: u64,
    /// Switch off parts of the search, for an ablation
    #[arg(long, value_name = "TECHNIQUE", value_delimiter = ',', hide = true)]
    without: Vec<Technique>,
}

pub fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    let request = Request {
        program: args.command.remove(0),
        args: args.command,
        out: args.out,
        generated_args: args.args.unwrap_or(0),
        time: args.time,
        max_runs: args.max_runs,
        max_paths: args.max_paths,
        jobs: args.jobs.and_then(NonZeroUsize::new),
        seed: args.seed,
        timeout: args.timeout,
        memory: args.memory,
        env: args.env,
        files: args.file,
        masks: args.mask,
        inputs: args.inputs,
        dictionaries: args.dict,
        harness: args.harness,
        against: args.against,
        shard: args.shard,
        grammars: probity_generate::GrammarFiles { input: args.grammar, args: args.args_grammar, start: args.start },
        strategy: args.strategy,
        modules: args.module,
        faults: args.faults,
        without: args.without,
    };
    let mut progress = progress::Progress::new(request.time_budget());
    let generated = probity_generate::generate(&request, &mut |status| progress.show(status));
    drop(progress);
    conclude(&generated?, &request.out)
}

/// Prints the summary, and gives the exit status.
fn conclude(generated: &probity_generate::Generated, folder: &std::path::Path) -> anyhow::Result<ExitCode> {
    io::stdout().write_all(summary::summary(generated, folder).as_bytes())?;
    let has_defect = generated.defects.iter().any(|defect| defect.accepted.is_none());
    Ok(ExitCode::from(u8::from(has_defect || !generated.failing_tests.is_empty())))
}

/// The hidden command that `gen` runs for each worker.
pub fn serve() -> anyhow::Result<ExitCode> {
    anyhow::Context::context(probity_generate::serve(), "a worker lost its supervisor")?;
    Ok(ExitCode::SUCCESS)
}
