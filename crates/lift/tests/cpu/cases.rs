//! Seeded instructions and machine states.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use fastrand::Rng;
use iced_x86::{Code, Decoder, DecoderOptions, Encoder, FlowControl, Instruction, Mnemonic, OpKind, Register};
use probity_lift::Block;
use probity_model::{Cpu, GuestAddress, gpr};

use crate::native::{CODE_BYTES, DATA_BYTES, thread_pointer};

/// Samples of every form of instruction that is lifted. They are found by decoding noise, so a form that the lifter
/// learns is tested without being listed.
pub static FORMS: LazyLock<BTreeMap<Code, Vec<Instruction>>> = LazyLock::new(|| {
    let (mut rng, mut tried) = (Rng::with_seed(1), vec![0u8; Code::values().len()]);
    let mut forms = BTreeMap::<_, Vec<_>>::new();
    for _ in 0..3_000_000 {
        let code = noise(&mut rng);
        let instruction = Decoder::new(64, &code, DecoderOptions::NONE).decode();
        let tried = &mut tried[instruction.code() as usize];
        if *tried < 40 {
            *tried += 1;
            if Block::lift(&code[..instruction.len()], GuestAddress(0)).instructions() == 1 {
                forms.entry(instruction.code()).or_default().push(instruction);
            }
        }
    }
    if !is_x86_feature_detected!("vpclmulqdq") {
        forms.remove(&Code::VEX_Vpclmulqdq_ymm_ymm_ymmm256_imm8);
    }
    forms
});

/// Random bytes behind a likely run of prefixes.
pub fn noise(rng: &mut Rng) -> [u8; 16] {
    let mut code = rng.u128(..).to_le_bytes();
    let mut length = 0;
    let mut put = |bytes: &[u8]| {
        code[length..][..bytes.len()].copy_from_slice(bytes);
        length += bytes.len();
    };
    put([&[0x64][..], &[0x67], &[0xf0], &[0x66]].get(rng.usize(..24)).unwrap_or(&&[][..]));
    if rng.bool() {
        put(&[0xc4, rng.u8(..8) << 5 | rng.u8(1..4), rng.u8(..) | if rng.bool() { 0x78 } else { 0 }]);
    } else {
        put([&[][..], &[], &[0x66], &[0x66], &[0xf2], &[0xf3]][rng.usize(..6)]);
        put(&[rng.u8(0x40..0x50)][..rng.usize(..2)]);
        put([&[][..], &[0x0f], &[0x0f, 0x38], &[0x0f, 0x3a]][rng.usize(..4)]);
    }
    put(&[rng.u8(..), rng.u8(..) | if rng.bool() { 0xc0 } else { 0 }]);
    if rng.bool() {
        // A small immediate, if the operand is a register.
        put(&[rng.u8(..34)]);
    }
    code
}

/// A number, mostly at an edge of some width or a float.
pub fn number(rng: &mut Rng) -> u64 {
    const FLOATS: [f64; 10] =
        [0.0, 1.0, 0.5, 2.5, 1e-40, 1e-310, 2147483648.0, 9.223372036854776e18, f64::INFINITY, f64::NAN];
    let float = |rng: &mut Rng| FLOATS[rng.usize(..FLOATS.len())] * if rng.bool() { 1.0 } else { -1.0 };
    let edge = |rng: &mut Rng, width: u32| (rng.u64(..2) << (width - 1)).wrapping_add_signed(rng.i64(-2..2));
    let width = 8 << rng.u32(..4);
    match rng.u8(..9) {
        0 => rng.u64(..),
        1 => rng.u64(..70),
        2 => rng.u64(..) >> rng.u32(..64),
        3 => float(rng).to_bits(),
        4 => u64::from((float(rng) as f32).to_bits()) << 32 | u64::from((float(rng) as f32).to_bits()),
        5 => (0..64 / width).fold(0, |all, lane| all | (edge(rng, width) & u64::MAX >> (64 - width)) << (lane * width)),
        6 => edge(rng, width) ^ rng.u64(..).unbounded_shl(width),
        _ => edge(rng, width),
    }
}

/// Registers and data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct World {
    pub cpu: Cpu,
    pub data: Vec<u8>,
    pub data_address: u64,
}

impl World {
    pub fn random(rng: &mut Rng, rip: u64, data_address: u64) -> Self {
        // Drawing from few numbers makes operands equal now and then.
        let numbers: [u64; 12] = std::array::from_fn(|_| number(rng));
        let rflags = 0x202 | rng.u64(..) & 0x8d5 | if rng.u8(..4) == 0 { 0x400 } else { 0 };
        let mut cpu = Cpu { rip, rflags, fs_base: thread_pointer(), mxcsr: 0x1f80, ..Cpu::default() };
        let (mut data, mut next) = (vec![0; DATA_BYTES], || numbers[rng.usize(..numbers.len())]);
        cpu.gpr.fill_with(&mut next);
        for bytes in [cpu.ymm.as_flattened_mut(), &mut data] {
            bytes.as_chunks_mut().0.fill_with(|| next().to_le_bytes());
        }
        Self { cpu, data, data_address }
    }

    /// Points the instruction's operands at the data, and its target at unused code.
    pub fn aim(&mut self, rng: &mut Rng, instruction: &mut Instruction) {
        let middle = self.data_address + DATA_BYTES as u64 / 2;
        let mut spot = || middle + rng.u64(..4) * 32 + if rng.u8(..4) == 0 { rng.u64(..32) } else { 0 };
        let (target, registers) = (self.cpu.rip + CODE_BYTES as u64 / 2, &mut self.cpu.gpr);
        if instruction.is_stack_instruction() || instruction.mnemonic() == Mnemonic::Leave {
            (registers[gpr::RSP], registers[gpr::RBP]) = (spot(), spot());
        }
        if instruction.is_string_instruction() {
            (registers[gpr::RSI], registers[gpr::RDI], registers[gpr::RCX]) = (spot(), spot(), (spot() - middle) % 45);
        }
        if instruction.op_kinds().any(|kind| kind == OpKind::Memory) && instruction.mnemonic() != Mnemonic::Lea {
            let (base, index) = (instruction.memory_base(), instruction.memory_index());
            let segment = if instruction.memory_segment() == Register::FS { self.cpu.fs_base } else { 0 };
            let wanted = spot().wrapping_sub(segment);
            if base.is_gpr() && base != index {
                let scaled = if index.is_gpr() { registers[index.number()] } else { 0 };
                let scaled = scaled.wrapping_mul(instruction.memory_index_scale().into());
                registers[base.number()] =
                    wanted.wrapping_sub(scaled).wrapping_sub(instruction.memory_displacement64());
            } else {
                if index.is_gpr() {
                    registers[index.number()] = 0;
                }
                instruction.set_memory_displacement64(wanted);
            }
        }
        match instruction.flow_control() {
            FlowControl::Next => {}
            FlowControl::Return | FlowControl::IndirectBranch | FlowControl::IndirectCall => {
                self.data.as_chunks_mut().0.fill(target.to_le_bytes());
                if instruction.op0_register().is_gpr() {
                    registers[instruction.op0_register().number()] = target;
                }
            }
            _ => instruction.set_near_branch64(target),
        }
    }
}

/// The machine code, unless an operand is out of reach.
pub fn encode(instructions: &[Instruction], mut address: u64) -> Option<Vec<u8>> {
    let mut encoder = Encoder::new(64);
    for instruction in instructions {
        address += encoder.encode(instruction, address).ok()? as u64;
    }
    Some(encoder.take_buffer())
}
