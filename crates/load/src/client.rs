//! The event loop. Sockets are registered once, edge-triggered, so a request costs one write and one read.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use probity_grammar::{Generator, Language, Mutator};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create, timerfd_settime,
};

use crate::connection::{Connection, End, Flight};
use crate::{Error, Outcome, Report, Settings};

/// How often time-outs are looked for.
const TICK: Duration = Duration::from_millis(10);
/// A mutant may be cut short, so after this long without a response the server is told that no more is coming.
const MUTANT_WAIT: Duration = Duration::from_millis(100);
const TIMER: Token = Token(usize::MAX);
const READ_BUFFER: usize = 64 << 10;

pub(crate) struct Client<'a> {
    settings: Settings,
    address: SocketAddr,
    generator: Generator<'a>,
    mutator: Option<Mutator<'a>>,
    random: fastrand::Rng,
    poll: Poll,
    /// Wakes us when the next request is due. The poll's own time-out counts only whole milliseconds.
    timer: OwnedFd,
    connections: Vec<Connection>,
    idle: Vec<usize>,
    /// Connections to read again without waiting for an event.
    unread: Vec<usize>,
    began: Instant,
    started: u64,
    /// Whether any connection has carried two responses.
    keeps_alive: bool,
    report: Report,
}

impl<'a> Client<'a> {
    pub fn new(
        language: &'a Language,
        settings: &Settings,
        first: std::net::TcpStream,
        address: SocketAddr,
    ) -> io::Result<Self> {
        let count = settings.connections.get();
        let mut client = Client {
            settings: settings.clone(),
            address,
            generator: Generator::new(language, settings.seed),
            mutator: (settings.mutated > 0.0).then(|| Mutator::new(language, !settings.seed)),
            random: fastrand::Rng::with_seed(settings.seed),
            poll: Poll::new()?,
            timer: timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?,
            connections: std::iter::repeat_with(Connection::default).take(count).collect(),
            idle: (0..count).rev().collect(),
            unread: Vec::new(),
            began: Instant::now(),
            started: 0,
            keeps_alive: false,
            report: Report::new(),
        };
        client.poll.registry().register(&mut SourceFd(&client.timer.as_raw_fd()), TIMER, Interest::READABLE)?;
        first.set_nonblocking(true)?;
        client.attach(0, TcpStream::from_std(first))?;
        client.connections[0].connected = true;
        Ok(client)
    }

