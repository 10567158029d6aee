//! Fuzzing harnesses, the files of fuzzers, and builds with a sanitizer.

use std::process::Command;

use crate::project::{COUNTED, Project};

const HARNESS: &str = include_str!("programs/harness.c");
const LIBRARY: &str = "-shared -fPIC";

fn expected(project: &Project) -> String {
    project.files("probity-suite/expected").into_values().map(|bytes| String::from_utf8(bytes).unwrap()).collect()
}

#[test]
fn a_library_is_run_by_its_harness_and_any_build_of_it_is_tested() {
    let project = Project::new(HARNESS, LIBRARY);
    project.generate("").exits(0);
    assert!(expected(&project).contains("hello, ready") && expected(&project).contains("status 255"));
    let lines = &project.summary()["coverage"]["lines"];
    assert_eq!(lines["covered"], lines["total"]);
    project.probity("test").exits(0);

    project.build(HARNESS, "-shared -fPIC -o libutil.so");
    project.probity("gen --max-runs 1 -o other -- ./libutil.so").exits(0).says("functions 2/2");

    project.build(HARNESS, "-DIDLE_MAIN -o program");
    project.probity("test --program program").exits(0);
    project.build(HARNESS, "-shared -fPIC -DGREETING=\"goodbye\" -o changed.so");
    project.probity("test --program changed.so").exits(1).says("+ goodbye, ready");
    project.build(HARNESS, "-DIDLE_MAIN -s -o stripped");
    project.probity("test --program stripped").exits(2).says("not stripped");
}

#[test]
fn a_main_that_reads_nothing_gives_way_to_the_harness() {
    let project = Project::new(HARNESS, "-DIDLE_MAIN -no-pie");
    project.probity(&format!("gen {COUNTED} -- ./prog first @@")).exits(0);
    assert!(expected(&project).contains("hello, first"));
    project.probity("test").exits(0);
}

#[test]
fn a_read_past_the_input_is_a_defect() {
    let project = Project::new(HARNESS, "-shared -fPIC -DOVERREAD");
    project.generate("").exits(1).says("heap-overflow in LLVMFuzzerTestOneInput");
    project.probity("test").exits(0).says("the heap check finds it");
}

#[test]
fn a_program_that_is_linked_with_libfuzzer_is_run_without_it() {
    let project = Project::new(HARNESS, LIBRARY);
    let mut clang = Command::new("clang");
    clang.current_dir(project.path("")).args(["-g", "-fsanitize=fuzzer", "prog.c", "-o", "prog"]);
    if clang.output().is_ok_and(|output| output.status.success()) {
        project.generate("").exits(0);
        assert!(expected(&project).contains("hello, ready"));
        assert!(project.summary()["coverage"]["functions"]["total"].as_u64() < Some(20));
        project.probity("test").exits(0);
    }
}

#[test]
fn a_sanitizer_report_fails_the_test_and_is_never_accepted() {
    const SOURCE: &str = r#"#include <stdio.h>
        #include <stdlib.h>
        int main(void) {
            volatile int big = 2147483647, first = getchar();
            char *block = malloc(8);
            if (first == 'a') block[7 + FLAW] = 1;
            if (first == 'u') big += FLAW;
            free(block);
        }"#;
    let project = Project::new(SOURCE, "-DFLAW=0");
    project.generate("").exits(0);
    project.build(SOURCE, "-DFLAW=0 -fsanitize=address,undefined -o sound");
    project.probity("test --program sound").exits(0);
    project.probity("gen -o other -- ./sound").exits(2).says("-fsanitize=address").says("test --program");

    project.build(SOURCE, "-DFLAW=1 -fsanitize=address -o address");
    project.probity("test --program address --update").exits(1).says("heap-buffer-overflow").says("allocated by");
    project.build(SOURCE, "-DFLAW=1 -fsanitize=undefined -o undefined");
    project.probity("test --program undefined").exits(1).says("prog.c:7").says("signed integer overflow");
    project.probity(&format!("gen {COUNTED} -o other -- ./undefined")).exits(1).says("abort in main at");
}

#[test]
fn only_the_inputs_in_the_output_of_afl_are_read() {
    let project = Project::new(HARNESS, LIBRARY);
    for other in ["fuzzer_stats", "cmdline", "crashes/README.txt", "queue/.state/auto_extras/a"] {
        project.write(&format!("afl/default/{other}"), format!("{other} is no input"));
    }
    project.write("afl/default/queue/id:000001,src:000000", "ping");
    project.probity("gen --max-runs 1 --inputs afl -- ./prog").exits(0).says("Wrote 1 test ");
    assert_eq!(Vec::from_iter(project.inputs().into_values()), [b"ping"]);
}

#[test]
fn a_dictionary_supplies_a_word_that_nothing_else_gives_away() {
    const SOURCE: &str = r#"#include <stdio.h>
        int main(void) {
            unsigned long hash = 0;
            for (int byte; (byte = getchar()) != EOF;) hash = hash * 257 + byte;
            if (hash * hash * 3 == WANTED * WANTED * 3) puts("open");
        }"#;
    let wanted = b"let me \xffin".iter().fold(0u64, |hash, &byte| hash.wrapping_mul(257).wrapping_add(byte.into()));
    let project = Project::new(SOURCE, &format!("-DWANTED={wanted}ul"));
    project.write("words", "# passwords\r\nfirst=\"let me \\xffin\"\r\n\"other\"\r\n");
    project.generate("--strategy random").exits(0);
    assert_eq!(project.native_output(), "");
    project.generate("--strategy random --dict words").exits(0);
    assert_eq!(project.native_output(), "open\n");

    project.write("words", "\"good\"\nbad\n");
    project.generate("--dict words").exits(2).says("words:2: expected");
}
