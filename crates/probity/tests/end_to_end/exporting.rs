//! `probity export`, judged by dash, `prove` and `ctest`.

use std::fs;

use probity_model::{Case, Fixture, Target};
use probity_suite::{Behaviour, Entry, Sandbox, Suite, SuiteFolder, Test};

use crate::project::Project;

const CLERK: &str = include_str!("programs/clerk.c");

/// Each would make the file `pwned` if a shell, `sed` or CMake took it for code.
const ODD_WORDS: [&[u8]; 7] =
    [b"$(touch pwned)", b"'; touch pwned; '", b"\"`touch pwned`", b"a\n\n", b"\\0101\\c%s\xff", b"", b" * "];

/// A suite for `clerk.c`, as `edit` leaves it.
fn recorded(edit: impl FnOnce(&mut Suite)) -> Project {
    let project = Project::new(CLERK, "");
    project.write("precious", "kept");
    let fixture = |name: &str| Fixture { name: name.into(), contents: b"rule\n".to_vec() };
    let target = Target {
        program: project.path("prog"),
        argv0: "my clerk".into(),
        args: vec!["-x".into()],
        env: vec!["ODD=$(touch pwned)\n'".into()],
        fixtures: vec![fixture("etc/rules"), fixture("etc/spare")],
        masks: vec!["at [0-9]+".into(), "/e;w pwned".into()],
        ..Target::default()
    };
    let precious = project.path("precious").into_os_string().into_encoded_bytes();
    let mut sandbox = Sandbox::new(&target).unwrap();
    let tests = [
        ("arguments", "a", ODD_WORDS.map(Vec::from).to_vec()),
        ("$(touch pwned) # SKIP\")", "f", vec![]),
        ("time", "t", vec![]),
        ("random", "r", vec![]),
        ("where", "w", vec![]),
        ("inside", "o", vec![b"etc/../made".to_vec()]),
        ("outside", "o", vec![precious]),
    ];
    let tests = tests.map(|(name, input, args)| {
        let case = Case { input: input.into(), args };
        let Behaviour::Test(expected) = sandbox.observe(&case).unwrap().behaviour() else { panic!("{name}") };
        Test { name: name.into(), case, fault: None, expected }
    });
    let mut suite = Suite { target, tests: tests.into(), ..Suite::default() };
    edit(&mut suite);
    SuiteFolder::create(&project.path("probity-suite")).unwrap().write(&suite, &[]).unwrap();
    project
}

#[test]
fn the_script_passes_and_leaves_out_what_reaches_outside() {
    let project = recorded(|_| ());
    let left_out = format!("left out: outside tried to change {}", project.path("precious").display());
    project.probity("export -o out").exits(0).says(&left_out).says("Wrote 6 of 7 tests");
    project.shell("mkdir 't m.p(' && mv out 'an $out'").exits(0);
    for shell in ["dash", "bash"] {
        let ran = project.shell(&format!("TMPDIR='t m.p(' {shell} 'an $out/run.sh'"));
        ran.exits(0).says(&left_out).says("1..6\nok 1 - arguments\n");
    }
    project.shell("prove 'an $out/run.sh' :: prog").exits(0).says("Tests=6");
    project.shell("ctest --test-dir 'an $out'").exits(0).says("0 tests failed out of 6");
    project.shell("rmdir 't m.p(' && ! find . | grep '/pwned'").exits(0);
    assert_eq!(fs::read(project.path("precious")).unwrap(), b"kept");
}

