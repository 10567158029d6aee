//! `gen --faults`, and the replay of its tests and defects.

use serde_json::{Value, json};

use crate::project::{COUNTED, Ended, Project};

const CAREFUL: &str = include_str!("programs/careful.c");
const FLAGS: &str = "-fno-builtin";

fn generate(project: &Project, options: &str) -> Ended {
    project.probity(&format!("gen {COUNTED} --env WHO=I --timeout 0.3 {options} -- ./prog @@ -- --help"))
}

fn expected(project: &Project) -> String {
    String::from_utf8(project.files("probity-suite/faults/expected").into_values().flatten().collect()).unwrap()
}

fn uncovered_lines(project: &Project) -> u64 {
    let lines = &project.summary()["coverage"]["lines"];
    lines["total"].as_u64().unwrap() - lines["covered"].as_u64().unwrap()
}

#[test]
fn faults_cover_error_handling_and_are_kept_apart() {
    let project = Project::new(CAREFUL, FLAGS);
    generate(&project, "").exits(0);
    let inputs = project.inputs();
    assert!(uncovered_lines(&project) > 5 && !project.path("probity-suite/faults").exists());

    generate(&project, "--faults").exits(0).says("kept in faults/: 6");
    let text = expected(&project);
    for line in [
        "I open: Permission denied",
        "I read: Input/output error",
        "I write: No space left on device",
        "I calloc: Cannot allocate memory",
        "I realloc: Cannot allocate memory",
    ] {
        assert!(text.contains(line), "{line:?} is not in:\n{text}");
    }
    assert_eq!((project.inputs(), uncovered_lines(&project)), (inputs, 0));

    let before = project.files("probity-suite/faults");
    for options in ["", "--faults"] {
        generate(&project, options).exits(0).says("(0 new)");
        assert_eq!((&project.files("probity-suite/faults"), uncovered_lines(&project)), (&before, 0));
    }
}

