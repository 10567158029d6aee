//! The open kernel layer: runs any program under a [`Tool`], with real system calls, threads, signals and children.
//!
//! The process that hosts a program is a fresh copy of the tool's own executable, started with the program's
//! arguments and environment. So `main` begins by asking [`hosted`] whether that is what it was started for:
//!
//! ```no_run
//! use probity_engine::open::{self, Mode};
//! use probity_engine::tool::{Block, Tool};
//!
//! struct Nothing;
//!
//! impl Tool for Nothing {
//!     fn instrument(&mut self, _: &mut Block) {}
//! }
//!
//! if let Some(host) = open::hosted() {
//!     host.run(Box::new(Nothing));
//! }
//! let status = open::command("/bin/ls".as_ref(), &["ls".into()], Mode::Jit, "".as_ref())?.status()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Each process of the program has its own tool: a `fork` copies it, and an `exec` starts afresh.

mod calls;
mod children;
mod exec;
mod halting;
mod interpret;
mod mappings;
mod pages;
mod process;
mod signals;
mod start;
mod thread;

#[cfg(doc)]
use crate::tool::Tool;
pub use exec::{Refusal, command};
pub use start::{Host, hosted};

/// How the program's instructions are run. A tool sees the same either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// From a code cache, at nearly native speed.
    Jit,
    /// By the lifter's evaluator, which treats the code as data.
    Interpret,
}

/// The status with which a process ends when the engine itself fails, as `env` has it.
pub const ENGINE_FAILED: u8 = 125;

/// Why a system call has no plain result.
enum Stop {
    Errno(i32),
    /// A signal came first. The call is made again after its handler.
    NotStarted,
    /// The call has set the registers itself.
    Switched,
    ThreadEnded,
}

type Answer<T = u64> = Result<T, Stop>;

impl From<crate::BadAccess> for Stop {
    fn from(_: crate::BadAccess) -> Self {
        Self::Errno(libc::EFAULT)
    }
}

/// Makes the program's system call for real.
fn pass(number: i64, arguments: [u64; 6]) -> Answer {
    result(crate::unchecked::Unchecked.system_call(number, &arguments).ok_or(Stop::NotStarted)?)
}

fn result(raw: i64) -> Answer {
    if (-4095..0).contains(&raw) { Err(Stop::Errno(-raw as i32)) } else { Ok(raw as u64) }
}

/// Ends the process with [`ENGINE_FAILED`] and a message, for a failure that is not the program's.
pub fn give_up(cause: impl std::fmt::Display) -> ! {
    use std::io::Write;
    writeln!(std::io::stderr(), "probity: {cause}").ok();
    // SAFETY: ending the process breaks no invariant.
    unsafe { libc::_exit(ENGINE_FAILED.into()) }
}
