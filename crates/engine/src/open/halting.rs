//! Halts the other threads before a process ends or executes another program.
//!
//! The kernel would kill them wherever they are, with records that the tool has not seen and registers that it cannot.
//! So each that runs is sent a signal, hands its records over, and waits. One in a system call has done that already
//! and is left alone, so the program notices nothing if the `exec` fails.
//!
//! The child of a `vfork` shares the engine and may outlive the process. So that it does not find the engine held by a
//! dead thread, the ender waits until no other thread holds it or waits for it, and none takes it afterwards.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{MutexGuard, PoisonError};
use std::time::Duration;

use super::process::{Engine, Process, lock};
use super::thread::Thread;
use crate::catch;
use crate::context::{Shared, shared_pointer};

/// The [`Process::ender`] of a process that goes on.
pub const NOBODY: u64 = 0;
/// The time that the child of a `vfork` gets to leave the memory. One that needs more is blocked, perhaps for good.
const PATIENCE: Duration = Duration::from_millis(100);
const PAUSE: Duration = Duration::from_millis(1);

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
    /// It waits in `vfork`.
    Lending,
}

impl Member {
    pub fn this_thread() -> Self {
        Self { shared: shared_pointer() as usize, activity: Activity::Still }
    }
}

impl Engine {
    pub(super) fn has_thread(&self, activity: Activity) -> bool {
        self.threads.values().any(|member| member.activity == activity)
    }
}

impl Process {
    fn is_ending(&self) -> bool {
        self.ender.load(Relaxed) != NOBODY
    }

    pub(super) fn forget_ender(&self) {
        self.has_halted.store(false, SeqCst);
        self.ender.store(NOBODY, Relaxed);
    }
}

impl Thread {
    pub(super) fn announce(&self, engine: &mut Engine, activity: Activity) {
        if let Some(member) = engine.threads.get_mut(&self.id) {
            member.activity = activity;
            if self.process.is_ending() {
                self.process.halting.notify_all();
            }
        }
    }

    fn is_halted(&self) -> bool {
        !self.is_borrower && ![NOBODY, self.id].contains(&self.process.ender.load(Relaxed))
    }

    /// Keeps this thread away from the engine while the process is ending.
    pub(super) fn stay_still(&self) {
        while self.is_halted() {
            std::thread::sleep(PAUSE);
        }
    }

    /// Takes the engine, but not while the process may end at any moment. Only a running thread can do without this,
    /// as the ender waits for those.
    pub(super) fn engine(&self) -> MutexGuard<'static, Engine> {
        let Process { engine, entrants, has_halted, .. } = self.process;
        if self.is_borrower {
            return lock(engine);
        }
        loop {
            // Either the ender sees this count, or this thread sees that the ender is done.
            entrants.fetch_add(1, SeqCst);
            let taken = (!(has_halted.load(SeqCst) && self.is_halted())).then(|| lock(engine));
            entrants.fetch_sub(1, SeqCst);
            match taken {
                Some(engine) => return engine,
                None => self.stay_still(),
            }
        }
    }

    /// Takes up an activity, once no other thread is ending the process.
    pub(super) fn take_up(&mut self, activity: Activity) -> MutexGuard<'static, Engine> {
        let mut engine = self.engine();
        while self.is_halted() {
            self.records.drain(&mut self.context, self.id, &mut *engine.tool);
            self.announce(&mut engine, Activity::Still);
            drop(engine);
            self.stay_still();
            engine = self.engine();
        }
        self.announce(&mut engine, activity);
        engine
    }

    /// Returns when all other threads are still, or wait for a blocked child. They stay so until [`Self::go_on`].
    pub(super) fn halt_others(&mut self) -> MutexGuard<'static, Engine> {
        let engine = self.take_up(Activity::Still);
        if self.process.ender.swap(self.id, Relaxed) == self.id {
            return engine;
        }
        for (&id, member) in engine.threads.iter().filter(|(_, member)| member.activity == Activity::Running) {
            // SAFETY: a thread leaves the list before its data goes.
            unsafe { catch::interrupt(id, member.shared as *const Shared) };
        }
        let engine = self.wait_until(engine, |engine| !engine.has_thread(Activity::Running));
        let waited = self.process.halting.wait_timeout_while(engine, PATIENCE, |it| it.has_thread(Activity::Lending));
        let mut engine = waited.unwrap_or_else(PoisonError::into_inner).0;
        self.process.has_halted.store(true, SeqCst);
        while self.process.entrants.load(SeqCst) > 0 {
            drop(engine);
            std::thread::sleep(PAUSE);
            engine = lock(&self.process.engine);
        }
        engine
    }

    /// Runs again, and so do the others if this thread halted them and the process did not end after all.
    pub(super) fn go_on(&mut self) {
        let _engine = self.take_up(Activity::Running);
        if self.process.ender.load(Relaxed) == self.id {
            self.process.forget_ender();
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

    fn wait_until<'a>(&self, engine: MutexGuard<'a, Engine>, done: impl Fn(&Engine) -> bool) -> MutexGuard<'a, Engine> {
        self.process.halting.wait_while(engine, |engine| !done(engine)).unwrap_or_else(PoisonError::into_inner)
    }
}
