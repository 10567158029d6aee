//! The suite on disk and its sandboxed native replay.
//!
//! A [`Sandbox`] runs the untouched program, and a [`Pool`] has one for each job. Repeated runs of a case are its
//! [`Observations`], from which comes a test's [`Expectation`]. A [`SuiteFolder`] stores the tests, and [`replay`]
//! checks a program against them.

mod builds;
mod comparison;
mod diff;
mod disk;
mod error;
mod expectation;
mod export;
mod junit;
mod launch;
mod leeway;
mod machine;
mod masks;
mod observations;
mod program;
mod replay;
mod run;
mod sandbox;
mod suite;

pub use builds::Builds;
pub use comparison::{Pair, is_on_every_input, other_target, replay_differences};
pub use disk::{Corpus, Lock, SuiteFolder, file_name, find_program};
pub use error::{Error, Result};
pub use expectation::{Expectation, Pattern};
pub use export::{Exported, export};
pub use junit::junit;
pub(crate) use launch::HARNESS_FILES;
pub use launch::launch;
pub use leeway::{Leeway, Line, Outlet};
pub use machine::{Facility, examine_machine};
pub use masks::Masks;
pub use observations::{Behaviour, Observations, SealedRun};
pub use probity_coverage::Defect;
pub use program::use_program;
pub use replay::{DefectState, PATIENCE, Replay, TestResult, Verdict, replay};
pub use run::{End, Entry, Files, Limit, NativeRun};
pub use sandbox::{Backend, Debugger, FAULT_COMMAND, FirstStop, Pool, Sandbox, Stop, forbid_changes};
pub use suite::{KnownDefect, Suite, Summary, Test};
