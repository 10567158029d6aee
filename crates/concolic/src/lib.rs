//! Symbolic execution along a concrete run.
//!
//! A [`Tracer`] interprets a case from the engine's snapshot. Beside each register and byte of memory that depends on
//! input it keeps an expression, and it records each decision that such a value made. The resulting path solves those
//! decisions the other way, and needs no engine to do so.

mod bounds;
mod calls;
mod domain;
mod inputs;
mod prelude;
mod record;
mod shadow;
mod solve;
mod summaries;
mod tables;
mod trace;
mod tracer;

pub use tracer::{BlindSpots, Tracer};
