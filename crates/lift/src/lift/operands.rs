//! Reading and writing an instruction's operands.

use iced_x86::{EncodingKind, Mnemonic, OpKind, Register};
use probity_model::op::Binary;

use super::builder::{Builder, Val, ZERO};
use crate::ir::{Address, Op, Slot};

/// A vector as chunks of 64 bits, lowest first.
pub(super) type Vector = [Val; 4];

/// An operand, with its address worked out.
#[derive(Clone, Copy)]
pub(super) enum Place {
    Register(Register),
    Memory(Address, u8),
    Immediate(u64),
}

pub(super) fn slot_of(register: Register) -> Slot {
    Slot::gpr(register.full_register().number())
}

/// All 64 bits of the register that this one is part of.
pub(super) fn whole(register: Register) -> Val {
    Val::In(slot_of(register), 64)
}

/// The parts of RAX and RDX that have this width.
pub(super) fn accumulators(width: u8) -> (Register, Register) {
    match width {
        8 => (Register::AL, Register::AH),
        16 => (Register::AX, Register::DX),
        32 => (Register::EAX, Register::EDX),
        _ => (Register::RAX, Register::RDX),
    }
}

fn lowest_bit(register: Register) -> u8 {
    if matches!(register, Register::AH | Register::CH | Register::DH | Register::BH) { 8 } else { 0 }
}

