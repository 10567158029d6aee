//! Probity's own signals, while it wraps a command or is attached to a process.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Instant;

use libc::c_int;
use rustix::process::{Resource, Rlimit};

static RECIPIENT: AtomicI32 = AtomicI32::new(0);

/// From now on, passes the signals that are sent to probity on to the command. It gets the terminal's by itself.
pub fn forward_signals(child: i32) {
    extern "C" fn forward(signal: c_int, details: *mut libc::siginfo_t, _: *mut libc::c_void) {
        let child = RECIPIENT.load(Ordering::Relaxed);
        // SAFETY: the kernel passes valid details, and these calls are safe in a handler.
        unsafe {
            let saved = *libc::__errno_location();
            if (*details).si_code <= libc::SI_USER && (*details).si_pid() != child {
                libc::kill(child, signal);
            }
            *libc::__errno_location() = saved;
        }
    }
    RECIPIENT.store(child, Ordering::Relaxed);
    let ending =
        [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2, libc::SIGALRM];
    for signal in ending.into_iter().chain([libc::SIGTSTP, libc::SIGTTIN]) {
        // SAFETY: zero is a valid action, and the handler has the signature that `SA_SIGINFO` asks for.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = forward as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
}

/// Ends this process by a signal, and leaves no core file in the way of the command's.
pub fn die_by(signal: i32) -> ! {
    let _ = rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    // SAFETY: the calls take numbers and a live set.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::signal(signal, libc::SIG_DFL);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set_of(&[signal]), std::ptr::null_mut());
        libc::raise(signal);
    }
    std::process::exit(128 + signal)
}

fn set_of(signals: &[c_int]) -> libc::sigset_t {
    // SAFETY: zero is the empty set, and it is live.
    unsafe {
        let mut set = std::mem::zeroed();
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

/// Holds back Ctrl-C and the other requests to end, so that they can be waited for.
pub struct Interruptions(OwnedFd);

impl Interruptions {
    /// Starts holding them back in this thread.
    pub fn catch() -> io::Result<Self> {
        let set = set_of(&[libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT]);
        // SAFETY: the set is live, and a descriptor that `signalfd` gives has no other owner.
        unsafe {
            libc::pthread_sigmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
            match libc::signalfd(-1, &set, libc::SFD_CLOEXEC) {
                -1 => Err(io::Error::last_os_error()),
                descriptor => Ok(Self(OwnedFd::from_raw_fd(descriptor))),
            }
        }
    }

    /// Waits for one of them, for the deadline, or for `other` to be readable.
    pub(crate) fn wait(&self, other: BorrowedFd, deadline: Option<Instant>) {
        while deadline.is_none_or(|deadline| Instant::now() < deadline) {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if super::poll([self.0.as_fd(), other], left) {
                return;
            }
        }
    }
}
