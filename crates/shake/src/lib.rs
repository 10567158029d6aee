//! Finds what a Heisenbug depends on.
//!
//! The program runs sealed, so that it does the same each time. Then one [`Factor`] at a time is varied. Those that
//! change what it prints, writes or ends with are the [`Cause`]s.

mod fresh;
mod parting;
mod recipe;
mod report;
mod search;
mod subject;

pub use parting::Parting;
pub use probity_engine::StartError;
pub use recipe::{BadRecipe, Factor, Recipe};
pub use report::{describe, ending, to_json};
pub use search::{Cause, Effort, Findings};
pub use subject::{Behaviour, Subject, Witness};
