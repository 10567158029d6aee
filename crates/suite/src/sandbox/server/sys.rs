//! System calls that no library wraps as the server needs them.

use std::ffi::{CStr, c_long};
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::thread::{CapabilitySet, CapabilitySets};

/// The server lives under the same seccomp filter as the program, which spares each run the cost of installing
/// it. This secret, passed as an unused fifth argument, marks the server's own calls. `execve` clears the
/// registers, and the program can read neither the filter nor the server's memory.
pub static KEY: AtomicU64 = AtomicU64::new(0);

/// Says what was being done when an error came.
pub trait Doing<T> {
    fn doing(self, what: &str) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, what: &str) -> io::Result<T> {
        self.map_err(|error| io::Error::other(format!("{what}: {}", error.into())))
    }
}

/// Turns C's -1 into the error that `errno` holds.
pub fn check(result: impl Into<c_long>) -> io::Result<c_long> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// Makes a call that the filter lets only the server make.
///
/// # Safety
/// The arguments must be valid for that call.
pub unsafe fn keyed(number: c_long, [a, b, c, d]: [u64; 4]) -> io::Result<c_long> {
    // SAFETY: the caller vouches for the arguments.
    check(unsafe { libc::syscall(number, a, b, c, d, KEY.load(Relaxed)) })
}

pub fn random() -> io::Result<u64> {
    let mut bytes = [0; 8];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(u64::from_ne_bytes(bytes))
}

pub fn kill(pid: i32) {
    // SAFETY: `kill` takes no pointers. It fails only if the process has gone.
    let _ = unsafe { keyed(libc::SYS_kill, [pid as u64, libc::SIGKILL as u64, 0, 0]) };
}

/// Waits until a traced child has stopped. One that died instead is left for the watcher.
pub fn await_stop(pid: i32) {
    // SAFETY: the structure is all integers, and `waitid` fills it.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        libc::waitid(libc::P_PID, pid as u32, &mut info, libc::WEXITED | libc::WSTOPPED | libc::WNOWAIT);
    }
}

pub fn chmod(path: impl rustix::path::Arg, mode: u64) -> io::Result<()> {
    let path = path.into_c_str()?;
    // SAFETY: the path ends in NUL and outlives the call.
    unsafe { keyed(libc::SYS_chmod, [path.as_ptr() as u64, mode, 0, 0]) }.map(drop)
}

/// Sets the access and modification times, each as seconds and nanoseconds, of a path or else of `fd`.
pub fn set_times(fd: i32, path: Option<&CStr>, times: &[i64; 4]) -> io::Result<()> {
    let path = path.map_or(0, |path| path.as_ptr() as u64);
    // SAFETY: the path is null or ends in NUL, and the array has the layout of two `timespec`s.
    unsafe { keyed(libc::SYS_utimensat, [fd as u64, path, times.as_ptr() as u64, 0]) }.map(drop)
}

pub fn exit(status: i32) -> ! {
    // SAFETY: `_exit` is always sound.
    unsafe { libc::_exit(status) }
}

pub fn drop_capabilities() -> io::Result<()> {
    let none = CapabilitySet::empty();
    Ok(rustix::thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?)
}

/// Blocks exactly the signals in a mask.
pub fn block_signals(mask: u64) -> io::Result<()> {
    // SAFETY: the kernel's signal set is eight bytes.
    check(unsafe { libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &raw const mask, 0usize, 8usize) })
        .map(drop)
}

/// Sheds what would otherwise pass from probity's caller to the program: open files, ignored signals, and a
/// fixed address layout. Signals are blocked, so that the server always lives to clean up.
pub fn forget_inheritance() -> io::Result<()> {
    block_signals(u64::MAX)?;
    // SAFETY: these calls take no pointers, and nothing in this process owns a descriptor above 2.
    unsafe {
        for signal in 1..=libc::SIGRTMAX() {
            libc::signal(signal, libc::SIG_DFL);
        }
        libc::personality(0);
        check(libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0)).doing("close_range").map(drop)
    }
}
