//! Cuts blocks where one source line can stop the program before it gets to the next.
//!
//! Entering a block shows only that it ran up to the first instruction that can stop. A line that starts later needs
//! evidence of its own, so a new stretch starts after the last such instruction before it. Code without line
//! information is not cut, as a block counts once any of it has run.

use iced_x86::{Instruction, Mnemonic, Register};
use probity_binary::{Binary, Block, can_stop};
use probity_coverage::SourceLine;
use probity_model::ModuleAddress;

/// A later part of a block. It reaches to the next, or to the block's end.
#[derive(Clone, Copy)]
pub struct Stretch {
    pub block: u32,
    pub start: ModuleAddress,
    /// A probe shows the stretch if it is at an instruction from `start` up to here.
    pub room_end: ModuleAddress,
}

/// The stretches of a block in which these statements start. `is_followed` says that other probes show its end.
pub fn cut(
    binary: &Binary,
    (block, index): (&Block, u32),
    statements: &[(ModuleAddress, SourceLine)],
    is_followed: bool,
    stretches: &mut Vec<Stretch>,
) {
    // A line has run once its first statement has.
    const MOST_COMPARED: usize = 16;
    let is_new = |&it: &usize| statements[..it].iter().rev().take(MOST_COMPARED).all(|old| old.1 != statements[it].1);
    let mut lines = (0..statements.len()).filter(is_new).map(|it| statements[it].0).peekable();
    let is_assembly = statements.iter().any(|(_, line)| [".s", ".S", ".asm"].iter().any(|it| line.file.ends_with(it)));
    let (mut start, mut has_line) = (block.start, false);
    let mut add = |start, room_end| {
        stretches.extend((start != block.start).then_some(Stretch { block: index, start, room_end }));
    };
    for instruction in binary.decoder(&(block.start..block.end)) {
        let end = ModuleAddress(instruction.next_ip());
        while lines.next_if(|&line| line < end).is_some() {
            has_line = true;
        }
        let is_last = is_assembly && switches_stacks(&instruction);
        if is_last || can_stop(&instruction) {
            if std::mem::take(&mut has_line) {
                add(start, end);
            }
            if is_last || lines.peek().is_none() {
                return;
            }
            start = end;
        }
    }
    if has_line && !is_followed {
        add(start, block.end);
    }
}

/// A probe needs a stack, and after this instruction of an assembly file the stack pointer may be any number.
fn switches_stacks(instruction: &Instruction) -> bool {
    let [first, second] = [instruction.op0_register(), instruction.op1_register()].map(|it| it == Register::RSP);
    match instruction.mnemonic() {
        Mnemonic::Add | Mnemonic::Sub | Mnemonic::And | Mnemonic::Cmp => false,
        Mnemonic::Xchg => first || second,
        _ => first,
    }
}
