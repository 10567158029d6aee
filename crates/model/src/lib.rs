//! The vocabulary that probity's crates share: what is run, what a run shows, and symbolic paths.
//!
//! These types let the search know no engine, and the engine know no suite.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("probity runs programs inside its own process, so it builds only on x86-64 Linux");

mod address;
mod cpu;
pub mod op;
mod path;
mod raw_path;
mod run;
mod target;

pub use address::{GuestAddress, LoadedModule, ModuleAddress, PAGE};
pub use cpu::{Cpu, gpr};
pub use path::{CallFrame, ContextId, Decision, DecisionKind, Keep, Path, PathSolver, Solved, Verdict};
pub use run::{Bound, Compare, Crash, DefectKind, Outcome, Probe, Run, TextCompare};
pub use target::{Case, Fixture, INPUT_NAME, Limits, SCRATCH_FOLDER, Target, split_variable};
