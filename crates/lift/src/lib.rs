//! x86-64 to a small IR, and one evaluator that is generic over its values.
//!
//! A [`Block`] is lifted once and kept in a [`BlockCache`]. [`Block::run`] evaluates it on a [`State`] in a
//! [`Domain`], which supplies memory and watches decisions. Over `u64` that is an interpreter; over values that carry
//! expressions it is concolic execution.
//!
//! What the evaluator cannot finish, the caller runs natively, one instruction at a time: [`State::write_to`], step,
//! then [`State::absorb`] with the instruction's [`Effects`].
//!
//! The evaluator differs from the CPU in two ways that a program could see: flags that the manuals leave undefined,
//! and MXCSR's sticky exception bits, which it never sets. Terms describe every run that makes the same decisions,
//! with three exceptions that follow this run unannounced: whether a shift's count is zero, which leaves the flags
//! alone; whether a dividend's upper half merely extends the lower; and the rounding of a fused multiply-add.

mod cache;
mod compute;
mod domain;
mod effects;
mod eval;
mod flags;
mod fused;
mod ir;
mod lift;
mod packed;
mod scramble;
mod state;
mod strings;

pub use cache::BlockCache;
pub use domain::{Division, Domain, Term, Transfer, Value};
pub use effects::{Effects, MemoryAccess};
pub use eval::{Exit, Trap};
pub use iced_x86::Mnemonic;
pub use ir::Block;
pub use probity_model::op::{Binary, Unary};
pub use state::State;
