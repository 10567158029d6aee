//! Native runs that can change nothing outside a scratch folder.
//!
//! Confinement is slow to set up, so each [`Sandbox`] starts one server process that confines itself
//! and then spawns the program for each run. The server is this same executable, started afresh: it is
//! small and has one thread, whatever the caller has.

mod debugger;
mod faults;
mod pool;
mod protocol;
mod server;

use std::ffi::OsString;
use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use probity_coverage::Panic;
use probity_model::{Case, Target};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Deserialize, Serialize};

pub use debugger::{Debugger, FirstStop};
pub use faults::FAULT_COMMAND;
pub use pool::{Pool, Stop};
use protocol::{Clock, Order, Purpose, Reply, Request, Setup};
pub use server::forbid_changes;

use crate::disk::names::check_fixture_name;
use crate::{Behaviour, End, Error, Masks, NativeRun, Observations, Result};

/// Runs of a case on the real clock. One more runs on a shifted clock.
const REPEATS: usize = 2;

/// The same, once the program has been seen to vary: a few runs may agree by chance.
const REPEATS_WHEN_VARYING: usize = 16;

/// How long a cancelled run may go on.
const CANCEL_CHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 10_000_000 };

/// The means by which a program is confined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Backend {
    /// User, mount, pid, network and IPC namespaces, in which all else is read-only.
    Namespaces,
    /// Landlock, with the calls that it ignores judged by the server.
    Landlock,
}

/// What the sandboxes of a pool share.
#[derive(Default)]
struct Shared {
    cancelled: AtomicBool,
    seen_to_vary: AtomicBool,
    masks: Masks,
    purpose: Purpose,
}

/// One job's sandbox.
pub struct Sandbox {
    target: Arc<Target>,
    backend: Backend,
    shared: Arc<Shared>,
    socket: UnixStream,
    server: Child,
    fault: Option<probity_coverage::Fault>,
}

impl Sandbox {
    /// A sandbox of the best kind that this machine allows.
    pub fn new(target: &Target) -> Result<Self> {
        match Self::with_backend(target, Backend::Namespaces) {
            Err(Error::NoSandbox(first)) => match Self::with_backend(target, Backend::Landlock) {
                Err(Error::NoSandbox(second)) => Err(Error::NoSandbox(format!("{first}; {second}"))),
                other => other,
            },
            other => other,
        }
    }

    /// A sandbox of one kind.
    pub fn with_backend(target: &Target, backend: Backend) -> Result<Self> {
        let cannot_run = |cause| Error::CannotRun { program: target.program.clone(), cause };
        if !target.program.is_absolute() {
            return Err(cannot_run(io::Error::other("not found on PATH")));
        }
        target.program.metadata().map_err(cannot_run)?;
        target.fixtures.iter().try_for_each(|fixture| check_fixture_name(&fixture.name))?;
        let shared = Shared { masks: Masks::new(&target.masks)?, ..Shared::default() };
        Self::start(Arc::new(crate::launch(target)?), backend, Arc::new(shared))
    }

    /// The same kind of sandbox, in which a run that tries to act on anything outside its scratch folder gives
    /// [`Error::Trespass`]. Runs are traced, and so slower.
    pub fn witnessing(self) -> Result<Self> {
        let shared = Shared { masks: self.shared.masks.clone(), purpose: Purpose::Witnessing, ..Shared::default() };
        Self::start(self.target.clone(), self.backend, Arc::new(shared))
    }

    fn start(target: Arc<Target>, backend: Backend, shared: Arc<Shared>) -> Result<Self> {
        let (socket, theirs) = UnixStream::pair().map_err(Error::Server)?;
        let server = Command::new("/proc/self/exe")
            .arg0("probity-sandbox")
            .env(protocol::SERVER_VARIABLE, "1")
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Ctrl-C is for the caller alone.
            .process_group(0)
            .spawn()
            .map_err(Error::Server)?;
        let sandbox = Self { target, backend, shared, socket, server, fault: None };
        protocol::send(&sandbox.socket, &sandbox.setup()).map_err(Error::Server)?;
        // A security policy may kill the server rather than refuse its call.
        let ready = protocol::receive(&sandbox.socket).unwrap_or_else(|_| Err("the set-up was killed".to_owned()));
        ready.map(|()| sandbox).map_err(|reason: String| Error::NoSandbox(format!("{backend:?}: {reason}")))
    }

    fn setup(&self) -> Setup {
        let target = &self.target;
        let bytes = |texts: &[OsString]| texts.iter().map(|text| text.as_bytes().to_vec()).collect();
        let fixtures = target.fixtures.iter();
        Setup {
            backend: self.backend,
            purpose: self.shared.purpose,
            program: target.program.as_os_str().as_bytes().to_vec(),
            fixed_args: bytes(&target.args),
            env: bytes(&target.env),
            fixtures: fixtures.map(|file| (file.name.as_os_str().as_bytes().to_vec(), file.contents.clone())).collect(),
            input_is_file: target.input_is_file(),
            limits: target.limits,
        }
    }

