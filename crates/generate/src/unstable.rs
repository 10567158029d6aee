//! Says why the tests that are not exact, and the heisenbugs, vary from run to run.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use probity_model::{Case, DefectKind, Target};
use probity_shake::{Effort, Subject};
use probity_suite::Suite;

use crate::clock::Clock;

/// Most of a program's unstable tests have the same cause.
const MOST_EXPLAINED: usize = 3;
const TRIES: u64 = 4;
/// No run is started with less time left.
const MARGIN: Duration = Duration::from_millis(200);

/// A note for each of the first few, as far as the time allows.
pub fn explain(suite: &Suite, clock: &Clock) -> Vec<String> {
    let heisenbugs = suite.defects.iter().filter(|known| known.defect.kind == DefectKind::Heisenbug);
    // Shaking makes no call fail, so it cannot repeat a test with a fault.
    let tests = suite.tests.iter().filter(|test| !test.expected.is_exact() && test.fault.is_none());
    let unstable = heisenbugs.map(|known| (&known.name, &known.case)).chain(tests.map(|test| (&test.name, &test.case)));
    let gives_up = || clock.is_interrupted() || clock.left() < MARGIN;
    let notes = unstable.take(MOST_EXPLAINED).map(|(name, case)| match causes(&suite.target, case, &gives_up) {
        Some(causes) if causes.is_empty() => {
            format!("{name} varies for a reason that a short `probity shake` does not find")
        }
        Some(causes) => format!("{name} varies with: {}; `probity shake` shows where", causes.join(", ")),
        None => "there was no time to find why results vary; `probity shake` does that".into(),
    });
    let mut notes = Vec::from_iter(notes);
    notes.dedup();
    notes
}

/// `None` if there was no time to find any.
fn causes(target: &Target, case: &Case, gives_up: &dyn Fn() -> bool) -> Option<Vec<String>> {
    if gives_up() {
        return None;
    }
    let mut target = Target { generated_args: 0, ..probity_suite::launch(target).ok()? };
    target.args.extend(case.args.iter().cloned().map(OsString::from_vec));
    let input = || case.input.as_slice();
    let effort = Effort { tries: Some(TRIES), behaviours: 1, locates: false, gives_up };
    let findings = Subject::new(&target, None, &input).shake(&effort).ok()?;
    let causes = Vec::from_iter(findings.causes.iter().map(|cause| cause.factor.to_string()));
    (findings.is_complete || !causes.is_empty()).then_some(causes)
}
