//! Signals: actions, masks, and the frames that handlers run on.

use std::rc::Rc;

use libc::*;
use probity_model::gpr::{RAX, RDI, RDX, RSI, RSP};
use probity_model::{Crash, DefectKind, GuestAddress, Outcome};

use super::identity::{PROCESS_ID, USER_ID};
use super::{Answer, Effect, Sealed, Stop, errno};
use crate::context::{Fault, Registers};
use crate::memory::BadAccess;

const UNBLOCKABLE: u64 = bit(SIGKILL) | bit(SIGSTOP);
const IGNORED_BY_DEFAULT: u64 = bit(SIGCHLD) | bit(SIGCONT) | bit(SIGURG) | bit(SIGWINCH);
const RED_ZONE: u64 = 128;
const DIRECTION_FLAG: u64 = 0x400;
/// Handlers that are left by `longjmp` never return, so only the latest frames are remembered.
const MOST_FRAMES: usize = 64;

/// The encoding numbers of the registers, in the order of `mcontext_t`.
const CONTEXT_ORDER: [usize; 16] = [8, 9, 10, 11, 12, 13, 14, 15, 7, 6, 5, 3, 2, 0, 1, 4];
// Words of the kernel's `rt_sigframe`: the return address, a `ucontext_t`, a `siginfo_t`, and an FXSAVE area.
const STACK_AT: usize = 3;
const REGISTERS_AT: usize = 6;
const RIP_AT: usize = REGISTERS_AT + REG_RIP as usize;
const FLAGS_AT: usize = REGISTERS_AT + REG_EFL as usize;
const FLOAT_POINTER_AT: usize = REGISTERS_AT + 23;
const MASK_AT: usize = 38;
const INFO_AT: usize = 39;
const FLOAT_AT: usize = 55;
const FRAME_WORDS: usize = FLOAT_AT + 64;

const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

#[derive(Clone, Copy, Default)]
struct Action {
    handler: u64,
    flags: u64,
    restorer: u64,
    mask: u64,
}

/// A handler that has not returned.
#[derive(Clone)]
struct Frame {
    address: u64,
    restorer: u64,
    interrupted: Rc<Registers>,
    /// The fault that it handles.
    crash: Option<Crash>,
}

#[derive(Clone)]
pub struct Signals {
    actions: Rc<[Action; 64]>,
    frames: Vec<Frame>,
    /// When it is due, and its interval.
    pub alarm: Option<(u64, u64)>,
}

impl Default for Signals {
    fn default() -> Self {
        Self { actions: Rc::new([Action::default(); 64]), frames: Vec::new(), alarm: None }
    }
}

fn checked(signal: i32) -> Answer<usize> {
    if (1..=64).contains(&signal) { Ok(signal as usize - 1) } else { errno(EINVAL) }
}

impl Sealed {
    fn action(&self, signal: i32) -> Action {
        self.state.signals.actions[signal as usize - 1]
    }

    /// Whether the signal does anything at all.
    pub(super) fn heeds(&self, signal: i32) -> bool {
        match self.action(signal).handler as usize {
            SIG_DFL => IGNORED_BY_DEFAULT & bit(signal) == 0,
            handler => handler != SIG_IGN,
        }
    }

    pub(super) fn set_action(&mut self, signal: i32, new: u64, old: u64) -> Answer {
        let index = checked(signal)?;
        let Action { handler, flags, restorer, mask } = self.action(signal);
        if new != 0 {
            if bit(signal) & UNBLOCKABLE != 0 {
                return errno(EINVAL);
            }
            let [handler, flags, restorer, mask] = self.memory.words(new)?;
            Rc::make_mut(&mut self.state.signals.actions)[index] = Action { handler, flags, restorer, mask };
        }
        self.offer(old, &[handler, flags, restorer, mask])
    }

    pub(super) fn set_mask(&mut self, how: i32, new: u64, old: u64) -> Answer {
        let before = self.state.threads.current().blocked;
        if new != 0 {
            let [set] = self.memory.words(new)?;
            let blocked = match how {
                SIG_BLOCK => before | set,
                SIG_UNBLOCK => before & !set,
                SIG_SETMASK => set,
                _ => return errno(EINVAL),
            };
            self.state.threads.current_mut().blocked = blocked & !UNBLOCKABLE;
        }
        self.offer(old, &[before])
    }

