//! What both kernel layers know of signals: actions, masks, alternate stacks, and the frames that handlers run on.

use libc::*;
use probity_model::gpr::{RAX, RDI, RDX, RSI, RSP};

use crate::context::{Context, Fault, INITIAL_MXCSR};

pub const UNBLOCKABLE: u64 = bit(SIGKILL) | bit(SIGSTOP);
pub const IGNORED_BY_DEFAULT: u64 = bit(SIGCHLD) | bit(SIGCONT) | bit(SIGURG) | bit(SIGWINCH);
const RED_ZONE: u64 = 128;
const DIRECTION_FLAG: u64 = 0x400;

/// The encoding numbers of the registers, in the order of `mcontext_t`.
const CONTEXT_ORDER: [usize; 16] = [8, 9, 10, 11, 12, 13, 14, 15, 7, 6, 5, 3, 2, 0, 1, 4];
// Words of the kernel's `rt_sigframe`: the return address, a `ucontext_t`, a `siginfo_t`, and an FXSAVE area.
const STACK_AT: usize = 3;
const REGISTERS_AT: usize = 6;
const RIP_AT: usize = REGISTERS_AT + REG_RIP as usize;
const FLAGS_AT: usize = REGISTERS_AT + REG_EFL as usize;
const ERROR_AT: usize = REGISTERS_AT + REG_ERR as usize;
const FLOAT_POINTER_AT: usize = REGISTERS_AT + 23;
const MASK_AT: usize = 38;
const INFO_AT: usize = 39;
const FLOAT_AT: usize = 55;
const MXCSR_AT: usize = FLOAT_AT + 3;
const XMM_AT: usize = FLOAT_AT + 20;
// The rest is ours: the upper halves of the YMM registers, and the length and words of the extended state.
const UPPER_HALVES_AT: usize = FLOAT_AT + 64;
const EXTENDED_AT: usize = UPPER_HALVES_AT + 32;

/// A signal in a set.
pub const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Action {
    pub handler: u64,
    pub flags: u64,
    pub restorer: u64,
    pub mask: u64,
}

impl Action {
    pub fn from_words([handler, flags, restorer, mask]: [u64; 4]) -> Self {
        Self { handler, flags, restorer, mask }
    }

    pub fn words(self) -> [u64; 4] {
        [self.handler, self.flags, self.restorer, self.mask]
    }

    pub fn has(self, flag: i32) -> bool {
        self.flags as i32 & flag != 0
    }

    pub fn has_handler(self) -> bool {
        !matches!(self.handler as usize, SIG_DFL | SIG_IGN)
    }

    /// Whether the signal does anything at all under this action.
    pub fn heeds(self, signal: i32) -> bool {
        self.has_handler() || self.handler as usize == SIG_DFL && IGNORED_BY_DEFAULT & bit(signal) == 0
    }
}

/// A signal on its way to a handler.
#[derive(Clone, Copy)]
pub struct Delivery {
    /// The kernel's `siginfo_t`.
    pub info: [u64; 16],
    pub detail: [u64; 2],
}

impl Delivery {
    pub fn new(signal: i32, code: i32, word: u64) -> Self {
        let mut info = [0; 16];
        info[..3].copy_from_slice(&[signal as u64, code as u32 as u64, word]);
        Self { info, detail: [0; 2] }
    }

    pub fn of_fault(fault: &Fault) -> Self {
        Self { detail: fault.detail, ..Self::new(fault.signal, fault.code, fault.address) }
    }

    pub fn signal(&self) -> i32 {
        self.info[0] as i32
    }

    /// The process that sent it, if it is no fault.
    pub fn sender(&self) -> u32 {
        self.info[2] as u32
    }
}

/// A handler's frame, to be written to the program's stack.
pub struct Frame {
    pub address: u64,
    pub words: Vec<u64>,
}

/// One thread's part of the signal state.
#[derive(Clone, Copy, Default)]
pub struct ThreadSignals {
    pub blocked: u64,
    /// Its start and size.
    alternate_stack: Option<[u64; 2]>,
}

impl ThreadSignals {
    /// A new thread starts with its creator's mask, and no alternate stack.
    pub fn inherited(&self) -> Self {
        Self { alternate_stack: None, ..*self }
    }

    /// The mask after `sigprocmask`, or `None` if `how` means nothing.
    pub fn changed_mask(&self, how: i32, set: u64) -> Option<u64> {
        let blocked = match how {
            SIG_BLOCK => self.blocked | set,
            SIG_UNBLOCK => self.blocked & !set,
            SIG_SETMASK => set,
            _ => return None,
        };
        Some(blocked & !UNBLOCKABLE)
    }

