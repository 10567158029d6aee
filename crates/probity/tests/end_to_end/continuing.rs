//! Running `gen` again.

use crate::project::{COMMANDS, Project};

const DIVIDES: &str = r#"#include <stdio.h>
    int main(void) { volatile int by = DIVISOR; if (getchar() == 'x') printf("%d\n", 6 / by); }"#;

#[test]
fn tests_keep_their_names_and_files_and_new_ones_are_added() {
    let project = Project::new(COMMANDS, "-O0");
    project.write("start/lucky", "d7 is not as short as it could be");
    project.probity("gen --max-runs 1 --inputs start -- ./prog").exits(0).says("Wrote 1 test ");
    let first = project.inputs();

    project.generate("").exits(0).says(" new)");
    let second = project.inputs();
    assert!(first.iter().all(|(name, input)| second.get(name) == Some(input)), "{first:?} {second:?}");
    project.assert_all_answers();

    project.generate("--seed 5").exits(0).says("(0 new)");
    assert_eq!(project.inputs(), second);
    assert_eq!(project.summary()["runs"], 40001);
}

#[test]
fn a_changed_build_fails_and_only_update_accepts_it() {
    let project = Project::new(COMMANDS, "-O0");
    project.generate("").exits(0);
    project.build(COMMANDS, "-O0 -DGREETING=\"goodbye\"");
    project.probity("test").exits(1).says("goodbye");

    project.generate("").exits(1).says("now fails 1 earlier test: parse_word-").says("probity test --update");
    project.probity("test").exits(1);
    project.probity("test --update");
    project.probity("test").exits(0);
    project.generate("").exits(0);
}

#[test]
fn a_known_defect_stays_until_it_is_mended_and_then_becomes_a_test() {
    let project = Project::new(DIVIDES, "-DDIVISOR=0");
    project.generate("").exits(1);
    let known = project.defects();
    project.probity("gen --max-runs 1 -- ./prog").exits(1);
    assert_eq!(project.defects(), known);

    project.build(DIVIDES, "-DDIVISOR=2");
    project.probity("gen --max-runs 1 -- ./prog").exits(0).says("no longer shows");
    assert_eq!(project.native_output(), "3\n");
}

#[test]
fn the_suite_of_another_command_is_left_alone() {
    let project = Project::new(COMMANDS, "-O0");
    project.generate("").exits(0);
    let before = project.files("probity-suite");
    project.probity("gen -- ./prog @@").exits(2).says("another command");
    assert_eq!(project.files("probity-suite"), before);
}

#[test]
fn a_refused_command_adds_no_mask() {
    let project = Project::new(COMMANDS, "-O0");
    project.generate("").exits(0);
    let before = project.files("probity-suite");
    project.probity("gen --mask [a-z]+ -- cat").exits(2);
    assert_eq!(project.files("probity-suite"), before);
}

#[test]
fn the_suite_is_no_fixture_of_itself() {
    let project = Project::new(COMMANDS, "-O0");
    for _ in 0..2 {
        project.probity("gen --jobs 1 --max-runs 100 --file . -- ./prog").exits(0);
    }
    let files = project.files("probity-suite");
    assert_eq!(files.keys().filter(|name| name.ends_with("suite.json")).count(), 1, "{:?}", files.keys());
}
