//! Follows a run with `ptrace`, into every thread and process that it starts.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

use libc::*;

use super::sys::{self, Doing, check};

/// What a run is followed for.
pub trait Tracer {
    /// Lets a child go on from its stop at the first instruction of the program.
    fn begin(&self, pid: i32) -> io::Result<()>;

    /// Lets a stopped thread go on, or says what it was about to do outside its scratch folder.
    fn resume(&self, pid: i32, status: i32) -> Option<String>;
}

/// Becomes readable when a traced thread has stopped or ended.
pub struct Stops(OwnedFd);

impl AsFd for Stops {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Stops {
    pub fn new() -> io::Result<Self> {
        let signals = 1u64 << (SIGCHLD - 1);
        // SAFETY: the kernel's signal set is eight bytes, and the call returns a new descriptor.
        unsafe {
            let fd = check(syscall(SYS_signalfd4, -1, &raw const signals, 8usize, SFD_CLOEXEC | SFD_NONBLOCK))?;
            Ok(Self(OwnedFd::from_raw_fd(fd as c_int)))
        }
    }

    /// Call this before waiting for the threads that have stopped.
    pub fn take_notice(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; size_of::<signalfd_siginfo>()]);
    }
}

/// Makes a request that takes no pointer into this process.
pub fn trace(request: u32, pid: i32, address: u64, data: u64) -> io::Result<()> {
    // SAFETY: such a request touches none of our memory.
    unsafe { sys::keyed(SYS_ptrace, [request.into(), pid as u64, address, data]) }.map(drop)
}

/// Asks about a stopped thread.
///
/// # Safety
/// The request must answer with a `T`, which must be all integers.
pub unsafe fn ask<T>(request: u32, pid: i32) -> io::Result<T> {
    // SAFETY: the caller vouches for the type. A request that takes a size takes it in this argument.
    unsafe {
        let mut answer: T = std::mem::zeroed();
        let arguments = [request.into(), pid as u64, size_of::<T>() as u64, &raw mut answer as u64];
        sys::keyed(SYS_ptrace, arguments).map(|_| answer)
    }
}

/// Takes over a child that asked to be traced and has called `execve`.
pub fn follow(pid: i32, tracer: &dyn Tracer) -> io::Result<()> {
    sys::await_stop(pid);
    let children = PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE;
    let options = children | PTRACE_O_TRACEEXEC | PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL;
    match trace(PTRACE_SETOPTIONS, pid, 0, options as u64).and_then(|()| tracer.begin(pid)) {
        // It died on the way, which the watcher will see.
        Err(error) if error.raw_os_error() == Some(ESRCH) => Ok(()),
        other => other.doing("ptrace"),
    }
}
