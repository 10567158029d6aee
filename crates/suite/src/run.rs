//! What one native run shows.

use std::collections::BTreeMap;
use std::fmt;

use probity_coverage::Panic;
use serde::{Deserialize, Serialize};

/// The result of one native run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NativeRun {
    /// How it ended.
    pub end: End,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: Vec<u8>,
    /// What it changed in its scratch folder.
    pub files: Files,
}

/// Changes to the scratch folder, by path within it.
pub type Files<Contents = Vec<u8>> = BTreeMap<Vec<u8>, Entry<Contents>>;

/// What a run left under one name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entry<Contents = Vec<u8>> {
    /// A regular file.
    File(Contents),
    /// A symbolic link, with its target.
    Link(Contents),
    /// A folder.
    Folder,
    /// A FIFO or the like.
    Special,
    /// Nothing, where there was a fixture or the input.
    Removed,
}

/// How a native run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum End {
    /// The program exited with this status.
    Exit(u8),
    /// This signal killed it.
    Signal(i32),
    /// A panic of Rust or Go made it exit with this status.
    Panic(u8),
    /// It passed the timeout.
    Hang,
    /// It passed another limit.
    Over(Limit),
}

/// A limit that a run can pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Limit {
    /// Bytes of memory in use.
    Memory,
    /// Bytes written, or files made.
    Output,
    /// Processes and threads at one time.
    Processes,
}

impl NativeRun {
    /// The panic that it ended with, by an exit or by an abort.
    pub fn panic(&self) -> Option<Panic> {
        let status = match self.end {
            End::Panic(status) => Some(status),
            End::Signal(libc::SIGABRT) => None,
            _ => return None,
        };
        Panic::read(status, &self.stderr, &|_| false)
    }
}

impl<Contents> Entry<Contents> {
    /// The contents of a file, or the target of a link.
    pub fn contents(&self) -> Option<&Contents> {
        match self {
            Self::File(contents) | Self::Link(contents) => Some(contents),
            Self::Folder | Self::Special | Self::Removed => None,
        }
    }

    pub(crate) fn contents_mut(&mut self) -> Option<&mut Contents> {
        if let Self::File(contents) | Self::Link(contents) = self { Some(contents) } else { None }
    }

    /// The word for this kind of entry, in messages and in a suite's files.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::File(_) => "file",
            Self::Link(_) => "link",
            Self::Folder => "folder",
            Self::Special => "special",
            Self::Removed => "removed",
        }
    }

    pub(crate) fn map<New>(&self, change: impl FnOnce(&Contents) -> New) -> Entry<New> {
        match self {
            Self::File(contents) => Entry::File(change(contents)),
            Self::Link(contents) => Entry::Link(change(contents)),
            Self::Folder => Entry::Folder,
            Self::Special => Entry::Special,
            Self::Removed => Entry::Removed,
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Memory => "memory",
            Self::Output => "output",
            Self::Processes => "processes",
        })
    }
}

/// Reads as what "the program" did.
impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Exit(status) => write!(f, "exited with status {status}"),
            Self::Signal(signal) => write!(f, "was {}", probity_base::killed_by(signal)),
            Self::Panic(_) => f.write_str("panicked"),
            Self::Hang => f.write_str("did not end within the timeout"),
            Self::Over(limit) => write!(f, "passed the limit on {limit}"),
        }
    }
}