impl Builder<'_> {
    /// The size of a register or memory operand.
    pub fn bytes(&self, operand: u32) -> usize {
        match self.i.op_kind(operand) {
            OpKind::Register => self.i.op_register(operand).size(),
            _ => self.i.memory_size().size(),
        }
    }

    /// The bits of an integer operand.
    pub fn width(&self, operand: u32) -> u8 {
        8 * self.bytes(operand).min(8) as u8
    }

    pub fn is_memory(&self, operand: u32) -> bool {
        self.i.op_kind(operand) == OpKind::Memory
    }

    /// The memory operand's offset in its segment.
    pub fn offset(&mut self) -> Address {
        let (base, index) = (self.i.memory_base(), self.i.memory_index());
        let displacement = self.i.memory_displacement64() as i64;
        let mut sum = if base.is_gpr() { whole(base) } else { ZERO };
        if index.is_gpr() {
            let (a, b, shift) = (self.slot(sum), slot_of(index), self.i.memory_index_scale().trailing_zeros() as u8);
            sum = match (shift, sum) {
                (0, _) => self.binary(Binary::Add, sum, whole(index), 64),
                (_, ZERO) => self.binary_with(Binary::ShiftLeft, whole(index), shift, 64),
                _ => self.define(64, |to| Op::AddScaled { to, a, b, shift }),
            };
        }
        if base.is_gpr32() || index.is_gpr32() {
            let sum = self.binary_with(Binary::Add, sum, displacement as u64, 32);
            let sum = self.extract(sum, 0, 32);
            return Address { base: self.slot(sum), displacement: 0 };
        }
        Address { base: self.slot(sum), displacement }
    }

    /// The sum that an address stands for.
    pub fn sum(&mut self, address: Address, width: u8) -> Val {
        let base = if address.base == Slot::ZERO { ZERO } else { Val::In(address.base, 64) };
        self.binary_with(Binary::Add, base, address.displacement as u64, width)
    }

    pub fn address(&mut self) -> Address {
        let offset = self.offset();
        if self.i.memory_segment() != Register::FS {
            return offset;
        }
        let base = self.sum(Address { displacement: 0, ..offset }, 64);
        let base = self.binary(Binary::Add, Val::In(Slot::FS_BASE, 64), base, 64);
        Address { base: self.slot(base), ..offset }
    }

    pub fn place(&mut self, operand: u32) -> Place {
        match self.i.op_kind(operand) {
            OpKind::Register => Place::Register(self.i.op_register(operand)),
            OpKind::Memory => Place::Memory(self.address(), self.width(operand)),
            _ => Place::Immediate(self.i.immediate(operand)),
        }
    }

    /// The value in a place. Bits above the place's width may be set.
    pub fn get(&mut self, place: Place) -> Val {
        match place {
            Place::Register(register) if lowest_bit(register) == 0 => whole(register),
            Place::Register(register) => self.extract(whole(register), 8, 8),
            Place::Memory(address, width) => self.load(address, width),
            Place::Immediate(number) => Val::Number(number),
        }
    }

    pub fn put(&mut self, place: Place, value: Val) {
        match place {
            Place::Register(register) => self.put_register(register, value),
            Place::Memory(address, width) => self.store(address, value, width),
            Place::Immediate(_) => unreachable!("no instruction writes an immediate"),
        }
    }

    pub fn put_register(&mut self, register: Register, value: Val) {
        let merged = self.merged(register, value);
        self.set(slot_of(register), merged);
    }

    /// What the whole register holds once this part of it is written.
    pub fn merged(&mut self, register: Register, value: Val) -> Val {
        match 8 * register.size() as u8 {
            32 => self.extract(value, 0, 32),
            width => self.insert(self.pending(slot_of(register)), value, lowest_bit(register), width),
        }
    }

    pub fn read(&mut self, operand: u32) -> Val {
        let place = self.place(operand);
        self.get(place)
    }

    pub fn write(&mut self, operand: u32, value: Val) {
        let place = self.place(operand);
        self.put(place, value);
    }

    pub fn is_avx(&self) -> bool {
        self.i.encoding() == EncodingKind::VEX
    }

    pub fn has_immediate(&self) -> bool {
        self.i.op_kind(self.i.op_count() - 1) == OpKind::Immediate8
    }

    /// The last operand that is not an immediate.
    pub fn last_source(&self) -> u32 {
        self.i.op_count() - 1 - u32::from(self.has_immediate())
    }

    /// The chunks of the first operand.
    pub fn chunks(&self) -> usize {
        self.bytes(0) / 8
    }

    fn needs_alignment(&self) -> bool {
        use Mnemonic::*;
        match self.i.mnemonic() {
            Movups | Movupd | Movdqu | Lddqu => false,
            Vmovaps | Vmovapd | Vmovdqa | Vmovntps | Vmovntpd | Vmovntdq | Vmovntdqa => true,
            _ => !self.is_avx(),
        }
    }

    /// Any operand as a vector. Chunks past a memory operand or a general register are zero.
    pub fn vector(&mut self, operand: u32) -> Vector {
        let (register, chunks) = (self.i.op_register(operand), self.bytes(operand) / 8);
        if register.is_vector_register() {
            return std::array::from_fn(|chunk| Val::In(Slot::vector(register.number(), chunk), 64));
        }
        if chunks < 2 {
            return [self.read(operand), ZERO, ZERO, ZERO];
        }
        let first = self.temporaries(chunks as u8);
        self.load_vector(first, chunks);
        std::array::from_fn(|chunk| if chunk < chunks { Val::In(first.plus(chunk as u8), 64) } else { ZERO })
    }

    pub fn load_vector(&mut self, first: Slot, chunks: usize) {
        let (address, aligned) = (self.address(), self.needs_alignment());
        self.emit(Op::LoadVector { first, address, chunks: chunks as u8, aligned, at: self.at });
    }

    pub fn store_vector(&mut self, first: Slot) {
        let (address, aligned) = (self.address(), self.needs_alignment());
        self.emit(Op::StoreVector { first, address, chunks: self.chunks() as u8, aligned, at: self.at });
    }

    /// The only source of an operation.
    pub fn source(&mut self) -> Vector {
        self.vector(self.last_source())
    }

    /// The two sources of an operation: for SSE, the first is the destination.
    pub fn sources(&mut self) -> [Vector; 2] {
        [self.vector(self.last_source() - 1), self.source()]
    }

    /// Writes each chunk of the destination register. AVX clears the rest.
    pub fn write_vector(&mut self, mut chunk: impl FnMut(&mut Self, usize) -> Val) {
        for index in 0..if self.is_avx() { 4 } else { 2 } {
            let value = if index < self.chunks() { chunk(self, index) } else { ZERO };
            self.set(Slot::vector(self.i.op0_register().number(), index), value);
        }
    }

    /// Writes `into` with one lane replaced.
    pub fn write_lane(&mut self, mut into: Vector, value: Val, lane: u8, width: u8) {
        let (chunk, low) = locate(lane, width);
        into[chunk] = self.insert(into[chunk], value, low, width);
        self.write_vector(|_, chunk| into[chunk]);
    }

    pub fn lane(&mut self, vector: Vector, lane: u8, width: u8) -> Val {
        let (chunk, low) = locate(lane, width);
        self.extract(vector[chunk], low, width)
    }
}

/// The chunk and bit at which a lane starts. Its number wraps within 128 bits.
fn locate(lane: u8, width: u8) -> (usize, u8) {
    let bit = lane % (128 / width) * width;
    (usize::from(bit / 64), bit % 64)
}
