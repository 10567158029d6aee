//! Ways to make one case out of two, in the hope that it does what both do.

use probity_model::Case;

use crate::mutation::common;

/// A longer test would be harder to read than two.
const LONGEST: usize = 160;

/// What differs in the two, one after the other inside what they share, and then the whole of each on its own line.
pub(crate) fn joins(a: &Case, b: &Case) -> Vec<Case> {
    if a.args != b.args {
        return Vec::new();
    }
    let (first, second) = (&a.input[..], &b.input[..]);
    let head = common(first.iter(), second.iter());
    let (rest_a, rest_b) = (&first[head..], &second[head..]);
    let tail = common(rest_a.iter().rev(), rest_b.iter().rev());
    let mut inputs = vec![
        [&first[..first.len() - tail], rest_b].concat(),
        [&second[..second.len() - tail], rest_a].concat(),
        [first, b"\n", second].concat(),
    ];
    inputs.retain(|input| input.len() <= LONGEST);
    inputs.into_iter().map(|input| Case { input, args: a.args.clone() }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_differs_is_joined_inside_what_is_shared() {
        let joined = joins(&Case::from_input("<a>x</a>"), &Case::from_input("<a>yz</a>"));
        assert_eq!(joined, ["<a>xyz</a>", "<a>yzx</a>", "<a>x</a>\n<a>yz</a>"].map(Case::from_input));
    }
}
