//! How likely each alternative and each further repetition is.
//!
//! With equal odds most real grammars have no finite mean size, so a sentence would spend its whole budget on its
//! first part and be cut short after it. The odds of recursion and repetition are therefore damped until the mean
//! size is moderate.

use super::Language;
use crate::model::{Expr, ExprId};

/// The mean size aimed at, in terminals, beyond twice that of the shortest sentence.
const USUAL_SIZE: f32 = 80.0;
/// What an expression that is no terminal adds to the size.
const STEP_SIZE: f32 = 0.05;
/// More sentences than this make an alternative no more likely.
const MOST_VARIETY: f32 = 256.0;
/// Runs of an item with fewer sentences, such as a space, are kept shorter.
const FEW_ITEMS: f32 = 8.0;
const SWEEPS: usize = 40;
const BISECTIONS: usize = 7;

pub(crate) struct Odds {
    /// For an alternative, its share of the choice. For a repeated item, the chance of one more.
    chances: Vec<f32>,
    /// The mean size of each expression's sentences.
    sizes: Vec<f32>,
}

impl Odds {
    pub fn new(language: &Language) -> Self {
        let mut order = vec![language.root; language.positions.len()];
        language.positions.iter().zip(0..).for_each(|(&position, id)| order[position as usize] = ExprId(id));
        let variety = variety(language, &order);
        let live: Vec<ExprId> = order.iter().copied().filter(|&id| language.shortest.has(id)).collect();
        let blank = vec![0.0; order.len()];
        let mut odds = Self { chances: blank.clone(), sizes: blank };
        let steps = language.shortest.costs[language.root.index()].unwrap_or_default();
        let aim = USUAL_SIZE + 2.0 * (steps.length as f32 + STEP_SIZE * steps.steps as f32);
        let mut fits = |damping: f32| {
            odds.set_chances(language, &live, &variety, damping);
            odds.settles_below(language, &live, aim)
        };
        if !fits(1.0) {
            let (mut low, mut high) = (0.05, 1.0);
            for _ in 0..BISECTIONS {
                let middle = (low + high) / 2.0;
                *(if fits(middle) { &mut low } else { &mut high }) = middle;
            }
            fits(low);
        }
        odds
    }

    pub fn chance(&self, id: ExprId) -> f32 {
        self.chances[id.index()]
    }

    pub fn size(&self, id: ExprId) -> f32 {
        self.sizes[id.index()]
    }

    fn set_chances(&mut self, language: &Language, live: &[ExprId], variety: &[f32], damping: f32) {
        for &id in live {
            match *language.expr(id) {
                Expr::Choice(ref alternatives) => {
                    let stated = language.has_weights(id);
                    let runs =
                        alternatives.iter().filter(|way| run_variety(language, way.expr, variety).is_some()).count()
                            as f64;
                    let weights = alternatives.iter().map(|alternative| {
                        match (alternative.expr, run_variety(language, alternative.expr, variety)) {
                            (way, _) if !language.shortest.has(way) => 0.0,
                            _ if stated => alternative.weight.unwrap_or(1.0),
                            (_, Some(items)) => (if items < FEW_ITEMS { 1.0 } else { 7.0 }) / runs,
                            (way, None) => {
                                let deepens =
                                    language.recursive[way.index()] && way != language.shortest.ways[id.index()];
                                let weight = 1.0 + variety[way.index()].max(1.0).log2() * 0.375;
                                f64::from(if deepens { weight * damping * damping } else { weight })
                            }
                        }
                    });
                    let total: f64 = weights.clone().sum();
                    for (alternative, weight) in alternatives.iter().zip(weights) {
                        self.chances[alternative.expr.index()] = (weight / total) as f32;
                    }
                }
                Expr::Repeat { item, min, max, .. } if language.shortest.has(item) => {
                    let simple = variety[item.index()] < MOST_VARIETY || language.growth.rank(item) == 0;
                    self.chances[item.index()] = match (max == Some(min.saturating_add(1)), simple) {
                        (true, true) => 0.5,
                        (false, true) if variety[item.index()] < FEW_ITEMS => 0.5,
                        (false, true) if language.grammar.lexer.is_none() => 0.875,
                        (false, true) if language.is_lexical(id) => 0.8,
                        (false, true) => 0.6,
                        (true, false) => 0.5 * damping.sqrt(),
                        (false, false) if language.recursive[item.index()] => 0.65 * damping,
                        (false, false) => 0.65 * damping.sqrt(),
                    };
                }
                _ => {}
            }
        }
    }

