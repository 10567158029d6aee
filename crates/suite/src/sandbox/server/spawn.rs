//! Starts the program. The child borrows the server's memory until `execve`, so this costs no more than `vfork`.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use probity_model::Limits;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, set_parent_process_death_signal, setrlimit, setsid};

use super::processes::{self, MAX_TASKS};
use super::sys::{self, Doing, check};
use super::tracing::{self, Tracer};
use crate::Backend;
use crate::sandbox::protocol::{Order, Purpose, Setup};

const CHILD_STACK_BYTES: usize = 64 << 10;

pub struct Spawner {
    program: CString,
    env: Vec<CString>,
    landlock: Option<OwnedFd>,
    most_tasks: u64,
    is_witnessed: bool,
    stack: Vec<u128>,
}

/// A running program.
pub struct Child {
    pub pid: i32,
    /// Becomes readable when it ends.
    pub handle: OwnedFd,
    /// False if no tracer was given, or `ptrace` is not allowed.
    pub is_traced: bool,
}

/// What the child needs, and where it leaves its failure.
struct Launch<'a> {
    program: &'a CStr,
    argv: Vec<*const c_char>,
    env: Vec<*const c_char>,
    streams: [OwnedFd; 3],
    limits: [(Resource, u64); 6],
    landlock: Option<&'a OwnedFd>,
    stop_at_start: bool,
    failure: Option<io::Result<i32>>,
}

impl Spawner {
    pub fn new(setup: &Setup, landlock: Option<OwnedFd>) -> io::Result<Self> {
        // The kernel counts a user's tasks in each user namespace. Without one, the user's other work counts too.
        let others = match setup.backend {
            Backend::Namespaces => 0,
            Backend::Landlock => tasks_on_machine().map_or(u32::MAX.into(), |tasks| 2 * tasks),
        };
        Ok(Self {
            program: CString::new(&setup.program[..])?,
            env: setup.env.iter().map(|entry| CString::new(&entry[..])).collect::<Result<_, _>>()?,
            landlock,
            most_tasks: others + 2 * MAX_TASKS as u64,
            is_witnessed: setup.purpose == Purpose::Witnessing,
            stack: vec![0; CHILD_STACK_BYTES / 16],
        })
    }

    /// The inner error is that of `execve`. `file_bytes` is the size of the files that the run starts with.
    pub fn spawn(
        &mut self,
        argv: &[CString],
        streams: [OwnedFd; 3],
        limits: &Limits,
        file_bytes: u64,
        order: &Order,
        tracer: Option<&dyn Tracer>,
    ) -> io::Result<Result<Child, i32>> {
        let pointers = |texts: &[CString]| texts.iter().map(|text| text.as_ptr()).chain([std::ptr::null()]).collect();
        let (program, env) =
            if order.runs_probity { (c"/proc/self/exe", &[][..]) } else { (self.program.as_c_str(), &self.env[..]) };
        let mut launch = Launch {
            program,
            argv: pointers(argv),
            env: pointers(env),
            streams,
            limits: [
                // Unlike 0, 1 also keeps a crash from the machine's core dump handler.
                (Resource::Core, 1),
                (Resource::Stack, 8 << 20),
                (Resource::Nofile, 1024),
                (Resource::Fsize, limits.output.min(1 << 60) + file_bytes + 1),
                // The watcher acts well before these two.
                (Resource::Nproc, self.most_tasks),
                (Resource::Cpu, limits.timeout.as_secs().min(1 << 30) * 2 + 10),
            ],
            landlock: self.landlock.as_ref(),
            stop_at_start: tracer.is_some(),
            failure: None,
        };
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_PIDFD | libc::SIGCHLD;
        let mut handle: c_int = -1;
        let stack_top = self.stack.as_mut_ptr_range().end.cast();
        // SAFETY: the child has a stack of its own, and this process, which has one thread, sleeps until the child
        // has called `execve` or exited. So the child alone uses `launch` meanwhile.
        let pid = check(unsafe { libc::clone(child, stack_top, flags, (&raw mut launch).cast(), &raw mut handle) });
        let pid = pid.doing("starting a process")? as i32;
        // SAFETY: CLONE_PIDFD stored a new descriptor there.
        let handle = unsafe { OwnedFd::from_raw_fd(handle) };
        if let Some(failure) = launch.failure {
            processes::reap(0)?;
            return failure.doing("confining the program").map(Err);
        }
        match tracer.filter(|_| launch.stop_at_start) {
            Some(tracer) => tracing::follow(pid, tracer),
            None if self.is_witnessed => Err(io::Error::other("ptrace is not allowed here; see `probity doctor`")),
            None => Ok(()),
        }
        .inspect_err(|_| processes::kill_all())?;
        Ok(Ok(Child { pid, handle, is_traced: launch.stop_at_start }))
    }
}

fn tasks_on_machine() -> Option<u64> {
    std::fs::read_to_string("/proc/loadavg").ok()?.split(['/', ' ']).nth(4)?.parse().ok()
}

extern "C" fn child(launch: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes its `Launch`, and sleeps while we use it.
    let launch = unsafe { &mut *launch.cast::<Launch>() };
    launch.failure = Some(launch.confine_and_execute());
    sys::exit(127)
}

/// The last step of confinement, which only the process that becomes the program takes.
pub fn give_up_rights(landlock: Option<&OwnedFd>) -> io::Result<()> {
    sys::drop_capabilities()?;
    if let Some(rules) = landlock {
        // SAFETY: the call takes no pointers.
        check(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, rules.as_raw_fd(), 0) })?;
    }
    Ok(())
}

impl Launch<'_> {
    /// Returns only on failure: with `Ok` and the error number if that was in `execve`.
    fn confine_and_execute(&mut self) -> io::Result<i32> {
        // No terminal, and no process group that reaches outside.
        setsid()?;
        for (number, stream) in (0..).zip(&self.streams) {
            // SAFETY: the child's table of descriptors is its own, and it uses none of these three again.
            check(unsafe { libc::dup2(stream.as_raw_fd(), number) })?;
        }
        for (resource, wanted) in self.limits {
            let ceiling = getrlimit(resource).maximum;
            let current = Some(ceiling.map_or(wanted, |ceiling| ceiling.min(wanted)));
            // Programs may raise these two for themselves.
            let maximum = if matches!(resource, Resource::Stack | Resource::Nofile) { ceiling } else { current };
            setrlimit(resource, Rlimit { current, maximum })?;
        }
        if self.stop_at_start {
            self.stop_at_start = tracing::trace(libc::PTRACE_TRACEME, 0, 0, 0).is_ok();
        }
        give_up_rights(self.landlock)?;
        set_parent_process_death_signal(Some(Signal::KILL))?;
        sys::block_signals(0)?;
        // SAFETY: both arrays end in a null pointer, and point to strings that outlive the call.
        unsafe { libc::execve(self.program.as_ptr(), self.argv.as_ptr(), self.env.as_ptr()) };
        Ok(io::Error::last_os_error().raw_os_error().unwrap_or(libc::ENOEXEC))
    }
}
