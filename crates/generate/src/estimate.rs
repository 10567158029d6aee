//! How long finishing will take. The search gets the rest of `--time`, so this is built from measured costs: the
//! search rehearses the choice of tests, and a few of them are run natively.

use std::time::Duration;

use probity_model::LoadedModule;

/// The shares of `--time` that are set aside for shrinking, and for confirming hangs beyond the first.
/// Shrinking gives way when other steps run late, so its share is also the margin that saves the tests.
const SHRINKING_SHARE: f64 = 0.05;
const HANG_SHARE: f64 = 0.15;
/// The share for explaining what is not covered.
const EXPLAINING_SHARE: f64 = 0.01;
/// Finishing never gets more than this share. Tests for which that leaves no time wait in the working corpus.
const LARGEST_SHARE: f64 = 0.75;
/// Measured times are taken to be this much too short.
const CAUTION: f64 = 1.2;
const SHORTEST_LEASH: Duration = Duration::from_millis(40);
const WRITING_ONE_TEST: Duration = Duration::from_micros(250);
/// For translating the code again with block counters, ending the workers and the like.
const FIXED: Duration = Duration::from_millis(80);

/// The graph of this many bytes of code takes about a tenth of a second to build.
const SMALL_PROGRAM: u64 = 2 << 20;
const GRAPH_FUEL_A_BYTE: u64 = 180;

/// Whether a search that has used this much fuel may build the graph of the code under test. That of a large program
/// takes seconds, so it waits until the search has cost as much.
pub fn can_afford_graph(modules: &[LoadedModule], fuel: u64) -> bool {
    let bytes: u64 = modules.iter().flat_map(probity_binary::under_test).map(|span| span.end.0 - span.start.0).sum();
    bytes <= SMALL_PROGRAM || fuel / GRAPH_FUEL_A_BYTE >= bytes
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Estimate {
    pub jobs: usize,
    pub timeout: Duration,
    /// Until a new worker is ready.
    pub startup: Duration,
    /// Turning probes into coverage.
    pub symbolising: Duration,
    /// The repeated native runs of one test, with all jobs at work.
    pub observing: Duration,
    /// Whether some test takes longer natively than [`Self::leash`].
    pub has_stragglers: bool,
    /// Choosing tests from the corpus, without shrinking, for each case in it.
    pub choosing: Duration,
    /// New tests for each case in the corpus.
    pub tests_per_case: f64,
    pub cases: usize,
    pub old_tests: usize,
    /// Places at which the program may crash.
    pub crashes: usize,
    /// Places at which it may hang.
    pub hangs: usize,
    /// For faults and for comparing, until their turn comes.
    pub set_aside: Duration,
}

impl Estimate {
    /// From the end of the search to the end of the command.
    pub fn finishing(&self, budget: Duration) -> Duration {
        let crashes = self.observing.saturating_mul((self.crashes * self.jobs.min(2)) as u32);
        let all = Self::shrinking(budget) + crashes + self.confirming_hangs(budget) + self.making_tests();
        (all + budget.mul_f64(EXPLAINING_SHARE)).min(budget.mul_f64(LARGEST_SHARE))
    }

    pub fn shrinking(budget: Duration) -> Duration {
        budget.mul_f64(SHRINKING_SHARE)
    }

    /// Each hang takes a whole timeout to confirm.
    pub fn confirming_hangs(&self, budget: Duration) -> Duration {
        let one = self.timeout.mul_f64(1.05) + Duration::from_millis(50);
        let affordable = (budget.mul_f64(HANG_SHARE).div_duration_f64(one) as usize).max(1);
        let rounds = self.hangs.div_ceil(self.jobs).min(affordable);
        if one > budget.mul_f64(LARGEST_SHARE) { Duration::ZERO } else { one.saturating_mul(rounds as u32) }
    }

    /// Choosing the tests, and all that follows.
    pub fn making_tests(&self) -> Duration {
        self.choosing.mul_f64(self.cases as f64 * CAUTION) + self.after_choosing(self.new_tests())
    }

    /// Running the new tests natively, and all that follows. Those runs need no caution, as they can save on repeats.
    pub fn after_choosing(&self, new_tests: usize) -> Duration {
        let straggler = if self.has_stragglers { self.timeout.mul_f64(2.1) + 2 * self.leash() } else { Duration::ZERO };
        self.observing.mul_f64(new_tests as f64) + straggler + self.after_observing(new_tests)
    }

    /// Measuring the tests and writing the suite.
    pub fn after_observing(&self, new_tests: usize) -> Duration {
        let each = 3 * self.choosing + WRITING_ONE_TEST;
        FIXED + self.set_aside + (each.mul_f64((new_tests + self.old_tests) as f64) + self.symbolising).mul_f64(CAUTION)
    }

    /// Writing the suite, and ending.
    pub fn writing(tests: usize) -> Duration {
        FIXED + WRITING_ONE_TEST.mul_f64(tests as f64 * CAUTION)
    }

    /// Far longer than a native run should take.
    pub fn leash(&self) -> Duration {
        SHORTEST_LEASH + 4 * self.startup + 20 * self.choosing
    }

    pub fn new_tests(&self) -> usize {
        (self.cases as f64 * self.tests_per_case).ceil() as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUDGET: Duration = Duration::from_secs(15);

    fn typical() -> Estimate {
        Estimate {
            jobs: 1,
            timeout: Duration::from_secs(1),
            observing: Duration::from_millis(2),
            choosing: Duration::from_micros(20),
            tests_per_case: 0.25,
            cases: 600,
            ..Estimate::default()
        }
    }

    #[test]
    fn a_quick_program_is_searched_for_over_nine_tenths_of_the_time() {
        assert!(typical().finishing(BUDGET) < BUDGET / 10);
    }

    #[test]
    fn a_slow_program_is_still_searched() {
        let slow = Estimate { observing: Duration::from_secs(1), ..typical() };
        assert_eq!(slow.finishing(BUDGET), BUDGET.mul_f64(LARGEST_SHARE));
    }

    #[test]
    fn hangs_get_a_bounded_share_and_none_if_one_would_not_fit() {
        let with = |hangs, budget| Estimate { hangs, ..typical() }.confirming_hangs(budget);
        assert_eq!(with(0, BUDGET), Duration::ZERO);
        assert!(with(1, Duration::from_secs(3)) > Duration::from_secs(1));
        assert!(with(100, BUDGET) <= BUDGET.mul_f64(HANG_SHARE));
        assert_eq!(with(1, Duration::from_secs(1)), Duration::ZERO);
    }
}