#[test]
fn a_fault_is_replayed_in_another_build() {
    let project = Project::new(CAREFUL, FLAGS);
    generate(&project, "--faults").exits(0);
    project.build(CAREFUL, "-fno-builtin -O2 -static -o other");
    project.probity("test --program other --only open-fails-in-main-1").exits(0).says("1 passed");
    project.build(CAREFUL, "-fno-builtin -O2 -o other");
    project.probity("test --program other").exits(0).says(" 0 failed");

    project.build(&CAREFUL.replace("\"read\", 11", "\"read\", 21"), FLAGS);
    let failed = project.probity("test --junit out.xml").exits(1).says(" 1 failed");
    failed.says("FAILED read-fails-in-main-1").says("read number 1 fails");
    assert!(std::fs::read_to_string(project.path("out.xml")).unwrap().contains("read number 1 fails"));
    generate(&project, "").exits(1).says("now fails 1 earlier test: read-fails-in-main-1");
    project.probity("test --update").exits(0).says("1 updated");
    assert!(expected(&project).contains("status 21"));
    project.probity("test").exits(0);

    project.write("probity-suite/faults/calls/read-fails-in-main-1", r#"{"call": "read", "number": 0}"#);
    project.probity("test").exits(2).says("faults/calls/read-fails-in-main-1");
}

#[test]
fn a_crash_or_hang_under_a_fault_is_a_defect_until_it_is_mended() {
    let project = Project::new(CAREFUL, "-fno-builtin -DCARELESS");
    generate(&project, "--faults").exits(1).says("fault: malloc number 1 fails");
    let defects = project.defects();
    let found: Vec<_> = defects.iter().map(|it| json!([it["kind"], it["function"], it["fault"]["call"]])).collect();
    assert_eq!(found, [json!(["null-dereference", "stamp", "malloc"]), json!(["hang", "main", "read"])]);
    assert_eq!(std::fs::read(project.input_of(&defects[0])).unwrap(), b"s");

    project.probity("test").exits(0).says("killed by SIGSEGV").says("known defects fixed: 0 of 2");
    generate(&project, "").exits(1);
    assert_eq!(project.defects(), defects);
    project.probity("debug malloc-fails-null-dereference-stamp-1").exits(2).says("in this case one malloc fails, ");

    project.build(CAREFUL, FLAGS);
    project.probity("test").exits(0).says("known defects fixed: 2 of 2");
    generate(&project, "--faults").exits(0).says("no longer shows");
}

#[test]
fn allocators_of_pages_fail_too() {
    // A static C library allocates while it starts, more often in a replay than sealed, and crashes if that fails.
    for flags in [FLAGS, "-fno-builtin -static"] {
        let project = Project::new(include_str!("programs/pages.c"), flags);
        project.probity("gen --max-runs 200 --jobs 1 --faults -- ./prog").exits(0);
        let text = expected(&project);
        assert!(text.contains("no valloc") && text.contains("no pvalloc"), "{text}");
    }
}

#[test]
fn a_date_written_under_a_fault_is_not_taken_for_stable() {
    let source = r#"#include <fcntl.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <time.h>
        int main(void) {
            getchar();
            void *block = malloc(1);
            if (block) return free(block), 0;
            dprintf(creat("log", 0666), "no memory\non day %ld\n", time(0) / 86400);
            return 3;
        }"#;
    let project = Project::new(source, FLAGS);
    project.probity("gen --max-runs 200 --jobs 1 --faults -- ./prog").exits(0);
    let text = expected(&project);
    assert!(text.contains("no memory") && !text.contains("| on day"), "{text}");
}

/// Each defect by its line, as `KIND` or `KIND if CALL NUMBER`.
fn described(project: &Project) -> Vec<(u64, String)> {
    let describe = |defect: &Value| {
        let (kind, fault) = (defect["kind"].as_str().unwrap(), &defect["fault"]);
        let cause = fault["call"].as_str().map(|call| format!(" if {call} {}", fault["number"]));
        (defect["line"].as_u64().unwrap_or(0), format!("{kind}{}", cause.unwrap_or_default()))
    };
    let mut all: Vec<_> = project.defects().iter().map(describe).collect();
    all.sort();
    all
}

/// The same, as the comments in a program have it.
fn foretold(source: &str) -> Vec<(u64, String)> {
    crate::heap::marked(source).map(|((what, line), _)| (line, what)).collect()
}

#[test]
fn a_heap_defect_on_an_error_path_is_a_defect_until_it_is_mended() {
    let source = include_str!("programs/untidy.c");
    let marks = foretold(source);
    let generate =
        |project: &Project, option| project.probity(&format!("gen --max-runs 200 --jobs 1 {option} -- ./prog"));
    let project = Project::new(source, FLAGS);
    generate(&project, "--faults").exits(1).says("malloc-fails-leak-pair-1");
    assert_eq!(described(&project), marks);
    let defects = project.defects();
    project.probity("test").exits(0).says("killed by SIGABRT").says("known defects fixed: 0 of 4");
    for option in ["", "--faults"] {
        generate(&project, option).exits(1);
        assert_eq!(project.defects(), defects);
    }

    project.build(source, "-fno-builtin -DTIDY");
    project.probity("test").exits(0).says("known defects fixed: 3 of 4");
    generate(&project, "").says("malloc-fails-leak-pair-1 no longer shows");
    assert_eq!(described(&project), marks[..1]);
    generate(&project, "--faults");
    assert_eq!(described(&project), marks[..1]);
}

#[test]
fn an_allocation_counts_though_the_last_has_left_its_return_address_on_the_stack() {
    let source = r#"#include <stdio.h>
        #include <stdlib.h>
        #include <unistd.h>
        static char *careful(void) { return calloc(1, 16); }
        static char *careless(void) {
            char unused[64], *block = malloc(16);
            block[0] = 1;
            return block;
        }
        int main(void) {
            char byte;
            read(0, &byte, 1);
            char *first = careful();
            if (first) free(careless()), free(first);
        }"#;
    for flags in [FLAGS, "-fno-builtin -static"] {
        let project = Project::new(source, flags);
        project.probity("gen --max-runs 20 --jobs 1 --faults -- ./prog").exits(1);
        assert_eq!(described(&project), [(7, "null-dereference if malloc 2".to_owned())], "{flags}");
    }
}

#[test]
fn a_failing_new_has_the_same_number_under_the_heap_check() {
    let source = r#"#include <new>
        #include <stdio.h>
        #include <unistd.h>
        struct alignas(64) Wide { char bytes[64]; };
        static void pair() {
            int *first = new int; /* leak if malloc 5 */
            int *second = new int[2];
            delete first, delete[] second;
        }
        int main() {
            char byte;
            read(0, &byte, 1);
            std::set_new_handler([] {});
            delete[] new char[0], delete new Wide, delete new (std::nothrow) int;
            std::set_new_handler(nullptr);
            try { pair(); } catch (std::bad_alloc &) { fputs("no memory", stderr); }
        }"#;
    let project = Project::new("int main() {}", "");
    project.write("prog.cpp", source);
    project.shell("g++ -w -g prog.cpp -o prog").exits(0);
    project.probity("gen --max-runs 200 --jobs 1 --faults -- ./prog").exits(1);
    assert_eq!(described(&project), foretold(source));
    project.probity("test").exits(0).says("the heap check finds it");
    let replay =
        |number| project.probity(&format!(r#"with-fault -- {{"call":"malloc","number":{number}}} ./prog prog"#)).text;
    assert_eq!([3, 4, 5, 6].map(replay), ["", "no memory", "no memory", ""]);
}

#[test]
fn a_fault_follows_its_call_when_others_come_before_it() {
    let source = r#"#include <stdio.h>
        #include <stdlib.h>
        static void *get(void) { return malloc(8); }
        static void harmless(void) { for (int n = 0; n < EXTRA; n++) free(get()); }
        static void careful(void) { char *block = get(); if (!block) exit(3); free(block); }
        static void careless(void) { char *block = get(); *block = 1; free(block); }
        int main(void) { harmless(); getchar(); careful(); careless(); }"#;
    let project = Project::new(source, "-fno-builtin -DEXTRA=0");
    project.generate("--faults").exits(1).says("kept in faults/: 1").says(" 1 defect ");
    project.build(source, "-fno-builtin -DEXTRA=5");
    project.probity("test").exits(0).says(" 0 failed").says("still there: the program was killed by SIGSEGV");
    project.generate("").exits(1).says("kept in faults/: 1").says(" 1 defect ");
    assert_eq!(project.defects()[0]["fault"]["number"], 8);
}
