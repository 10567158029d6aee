//! The workers as a whole: starts them, notices when one dies or stalls, and remembers what it was running.

use std::collections::BTreeSet;
use std::process::ExitStatus;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use probity_model::Case;
use probity_suite::Builds;

use crate::board::Counts;
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::link::{Link, Post};
use crate::protocol::{Activity, Order, Reply, Setup, Started};

/// How often the supervisor looks at the clock.
const TICK: Duration = Duration::from_millis(10);
/// How often it looks whether the program has been rebuilt.
const REBUILD_CHECK: Duration = Duration::from_millis(200);
/// A worker has stalled after this many timeouts without a sign of life. A symbolic run is far slower than a plain one.
const STALL_TIMEOUTS: u32 = 30;
const SHORTEST_STALL: Duration = Duration::from_secs(5);
/// One order is given up after it has ended this many workers.
const MOST_ATTEMPTS: usize = 40;
const MOST_STARTS: usize = 3;

#[expect(clippy::large_enum_variant, reason = "events are handled one at a time, and never stored")]
pub enum Event {
    Reply(Reply),
    /// The worker is gone, after this much searching.
    Died(Counts),
}

pub struct Crew {
    setup: Setup,
    seats: Vec<Option<Link>>,
    inbox: Receiver<Post>,
    post: Sender<Post>,
    /// The files that the workers run, and when they were last seen to be unchanged.
    pub builds: Builds,
    builds_checked: Instant,
    /// The cases that workers were running when they died, in order and without repeats.
    pub last_cases: Vec<Case>,
    /// How each worker ended that was not meant to.
    pub deaths: Vec<ExitStatus>,
    /// What the engine refused or did not model.
    pub notes: BTreeSet<String>,
}

impl Crew {
    pub fn new(setup: Setup, seats: usize) -> Self {
        let (post, inbox) = mpsc::channel();
        let seats = std::iter::repeat_with(|| None).take(seats).collect();
        let (builds, builds_checked) = (Builds::of(&setup.target), Instant::now());
        Self {
            setup,
            seats,
            inbox,
            post,
            builds,
            builds_checked,
            last_cases: Vec::new(),
            deaths: Vec::new(),
            notes: BTreeSet::new(),
        }
    }

