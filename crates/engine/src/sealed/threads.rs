//! Threads. They take turns on the one host thread, at blocking calls and when a slice of fuel ends, so the
//! schedule is the same in every run.

use libc::*;
use probity_model::Outcome;
use probity_model::gpr::{RAX, RSP};

use super::signals::Pending;
use super::{Answer, Effect, Sealed, Stop, errno};
use crate::context::Registers;
use crate::signals::{ThreadSignals, bit};

const MOST_THREADS: usize = 512;
/// The time that a slice of fuel stands for.
const SLICE_TAKES: u64 = 100_000;
/// Sleeping costs one unit of fuel for so many nanoseconds, so that a program that only sleeps is a hang too.
const SLEEP_PER_FUEL: u64 = 1_000_000;

#[derive(Clone, Copy, Default)]
struct Wait {
    /// The address, and the bits of which a waker must have one.
    futex: Option<(u64, u32)>,
    deadline: Option<u64>,
    /// The call's result at the deadline. A call with none is made again when the wait ends.
    on_timeout: Option<i32>,
    /// Where a sleep that is interrupted puts the time left, or 0.
    remainder: u64,
}

/// What a call that would block keeps from one try to the next.
#[derive(Clone, Copy, Default)]
pub struct BlockedCall {
    /// The address of its instruction.
    pub at: Option<u64>,
    /// The signals that it waits for.
    pub awaited: u64,
    pub deadline: Option<u64>,
}

#[derive(Clone, Default)]
pub struct Thread {
    pub id: u64,
    pub signals: ThreadSignals,
    pub pending: Pending,
    /// The mask to go back to after a call that waits under another, or after the handler that ends that call.
    pub suspended_mask: Option<u64>,
    /// `None` while it runs.
    pub registers: Option<Box<Registers>>,
    pub call: BlockedCall,
    wait: Option<Wait>,
    id_address: u64,
}

impl Thread {
    /// Ends its wait, if it waits, with this result of the system call.
    pub fn wake(&mut self, result: i32) {
        if let (Some(Wait { on_timeout: Some(_), .. }), Some(registers)) = (self.wait.take(), &mut self.registers) {
            registers.cpu.gpr[RAX] = result as u64;
        }
    }

    /// Lets it try its blocked call again, if it has one.
    pub fn nudge(&mut self) {
        self.wait.take_if(|wait| wait.on_timeout.is_none());
    }

    /// If it sleeps and wants to know the time left: where that goes, and when the sleep would end.
    pub fn remainder(&self) -> Option<(u64, u64)> {
        let wait = self.wait.filter(|wait| wait.remainder != 0)?;
        Some((wait.remainder, wait.deadline?))
    }

    /// Whether it waits to take this signal, which it blocks.
    pub fn awaits(&self, signal: i32) -> bool {
        self.call.awaited & self.signals.blocked & bit(signal) != 0
    }
}

#[derive(Clone)]
pub struct Threads {
    pub all: Vec<Thread>,
    current: usize,
    last_id: u64,
}

impl Threads {
    pub fn new(id: u64) -> Self {
        Self { all: vec![Thread { id, ..Thread::default() }], current: 0, last_id: id }
    }

    pub fn current(&self) -> &Thread {
        &self.all[self.current]
    }

    pub fn current_mut(&mut self) -> &mut Thread {
        &mut self.all[self.current]
    }

    fn waiters(&mut self, address: u64, bits: u32, most: u32) -> impl Iterator<Item = &mut Thread> {
        let waits = move |wait: Wait| wait.futex.is_some_and(|futex| futex.0 == address && futex.1 & bits != 0);
        self.all.iter_mut().filter(move |thread| thread.wait.is_some_and(waits)).take(most as usize)
    }

    fn wake(&mut self, address: u64, bits: u32, most: u32) -> u64 {
        self.waiters(address, bits, most).map(|thread| thread.wake(0)).count() as u64
    }
}

impl Sealed {
    /// Lets time pass, and gives the next thread its turn.
    pub fn end_slice(&mut self) -> Result<(), Outcome> {
        self.state.now = self.state.now.saturating_add(SLICE_TAKES);
        if self.state.threads.all.len() > 1 {
            self.park();
            self.run_next()?;
        }
        self.ring_alarm();
        self.deliver_signals()
    }

    /// The same, with the time of so many slices.
    pub fn end_slices(&mut self, slices: u64) -> Result<(), Outcome> {
        self.state.now = self.state.now.saturating_add((slices - 1) * SLICE_TAKES);
        self.end_slice()
    }

