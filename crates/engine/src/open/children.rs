//! New threads and processes. Each thread of the program runs on a host thread of its own.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, mpsc};

use libc::*;
use probity_model::gpr::{RAX, RSP};

use super::halting::{Activity, Member};
use super::process::lock;
use super::signals::{install, set_real_mask};
use super::thread::Thread;
use super::{Answer, Stop, give_up, pass, result};
use crate::catch::{FAULT_SET, SignalStack};
use crate::context::{Context, Registers};
use crate::host::{self, Area};
use crate::tool::{Ending, Records};
use crate::unchecked::Unchecked;

/// The engine's and the tool's stack in each thread.
pub const HOST_STACK: u64 = 1 << 20;
/// The C library takes this signal for itself when it starts its first thread.
const LIBRARY_SIGNAL: i32 = 33;
/// The flags that the engine carries out itself, as they name the program's memory and registers.
const OWN_FLAGS: i32 = CLONE_SETTLS | CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID;

/// The arguments of `clone`.
#[derive(std::clone::Clone, Copy)]
pub struct Clone {
    pub flags: u64,
    pub stack: u64,
    pub parent_id: u64,
    pub child_id: u64,
    pub thread_pointer: u64,
}

impl Clone {
    pub fn plain(flags: i32) -> Self {
        Self { flags: (flags | SIGCHLD) as u64, stack: 0, parent_id: 0, child_id: 0, thread_pointer: 0 }
    }

    /// Those of `clone3`. What `clone` cannot say gets `ENOSYS`, on which callers fall back to it.
    pub(super) fn from_structure(address: u64, size: u64) -> Answer<Self> {
        if size < 64 {
            return Err(Stop::Errno(EINVAL));
        }
        let [flags, descriptor, child_id, parent_id, signal, stack, stack_size, thread_pointer] =
            Unchecked.words(address)?;
        let chooses_id = size >= 80 && Unchecked.load(address + 72, 8)? != 0;
        if flags & !0xffff_ff00 != 0 || chooses_id {
            return Err(Stop::Errno(ENOSYS));
        }
        let parent_id = if flags & CLONE_PIDFD as u64 != 0 { descriptor } else { parent_id };
        Ok(Self { flags: flags | signal, stack: stack.wrapping_add(stack_size), parent_id, child_id, thread_pointer })
    }

    fn has(&self, flag: i32) -> bool {
        self.flags as i32 & flag != 0
    }

    fn real_flags(&self) -> i32 {
        self.flags as i32 & !OWN_FLAGS
    }
}

impl Thread {
    pub(super) fn clone(&mut self, request: Clone) -> Answer {
        // No signal may come between a child's birth and its being set up.
        set_real_mask(!FAULT_SET)?;
        let answer = if self.context.has_signal() {
            Err(Stop::NotStarted)
        } else if request.has(CLONE_THREAD) {
            self.start_thread(request)
        } else if !request.has(CLONE_VM) {
            self.fork(request)
        } else if request.has(CLONE_VFORK) {
            self.lend_memory(request)
        } else {
            Err(Stop::Errno(ENOSYS))
        };
        self.apply_mask();
        answer
    }

    /// Makes this the child of the request.
    fn become_child(&mut self, request: &Clone, registers: &Registers) {
        self.id = host::thread_id();
        self.context.load(registers);
        let cpu = &mut self.context.cpu;
        cpu.gpr[RAX] = 0;
        if request.stack != 0 {
            cpu.gpr[RSP] = request.stack;
        }
        if request.has(CLONE_SETTLS) {
            cpu.fs_base = request.thread_pointer;
        }
        if request.has(CLONE_CHILD_SETTID) {
            Unchecked.store(request.child_id, 4, self.id).ok();
        }
        self.id_address = if request.has(CLONE_CHILD_CLEARTID) { request.child_id } else { 0 };
    }

    fn start_thread(&mut self, request: Clone) -> Answer {
        let (process, registers) = (self.process, self.context.save());
        let (signals, actions) = (self.signals.inherited(), self.actions.clone());
        self.engine().cache.expect_threads();
        let (tell_id, id) = mpsc::sync_channel(1);
        let started = std::thread::Builder::new().stack_size(HOST_STACK as usize).spawn(move || {
            let Ok(_stack) = SignalStack::install() else { return };
            let mut thread = Thread::new(process, signals, actions);
            thread.become_child(&request, &registers);
            if request.has(CLONE_PARENT_SETTID) {
                Unchecked.store(request.parent_id, 4, thread.id).ok();
            }
            thread.engine().threads.insert(thread.id, Member::this_thread());
            tell_id.send(thread.id).ok();
            thread.apply_mask();
            thread.run();
        });
        install(LIBRARY_SIGNAL, lock(&self.actions)[LIBRARY_SIGNAL as usize - 1]);
        started.ok().and_then(|_| id.recv().ok()).ok_or(Stop::Errno(EAGAIN))
    }

