//! `probity merge`: its options.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use super::progress::Progress;

const EXAMPLES: &str = "\
Examples:
  probity merge shard-1 shard-2 -o probity-suite   Joins what `gen --shard 1/2` and `--shard 2/2` wrote
  probity merge theirs -o probity-suite            Adds to the suite that is there

Exit status: 0 if nothing was found, 1 for a defect or a failing test, 2 for suites that cannot be joined.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The suites to join, which stay as they are
    #[arg(value_name = "SUITE", required = true)]
    suites: Vec<PathBuf>,
    /// The joined suite's folder. A suite that is there already is joined too
    #[arg(short, long, value_name = "SUITE")]
    out: PathBuf,
    /// Use this build, not the one that the suites name
    #[arg(long, value_name = "PATH")]
    program: Option<PathBuf>,
    /// Tests to run at once [default: all cores]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

pub fn run(Args { suites, out, program, jobs }: Args) -> anyhow::Result<ExitCode> {
    let merge = probity_generate::Merge { suites, out, program, jobs };
    let mut progress = Progress::new(None);
    let merged = probity_generate::merge(&merge, &mut |status| progress.show(status));
    drop(progress);
    super::conclude(&merged?, &merge.out)
}
