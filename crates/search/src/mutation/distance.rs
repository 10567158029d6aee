//! Comparison distance: for each guard that has gone only one way, the cases that come closest to turning it.
//!
//! This needs no link between input and operand, so it also serves guards on counters and on a parser's state.
//! There each new value of the variable is a subgoal, kept even if it is no closer.

use fastrand::Rng;
use probity_model::{Case, GuestAddress, TextCompare};
use rustc_hash::FxHashMap;

use super::operands::{signed, until_nul};
use crate::bench::Bench;
use crate::coverage::Coverage;

/// The values of a variable that are kept as subgoals.
const MOST_STATES: usize = 6;
/// How much longer than the closest case a drifting one may get.
const MOST_DRIFT: usize = 64;
/// Longer cases are not kept.
const LONGEST: usize = 4096;

/// How far a run was from turning a guard: by subtraction, and in differing bits.
type Distances = [u64; 2];

struct Goal {
    site: GuestAddress,
    /// The closest case by each measure.
    closest: [(u64, Case); 2],
    states: Vec<(u64, Case)>,
    /// Where drifting at the closest distance has led.
    drifted: Case,
    /// Bits for the signed and unsigned orderings of the operands that have been seen.
    orderings: u8,
    /// Whether its distance has been seen to change.
    moves: bool,
    /// Turns taken since it last came closer.
    stale_turns: u32,
}

#[derive(Default)]
pub(super) struct Goals {
    goals: Vec<Goal>,
    by_site: FxHashMap<GuestAddress, Standing>,
}

enum Standing {
    Open(usize),
    /// With this many probes covered, its guard had gone both ways, or no plain run had reached it yet.
    Closed {
        covered: usize,
    },
}

/// What a logged run achieved.
#[derive(Default)]
pub(super) struct Advance {
    /// It came closer to the goal that was aimed at.
    pub closer: bool,
    /// It came at least as close to that goal as any run has.
    pub level: bool,
    /// It may have turned some guard.
    pub turned: bool,
}

impl Goals {
    /// Keeps the case at which a turn of drifting ended, unless it has strayed too far.
    pub fn drift_to(&mut self, goal: usize, case: Case) {
        let Goal { drifted, closest: [(_, closest), _], .. } = &mut self.goals[goal];
        *drifted = if case.size() > closest.size() + MOST_DRIFT { closest.clone() } else { case };
    }

    /// The open goal that has had the fewest turns in vain, and one of its cases.
    pub fn choose(&mut self, drift: bool, coverage: &Coverage, rng: &mut Rng) -> Option<(usize, Case)> {
        loop {
            let open = self.goals.iter_mut().enumerate().filter(|(_, goal)| goal.stale_turns != u32::MAX);
            let (index, goal) =
                open.min_by_key(|(_, goal)| (goal.stale_turns + 1) * if goal.moves { 1 } else { 16 })?;
            if coverage.is_open(goal.site) {
                goal.stale_turns += 1;
                if drift {
                    return Some((index, goal.drifted.clone()));
                }
                let state = goal.states.get(rng.usize(..4 * MOST_STATES));
                return Some((index, state.unwrap_or(&goal.closest[usize::from(rng.u8(..3) == 0)]).1.clone()));
            }
            self.by_site.remove(&goal.site);
            (goal.stale_turns, goal.closest, goal.states) = (u32::MAX, Default::default(), Vec::new());
        }
    }

    /// Learns from the executor's log of a case.
    pub fn observe(&mut self, case: &Case, aim: Option<usize>, bench: &Bench) -> Advance {
        let mut advance = Advance::default();
        if case.size() > LONGEST {
            return advance;
        }
        let integers = bench.executor.compares().iter().map(|compare| {
            let [left, right] = [compare.left, compare.right].map(|value| signed(value, compare.bytes.into()));
            let orderings = 1 << (left.cmp(&right) as i8 + 1) | 8 << (compare.left.cmp(&compare.right) as i8 + 1);
            let distances = [left.abs_diff(right), (compare.left ^ compare.right).count_ones().into()];
            (compare.site, distances, orderings, compare.constant && compare.left < 256)
        });
        let texts = bench.executor.text_compares().iter().filter_map(|compare| {
            let distances = text_distances(compare)?;
            Some((compare.site, distances, 1 << u8::from(distances[0] == 0), false))
        });
        let covered = bench.shared.coverage.order.len();
        for (site, distances, orderings, is_state) in integers.chain(texts) {
            let standing = self.by_site.entry(site).or_insert(Standing::Closed { covered: 0 });
            if matches!(*standing, Standing::Closed { covered: then } if then != covered) {
                *standing = Standing::Closed { covered };
                if bench.shared.coverage.is_open(site) {
                    *standing = Standing::Open(self.goals.len());
                    self.goals.push(Goal::new(site, case, distances, orderings));
                }
            }
            let Standing::Open(index) = *standing else { continue };
            let goal = &mut self.goals[index];
            advance.turned |= orderings & !goal.orderings != 0;
            goal.orderings |= orderings;
            advance.level |= aim == Some(index) && distances[0] <= goal.closest[0].0;
            advance.closer |= goal.update(case, distances, is_state) && aim == Some(index);
        }
        advance
    }
}

impl Goal {
    fn new(site: GuestAddress, case: &Case, distances: Distances, orderings: u8) -> Self {
        let (closest, drifted) = (distances.map(|distance| (distance, case.clone())), case.clone());
        Self { site, closest, states: Vec::new(), drifted, orderings, moves: false, stale_turns: 0 }
    }

    /// Gives whether the case is closer than any before.
    fn update(&mut self, case: &Case, distances: Distances, is_state: bool) -> bool {
        let mut closer = false;
        for (distance, (least, closest)) in distances.into_iter().zip(&mut self.closest) {
            if (distance, case.size()) < (*least, closest.size()) {
                closer |= distance < *least;
                *least = distance;
                closest.clone_from(case);
            }
        }
        if is_state && self.states.len() < MOST_STATES && self.states.iter().all(|(seen, _)| *seen != distances[0]) {
            self.states.push((distances[0], case.clone()));
        }
        if closer {
            self.moves = true;
            self.drifted.clone_from(&self.closest[0].1);
            self.stale_turns /= 2;
        }
        closer
    }
}

/// How far a text is from the constant that it is compared with: the bytes from the first that differs, and bits.
fn text_distances(compare: &TextCompare) -> Option<Distances> {
    let wanted = match compare.constant {
        [true, false] => 0,
        [false, true] => 1,
        _ => return None,
    };
    let pairs = until_nul(&compare.texts[wanted]).iter().zip(&compare.texts[1 - wanted]);
    let bits = pairs.clone().map(|(a, b)| u64::from((a ^ b).count_ones())).sum();
    Some([pairs.skip_while(|(a, b)| a == b).count() as u64, bits])
}
