//! Several sandboxes that share a list of work.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use probity_model::Target;

use super::Sandbox;
use crate::{Error, Result};

const STOP_CHECK: Duration = Duration::from_millis(5);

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
        let Self { first, others, jobs } = self;
        let (target, backend, shared) = (first.target.clone(), first.backend, first.shared.clone());
        let extra_jobs = items.len().min(*jobs).saturating_sub(1);
        others.resize_with(others.len().max(extra_jobs), || None);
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

        let mut results: Vec<_> = items.iter().map(|_| None).collect();
        let mut failure = None;
        std::thread::scope(|scope| {
            let (sender, finished) = mpsc::channel();
            let (job, job_in) = (&job, &job_in);
            for slot in &mut others[..extra_jobs] {
                let sender = sender.clone();
                scope.spawn(move || drop(sender.send(job_in(slot))));
            }
            scope.spawn(move || drop(sender.send(job(first))));
            loop {
                match finished.recv_timeout(STOP_CHECK) {
                    Ok(Ok(done)) => done.into_iter().for_each(|(index, result)| results[index] = Some(result)),
                    Ok(Err(error)) => failure = failure.take().or(Some(error)),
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
