//! A thread's registers over any values, and their exchange with a [`Cpu`].

use std::ops::{Index, IndexMut};

use probity_model::Cpu;

use crate::flags::{Flags, STATUS};
use crate::ir::Slot;
use crate::{Effects, Value};

const DIRECTION_FLAG: u64 = 0x400;

/// The registers of [`Cpu`], as values.
#[derive(Clone, Debug)]
pub struct State<V> {
    /// One for each [`Slot`], so that indexing needs no check.
    slots: [V; 256],
    pub(crate) flags: Flags<V>,
    /// RFLAGS without the status flags.
    control_flags: u64,
    pub(crate) mxcsr: u32,
    /// The next instruction.
    pub rip: u64,
}

impl<V: Value> State<V> {
    /// All registers as constants.
    pub fn new(cpu: &Cpu) -> Self {
        let slots = [V::constant(0); 256];
        let mut state = Self { slots, flags: Flags::from_bits(0), control_flags: 0, mxcsr: 0, rip: 0 };
        state.absorb(cpu, &Effects::default());
        state
    }

    /// Writes every register's number.
    pub fn write_to(&self, cpu: &mut Cpu) {
        for (index, number) in cpu.gpr.iter_mut().enumerate() {
            *number = self.gpr(index).concrete();
        }
        let chunks = cpu.ymm.as_flattened_mut().as_chunks_mut().0;
        for (bytes, value) in chunks.iter_mut().zip(&self.slots[Slot::vector(0, 0).index()..]) {
            *bytes = value.concrete().to_le_bytes();
        }
        cpu.rip = self.rip;
        cpu.rflags = self.control_flags | self.flags.to_bits();
        cpu.fs_base = self[Slot::FS_BASE].concrete();
        cpu.mxcsr = self.mxcsr;
    }

    /// Takes the registers after a native step. Those that it wrote, and any others whose number changed, become
    /// constants; the rest keep their values.
    pub fn absorb(&mut self, cpu: &Cpu, effects: &Effects) {
        let mut update = |slot: Slot, number: u64, written: bool| {
            if written || self[slot].concrete() != number {
                self[slot] = V::constant(number);
            }
        };
        for index in 0..16 {
            update(Slot::gpr(index), cpu.gpr[index], effects.gprs_written >> index & 1 == 1);
            for (chunk, bytes) in cpu.ymm[index].as_chunks().0.iter().enumerate() {
                let written = effects.vectors_written >> index & 1 == 1;
                update(Slot::vector(index, chunk), u64::from_le_bytes(*bytes), written);
            }
        }
        update(Slot::FS_BASE, cpu.fs_base, false);
        if effects.writes_flags || self.flags.to_bits() != cpu.rflags & STATUS {
            self.flags = Flags::from_bits(cpu.rflags);
        }
        (self.control_flags, self.mxcsr, self.rip) = (cpu.rflags & !STATUS, cpu.mxcsr, cpu.rip);
    }

    /// Whether all the registers and flags that an instruction reads are constants.
    pub fn reads_only_constants(&self, effects: &Effects) -> bool {
        (!effects.reads_flags || self.flags.is_constant())
            && (0..16).all(|index| {
                (effects.gprs_read >> index & 1 == 0 || self.gpr(index).is_constant())
                    && (effects.vectors_read >> index & 1 == 0 || self.vector(index).iter().all(|v| v.is_constant()))
            })
    }

    /// A general register, by its index in [`Cpu::gpr`].
    pub fn gpr(&self, index: usize) -> V {
        self[Slot::gpr(index)]
    }

    /// Sets all 64 bits of a general register.
    pub fn set_gpr(&mut self, index: usize, value: V) {
        self[Slot::gpr(index)] = value;
    }

    /// A YMM register as four chunks of 64 bits, lowest first.
    pub fn vector(&self, index: usize) -> [V; 4] {
        std::array::from_fn(|chunk| self[Slot::vector(index, chunk)])
    }

    /// Sets a YMM register.
    pub fn set_vector(&mut self, index: usize, chunks: [V; 4]) {
        self.slots[Slot::vector(index, 0).index()..][..4].copy_from_slice(&chunks);
    }

    pub(crate) fn runs_backward(&self) -> bool {
        self.control_flags & DIRECTION_FLAG != 0
    }
}

#[doc(hidden)]
impl<V> Index<Slot> for State<V> {
    type Output = V;

    #[inline(always)]
    fn index(&self, slot: Slot) -> &V {
        &self.slots[slot.index()]
    }
}

#[doc(hidden)]
impl<V> IndexMut<Slot> for State<V> {
    #[inline(always)]
    fn index_mut(&mut self, slot: Slot) -> &mut V {
        &mut self.slots[slot.index()]
    }
}
