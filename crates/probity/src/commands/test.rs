//! `probity test`: replays a suite natively and says what changed.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::anyhow;
use probity_base::{shell_word, show, show_path};
use probity_suite::{Builds, DefectState, Replay, SuiteFolder, Verdict, junit, replay, use_program};

use super::values::parse_mask;

/// Why `--update` is of no use for a test in which the program does not exit.
pub const NEVER_ACCEPTED: &str = "A crash, a panic, a hang or a passed limit is never accepted as expected.";

const EXAMPLES: &str = "\
Examples:
  probity test                                    Replay probity-suite
  probity test --program build/app --junit r.xml  Check another build, in CI
  probity test --update                           Accept a change that was meant
  probity test --mask '[0-9]+ ms' --update        Stop checking a duration

Exit status: 0 if every test passed, 1 if one failed, 2 for an unusable suite or program.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The suite's folder
    #[arg(default_value = super::DEFAULT_SUITE)]
    suite: PathBuf,

    /// Test this build, not the one that the suite names
    #[arg(long, value_name = "PATH")]
    program: Option<PathBuf>,

    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,

    /// Accept new behaviour as expected, unless it is a crash, a panic or a hang
    #[arg(long)]
    update: bool,

    /// Leave unchecked the output that this POSIX extended regular expression matches; --update stores it
    #[arg(long, value_name = "REGEX", value_parser = parse_mask)]
    mask: Vec<String>,

    /// Run only this test, or this known defect (defects/NAME); may be repeated
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,

    /// Tests to run at once [default: all cores]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

/// Exits with 1 if a test fails. A known defect never does that.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let folder = if args.update { SuiteFolder::edit(&args.suite) } else { SuiteFolder::open(&args.suite) }?;
    let mut stored = folder.read()?;
    let jobs = args.jobs.map_or_else(std::thread::available_parallelism, Ok)?;
    let has_new_masks = stored.add_masks(&args.mask)?;
    let own_program = stored.target.program.clone();
    use_program(&mut stored.target, args.program.as_deref())?;
    let builds = Builds::of(&stored.target);
    if has_new_masks && args.update {
        stored.close_masked_gaps(jobs.get())?;
    }
    let unknown = |name: &str| anyhow!("{} has no test named {}", show_path(&args.suite), show(name.as_bytes()));
    let mut chosen = stored.only(&args.only).map_err(unknown)?;
    probity_generate::locate_faults(&mut chosen);
    let replay = replay(&chosen, jobs.get(), args.update);
    builds.check()?;
    let mut replay = replay?;
    if let Err(error) = probity_generate::replay_heap_defects(&chosen.target, &mut replay.defects) {
        super::tell(format_args!("probity: cannot run the heap check: {error}"));
    }
    if let Err(error) = probity_suite::replay_differences(&stored, &own_program, &mut replay.defects) {
        super::tell(format_args!("probity: cannot compare the two programs: {error}"));
    }

    // Files are written first, so that a closed standard output cannot lose them.
    if replay.update(&mut stored) || (has_new_masks && args.update) {
        folder.write_expectations(&stored)?;
    }
    if let Some(file) = &args.junit {
        super::output::write_whole(file, junit(&show_path(&args.suite), &replay).as_bytes())?;
    }
    match print(&replay, &args) {
        // The verdict stands even if nobody reads the report.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        other => other?,
    }
    let has_failed = replay.tests.iter().any(|result| result.verdict == Verdict::Failed);
    Ok(ExitCode::from(u8::from(has_failed)))
}

fn print(replay: &Replay, args: &Args) -> io::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    let command = command(args);
    for result in replay.tests.iter().filter(|result| result.verdict != Verdict::Passed) {
        let (name, has_failed) = (&result.test.name, result.verdict == Verdict::Failed);
        writeln!(out, "{} {name}", if has_failed { "FAILED" } else { "UPDATED" })?;
        result.differences.iter().try_for_each(|line| writeln!(out, "    {line}"))?;
        if has_failed {
            writeln!(out, "    repeat: {command} --only={}", shell_word(name))?;
        }
        writeln!(out)?;
    }
    for (known, state) in &replay.defects {
        let place = &known.defect.place;
        let source = place.file.as_ref().zip(place.line).map(|(file, line)| format!(" at {file}:{line}"));
        let place = source.or(place.function.as_ref().map(|function| format!(" in {function}"))).unwrap_or_default();
        let accepted = if known.defect.accepted.is_some() { ", accepted" } else { "" };
        writeln!(out, "{} ({}{}{accepted}): {state}", known.path(), known.defect.kind, show(place.as_bytes()))?;
    }

    let count = |verdict| replay.tests.iter().filter(|result| result.verdict == verdict).count();
    let (passed, failed) = (count(Verdict::Passed), count(Verdict::Failed));
    let fixed = replay.defects.iter().filter(|(_, state)| *state == DefectState::Fixed).count();
    let is_unchecked = |state: &DefectState| matches!(state, DefectState::Unchecked | DefectState::Uncompared);
    let unchecked = match replay.defects.iter().filter(|(_, state)| is_unchecked(state)).count() {
        0 => String::new(),
        count => format!(", and {count} not checked"),
    };
    write!(out, "{passed} passed, {failed} failed")?;
    for (number, what) in [
        (replay.tests.len() - passed - failed, "updated"),
        (replay.tests.iter().filter(|result| !result.test.expected.is_exact()).count(), "only partly checked"),
    ] {
        if number > 0 {
            write!(out, ", {number} {what}")?;
        }
    }
    match replay.defects.len() {
        0 => writeln!(out)?,
        known => writeln!(out, "; known defects fixed: {fixed} of {known}{unchecked}")?,
    }
    let acceptable = replay.tests.iter().filter(|result| result.verdict == Verdict::Failed && result.exited).count();
    let acceptable = if args.update { 0 } else { acceptable };
    if acceptable < failed {
        writeln!(out, "{NEVER_ACCEPTED}")?;
    }
    if acceptable > 0 {
        let only = String::from_iter(args.only.iter().map(|name| format!(" --only={}", shell_word(name))));
        let part = if acceptable < failed { " in the other tests" } else { "" };
        writeln!(out, "If the new behaviour{part} is right, accept it: {command}{only} --update")?;
    }
    out.flush()
}

/// The shell command that tests the same program against the same suite.
fn command(args: &Args) -> String {
    let probity = shell_word(std::env::args_os().next().unwrap_or_else(|| "probity".into()));
    let is_like_option = args.suite.as_os_str().as_encoded_bytes().starts_with(b"-");
    let suite = shell_word(if is_like_option { Path::new(".").join(&args.suite) } else { args.suite.clone() });
    let program = args.program.as_ref().map(|program| format!(" --program={}", shell_word(program)));
    let masks = String::from_iter(args.mask.iter().map(|mask| format!(" --mask={}", shell_word(mask))));
    format!("{probity} test {suite}{}{masks}", program.unwrap_or_default())
}
