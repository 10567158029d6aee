//! A defect and its stack, for a terminal.

use probity_base::printable;
use probity_coverage::{Defect, Frame, Place};

const MOST_ROWS: usize = 16;
const LONGEST_CYCLE: usize = 8;

/// One line: the kind and the place.
pub fn defect_heading(defect: &Defect) -> String {
    if defect.place == Place::default() {
        return defect.kind.to_string();
    }
    format!("{} in {}", defect.kind, describe_place(&defect.place))
}

/// The heading, then the detail, input and stack, indented. Each line ends in a newline.
pub fn describe_defect(defect: &Defect) -> String {
    let detail = Some(printable(&defect.detail)).filter(|detail| !detail.is_empty());
    let input = defect.input.as_ref().map(|input| format!("input: {}", printable(input)));
    let fault = defect.fault.map(|fault| format!("fault: {fault}"));
    let accepted = defect.accepted.as_deref().map(|why| if why.is_empty() { "no reason given" } else { why });
    let accepted = accepted.map(|why| format!("accepted: {}", printable(why)));
    let history = defect
        .history
        .iter()
        .flat_map(|event| std::iter::once(format!("{} at:", printable(&event.what))).chain(stack_rows(&event.stack)));
    let rows =
        detail.into_iter().chain(input).chain(fault).chain(accepted).chain(stack_rows(&defect.stack)).chain(history);
    rows.fold(defect_heading(defect) + "\n", |text, row| text + "    " + &row + "\n")
}

/// A function with its line, or else with its address.
pub fn describe_place(place: &Place) -> String {
    let function = place.function.as_deref().unwrap_or("??");
    printable(&match (&place.file, place.line, &place.module) {
        (Some(file), Some(line), _) => format!("{function} at {file}:{line}"),
        (_, _, Some(module)) => format!("{function} at {module}+{:?}", place.offset),
        _ => format!("{function} at {:?}", place.offset),
    })
}

/// Leaves out the start-up code below the outermost frame under test.
pub fn without_startup(stack: &[Frame]) -> &[Frame] {
    stack.iter().rposition(|frame| frame.under_test).map_or(stack, |outermost| &stack[..=outermost])
}

/// Folds recursion.
fn stack_rows(stack: &[Frame]) -> Vec<String> {
    let stack = without_startup(stack);
    let mut rows = Vec::new();
    let mut next = 0;
    while next < stack.len() && rows.len() < MOST_ROWS {
        let rest = &stack[next..];
        let repeats = |length| rest.chunks(length).take_while(|chunk| *chunk == &rest[..chunk.len()]).flatten().count();
        let cycle =
            (1..=LONGEST_CYCLE).map(|length| (length, repeats(length))).find(|&(length, all)| all >= 3 * length);
        let (shown, all) = cycle.unwrap_or((1, 1));
        let row = |(frame, depth): (&Frame, usize)| format!("#{depth:<2} {}", describe_place(&frame.place));
        rows.extend(rest[..shown].iter().zip(next..).map(row));
        if all > shown {
            rows.push(format!("... the same for {} more frames", all - shown));
        }
        next += all;
    }
    if next < stack.len() {
        rows.push(format!("... and {} more", stack.len() - next));
    }
    rows
}
