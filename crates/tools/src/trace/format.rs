//! The trace file, which docs/profile.md specifies.
//!
//! After a line of text come chunks, each appended by one process in one write. A process's chunks make one stream
//! of entries. A block is defined once; each run of it is then its number and the addresses that it touched, each
//! as a difference from the last.

use probity_engine::tool::Access;
use serde::{Deserialize, Serialize};

use crate::names::{ModuleId, Site};

pub const MAGIC: &str = "probity trace ";
pub const VERSION: u32 = 1;
/// The length of what follows, and the process's id: 32 bits each.
pub const CHUNK_HEADER: usize = 8;
/// An entry starts with a number: this for an [`Entry`], and otherwise one more than a run's difference.
pub const ENTRY: u64 = 0;

/// Whatever is not a run of a block, in the encoding of the `postcard` library.
#[derive(Clone, Serialize, Deserialize)]
pub enum Entry {
    /// Starts a stream. The first `hidden` instructions, and the events among them, are not part of the trace.
    Start {
        hidden: u64,
        is_filtered: bool,
    },
    /// Defines the next module.
    Module(ModuleId),
    /// Defines the next block.
    Block(Definition),
    /// What follows is this thread's.
    Thread(u64),
    /// A fault kept so many instructions at the end of the run just before from starting.
    Cut(u64),
    SystemCall {
        number: u64,
        arguments: [u64; 6],
    },
    Handler {
        signal: i32,
    },
    Exit {
        status: u8,
    },
    Killed {
        signal: i32,
    },
    Exec,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Definition {
    pub site: Site,
    /// Where it ran.
    pub address: u64,
    pub instructions: Vec<Traced>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Traced {
    pub length: u8,
    /// Without redundant prefixes.
    pub code: Vec<u8>,
    /// Each has a word in every run.
    pub operands: Vec<Operand>,
}

/// What a word tells. The numbers are sizes in bytes.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operand {
    Read(u32),
    Write(u32),
    Change(u32),
    /// The limit on a string instruction's repeats.
    Count,
}

impl From<Access> for Operand {
    fn from(Access { bytes, reads, writes, .. }: Access) -> Self {
        match (reads, writes) {
            (true, true) => Self::Change(bytes),
            (true, false) => Self::Read(bytes),
            (false, _) => Self::Write(bytes),
        }
    }
}

impl Definition {
    pub fn operands(&self) -> impl Iterator<Item = Operand> {
        self.instructions.iter().flat_map(|instruction| instruction.operands.iter().copied())
    }
}

/// Appends seven bits a byte, the lowest first.
#[inline(always)]
pub fn put_number(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

/// The difference from `last`, which is replaced, as a number that is small whichever way it goes.
#[inline(always)]
pub fn difference(last: &mut u64, next: u64) -> u64 {
    let signed = next.wrapping_sub(std::mem::replace(last, next)) as i64;
    (signed << 1 ^ signed >> 63) as u64
}

/// Undoes [`difference`].
pub fn advance(last: &mut u64, difference: u64) -> u64 {
    *last = last.wrapping_add(difference >> 1 ^ (difference & 1).wrapping_neg());
    *last
}