    /// Gives the next thread after so many its turn, and lets no time pass.
    pub fn preempt(&mut self, skipped: usize) -> Result<(), Outcome> {
        let count = self.thread_count();
        if count > 1 {
            self.park();
            self.state.threads.current = (self.state.threads.current + skipped % (count - 1)) % count;
            self.run_next()?;
        }
        self.deliver_signals()
    }

    pub fn thread_count(&self) -> usize {
        self.state.threads.all.len()
    }

    /// After a hang: whether every thread waits for ever, so that none is running.
    pub fn is_deadlocked(&self) -> bool {
        self.state.threads.current().registers.is_some()
    }

    fn park(&mut self) {
        self.state.threads.current_mut().registers = Some(Box::new(self.context.save()));
    }

    /// With every thread parked: runs the next that can, skipping ahead in time if none can yet.
    fn run_next(&mut self) -> Result<(), Outcome> {
        loop {
            self.ring_alarm();
            let threads = &mut self.state.threads;
            for thread in &mut threads.all {
                if let Some(Wait { deadline: Some(deadline), on_timeout, .. }) = thread.wait
                    && deadline <= self.state.now
                {
                    thread.wake(on_timeout.unwrap_or(0));
                }
            }
            let count = threads.all.len();
            let mut order = (1..=count).map(|step| (threads.current + step) % count);
            if let Some(next) = order.find(|&index| threads.all[index].wait.is_none()) {
                threads.current = next;
                if let Some(registers) = threads.all[next].registers.take() {
                    self.context.load(&registers);
                }
                self.record(Effect::RegistersReplaced);
                return Ok(());
            }
            let threads = &self.state.threads;
            let deadlines = threads.all.iter().filter_map(|thread| thread.wait?.deadline);
            let wakes_any = threads.all.iter().any(|thread| thread.signals.blocked & bit(SIGALRM) == 0);
            let is_awaited = threads.all.iter().any(|thread| thread.awaits(SIGALRM));
            let alarm = self.state.signals.alarm.filter(|_| is_awaited || wakes_any && self.heeds(SIGALRM));
            let soonest = deadlines.chain(alarm.map(|alarm| alarm.0)).min().ok_or(Outcome::Hang)?;
            self.context.fuel -= ((soonest - self.state.now) / SLEEP_PER_FUEL) as i64;
            self.state.now = soonest;
        }
    }

    fn switch(&mut self) -> Answer {
        self.run_next().map_err(Stop::End)?;
        Err(Stop::Switched)
    }

    /// Blocks until a signal comes or the time is over.
    pub(super) fn wait(&mut self, timeout: Option<u64>, on_timeout: i32) -> Answer {
        self.block(timeout, Wait { on_timeout: Some(on_timeout), ..Wait::default() })
    }

    /// Sleeps. If a signal comes first, the time left is written to `remainder`, unless that is 0.
    pub(super) fn sleep_for(&mut self, time: u64, remainder: u64) -> Answer {
        self.block(Some(time), Wait { on_timeout: Some(0), remainder, ..Wait::default() })
    }

    fn await_futex(&mut self, address: u64, bits: u32, timeout: Option<u64>) -> Answer {
        self.block(timeout, Wait { futex: Some((address, bits)), on_timeout: Some(-ETIMEDOUT), ..Wait::default() })
    }

    fn block(&mut self, timeout: Option<u64>, wait: Wait) -> Answer {
        if self.is_interrupted() {
            return errno(EINTR);
        }
        // A thread that yields in a loop must not keep the others' sleep from ending.
        let deadline = timeout.map(|timeout| self.read_clock().saturating_add(timeout));
        self.park();
        let thread = self.state.threads.current_mut();
        (thread.wait, thread.call) = (Some(Wait { deadline, ..wait }), BlockedCall::default());
        self.switch()
    }

    /// For a call that finds nothing ready: has it made again, until the timeout has passed since its first try.
    pub(super) fn retry_within(&mut self, timeout: Option<u64>) -> Answer<()> {
        let Some(timeout) = timeout else { return Err(Stop::Retry) };
        if timeout == 0 {
            return Ok(());
        }
        let now = self.read_clock();
        let deadline = self.state.threads.current_mut().call.deadline.get_or_insert(now.saturating_add(timeout));
        if now < *deadline { Err(Stop::Retry) } else { Ok(()) }
    }

    /// Blocks until the call at `rip` is worth another try.
    pub(super) fn await_retry(&mut self) -> Result<(), Outcome> {
        self.park();
        let thread = self.state.threads.current_mut();
        thread.call.at = Some(self.context.cpu.rip);
        thread.wait = Some(Wait { deadline: thread.call.deadline, ..Wait::default() });
        self.run_next()
    }

