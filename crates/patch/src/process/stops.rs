//! A thread that a signal stops in the middle of a block, whose probes have already shown all of it.
//!
//! The runtime keeps a history of the last probes that fired, for each part of the address space that a stack lies in.
//! If the thread's latest lead into its block, and were new to the store, no run is known to have finished that block.
//! They are then marked as cut short: the block counts up to the stop, and later runs get those probes again.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction};
use libc::{SIGBUS, SIGCHLD, SIGCONT, SIGFPE, SIGILL, SIGSEGV, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH};
use probity_binary::Binary;
use probity_coverage::legend::{CUT_SHORT, Legend};
use probity_coverage::{Store, layout};
use probity_model::ModuleAddress;

use super::memory::{Memory, status};
use super::modules::{WorkArea, work_areas};
use super::restart::SYSCALL_SIZE;
use super::sys::{Registers, Thread};
use crate::Error;
use crate::plan::PAGE;

/// A history is four numbers of 32 bits, the latest first: one more than a site, or 0 for a probe that was not new.
/// A stack address, shifted, chooses one of them.
const HISTORIES: u64 = 251;
const STACK_SHIFT: u32 = 18;
const HISTORY_SIZE: usize = 16;
/// No detour has more bytes.
const LONGEST_DETOUR: usize = 64;

/// The instruction that the signal would make the last of its block to run, if there is one. Any other signal comes at
/// a random moment, which is hardly ever in a block's first pass.
pub fn last_instruction(signal: i32, registers: &Registers) -> Option<u64> {
    match (signal, is_in_system_call(registers)) {
        (SIGSEGV | SIGBUS | SIGFPE | SIGILL, false) => Some(registers.rip),
        (SIGCHLD | SIGURG | SIGWINCH | SIGCONT | SIGSTOP | SIGTSTP | SIGTTIN | SIGTTOU, _) | (_, false) => None,
        (_, true) => Some(registers.rip.wrapping_sub(SYSCALL_SIZE)),
    }
}

fn is_in_system_call(registers: &Registers) -> bool {
    registers.orig_rax as i64 >= 0
}

/// Records that the thread got no further than `last`. A fault counts even if it is handled, as few handlers resume.
pub fn record(store: &Store, thread: Thread, signal: i32, registers: &Registers, last: u64) -> Result<(), Error> {
    let has = |field| status(thread.0, field).and_then(|set| u64::from_str_radix(&set, 16).ok());
    let is_survived = || ["SigCgt", "SigIgn"].into_iter().filter_map(has).any(|set| set >> (signal - 1) & 1 != 0);
    if is_in_system_call(registers) && is_survived() {
        return Ok(());
    }
    let memory = Memory::open(thread)?;
    let areas = work_areas(&memory, &memory.mappings()?)?;
    let Some(area) = areas.iter().find(|area| area.text.contains(&last) || area.range.contains(&last)) else {
        return Ok(());
    };
    let legend = store.read(area.plan.with_extension(layout::LEGEND))?;
    let (Some(legend), Some(folder)) = (legend.and_then(|it| Legend::from_bytes(&it)), area.plan.parent()) else {
        return Ok(());
    };
    let bias = area.text.start.wrapping_sub(area.head.text);
    let stop_in = |block: Range<ModuleAddress>| {
        if area.text.contains(&last) {
            return Some(ModuleAddress(last.wrapping_sub(bias))).filter(|stop| block.contains(stop));
        }
        let module = store.modules().ok()?.into_iter().find(|module| module.image.parent() == Some(folder))?;
        let binary = Binary::open(&module.image).ok()?;
        let code = binary.bytes_at(block.start).get(..(block.end.0 - block.start.0) as usize)?;
        let moved = memory.read(last, LONGEST_DETOUR).ok()?;
        let original = original_of(&decode(&moved, last), &decode(code, block.start.0.wrapping_add(bias)))?;
        Some(ModuleAddress(original.wrapping_sub(bias)))
    };
    // The block itself may have moved the stack pointer.
    for part in [-1, 0, 1].map(|step| (registers.rsp >> STACK_SHIFT).wrapping_add_signed(step)) {
        for probe in history(&memory, area, part)? {
            let Some(stop) = legend.blocks_ahead(probe).into_iter().find_map(stop_in) else { break };
            store.note_stop(folder, stop)?;
            memory.write(area.range.end - area.head.area_size + u64::from(probe), &[CUT_SHORT])?;
        }
    }
    Ok(())
}

fn history(memory: &Memory, area: &WorkArea, part: u64) -> Result<Vec<u32>, Error> {
    let bytes = memory.read(area.range.end - PAGE + part % HISTORIES * HISTORY_SIZE as u64, HISTORY_SIZE)?;
    Ok(bytes.as_chunks().0.iter().map_while(|&entry| u32::from_le_bytes(entry).checked_sub(1)).collect())
}

fn decode(code: &[u8], address: u64) -> Vec<Instruction> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter().collect()
}

/// The address in the block of the instruction that some code of a detour starts with. A block may hold it twice, so
/// what follows decides.
fn original_of(moved: &[Instruction], block: &[Instruction]) -> Option<u64> {
    let alike = |start: usize| block[start..].iter().zip(moved).take_while(|(one, other)| one == other).count();
    (0..block.len()).filter(|&start| alike(start) > 0).max_by_key(|&start| alike(start)).map(|start| block[start].ip())
}
