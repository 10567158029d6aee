//! Comments that keep GCC from warning of a fall into a `case`.
//!
//! Probes hide such falls from it, so a source that has one must be compiled a second time for the warning. The usual
//! comments save that; any other only costs the time.

use probity_coverage::source::At;

/// A `case` into which control can fall from a statement.
pub struct Fall {
    pub at: At,
    pub starts_line: bool,
}

/// What GCC takes at its default level.
const SPELLINGS: &str = "FALLTHROUGH,FALLTHRU,FALL THROUGH,FALL-THROUGH,Fallthrough,Fall through,Falls through,\
    Fall-through,fallthrough,fallthru,fall through,falls through,fall-through,fall thru";

/// The lines, in order, that start with a `case` or `default` and follow such a comment.
pub fn commented_cases<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<u32> {
    let lines = lines.map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty());
    let (mut cases, mut above) = (Vec::new(), "");
    for (line, number) in lines {
        if (line.starts_with("case ") || line.starts_with("default:")) && ends_in_comment(above) {
            cases.push(number);
        }
        above = line;
    }
    cases
}

fn ends_in_comment(line: &str) -> bool {
    let comment = match line.split_once("//") {
        Some((before, after)) if !before.contains("/*") => Some(after),
        _ => line.strip_suffix("*/").and_then(|line| Some(line.rsplit_once("/*")?.1)),
    };
    comment
        .is_some_and(|text| SPELLINGS.split(',').any(|spelling| spelling == text.trim_matches([' ', '\t', '.', '!'])))
}
