//! Makes a case shorter and more printable while something stays true of it.

use probity_model::Case;

/// Tried in turn in place of a byte that is not printable.
const STAND_INS: &[u8] = b"a0 ";

/// A smaller, more printable case for which `holds` is still true. `stop` is asked before every call of `holds`.
pub fn shrink(case: Case, holds: &mut dyn FnMut(&Case) -> bool, stop: &mut dyn FnMut() -> bool) -> Case {
    let mut shrinker = Shrinker { case, accept: &mut |case| (!stop()).then(|| holds(case)) };
    shrinker.finish();
    shrinker.case
}

pub(crate) fn is_printable(byte: u8) -> bool {
    matches!(byte, b' '..=b'~' | b'\n' | b'\t')
}

/// Each method gives `None` if it was stopped; `case` is always the best so far.
pub(crate) struct Shrinker<'a> {
    pub case: Case,
    /// Whether a case will do, or `None` to stop.
    pub accept: &'a mut dyn FnMut(&Case) -> Option<bool>,
}

impl Shrinker<'_> {
    /// Shortens until nothing more can go, then makes printable.
    pub fn finish(&mut self) -> Option<()> {
        loop {
            let size = self.case.size();
            self.shorten()?;
            if self.case.size() == size {
                return self.make_printable();
            }
        }
    }

    /// Deletes arguments, then ever smaller pieces of each field, from the end backwards.
    pub fn shorten(&mut self) -> Option<()> {
        for index in (0..self.case.args.len()).rev() {
            self.attempt(|case| drop(case.args.remove(index)))?;
        }
        for index in 0..=self.case.args.len() {
            let mut piece = self.case.field(index).len().next_power_of_two();
            while piece > 0 {
                let mut end = self.case.field(index).len();
                while end > piece / 2 {
                    let start = end.saturating_sub(piece);
                    self.attempt(|case| drop(case.field_mut(index).drain(start..end)))?;
                    end = start;
                }
                piece /= 2;
            }
        }
        Some(())
    }

    /// Replaces unprintable bytes, as many at a time as will go.
    pub fn make_printable(&mut self) -> Option<()> {
        for index in 0..=self.case.args.len() {
            let bytes = self.case.field(index);
            let places: Vec<usize> = (0..bytes.len()).filter(|&at| !is_printable(bytes[at])).collect();
            let mut groups = vec![&places[..]];
            while let Some(group) = groups.pop().filter(|group| !group.is_empty()) {
                let mut replaced = false;
                for &byte in if group.len() == 1 { STAND_INS } else { &STAND_INS[..1] } {
                    replaced = replaced
                        || self.attempt(|case| group.iter().for_each(|&at| case.field_mut(index)[at] = byte))?;
                }
                if !replaced && group.len() > 1 {
                    let (front, back) = group.split_at(group.len() / 2);
                    groups.extend([back, front]);
                }
            }
        }
        Some(())
    }

    fn attempt(&mut self, change: impl FnOnce(&mut Case)) -> Option<bool> {
        let mut changed = self.case.clone();
        change(&mut changed);
        let accepted = (self.accept)(&changed)?;
        if accepted {
            self.case = changed;
        }
        Some(accepted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn noisy() -> Case {
        Case { input: b"\x01\x02 noise \xff\x03\x04 more".to_vec(), args: vec![b"x".to_vec(), b"-abc".to_vec()] }
    }

    fn holds(case: &Case) -> bool {
        case.input.windows(2).any(|pair| pair[0] == 0xff && pair[1] < b'b') && case.args.concat().contains(&b'b')
    }

    #[test]
    fn only_what_matters_is_left() {
        let shrunk = shrink(noisy(), &mut holds, &mut || false);
        assert_eq!((shrunk.input.len(), shrunk.input[0], shrunk.args), (2, 0xff, vec![b"b".to_vec()]));
        assert!(is_printable(shrunk.input[1]));
    }

    #[test]
    fn stopping_at_any_point_leaves_a_valid_case() {
        for budget in 0..40 {
            let (mut asked, mut calls) = (0, 0);
            let mut counted = |case: &Case| {
                calls += 1;
                holds(case)
            };
            let shrunk = shrink(noisy(), &mut counted, &mut || {
                asked += 1;
                asked > budget
            });
            assert!(holds(&shrunk) && calls <= budget);
        }
    }
}
