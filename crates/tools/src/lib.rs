//! The tools that watch a running program, each on the engine's [`Tool`](probity_engine::tool::Tool) trait.
//!
//! A command turns a [`Job`] into a process with [`Job::command`]. That process, and each one that the program
//! starts, is this executable again, and finds its job through [`host_if_asked`].

mod cache;
mod check;
mod counting;
mod coverage;
mod crash;
mod fault;
mod job;
mod names;
mod profile;
mod results;
mod trace;

pub use cache::{BadShape, CacheJob, CacheReport, ProcessMisses, Shape, Shapes};
pub use check::{
    CheckJob, Finding, HeapCheck, MOST_FRAMES, Startup, SuppressionError, Suppressions, USUAL_FRAMES, Verdict,
};
pub use coverage::CoverageJob;
pub use crash::start_at_recursion;
pub use fault::{CallSite, FaultJob, FaultSurvey, exec_with_fault};
pub use job::{Job, host_if_asked};
pub use names::Lines;
pub use probity_engine::open::{Mode, Refusal};
pub use profile::{ProcessProfile, Profile, ProfileJob};
pub use results::{Collected, ResultFolder, Results};
pub use trace::{Shown, TraceError, TraceFilter, TraceJob, Written, create_trace, show_trace};
