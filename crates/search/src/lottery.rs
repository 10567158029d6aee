//! Random choice by weight.

use fastrand::Rng;

/// Draws indices with chances in proportion to their weights.
#[derive(Default)]
pub(crate) struct Lottery {
    totals: Vec<f64>,
}

impl Lottery {
    pub fn push(&mut self, weight: f64) {
        self.totals.push(self.totals.last().unwrap_or(&0.0) + weight);
    }

    pub fn refill(&mut self, weights: impl Iterator<Item = f64>) {
        self.totals.clear();
        weights.for_each(|weight| self.push(weight));
    }

    pub fn draw(&self, rng: &mut Rng) -> Option<usize> {
        let ticket = rng.f64() * self.totals.last()?;
        Some(self.totals.partition_point(|&total| total <= ticket).min(self.totals.len() - 1))
    }
}

/// A number from 1 to `most`, each power of two as likely as the next.
pub(crate) fn skewed(rng: &mut Rng, most: usize) -> usize {
    let most = most.max(1);
    let top = 1 << rng.u32(..=most.next_power_of_two().ilog2());
    rng.usize(1..=most.min(top))
}