    pub fn run(mut self, stop: &AtomicBool) -> Result<Report, Error> {
        let mut events = Events::with_capacity(1024);
        let mut buffer = vec![0; READ_BUFFER];
        let mut next_tick = self.began + TICK;
        loop {
            let now = Instant::now();
            if now >= next_tick {
                self.expire(now);
                next_tick = now + TICK;
            }
            let has_more = !stop.load(Relaxed) && self.start_due(now)?;
            if !has_more && self.idle.len() == self.connections.len() {
                break;
            }
            match self.poll.poll(&mut events, Some(if self.unread.is_empty() { TICK } else { Duration::ZERO })) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                polled => polled?,
            }
            for event in events.iter().filter(|event| event.token() != TIMER) {
                let closing = event.is_read_closed() || event.is_error();
                self.advance(event.token().0, event.is_readable() || closing, closing, &mut buffer);
            }
            for index in std::mem::take(&mut self.unread) {
                self.advance(index, true, false, &mut buffer);
            }
        }
        self.report.elapsed = self.began.elapsed();
        let (keeps_alive, is_gone) = (self.keeps_alive, self.report.aborted.is_some());
        self.report.settle_doubts(|outcome| keeps_alive || is_gone && outcome == Outcome::Unanswered);
        if let Some((rate, time)) =
            self.settings.rate.zip(self.settings.time).filter(|&(_, time)| self.report.elapsed >= time)
        {
            // Those due within the last tick had no fair chance.
            let due = (time.saturating_sub(TICK).as_secs_f64() * rate) as u64;
            self.report.unsent = due.min(self.settings.count.unwrap_or(u64::MAX)).saturating_sub(self.started);
        }
        Ok(self.report)
    }

    /// Starts the requests that are due and have a connection. Returns whether others are still to come.
    fn start_due(&mut self, now: Instant) -> Result<bool, Error> {
        loop {
            let offset = self.settings.rate.map(|rate| Duration::from_secs_f64(self.started as f64 / rate));
            let is_late =
                self.settings.time.is_some_and(|time| (now - self.began).max(offset.unwrap_or_default()) >= time);
            if is_late
                || self.report.aborted.is_some()
                || self.settings.count.is_some_and(|count| self.started >= count)
            {
                return Ok(false);
            }
            let due = offset.map(|offset| self.began + offset);
            if let Some(wait) = due.filter(|&due| due > now).map(|due| due.saturating_duration_since(Instant::now())) {
                let it_value = Timespec { tv_sec: wait.as_secs() as i64, tv_nsec: wait.subsec_nanos().max(1).into() };
                let setting = Itimerspec { it_interval: Timespec::default(), it_value };
                timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &setting).map_err(io::Error::from)?;
                return Ok(true);
            }
            let Some(index) = self.idle.pop() else { return Ok(true) };
            let connection = &mut self.connections[index];
            connection.request.clear();
            let mutator = self.mutator.as_mut().filter(|_| self.random.f64() < self.settings.mutated);
            let mutated = mutator.is_some();
            match mutator {
                Some(mutator) => mutator.mutant(&mut connection.request)?,
                None => self.generator.sentence(&mut connection.request)?,
            }
            let sent = Instant::now();
            connection.flight = Some(Flight { due: due.unwrap_or(sent), sent, mutated, shut: false, is_repeat: false });
            self.started += 1;
            self.send(index);
        }
    }

    fn attach(&mut self, index: usize, mut stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        self.poll.registry().register(&mut stream, Token(index), Interest::READABLE | Interest::WRITABLE)?;
        self.connections[index].stream = Some(stream);
        Ok(())
    }

    fn send(&mut self, index: usize) {
        if self.connections[index].stream.is_none() {
            if let Err(error) = TcpStream::connect(self.address).and_then(|stream| self.attach(index, stream)) {
                return self.finish(index, End::NotConnected(error));
            }
            self.report.connections += 1;
        }
        let end = self.connections[index].restart();
        self.settle(index, end);
    }

    fn advance(&mut self, index: usize, readable: bool, closing: bool, buffer: &mut [u8]) {
        let connection = &mut self.connections[index];
        if connection.flight.is_none() {
            if readable && !connection.is_quiet() {
                connection.close();
            }
            return;
        }
        let closing = closing || connection.unread;
        let end = connection.write().or_else(|| readable.then(|| connection.read(buffer, closing)).flatten());
        self.settle(index, end);
    }

    fn settle(&mut self, index: usize, end: Option<End>) {
        match end {
            Some(end) => self.finish(index, end),
            None if self.connections[index].unread => self.unread.push(index),
            None => {}
        }
    }

    fn expire(&mut self, now: Instant) {
        for index in 0..self.connections.len() {
            let connection = &mut self.connections[index];
            let Some(flight) = &connection.flight else { continue };
            let waited = now - flight.sent;
            if waited >= self.settings.timeout {
                self.finish(index, End::Timeout);
            } else if flight.mutated
                && !flight.shut
                && waited >= MUTANT_WAIT
                && connection.is_sent()
                && !connection.response.started
            {
                connection.shut();
            }
        }
    }

    fn finish(&mut self, index: usize, end: End) {
        let connection = &mut self.connections[index];
        let Some(flight) = connection.flight.take() else { return };
        // A server may close a kept-alive connection just as we reuse it. If our bytes were there already, that looks
        // like a dropped request, and is taken for one unless the server closes after every response.
        let is_stale = matches!(end, End::Closed | End::Reset)
            && connection.answered > 0
            && !connection.response.started
            && !flight.shut;
        let is_unreceived = is_stale && matches!(end, End::Closed) && connection.is_unreceived();
        let is_doubtful = is_stale && !is_unreceived && !self.keeps_alive;
        if is_unreceived || is_doubtful && connection.is_idempotent() {
            connection.close();
            connection.flight = Some(Flight { sent: Instant::now(), is_repeat: is_doubtful, ..flight });
            self.report.resent += 1;
            return self.send(index);
        }
        let outcome = match end {
            _ if is_doubtful => Some(Outcome::Unanswered),
            End::NotConnected(ref error) => {
                self.report.aborted.get_or_insert(format!("cannot connect to {}: {error}", self.settings.server));
                // The server may have died of its first copy.
                flight.is_repeat.then_some(Outcome::Reset)
            }
            End::Answered => Some(Outcome::Status(connection.response.status)),
            End::Closed if flight.shut && !connection.response.started => Some(Outcome::Unanswered),
            End::Malformed if flight.mutated => Some(Outcome::Unanswered),
            End::Malformed => Some(Outcome::Malformed),
            End::Closed | End::Reset => Some(Outcome::Reset),
            End::Timeout => Some(Outcome::Timeout),
        };
        if let Some(outcome) = outcome {
            self.report.add(outcome, &connection.request, flight.due.elapsed());
            if is_doubtful || flight.is_repeat {
                self.report.doubt(outcome, &connection.request);
            }
            self.report.mutated += u64::from(flight.mutated);
        }
        let answered = matches!(end, End::Answered);
        self.keeps_alive |= answered && connection.answered > 0;
        connection.answered += 1;
        // What the server makes of the rest of a mutant is unknown, so it must not reach the next request.
        if !answered || !connection.response.keep_alive || !connection.is_sent() || flight.mutated {
            connection.close();
        }
        self.idle.push(index);
    }
}
