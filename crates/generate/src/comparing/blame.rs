//! Finds the cause of a difference, from the edges that differing and agreeing runs take.
//!
//! Edges of the two programs that the same agreeing runs take are *twins*: they make the same decision, however
//! unlike the code is. The programs part ways at the first edge that a run takes without its twins, or that has
//! none and that small changes to the input avoid. Where they never part, the difference lies in data, and an edge can
//! only predict it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::protocol::Edge;

/// The likeness of equal sets of runs, and the least of twins. Programs may part ways and still agree, as when both
/// reject an input, so twins need not be equal.
const ALIKE: u32 = 1000;
const LEAST_LIKENESS: u32 = 500;

/// The edges that one case takes in our program and in the other.
pub type Route = [Vec<Edge>; 2];

/// What the runs with one difference have in common. The default fits every run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cause {
    /// The index in a [`Route`] of the program that takes `edge`.
    side: usize,
    edge: Option<Edge>,
    /// The other program takes none of these.
    twins: Vec<Edge>,
    /// It takes this instead, at the branch of one of them.
    turn: Option<Edge>,
    /// False if it only predicts a difference.
    pub is_sure: bool,
    /// Whether the programs never part ways, so that the difference lies in a calculation.
    pub is_in_data: bool,
}

impl Cause {
    pub fn explains(&self, route: &Route) -> bool {
        self.edge.is_none_or(|edge| route[self.side].contains(&edge))
            && self.turn.is_none_or(|turn| route[1 - self.side].contains(&turn))
            && !self.twins.iter().any(|twin| route[1 - self.side].contains(twin))
    }

    /// Where each program decides, as far as that is known.
    pub fn places(&self) -> [Option<Edge>; 2] {
        let mut places = [self.edge, self.turn];
        places.rotate_left(self.side);
        places
    }
}

/// A set of runs, a bit for each. The last word is never zero.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Runs(Vec<u64>);

impl Runs {
    fn add(&mut self, run: usize) {
        self.0.resize(run / 64 + 1, 0);
        self.0[run / 64] |= 1 << (run % 64);
    }

    fn has(&self, run: usize) -> bool {
        self.0.get(run / 64).is_some_and(|word| word >> (run % 64) & 1 == 1)
    }

    fn len(&self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    /// The share, in thousandths, of the runs in either set that are in both.
    fn likeness(&self, other: &Self) -> u32 {
        let both: u32 = self.0.iter().zip(&other.0).map(|(a, b)| (a & b).count_ones()).sum();
        ALIKE * both / (self.len() + other.len() - both).max(1)
    }
}

#[derive(Default)]
struct Takers {
    agreeing: Runs,
    differing: Runs,
}

/// The runs so far.
#[derive(Default)]
pub struct Evidence {
    count: usize,
    /// The runs from this one on are small changes to the case that is to be blamed next.
    first_neighbour: usize,
    last_agreeing: Option<usize>,
    takers: [BTreeMap<Edge, Takers>; 2],
}

impl Evidence {
    pub fn add(&mut self, route: &Route, differs: bool) {
        for (takers, edges) in self.takers.iter_mut().zip(route) {
            for &edge in edges {
                let takers = takers.entry(edge).or_default();
                if differs { &mut takers.differing } else { &mut takers.agreeing }.add(self.count);
            }
        }
        self.last_agreeing = if differs { self.last_agreeing } else { Some(self.count) };
        self.count += 1;
    }

    /// Says that the runs that follow are small changes to the case that is to be blamed next.
    pub fn expect_neighbours(&mut self) {
        self.first_neighbour = self.count;
    }

    /// The cause for a differing route that has been added. Its edges must be in the order in which they are taken.
    pub fn blame(&self, route: &Route) -> Cause {
        if self.last_agreeing.is_none() {
            return Cause::default();
        }
        let partings = (0..2).filter_map(|side| self.parting(side, route));
        // What one program does after the other has turned off depends on the rest of the input, and so explains less.
        let first = partings.rev().max_by_key(|it| (it.twins.is_empty(), it.turn.is_some(), self.explained(it)));
        let always_differs =
            |cause: &Cause| cause.edge.is_some_and(|edge| self.takers[cause.side][&edge].agreeing.len() == 0);
        // If nothing agrees from there on, a later edge may be common to more differing runs.
        let is_in_data = first.is_none();
        Cause {
            is_in_data,
            ..first.filter(|cause| !always_differs(cause)).unwrap_or_else(|| self.best_predictor(route))
        }
    }

