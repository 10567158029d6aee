//! Whether a probe may change the flags.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, RflagsBits};

use crate::memory::Regions;

const ARITHMETIC: u32 =
    RflagsBits::OF | RflagsBits::SF | RflagsBits::ZF | RflagsBits::AF | RflagsBits::CF | RflagsBits::PF;
const LOOKAHEAD: usize = 24;

/// Whether the code at the address overwrites all arithmetic flags before it reads any.
pub fn flags_are_dead(regions: &Regions, mut address: u64) -> bool {
    let mut live = ARITHMETIC;
    let mut budget = LOOKAHEAD;
    'jumps: while regions.is_fixed_code(address) {
        let code = regions.code(address, 15 * budget);
        for instruction in &mut Decoder::with_ip(64, code, address, DecoderOptions::NONE) {
            if budget == 0 || instruction.rflags_read() & live != 0 {
                return false;
            }
            budget -= 1;
            if !may_keep_flags(&instruction) {
                live &= !instruction.rflags_modified();
            }
            match instruction.flow_control() {
                _ if instruction.mnemonic() == Mnemonic::Syscall => return false,
                _ if live == 0 => return true,
                FlowControl::Next => {}
                // No calling convention passes an argument in the flags, though assembly may return one there.
                FlowControl::Call | FlowControl::IndirectCall => return true,
                FlowControl::UnconditionalBranch => {
                    address = instruction.near_branch_target();
                    continue 'jumps;
                }
                _ => return false,
            }
        }
        break;
    }
    false
}

/// A shift or a repeat by a count of 0 leaves the flags alone.
fn may_keep_flags(instruction: &Instruction) -> bool {
    use Mnemonic::{Rcl, Rcr, Rol, Ror, Sal, Sar, Shl, Shld, Shr, Shrd};
    let shifts = matches!(instruction.mnemonic(), Rcl | Rcr | Rol | Ror | Sal | Sar | Shl | Shld | Shr | Shrd);
    instruction.is_string_instruction() || shifts && instruction.op_kind(instruction.op_count() - 1) == OpKind::Register
}
