//! Holds all the threads of a running process still.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use super::memory::{Mapping, Memory, status};
use super::restart;
use super::sys::{Event, Events, Thread};
use crate::Error;

/// How often a thread is let run a little, to get it out of the way.
const MOST_NUDGES: u32 = 50;
/// Signal handlers are looked for in this much of a stack.
const MOST_STACK: u64 = 1 << 20;

/// A process whose threads are traced and stopped, until this is dropped.
pub struct Stopped {
    pid: i32,
    threads: BTreeSet<Thread>,
    /// Job control has stopped it, so it must not run.
    is_suspended: bool,
    pub events: Events,
}

impl Stopped {
    pub fn new(pid: i32) -> Result<Self, Error> {
        let mut process = Stopped { pid, threads: BTreeSet::new(), is_suspended: false, events: Events::default() };
        process.stop_new_threads()?;
        Ok(process)
    }

    /// Goes on until there is no thread left that could have made another.
    fn stop_new_threads(&mut self) -> Result<(), Error> {
        loop {
            let tasks =
                std::fs::read_dir(format!("/proc/{}/task", self.pid)).map_err(|_| Error::NoProcess(self.pid))?;
            let ids = tasks.filter_map(|task| task.ok()?.file_name().to_str()?.parse().ok());
            let is_alive =
                |thread: &Thread| status(thread.0, "State").is_some_and(|state| state != "Z" && state != "X");
            let new: Vec<_> =
                ids.map(Thread).filter(|thread| !self.threads.contains(thread)).filter(is_alive).collect();
            if new.is_empty() {
                return if self.threads.is_empty() { Err(Error::NoProcess(self.pid)) } else { Ok(()) };
            }
            let mut running = BTreeSet::new();
            let mut refusal = None;
            for thread in new {
                match thread.seize(0).and_then(|()| thread.interrupt()) {
                    Ok(()) => drop(running.insert(thread)),
                    Err(_) if is_alive(&thread) => refusal = Some(thread),
                    Err(_) => {}
                }
            }
            self.await_stops(running)?;
            if let Some(thread) = refusal {
                return Err(super::forbidden(thread.0));
            }
        }
    }

    fn await_stops(&mut self, mut running: BTreeSet<Thread>) -> io::Result<()> {
        while !running.is_empty() {
            let (thread, event) = self.events.next()?;
            match event {
                // Another child of this thread, or a stopped thread that was killed.
                Event::Ended(_) => {
                    running.remove(&thread);
                    self.threads.remove(&thread);
                }
                Event::Signal(signal) => drop(thread.interrupt().and_then(|()| thread.resume(signal))),
                Event::Exec => {
                    self.threads = [thread].into();
                    return Err(io::Error::other("it has just started another program"));
                }
                _ => {
                    self.is_suspended |= matches!(event, Event::Suspended(_));
                    running.remove(&thread);
                    self.threads.insert(thread);
                    let _ = thread.registers().and_then(|registers| restart::hide_interruption(thread, &registers));
                }
            }
        }
        Ok(())
    }

    /// Its memory, through the thread that errands borrow.
    pub fn memory(&self) -> Result<Memory, Error> {
        Ok(Memory::open(*self.threads.first().ok_or(Error::NoProcess(self.pid))?)?)
    }

    /// Lets each thread that would go on from a bad place run until it is elsewhere. Gives the places that remain.
    pub fn clear(&mut self, is_bad: impl Fn(u64) -> bool) -> Result<Vec<u64>, Error> {
        let mut nudges = 0;
        loop {
            let memory = self.memory()?;
            let mappings = memory.mappings()?;
            let (mut places, mut in_the_way) = (Vec::new(), BTreeSet::new());
            for &thread in &self.threads {
                for place in resumption_points(thread, &memory, &mappings)?.into_iter().filter(|&place| is_bad(place)) {
                    places.push(place);
                    in_the_way.insert(thread);
                }
            }
            if places.is_empty() || self.is_suspended || nudges == MOST_NUDGES {
                return Ok(places);
            }
            nudges += 1;
            in_the_way.iter().try_for_each(|thread| thread.resume(0))?;
            std::thread::sleep(Duration::from_micros(100));
            // A thread that has ended meanwhile says so in its event.
            in_the_way.iter().for_each(|thread| drop(thread.interrupt()));
            self.await_stops(in_the_way)?;
            self.stop_new_threads()?;
        }
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        for thread in &self.threads {
            let _ = thread.detach();
        }
    }
}

/// Where a thread goes on from: now, after a restarted call, and when its signal handlers return.
fn resumption_points(thread: Thread, memory: &Memory, mappings: &[Mapping]) -> io::Result<Vec<u64>> {
    let registers = thread.registers()?;
    let mut places = vec![registers.rip, restart::resumed(&registers).rip];
    let top = registers.rsp / 8 * 8;
    if let Some(stack) = mappings.iter().find(|mapping| mapping.range.contains(&top)) {
        let bytes = memory.read(top, (stack.range.end - top).min(MOST_STACK) as usize).unwrap_or_default();
        places.extend(restart::interrupted_at(&bytes));
    }
    Ok(places)
}