    fn fork(&mut self, request: Clone) -> Answer {
        // The child must find no lock held by a thread that it lacks. The library's `fork` sees to its own.
        let actions = self.actions.clone();
        let (mut engine, _actions) = (self.engine(), lock(&actions));
        let id = if request.real_flags() == SIGCHLD {
            // SAFETY: the child goes on with this thread alone, and all the locks.
            result(with_errno(unsafe { fork() }))?
        } else {
            pass(SYS_clone, [request.real_flags() as u32 as u64, 0, request.parent_id, 0, 0, 0])?
        };
        if id == 0 {
            self.become_child(&request, &self.context.save());
            self.is_borrower = false;
            engine.threads = [(self.id, Member::this_thread())].into_iter().collect();
            self.process.forget_ender();
            self.process.entrants.store(0, Relaxed);
            engine.tool.forked();
        }
        Ok(id)
    }

    /// `vfork`: the child runs in this memory, and with this thread's data, while this thread waits.
    fn lend_memory(&mut self, request: Clone) -> Answer {
        extern "C" fn run_child(child: *mut c_void) -> i32 {
            // SAFETY: the parent waits, and keeps these alive.
            let (thread, request, registers) = unsafe { &mut *child.cast::<(Thread, Clone, &Registers)>() };
            thread.become_child(request, registers);
            thread.apply_mask();
            thread.run();
            0
        }
        let stack = Area::anywhere(HOST_STACK, PROT_READ | PROT_WRITE).or(Err(Stop::Errno(ENOMEM)))?;
        drop(self.take_up(Activity::Lending));
        let (registers, actions) = (self.context.save(), Arc::new(Mutex::new(*lock(&self.actions))));
        let mut child =
            (Thread { is_borrower: true, ..Thread::new(self.process, self.signals, actions) }, request, &registers);
        let (top, argument) = (stack.range().end as *mut c_void, (&raw mut child).cast());
        // SAFETY: with CLONE_VFORK the call returns only when the child has left this memory.
        let id = with_errno(unsafe { libc::clone(run_child, top, request.real_flags(), argument, request.parent_id) });
        self.context = Context::new();
        self.context.load(&registers);
        self.records = Records::new(&mut self.context);
        self.announce(&mut self.engine(), Activity::Still);
        result(id)
    }

    pub(super) fn end_thread(&mut self, status: u8) -> Answer {
        // A signal for the process must go to a thread that will deliver it.
        set_real_mask(u64::MAX)?;
        if self.context.has_signal() {
            return Err(Stop::NotStarted);
        }
        let mut engine = self.engine();
        if self.is_borrower || engine.threads.len() == 1 {
            drop(engine);
            self.end_process(Ending::Exit(status));
        }
        engine.threads.remove(&self.id);
        drop(engine);
        if self.id == u64::from(std::process::id()) {
            // The first thread has no host thread to return to, so the kernel clears its id.
            pass(SYS_set_tid_address, [self.id_address, 0, 0, 0, 0, 0])?;
            pass(SYS_exit, [status.into(), 0, 0, 0, 0, 0])?;
            give_up("the first thread did not end");
        }
        self.release_robust_mutexes().ok();
        if self.id_address != 0 && Unchecked.store(self.id_address, 4, 0).is_ok() {
            wake_one(self.id_address);
        }
        Err(Stop::ThreadEnded)
    }

    /// The kernel does this only when the host thread ends, by when a joiner may have freed the list.
    fn release_robust_mutexes(&self) -> Answer<()> {
        const MOST: usize = 2048;
        let (mut head, mut size) = (0, 0);
        pass(SYS_get_robust_list, [0, &raw mut head as u64, &raw mut size as u64, 0, 0, 0])?;
        pass(SYS_set_robust_list, [0, size, 0, 0, 0, 0])?;
        let [first, offset] = Unchecked.words(head)?;
        let entries =
            std::iter::successors(Some(first & !1), |&entry| Unchecked.load(entry, 8).ok().map(|next| next & !1));
        for word in entries.take_while(|&entry| entry != head).take(MOST).map(|entry| entry.wrapping_add(offset)) {
            let held = Unchecked.load(word, 4)? as u32;
            if u64::from(held & FUTEX_TID_MASK) == self.id {
                Unchecked.store(word, 4, (held & FUTEX_WAITERS | FUTEX_OWNER_DIED).into())?;
                wake_one(word);
            }
        }
        Ok(())
    }
}

fn wake_one(address: u64) {
    pass(SYS_futex, [address, FUTEX_WAKE as u64, 1, 0, 0, 0]).ok();
}

/// A C library's result as the kernel gives it.
fn with_errno(result: i32) -> i64 {
    if result < 0 { -std::io::Error::last_os_error().raw_os_error().unwrap_or(EAGAIN) } else { result }.into()
}
