//! Waiting for descriptors. Only an empty pipe is ever not ready.

use libc::*;

use super::descriptors::{MOST_DESCRIPTORS, OpenFile};
use super::tree::Node;
use super::{Answer, Sealed, Stop, errno};

impl Sealed {
    pub(super) fn is_readable(&self, open: &OpenFile) -> bool {
        let descriptors = &self.state.descriptors;
        match open.node {
            Node::Pipe(pipe) => !descriptors.pipes[pipe].is_empty() || !descriptors.has_end(pipe, OpenFile::can_write),
            Node::Stream(_) => false,
            _ => true,
        }
    }

    /// Nothing is ready: sleeps out the timeout, or else asks again later.
    fn wait_for_descriptors(&mut self, timeout: Option<u64>) -> Answer {
        if timeout.is_some() { self.wait(timeout, 0) } else { Err(Stop::Retry) }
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
                Ok(open) => (word >> 32) as i16 & (POLLOUT | if self.is_readable(open) { POLLIN } else { 0 }),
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
        if ready > 0 || timeout.is_some() {
            results.into_iter().try_for_each(|(address, bits)| self.put(address, &bits))?;
        }
        if ready > 0 { Ok(ready) } else { self.wait_for_descriptors(timeout) }
    }

    /// `epoll_ctl`. Runtimes put only their own wake-up pipe there, so `epoll_wait` just naps and reports nothing.
    pub(super) fn watch(&mut self, number: u64) -> Answer {
        if matches!(self.open_file(number)?.node, Node::Pipe(_)) { Ok(0) } else { errno(EPERM) }
    }
}
