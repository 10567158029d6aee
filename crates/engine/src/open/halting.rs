//! Halts the other threads before a process ends or executes another program.
//!
//! The kernel would kill them wherever they are, with records that the tool has not seen and registers that it cannot.
//! So each that runs is sent a signal, hands its records over, and waits. One in a system call has done that already
//! and is left alone, so the program notices nothing if the `exec` fails.

use std::sync::{MutexGuard, PoisonError};

use super::process::{Engine, lock};
use super::thread::Thread;
use crate::catch;
use crate::context::{Shared, shared_pointer};

/// A live thread, as the others see it.
pub struct Member {
    /// The address of its [`Shared`].
    pub shared: usize,
    activity: Activity,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Running,
    /// The tool has all its records, and it runs nothing before it has looked whether the process is ending.
    Still,
    /// It waits in `vfork`. Its child outlives the process, and must not find the engine held by a dead thread.
    Lending,
}

impl Member {
    pub fn this_thread() -> Self {
        Self { shared: shared_pointer() as usize, activity: Activity::Still }
    }
}

impl Thread {
    pub(super) fn announce(&self, engine: &mut Engine, activity: Activity) {
        if let Some(member) = engine.threads.get_mut(&self.id) {
            member.activity = activity;
        }
        if engine.ender.is_some() {
            self.process.halting.notify_all();
        }
    }

    /// Takes up an activity, once no other thread is ending the process.
    pub(super) fn take_up(&mut self, activity: Activity) -> MutexGuard<'static, Engine> {
        let mut engine = lock(&self.process.engine);
        if !self.is_borrower && engine.ender.is_some_and(|ender| ender != self.id) {
            self.records.drain(&mut self.context, self.id, &mut *engine.tool);
            self.announce(&mut engine, Activity::Still);
            engine = self.wait_until(engine, |engine| engine.ender.is_none());
        }
        self.announce(&mut engine, activity);
        engine
    }

    /// Returns when all other threads are still. They stay so until [`Self::go_on`].
    pub(super) fn halt_others(&mut self) -> MutexGuard<'static, Engine> {
        let mut engine = self.take_up(Activity::Still);
        engine.ender = Some(self.id);
        for (&id, member) in engine.threads.iter().filter(|(_, member)| member.activity == Activity::Running) {
            // SAFETY: a thread leaves the list before its data goes.
            unsafe { catch::interrupt(id, member.shared as *const Shared) };
        }
        self.wait_until(engine, |engine| engine.threads.values().all(|member| member.activity == Activity::Still))
    }

    /// Runs again, and so do the others if this thread halted them and the process did not end after all.
    pub(super) fn go_on(&mut self) {
        if self.take_up(Activity::Running).ender.take_if(|ender| *ender == self.id).is_some() {
            self.process.halting.notify_all();
        }
    }

    /// Whether the system call in the registers is that of `exit` or `abort`. The others are then halted before the
    /// tool hears of it, so that the last records are those of the thread that ends the process.
    pub(super) fn is_at_last_call(&self) -> bool {
        let is_abort = |thread: u64, signal: u64| (thread as i32, signal as i32) == (self.id as i32, libc::SIGABRT);
        let is_last = match self.context.cpu.system_call() {
            (libc::SYS_tgkill, [_, thread, signal, ..]) | (libc::SYS_tkill, [thread, signal, ..]) => {
                is_abort(thread, signal)
            }
            (number, _) => number == libc::SYS_exit_group,
        };
        is_last && !self.is_borrower
    }

    fn wait_until<'a>(&self, engine: MutexGuard<'a, Engine>, done: fn(&Engine) -> bool) -> MutexGuard<'a, Engine> {
        self.process.halting.wait_while(engine, |engine| !done(engine)).unwrap_or_else(PoisonError::into_inner)
    }
}
