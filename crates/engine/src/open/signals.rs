//! Real signals, delivered to the program's handlers.
//!
//! The kernel has the program's mask and knows what it ignores. Every other signal comes to the host's handler
//! first: also one that kills, so that the tool can write its results.

use libc::*;
use probity_model::Crash;

use super::halting::Activity;
use super::process::lock;
use super::thread::Thread;
use super::{Answer, Stop, pass};
use crate::catch::{self, FAULT_SET};
use crate::context::Fault;
use crate::crash;
use crate::host;
use crate::signals::{Action, Delivery, IGNORED_BY_DEFAULT, UNBLOCKABLE, bit};
use crate::tool::Ending;
use crate::unchecked::Unchecked;

const STOPPING: u64 = bit(SIGTSTP) | bit(SIGTTIN) | bit(SIGTTOU);
const SET_SIZE: u64 = 8;

/// Gives the kernel the action that stands for the program's.
pub fn install(signal: i32, action: Action) {
    let flags = action.flags & (SA_RESTART | SA_NOCLDSTOP | SA_NOCLDWAIT) as u64;
    let kills = action.handler as usize == SIG_DFL && (IGNORED_BY_DEFAULT | STOPPING) & bit(signal) == 0;
    let caught = action.has_handler() || kills || FAULT_SET & bit(signal) != 0;
    let plain = Action { handler: action.handler, flags, ..Action::default() };
    host::swap_action(signal, Some(&if caught { catch::action(flags) } else { plain }));
}

/// Fails if a signal waits. All others must then stay blocked until it is delivered.
pub fn set_real_mask(mask: u64) -> Answer {
    pass(SYS_rt_sigprocmask, [SIG_SETMASK as u64, &raw const mask as u64, 0, SET_SIZE, 0, 0])
}

impl Thread {
    pub(super) fn apply_mask(&self) {
        set_real_mask(self.signals.blocked & !FAULT_SET).ok();
    }

    pub(super) fn set_action(&mut self, [signal, new, old, size, ..]: [u64; 6]) -> Answer {
        let signal = signal as i32;
        if size != SET_SIZE || !(1..=64).contains(&signal) || new != 0 && UNBLOCKABLE & bit(signal) != 0 {
            return Err(Stop::Errno(EINVAL));
        }
        let action = &mut lock(&self.actions)[signal as usize - 1];
        let before = action.words();
        if new != 0 {
            *action = Action::from_words(Unchecked.words(new)?);
            install(signal, *action);
        }
        offer(old, &before)
    }

    pub(super) fn set_mask(&mut self, [how, new, old, size, ..]: [u64; 6]) -> Answer {
        let before = self.signals.blocked;
        if size != SET_SIZE {
            return Err(Stop::Errno(EINVAL));
        } else if new != 0 {
            let mask = self.signals.changed_mask(how as i32, Unchecked.load(new, 8)?).ok_or(Stop::Errno(EINVAL))?;
            set_real_mask(mask & !FAULT_SET)?;
            self.signals.blocked = mask;
        }
        offer(old, &[before])
    }

    pub(super) fn set_alternate_stack(&mut self, new: u64, old: u64) -> Answer {
        let before @ [_, state, _] = self.signals.alternate_stack(&self.context);
        if new != 0 {
            match Unchecked.words(new)? {
                _ if state == SS_ONSTACK as u64 => return Err(Stop::Errno(EPERM)),
                [_, flags, size] if flags as i32 & SS_DISABLE == 0 && size < MINSIGSTKSZ as u64 => {
                    return Err(Stop::Errno(ENOMEM));
                }
                stack => self.signals.set_alternate_stack(stack),
            }
        }
        offer(old, &before)
    }

    pub(super) fn deliver_waiting_signal(&mut self) {
        while self.context.has_signal() {
            let delivery = Delivery { info: self.context.signal_info, detail: [0; 2] };
            self.context.signal_waits.store(0, std::sync::atomic::Ordering::Release);
            if delivery.signal() == catch::NO_SIGNAL { self.apply_mask() } else { self.deliver(&delivery, None) }
        }
    }

