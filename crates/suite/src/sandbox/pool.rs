//! Several sandboxes that share a list of work.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use probity_model::Target;

use super::Sandbox;
use crate::{Error, Result};

const STOP_CHECK: Duration = Duration::from_millis(5);
/// The most sandboxes for each job that [`Pool::map_on_time`] uses.
const MOST_REINFORCED: usize = 4;
/// It aims to end after this share of its time, and does not judge its pace before the second.
const PACE: f64 = 0.8;
const WARMING_UP: f64 = 0.05;

/// When to give up. The default is never.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stop<'a> {
    /// Give up at this time.
    pub deadline: Option<Instant>,
    /// Give up once this is set.
    pub flag: Option<&'a AtomicBool>,
}

impl Stop<'_> {
    fn is_due(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
            || self.flag.is_some_and(|flag| flag.load(Relaxed))
    }
}

/// One sandbox for each job.
pub struct Pool {
    first: Sandbox,
    /// Started when there is work for them.
    others: Vec<Option<Sandbox>>,
    jobs: usize,
}

impl Pool {
    /// Fails, with the reason, where no sandbox can be had.
    pub fn new(target: &Target, jobs: usize) -> Result<Self> {
        Ok(Self { first: Sandbox::new(target)?, others: Vec::new(), jobs })
    }

    /// Does `work` on each item, starting them in order. Items that `stop` cut off give `None`; their runs are killed.
    pub fn map<T: Sync, R: Send>(
        &mut self,
        items: &[T],
        stop: &Stop,
        work: impl Fn(&mut Sandbox, &T) -> Result<R> + Sync,
    ) -> Result<Vec<Option<R>>> {
        self.map_with(self.jobs, items, stop, work)
    }

    /// [`Self::map`] for many short items. While it is too slow for the deadline it adds sandboxes, since on a busy
    /// machine a short run spends most of its time waiting for its turn.
    pub fn map_on_time<T: Sync, R: Send>(
        &mut self,
        items: &[T],
        stop: &Stop,
        work: impl Fn(&mut Sandbox, &T) -> Result<R> + Sync,
    ) -> Result<Vec<Option<R>>> {
        self.map_with(self.jobs * MOST_REINFORCED, items, stop, work)
    }

    fn map_with<T: Sync, R: Send>(
        &mut self,
        most_jobs: usize,
        items: &[T],
        stop: &Stop,
        work: impl Fn(&mut Sandbox, &T) -> Result<R> + Sync,
    ) -> Result<Vec<Option<R>>> {
        let Self { first, others, jobs } = self;
        let (target, backend, shared) = (first.target.clone(), first.backend, first.shared.clone());
        let [extra_jobs, most_extra] = [*jobs, most_jobs].map(|jobs| items.len().min(jobs).saturating_sub(1));
        others.resize_with(others.len().max(most_extra), || None);
        shared.cancelled.store(stop.is_due(), Relaxed);

        let next = AtomicUsize::new(0);
        let job = |sandbox: &mut Sandbox| {
            let mut done = Vec::new();
            while !shared.cancelled.load(Relaxed) {
                let index = next.fetch_add(1, Relaxed);
                let Some(item) = items.get(index) else { break };
                match work(sandbox, item) {
                    Ok(result) => done.push((index, result)),
                    Err(Error::Stopped) => break,
                    Err(error) => return Err(error),
                }
            }
            Ok(done)
        };
        let job_in = |slot: &mut Option<Sandbox>| match slot {
            Some(sandbox) => job(sandbox),
            None => job(slot.insert(Sandbox::start(target.clone(), backend, shared.clone())?)),
        };

        let start = Instant::now();
        let is_behind = || {
            let used = stop.deadline.map_or(0.0, |deadline| start.elapsed().div_duration_f64(deadline - start));
            let begun = next.load(Relaxed) as f64 / items.len() as f64;
            begun < 1.0 && (WARMING_UP..1.0).contains(&used) && used > PACE * begun
        };

        let mut results: Vec<_> = items.iter().map(|_| None).collect();
        let mut failure = None;
        std::thread::scope(|scope| {
            let (sender, finished) = mpsc::channel();
            let (job, job_in) = (&job, &job_in);
            // Each holds a sender, so the loop below ends only once they have worked or been dropped.
            let mut idle: Vec<_> = others[..most_extra].iter_mut().rev().map(|slot| (slot, sender.clone())).collect();
            let add_job = |idle: &mut Vec<(_, mpsc::Sender<_>)>| {
                if let Some((slot, sender)) = idle.pop() {
                    scope.spawn(move || drop(sender.send(job_in(slot))));
                }
            };
            scope.spawn(move || drop(sender.send(job(first))));
            (0..extra_jobs).for_each(|_| add_job(&mut idle));
            loop {
                match finished.recv_timeout(STOP_CHECK) {
                    Ok(outcome) => {
                        idle.clear();
                        match outcome {
                            Ok(done) => done.into_iter().for_each(|(index, result)| results[index] = Some(result)),
                            Err(error) => failure = failure.take().or(Some(error)),
                        }
                    }
                    Err(RecvTimeoutError::Timeout) if is_behind() => add_job(&mut idle),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => break,
                }
                if failure.is_some() || stop.is_due() {
                    shared.cancelled.store(true, Relaxed);
                }
            }
        });
        failure.map_or(Ok(results), Err)
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // So that the servers end side by side, before each is waited for.
        self.others.iter().flatten().for_each(Sandbox::hang_up);
    }
}
