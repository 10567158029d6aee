//! Coverage probes in native code, for a program that is started here, one that is running, or a file on disk.
//!
//! All three share one patcher. `plan` works out once where a module's probes go, and a small runtime inside the
//! program installs them. A probe marks the store and then takes itself out, so it needs no controller, and code that
//! has run costs nothing more.

mod error;
mod plan;
mod process;
mod rewrite;
mod runtime;
mod unsupported;

pub use error::Error;
pub use process::{Attachment, Interruptions, die_by, forward_signals, run};
pub use rewrite::{Rewritten, rewrite};
pub use unsupported::Unsupported;
