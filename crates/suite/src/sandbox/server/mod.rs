//! The server process behind a sandbox: it confines itself once, then spawns and watches each run.
#![allow(unsafe_code)]

mod clock;
mod debuggee;
mod filter;
mod landlock;
mod namespaces;
mod processes;
mod referee;
mod scratch;
mod spawn;
mod sys;
mod tracing;
mod watch;
mod witness;

use std::ffi::CString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::fs::Mode;

use super::Backend;
use super::protocol::{self, Clock, Order, Purpose, Reply, Request, Setup};
use crate::{End, Limit, NativeRun};
use clock::{AtStart, ShiftedClock};
pub use landlock::forbid_changes;
use referee::Referee;
use scratch::{Scratch, Start};
use spawn::Spawner;
use sys::Doing;
use tracing::{Stops, Tracer};
use watch::Outcome;
use witness::Witness;

/// Runs before `main`, so that any executable that links this crate, a test too, can be a server.
#[used]
#[unsafe(link_section = ".init_array")]
static BECOME_SERVER: extern "C" fn() = become_server;

extern "C" fn become_server() {
    if let Some(file) = std::env::var_os(protocol::DEBUGGEE_VARIABLE) {
        let Err(error) = debuggee::become_program(file.as_ref());
        let _ = writeln!(io::stderr(), "probity: cannot start the program in its sandbox: {error}");
        sys::exit(127);
    }
    if std::env::var_os(protocol::SERVER_VARIABLE).is_none() {
        return;
    }
    // An abort would raise a signal, and so wait for ever on our own referee.
    std::panic::set_hook(Box::new(|_| sys::exit(1)));
    // SAFETY: the client gave us its socket as standard input, and nothing else in this process has run.
    let socket = unsafe { UnixStream::from_raw_fd(0) };
    sys::exit(serve(&socket).is_err().into());
}

fn serve(socket: &UnixStream) -> io::Result<()> {
    let mut server = match Server::start(protocol::receive(socket)?) {
        Ok(server) => server,
        Err(error) => return protocol::send(socket, &Err::<(), _>(error.to_string())),
    };
    protocol::send(socket, &Ok::<(), String>(()))?;
    loop {
        if let Request::Run(order) = protocol::receive(socket)? {
            let reply = server.run(&order, socket).unwrap_or_else(|error| Reply::Broken(error.to_string()));
            protocol::send(socket, &reply)?;
        }
    }
}

struct Server {
    setup: Setup,
    scratch: Scratch,
    spawner: Spawner,
    referee: Option<Referee>,
    witness: Option<Witness>,
    clock: Option<ShiftedClock>,
    stops: Stops,
}

impl Server {
    fn start(setup: Setup) -> io::Result<Self> {
        sys::forget_inheritance()?;
        let (scratch, rules) = confine(&setup, &std::env::temp_dir())?;
        processes::check_support()?;
        let witness = (setup.purpose == Purpose::Witnessing).then(|| Witness::new(scratch.path()));
        let spawner = Spawner::new(&setup, rules)?;
        let referee = filter::install(&setup).doing("seccomp")?;
        let referee = referee.map(|listener| Referee::new(listener, scratch.path()));
        Ok(Self { setup, scratch, spawner, referee, witness, clock: ShiftedClock::prepare(), stops: Stops::new()? })
    }

    fn run(&mut self, order: &Order, client: &UnixStream) -> io::Result<Reply> {
        let (stdin, start) = prepare(&self.setup, &self.scratch, order)?;
        let (stdout, stderr) = (io::pipe()?, io::pipe()?);
        let argv = order.argv.iter().map(|arg| CString::new(&arg[..])).collect::<Result<Vec<_>, _>>()?;
        let streams = [stdin, stdout.1.into(), stderr.1.into()];
        let limits = probity_model::Limits { timeout: order.timeout, ..self.setup.limits };
        let at_start = self.clock.as_ref().map(AtStart);
        let clock = match order.clock {
            Clock::Real => None,
            Clock::Shifted => self.clock.as_ref().map(|clock| clock as &dyn Tracer),
            Clock::ShiftedAtStart => at_start.as_ref().map(|clock| clock as &dyn Tracer),
        };
        let tracer = self.witness.as_ref().map(|witness| witness as &dyn Tracer).or(clock);
        let child = match self.spawner.spawn(&argv, streams, &limits, start.bytes, order, tracer)? {
            Ok(child) => child,
            Err(errno) => return Ok(Reply::CannotStart(errno)),
        };
        let (referee, tracer) = (self.referee.as_ref(), tracer.filter(|_| child.is_traced));
        let around =
            watch::Surroundings { client, referee, tracer, stops: &self.stops, scratch: &self.scratch, start: &start };
        let (mut end, [stdout, stderr]) = match watch::watch(child, [stdout.0, stderr.0], &limits, &around)? {
            (Outcome::Ended(end), output) => (end, output),
            (Outcome::Cancelled, _) => return Ok(Reply::Cancelled),
            (Outcome::Trespassed(deed), _) => return Ok(Reply::Trespassed(deed)),
        };
        let room = limits.output.saturating_sub((stdout.len() + stderr.len()) as u64);
        let changes = self.scratch.changes(&start, room).doing("reading the scratch folder")?;
        if changes.is_none() && matches!(end, End::Exit(_)) {
            end = End::Over(Limit::Output);
        }
        let (stdout, stderr) = (self.scratch.disguise(stdout), self.scratch.disguise(stderr));
        Ok(Reply::Ran(NativeRun { end, stdout, stderr, files: changes.unwrap_or_default() }))
    }
}

/// Enters the scratch folder, which with Landlock is made in `temporary`. Also gives the rules for each run.
fn confine(setup: &Setup, temporary: &Path) -> io::Result<(Scratch, Option<OwnedFd>)> {
    rustix::process::umask(Mode::from_raw_mode(0o022));
    let (scratch, rules) = match setup.backend {
        Backend::Namespaces => {
            let scratch = namespaces::enter(setup)?;
            // A read-only mount still lets a FIFO be written, which Landlock, if present, does not.
            let rules = landlock::rules(scratch.writable()).ok();
            (scratch, rules)
        }
        Backend::Landlock => {
            let scratch = Scratch::on_host(temporary).doing("making a scratch folder")?;
            let rules = landlock::rules(scratch.writable())?;
            sys::drop_capabilities().doing("dropping capabilities")?;
            // Orphans come to us, so none gets away.
            rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
            (scratch, Some(rules))
        }
    };
    std::env::set_current_dir(scratch.path())?;
    Ok((scratch, rules))
}

/// Fills the scratch folder for a run, and gives its standard input.
fn prepare<'a>(setup: &'a Setup, scratch: &Scratch, order: &'a Order) -> io::Result<(OwnedFd, Start<'a>)> {
    let mut files: Vec<_> = setup.fixtures.iter().map(|(name, bytes)| (&name[..], &bytes[..])).collect();
    let stdin = if setup.input_is_file {
        files.push((probity_model::INPUT_NAME.as_bytes(), &order.input));
        File::open("/dev/null")?
    } else {
        scratch::nameless_file(&order.input)?
    };
    Ok((stdin.into(), scratch.fill(&files).doing("filling the scratch folder")?))
}
