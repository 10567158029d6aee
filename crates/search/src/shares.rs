//! Divides work between the activities of a search by what each has lately found for its fuel.

/// The past fades over this much fuel, or over an eighth of all that has been spent.
const LEAST_MEMORY: f64 = 2e8;
/// Every activity is credited with this much gain, so that one early find does not give it everything.
const HOPE: f64 = 0.25;

/// One activity's account.
struct Account<A> {
    activity: A,
    /// Its share, relative to the others, while nothing is being found.
    base: f64,
    gain: f64,
    cost: f64,
    /// Fuel spent, divided by the share at the time. The lowest goes next.
    clock: f64,
}

impl<A> Account<A> {
    fn rate(&self) -> f64 {
        (self.gain + HOPE) / (self.cost + LEAST_MEMORY / 64.0)
    }
}

pub(crate) struct Shares<A> {
    accounts: Vec<Account<A>>,
    follow_yield: bool,
    total_cost: f64,
}

impl<A: Copy + PartialEq> Shares<A> {
    pub fn new(activities: impl IntoIterator<Item = (A, f64)>, follow_yield: bool) -> Self {
        let open = |(activity, base)| Account { activity, base, gain: 0.0, cost: 0.0, clock: 0.0 };
        Self { accounts: activities.into_iter().map(open).collect(), follow_yield, total_cost: 0.0 }
    }

    /// The activity that is furthest behind its share.
    pub fn next(&self) -> Option<A> {
        self.accounts.iter().min_by(|a, b| a.clock.total_cmp(&b.clock)).map(|account| account.activity)
    }

    pub fn record(&mut self, activity: A, cost: u64, gain: f64) {
        let best = self.accounts.iter().map(Account::rate).fold(f64::MIN_POSITIVE, f64::max);
        // With nothing found, a rate says only how little an activity has run.
        let found: f64 = self.accounts.iter().map(|account| account.gain).sum();
        let evidence = found / (found + HOPE * self.accounts.len() as f64);
        let Some(account) = self.accounts.iter_mut().find(|account| account.activity == activity) else { return };
        let cost = cost as f64;
        let merit = if self.follow_yield { evidence * account.rate() / best } else { 0.0 };
        account.clock += cost / (account.base + merit * merit);
        account.gain += gain;
        account.cost += cost;
        self.total_cost += cost;
        let kept = 1.0 / (1.0 + cost / LEAST_MEMORY.max(self.total_cost / 8.0));
        for account in &mut self.accounts {
            account.gain *= kept;
            account.cost *= kept;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_moves_to_what_pays_and_nothing_starves() {
        let mut shares = Shares::new([(0, 0.1), (1, 0.1)], true);
        for paying in [0, 1] {
            let mut steps = [0; 2];
            for _ in 0..if paying == 0 { 1_000 } else { 20_000 } {
                let activity = shares.next().unwrap();
                steps[activity] += 1;
                shares.record(activity, 1_000_000, f64::from(activity == paying));
            }
            assert!(steps[paying] > 4 * steps[1 - paying] && steps[1 - paying] > 50, "{steps:?}");
        }
    }

    #[test]
    fn while_nothing_is_found_the_base_shares_hold() {
        let (mut shares, mut steps) = (Shares::new([(0, 0.6), (1, 0.1)], true), [0; 2]);
        for _ in 0..7_000 {
            let activity = shares.next().unwrap();
            steps[activity] += 1;
            shares.record(activity, 1_000_000, 0.0);
        }
        assert!((990..=1_010).contains(&steps[1]), "{steps:?}");
    }
}