    /// As a `stack_t`.
    pub fn alternate_stack(&self, context: &Context) -> [u64; 3] {
        match self.alternate_stack {
            Some([start, size]) => [start, u64::from(context.cpu.gpr[RSP].wrapping_sub(start) < size), size],
            None => [0, SS_DISABLE as u64, 0],
        }
    }

    pub fn set_alternate_stack(&mut self, [start, flags, size]: [u64; 3]) {
        self.alternate_stack = (flags as i32 & SS_DISABLE == 0).then_some([start, size]);
    }

    /// The frame that saves the thread's state, with the mask that the handler's return restores.
    pub fn frame(&self, context: &Context, delivery: &Delivery, action: Action, old_mask: u64) -> Frame {
        let cpu = &context.cpu;
        let mut words = vec![0; EXTENDED_AT];
        words.push(context.extended().len() as u64);
        words.extend(context.extended());
        let stack @ [start, in_use, size] = self.alternate_stack(context);
        let switches = action.has(SA_ONSTACK) && in_use == 0;
        let top = if switches { start.wrapping_add(size) } else { cpu.gpr[RSP].wrapping_sub(RED_ZONE) };
        let address = (top.wrapping_sub(8 * words.len() as u64) & !15).wrapping_sub(8);

        words[0] = action.restorer;
        words[STACK_AT..REGISTERS_AT].copy_from_slice(&stack);
        words[REGISTERS_AT..RIP_AT].copy_from_slice(&CONTEXT_ORDER.map(|register| cpu.gpr[register]));
        (words[RIP_AT], words[FLAGS_AT], words[MXCSR_AT]) = (cpu.rip, cpu.rflags, cpu.mxcsr.into());
        words[ERROR_AT..ERROR_AT + 2].copy_from_slice(&delivery.detail);
        words[FLOAT_POINTER_AT] = address.wrapping_add(8 * FLOAT_AT as u64);
        words[MASK_AT] = old_mask;
        words[INFO_AT..FLOAT_AT].copy_from_slice(&delivery.info);
        for (index, bytes) in cpu.ymm.as_flattened().as_chunks().0.iter().enumerate() {
            words[vector_word(index)] = u64::from_le_bytes(*bytes);
        }
        Frame { address, words }
    }

    /// With the frame written: goes to the handler.
    pub fn start_handler(&mut self, context: &mut Context, frame: &Frame, signal: i32, action: Action) {
        self.blocked |= (action.mask | if action.has(SA_NODEFER) { 0 } else { bit(signal) }) & !UNBLOCKABLE;
        context.set_extended(&[]);
        let (cpu, address) = (&mut context.cpu, frame.address);
        (cpu.gpr[RDI], cpu.gpr[RSI], cpu.gpr[RDX]) = (signal as u64, address + 8 * INFO_AT as u64, address + 8);
        (cpu.gpr[RAX], cpu.gpr[RSP], cpu.rip, cpu.mxcsr) = (0, address, action.handler, INITIAL_MXCSR);
        cpu.rflags &= !DIRECTION_FLAG;
    }

    /// `sigreturn`: takes the state from the frame, which the handler may have changed.
    pub fn end_handler<E>(&mut self, context: &mut Context, word: impl Fn(u64) -> Result<u64, E>) -> Result<(), E> {
        let address = context.cpu.gpr[RSP].wrapping_sub(8);
        let word = |index: usize| word(address.wrapping_add(8 * index as u64));
        let length = EXTENDED_AT + 1 + (word(EXTENDED_AT)? as usize).min(context.extended().len());
        let words = (0..length).map(word).collect::<Result<Vec<_>, E>>()?;
        context.set_extended(&words[EXTENDED_AT + 1..]);
        let cpu = &mut context.cpu;
        for (register, value) in CONTEXT_ORDER.into_iter().zip(&words[REGISTERS_AT..]) {
            cpu.gpr[register] = *value;
        }
        for (index, bytes) in cpu.ymm.as_flattened_mut().as_chunks_mut().0.iter_mut().enumerate() {
            *bytes = words[vector_word(index)].to_le_bytes();
        }
        (cpu.rip, cpu.rflags, cpu.mxcsr) = (words[RIP_AT], words[FLAGS_AT], words[MXCSR_AT] as u32);
        self.blocked = words[MASK_AT] & !UNBLOCKABLE;
        Ok(())
    }
}

/// Where a frame keeps each of the 64 words of the YMM registers.
fn vector_word(index: usize) -> usize {
    (if index % 4 < 2 { XMM_AT } else { UPPER_HALVES_AT }) + index / 4 * 2 + index % 2
}
