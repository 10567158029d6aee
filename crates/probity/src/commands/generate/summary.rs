//! What `gen` prints at the end.

use std::path::Path;

use indicatif::HumanCount;
use probity_base::{counted, printable};
use probity_generate::{Ending, Generated};
use probity_report::describe_defect;

const MOST_NAMES: usize = 5;
const MOST_DEFECTS: usize = 10;

pub fn summary(generated: &Generated, folder: &Path) -> String {
    let Generated { status, tests, old_tests, inexact_tests, failing_tests, defects, .. } = generated;
    let suite = probity_base::shell_word(folder);
    let mut lines = Vec::new();

    for defect in defects.iter().take(MOST_DEFECTS) {
        let mut defect = defect.clone();
        defect.input = defect.input.map(|input| folder.join(input).to_string_lossy().into_owned());
        lines.push(describe_defect(&defect));
    }
    if defects.len() > MOST_DEFECTS {
        lines.push(format!("... and {} more in {suite}/summary.json\n", defects.len() - MOST_DEFECTS));
    }

    let kept = if *old_tests > 0 && generated.ending != Ending::Merged {
        format!(" ({} new)", tests - old_tests)
    } else {
        String::new()
    };
    lines.push(format!("Wrote {}{kept} and {} to {suite}", counted(*tests, "test"), counted(defects.len(), "defect")));
    lines.push(format!("  coverage:  {}", probity_report::summary(&generated.totals)));
    for probity_generate::GrammarCoverage { of, covered, total, sentences } in &generated.grammars {
        lines.push(format!(
            "  grammar:   {covered}/{total} productions of the {of}, from {} in its language",
            counted(*sentences, "test")
        ));
    }
    let why = match generated.ending {
        Ending::Budget | Ending::Merged => "",
        Ending::Exhausted => "; nothing was left to try",
        Ending::Interrupted => "; interrupted, run again to continue",
        Ending::Broken => "; it ended early because its workers kept dying",
    };
    let (runs, paths, seconds) = (HumanCount(status.runs), HumanCount(status.paths), status.elapsed.as_secs_f64());
    if generated.ending != Ending::Merged {
        lines.push(format!("  search:    {runs} runs, {paths} of them symbolic, in {seconds:.1}s{why}"));
    }
    if *inexact_tests > 0 {
        lines.push(format!("  unchecked: what varies from run to run, in {}", counted(*inexact_tests, "test")));
    }
    lines.extend(generated.notes.iter().map(|note| format!("  note:      {}", printable(note))));

    if failing_tests.is_empty() {
        lines.push(format!("Next: probity test {suite}"));
    } else {
        let more = if failing_tests.len() > MOST_NAMES { ", ..." } else { "" };
        let names = printable(&failing_tests[..failing_tests.len().min(MOST_NAMES)].join(", "));
        lines.push(format!("The program now fails {}: {names}{more}", counted(failing_tests.len(), "earlier test")));
        lines.push("Their expected results were left as they were.".into());
        let mut next = format!("Next: probity test {suite} shows how");
        let are_all_acceptable = generated.acceptable_tests == failing_tests.len();
        if !are_all_acceptable {
            lines.push(crate::commands::test::NEVER_ACCEPTED.into());
        }
        if generated.acceptable_tests > 0 {
            let part = if are_all_acceptable { "" } else { " in the other tests" };
            next += &format!("; probity test --update {suite} accepts the change{part}");
        }
        lines.push(next);
    }
    lines.join("\n") + "\n"
}