    fn parting(&self, side: usize, route: &Route) -> Option<Cause> {
        let mut classes: BTreeMap<&Runs, Vec<Edge>> = BTreeMap::new();
        for (&edge, takers) in self.takers[1 - side].iter().filter(|(_, takers)| takers.agreeing.len() > 0) {
            classes.entry(&takers.agreeing).or_default().push(edge);
        }
        let neighbours = if self.last_agreeing >= Some(self.first_neighbour) { self.first_neighbour } else { 0 };
        let taken = BTreeSet::from_iter(&route[1 - side]);
        route[side].iter().find_map(|&edge| {
            let agreeing = &self.takers[side].get(&edge)?.agreeing;
            let is_taken = |twins: &[Edge]| twins.iter().any(|twin| taken.contains(twin));
            let likest = classes.get(agreeing).map(|twins| (ALIKE, twins)).or_else(|| {
                let all = classes.iter().map(|(runs, twins)| (agreeing.likeness(runs), twins));
                all.max_by_key(|&(likeness, twins)| (likeness, is_taken(twins)))
            });
            let cause = Cause { side, edge: Some(edge), is_sure: true, ..Cause::default() };
            let Some((likeness, twins)) = likest.filter(|&(likeness, _)| likeness >= LEAST_LIKENESS) else {
                return (!(neighbours..self.count).any(|run| agreeing.has(run))).then_some(cause);
            };
            let is_turn = |taken: &&Edge| twins.iter().any(|twin| twin.0 == taken.0);
            let turn = (!is_taken(twins)).then(|| route[1 - side].iter().find(is_turn).copied())?;
            (turn.is_some() || likeness == ALIKE).then(|| Cause { twins: twins.clone(), turn, ..cause })
        })
    }

    /// How many differing runs fit.
    fn explained(&self, cause: &Cause) -> usize {
        let fits = |&run: &usize| {
            let takes = |side: usize, edge| self.takers[side].get(edge).is_some_and(|it| it.differing.has(run));
            cause.edge.iter().all(|edge| takes(cause.side, edge))
                && cause.turn.iter().all(|turn| takes(1 - cause.side, turn))
                && !cause.twins.iter().any(|twin| takes(1 - cause.side, twin))
        };
        (0..self.count).filter(fits).count()
    }

    /// The edge whose runs agree least often, and then that has the most. Of equals it is ours, and the earliest.
    fn best_predictor(&self, route: &Route) -> Cause {
        let edges = (0..2).flat_map(|side| route[side].iter().map(move |&edge| (side, edge)));
        let counted = edges.filter_map(|(side, edge)| {
            let Takers { agreeing, differing } = self.takers[side].get(&edge)?;
            Some((side, edge, u64::from(agreeing.len()), u64::from(differing.len())))
        });
        let best = counted.min_by_key(|&(.., agree, differ)| ((agree << 32) / (agree + differ), Reverse(differ)));
        let cause = |(side, edge, agree, _)| Cause { side, edge: Some(edge), is_sure: agree == 0, ..Cause::default() };
        best.map(cause).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use probity_model::GuestAddress;

    use super::*;

    /// A letter is a branch, and its case the way that it goes.
    fn edge(name: char) -> Edge {
        (GuestAddress(name.to_ascii_lowercase().into()), name.is_uppercase().into())
    }

    fn route(ours: &str, theirs: &str) -> Route {
        [ours, theirs].map(|names| names.chars().map(edge).collect())
    }

    #[test]
    fn causes_with_one_symptom_are_told_apart() {
        // `a` and `b` are checks that lead to the error `E`, and `K` is a keyword that only the other program has.
        let mut evidence = Evidence::default();
        for both in ["abe", "AE", "aBE", "xabe", "xAE", "xaBE"] {
            evidence.add(&route(both, &format!("k{both}")), false);
        }
        let differing = [route("AE", "kabe"), route("aBE", "kabe"), route("AE", "Ke"), route("xAE", "kxabe")];
        differing.iter().for_each(|route| evidence.add(route, true));

        let blamed = |index: usize| evidence.blame(&differing[index]);
        let branches = |index: usize| blamed(index).places().map(|place| place.map(|edge| edge.0));
        assert_eq!(branches(0), [Some(edge('a').0); 2]);
        assert_eq!(branches(1), [Some(edge('b').0); 2]);
        assert_eq!(branches(2), [None, Some(edge('k').0)]);
        assert!(
            blamed(0).explains(&differing[3])
                && !blamed(0).explains(&differing[1])
                && !blamed(1).explains(&differing[0])
        );
    }
}