    pub fn seats(&self) -> usize {
        self.seats.len()
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    pub fn link(&self, seat: usize) -> Option<&Link> {
        self.seats[seat].as_ref()
    }

    /// Starts a worker first, if the seat has none.
    pub fn send(&mut self, seat: usize, order: &Order) -> Result<()> {
        self.hire(seat)?.send(order).map_err(Error::Worker)
    }

    fn hire(&mut self, seat: usize) -> Result<&mut Link> {
        match &mut self.seats[seat] {
            Some(link) => Ok(link),
            empty => Ok(empty.insert(Link::spawn(&self.setup, self.post.clone()).map_err(Error::Worker)?)),
        }
    }

    pub fn dismiss(&mut self, seat: usize) {
        self.seats[seat] = None;
    }

    /// Keeps the workers off the cores during `work`, so that they do not distort its timing.
    pub fn frozen<T>(&mut self, work: impl FnOnce() -> T) -> T {
        self.seats.iter_mut().flatten().for_each(|link| link.freeze(true));
        let result = work();
        self.seats.iter_mut().flatten().for_each(|link| link.freeze(false));
        result
    }

    /// Starts the first worker, and waits until the program is about to read its input.
    pub fn start(&mut self, clock: &Clock) -> Result<Started> {
        let started =
            self.first_reply(clock, |reply| if let Reply::Ready(started) = reply { Some(started) } else { None })?;
        started.modules.iter().for_each(|module| self.builds.add(&module.path));
        Ok(started)
    }

    /// Starts the first worker, and waits for what it says unasked.
    pub fn first_reply<T>(&mut self, clock: &Clock, answer: impl Fn(Reply) -> Option<T>) -> Result<T> {
        while self.deaths.len() < MOST_STARTS {
            self.hire(0)?;
            if let Some((_, Event::Reply(reply))) = self.poll(|_| false)?
                && let Some(answer) = answer(reply)
            {
                return Ok(answer);
            }
            if clock.is_interrupted() || clock.left().is_zero() {
                return Err(Error::NotStarted(self.setup.target.program.clone()));
            }
        }
        Err(self.gives_up())
    }

    /// Waits a moment for news from any seat. `resting` says which workers have nothing to do.
    pub fn poll(&mut self, resting: impl Fn(usize) -> bool) -> Result<Option<(usize, Event)>> {
        if self.builds_checked.elapsed() > REBUILD_CHECK {
            self.builds.check()?;
            self.builds_checked = Instant::now();
        }
        let stall = self.setup.target.limits.timeout.saturating_mul(STALL_TIMEOUTS).max(SHORTEST_STALL);
        for (seat, link) in self.seats.iter_mut().enumerate() {
            if let Some(link) = link
                && link.silence(resting(seat)) > stall
            {
                link.kill();
            }
        }
        let Ok((id, reply)) = self.inbox.recv_timeout(TICK) else { return Ok(None) };
        let Some(seat) = self.seats.iter().position(|link| link.as_ref().is_some_and(|link| link.id() == id)) else {
            return Ok(None);
        };
        let event = match reply {
            Some(Reply::CannotLoad(cause)) => return Err(Error::Load(self.setup.target.program.clone(), cause)),
            Some(Reply::EndedEarly(end)) => return Err(Error::ended_early(&self.setup.target, &end)),
            Some(reply) => Event::Reply(reply),
            None => Event::Died(self.bury(seat)?),
        };
        Ok(Some((seat, event)))
    }

    /// One death may be bad luck, such as a kill from outside. A case is no longer run after two, but no longer
    /// traced after one, since that loses no test.
    fn bury(&mut self, seat: usize) -> Result<Counts> {
        let Some(mut link) = self.seats[seat].take() else { return Ok(Counts::default()) };
        self.deaths.push(link.reap().map_err(Error::Worker)?);
        if let Some((activity, case)) = link.board.last_posted() {
            let again = self.last_cases.contains(&case);
            if again || activity == Activity::Trace {
                self.setup.poison.push((activity, case.clone()));
            }
            if !again {
                self.last_cases.push(case);
            }
        }
        Ok(link.board.counts())
    }

    /// Has a worker carry out an order after the search, and replaces it as often as it dies. `order` is told whether
    /// this is the first attempt, and `answer` picks out the reply. Shrinking ends after `patience`.
    pub fn call<T>(
        &mut self,
        clock: &Clock,
        patience: Duration,
        order: impl Fn(bool) -> Order,
        answer: impl Fn(Reply) -> Option<T>,
    ) -> Result<T> {
        let start = Instant::now();
        let seat = self.seats.iter().position(Option::is_some).unwrap_or(0);
        for attempt in 0..MOST_ATTEMPTS {
            let hurry = || start.elapsed() >= patience || clock.is_in_a_hurry();
            let link = self.hire(seat)?;
            link.board.header().hurry.set(hurry().into());
            // It has been resting until now.
            link.silence(true);
            self.send(seat, &order(attempt == 0))?;
            while let Some(link) = self.link(seat) {
                link.board.header().hurry.set(hurry().into());
                if let Some((_, Event::Reply(reply))) = self.poll(|other| other != seat)?
                    && let Some(answer) = answer(reply)
                {
                    return Ok(answer);
                }
            }
        }
        Err(self.gives_up())
    }

    /// Whether a plain run of this case ends the worker that makes it.
    pub fn is_deadly(&mut self, clock: &Clock, case: &Case) -> Result<bool> {
        let is_poison = |crew: &Self| crew.setup.poison.iter().any(|(how, it)| *how == Activity::Run && it == case);
        if !is_poison(self) {
            let order = |_| Order::Select { kept: vec![case.clone()], candidates: Vec::new(), effort: 0 };
            self.call(clock, Duration::ZERO, order, |reply| matches!(reply, Reply::Selected { .. }).then_some(()))?;
        }
        Ok(is_poison(self))
    }

    fn gives_up(&self) -> Error {
        Error::KeepsDying(self.setup.target.program.clone(), self.deaths.last().copied().unwrap_or_default())
    }
}
