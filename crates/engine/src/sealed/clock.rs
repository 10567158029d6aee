//! Time. It starts at the same moment in every run, and moves only when it is read, slept or spun away.

use libc::*;

use super::signals::Sender;
use super::{Answer, Sealed, errno};

/// 2001-09-09 01:46:40 UTC. Output that depends on the date then differs from any native run's, and is found out.
pub const START_OF_TIME: u64 = 1_000_000_000;
const UPTIME: u64 = 1000;
const SECOND: u64 = 1_000_000_000;
const LONGEST_UPTIME: u64 = 100 * 86_400 * SECOND;

impl Sealed {
    /// A clock's reading when the program starts.
    fn origin(&self, clock: i32) -> u64 {
        let lateness = self.surroundings.lateness;
        match clock {
            CLOCK_REALTIME | CLOCK_REALTIME_COARSE | CLOCK_TAI => START_OF_TIME * SECOND + lateness,
            CLOCK_PROCESS_CPUTIME_ID | CLOCK_THREAD_CPUTIME_ID => 0,
            _ => UPTIME * SECOND + lateness % LONGEST_UPTIME,
        }
    }

    /// Nanoseconds since the program started.
    pub fn read_clock(&mut self) -> u64 {
        self.state.now = self.state.now.saturating_add(self.surroundings.take_reading());
        self.state.now
    }

    /// Writes seconds, and their fraction in units of so many nanoseconds.
    pub(super) fn clock_time(&mut self, clock: i32, result: u64, unit: u64) -> Answer {
        let time = self.origin(clock).saturating_add(self.read_clock());
        self.offer(result, &[time / SECOND, time % SECOND / unit])
    }

    pub(super) fn seconds(&mut self, result: u64) -> Answer {
        let seconds = self.origin(CLOCK_REALTIME).saturating_add(self.read_clock()) / SECOND;
        self.offer(result, &[seconds]).map(|_| seconds)
    }

    /// Reads a `timespec` or a `timeval` as nanoseconds; a null pointer is for ever.
    pub(super) fn duration(&self, address: u64, unit: u64) -> Answer<Option<u64>> {
        if address == 0 {
            return Ok(None);
        }
        match self.memory.words(address)? {
            [seconds, fraction] if (seconds as i64) < 0 || fraction >= SECOND / unit => errno(EINVAL),
            [seconds, fraction] => Ok(Some(seconds.saturating_mul(SECOND).saturating_add(fraction * unit))),
        }
    }

    /// How long it is until a clock shows this time.
    pub(super) fn until(&self, clock: i32, time: u64) -> u64 {
        time.saturating_sub(self.origin(clock)).saturating_sub(self.state.now)
    }

    pub(super) fn sleep(&mut self, clock: i32, flags: i32, request: u64, remainder: u64) -> Answer {
        let Some(time) = self.duration(request, 1)? else { return errno(EFAULT) };
        if flags & TIMER_ABSTIME != 0 {
            self.sleep_for(self.until(clock, time), 0)
        } else {
            self.sleep_for(time, remainder)
        }
    }

    /// Writes the time until the deadline as seconds, and their fraction in units of so many nanoseconds.
    pub(super) fn put_time_left(&mut self, result: u64, deadline: u64, unit: u64) -> Answer {
        let left = deadline.saturating_sub(self.state.now);
        self.offer(result, &[left / SECOND, left % SECOND / unit])
    }

    /// Gives the time that the last alarm still had.
    pub(super) fn set_alarm(&mut self, delay: u64, interval: u64) -> u64 {
        let now = self.state.now;
        let alarm = (delay > 0).then(|| (now.saturating_add(delay), interval));
        std::mem::replace(&mut self.state.signals.alarm, alarm).map_or(0, |(due, _)| due.saturating_sub(now))
    }

    /// Only the real-time timer ever fires.
    pub(super) fn set_timer(&mut self, timer: i32, new: u64, old: u64) -> Answer {
        let mut left = 0;
        if timer == ITIMER_REAL && new != 0 {
            let (interval, delay) = (self.duration(new, 1000)?, self.duration(new.wrapping_add(16), 1000)?);
            left = self.set_alarm(delay.unwrap_or(0), interval.unwrap_or(0));
        }
        self.offer(old, &[0, 0, left / SECOND, left % SECOND / 1000])
    }

    pub(super) fn ring_alarm(&mut self) {
        if let Some((due, interval)) = self.state.signals.alarm
            && due <= self.state.now
        {
            self.set_alarm(interval, interval);
            self.raise_for_process(SIGALRM, Sender::Kernel);
        }
    }
}
