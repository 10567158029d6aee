//! Walks toward a solution by how far each comparison is from the outcome wanted.
//!
//! This is Korel's alternating variable method: move one word at a time, with strides that double while they help
//! and halve when they do not. Floats of one sign are ordered as their bit patterns are, so it serves them too, and
//! for them it is the last resort, as the SAT solver does not know their arithmetic.

use fastrand::Rng;

use crate::arena::Kind;
use crate::chain::{Link, Reply};
use crate::query::{Query, STEP_COST, Values};
use probity_model::op::{Binary, Unary, from_float, mask, signed, to_float};

const INTEGER_BUDGET: u64 = 100_000;
const FLOAT_BUDGET: u64 = 4_000_000;

pub(crate) struct LocalSearch;

/// Unknowns that the program reads as one number, most significant first.
type Word = Vec<usize>;

impl Link for LocalSearch {
    fn solve(&self, query: &Query, start: &[u64], cost: &mut u64) -> Reply {
        let has_floats = query.steps.iter().any(|node| match node.kind {
            Kind::Unary(op, _) => op.is_float(),
            Kind::Binary(op, ..) => op.is_float(),
            _ => false,
        });
        let limit = *cost + if has_floats { FLOAT_BUDGET } else { INTEGER_BUDGET };
        let (words, mut random) = (words(query), Rng::with_seed(0));
        let mut climb = Climb { query, values: start.to_vec(), results: Vec::new(), distances: Vec::new(), cost };
        let mut best = climb.distance();
        while *climb.cost < limit && !words.is_empty() {
            let before = best;
            for word in &words {
                best = climb.improve(word, best, limit);
                if best == 0.0 {
                    return Reply::Found(climb.values);
                }
            }
            if best >= before {
                let word = &words[random.usize(..words.len())];
                let value = match climb.read(word) {
                    (_, width @ (32 | 64)) if has_floats && random.bool() => {
                        from_float((random.f64() - 0.5) * 10f64.powi(random.i32(0..6)), width)
                    }
                    _ => random.u64(..) >> random.u32(..64),
                };
                climb.write(word, value);
                best = climb.distance();
            }
        }
        Reply::Unknown
    }
}

/// The concatenations of unknowns that the query uses whole, and the unknowns that are in none.
fn words(query: &Query) -> Vec<Word> {
    let mut words: Vec<Word> = Vec::with_capacity(query.steps.len());
    let mut inside = vec![false; query.steps.len()];
    for node in &query.steps {
        words.push(match node.kind {
            Kind::Variable(unknown) => vec![unknown.0 as usize],
            Kind::Concat(high, low) if !words[high.index()].is_empty() && !words[low.index()].is_empty() => {
                (inside[high.index()], inside[low.index()]) = (true, true);
                [&words[high.index()][..], &words[low.index()]].concat()
            }
            _ => Word::new(),
        });
    }
    words.into_iter().zip(inside).filter_map(|(word, inside)| (!inside && !word.is_empty()).then_some(word)).collect()
}

struct Climb<'a> {
    query: &'a Query<'a>,
    values: Values,
    results: Vec<u64>,
    /// For each condition, how far it is from the opposite outcome.
    distances: Vec<f64>,
    cost: &'a mut u64,
}

impl Climb<'_> {
    fn read(&self, word: &Word) -> (u64, u8) {
        word.iter().fold((0, 0), |(value, total), &unknown| {
            let width = self.query.unknowns[unknown].width;
            (value.checked_shl(width.into()).unwrap_or(0) | self.values[unknown], total + width)
        })
    }

    fn write(&mut self, word: &Word, mut value: u64) {
        for &unknown in word.iter().rev() {
            let width = self.query.unknowns[unknown].width;
            self.values[unknown] = value & mask(width);
            value = value.checked_shr(width.into()).unwrap_or(0);
        }
    }

    fn improve(&mut self, word: &Word, mut best: f64, limit: u64) -> f64 {
        let (mut value, width) = self.read(word);
        let mut stride = 1u64 << (width - 1);
        while stride > 0 && best > 0.0 && *self.cost < limit {
            let better = [value.wrapping_add(stride), value.wrapping_sub(stride)].into_iter().find_map(|moved| {
                self.write(word, moved);
                Some((moved, self.distance())).filter(|&(_, distance)| distance < best)
            });
            (value, best) = better.unwrap_or((value, best));
            stride = if better.is_some() { stride.saturating_mul(2).min(1 << (width - 1)) } else { stride / 2 };
        }
        self.write(word, value);
        best
    }

    /// Zero exactly for a solution.
    fn distance(&mut self) -> f64 {
        let query = self.query;
        query.evaluate(&self.values, &mut self.results, self.cost);
        *self.cost += STEP_COST * query.steps.len() as u64;
        self.distances.clear();
        for (step, node) in query.steps.iter().enumerate() {
            let distance = match node.kind {
                Kind::Binary(op, a, b) if op.is_comparison() => {
                    gap(op, self.results[a.index()], self.results[b.index()], node.from)
                }
                Kind::Unary(Unary::Not, a) => self.distances[a.index()],
                Kind::Binary(op @ (Binary::And | Binary::Or), a, b) if node.width == 1 => {
                    let agreeing = [a, b].into_iter().filter(|x| self.results[x.index()] == self.results[step]);
                    let distances = agreeing.map(|operand| self.distances[operand.index()]);
                    let one_suffices = (op == Binary::And) == (self.results[step] == 1);
                    if one_suffices { distances.fold(f64::MAX, f64::min) } else { distances.sum() }
                }
                _ => 1.0,
            };
            self.distances.push(distance);
        }
        let outside = query.unknowns.iter().zip(&self.values).filter(|(unknown, value)| !unknown.allows(**value));
        let failing = query.roots.iter().filter(|&&root| self.results[root] == 0);
        failing.map(|&root| self.distances[root]).sum::<f64>() + 1000.0 * outside.count() as f64
    }
}

/// A positive measure of how far apart two operands are, on a scale on which no comparison drowns the others.
fn gap(op: Binary, a: u64, b: u64, width: u8) -> f64 {
    let difference = match op {
        Binary::LessSigned => signed(a, width).abs_diff(signed(b, width)) as f64,
        _ if op.is_float() => (to_float(a, width) - to_float(b, width)).abs(),
        _ => a.abs_diff(b) as f64,
    };
    if difference.is_finite() { difference.ln_1p() + f64::MIN_POSITIVE } else { 1000.0 }
}
