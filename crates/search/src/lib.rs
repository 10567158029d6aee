//! Path schedulers, mutation and minimising, over an [`Executor`].
//!
//! A worker drives a [`Search`] in small steps and takes its [`Finding`]s. Nothing here reads a clock: all work is
//! priced in fuel, so a seed decides everything.

mod bench;
mod corpus;
mod cover;
mod coverage;
mod executor;
mod failures;
mod joins;
mod lottery;
mod minimise;
mod mutation;
mod search;
mod settings;
mod shard;
mod shares;
mod shrink;
mod solving;

pub use bench::{Allowance, Finding, RUN_OVERHEAD, Stats};
pub use cover::Cover;
pub use executor::{Block, CommandOption, Dictionary, Executor, OptionValue};
pub use minimise::{Chosen, minimise};
pub use mutation::grammar::{Grammars, command_lines};
pub use search::{Progress, Search};
pub use settings::{Settings, Strategy, Technique};
pub use shard::Shard;
pub use shrink::shrink;
