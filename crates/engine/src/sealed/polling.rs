//! Waiting for descriptors. Only an empty pipe is ever not ready.

use libc::*;

use super::descriptors::{MOST_DESCRIPTORS, OpenFile};
use super::tree::Node;
use super::{Answer, Sealed, Stop, errno};

const READABLE: i16 = POLLIN | POLLRDNORM;
const WRITABLE: i16 = POLLOUT | POLLWRNORM;
/// These are told whether they were asked for or not.
const UNASKED: i16 = POLLERR | POLLHUP;
/// What counts as ready in each of the three sets of `select`.
const SELECTED: [i16; 3] = [READABLE | UNASKED, WRITABLE | POLLERR, POLLPRI];

/// What an `epoll` descriptor wants to know of another.
#[derive(Clone, Copy)]
pub struct Interest {
    /// Events and flags. None is left once a one-shot watch has fired.
    wanted: u32,
    /// The program's own word.
    data: u64,
    pipe: Option<usize>,
    /// The events that an edge-triggered watch has told of, and that have not happened anew.
    told: u32,
}

impl Interest {
    /// Which of the descriptor's present events to report now.
    fn fire(&mut self, present: i16) -> Option<u32> {
        let events = self.wanted & present as u32;
        if events & !self.told == 0 {
            return None;
        } else if self.wanted & EPOLLONESHOT as u32 != 0 {
            self.wanted = 0;
        } else if self.wanted & EPOLLET as u32 != 0 {
            self.told = events;
        }
        Some(events)
    }
}

/// How a call waits.
#[derive(Clone, Copy)]
pub struct Patience {
    /// Nanoseconds; `None` is for ever.
    timeout: Option<u64>,
    /// Where the time left goes, or 0, and the nanoseconds in a unit of its fraction.
    time_left: (u64, u64),
    /// The address of the signal mask to wait under, or 0.
    mask: u64,
}

impl Patience {
    /// A negative timeout is for ever.
    pub fn milliseconds(timeout: u64, mask: u64) -> Self {
        let timeout = u64::try_from(timeout as i32).ok().map(|timeout| timeout * 1_000_000);
        Self { timeout, time_left: (0, 1), mask }
    }
}

impl Sealed {
    /// From the address of a `timespec` or a `timeval`.
    pub(super) fn patience(&self, time: u64, unit: u64, mask: u64) -> Answer<Patience> {
        Ok(Patience { timeout: self.duration(time, unit)?, time_left: (time, unit), mask })
    }

    pub(super) fn would_block(&self, open: &OpenFile) -> bool {
        self.events(open) & (READABLE | POLLHUP) == 0
    }

    fn events(&self, open: &OpenFile) -> i16 {
        let descriptors = &self.state.descriptors;
        let only = |holds: bool, events: i16| if holds { events } else { 0 };
        match open.node {
            Node::Pipe(pipe) => {
                let incoming = only(!descriptors.pipes[pipe].is_empty(), READABLE)
                    | only(!descriptors.has_end(pipe, OpenFile::can_write), POLLHUP);
                let outgoing = WRITABLE | only(!descriptors.has_end(pipe, OpenFile::can_read), POLLERR);
                only(open.can_read(), incoming) | only(open.can_write(), outgoing)
            }
            Node::Stream(_) => WRITABLE,
            _ => READABLE | WRITABLE,
        }
    }

    /// One try of a call that waits. `look` counts what is ready, and is told whether the time is over.
    fn await_descriptors(&mut self, patience: Patience, look: impl FnOnce(&mut Self, bool) -> Answer) -> Answer {
        self.suspend_mask(patience.mask)?;
        let is_over = self.retry_within(patience.timeout).is_ok();
        let ready = look(self, is_over);
        let found_none = matches!(ready, Ok(0));
        let is_interrupted = found_none && self.is_interrupted();
        if found_none && !is_over && !is_interrupted {
            return Err(Stop::Retry);
        }
        if let Some(deadline) = self.state.threads.current().call.deadline {
            // As on Linux, a timeout that is read-only is no error.
            self.put_time_left(patience.time_left.0, deadline, patience.time_left.1).ok();
        }
        if is_interrupted {
            return errno(EINTR);
        }
        self.restore_mask();
        // A call that found nothing lets the other threads have a turn.
        if found_none && !self.is_interrupted() { self.wait(Some(0), 0) } else { ready }
    }

