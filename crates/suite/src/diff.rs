//! Says how a run differs from what was expected, in text that is safe to print and of bounded length.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use probity_base::escape;
use similar::{Algorithm, DiffTag, capture_diff_slices_deadline, group_diff_ops};

use crate::expectation::lines;
use crate::{End, Expectation, NativeRun, Pattern};

const CONTEXT_LINES: usize = 2;
const MAX_LINES_A_SIDE: usize = 12;
const MAX_LINES_A_STREAM: usize = 40;
const MAX_LINES: usize = 100;
const MAX_LINE_BYTES: usize = 160;

/// Past this the diff is still right, but may be longer than it need be.
const PATIENCE: Duration = Duration::from_millis(100);

/// The differences, a line each. Expected lines are marked `-`, and actual ones `+`.
pub fn describe(expected: &Expectation, run: &NativeRun) -> Vec<String> {
    let mut report = Vec::new();
    if !expected.allows_end(run.end) {
        let wanted = expected.status.map_or("an exit".to_owned(), |status| format!("status {status}"));
        report.push(format!("expected {wanted}, but the program {}", run.end));
    }
    // A run that we cut off has only some of its output.
    if matches!(run.end, End::Hang | End::Over(_)) {
        return report;
    }
    compare("stdout", &expected.stdout, &run.stdout, &mut report);
    compare("stderr", &expected.stderr, &run.stderr, &mut report);
    for name in expected.files.keys().chain(run.files.keys()).collect::<BTreeSet<_>>() {
        if report.len() > MAX_LINES {
            break;
        }
        let title = clip(name, &[], MAX_LINE_BYTES, escape);
        match (expected.files.get(name), run.files.get(name)) {
            (Some(wanted), Some(found)) if wanted.kind() == found.kind() => {
                if let Some((pattern, bytes)) = wanted.contents().zip(found.contents()) {
                    compare(&format!("{} {title}", found.kind()), pattern, bytes, &mut report);
                }
            }
            (None, _) if expected.allows_other_files => {}
            (wanted, found) => {
                let wanted = wanted.map_or("no change", |entry| entry.kind());
                let found = found.map_or("no change", |entry| entry.kind());
                report.push(format!("{title} in the scratch folder: expected {wanted}, found {found}"));
            }
        }
    }
    cut(&mut report, MAX_LINES);
    report
}

fn cut(report: &mut Vec<String>, most: usize) {
    if report.len() > most {
        report.truncate(most);
        report.push("(further differences not shown)".to_owned());
    }
}

fn compare(title: &str, pattern: &Pattern, bytes: &[u8], report: &mut Vec<String>) {
    let Some(wanted) = pattern.lines().filter(|_| !pattern.matches(bytes)) else { return };
    let found: Vec<_> = lines(bytes).collect();
    // An unchecked line is taken to equal the one in its place, counted from the nearer end.
    let stand_in = |index: usize| {
        let place =
            if 2 * index < wanted.len() { Some(index) } else { (found.len() + index).checked_sub(wanted.len()) };
        place.and_then(|place| found.get(place).copied()).unwrap_or(b"(any line)\n")
    };
    let wanted: Vec<_> =
        wanted.iter().enumerate().map(|(index, line)| line.unwrap_or_else(|| stand_in(index))).collect();
    let changes = capture_diff_slices_deadline(Algorithm::Myers, &wanted, &found, Some(Instant::now() + PATIENCE));

    let mut shown = vec![format!("{title} differs (- expected, + actual):")];
    for hunk in group_diff_ops(changes, CONTEXT_LINES).iter().take(MAX_LINES_A_STREAM) {
        shown.extend(hunk.first().map(|first| format!("@ line {}", first.old_range().start + 1)));
        for (tag, old, new) in hunk.iter().map(|change| change.as_tag_tuple()) {
            let (old, new) = (&wanted[old], &found[new]);
            if tag == DiffTag::Equal {
                show(' ', old, &[], &mut shown);
            } else {
                show('-', old, new, &mut shown);
                show('+', new, old, &mut shown);
            }
        }
    }
    cut(&mut shown, MAX_LINES_A_STREAM);
    report.extend(shown);
}

/// Shows lines. Of a long one it shows the part where it first differs from its counterpart.
fn show(mark: char, lines: &[&[u8]], counterparts: &[&[u8]], shown: &mut Vec<String>) {
    for (index, line) in lines.iter().enumerate().take(MAX_LINES_A_SIDE) {
        let clip = |text| clip(text, counterparts.get(index).unwrap_or(&&[][..]), MAX_LINE_BYTES, escape);
        shown.push(match line.strip_suffix(b"\n") {
            Some(text) => format!("{mark} {}", clip(text)),
            None => format!("{mark} {} (no line feed)", clip(line)),
        });
    }
    if lines.len() > MAX_LINES_A_SIDE {
        shown.push(format!("{mark} ({} more lines)", lines.len() - MAX_LINES_A_SIDE));
    }
}

/// At most `width` bytes of a line as `show` words them, from around where it first differs from the other.
pub fn clip(line: &[u8], other: &[u8], width: usize, show: impl Fn(&[u8]) -> String) -> String {
    let alike = line.iter().zip(other).take_while(|(a, b)| a == b).count();
    let start = if line.len() > width { alike.saturating_sub(width / 2) } else { 0 };
    let end = line.len().min(start + width);
    let dots = |is_cut| if is_cut { "..." } else { "" };
    format!("{}{}{}", dots(start > 0), show(&line[start..end]), dots(end < line.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn diff(expected: &[u8], actual: &[u8]) -> Vec<String> {
        let mut report = Vec::new();
        compare("stdout", &Pattern::Exact(expected.to_vec()), actual, &mut report);
        report
    }

    #[test]
    fn shows_changed_lines_with_control_characters_escaped() {
        assert_eq!(diff(b"a\nb\n", b"a\n\x1b[2J")[1..], ["@ line 1", "  a", "- b", r"+ \x1b[2J (no line feed)"]);
    }

    #[test]
    fn is_bounded_and_still_shows_the_difference() {
        let long = |middle: &str| ["x".repeat(9000), middle.into(), "x".repeat(9000)].concat();
        let report = diff(long("OLD").as_bytes(), long("NEW").as_bytes()).concat();
        assert!(report.len() < 600 && report.contains("OLD") && report.contains("NEW"), "{report}");

        let numbers = |step: usize| (0..20_000).map(|n| format!("{}\n", n * step)).collect::<String>();
        assert!(diff(numbers(2).as_bytes(), numbers(3).as_bytes()).len() <= MAX_LINES_A_STREAM + 1);
    }
}