    /// Iterates the mean sizes towards their limit, and tells whether the root's limit is below `aim`.
    fn settles_below(&mut self, language: &Language, live: &[ExprId], aim: f32) -> bool {
        self.sizes.fill(0.0);
        for _ in 0..SWEEPS {
            let mut settled = true;
            for &id in live {
                let size = self.next_size(language, id).min(1e12);
                settled &= size <= self.size(id) * 1.01;
                self.sizes[id.index()] = size;
            }
            if settled {
                return self.size(language.root) <= aim;
            }
        }
        false
    }

    fn next_size(&self, language: &Language, id: ExprId) -> f32 {
        STEP_SIZE
            + match *language.expr(id) {
                Expr::Rule(rule) => self.size(language.grammar.rule(rule).body),
                Expr::Sequence(ref items) => items.iter().map(|&item| self.size(item)).sum(),
                Expr::Choice(ref ways) => ways.iter().map(|way| self.chance(way.expr) * self.size(way.expr)).sum(),
                Expr::Except { base, .. } => self.size(base),
                Expr::Repeat { item, min, max, .. } => {
                    let (more, span) = (self.chance(item), max.map_or(64, |max| (max - min).min(64)));
                    self.size(item) * (min as f32 + more * (1.0 - more.powi(span as i32)) / (1.0 - more))
                }
                _ => language.shortest.length(id) as f32,
            }
    }
}

/// For an alternative such as `<letter> <letters>`, which is a repetition of finite items, the variety of those.
fn run_variety(language: &Language, way: ExprId, variety: &[f32]) -> Option<f32> {
    let Expr::Sequence(items) = language.expr(way) else { return None };
    let leading = items.split_last().filter(|(last, _)| *language.expr(**last) == Expr::Rule(language.owner(way)));
    let others = language.ending(way).or(leading.map(|(_, others)| others))?;
    let is_flat = language.growth.rank(way) <= 2 && others.iter().all(|&item| language.growth.rank(item) == 0);
    is_flat.then(|| others.iter().map(|item| variety[item.index()]).product())
}

/// About how many sentences each expression has, up to [`MOST_VARIETY`].
fn variety(language: &Language, order: &[ExprId]) -> Vec<f32> {
    let mut counts = vec![MOST_VARIETY; order.len()];
    for &id in order {
        let count = match *language.expr(id) {
            Expr::Rule(rule) => counts[language.grammar.rule(rule).body.index()],
            Expr::Class(ref set) => set.len() as f32,
            Expr::Sequence(ref items) => items.iter().map(|item| counts[item.index()]).product(),
            Expr::Choice(ref ways) => ways.iter().map(|way| counts[way.expr.index()]).sum(),
            Expr::Except { base, .. } => counts[base.index()],
            Expr::Repeat { item, min, max: Some(max), .. } if max < 16 => {
                (min..=max).map(|times| counts[item.index()].powi(times as i32)).sum()
            }
            Expr::Tokens(ref types) => {
                let rules = types.iter().flat_map(|&kind| language.lexicon.bodies(kind));
                rules.map(|body| if language.growth.rank(*body) > 0 { MOST_VARIETY / 2.0 } else { 1.0 }).sum()
            }
            Expr::Repeat { .. } | Expr::Field(_) => MOST_VARIETY,
            Expr::Text { .. } | Expr::End | Expr::Nothing | Expr::Prose => 1.0,
        };
        counts[id.index()] = count.min(MOST_VARIETY);
    }
    counts
}
