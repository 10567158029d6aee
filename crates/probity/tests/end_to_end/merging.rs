//! `gen --shard` and `probity merge`.

use crate::project::{COMMANDS, Project};

const LETTERS: &str = r#"#include <stdio.h>
    int main(void) {
        int letter = getchar(), *volatile nowhere = 0;
        if (letter == 'a') puts("one");
        else if (letter == 'b') puts("two");
        else if (letter == 'x') *nowhere = 1;
        else if (letter == 'y') return 6 / (letter - 'y');
    }"#;

/// A suite of just these inputs.
fn suite_of(project: &Project, name: &str, inputs: &[&str]) {
    inputs.iter().for_each(|input| project.write(&format!("{name}-start/{input}"), input));
    project.probity(&format!("gen --max-runs {} -j1 --inputs {name}-start -o {name} -- ./prog", inputs.len()));
}

#[test]
fn tests_and_defects_are_joined_and_minimised() {
    let project = Project::new(LETTERS, "");
    suite_of(&project, "left", &["a", "c", "x"]);
    suite_of(&project, "right", &["b", "d", "x", "y"]);
    let before = project.files("left");
    project.probity("merge left right -o probity-suite").exits(1).says("Wrote 3 tests").says("2 defects");
    assert!(["one\ntwo\n", "two\none\n"].contains(&project.native_output().as_str()));
    assert_eq!(project.summary()["runs"], 7);
    assert_eq!(project.files("left"), before);
    project.probity("test").exits(0).says("3 passed");

    let merged = project.inputs();
    project.probity("merge left -o probity-suite").exits(1);
    assert_eq!(project.inputs(), merged);
}

#[test]
fn suites_of_other_programs_or_settings_and_other_folders_are_refused() {
    let project = Project::new(LETTERS, "");
    suite_of(&project, "first", &["a"]);
    project.probity("gen --max-runs 1 --env A=1 -o env -- ./prog").exits(0);
    project.probity("merge first env -o out").exits(2).says("\"env\"").says("--env").says("A=1");
    project.write("mine/notes", "keep");
    project.probity("merge first -o mine").exits(2).says("left alone");
    project.probity("merge first mine -o out").exits(2).says("not a probity suite");
    assert_eq!(project.files("mine").len(), 1);

    project.build(COMMANDS, "");
    suite_of(&project, "second", &["a"]);
    project.probity("merge first second -o out").exits(2).says("different builds of \"prog\"");

    let manifest = String::from_utf8(project.files("second").remove("suite.json").unwrap()).unwrap();
    project.write("second/suite.json", manifest.replace("\"fixtures\": []", "\"fixtures\": [\"../../mine/notes\"]"));
    project.probity("merge second -o deep/out").exits(2).says("fixture's name");
    assert!(!project.path("out").exists() && !project.path("deep").exists());
}

#[test]
fn shards_that_only_solve_follow_other_paths_and_together_all() {
    let source = r#"#include <stdio.h>
        #include <unistd.h>
        int main(void) {
            unsigned char bytes[9] = {0};
            if (read(0, bytes, 9) != 9) return 1;
            for (int at = 0; at < 9; at++) if (bytes[at] == 'k') putchar('0' + at);
        }"#;
    let project = Project::new(source, "");
    let paths = |options: &str| {
        std::fs::remove_dir_all(project.path("probity-suite")).ok();
        project.probity(&format!("gen --strategy dfs --max-paths 5000 {options} -- ./prog")).says("nothing was left");
        project.summary()["paths"].as_u64().unwrap()
    };
    let (whole, first, second) = (paths(""), paths("--shard 1/2"), paths("--shard 2/2"));
    assert!(first.max(second) < whole * 4 / 5 && first + second >= whole, "{whole} {first} {second}");
    project.probity("gen --shard 3/2 -- ./prog").exits(2).says("I from 1 to N");
}

#[test]
fn a_test_that_adds_nothing_stays_only_if_it_fails() {
    let source = r#"#include <stdio.h>
        int main(void) { char name[2] = {getchar()}; fopen(name, MODE); puts(name); }"#;
    for (mode, wrong) in [("r", "status 0\nstdout\n| wrong\nstderr\n"), ("w", "status 0\nstdout\n| c\nstderr\n")] {
        let project = Project::new(source, &format!("-DMODE=\"{mode}\""));
        suite_of(&project, "first", &["a"]);
        project.shell("rm first/inputs/* first/expected/*").exits(0);
        for name in ["a", "b", "c"] {
            project.write(&format!("first/inputs/{name}"), name);
            project.write(&format!("first/expected/{name}"), wrong);
        }
        project.probity("test first --update").exits(0);
        project.write("first/expected/c", wrong);
        project.probity("merge first -o probity-suite").exits(1).says("fails 1 earlier test: c");
        assert_eq!(Vec::from_iter(project.inputs().into_values()), [b"c"], "{mode}");
    }
}