#[test]
fn the_script_fails_each_change_that_probity_test_fails() {
    let project = recorded(|_| ());
    project.probity("export -o out").exits(0);
    let files = "touch_pwned_SKIP";
    let failing = ["arguments", files, files, files, files, files, "time", "random", "random", "where", "inside"];
    for (change, test) in (1..).zip(failing) {
        project.build(CLERK, &format!("-DCHANGE={change} -o changed"));
        project.probity("test --program changed").exits(1);
        project.shell(&format!("dash out/run.sh changed {test}")).exits(1).says(&format!("not ok 1 - {test}\n# "));
    }
    project.shell("prove out/run.sh :: changed").exits(1).says("Failed: 5");
    project.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.16)\nproject(p NONE)\nenable_testing()\n\
         set(PROBITY_PROGRAM ${CMAKE_SOURCE_DIR}/changed)\ninclude(out/CTestTestfile.cmake)\n",
    );
    project.shell("cmake -B b && ctest --test-dir b --output-on-failure").exits(8).says("but got 137");
    project.shell("out/run.sh nothing").exits(2).says("Bail out! cannot find the program");
}

#[test]
fn a_harness_is_exported_with_its_driver_and_can_be_debugged() {
    let harness = include_str!("programs/harness.c");
    let project = Project::new(harness, "-shared -fPIC");
    project.probity("gen --max-runs 20000 --jobs 1 -- ./prog @@").exits(0);
    assert!(!project.probity("export -o out").exits(0).text.contains("left out"));
    project.build(harness, "-DIDLE_MAIN -o program");
    project.build(harness, "-shared -fPIC -DGREETING=\"goodbye\" -o changed.so");
    project.shell("out/run.sh && out/run.sh program").exits(0).says("ok 2");
    project.shell("out/run.sh changed.so").exits(1).says("+goodbye");
    let test = project.inputs().into_keys().next().unwrap();
    project.probity(&format!("debug {test} -- -batch")).exits(0).says("Breakpoint 1, LLVMFuzzerTestOneInput");
}

#[test]
fn a_suite_from_someone_else_is_not_trusted() {
    for variable in [
        "LD_PRELOAD=./etc/rules",
        "LD_LIBRARY_PATH=/usr/lib:",
        "LD_AUDIT=/proc/self/cwd/input",
        "touch",
        "BASH_ENV=/`touch`",
    ] {
        recorded(|suite| suite.target.env.push(variable.into())).probity("export -o out").exits(2).says(variable);
    }
    let project = recorded(|suite| drop(suite.tests[0].expected.files.insert(b"../x".to_vec(), Entry::Removed)));
    project.probity("export -o out").exits(0).says("left out: arguments expects a file outside");

    project.shell("ln -sf ../precious out/run.sh && echo mine >out/notes").exits(0);
    project.probity("export -o out").exits(0);
    project.shell("grep -x kept precious && grep -x mine out/notes").exits(0);
    project.probity("export -o .").exits(2).says("neither empty nor an exported suite");
    project.shell(r"cp prog probity-suite && sed -i 's|\.\./prog|./prog|' probity-suite/suite.json").exits(0);
    project.probity("export -o out").exits(2).says("came with the suite");
}

#[test]
fn the_script_never_passes_for_want_of_something_to_check() {
    let project = recorded(|suite| suite.tests[0].expected.status = Some(134));
    project.probity("export -o out").exits(0).says("left out: arguments expects status 134");
    project.shell("out/run.sh '' time time").exits(2).says("named twice");
    project.shell("rm out/data/stdout/time && out/run.sh '' time").exits(1).says("lacks");
    project.shell("rm out/data/list && out/run.sh").exits(2).says("names no test");

    let project = recorded(|suite| suite.tests.retain(|test| test.name == "outside"));
    project.probity("export -o out").exits(2).says("no test can run").says("left out: outside");
    assert!(!project.path("out").exists());
}

#[test]
fn a_fixture_is_never_taken_for_a_script() {
    let script = Fixture { name: "etc/rules.sed".into(), contents: b"1i\\\nrule\n".to_vec() };
    let project = recorded(|suite| suite.target.fixtures.push(script));
    project.probity("export -o out").exits(0);
    project.build(CLERK, "-DCHANGE=6 -o changed");
    project.shell("out/run.sh changed touch_pwned_SKIP").exits(1).says("etc/rules differs");
}

