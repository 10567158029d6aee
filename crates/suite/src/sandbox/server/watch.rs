//! Watches one run to its end: gathers its output and holds it to its limits.

use std::io::{self, PipeReader, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use probity_model::Limits;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::processes::{self, Ended, MAX_TASKS};
use super::referee::Referee;
use super::scratch::{Scratch, Start};
use super::spawn::Child;
use super::tracing::{Stops, Tracer};
use crate::{End, Limit};

/// The time between two looks at a run. Most runs end before the first.
const TICK: Duration = Duration::from_millis(10);

/// The most stops that are served before the client, the pipes and the limits get their turn.
const STOPS_AT_ONCE: usize = 256;

/// A run that gets no CPU is given up after this many timeouts, and as many seconds.
const WALL_CLOCK_FACTOR: u32 = 60;

/// The kernel's figure for peak memory includes mapped code, which the limit does not.
const CODE_ALLOWANCE: u64 = 64 << 20;

pub struct Surroundings<'a> {
    pub client: &'a UnixStream,
    pub referee: Option<&'a Referee>,
    pub tracer: Option<&'a dyn Tracer>,
    pub stops: &'a Stops,
    pub scratch: &'a Scratch,
    pub start: &'a Start<'a>,
}

pub enum Outcome {
    Ended(End),
    /// By the client, or because it went away.
    Cancelled,
    /// The witness saw the run try this.
    Trespassed(String),
}

struct Watch<'a> {
    child: Child,
    limits: &'a Limits,
    around: &'a Surroundings<'a>,
    pipes: [Option<PipeReader>; 2],
    output: [Vec<u8>; 2],
    /// Time for which the whole run slept, and CPU time of the orphans that have ended.
    charged: Duration,
    started: Instant,
}

/// Returns how the run ended, with its standard output and error. None of its processes is left.
pub fn watch(
    child: Child,
    pipes: [PipeReader; 2],
    limits: &Limits,
    around: &Surroundings,
) -> io::Result<(Outcome, [Vec<u8>; 2])> {
    let (pipes, started) = (pipes.map(Some), Instant::now());
    let mut watch =
        Watch { child, limits, around, pipes, output: Default::default(), charged: Duration::ZERO, started };
    let end = watch.until_end();
    processes::kill_all();
    let mut end = match end? {
        Outcome::Ended(end) => end,
        other => return Ok((other, watch.output)),
    };
    for (pipe, output) in watch.pipes.iter_mut().zip(&mut watch.output) {
        let Some(pipe) = pipe else { continue };
        // No writer is left, but the other end may still lie unread in a socket, so this must not wait for it to close.
        rustix::fs::fcntl_setfl(&pipe, rustix::fs::OFlags::NONBLOCK)?;
        let _ = pipe.read_to_end(output);
    }
    if matches!(end, End::Exit(_)) && watch.written() > limits.output {
        end = End::Over(Limit::Output);
    }
    Ok((Outcome::Ended(end), watch.output))
}

