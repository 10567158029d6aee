//! Whether a probe may change the flags.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, RflagsBits};

use crate::memory::Regions;

const ARITHMETIC: u32 =
    RflagsBits::OF | RflagsBits::SF | RflagsBits::ZF | RflagsBits::AF | RflagsBits::CF | RflagsBits::PF;
const LOOKAHEAD: usize = 24;
/// Enough for Go's longest run of stores that clears memory.
const CALLEE_LOOKAHEAD: usize = 128;

/// Whether the code at the address overwrites all arithmetic flags before it reads any.
pub fn flags_are_dead(regions: &Regions, address: u64) -> bool {
    look_ahead(regions, address, false)
}

/// The same for a function that is called directly.
///
/// No calling convention keeps the flags, but a compiler that knows the callee may: Go compares, calls the routine
/// that clears memory, and only then branches. So they are dead unless the callee is seen to read them or hand them back.
pub fn callee_ignores_flags(regions: &Regions, address: u64) -> bool {
    look_ahead(regions, address, true)
}

fn look_ahead(regions: &Regions, mut address: u64, mut is_callee: bool) -> bool {
    let mut live = ARITHMETIC;
    let mut budget = if is_callee { CALLEE_LOOKAHEAD } else { LOOKAHEAD };
    'jumps: while regions.is_fixed_code(address) {
        let code = regions.code(address, 15 * budget);
        for instruction in &mut Decoder::with_ip(64, code, address, DecoderOptions::NONE) {
            if instruction.rflags_read() & live != 0 {
                return false;
            }
            if budget == 0 || instruction.mnemonic() == Mnemonic::Syscall {
                break;
            }
            budget -= 1;
            if !may_keep_flags(&instruction) {
                live &= !instruction.rflags_modified();
            }
            match instruction.flow_control() {
                _ if live == 0 => return true,
                FlowControl::Next => continue,
                FlowControl::IndirectCall => return true,
                FlowControl::Return => return false,
                FlowControl::Call if !is_callee => (is_callee, budget) = (true, CALLEE_LOOKAHEAD),
                FlowControl::Call | FlowControl::UnconditionalBranch => {}
                _ => break,
            }
            address = instruction.near_branch_target();
            continue 'jumps;
        }
        break;
    }
    is_callee
}

/// A shift or a repeat by a count of 0 leaves the flags alone.
fn may_keep_flags(instruction: &Instruction) -> bool {
    use Mnemonic::{Rcl, Rcr, Rol, Ror, Sal, Sar, Shl, Shld, Shr, Shrd};
    let shifts = matches!(instruction.mnemonic(), Rcl | Rcr | Rol | Ror | Sal | Sar | Shl | Shld | Shr | Shrd);
    instruction.is_string_instruction() || shifts && instruction.op_kind(instruction.op_count() - 1) == OpKind::Register
}