    /// Gives a call its result. What it did may be what a blocked call of another thread waits for.
    pub(super) fn finish_call(&mut self, result: u64) {
        self.context.cpu.gpr[RAX] = result;
        self.state.threads.current_mut().call = BlockedCall::default();
        self.state.threads.all.iter_mut().for_each(Thread::nudge);
    }

    pub(super) fn futex(
        &mut self,
        address: u64,
        operation: i32,
        value: u32,
        time: u64,
        other: u64,
        last: u32,
    ) -> Answer {
        let command = operation & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME);
        let bits = if matches!(command, FUTEX_WAIT_BITSET | FUTEX_WAKE_BITSET) { last } else { u32::MAX };
        match command {
            FUTEX_WAIT | FUTEX_WAIT_BITSET if self.memory.int(address)? != value => errno(EAGAIN),
            FUTEX_WAIT => self.await_futex(address, bits, self.duration(time, 1)?),
            FUTEX_WAIT_BITSET => {
                let clock = if operation & FUTEX_CLOCK_REALTIME != 0 { CLOCK_REALTIME } else { CLOCK_MONOTONIC };
                let timeout = self.duration(time, 1)?.map(|time| self.until(clock, time));
                self.await_futex(address, bits, timeout)
            }
            FUTEX_WAKE | FUTEX_WAKE_BITSET => Ok(self.state.threads.wake(address, bits, value)),
            FUTEX_CMP_REQUEUE if self.memory.int(address)? != last => errno(EAGAIN),
            FUTEX_REQUEUE | FUTEX_CMP_REQUEUE => {
                let woken = self.state.threads.wake(address, bits, value);
                let rest = self.state.threads.waiters(address, bits, time as u32).flat_map(|thread| &mut thread.wait);
                Ok(woken + rest.map(|wait| wait.futex = Some((other, bits))).count() as u64)
            }
            _ => {
                self.note(format!("futex operation {command} is not modelled, and failed with ENOSYS"));
                errno(ENOSYS)
            }
        }
    }

    pub(super) fn refuse_process(&mut self) -> Answer {
        self.pass_fence_to_child();
        self.note(
            "the program tries to start a process; fork fails inside the seal, so that code is not explored".into(),
        );
        errno(ENOSYS)
    }

    pub(super) fn clone_from_structure(&mut self, address: u64) -> Answer {
        let [flags, _, child_id, parent_id, _, stack, stack_size, thread_pointer] = self.memory.words(address)?;
        self.clone_thread(flags, stack.wrapping_add(stack_size), [parent_id, child_id], thread_pointer)
    }

    pub(super) fn clone_thread(
        &mut self,
        flags: u64,
        stack: u64,
        [parent_id, child_id]: [u64; 2],
        pointer: u64,
    ) -> Answer {
        let has = |flag: i32| flags & flag as u64 != 0;
        if !has(CLONE_THREAD) {
            return self.refuse_process();
        } else if self.state.threads.all.len() == MOST_THREADS {
            return errno(EAGAIN);
        }
        let id = self.state.threads.last_id + 1;
        let mut registers = Box::new(self.context.save());
        registers.cpu.gpr[RAX] = 0;
        if stack != 0 {
            registers.cpu.gpr[RSP] = stack;
        }
        if has(CLONE_SETTLS) {
            registers.cpu.fs_base = pointer;
        }
        for (flag, address) in [(CLONE_PARENT_SETTID, parent_id), (CLONE_CHILD_SETTID, child_id)] {
            if has(flag) {
                self.put(address, &(id as u32).to_le_bytes())?;
            }
        }
        let threads = &mut self.state.threads;
        let id_address = if has(CLONE_CHILD_CLEARTID) { child_id } else { 0 };
        let signals = threads.current().signals.inherited();
        threads.all.push(Thread { id, signals, id_address, registers: Some(registers), ..Thread::default() });
        threads.last_id = id;
        self.context.fuel -= self.surroundings.thread_start_fuel;
        Ok(id)
    }

    pub(super) fn set_id_address(&mut self, address: u64) -> u64 {
        self.state.threads.current_mut().id_address = address;
        self.state.threads.current().id
    }

    pub(super) fn end_thread(&mut self, status: u8) -> Answer {
        let threads = &mut self.state.threads;
        if threads.all.len() == 1 {
            return Err(Stop::End(Outcome::Exit(status)));
        }
        let ended = threads.all.remove(threads.current);
        threads.current = threads.current.checked_sub(1).unwrap_or(threads.all.len() - 1);
        if ended.id_address != 0 && self.put(ended.id_address, &[0; 4]).is_ok() {
            self.state.threads.wake(ended.id_address, u32::MAX, 1);
        }
        self.switch()
    }
}