    pub(super) fn suspend(&mut self, mask: u64) -> Answer {
        let before = self.state.threads.current().blocked;
        self.set_mask(SIG_SETMASK, mask, 0)?;
        self.state.threads.current_mut().suspended_mask = Some(before);
        self.wait(None, -EINTR)
    }

    pub(super) fn await_signal(&mut self, set: u64, timeout: Option<u64>) -> Answer {
        let [set] = self.memory.words(set)?;
        let thread = self.state.threads.current_mut();
        match thread.pending & set {
            0 if timeout.is_some() => self.wait(timeout, -EAGAIN),
            0 => Err(Stop::Retry),
            ready => {
                thread.pending &= !(1 << ready.trailing_zeros());
                Ok(u64::from(ready.trailing_zeros()) + 1)
            }
        }
    }

    fn describe_alternate_stack(&self) -> [u64; 3] {
        match self.state.threads.current().alternate_stack {
            Some([start, size]) => [start, u64::from(self.context.cpu.gpr[RSP].wrapping_sub(start) < size), size],
            None => [0, SS_DISABLE as u64, 0],
        }
    }

    pub(super) fn set_alternate_stack(&mut self, new: u64, old: u64) -> Answer {
        let before = self.describe_alternate_stack();
        if new != 0 {
            let [start, flags, size] = self.memory.words(new)?;
            self.state.threads.current_mut().alternate_stack =
                (flags as i32 & SS_DISABLE == 0).then_some([start, size]);
        }
        self.offer(old, &before)
    }

    /// The program is the only process that it can reach.
    pub(super) fn signal_process(&mut self, process: i32, signal: i32) -> Answer {
        if process != 0 && u64::from(process.unsigned_abs()) != PROCESS_ID {
            return errno(ESRCH);
        } else if signal != 0 {
            checked(signal)?;
            self.raise_for_process(signal);
        }
        Ok(0)
    }

    pub(super) fn raise_for_process(&mut self, signal: i32) {
        let threads = &self.state.threads;
        let willing = threads.all.iter().find(|thread| thread.blocked & bit(signal) == 0);
        self.signal_thread(willing.unwrap_or(threads.current()).id, signal).ok();
    }

    pub(super) fn signal_thread(&mut self, id: u64, signal: i32) -> Answer {
        let heeded = signal != 0 && checked(signal).map(|_| self.heeds(signal))?;
        let thread = self.state.threads.all.iter_mut().find(|thread| thread.id == id as u32 as u64);
        let Some(thread) = thread else { return errno(ESRCH) };
        if signal != 0 && thread.blocked & bit(signal) != 0 {
            thread.pending |= bit(signal);
        } else if heeded {
            thread.pending |= bit(signal);
            thread.wake(-EINTR);
        }
        Ok(0)
    }

    pub(super) fn is_interrupted(&self) -> bool {
        let thread = self.state.threads.current();
        thread.pending & !thread.blocked != 0
    }

    pub(super) fn deliver_signals(&mut self) -> Result<(), Outcome> {
        while self.is_interrupted() {
            let thread = self.state.threads.current_mut();
            let signal = (thread.pending & !thread.blocked).trailing_zeros() as i32 + 1;
            thread.pending &= !bit(signal);
            if self.heeds(signal) {
                let at = GuestAddress(self.context.cpu.rip);
                let kind = match signal {
                    SIGABRT | SIGILL | SIGTRAP | SIGFPE => Some(DefectKind::Abort),
                    SIGSEGV | SIGBUS => Some(DefectKind::InvalidAccess),
                    _ => None,
                };
                if !self.start_handler(signal, [SI_TKILL as u32 as u64, PROCESS_ID | USER_ID << 32], None) {
                    return Err(kind.map_or(Outcome::Signalled(signal), |kind| self.die(Crash { kind, signal, at })));
                }
            }
        }
        Ok(())
    }

    /// Starts the program's handler for a fault at `rip`, or ends the run.
    pub fn fault(&mut self, fault: Fault) -> Result<(), Outcome> {
        let crash = Crash { kind: self.classify(&fault), signal: fault.signal, at: GuestAddress(fault.at) };
        let blocked = self.state.threads.current().blocked & bit(fault.signal) != 0;
        let handled = !blocked && self.start_handler(fault.signal, [fault.code as u64, fault.address], Some(crash));
        if handled { Ok(()) } else { Err(self.die(crash)) }
    }

