//! Which defects are reported, and where.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::process::ExitStatusExt;

use crate::project::{COMMANDS, Project};

const DEFECTS: &str = include_str!("programs/defects.c");

/// The sealed clock is fixed, so it is far from the time at which the program was built.
const IS_SEALED: &str = r#"
    #include <stdio.h>
    #include <stdlib.h>
    #include <time.h>
    static int is_sealed(void) { return labs(time(0) - BUILT) > 3600; }
"#;

fn with_is_sealed(main: &str) -> Project {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    Project::new(&format!("{IS_SEALED}{main}"), &format!("-O0 -DBUILT={now}"))
}

#[test]
fn each_kind_is_reported_once_at_its_line_with_a_shrunk_input() {
    let marks = DEFECTS
        .lines()
        .zip(1..)
        .skip(1)
        .filter_map(|(text, line)| Some((text.split_once("/* ")?.1.strip_suffix(" */")?.to_owned(), line)));
    let mut marks: Vec<(String, u64)> = marks.collect();
    marks.sort();
    assert_eq!(marks.len(), 7);

    for flags in ["-O0", "-O2 -static"] {
        let project = Project::new(DEFECTS, flags);
        project.write("start/long", "z and much that does not matter");
        project.generate("--timeout 0.3 --inputs start").exits(1).says("division-by-zero in main at");
        let mut found = Vec::new();
        for defect in project.defects() {
            let (kind, input) = (defect["kind"].as_str().unwrap(), project.input_of(&defect));
            assert!(defect["file"].as_str().unwrap().ends_with("prog.c"));
            assert_eq!(fs::read(&input).unwrap().len(), 1, "{kind}");
            assert!(kind == "hang" || project.run_natively(&input).status.signal().is_some(), "{kind}");
            found.push((kind.to_owned(), defect["line"].as_u64().unwrap()));
        }
        found.sort();
        assert_eq!(found, marks, "{flags}");
        project.probity("test").exits(0);
    }
}

#[test]
fn the_solver_finds_a_zero_divisor_that_no_branch_guards() {
    let source = r#"#include <stdio.h>
        int main(void) { unsigned n; if (fread(&n, 4, 1, stdin)) printf("%u\n", 7 / (n * 2654435761u - 12345)); }"#;
    let project = Project::new(source, "-O0");
    project.probity("gen --strategy pshc -- ./prog").exits(1).says("division-by-zero in main at").says("prog.c:2");
}

#[test]
fn a_crash_under_instrumentation_alone_is_a_heisenbug() {
    let project = with_is_sealed("int main(void) { if (getchar() == 'x' && is_sealed()) abort(); }");
    project.generate("").exits(1).says("heisenbug in main").says("abort under instrumentation");
    assert_eq!(project.defects().len(), 1);
}

#[test]
fn a_test_that_crashes_natively_is_a_defect_and_another_takes_its_place() {
    // Without a branch on the second byte, the engine cannot tell the two inputs apart.
    let main = r#"int main(void) {
        if (getchar() != 'x') return 1;
        int second = getchar();
        printf("reached %d\n", 1000 / (is_sealed() | (second + 1)));
    }"#;
    let project = with_is_sealed(main);
    project.write("start/a", "x");
    project.write("start/b", "xy");
    project.probity("gen --inputs start --max-runs 2 --jobs 1 -- ./prog").exits(1).says("seen only natively");
    assert_eq!(project.defects()[0]["kind"], "division-by-zero");
    assert!(project.native_output().contains("reached"));
}

#[test]
fn an_input_that_is_slow_or_over_a_limit_is_neither_test_nor_defect() {
    let source = r#"
        #include <stdio.h>
        int main(void) {
            int c = getchar();
            if (c == 's') for (volatile int i = 0; i < 40000000; i++) {}
            if (c == 'o') for (;;) puts("endless output, endless output, endless output, endless output");
        }"#;
    let project = Project::new(source, "-O0");
    project.generate("--timeout 20").exits(0).says("0 defects");
    let starts = |byte| project.inputs().values().any(|input| input.first() == Some(&byte));
    assert!(!starts(b's') && !starts(b'o'));
}

#[test]
fn waiting_for_ever_and_sleeping_past_the_timeout_are_hangs() {
    let source = r#"#include <stdio.h>
        #include <unistd.h>
        int main(void) {
            int c = getchar();
            if (c == 'p') pause();
            if (c == 's') sleep(1000);
        }"#;
    let project = Project::new(source, "-O0");
    project.generate("--timeout 0.3").exits(1).says("prog.c:5").says("waits for ever").says("seen only natively");
    let inputs = project.defects().into_iter().map(|defect| fs::read(project.input_of(&defect)).unwrap());
    assert_eq!(inputs.collect::<BTreeSet<_>>(), BTreeSet::from([b"p".to_vec(), b"s".to_vec()]));
}

#[test]
fn a_wild_write_into_the_engine_is_a_defect_and_loses_no_test() {
    // The engine keeps its own data at this address, where natively nothing is mapped.
    let wild = r#"if (line[0] == 'x') memset((void *)0x70000000, 0xff, 1 << 20); return puts("unknown")"#;
    let project = Project::new(&COMMANDS.replace(r#"return puts("unknown")"#, wild), "-O0");
    project.generate("").exits(1).says("invalid-access");
    assert_eq!(fs::read(project.input_of(&project.defects()[0])).unwrap(), b"x");
    project.assert_all_answers();
}