impl Watch<'_> {
    fn until_end(&mut self) -> io::Result<Outcome> {
        let mut next_look = self.started + TICK;
        let mut pause = TICK;
        loop {
            let [client, ended, stdout, stderr, referee, stopped] = self.wait(next_look)?;
            if client {
                return Ok(Outcome::Cancelled);
            }
            for stream in (0..2).filter(|&stream| [stdout, stderr][stream]) {
                self.read(stream)?;
            }
            if self.written() > self.limits.output {
                return Ok(Outcome::Ended(End::Over(Limit::Output)));
            }
            if let Some(referee) = self.around.referee.filter(|_| referee) {
                referee.answer();
            }
            if stopped {
                self.around.stops.take_notice();
                if let Some(outcome) = self.reap()? {
                    return Ok(outcome);
                }
            }
            let now = Instant::now();
            if ended || now >= next_look {
                if let Some(outcome) = self.reap()?.or_else(|| self.look(pause).map(Outcome::Ended)) {
                    return Ok(outcome);
                }
                // Looking at many files or threads is slow, and must not become the main work.
                pause = now.elapsed().clamp(TICK, 5 * TICK);
                next_look = Instant::now() + pause;
            }
        }
    }

    /// Which of the client, the child, its two streams, the referee and the tracer need attention.
    fn wait(&self, until: Instant) -> io::Result<[bool; 6]> {
        let [stdout, stderr] = self.pipes.each_ref().map(|pipe| pipe.as_ref().map(AsFd::as_fd));
        let (client, child) = (self.around.client.as_fd(), self.child.handle.as_fd());
        let (referee, stops) =
            (self.around.referee.map(AsFd::as_fd), self.around.tracer.map(|_| self.around.stops.as_fd()));
        let sources = [Some(client), Some(child), stdout, stderr, referee, stops];
        // The client stands in for those that are absent.
        let mut fds = sources.map(|fd| PollFd::from_borrowed_fd(fd.unwrap_or(client), PollFlags::IN));
        let timeout = Timespec::try_from(until.saturating_duration_since(Instant::now())).map_err(io::Error::other)?;
        rustix::io::retry_on_intr(|| poll(&mut fds, Some(&timeout)))?;
        Ok(fds.map(|fd| !fd.revents().is_empty()))
    }

    fn read(&mut self, stream: usize) -> io::Result<()> {
        let (Some(pipe), output) = (&self.pipes[stream], &mut self.output[stream]) else { return Ok(()) };
        output.reserve(16 << 10);
        if rustix::io::read(pipe, rustix::buffer::spare_capacity(output))? == 0 {
            self.pipes[stream] = None;
        }
        Ok(())
    }

    fn written(&self) -> u64 {
        self.output.iter().map(|output| output.len() as u64).sum()
    }

    fn reap(&mut self) -> io::Result<Option<Outcome>> {
        let mut stops = 0;
        while stops < STOPS_AT_ONCE
            && let Some(ended) = processes::reap(libc::WNOHANG)?
        {
            if let Some(tracer) = self.around.tracer.filter(|_| libc::WIFSTOPPED(ended.status)) {
                stops += 1;
                if let Some(deed) = tracer.resume(ended.pid, ended.status) {
                    return Ok(Some(Outcome::Trespassed(deed)));
                }
            } else if ended.pid == self.child.pid {
                return Ok(Some(Outcome::Ended(self.judge(&ended))));
            } else if self.around.tracer.is_none() {
                // A tracer also hears of threads and of others' children, whose time is counted elsewhere.
                self.charged += ended.cpu;
            }
        }
        Ok(None)
    }

    fn judge(&self, ended: &Ended) -> End {
        // The child's peak starts from that of the server, whose memory it borrowed.
        let excess = ended.peak_memory.saturating_sub(self.limits.memory).saturating_sub(CODE_ALLOWANCE);
        if excess > 0 && excess > processes::memory_in("/proc/self/status", &["VmHWM"]) {
            End::Over(Limit::Memory)
        } else if libc::WIFEXITED(ended.status) {
            End::Exit(libc::WEXITSTATUS(ended.status) as u8)
        } else if libc::WTERMSIG(ended.status) == libc::SIGXFSZ {
            End::Over(Limit::Output)
        } else {
            End::Signal(libc::WTERMSIG(ended.status))
        }
    }

    /// A run is charged for its CPU time and for sleeping, but not for waiting its turn on a loaded machine.
    fn look(&mut self, pause: Duration) -> Option<End> {
        let usage = processes::usage();
        if !usage.is_busy {
            self.charged += pause;
        }
        let timeout = self.limits.timeout;
        let wall_clock_limit = timeout.saturating_add(Duration::from_secs(1)).saturating_mul(WALL_CLOCK_FACTOR);
        if usage.tasks > MAX_TASKS {
            Some(End::Over(Limit::Processes))
        } else if usage.memory > self.limits.memory {
            Some(End::Over(Limit::Memory))
        } else if self.around.scratch.is_overfull(self.around.start, self.limits) {
            Some(End::Over(Limit::Output))
        } else {
            (usage.cpu + self.charged > timeout || self.started.elapsed() > wall_clock_limit).then_some(End::Hang)
        }
    }
}