    /// Many handlers only report a fault and abort. The defect is then the fault, at the fault's place.
    fn die(&mut self, crash: Crash) -> Outcome {
        let rsp = self.context.cpu.gpr[RSP];
        let is_running = |frame: &&Frame| {
            frame.address.wrapping_sub(rsp) < 1 << 20 && self.memory.words(frame.address) == Ok([frame.restorer])
        };
        let handled = self.state.signals.frames.iter().filter(is_running).find_map(|frame| Some((frame.crash?, frame)));
        let Some((first, frame)) = handled else { return Outcome::Crash(crash) };
        self.context.load(&frame.interrupted);
        Outcome::Crash(Crash { signal: crash.signal, ..first })
    }

    /// False if there is no handler, or no stack for it.
    fn start_handler(&mut self, signal: i32, info: [u64; 2], crash: Option<Crash>) -> bool {
        let action = self.action(signal);
        !matches!(action.handler as usize, SIG_DFL | SIG_IGN) && self.push_frame(signal, action, info, crash).is_ok()
    }

    fn push_frame(
        &mut self,
        signal: i32,
        action: Action,
        info: [u64; 2],
        crash: Option<Crash>,
    ) -> Result<(), BadAccess> {
        let has = |flag: i32| action.flags as i32 & flag != 0;
        let stack @ [start, in_use, size] = self.describe_alternate_stack();
        let cpu = &self.context.cpu;
        let top =
            if has(SA_ONSTACK) && in_use == 0 { start.wrapping_add(size) } else { cpu.gpr[RSP].wrapping_sub(RED_ZONE) };
        let address = (top.wrapping_sub(8 * FRAME_WORDS as u64) & !15).wrapping_sub(8);
        let word_address = |index: usize| address.wrapping_add(8 * index as u64);
        let thread = self.state.threads.current_mut();

        let mut words = [0; FRAME_WORDS];
        words[0] = action.restorer;
        words[STACK_AT..REGISTERS_AT].copy_from_slice(&stack);
        words[REGISTERS_AT..RIP_AT].copy_from_slice(&CONTEXT_ORDER.map(|register| cpu.gpr[register]));
        (words[RIP_AT], words[FLAGS_AT]) = (cpu.rip, cpu.rflags);
        words[FLOAT_POINTER_AT] = word_address(FLOAT_AT);
        words[MASK_AT] = thread.suspended_mask.take().unwrap_or(thread.blocked);
        words[INFO_AT..INFO_AT + 3].copy_from_slice(&[signal as u64, info[0], info[1]]);
        thread.blocked |= action.mask & !UNBLOCKABLE | if has(SA_NODEFER) { 0 } else { bit(signal) };
        self.put_words(address, &words)?;

        let signals = &mut self.state.signals;
        if has(SA_RESETHAND) {
            Rc::make_mut(&mut signals.actions)[signal as usize - 1] = Action::default();
        }
        signals.frames.retain(|frame| frame.address != address);
        signals.frames.drain(..signals.frames.len().saturating_sub(MOST_FRAMES));
        signals.frames.push(Frame {
            address,
            restorer: action.restorer,
            interrupted: Rc::new(self.context.save()),
            crash,
        });
        let cpu = &mut self.context.cpu;
        (cpu.gpr[RDI], cpu.gpr[RSI], cpu.gpr[RDX]) = (signal as u64, word_address(INFO_AT), word_address(1));
        (cpu.gpr[RAX], cpu.gpr[RSP], cpu.rip) = (0, address, action.handler);
        cpu.rflags &= !DIRECTION_FLAG;
        self.record(Effect::RegistersReplaced);
        Ok(())
    }

    /// General registers come from the frame, which the handler may have changed; the others are as they were.
    pub(super) fn return_from_handler(&mut self) -> Answer {
        let address = self.context.cpu.gpr[RSP].wrapping_sub(8);
        let words: [u64; INFO_AT] = self.memory.words(address)?;
        let frames = &mut self.state.signals.frames;
        if let Some(index) = frames.iter().rposition(|frame| frame.address == address) {
            self.context.load(&frames.remove(index).interrupted);
        }
        let cpu = &mut self.context.cpu;
        for (register, value) in CONTEXT_ORDER.into_iter().zip(&words[REGISTERS_AT..]) {
            cpu.gpr[register] = *value;
        }
        (cpu.rip, cpu.rflags) = (words[RIP_AT], words[FLAGS_AT]);
        self.state.threads.current_mut().blocked = words[MASK_AT] & !UNBLOCKABLE;
        self.record(Effect::RegistersReplaced);
        Err(Stop::Switched)
    }
}
