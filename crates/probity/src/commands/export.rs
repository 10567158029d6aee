//! `probity export`: writes a suite as a script that needs no probity.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use probity_base::{shell_word, show_path};
use probity_model::Case;
use probity_suite::SuiteFolder;

use super::DEFAULT_SUITE;

const EXAMPLES: &str = "\
Examples:
  probity export probity-suite -o tests/tap    Then: tests/tap/run.sh build/app, or prove tests/tap/run.sh
  probity export -o tests/ct --program ./app   Then: ctest --test-dir tests/ct

The script has no sandbox, so a test that tries to touch anything outside its scratch folder is left out, and named.
Exit status: 0, or 1 if the program fails a test that was exported.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The suite's folder
    #[arg(default_value = DEFAULT_SUITE)]
    suite: PathBuf,
    /// The folder for run.sh, CTestTestfile.cmake and their data
    #[arg(short, long, value_name = "DIR")]
    out: PathBuf,
    /// Try the tests on this build, and make it the script's default
    #[arg(long, value_name = "PATH")]
    program: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let folder = SuiteFolder::open(&args.suite)?;
    let mut suite = folder.read()?;
    probity_suite::use_program(&mut suite.target, args.program.as_deref())?;
    let target = &suite.target;
    ensure!(
        args.program.is_some() || !target.program.starts_with(args.suite.canonicalize()?),
        "the program {} came with the suite; if you trust it to run with no sandbox, name it with --program",
        show_path(&target.program)
    );
    let exported = probity_suite::export(&suite, &args.suite, &args.out)?;

    let mut lines =
        Vec::from_iter(exported.left_out.iter().map(|(test, why)| format!("left out: {} {why}", test.name)));
    ensure!(
        !exported.tests.is_empty(),
        "no test can run without probity, so nothing was written\n{}",
        lines.join("\n")
    );
    lines.extend(exported.failing.iter().map(|test| format!("fails with this build: {}", test.name)));
    let (script, all) = (shell_word(args.out.join("run.sh")), suite.tests.len());
    lines.push(format!("Wrote {} of {all} tests to {script}", exported.tests.len()));
    let fixed = target.command_line(&Case::default()).into_iter().skip(1);
    let words = Vec::from_iter(target.env.iter().cloned().chain([target.program.clone().into()]).chain(fixed));
    lines.push(format!("It runs, with no sandbox: env -i {}", probity_base::command_line(&words)));
    writeln!(io::stdout(), "{}", lines.join("\n"))?;
    Ok(ExitCode::from(u8::from(!exported.failing.is_empty())))
}
