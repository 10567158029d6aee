//! The system calls for tracing, which need `unsafe`.

pub mod signals;

use std::collections::VecDeque;
use std::ffi::{CString, OsString};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
pub use rustix::process::Signal;
use rustix::process::{Pid, WaitId, WaitIdOptions, kill_process, waitid};

pub type Registers = libc::user_regs_struct;

const PTRACE_GETSIGMASK: u32 = 0x420a;
const PTRACE_SETSIGMASK: u32 = 0x420b;

/// A traced thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Thread(pub i32);

/// What happened to a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Ended(ExitStatus),
    /// It is about to get this signal.
    Signal(i32),
    /// Its process was stopped by this signal.
    Suspended(i32),
    Exec,
    /// It enters or leaves a system call.
    SystemCall,
    /// It is new, has made a thread or process, or was interrupted.
    Paused,
}

impl Thread {
    fn request(self, request: u32, address: usize, data: usize) -> io::Result<()> {
        // SAFETY: callers pass numbers, or the address of a live value of the type that the request takes.
        match unsafe { libc::syscall(libc::SYS_ptrace, request, self.0, address, data) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }

    pub fn seize(self, options: i32) -> io::Result<()> {
        self.request(libc::PTRACE_SEIZE, 0, (options | libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_TRACEEXEC) as usize)
    }

    pub fn interrupt(self) -> io::Result<()> {
        self.request(libc::PTRACE_INTERRUPT, 0, 0)
    }

    /// Lets it run, with this signal or with 0.
    pub fn resume(self, signal: i32) -> io::Result<()> {
        self.request(libc::PTRACE_CONT, 0, signal as usize)
    }

    pub fn run_to_system_call(self) -> io::Result<()> {
        self.request(libc::PTRACE_SYSCALL, 0, 0)
    }

    /// Leaves it suspended until its process is continued.
    pub fn listen(self) -> io::Result<()> {
        self.request(libc::PTRACE_LISTEN, 0, 0)
    }

    pub fn detach(self) -> io::Result<()> {
        self.request(libc::PTRACE_DETACH, 0, 0)
    }

    pub fn registers(self) -> io::Result<Registers> {
        // SAFETY: the structure is made of integers, for which zero is valid.
        let mut registers: Registers = unsafe { std::mem::zeroed() };
        self.request(libc::PTRACE_GETREGS, 0, &raw mut registers as usize).map(|()| registers)
    }

    pub fn set_registers(self, registers: &Registers) -> io::Result<()> {
        self.request(libc::PTRACE_SETREGS, 0, &raw const *registers as usize)
    }

    pub fn blocked_signals(self) -> io::Result<u64> {
        let mut mask = 0u64;
        self.request(PTRACE_GETSIGMASK, 8, &raw mut mask as usize).map(|()| mask)
    }

    pub fn block_signals(self, mask: u64) -> io::Result<()> {
        self.request(PTRACE_SETSIGMASK, 8, &raw const mask as usize)
    }

    /// Sends a signal to its process.
    pub fn kill(self, signal: Signal) {
        if let Some(process) = Pid::from_raw(self.0) {
            let _ = kill_process(process, signal);
        }
    }
}

/// The events of the threads that this thread traces.
#[derive(Default)]
pub struct Events {
    /// Those that came while one thread was waited for.
    pub held: VecDeque<(Thread, Event)>,
}

impl Events {
    pub fn next(&mut self) -> io::Result<(Thread, Event)> {
        self.held.pop_front().map_or_else(wait, Ok)
    }

    /// Whether [`Self::next`] would return at once. `None` if no thread is traced, or has an end to report.
    pub fn is_ready(&self) -> Option<bool> {
        let look = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let whose = WaitIdOptions::from_bits_retain((libc::__WALL | libc::__WNOTHREAD) as u32);
        if self.held.is_empty() {
            waitid(WaitId::All, look | whose).ok().map(|event| event.is_some())
        } else {
            Some(true)
        }
    }

    /// Waits for all threads, as the end of a process's first is not reported before that of its others.
    pub fn next_of(&mut self, thread: Thread) -> io::Result<Event> {
        loop {
            match wait()? {
                (of, event) if of == thread => return Ok(event),
                other => self.held.push_back(other),
            }
        }
    }
}

fn wait() -> io::Result<(Thread, Event)> {
    let mut status = 0;
    let thread = loop {
        // SAFETY: `status` is a live integer.
        match unsafe { libc::waitpid(-1, &mut status, libc::__WALL | libc::__WNOTHREAD) } {
            -1 if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
            -1 => return Err(io::Error::last_os_error()),
            id => break Thread(id),
        }
    };
    let event = match (status >> 16, libc::WSTOPSIG(status)) {
        _ if !libc::WIFSTOPPED(status) => Event::Ended(ExitStatus::from_raw(status)),
        (0, signal) if signal == libc::SIGTRAP | 0x80 => Event::SystemCall,
        (0, signal) => Event::Signal(signal),
        (libc::PTRACE_EVENT_EXEC, _) => Event::Exec,
        (libc::PTRACE_EVENT_STOP, signal) if signal != libc::SIGTRAP => Event::Suspended(signal),
        _ => Event::Paused,
    };
    Ok((thread, event))
}

/// Whether one of these becomes readable within the time; `None` is for ever.
pub fn poll<const N: usize>(sources: [BorrowedFd; N], time: Option<Duration>) -> bool {
    let mut sources = sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
    let time = time.and_then(|time| time.try_into().ok());
    rustix::event::poll(&mut sources, time.as_ref()).is_ok_and(|ready| ready > 0)
}

/// A child that waits to be traced before it runs its command.
pub struct Waiting {
    pub thread: Thread,
    go: PipeWriter,
    failure: PipeReader,
}

impl Waiting {
    pub fn fork(command: &[OsString]) -> io::Result<Waiting> {
        let words = command.iter().map(|word| CString::new(word.as_bytes())).collect::<Result<Vec<_>, _>>()?;
        let program = words.first().ok_or(io::ErrorKind::InvalidInput)?.as_ptr();
        let arguments: Vec<_> = words.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]).collect();
        let ((wait, go), (failure, report)) = (io::pipe()?, io::pipe()?);
        // SAFETY: the child makes only calls that are safe after `fork`, on values that were built before it.
        unsafe {
            match libc::fork() {
                -1 => Err(io::Error::last_os_error()),
                0 => {
                    libc::close(go.as_raw_fd());
                    // SIGKILL is the one signal that cannot be passed on.
                    libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
                    // Rust's runtime ignores it.
                    libc::signal(libc::SIGPIPE, libc::SIG_DFL);
                    if libc::read(wait.as_raw_fd(), [0u8].as_mut_ptr().cast(), 1) == 1 {
                        libc::execvp(program, arguments.as_ptr());
                        libc::write(report.as_raw_fd(), libc::__errno_location().cast(), size_of::<i32>());
                    }
                    libc::_exit(127)
                }
                child => Ok(Waiting { thread: Thread(child), go, failure }),
            }
        }
    }

    pub fn release(&mut self) -> io::Result<()> {
        self.go.write_all(b"!")
    }

    /// Why `exec` failed. The child must have ended.
    pub fn failure(mut self) -> Option<io::Error> {
        let mut number = [0; 4];
        self.failure.read_exact(&mut number).ok().map(|()| io::Error::from_raw_os_error(i32::from_ne_bytes(number)))
    }
}
