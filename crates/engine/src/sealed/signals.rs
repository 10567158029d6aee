//! Signals. The program can only get them from itself.

use std::rc::Rc;

use libc::*;
use probity_model::{Crash, Outcome};

use super::identity::USER_ID;
use super::{Answer, Effect, Sealed, Stop, errno};
use crate::context::Fault;
use crate::crash::{self, Handlers, Scene};
use crate::layout::STACK;
use crate::signals::{Action, Delivery, UNBLOCKABLE, bit};

/// Where a signal comes from, which its `si_code` tells.
#[derive(Clone, Copy)]
pub enum Sender {
    /// Linux reports `SIGPIPE` in this way too.
    Kill,
    ThreadKill,
    Kernel,
}

/// Signals that wait to be taken: a set for each [`Sender`].
#[derive(Clone, Copy, Default)]
pub struct Pending([u64; 3]);

impl Pending {
    fn all(self) -> u64 {
        self.0.into_iter().fold(0, |all, set| all | set)
    }

    /// One that is already waiting keeps its first sender.
    fn add(&mut self, signal: i32, sender: Sender) {
        self.0[sender as usize] |= bit(signal) & !self.all();
    }

    fn take(&mut self, signal: i32) -> Option<Sender> {
        let senders = [Sender::Kill, Sender::ThreadKill, Sender::Kernel];
        let sender = senders.into_iter().find(|&sender| self.0[sender as usize] & bit(signal) != 0)?;
        self.0[sender as usize] &= !bit(signal);
        Some(sender)
    }
}

#[derive(Clone)]
pub struct Signals {
    actions: Rc<[Action; 64]>,
    handlers: Handlers,
    /// Sent to the process while every thread blocked them. Any thread may take them.
    pending: Pending,
    /// When it is due, and its interval.
    pub alarm: Option<(u64, u64)>,
}

impl Default for Signals {
    fn default() -> Self {
        Self {
            actions: Rc::new([Action::default(); 64]),
            handlers: Handlers::default(),
            pending: Pending::default(),
            alarm: None,
        }
    }
}

fn checked(signal: i32) -> Answer<usize> {
    if (1..=64).contains(&signal) { Ok(signal as usize - 1) } else { errno(EINVAL) }
}

fn lowest(set: u64) -> Option<i32> {
    (set != 0).then(|| set.trailing_zeros() as i32 + 1)
}

impl Sealed {
    fn action(&self, signal: i32) -> Action {
        self.state.signals.actions[signal as usize - 1]
    }

    /// Whether the signal does anything at all.
    pub(super) fn heeds(&self, signal: i32) -> bool {
        self.action(signal).heeds(signal)
    }

    pub(super) fn set_action(&mut self, signal: i32, new: u64, old: u64) -> Answer {
        let index = checked(signal)?;
        let before = self.action(signal).words();
        if new != 0 {
            if bit(signal) & UNBLOCKABLE != 0 {
                return errno(EINVAL);
            }
            Rc::make_mut(&mut self.state.signals.actions)[index] = Action::from_words(self.memory.words(new)?);
        }
        self.offer(old, &before)
    }

    pub(super) fn set_mask(&mut self, how: i32, new: u64, old: u64) -> Answer {
        let before = self.state.threads.current().signals.blocked;
        if new != 0 {
            let [set] = self.memory.words(new)?;
            let signals = &mut self.state.threads.current_mut().signals;
            signals.blocked = signals.changed_mask(how, set).ok_or(Stop::Errno(EINVAL))?;
        }
        self.offer(old, &[before])
    }

    /// Puts the mask at the address, if there is one, in place for the rest of a call.
    pub(super) fn suspend_mask(&mut self, mask: u64) -> Answer<()> {
        if mask != 0 {
            let before = self.state.threads.current().signals.blocked;
            self.set_mask(SIG_SETMASK, mask, 0)?;
            self.state.threads.current_mut().suspended_mask.get_or_insert(before);
        }
        Ok(())
    }

    pub(super) fn restore_mask(&mut self) {
        let thread = self.state.threads.current_mut();
        thread.signals.blocked = thread.suspended_mask.take().unwrap_or(thread.signals.blocked);
    }

    pub(super) fn suspend(&mut self, mask: u64) -> Answer {
        self.suspend_mask(mask)?;
        self.wait(None, -EINTR)
    }

    pub(super) fn await_signal(&mut self, set: u64, info: u64, timeout: Option<u64>) -> Answer {
        let [set] = self.memory.words(set)?;
        let Some(signal) = lowest(self.pending_signals() & set) else {
            self.state.threads.current_mut().call.awaited = set;
            self.retry_within(timeout)?;
            return self.wait(Some(0), -EAGAIN);
        };
        let delivery = self.take_pending(signal);
        self.offer(info, &delivery.info).map(|_| signal as u64)
    }

    pub(super) fn set_alternate_stack(&mut self, new: u64, old: u64) -> Answer {
        let signals = &mut self.state.threads.current_mut().signals;
        let before = signals.alternate_stack(&self.context);
        if new != 0 {
            signals.set_alternate_stack(self.memory.words(new)?);
        }
        self.offer(old, &before)
    }

    /// The program is the only process that it can reach.
    pub(super) fn signal_process(&mut self, process: i32, signal: i32) -> Answer {
        if process != 0 && u64::from(process.unsigned_abs()) != self.surroundings.process_id {
            return errno(ESRCH);
        } else if signal != 0 {
            checked(signal)?;
            self.raise_for_process(signal, Sender::Kill);
        }
        Ok(0)
    }