    /// The kind of sandbox that this is.
    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// Runs a case once.
    pub fn run(&mut self, case: &Case) -> Result<NativeRun> {
        self.order(case, self.target.limits.timeout, Clock::Real)
    }

    /// Runs a case once, with a multiple of the target's timeout.
    pub fn run_patiently(&mut self, case: &Case, factor: u32) -> Result<NativeRun> {
        self.order(case, self.target.limits.timeout.saturating_mul(factor), Clock::Real)
    }

    /// Runs a case as often as it takes to tell what is stable: three times if nothing varies, and twice if it
    /// does not exit.
    pub fn observe(&mut self, case: &Case) -> Result<Observations> {
        self.observe_patiently(case, 1)
    }

    /// [`Self::observe`] with a multiple of the target's timeout.
    pub fn observe_patiently(&mut self, case: &Case, factor: u32) -> Result<Observations> {
        self.observe_with(case, self.target.limits.timeout.saturating_mul(factor), REPEATS)
    }

    /// [`Self::observe`] for when time is short. Gives `None` if a run takes longer than `leash`. With `briefly`, a
    /// case that exits runs only twice, unless the program has been seen to vary.
    pub fn observe_within(&mut self, case: &Case, leash: Duration, briefly: bool) -> Result<Option<Observations>> {
        let seen = self.observe_with(case, leash.min(self.target.limits.timeout), if briefly { 1 } else { REPEATS })?;
        Ok(Some(seen).filter(|seen| !matches!(seen.behaviour(), Behaviour::Hang | Behaviour::Flaky(End::Hang))))
    }

    fn observe_with(&mut self, case: &Case, timeout: Duration, repeats: usize) -> Result<Observations> {
        let mut seen = Observations::new(self.order(case, timeout, Clock::Real)?);
        seen.masks = self.shared.masks.clone();
        for repeat in 1..REPEATS_WHEN_VARYING {
            let varies = self.shared.seen_to_vary.load(Relaxed);
            let is_enough = if seen.always_exits() { repeat >= repeats && !varies } else { repeat >= REPEATS };
            if is_enough {
                break;
            }
            seen.add(self.order(case, timeout, Clock::Real)?);
            if seen.always_exits() && !seen.is_exact() {
                self.shared.seen_to_vary.store(true, Relaxed);
            }
        }
        if seen.always_exits() {
            let mut shifted = self.order(case, timeout, Clock::Shifted)?;
            if shifted.end == End::Hang {
                // Being followed slows a run that has many signals, threads or processes.
                shifted = self.order(case, timeout, Clock::ShiftedAtStart)?;
            }
            // The kernel's timers keep the real clock, so a hang here may be of our making.
            if shifted.end != End::Hang {
                seen.add(shifted);
            }
        }
        Ok(seen)
    }

    fn order(&mut self, case: &Case, timeout: Duration, clock: Clock) -> Result<NativeRun> {
        if self.shared.cancelled.load(Relaxed) {
            return Err(Error::Stopped);
        }
        let (argv, timeout) = match self.fault {
            Some(fault) => {
                (faults::command_line(&self.target, case, fault), timeout.saturating_add(faults::TRANSLATING))
            }
            None => (self.target.command_line(case), timeout),
        };
        let argv = argv.into_iter().map(OsString::into_vec).collect();
        let order = Order { argv, input: case.input.clone(), timeout, clock, runs_probity: self.fault.is_some() };
        let request = Request::Run(order);
        let mut reply = self.exchange(&request);
        if reply.is_err() {
            // The server may have been killed from outside, as when the machine runs out of memory.
            let fault = self.fault;
            *self = Self::start(self.target.clone(), self.backend, self.shared.clone())?;
            self.fault = fault;
            reply = self.exchange(&request);
        }
        match reply.map_err(Error::Server)? {
            Reply::Ran(mut run) => {
                match run.end {
                    End::Exit(status) if Panic::of_case(Some(status), &run.stderr, &self.target, case).is_some() => {
                        run.end = End::Panic(status);
                    }
                    _ => self.shared.masks.apply_to_run(&mut run),
                }
                Ok(run)
            }
            Reply::Trespassed(deed) => Err(Error::Trespass(deed)),
            Reply::Cancelled => Err(Error::Stopped),
            Reply::CannotStart(errno) => Err(Error::CannotRun {
                program: self.target.program.clone(),
                cause: io::Error::from_raw_os_error(errno),
            }),
            Reply::Broken(reason) => Err(Error::Server(io::Error::other(reason))),
        }
    }

    fn exchange(&self, request: &Request) -> io::Result<Reply> {
        protocol::send(&self.socket, request)?;
        while poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], Some(&CANCEL_CHECK)).unwrap_or(0) == 0 {
            if self.shared.cancelled.load(Relaxed) {
                protocol::send(&self.socket, &Request::Cancel)?;
                break;
            }
        }
        protocol::receive(&self.socket)
    }

    /// Tells the server to clean up and exit.
    fn hang_up(&self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.hang_up();
        let _ = self.server.wait();
    }
}
