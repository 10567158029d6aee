//! Tells differences in calculations apart by the lines that show them, as they have no branch of their own.

use std::collections::BTreeSet;

use probity_suite::Line;

/// The shapes of the lines of one case, if both programs print the same but for numbers. Otherwise it is empty.
#[derive(Clone, Default)]
pub struct Numbers {
    pub differing: BTreeSet<u64>,
    /// No line of such a shape differs.
    agreeing: BTreeSet<u64>,
}

impl Numbers {
    pub fn new(ours: &[Line], theirs: &[Line]) -> Self {
        if !ours.iter().map(|line| line.shape).eq(theirs.iter().map(|line| line.shape)) {
            return Self::default();
        }
        let differing =
            BTreeSet::from_iter(ours.iter().zip(theirs).filter(|(a, b)| a != b).map(|(line, _)| line.shape));
        Self {
            agreeing: ours.iter().map(|line| line.shape).filter(|shape| !differing.contains(shape)).collect(),
            differing,
        }
    }

    /// Whether all that differs in a known case is printed here too, and agrees.
    pub fn is_free_of(&self, known: &Self) -> bool {
        !known.differing.is_empty() && known.differing.is_subset(&self.agreeing)
    }

    /// Whether a smaller case still differs only where this one does.
    pub fn is_kept_by(&self, smaller: &Self) -> bool {
        self.differing.is_empty() || !smaller.differing.is_empty() && smaller.differing.is_subset(&self.differing)
    }
}