    pub(super) fn raise_for_process(&mut self, signal: i32, sender: Sender) {
        let threads = &self.state.threads;
        let willing = threads.all.iter().find(|thread| thread.signals.blocked & bit(signal) == 0);
        let waiting = threads.all.iter().find(|thread| thread.awaits(signal));
        match waiting.or(willing) {
            Some(thread) => _ = self.signal_thread(thread.id, signal, sender),
            None => self.state.signals.pending.add(signal, sender),
        }
    }

    pub(super) fn signal_thread(&mut self, id: u64, signal: i32, sender: Sender) -> Answer {
        let heeded = signal != 0 && checked(signal).map(|_| self.heeds(signal))?;
        let thread = self.state.threads.all.iter_mut().find(|thread| thread.id == id as u32 as u64);
        let Some(thread) = thread else { return errno(ESRCH) };
        if signal != 0 && thread.signals.blocked & bit(signal) != 0 {
            thread.pending.add(signal, sender);
            thread.nudge();
        } else if heeded {
            thread.pending.add(signal, sender);
            let remainder = thread.remainder();
            thread.wake(-EINTR);
            if let Some((address, deadline)) = remainder {
                self.put_time_left(address, deadline, 1).ok();
            }
        }
        Ok(0)
    }

    fn next_signal(&self) -> Option<i32> {
        lowest(self.pending_signals() & !self.state.threads.current().signals.blocked)
    }

    /// Those for this thread, and those for any.
    pub(super) fn pending_signals(&self) -> u64 {
        self.state.threads.current().pending.all() | self.state.signals.pending.all()
    }

    fn take_pending(&mut self, signal: i32) -> Delivery {
        let own = self.state.threads.current_mut().pending.take(signal);
        let ids = self.surroundings.process_id | USER_ID << 32;
        match own.or_else(|| self.state.signals.pending.take(signal)) {
            Some(Sender::Kill) => Delivery::new(signal, SI_USER, ids),
            Some(Sender::ThreadKill) => Delivery::new(signal, SI_TKILL, ids),
            Some(Sender::Kernel) | None => Delivery::new(signal, SI_KERNEL, 0),
        }
    }

    pub(super) fn is_interrupted(&self) -> bool {
        self.next_signal().is_some()
    }

    /// Whether this blocked call is made again after the next signal's handler. Only a read ever is.
    pub(super) fn restarts(&self, call: i64) -> bool {
        [SYS_read, SYS_readv, SYS_preadv2, SYS_sendfile].contains(&call)
            && self.next_signal().is_some_and(|signal| self.action(signal).has(SA_RESTART))
    }

    pub(super) fn deliver_signals(&mut self) -> Result<(), Outcome> {
        // A blocked call has one more try first, in which it ends or finds that it is interrupted.
        if self.state.threads.current().call.at == Some(self.context.cpu.rip) {
            return Ok(());
        }
        while let Some(signal) = self.next_signal() {
            let delivery = self.take_pending(signal);
            if self.heeds(signal) && !self.start_handler(&delivery, None) {
                let crash = crash::of_raised(signal, self.context.cpu.rip);
                return Err(crash.map_or(Outcome::Signalled(signal), |crash| self.die(crash)));
            }
        }
        // The signal that ended a wait may have had no handler.
        self.restore_mask();
        Ok(())
    }

    /// Starts the program's handler for a fault at `rip`, or ends the run.
    pub fn fault(&mut self, fault: Fault) -> Result<(), Outcome> {
        let crash = Scene { guest: self, regions: self.memory.regions(), stack: STACK.start }.crash(&fault);
        let blocked = self.state.threads.current().signals.blocked & bit(fault.signal) != 0;
        let handled = !blocked && self.start_handler(&Delivery::of_fault(&fault), Some(crash));
        if handled { Ok(()) } else { Err(self.die(crash)) }
    }

    fn die(&mut self, crash: Crash) -> Outcome {
        let word = |address| self.memory.words(address).ok().map(|[word]| word);
        Outcome::Crash(self.state.signals.handlers.blame(crash, &mut self.context, word))
    }

    /// False if there is no handler, or no stack for it.
    fn start_handler(&mut self, delivery: &Delivery, crash: Option<Crash>) -> bool {
        let (signal, action) = (delivery.signal(), self.action(delivery.signal()));
        let thread = self.state.threads.current_mut();
        let old_mask = thread.suspended_mask.take().unwrap_or(thread.signals.blocked);
        let frame = thread.signals.frame(&self.context, delivery, action, old_mask);
        if !action.has_handler() || self.put_words(frame.address, &frame.words).is_err() {
            return false;
        }
        let Signals { actions, handlers, .. } = &mut self.state.signals;
        if action.has(SA_RESETHAND) {
            Rc::make_mut(actions)[signal as usize - 1] = Action::default();
        }
        if let Some(crash) = crash {
            handlers.start(frame.address, action.restorer, &self.context, crash);
        }
        self.state.threads.current_mut().signals.start_handler(&mut self.context, &frame, signal, action);
        self.record(Effect::RegistersReplaced);
        true
    }

    pub(super) fn return_from_handler(&mut self) -> Answer {
        self.state.signals.handlers.end(&self.context);
        let word = |address| self.memory.words(address).map(|[word]| word);
        self.state.threads.current_mut().signals.end_handler(&mut self.context, word)?;
        self.record(Effect::RegistersReplaced);
        Err(Stop::Switched)
    }
}