    pub(super) fn fault(&mut self, fault: Fault) {
        let crash = self.engine().classify(&mut self.context, self.id, &fault);
        self.deliver(&Delivery::of_fault(&fault), Some(crash));
    }

    fn deliver(&mut self, delivery: &Delivery, fault: Option<Crash>) {
        let (signal, is_fault) = (delivery.signal(), fault.is_some());
        let action = self.take_action(signal);
        if action.has_handler() && !(is_fault && self.signals.blocked & bit(signal) != 0) {
            self.tell(&mut self.engine(), |tool, guest| tool.signalled(signal, guest));
            let frame = self.signals.frame(&self.context, delivery, action, self.signals.blocked);
            match Unchecked.put_words(frame.address, &frame.words) {
                Ok(()) => {
                    if let Some(crash) = fault {
                        self.handlers.start(frame.address, action.restorer, &self.context, crash);
                    }
                    self.signals.start_handler(&mut self.context, &frame, signal, action);
                }
                Err(_) if signal == SIGSEGV => self.die(delivery, fault),
                Err(_) => self.fault(Fault::of_instruction(SIGSEGV, SI_KERNEL, self.context.cpu.rip)),
            }
        } else if is_fault || action.heeds(signal) && STOPPING & bit(signal) == 0 {
            self.die(delivery, fault);
        }
        self.apply_mask();
    }

    /// A signal from another process is no crash of this one.
    fn die(&mut self, delivery: &Delivery, fault: Option<Crash>) -> ! {
        let is_own = delivery.sender() == std::process::id();
        let raised = crash::of_raised(delivery.signal(), self.context.cpu.rip).filter(|_| is_own);
        if let Some(crash) = fault.or(raised).filter(|_| !self.is_borrower) {
            let last = self.context.save();
            let crash = self.handlers.blame(crash, &mut self.context, |address| Unchecked.load(address, 8).ok());
            let mut engine = self.halt_others();
            self.tell(&mut engine, |tool, guest| tool.crashed(crash, guest));
            self.context.load(&last);
        }
        self.end_process(Ending::Signal(delivery.signal()))
    }

    fn take_action(&self, signal: i32) -> Action {
        let slot = &mut lock(&self.actions)[signal as usize - 1];
        let action = *slot;
        if action.has_handler() && action.has(SA_RESETHAND) {
            slot.handler = SIG_DFL as u64;
            install(signal, *slot);
        }
        action
    }

    pub(super) fn return_from_handler(&mut self) -> Answer {
        // The signal that waits came under the handler's mask, so it is delivered under that.
        set_real_mask(!FAULT_SET)?;
        if self.context.has_signal() {
            return Err(Stop::NotStarted);
        }
        self.handlers.end(&self.context);
        if self.signals.end_handler(&mut self.context, |address| Unchecked.load(address, 8)).is_err() {
            self.end_process(Ending::Signal(SIGSEGV));
        }
        self.apply_mask();
        Err(Stop::Switched)
    }

    pub(super) fn end_process(&mut self, ending: Ending) -> ! {
        let mut engine = (!self.is_borrower).then(|| self.halt_others());
        if let Some(engine) = &mut engine {
            self.tell(engine, |tool, guest| tool.end(ending, guest));
        }
        // The engine stays held, unless the child of a `vfork` will go on with it.
        let _engine = engine.filter(|engine| !engine.has_thread(Activity::Lending));
        let status = match ending {
            Ending::Signal(signal) => {
                host::raise_by_default(signal);
                128 + signal
            }
            Ending::Exit(status) => status.into(),
            Ending::Exec => 0,
        };
        // SAFETY: ending the process breaks no invariant.
        unsafe { _exit(status) }
    }
}

fn offer(address: u64, words: &[u64]) -> Answer {
    if address != 0 {
        Unchecked.put_words(address, words)?;
    }
    Ok(0)
}
