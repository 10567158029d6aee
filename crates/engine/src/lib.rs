//! Runs an unmodified x86-64 Linux program inside this process, from a code cache.
//!
//! - A [`Machine`] runs it behind a sealed kernel layer, again and again from a snapshot. That is for searching.
//! - A [`Trial`] runs it sealed too, but once, from its start, with one thing or another varied.
//! - [`open`] runs it for real, with its threads, signals and children.
//! - A [`tool::Tool`] watches it in either.

#![allow(unsafe_code)]

mod cache;
mod catch;
mod context;
mod crash;
mod dispatch;
mod emulate;
mod host;
mod image;
mod layout;
mod machine;
mod memory;
mod modules;
pub mod open;
mod sealed;
mod signals;
pub mod tool;
mod trial;
mod unchecked;

pub use cache::Watch;
pub use iced_x86;
pub use machine::{Machine, StartError};
pub use memory::BadAccess;
pub use modules::Scope;
pub use sealed::{ARGUMENT_SLOT, Effect, Seeds};
pub use trial::{Schedule, Supplies, Trial, Variation};
