//! What was found, as text and as JSON.

use std::fmt::Write;

use probity_base::{killed_by, show, show_path};
use probity_model::Outcome;
use probity_report::describe_place;
use serde_json::json;

use crate::{Behaviour, Cause, Findings, Parting, Recipe, Witness};

const LONGEST_QUOTE: usize = 100;

/// How the run ends, as what "the program" does.
pub fn ending(witness: &Witness) -> String {
    match witness.behaviour.end {
        Outcome::Exit(status) => format!("exits with {status}"),
        Outcome::Crash(crash) => {
            let place = witness.place.as_ref().map(describe_place).unwrap_or_default();
            format!("crashes ({}) in {place}", crash.kind)
        }
        Outcome::Signalled(signal) => format!("is {}", killed_by(signal)),
        Outcome::Hang => "hangs".into(),
        Outcome::Passed(bound) => format!("passes {bound}"),
    }
}

/// The first line or file of one behaviour that the other lacks.
fn distinction(one: &Behaviour, other: &Behaviour) -> Option<String> {
    let line = one.streams.iter().zip(&other.streams).find_map(|(ours, theirs)| {
        let mut theirs = theirs.split_inclusive(|&byte| byte == b'\n');
        ours.split_inclusive(|&byte| byte == b'\n').find(|&line| theirs.next() != Some(line))
    });
    let quote = |line: &[u8]| format!("prints {}", show(line[..line.len().min(LONGEST_QUOTE)].trim_ascii_end()));
    let file = || one.files.iter().find(|&(path, contents)| other.files.get(path) != Some(contents));
    line.map(quote)
        .or_else(|| file().map(|(path, bytes)| format!("writes {} bytes to {}", bytes.len(), show_path(path))))
}

/// The report for a terminal. `replay` gives the command that repeats a recipe.
pub fn describe(Findings { plain, causes, runs, .. }: &Findings, replay: &dyn Fn(Recipe) -> String) -> String {
    if causes.is_empty() {
        return format!("The outcome is the same in all {runs} runs: the program {}.\n", ending(plain));
    }
    let names: Vec<_> = causes.iter().map(|cause| cause.factor.to_string()).collect();
    let mut text = format!("The outcome depends on: {} ({runs} runs)\n", names.join(", "));
    for Cause { factor, witnesses, parting } in causes {
        let _ = match parting {
            Some(Parting::Branch(place)) => {
                writeln!(text, "\n{factor}: the runs first part in {}", describe_place(place))
            }
            Some(Parting::Switch(place)) => {
                writeln!(text, "\n{factor}: the runs part at a thread switch in {}", describe_place(place))
            }
            Some(Parting::Data) => writeln!(text, "\n{factor}: the runs take the same branches, with different data"),
            None => writeln!(text, "\n{factor}:"),
        };
        for (index, witness) in witnesses.iter().enumerate() {
            let other = &witnesses[usize::from(index == 0)];
            let more = distinction(&witness.behaviour, &other.behaviour).map_or(String::new(), |it| it + ", and ");
            let _ = writeln!(text, "  it {more}{}\n      {}", ending(witness), replay(witness.recipe));
        }
    }
    text
}

/// The same as JSON.
pub fn to_json(
    Findings { causes, runs, .. }: &Findings,
    notes: &[String],
    replay: &dyn Fn(Recipe) -> String,
) -> serde_json::Value {
    let outcome = |witness: &Witness| {
        let [stdout, stderr] = witness.behaviour.streams.each_ref().map(|bytes| String::from_utf8_lossy(bytes));
        let (recipe, replay) = (witness.recipe.to_string(), replay(witness.recipe));
        json!({ "end": ending(witness), "stdout": stdout, "stderr": stderr, "recipe": recipe, "replay": replay })
    };
    let cause = |Cause { factor, witnesses, parting }: &Cause| json!({ "factor": factor, "parting": parting, "outcomes": Vec::from_iter(witnesses.iter().map(outcome)) });
    let depends_on = Vec::from_iter(causes.iter().map(|cause| cause.factor));
    json!({ "version": 1, "depends_on": depends_on, "causes": Vec::from_iter(causes.iter().map(cause)), "runs": runs, "notes": notes })
}
