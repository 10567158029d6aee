//! How far the walker goes back after a dead end.
//!
//! Going back too far makes it redo parts that were hard to get right, and in a long sentence it would lose ground
//! faster than it gains any. So it sweeps from the latest decision backwards, a little further each time.

/// The most setbacks in a row that get no further than an earlier one.
const MOST: usize = 600;
/// Setbacks within so many tasks of each other are taken to have one cause.
const NEAR: usize = 8;
/// After so many setbacks, and as often again, one goes far back.
const LEAP_EVERY: usize = 100;

/// Where an attempt has failed, counted in tasks done.
#[derive(Default)]
pub(super) struct Setbacks {
    furthest: usize,
    since_furthest: usize,
    latest: usize,
    /// How far back the last setback went, and how far this sweep goes.
    distance: usize,
    reach: usize,
}

impl Setbacks {
    /// How many decisions to take back after a dead end, or `None` to give up.
    pub fn add(&mut self, at: usize) -> Option<usize> {
        if at > self.furthest + NEAR {
            (self.furthest, self.since_furthest) = (at, 0);
        }
        if at.abs_diff(self.latest) > NEAR {
            (self.latest, self.distance, self.reach) = (at, 0, 0);
        }
        if self.distance == self.reach {
            (self.distance, self.reach) = (0, self.reach + self.reach / 8 + 1);
        }
        self.since_furthest += 1;
        self.distance += 1;
        let leap = if self.since_furthest.is_multiple_of(LEAP_EVERY) { self.since_furthest / 10 } else { 0 };
        (self.since_furthest <= MOST).then_some(self.distance.max(leap))
    }
}
