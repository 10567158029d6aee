//! Set cover: which few tests reach all that many do. What a test reaches is a set of small numbers.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// How many of the chosen sets hold each number.
#[derive(Default)]
pub struct Cover(Vec<u32>);

impl Cover {
    /// Counts one more set as chosen.
    pub fn add(&mut self, set: &[u32]) {
        for &number in set {
            self.0.resize(self.0.len().max(number as usize + 1), 0);
            self.0[number as usize] += 1;
        }
    }

    /// Takes back a set that was added.
    pub(crate) fn remove(&mut self, set: &[u32]) {
        set.iter().for_each(|&number| self.0[number as usize] -= 1);
    }

    pub(crate) fn holders(&self, number: u32) -> u32 {
        self.0.get(number as usize).copied().unwrap_or(0)
    }

    /// The numbers of a chosen set that no other holds.
    pub fn unique(&self, set: &[u32]) -> impl Iterator<Item = u32> {
        set.iter().copied().filter(|&number| self.holders(number) == 1)
    }

    /// Again and again adds the set that adds most, the earliest of equals. Gives their indices, in that order.
    pub fn choose(&mut self, sets: &[impl AsRef<[u32]>]) -> Vec<usize> {
        let sizes = sets.iter().enumerate().map(|(index, set)| (set.as_ref().len(), Reverse(index)));
        let (mut queue, mut chosen) = (BinaryHeap::from_iter(sizes), Vec::new());
        // What a set adds only falls, so it is counted again only when it comes to the front.
        while let Some((promised @ 1.., Reverse(index))) = queue.pop() {
            let set = sets[index].as_ref();
            let adds = set.iter().filter(|&&number| self.holders(number) == 0).count();
            if adds < promised {
                queue.push((adds, Reverse(index)));
            } else {
                self.add(set);
                chosen.push(index);
            }
        }
        chosen
    }

    /// Takes back a chosen set if the others hold all of it, and says whether it did.
    pub fn drop_if_needless(&mut self, set: &[u32]) -> bool {
        let is_needless = self.unique(set).next().is_none();
        if is_needless {
            self.remove(set);
        }
        is_needless
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_set_is_chosen_first_and_dropped_once_later_ones_hold_it() {
        let sets = [&[0][..], &[0, 1, 4], &[2, 3, 5], &[0, 1, 2, 3], &[0, 1, 4]];
        let mut cover = Cover::default();
        assert_eq!(cover.choose(&sets), [3, 1, 2]);
        assert_eq!([2, 1, 3].map(|index| cover.drop_if_needless(sets[index])), [false, false, true]);
        assert_eq!(Vec::from_iter(cover.unique(sets[1])), [0, 1, 4]);
    }
}
