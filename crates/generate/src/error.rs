//! Why `gen` cannot go on. Each message names the cause and, where there is one, the remedy.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;

use probity_model::{Bound, Outcome, Target};

use crate::protocol::EarlyEnd;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The dynamic linker's words for a library that it cannot load.
const MISSING_LIBRARY: &str = "error while loading shared libraries: ";
const LIBFUZZER_GREETING: &str = "INFO: Seed: ";
const STRIPPED_FUZZER: &str = "It seems to be linked with libFuzzer. Give a build that is not stripped.";
const MOST_QUOTED_LINES: usize = 4;
const LONGEST_QUOTED_LINE: usize = 200;

/// Wrong usage, unusable input, or a failure of the machine. Print it as it is.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("there is no program {0:?} on PATH; a file in this folder is written ./NAME")]
    NotOnPath(OsString),
    #[error(transparent)]
    Binary(#[from] probity_binary::Error),
    #[error(transparent)]
    Suite(#[from] probity_suite::Error),
    #[error("{option} {value:?}: {cause}")]
    BadOption { option: &'static str, value: OsString, cause: String },
    #[error("--strategy random follows no paths, so --max-paths alone would never end it; add --time or --max-runs")]
    NoBudget,
    #[error("{folder:?} is the suite of another command, {command:?}; choose another folder with -o, or remove it")]
    OtherCommand { folder: PathBuf, command: String },
    #[error(
        "{0:?} was built with {1}, which gen cannot run. Give gen a build without it, and this one to \
         `probity test --program`; gen checks the heap by itself"
    )]
    Sanitized(PathBuf, probity_binary::Sanitizer),
    #[error("{}:{line}: {problem}", probity_base::show_path(.file))]
    BadDictionary { file: PathBuf, line: usize, problem: String },
    #[error("cannot merge {0:?} with {1:?}: {2}")]
    Unlike(PathBuf, PathBuf, String),
    #[error("cannot load {0:?}: {1}")]
    Load(PathBuf, String),
    #[error(
        "{program:?} needs a library that cannot be loaded: {cause}\n\
         If it is in a folder of its own, add --env LD_LIBRARY_PATH=FOLDER, with an absolute path."
    )]
    MissingLibrary { program: PathBuf, cause: String },
    #[error("{program:?} {how}{quotes}\n{advice}")]
    NeverReads { program: PathBuf, how: String, quotes: String, advice: &'static str },
    #[error("{0:?} had not yet read its input when the time was up")]
    NotStarted(PathBuf),
    #[error("the workers that run {0:?} keep dying ({1}); this is a fault in probity")]
    KeepsDying(PathBuf, ExitStatus),
    #[error("cannot run a worker: {0}")]
    Worker(io::Error),
    #[error("cannot watch for Ctrl-C: {0}")]
    Signals(io::Error),
}

impl Error {
    pub(crate) fn bad_option(option: &'static str, value: impl Into<OsString>, cause: impl ToString) -> Self {
        Self::BadOption { option, value: value.into(), cause: cause.to_string() }
    }

    pub(crate) fn ended_early(target: &Target, end: &EarlyEnd) -> Self {
        let program = target.program.clone();
        let stderr = String::from_utf8_lossy(&end.stderr);
        if let Some((_, cause)) = stderr.split_once(MISSING_LIBRARY) {
            return Self::MissingLibrary { program, cause: tame(cause.trim_end()) };
        }
        let (input, to_read) = if target.input_is_file() {
            ("the file @@", "If it reads standard input, leave out @@. If it takes only arguments, use --args N.")
        } else {
            (
                "standard input",
                "If it reads a file, put @@ where the file's name goes. If it takes only arguments, use --args N.",
            )
        };
        let (ending, advice) = match end.outcome {
            Outcome::Exit(status) => (format!("exited with status {status}"), to_read),
            Outcome::Signalled(signal) => (format!("was {}", probity_base::killed_by(signal)), to_read),
            Outcome::Crash(crash) => (
                format!("crashed ({})", crash.kind),
                "It starts in an empty folder, with a fixed environment; --file and --env add to them.",
            ),
            Outcome::Hang => ("ran out of time".into(), "If it is slow to start, raise --timeout."),
            Outcome::Passed(Bound::Memory) => ("ran out of memory".into(), "If it needs that much, raise --memory."),
            Outcome::Passed(bound) => (format!("passed {bound}"), to_read),
        };
        let advice = if stderr.contains(LIBFUZZER_GREETING) { STRIPPED_FUZZER } else { advice };
        let said = stderr.lines().take(MOST_QUOTED_LINES).map(|line| format!("\n  it said: {}", tame(line)));
        let notes = end.notes.iter().map(|note| format!("\n  note: {}", tame(note)));
        let how = format!("never read its input: it {ending} without looking at {input}");
        Self::NeverReads { program, how, quotes: said.chain(notes).collect(), advice }
    }
}

fn tame(text: &str) -> String {
    probity_base::printable(&text.chars().take(LONGEST_QUOTED_LINE).collect::<String>())
}
