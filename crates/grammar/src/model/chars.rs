//! Alphabets and sets of characters.

/// What a grammar's characters are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alphabet {
    /// Bytes, written as they are.
    Bytes,
    /// Unicode scalar values, written as UTF-8.
    Unicode,
}

impl Alphabet {
    /// Every character.
    pub fn all(self) -> CharSet {
        match self {
            Alphabet::Bytes => CharSet::range(0, 0xFF),
            Alphabet::Unicode => CharSet::new([(0, 0xD7FF), (0xE000, char::MAX as u32)]),
        }
    }
}

/// A set of characters, held as sorted inclusive ranges that neither overlap nor touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CharSet(Vec<(u32, u32)>);

impl CharSet {
    /// The union of inclusive ranges, in any order. A backward range is empty.
    pub fn new(ranges: impl IntoIterator<Item = (u32, u32)>) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().filter(|(low, high)| low <= high).collect();
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let joins = next.0 <= kept.1.saturating_add(1);
            if joins {
                kept.1 = kept.1.max(next.1);
            }
            joins
        });
        CharSet(ranges)
    }

    /// The characters from `low` to `high`, inclusive.
    pub fn range(low: u32, high: u32) -> Self {
        Self::new([(low, high)])
    }

    /// The ranges, in order.
    pub fn ranges(&self) -> &[(u32, u32)] {
        &self.0
    }

    /// The number of characters.
    pub fn len(&self) -> u64 {
        self.0.iter().map(|&(low, high)| u64::from(high - low) + 1).sum()
    }

    /// Whether there are no characters.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `c` is in the set.
    pub fn contains(&self, c: u32) -> bool {
        let at = self.0.partition_point(|&(_, high)| high < c);
        self.0.get(at).is_some_and(|&(low, _)| low <= c)
    }

    /// The characters in either set.
    pub fn union(&self, other: &CharSet) -> CharSet {
        Self::new(self.0.iter().chain(&other.0).copied())
    }

    /// The characters in this set and not in `other`.
    pub fn minus(&self, other: &CharSet) -> CharSet {
        self.complement().union(other).complement()
    }

    /// The characters in both sets.
    pub fn intersection(&self, other: &CharSet) -> CharSet {
        self.minus(&other.complement())
    }

    fn complement(&self) -> CharSet {
        let starts = std::iter::once(Some(0)).chain(self.0.iter().map(|range| range.1.checked_add(1)));
        let ends = self.0.iter().map(|range| range.0.checked_sub(1)).chain([Some(u32::MAX)]);
        CharSet(starts.zip(ends).filter_map(|(low, high)| low.zip(high)).collect())
    }
}

/// The characters that match one character of a literal.
pub(crate) fn cases(c: u32, any_case: bool) -> CharSet {
    let other = other_case(c, any_case);
    CharSet::new([(c, c), (other, other)])
}

/// The other character that matches one character of a literal, or the same if there is none.
pub(crate) fn other_case(c: u32, any_case: bool) -> u32 {
    if any_case && u8::try_from(c).is_ok_and(|c| c.is_ascii_alphabetic()) { c ^ 0x20 } else { c }
}
