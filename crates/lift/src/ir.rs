//! The IR: straight-line operations on numbered slots, and one ending.
//!
//! An instruction's operations do all that can fault before they change a register or a flag. Each `at` is the
//! instruction's offset in its block.

use iced_x86::ConditionCode;
use probity_model::GuestAddress;
use probity_model::op::{Binary, Unary};

use crate::flags::{Source, Written};
use crate::fused::Fused;
use crate::packed::Packed;
use crate::scramble::Scramble;
use crate::strings::StringOp;
use crate::{Effects, Transfer};

/// A general register, 64 bits of a vector register, or a temporary that lives within one instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(pub(crate) u8);

impl Slot {
    pub(crate) const FS_BASE: Self = Self(80);
    /// Always holds zero.
    pub(crate) const ZERO: Self = Self(81);
    pub(crate) const FIRST_TEMPORARY: Self = Self(82);

    #[inline(always)]
    pub(crate) const fn gpr(index: usize) -> Self {
        assert!(index < 16);
        Self(index as u8)
    }

    #[inline(always)]
    pub(crate) const fn vector(index: usize, chunk: usize) -> Self {
        assert!(index < 16);
        Self((16 + 4 * index + chunk) as u8)
    }

    #[inline(always)]
    pub(crate) const fn index(self) -> usize {
        self.0 as usize
    }

    #[inline(always)]
    pub(crate) const fn plus(self, slots: u8) -> Self {
        Self(self.0.wrapping_add(slots))
    }

    pub(crate) const fn is_temporary(self) -> bool {
        self.0 >= Self::FIRST_TEMPORARY.0
    }
}

/// A slot's value plus a displacement.
#[derive(Clone, Copy, Debug)]
#[repr(Rust, packed)]
pub(crate) struct Address {
    pub base: Slot,
    pub displacement: i64,
}

#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub(crate) enum Op {
    Constant {
        to: Slot,
        number: u64,
    },
    Move {
        to: Slot,
        a: Slot,
    },
    Unary {
        to: Slot,
        op: Unary,
        a: Slot,
        from: u8,
        width: u8,
    },
    Binary {
        to: Slot,
        op: Binary,
        a: Slot,
        b: Slot,
        width: u8,
    },
    BinaryWith {
        to: Slot,
        op: Binary,
        a: Slot,
        width: u8,
        number: u64,
    },
    /// `a + (b << shift)`, as in an address.
    AddScaled {
        to: Slot,
        a: Slot,
        b: Slot,
        shift: u8,
    },
    Extract {
        to: Slot,
        a: Slot,
        low: u8,
        width: u8,
    },
    Concat {
        to: Slot,
        high: Slot,
        high_width: u8,
        low: Slot,
        low_width: u8,
    },
    Insert {
        to: Slot,
        whole: Slot,
        part: Slot,
        low: u8,
        width: u8,
    },
    Ite {
        to: Slot,
        condition: Slot,
        then: Slot,
        otherwise: Slot,
        width: u8,
    },
    /// The same operation on each lane of `width` bits.
    Packed {
        to: Slot,
        op: Packed,
        a: Slot,
        b: Slot,
        width: u8,
    },
    /// The top bit of each lane of `chunks` slots in a row.
    SignMask {
        to: Slot,
        first: Slot,
        chunks: u8,
        width: u8,
    },
    /// Eight bytes, each picked from `from` by its index, or zero for an index past them.
    Pick {
        to: Slot,
        from: [Slot; 4],
        indices: [u8; 8],
    },
    /// Eight bytes, each picked from two slots by a byte of `control`, as `pshufb` does.
    Shuffle {
        to: Slot,
        low: Slot,
        high: Slot,
        control: Slot,
    },
    Scramble {
        to: Slot,
        op: Scramble,
        a: Slot,
        b: Slot,
        width: u8,
        at: u8,
    },
    Fused {
        to: Slot,
        op: Fused,
        operands: [Slot; 3],
        width: u8,
    },
    Load {
        to: Slot,
        address: Address,
        bytes: u8,
        at: u8,
    },
    Store {
        value: Slot,
        address: Address,
        bytes: u8,
        at: u8,
    },
    /// Loads `chunks` slots in a row.
    LoadVector {
        first: Slot,
        address: Address,
        chunks: u8,
        aligned: bool,
        at: u8,
    },
    StoreVector {
        first: Slot,
        address: Address,
        chunks: u8,
        aligned: bool,
        at: u8,
    },
    ZeroUpperHalves,
    /// With `unless_zero`, a shift's count, nothing changes if `b` is zero in this run.
    SetFlags {
        source: Source,
        written: Written,
        width: u8,
        a: Slot,
        b: Slot,
        result: Slot,
        unless_zero: bool,
    },
    /// The flags of a subtraction of a constant.
    CompareWith {
        a: Slot,
        width: u8,
        number: u64,
    },
    Condition {
        to: Slot,
        code: ConditionCode,
    },
    /// A condition that passes through the domain's `select`.
    Select {
        to: Slot,
        code: ConditionCode,
        at: u8,
    },
    /// Leaves the quotient in `first` and the remainder in the next slot.
    Divide {
        first: Slot,
        signed: bool,
        high: Slot,
        low: Slot,
        divisor: Slot,
        width: u8,
        at: u8,
    },
    /// Traps unless MXCSR asks for the default arithmetic.
    CheckFloatMode {
        at: u8,
    },
}

/// Where a block goes after its operations.
#[derive(Clone, Debug)]
pub(crate) enum End {
    Jump(u64),
    Call(u64),
    Branch(ConditionCode, u64),
    /// Jumps if the slot's low bit is set.
    BranchOn(Slot, u64),
    Indirect(Transfer, Slot),
    String(StringOp),
    /// The instruction just past the block has no semantics.
    Native(Box<Effects>),
}

/// Lifted instructions, up to a transfer of control or an instruction with no semantics.
#[derive(Clone, Debug)]
pub struct Block {
    pub(crate) ops: Box<[Op]>,
    pub(crate) end: End,
    pub(crate) start: GuestAddress,
    /// The offset of the last instruction.
    pub(crate) last: u8,
    pub(crate) length: u16,
    pub(crate) instructions: u16,
}

impl Block {
    /// The first instruction.
    pub fn start(&self) -> GuestAddress {
        self.start
    }

    /// The last lifted instruction.
    pub fn last(&self) -> GuestAddress {
        self.start + self.last.into()
    }

    /// Just past the last lifted instruction.
    pub fn end(&self) -> GuestAddress {
        self.start + self.length.into()
    }

    /// How many instructions were lifted: the fuel that a run takes. It is zero if the first has no semantics.
    pub fn instructions(&self) -> u64 {
        self.instructions.into()
    }
}