#[test]
fn each_test_gets_its_own_input_file_and_the_fixtures() {
    let source = r#"#include <stdio.h>
        #include <sys/stat.h>
        int main(int argc, char **argv) {
            struct stat input, fixture;
            int c = fgetc(fopen(argv[1], "r"));
            stat(argv[1], &input), stat("seeds/a", &fixture);
            printf("%c %ld %ld %d\n", c, (long)input.st_mtime, (long)FIXTURE, (int)input.st_nlink);
            if (c == 'a') fputs("changed", fopen(argv[1], "w"));
            else if (c == 'b') remove(argv[1]);
            else if (c == 'c') fopen("other", "w");
        }"#;
    for (flags, options) in [("-DFIXTURE=0", ""), ("-DFIXTURE=fixture.st_mtime", "--file seeds")] {
        let project = Project::new(source, flags);
        ["a", "b", "c", "d"].iter().for_each(|name| project.write(&format!("seeds/{name}"), name));
        project.probity(&format!("gen --max-runs 4 -j1 --inputs seeds {options} -- ./prog @@")).exits(0);
        project.probity("export -o out").exits(0).says("Wrote 4 of 4");
        project.shell("out/run.sh").exits(0).says("ok 4");
    }
}

#[test]
fn long_names_that_differ_only_at_their_end_stay_apart() {
    let long = |end| format!("{} {end}", "x".repeat(100));
    let project = recorded(|suite| (suite.tests[0].name, suite.tests[2].name) = (long(1), long(2)));
    project.probity("export -o out").exits(0).says("Wrote 6 of 7");
    project.shell("out/run.sh").exits(0).says("1..6\n");
}

#[test]
fn tests_that_run_in_one_batch_keep_their_own_output() {
    // The changes move a byte from one test's output to the next one's, and print without end.
    let source = r#"#include <stdio.h>
        int main(void) {
            int number = getchar();
            if (CHANGE == 1 && number == 3) putchar('.');
            while (CHANGE == 2 && number == 3) puts("more");
            printf(CHANGE == 1 && number == 4 ? "" : ".");
        }"#;
    let project = Project::new(source, "-DCHANGE=0");
    let target = Target { program: project.path("prog"), argv0: "prog".into(), ..Target::default() };
    let seen = Sandbox::new(&target).unwrap().observe(&Case::default()).unwrap();
    let Behaviour::Test(expected) = seen.behaviour() else { panic!() };
    let test = |number: u8| {
        let case = Case { input: vec![number], args: Vec::new() };
        Test { name: format!("t{number:03}"), case, fault: None, expected: expected.clone() }
    };
    let suite = Suite { target, tests: (1..=107).map(test).collect(), ..Suite::default() };
    SuiteFolder::create(&project.path("probity-suite")).unwrap().write(&suite, &[]).unwrap();
    project.probity("export -o out").exits(0);
    project.shell("out/run.sh").exits(0).says("ok 100 - t100\nok 101 - t101\n").says("ok 107 - t107\n");
    for (change, failing) in [(1, "not ok 3 - t003\nnot ok 4 - t004\n2\n"), (2, "not ok 3 - t003\n1\n")] {
        project.build(source, &format!("-DCHANGE={change} -o changed"));
        project.shell("out/run.sh changed | grep '^not' | tee failed && wc -l <failed").says(failing);
    }
}

#[test]
fn a_signal_ends_the_script_after_the_test_that_is_running() {
    let project = recorded(|_| ());
    project.probity("export -o out").exits(0);
    // This build notes that it ran, and then waits until the script has been signalled.
    let [runs, signalled] = ["runs", "signalled"].map(|name| project.path(name).display().to_string());
    project.write("slow", format!("#!/bin/sh\necho >>{runs}\nuntil [ -e {signalled} ]; do sleep 0.01; done\n"));
    let script = "chmod +x slow; mkdir t; TMPDIR=t out/run.sh ./slow & until [ -e runs ]; do sleep 0.01; done; \
        kill $!; touch signalled; wait $!";
    project.shell(script).exits(2);
    project.shell("rmdir t && wc -l <runs").exits(0).says("1\n");
}
