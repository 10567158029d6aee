//! The time that is left, and Ctrl-C. Without `--time` and Ctrl-C there is always all the time there is, so no clock
//! decides anything.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use probity_suite::Stop;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::suspension::{self, now};

/// After Ctrl-C, shrinking may go on for this long.
const SHRINKING_GRACE: Duration = Duration::from_millis(300);
/// After Ctrl-C, native runs may go on for this long.
const NATIVE_GRACE: Duration = Duration::from_millis(1500);
/// Those that record tests may go on for this long.
const GRACE: Duration = Duration::from_secs(3);
/// Longer than any budget, and shorter than any share of unlimited time.
const FOR_EVER: Duration = Duration::from_secs(1 << 32);

#[derive(Default)]
struct Interrupt {
    at: OnceLock<Instant>,
    ends_native_runs: AtomicBool,
    ends_recording: AtomicBool,
}

pub struct Clock {
    start: Instant,
    /// For the whole command.
    pub budget: Option<Duration>,
    interrupt: Arc<Interrupt>,
}

impl Clock {
    /// From now on, SIGINT and SIGTERM shorten the time that is left. A second Ctrl-C ends the process.
    pub fn start(budget: Option<Duration>) -> io::Result<Self> {
        suspension::watch()?;
        let interrupt = Arc::new(Interrupt::default());
        let pressed = Arc::new(AtomicBool::new(false));
        let mut signals = Signals::new([SIGINT, SIGTERM])?;
        signal_hook::flag::register_conditional_default(SIGINT, pressed.clone())?;
        let shared = interrupt.clone();
        thread::Builder::new().spawn(move || {
            signals.forever().next();
            shared.at.get_or_init(Instant::now);
            // `timeout` sends its signal twice at once: to its child and to its group.
            thread::sleep(SHRINKING_GRACE);
            pressed.store(true, Ordering::Relaxed);
            thread::sleep(NATIVE_GRACE - SHRINKING_GRACE);
            shared.ends_native_runs.store(true, Ordering::Relaxed);
            thread::sleep(GRACE - NATIVE_GRACE);
            shared.ends_recording.store(true, Ordering::Relaxed);
        })?;
        Ok(Self { start: now(), budget, interrupt })
    }

    /// With all the time there is, and signals left as they are.
    pub fn unlimited() -> Self {
        Self { start: now(), budget: None, interrupt: Arc::default() }
    }

    pub fn elapsed(&self) -> Duration {
        now() - self.start
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupt.at.get().is_some()
    }

    /// Whether there is no more time for shrinking.
    pub fn is_in_a_hurry(&self) -> bool {
        self.interrupt.at.get().is_some_and(|at| at.elapsed() >= SHRINKING_GRACE)
    }

    /// [`Duration::MAX`] if there is no limit.
    pub fn left(&self) -> Duration {
        let of_budget = self.budget.map(|budget| budget.saturating_sub(self.elapsed()));
        let of_grace = self.interrupt.at.get().map(|at| GRACE.saturating_sub(at.elapsed()));
        of_budget.into_iter().chain(of_grace).min().unwrap_or(Duration::MAX)
    }

    /// How far the budget has been overrun.
    pub fn lateness(&self) -> Duration {
        self.budget.map_or(Duration::ZERO, |budget| self.elapsed().saturating_sub(budget))
    }

    /// What is left beyond `needed`.
    pub fn spare(&self, needed: Duration) -> Duration {
        self.left().saturating_sub(needed)
    }

    /// Ends native runs after this long, or soon after Ctrl-C.
    pub fn stop_after(&self, time: Duration) -> Stop<'_> {
        let deadline = (time < FOR_EVER).then(|| Instant::now() + time);
        Stop { deadline, flag: Some(&self.interrupt.ends_native_runs) }
    }

    /// The same for the runs that record tests, which Ctrl-C ends last.
    pub fn stop_recording_after(&self, time: Duration) -> Stop<'_> {
        Stop { flag: Some(&self.interrupt.ends_recording), ..self.stop_after(time) }
    }
}
