//! Draws alternatives, counts, numbers and characters at random.

use fastrand::Rng;

use super::Language;
use crate::model::{CharSet, Expr, ExprId};

/// Bounded repetitions of up to this many further times take each count equally often.
const EVEN_SPAN: u32 = 16;
/// The most further times that a bounded repetition takes by chance.
const WIDEST_SPAN: u32 = 4096;

impl Language {
    /// Whether the grammar states the odds of this choice.
    pub(crate) fn has_weights(&self, id: ExprId) -> bool {
        matches!(self.expr(id), Expr::Choice(ways) if ways.iter().any(|way| way.weight.is_some()))
    }

    /// Draws an alternative of a choice.
    pub(crate) fn draw_way(&self, choice: ExprId, rng: &mut Rng) -> ExprId {
        let (odds, mut left) = (self.odds(), rng.f32());
        let drawn = self.expr(choice).children().find(|&way| {
            left -= odds.chance(way);
            left < 0.0
        });
        drawn.unwrap_or(self.shortest.ways[choice.index()])
    }

    /// Whether a repetition's count is spread over its range, and not decided one item at a time.
    pub(crate) fn is_spread(&self, repeat: ExprId) -> bool {
        matches!(*self.expr(repeat), Expr::Repeat { item, min, max: Some(max), .. }
            if max - min > 1 && self.shortest.has(item) && self.growth.rank(item) == 0)
    }

    /// Draws the count of a repetition.
    pub(crate) fn draw_count(&self, repeat: ExprId, rng: &mut Rng) -> u32 {
        let Expr::Repeat { item, min, max, .. } = *self.expr(repeat) else { return 1 };
        let span = max.unwrap_or(u32::MAX) - min;
        min + match self.is_spread(repeat) {
            true if span <= EVEN_SPAN => rng.u32(..=span),
            true => draw_number(0, u64::from(span.min(WIDEST_SPAN)), true, rng) as u32,
            false => (0..span).take_while(|_| rng.f32() < self.odds().chance(item)).count() as u32,
        }
    }
}

/// Draws from an inclusive range, often at its ends. With `small`, each order of magnitude is as likely as the next.
pub(crate) fn draw_number(low: u64, high: u64, small: bool, rng: &mut Rng) -> u64 {
    let (span, luck) = (high - low, rng.u32(..));
    if span < 16 {
        return low + ((u64::from(luck) * (span + 1)) >> 32);
    }
    let shift = if small { ((luck >> 16) * span.ilog2()) >> 16 } else { 0 };
    let inner = low + rng.u64(..=span >> shift);
    [low, high].get(luck as usize % 32).copied().unwrap_or(inner)
}

/// The characters that a set yields most of the time, and how often: in a large set, the printable ASCII ones.
pub(crate) fn usual_chars(set: &CharSet) -> (CharSet, f32) {
    let printable = set.intersection(&CharSet::range(0x20, 0x7E));
    if set.len() > 256 && !printable.is_empty() { (printable, 0.9375) } else { (set.clone(), 1.0) }
}

/// Draws a character: evenly from a small set, and from a large one by range, so that its edges are reached.
pub(crate) fn draw_char(set: &CharSet, rng: &mut Rng) -> u32 {
    let ranges = set.ranges();
    if ranges.len() > 128 || set.len() > 256 {
        let (low, high) = ranges[rng.usize(..ranges.len())];
        return draw_number(low.into(), high.into(), true, rng) as u32;
    }
    let mut left = rng.u32(..set.len() as u32);
    for &(low, high) in ranges {
        match left.checked_sub(high - low + 1) {
            Some(rest) => left = rest,
            None => return low + left,
        }
    }
    ranges[0].0
}
