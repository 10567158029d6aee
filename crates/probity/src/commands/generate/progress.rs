//! What `gen` shows while it works: one live line on a terminal, and a plain line now and then elsewhere.

use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use probity_generate::{Phase, Status};

use crate::commands::tell;

const LIVE_INTERVAL: Duration = Duration::from_millis(100);
/// Plain lines come with each phase, and within one at doubling intervals up to the longest.
const FIRST_LINE: Duration = Duration::from_secs(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);

pub struct Progress {
    bar: ProgressBar,
    budget: Option<Duration>,
    phase: Phase,
    /// When the next line is due.
    next: Duration,
}

impl Progress {
    pub fn new(budget: Option<Duration>) -> Self {
        let style = ProgressStyle::with_template("{spinner} {wide_msg}").expect("the template is valid");
        let bar = ProgressBar::new_spinner().with_style(style).with_message("starting");
        let bar = bar.with_finish(ProgressFinish::AndClear);
        if !bar.is_hidden() {
            bar.enable_steady_tick(LIVE_INTERVAL);
        }
        let next = if bar.is_hidden() { FIRST_LINE } else { Duration::ZERO };
        Self { bar, budget, phase: Phase::Starting, next }
    }

    pub fn show(&mut self, status: &Status) {
        let is_new_phase = std::mem::replace(&mut self.phase, status.phase) != status.phase;
        if !self.bar.is_hidden() && (is_new_phase || status.elapsed >= self.next) {
            self.bar.set_message(self.line(status));
            self.next = status.elapsed + LIVE_INTERVAL;
        } else if status.elapsed >= self.next || is_new_phase && status.elapsed >= FIRST_LINE {
            tell(self.line(status));
            self.next = status.elapsed + status.elapsed.min(LONGEST_INTERVAL);
        }
    }

    fn line(&self, status: &Status) -> String {
        let Status { elapsed, runs, paths, edges, cases, suspects, .. } = *status;
        let phase = match status.phase {
            Phase::Starting => "starting",
            Phase::Comparing => "comparing",
            Phase::Searching => "searching",
            Phase::Confirming => "confirming defects",
            Phase::Minimising => "minimising",
            Phase::Recording => "recording results",
        };
        let of_budget = self.budget.map(|budget| format!("/{}", budget.as_secs_f64())).unwrap_or_default();
        format!(
            "{:.1}{of_budget}s {phase}: edges {edges}, inputs {cases}, suspects {suspects}, runs {}, paths {}",
            elapsed.as_secs_f64(),
            HumanCount(runs),
            HumanCount(paths),
        )
    }
}
