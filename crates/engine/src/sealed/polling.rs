//! Waiting for descriptors. Only an empty pipe is ever not ready.

use libc::*;

use super::descriptors::{MOST_DESCRIPTORS, OpenFile};
use super::tree::Node;
use super::{Answer, Sealed, errno};

impl Sealed {
    pub(super) fn is_readable(&self, open: &OpenFile) -> bool {
        let descriptors = &self.state.descriptors;
        match open.node {
            Node::Pipe(pipe) => !descriptors.pipes[pipe].is_empty() || !descriptors.has_end(pipe, OpenFile::can_write),
            Node::Stream(_) => false,
            _ => true,
        }
    }

    fn events(&self, open: &OpenFile) -> i16 {
        (if self.is_readable(open) { POLLIN } else { 0 }) | if open.can_write() { POLLOUT } else { 0 }
    }

    /// Ends a call that found so many descriptors ready. One that finds none lets the other threads have a turn.
    fn report_ready(&mut self, ready: u64) -> Answer {
        if ready > 0 { Ok(ready) } else { self.wait(Some(0), 0) }
    }

    /// Nothing is ready: asks again later, until the time is over.
    fn wait_for_descriptors(&mut self, timeout: Option<u64>) -> Answer {
        self.retry_within(timeout)?;
        self.report_ready(0)
    }

    pub(super) fn poll(&mut self, list: u64, count: u64, timeout: Option<u64>) -> Answer {
        if count > MOST_DESCRIPTORS as u64 {
            return errno(EINVAL);
        }
        let mut ready = 0;
        for entry in (0..count).map(|index| list.wrapping_add(8 * index)) {
            let [word] = self.memory.words(entry)?;
            let events = match self.open_file(word) {
                _ if (word as i32) < 0 => 0,
                Ok(open) => (word >> 32) as i16 & self.events(open),
                Err(_) => POLLNVAL,
            };
            self.put(entry + 6, &events.to_le_bytes())?;
            ready += u64::from(events != 0);
        }
        if ready > 0 { Ok(ready) } else { self.wait_for_descriptors(timeout) }
    }

    pub(super) fn select(&mut self, count: i32, sets: [u64; 3], timeout: Option<u64>) -> Answer {
        let count = usize::try_from(count).or(errno(EINVAL))?.min(MOST_DESCRIPTORS);
        let mut results = Vec::new();
        let mut ready = 0;
        for (kind, address) in sets.into_iter().enumerate().filter(|(_, address)| *address != 0) {
            let mut bits = self.memory.bytes(address, count.div_ceil(8))?.to_vec();
            for number in 0..count {
                let (byte, bit) = (&mut bits[number / 8], 1 << (number % 8));
                if *byte & bit != 0 && [self.is_readable(self.open_file(number as u64)?), true, false][kind] {
                    ready += 1;
                } else {
                    *byte &= !bit;
                }
            }
            results.push((address, bits));
        }
        if ready == 0 {
            self.retry_within(timeout)?;
        }
        results.into_iter().try_for_each(|(address, bits)| self.put(address, &bits))?;
        self.report_ready(ready)
    }

    /// `epoll_ctl`. As on Linux, a regular file cannot be watched.
    pub(super) fn watch(&mut self, poller: u64, operation: i32, number: u64, event: u64) -> Answer {
        if !matches!(self.open_file(number)?.node, Node::Pipe(_) | Node::Stream(_)) {
            return errno(EPERM);
        }
        let key = [poller as u32, number as u32];
        if operation == EPOLL_CTL_DEL {
            self.state.descriptors.watched.remove(&key);
        } else {
            let (events, [data]) = (self.memory.int(event)?, self.memory.words(event.wrapping_add(4))?);
            self.state.descriptors.watched.insert(key, (events, data));
        }
        Ok(0)
    }

    /// `epoll_wait`. Every watch acts as level-triggered.
    pub(super) fn await_events(&mut self, poller: u64, result: u64, most: u32, timeout: Option<u64>) -> Answer {
        let watched = self.state.descriptors.watched.range([poller as u32, 0]..=[poller as u32, u32::MAX]);
        let ready = watched.filter_map(|(&[_, number], &(wanted, data))| {
            let events = wanted & self.events(self.open_file(number.into()).ok()?) as u32;
            (events != 0).then(|| [&events.to_le_bytes()[..], &data.to_le_bytes()].concat())
        });
        let records: Vec<_> = ready.take(most as usize).collect();
        self.put(result, &records.concat())?;
        if records.is_empty() { self.wait_for_descriptors(timeout) } else { Ok(records.len() as u64) }
    }
}

/// A timeout in milliseconds as nanoseconds; a negative one is for ever.
pub fn milliseconds(timeout: u64) -> Option<u64> {
    u64::try_from(timeout as i32).ok().map(|timeout| timeout * 1_000_000)
}
