//! What one instrumented run shows.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::GuestAddress;

/// The result of one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    /// How it ended.
    pub outcome: Outcome,
    /// The work that it took, in fuel: about one unit an instruction. Unlike time, it repeats exactly.
    pub cost: u64,
}

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Outcome {
    /// The program exited with this status.
    Exit(u8),
    /// A fault or an abort killed it.
    Crash(Crash),
    /// It sent itself this fatal signal, which is not one that marks a defect.
    Signalled(i32),
    /// It used up its fuel, or every thread waits for ever.
    Hang,
    /// It went where a run may not, and so is neither a test nor a defect.
    Passed(Bound),
}

/// What a sealed run must stay within.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Bound {
    /// The limit on memory.
    Memory,
    /// The limit on output.
    Output,
    /// Its input and arguments may name no file or folder of the machine. A test of that would not travel, and might
    /// tell secrets.
    Fence,
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Memory => "the limit on memory",
            Self::Output => "the limit on output",
            Self::Fence => "the fence around the machine's files",
        })
    }
}

/// A fatal fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Crash {
    /// What went wrong.
    pub kind: DefectKind,
    /// The signal that ends the native program.
    pub signal: i32,
    /// The faulting instruction.
    pub at: GuestAddress,
}

/// The kinds of defect, under the names that reports use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DefectKind {
    /// An integer division by zero.
    DivisionByZero,
    /// A quotient that does not fit, such as `INT_MIN / -1`.
    DivisionOverflow,
    /// An access to the lowest 64 KiB.
    NullDereference,
    /// Any other access that faults.
    InvalidAccess,
    /// The stack grew past its limit.
    StackExhaustion,
    /// `abort`, a failed assertion, or a trap instruction.
    Abort,
    /// A run that does not end within the timeout.
    Hang,
    /// An access just outside a heap block.
    HeapOverflow,
    /// An access to a block that has been freed.
    UseAfterFree,
    /// A second release of a block.
    DoubleFree,
    /// A release of something that is not the start of a block.
    InvalidFree,
    /// A release by another family of functions than made the block, such as `delete` after `new[]`.
    MismatchedFree,
    /// A block to which nothing points when the program exits.
    Leak,
    /// A failure that shows only under instrumentation, or only sometimes.
    Heisenbug,
    /// Another program, which should behave the same, does not.
    Difference,
}

impl DefectKind {
    /// Whether it takes the heap check to see it.
    pub fn is_of_heap(self) -> bool {
        use DefectKind::*;
        matches!(self, HeapOverflow | UseAfterFree | DoubleFree | InvalidFree | MismatchedFree | Leak)
    }
}

impl fmt::Display for DefectKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a coverage counter counts. Probes exist only in the code under test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Probe {
    /// One outcome of a conditional jump.
    Branch {
        /// The jump.
        site: GuestAddress,
        /// Whether it jumped.
        taken: bool,
    },
    /// One outcome of a `cmov` or `setcc`. Its counter is only ever 0 or 1.
    Select {
        /// The instruction.
        site: GuestAddress,
        /// Whether its condition held.
        taken: bool,
    },
    /// One label of a `switch` that was compiled to a test of a bit in a mask.
    Label {
        /// The `bt`.
        site: GuestAddress,
        /// The bit.
        label: u8,
    },
    /// Arrival by an indirect jump or call: a `switch` case, a callback, a landing pad.
    Entry(GuestAddress),
    /// Something that the source probes of a program built by `probity cc` saw.
    Source {
        /// Where the translation unit's probes are.
        unit: GuestAddress,
        /// Which of its goals was met.
        goal: u32,
    },
    /// A straight run of instructions.
    Block {
        /// The first instruction.
        start: GuestAddress,
        /// Just past the last.
        end: GuestAddress,
    },
}

/// The operands of one executed integer comparison in the code under test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Compare {
    /// The instruction.
    pub site: GuestAddress,
    /// The first operand, zero-extended.
    pub left: u64,
    /// The second operand, zero-extended.
    pub right: u64,
    /// The width of the operands: 1, 2, 4 or 8.
    pub bytes: u8,
    /// Whether the second operand is a constant in the instruction.
    pub constant: bool,
}

/// What the first two arguments of a call from the code under test pointed to. This catches
/// `strcmp`, `memcmp` and the program's own kin of them without knowing any by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TextCompare {
    /// The call.
    pub site: GuestAddress,
    /// The bytes at each argument, padded with zeros where memory ends.
    pub texts: [[u8; 32]; 2],
    /// Whether each argument points into read-only memory.
    pub constant: [bool; 2],
    /// The third argument, which is the length if the callee takes one.
    pub length: u64,
}