    pub(super) fn poll(&mut self, list: u64, count: u64, patience: Patience) -> Answer {
        if count > MOST_DESCRIPTORS as u64 {
            return errno(EINVAL);
        }
        self.await_descriptors(patience, |this, _| {
            let mut ready = 0;
            for entry in (0..count).map(|index| list.wrapping_add(8 * index)) {
                let [word] = this.memory.words(entry)?;
                let events = match this.open_file(word) {
                    _ if (word as i32) < 0 => 0,
                    Ok(open) => ((word >> 32) as i16 | UNASKED) & this.events(open),
                    Err(_) => POLLNVAL,
                };
                this.put(entry + 6, &events.to_le_bytes())?;
                ready += u64::from(events != 0);
            }
            Ok(ready)
        })
    }

    pub(super) fn select(&mut self, count: i32, sets: [u64; 3], patience: Patience) -> Answer {
        let count = usize::try_from(count).or(errno(EINVAL))?.min(MOST_DESCRIPTORS);
        self.await_descriptors(patience, |this, is_over| {
            let mut results = Vec::new();
            let mut ready = 0;
            for (address, wanted) in sets.into_iter().zip(SELECTED).filter(|(address, _)| *address != 0) {
                let mut bits = this.memory.bytes(address, count.div_ceil(8))?.to_vec();
                for number in 0..count {
                    let (byte, bit) = (&mut bits[number / 8], 1 << (number % 8));
                    if *byte & bit != 0 && this.events(this.open_file(number as u64)?) & wanted != 0 {
                        ready += 1;
                    } else {
                        *byte &= !bit;
                    }
                }
                results.push((address, bits));
            }
            if ready > 0 || is_over {
                results.into_iter().try_for_each(|(address, bits)| this.put(address, &bits))?;
            }
            Ok(ready)
        })
    }

    /// `pselect6`, whose last argument points to the address of its mask.
    pub(super) fn select_under_mask(&mut self, count: i32, sets: [u64; 3], time: u64, last: u64) -> Answer {
        let [mask] = if last == 0 { [0] } else { self.memory.words(last)? };
        self.select(count, sets, self.patience(time, 1, mask)?)
    }

    /// `epoll_ctl`. As on Linux, a regular file cannot be watched.
    pub(super) fn watch(&mut self, poller: u64, operation: i32, number: u64, event: u64) -> Answer {
        let pipe = match self.open_file(number)?.node {
            Node::Pipe(pipe) => Some(pipe),
            Node::Stream(_) => None,
            _ => return errno(EPERM),
        };
        let (key, watched) = ([poller as u32, number as u32], &mut self.state.descriptors.watched);
        match (operation, watched.contains_key(&key)) {
            (EPOLL_CTL_ADD, false) | (EPOLL_CTL_MOD, true) => {
                let (events, [data]) = (self.memory.int(event)?, self.memory.words(event.wrapping_add(4))?);
                watched.insert(key, Interest { wanted: events | UNASKED as u32, data, pipe, told: 0 });
            }
            (EPOLL_CTL_DEL, true) => _ = watched.remove(&key),
            (EPOLL_CTL_ADD, true) => return errno(EEXIST),
            (EPOLL_CTL_MOD | EPOLL_CTL_DEL, false) => return errno(ENOENT),
            _ => return errno(EINVAL),
        }
        Ok(0)
    }

    /// A transfer through a pipe is an edge: each write for its readers and, in an `eventfd`, each read for its writers.
    pub(super) fn note_edge(&mut self, pipe: usize, was_written: bool) {
        let renewed = if was_written { READABLE } else { WRITABLE };
        let watches = self.state.descriptors.watched.values_mut().filter(|interest| interest.pipe == Some(pipe));
        watches.for_each(|interest| interest.told &= !(renewed as u32));
    }

    /// `epoll_wait`.
    pub(super) fn await_events(&mut self, poller: u64, result: u64, most: u32, patience: Patience) -> Answer {
        let keys = [poller as u32, 0]..=[poller as u32, u32::MAX];
        self.await_descriptors(patience, |this, _| {
            let events = |number: u32| this.open_file(number.into()).map_or(0, |open| this.events(open));
            let watched = this.state.descriptors.watched.range(keys.clone());
            let present: Vec<_> = watched.map(|(&[_, number], _)| events(number)).collect();
            let watched = this.state.descriptors.watched.range_mut(keys).zip(present);
            let ready = watched.filter_map(|((_, interest), present)| {
                Some([&interest.fire(present)?.to_le_bytes()[..], &interest.data.to_le_bytes()].concat())
            });
            let records: Vec<_> = ready.take(most as usize).collect();
            this.put(result, &records.concat())?;
            Ok(records.len() as u64)
        })
    }
}
