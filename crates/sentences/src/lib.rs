//! Puts a grammar's sentences to use: in a [`Folder`], in a packet [`Capture`], and in a [`trial`] of the user's
//! parser.

mod capture;
mod folder;
mod trial;

use std::io;
use std::path::PathBuf;

pub use capture::Capture;
pub use folder::{Folder, write_mutants, write_sentences};
pub use trial::{Fault, Finding, Sample, named_files, trial};

/// Why sentences could not be written or run.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file or folder could not be written.
    #[error("cannot write {0:?}")]
    Write(PathBuf, #[source] io::Error),
    /// Something that we did not write is in the way.
    #[error("{0:?} is in the way, and probity did not write it: give an empty or new folder")]
    Foreign(PathBuf),
    /// A sentence cannot go into an Ethernet frame.
    #[error("a sentence is not an IPv4 or IPv6 packet: say what it is with --link-type, such as 1 for Ethernet")]
    NotIp,
    /// A sentence is longer than capture files allow.
    #[error("a packet of {0} bytes is longer than a capture allows")]
    PacketTooLong(usize),
    /// The sandbox failed.
    #[error(transparent)]
    Sandbox(#[from] probity_suite::Error),
}

fn cannot_write(path: &std::path::Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Write(path.to_owned(), cause)
}
