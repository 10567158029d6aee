//! Machine code to IR. Each family of instructions has a function that gives `None` for what it does not know.

mod bits;
mod builder;
mod control;
mod float;
mod integer;
mod operands;
mod optimise;
mod shuffle;
mod vector;

use std::sync::LazyLock;

use iced_x86::{Decoder, DecoderError, DecoderOptions, EncodingKind, Instruction, Mnemonic, OpKind, Register};
use probity_model::GuestAddress;
use rustc_hash::FxHashMap;

use self::builder::Builder;
use crate::Effects;
use crate::ir::{Block, End};

impl Block {
    /// Lifts the block at the start of `code`, which is at `start`. It takes at most 256 bytes' worth of instructions.
    pub fn lift(code: &[u8], start: GuestAddress) -> Self {
        let mut decoder = Decoder::with_ip(64, code, start.0, DecoderOptions::NONE);
        let (mut ops, mut firsts) = (Vec::new(), Vec::new());
        let (mut last, mut length) = (0, 0);
        let end = loop {
            let (instruction, error) = (decoder.decode(), decoder.last_error());
            let at = match u8::try_from(length) {
                Ok(at) if at == 0 || error != DecoderError::NoMoreBytes => at,
                _ => break End::Jump(instruction.ip()),
            };
            let first = ops.len();
            let mut builder = Builder::new(&mut ops, &instruction, at);
            if builder.instruction().is_none() {
                ops.truncate(first);
                break End::Native(Box::new(Effects::of(&instruction)));
            }
            firsts.push(first);
            (last, length) = (at, length + instruction.len() as u16);
            if let Some(end) = builder.finish() {
                break end;
            }
        };
        Self {
            ops: optimise::optimise(ops, &firsts, &end),
            end,
            start,
            last,
            length,
            instructions: firsts.len() as u16,
        }
    }
}

impl Builder<'_> {
    fn instruction(&mut self) -> Option<()> {
        let i = self.i;
        if !has_plain_operands(i) {
            return None;
        }
        if i.is_string_instruction() {
            return self.string();
        }
        if !(0..i.op_count()).any(|operand| i.op_register(operand).is_vector_register()) {
            return self
                .integer()
                .or_else(|| self.bits())
                .or_else(|| self.control())
                .or_else(|| self.convert(legacy_name(i)));
        }
        let name = legacy_name(i);
        self.vector_move(name)
            .or_else(|| self.vector_arithmetic(name))
            .or_else(|| self.shuffle(name))
            .or_else(|| self.float(name))
            .or_else(|| self.convert(name))
            .or_else(|| self.fused(name))
    }
}

fn has_plain_operands(i: &Instruction) -> bool {
    let is_plain = |operand| match i.op_kind(operand) {
        OpKind::Register => i.op_register(operand).is_gpr() || i.op_register(operand).is_vector_register(),
        OpKind::Memory => !i.is_vsib(),
        _ => true,
    };
    matches!(i.encoding(), EncodingKind::Legacy | EncodingKind::VEX)
        && i.segment_prefix() != Register::GS
        && (0..i.op_count()).all(is_plain)
}

/// The SSE instruction of which this is the AVX form, so that each is described once; or else its own name.
fn legacy_name(i: &Instruction) -> Mnemonic {
    static LEGACY: LazyLock<FxHashMap<Mnemonic, Mnemonic>> = LazyLock::new(|| {
        let by_name: FxHashMap<_, _> = Mnemonic::values().map(|m| (format!("{m:?}").to_ascii_lowercase(), m)).collect();
        by_name.iter().filter_map(|(name, &avx)| Some((avx, *by_name.get(name.strip_prefix('v')?)?))).collect()
    });
    let legacy = (i.encoding() == EncodingKind::VEX).then(|| LEGACY.get(&i.mnemonic())).flatten();
    legacy.copied().unwrap_or(i.mnemonic())
}
