//! The tools that watch a running program, each on the engine's [`Tool`](probity_engine::tool::Tool) trait.
//!
//! A command turns a [`Job`] into a process with [`Job::command`]. That process, and each one that the program
//! starts, is this executable again, and finds its job through [`host_if_asked`].

mod coverage;
mod job;

pub use coverage::CoverageJob;
pub use job::{Job, host_if_asked};
pub use probity_engine::open::{Mode, Refusal};
