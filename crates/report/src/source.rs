//! The parts of the reports that only source probes give.

use std::fmt::{self, Formatter};

use probity_base::printable;
use probity_coverage::source::{Decision, Gap, Part, Site, SourceCoverage, SourceFile};
use serde::Serialize;
use serde_json::{Value, json};

/// The text report lists this many of each thing.
const MOST_LISTED: usize = 50;

/// A decision with its conditions as `c1`, `c2` and so on.
fn formula(shape: &str) -> String {
    // Each operand's text, and its outermost operator.
    let mut stack: Vec<(String, char)> = Vec::new();
    let mut conditions = 0;
    for symbol in shape.chars() {
        let mut operand = || match stack.pop().unwrap_or_default() {
            (text, inner @ ('&' | '|')) if inner != symbol => format!("({text})"),
            (text, _) => text,
        };
        let text = match symbol {
            'c' => {
                conditions += 1;
                format!("c{conditions}")
            }
            '!' => format!("!{}", operand()),
            _ => format!("{1} {symbol}{symbol} {0}", operand(), operand()),
        };
        stack.push((text, symbol));
    }
    stack.pop().unwrap_or_default().0
}

/// `T`, `F`, or `-` for a condition that is skipped.
fn letters(gap: &Gap) -> String {
    gap.needs.iter().map(|value| value.map_or('-', |value| if value { 'T' } else { 'F' })).collect()
}

fn more(out: &mut Formatter<'_>, all: usize) -> fmt::Result {
    if all > MOST_LISTED {
        writeln!(out, "  ... and {} more; --format json lists them all", all - MOST_LISTED)?;
    }
    if all > 0 { writeln!(out) } else { Ok(()) }
}

/// Lists what is missing. `folder` is the start that all paths share.
pub fn write_text(out: &mut Formatter<'_>, coverage: &SourceCoverage, folder: &str) -> fmt::Result {
    let place =
        |path: &str, site: &Site| printable(&format!("{}:{}", path.strip_prefix(folder).unwrap_or(path), site.line));
    let parts = || coverage.files.iter().flat_map(|(path, file)| file.parts.iter().map(move |part| (path, part)));
    let mut list = |heading: &str, describe: fn(&Site, &Part) -> Option<String>| {
        let missing = parts().filter(|(_, (_, reached))| !**reached);
        let lines: Vec<_> =
            missing.filter_map(|(path, ((site, part), _))| Some((path, site, describe(site, part)?))).collect();
        if !lines.is_empty() {
            writeln!(out, "{heading}")?;
        }
        for (path, site, text) in lines.iter().take(MOST_LISTED) {
            writeln!(out, "  {}  {}", place(path, site), printable(text))?;
        }
        more(out, lines.len())
    };
    list("Functions that never ran", |site, part| (*part == Part::Function).then(|| site.function.clone()))?;
    list("Branches never taken", |_, part| if let Part::Outcome(label) = part { Some(label.clone()) } else { None })?;
    list("Not measured, and in no total", |site, part| match part {
        Part::Unmeasured(reason) => Some(format!("{}: {reason}", site.function)),
        _ => None,
    })?;

    let decisions = coverage.files.iter().flat_map(|(path, file)| file.decisions.iter().map(move |each| (path, each)));
    let mut open: Vec<_> = decisions.filter(|(_, (_, decision))| !decision.is_complete()).collect();
    open.sort_by_key(|(_, (_, decision))| !decision.is_reached());
    if !open.is_empty() {
        writeln!(out, "Conditions not yet shown independent (masking MC/DC; T and F in order, - for skipped)")?;
    }
    for (path, ((site, shape), decision)) in open.iter().take(MOST_LISTED) {
        writeln!(out, "  {}  {}", place(path, site), formula(shape))?;
        write_gaps(out, decision, shape)?;
    }
    more(out, open.len())
}

fn write_gaps(out: &mut Formatter<'_>, decision: &Decision, shape: &str) -> fmt::Result {
    for gaps in decision.gaps(shape).chunk_by(|one, other| one.step.0 == other.step.0) {
        let index = gaps[0].step.0;
        writeln!(out, "    c{}: {}", index + 1, printable(&decision.conditions[index].text))?;
        for gap in gaps {
            let needs = if gap.needs.is_empty() { String::new() } else { format!(" needs {}", letters(gap)) };
            writeln!(out, "        {}{needs}: {}", gap.step.1, gap.reason)?;
        }
    }
    Ok(())
}

/// What the totals do not hold.
pub fn write_remarks(out: &mut Formatter<'_>, coverage: &SourceCoverage) -> fmt::Result {
    for (path, _) in coverage.files.iter().filter(|(_, file)| file.superseded) {
        writeln!(out, "{} was edited between runs; only the text that ran last counts.", printable(path))?;
    }
    if !coverage.files.is_empty() {
        writeln!(out, "Source probes measure C alone; assembly and C++ are compiled unchanged.")?;
    }
    Ok(())
}

/// The details of one file.
pub fn json(file: &SourceFile) -> Value {
    let (mut functions, mut branches, mut unmeasured) = (Vec::new(), Vec::new(), Vec::new());
    for ((Site { line, function, .. }, part), covered) in &file.parts {
        match part {
            Part::Function => functions.push(json!({"name": function, "line": line, "covered": covered})),
            Part::Outcome(outcome) => branches.push(json!({"line": line, "outcome": outcome, "covered": covered})),
            Part::Unmeasured(reason) => unmeasured.push(json!({"name": function, "line": line, "reason": reason})),
            Part::Statement => {}
        }
    }
    json!({"functions": functions, "branches": branches, "decisions": decisions(file), "not_measured": unmeasured})
}

/// A decision, with what MC/DC still needs of it.
#[derive(Serialize)]
pub struct DecisionDetails<'a> {
    line: u32,
    function: &'a str,
    formula: String,
    conditions: Vec<ConditionDetails<'a>>,
}

#[derive(Serialize)]
struct ConditionDetails<'a> {
    text: &'a str,
    constant: bool,
    r#false: bool,
    r#true: bool,
    independent: bool,
    needs: Vec<Need>,
}

#[derive(Serialize)]
struct Need {
    value: bool,
    values: Option<String>,
    reason: String,
}

pub fn decisions(file: &SourceFile) -> Vec<DecisionDetails<'_>> {
    let details = file.decisions.iter().map(|((site, shape), decision)| {
        let gaps = decision.gaps(shape);
        let conditions = decision.conditions.iter().enumerate().map(|(index, condition)| {
            let needs = gaps.iter().filter(|gap| gap.step.0 == index).map(|gap| Need {
                value: gap.step.1,
                values: (!gap.needs.is_empty()).then(|| letters(gap)),
                reason: gap.reason.to_string(),
            });
            ConditionDetails {
                text: &condition.text,
                constant: condition.constant,
                r#false: condition.seen[0],
                r#true: condition.seen[1],
                independent: condition.is_independent(),
                needs: needs.collect(),
            }
        });
        DecisionDetails {
            line: site.line,
            function: &site.function,
            formula: formula(shape),
            conditions: conditions.collect(),
        }
    });
    details.collect()
}
