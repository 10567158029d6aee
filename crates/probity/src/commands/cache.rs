//! `probity cache`: simulated cache misses.

use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};

use probity_tools::{CacheJob, CacheReport, Job, Lines, ProcessMisses, Shape, Shapes};

use super::measure::{self, Tables};
use super::output::Output;
use super::{tell, wrap};

const EXAMPLES: &str = "\
Examples:
  probity cache -- ./prog input                 Show where this machine's caches would miss
  probity cache --D1 16384,4,64 -- ./prog       The same with a smaller data cache
  probity cache --cachegrind out.cg -- ./prog   Also write a file for cg_annotate

A cache is SIZE,WAYS,LINE, with sizes in bytes. The tables go to standard error, and it ends as COMMAND ends.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The first-level instruction cache [default: this machine's]
    #[arg(long = "I1", value_name = "S,A,L")]
    i1: Option<Shape>,
    /// The first-level data cache [default: this machine's]
    #[arg(long = "D1", value_name = "S,A,L")]
    d1: Option<Shape>,
    /// The last-level cache [default: this machine's]
    #[arg(long = "LL", value_name = "S,A,L")]
    ll: Option<Shape>,
    /// Write the counts in Cachegrind's format
    #[arg(long, value_name = "FILE")]
    cachegrind: Option<PathBuf>,
    #[command(flatten)]
    tables: Tables,
}

/// Runs the command.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let shapes = Shapes::new(args.i1, args.d1, args.ll)?;
    Ok(wrap::end_as(simulate(args, shapes)))
}

fn simulate(Args { cachegrind, tables, .. }: Args, shapes: Shapes) -> anyhow::Result<ExitStatus> {
    let lines = if cachegrind.is_some() { Lines::All } else { Lines::Own };
    let (json, cachegrind) = (Output::create(&tables.json)?, Output::create(&cachegrind)?);
    let (status, processes) =
        measure::run(&tables.command, |results| Job::Cache(CacheJob { results, shapes }), ProcessMisses::rescue)?;
    let report = CacheReport::new(&processes, shapes, lines);
    tell(format_args!("probity: {}", report.text(tables.top).trim_end()));
    json.write_json(|| report.json())?;
    cachegrind.write(|out| report.write_cachegrind(&probity_base::command_line(&tables.command), out))?;
    Ok(status)
}
