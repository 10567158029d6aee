//! A call that is made to fail.

use std::fmt;
use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};

/// The kinds of call that can be made to fail. Each stands for its kin too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Call {
    /// A function that allocates from the heap.
    Malloc,
    /// A system call that reads.
    Read,
    /// A system call that writes, other than to standard error.
    Write,
    /// A system call that opens a file.
    Open,
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One call of a run. It holds no address, so it means the same in another build.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fault {
    /// Its kind.
    pub call: Call,
    /// Which of that kind it is, counted from the executable's entry point.
    pub number: NonZeroU64,
    /// What finds it again in a build that makes more or fewer calls before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
}

/// A call's place among those of its kind that the same functions make in a run without a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Origin {
    /// A hash of the names of the innermost functions in the code under test.
    pub callers: u32,
    /// How many of their calls come before it.
    pub after: usize,
    /// How many they make in all.
    pub of: usize,
}

impl Fault {
    /// The kind and the number, which alone decide which call fails.
    pub fn bare(self) -> Self {
        Self { origin: None, ..self }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} number {} fails", self.call, self.number)
    }
}
