//! A replay as JUnit XML, which CI services read.

use probity_base::show;

use crate::{DefectState, Replay, Verdict};

/// The whole document. A known defect that is not fixed is a skipped test.
pub fn junit(suite_name: &str, replay: &Replay) -> String {
    let suite = xml(suite_name);
    let case = |name: &str, seconds: f64, inside: &str| {
        format!(
            "    <testcase classname=\"{suite}\" name=\"{}\" time=\"{seconds:.3}\">{inside}</testcase>\n",
            xml(name)
        )
    };
    let (mut cases, mut failures, mut skipped, mut seconds) = (String::new(), 0, 0, 0.0);
    for result in &replay.tests {
        let mut inside = String::new();
        if result.verdict == Verdict::Failed {
            let lines: Vec<_> = result.differences.iter().map(|line| xml(line)).collect();
            let message = lines.first().map_or("", String::as_str);
            inside = format!("<failure message=\"{message}\">{}</failure>", lines.join("\n"));
            failures += 1;
        }
        cases += &case(&result.test.name, result.time.as_secs_f64(), &inside);
        seconds += result.time.as_secs_f64();
    }
    for (known, state) in &replay.defects {
        let mut inside = String::new();
        if *state != DefectState::Fixed {
            inside = format!("<skipped message=\"known defect, {}\"/>", xml(&state.to_string()));
            skipped += 1;
        }
        cases += &case(&known.path(), 0.0, &inside);
    }
    let tests = replay.tests.len() + replay.defects.len();
    let counts = format!("tests=\"{tests}\" failures=\"{failures}\" errors=\"0\" time=\"{seconds:.3}\"");
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {counts}>\n  \
         <testsuite name=\"{suite}\" {counts} skipped=\"{skipped}\">\n{cases}  </testsuite>\n</testsuites>\n"
    )
}

fn xml(text: &str) -> String {
    probity_base::markup(&show(text.as_bytes()))
}
