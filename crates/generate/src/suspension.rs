//! Ctrl-Z. The time for which it stops `gen` counts neither against the budget nor as a worker's silence.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use signal_hook::consts::SIGTSTP;
use signal_hook::iterator::Signals;

/// The length of all stops, once they are being watched. It stays locked during a stop, so none reads it too early.
static STOPPED: Mutex<Option<Duration>> = Mutex::new(None);

fn stopped() -> MutexGuard<'static, Option<Duration>> {
    STOPPED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The present, on a clock that stands still during a stop.
pub fn now() -> Instant {
    let total = stopped();
    Instant::now() - total.unwrap_or_default()
}

/// Takes over SIGTSTP, which still stops the process.
pub fn watch() -> io::Result<()> {
    let mut total = stopped();
    if total.is_none() {
        let mut signals = Signals::new([SIGTSTP])?;
        std::thread::Builder::new().spawn(move || signals.forever().for_each(stop))?;
        *total = Some(Duration::ZERO);
    }
    Ok(())
}

fn stop(signal: i32) {
    let (mut total, start) = (stopped(), Instant::now());
    let _ = signal_hook::low_level::emulate_default_handler(signal);
    *total = Some(total.unwrap_or_default() + start.elapsed());
}
