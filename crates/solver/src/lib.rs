//! Bit-vector expressions over input bytes, and a chain of solvers.
//!
//! An [`Arena`] holds the expressions of one run, each with the value that it had in that run. A [`Solver`] takes
//! the arena and the conditions that held, and finds the smallest change to the variables that makes a goal true
//! while earlier conditions stay so. The links that it tries, cheapest first, are stacked in [`Chain`].
//!
//! Nothing here recurses on the depth of an expression, and all budgets are counted, so answers repeat exactly.

mod arena;
mod blast;
mod bounds;
mod byte_set;
mod cache;
mod chain;
mod digits;
mod gates;
mod invert;
mod local_search;

mod query;
mod simplify;
mod slice;
mod value_sets;

pub use arena::{Arena, Expr, Kind, TableId, Variable};
pub use chain::{Chain, Options};

pub use slice::{Answer, Solver};
