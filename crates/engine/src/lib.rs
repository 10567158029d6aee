//! Runs an unmodified x86-64 Linux program inside this process, from a code cache, behind a sealed kernel layer.
//!
//! [`Machine::start`] runs the program up to its first look at the input and takes a snapshot. Each
//! [`Machine::run`] then starts from that snapshot, at the cost of copying back the pages that runs write.

#![allow(unsafe_code)]

mod cache;
mod context;
mod dispatch;
mod emulate;
mod faults;
mod host;
mod layout;
mod loader;
mod machine;
mod memory;
mod modules;
mod sealed;

pub use cache::Watch;
pub use loader::ARGUMENT_SLOT;
pub use machine::{Machine, StartError};
pub use memory::BadAccess;
pub use modules::Scope;
pub use sealed::Effect;
