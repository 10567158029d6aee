//! What a new suite holds.

use std::fs;
use std::process::Stdio;

use crate::project::{COMMANDS, COUNTED, Project};

#[test]
fn every_kind_of_executable_gets_a_suite_that_reaches_all_answers_and_passes() {
    for flags in ["-O0 -pie -fPIE", "-O2 -no-pie -fno-PIE", "-O2 -static", "-O1 -static-pie -fPIE", "-O2 -s"] {
        let project = Project::new(COMMANDS, flags);
        project.generate("").exits(0).says("Next: probity test probity-suite");
        project.assert_all_answers();
        project.probity("test").exits(0);
    }
}

#[test]
fn tests_are_few_small_printable_and_named_for_what_they_alone_reach() {
    let project = Project::new(COMMANDS, "-O0");
    project.generate("").exits(0);
    let inputs = project.inputs();
    assert!(inputs.len() <= 8, "{inputs:?}");
    for (name, input) in &inputs {
        let function = match input.first() {
            Some(b'w') => "parse_word-",
            Some(b'd') => "parse_digit-",
            _ => "main-",
        };
        assert!(name.starts_with(function), "{name} is {input:?}");
        assert!(input.len() <= 6 && input.iter().all(|&byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace()));
    }
    let summary = project.summary();
    assert_eq!([&summary["tests"], &summary["runs"]], [inputs.len(), 20000]);

    let report: serde_json::Value =
        serde_json::from_str(&project.probity("report probity-suite --format json").exits(0).text).unwrap();
    let lines = &report["totals"]["lines"];
    assert!(lines["total"].as_u64() > Some(15) && lines["covered"] == lines["total"], "{lines}");
}

#[test]
fn a_seed_and_a_counted_budget_give_the_same_bytes() {
    let project = Project::new(COMMANDS, "-O2");
    for folder in ["first", "second"] {
        project.generate(&format!("--seed 7 -o {folder}")).exits(0);
    }
    assert_eq!(project.files("first"), project.files("second"));
}

#[test]
fn two_jobs_share_the_budget() {
    let project = Project::new(COMMANDS, "-O0");
    project.probity("gen --jobs 2 --max-runs 40001 -- ./prog").exits(0);
    project.assert_all_answers();
    assert_eq!(project.summary()["runs"], 40001);
}

#[test]
fn solving_alone_stops_when_nothing_is_left() {
    let project = Project::new(COMMANDS, "-O0");
    project.write("start/zeros", [0; 8]);
    project.probity("gen --strategy pshc --inputs start --time 1h -- ./prog").exits(0).says("nothing was left to try");
    project.assert_all_answers();
}

#[test]
fn the_input_can_be_a_file() {
    let project = Project::new(COMMANDS, "-O0");
    project.probity(&format!("gen {COUNTED} -- ./prog @@")).exits(0);
    project.assert_all_answers();
    project.probity("test").exits(0);
}

#[test]
fn arguments_can_be_generated() {
    let source = r#"int main(int argc, char **argv) { if (argc > 1 && !strcmp(argv[1], "--loud")) puts("LOUD"); }"#;
    let project = Project::new(&format!("#include <stdio.h>\n#include <string.h>\n{source}"), "-O0");
    project.generate("--args 2").exits(0);
    assert!(project.files("probity-suite/args").values().any(|args| args == b"--loud\0"));
    project.probity("test").exits(0);
}

#[test]
fn a_suite_carries_its_environment_and_fixtures_to_another_folder() {
    let source = r#"
        #include <stdio.h>
        #include <stdlib.h>
        int main(void) {
            FILE *key = fopen("etc/key", "r");
            if (!key || !getenv("REWARD")) return 9;
            if (getchar() == fgetc(key)) puts(getenv("REWARD"));
        }"#;
    let project = Project::new(source, "-O0");
    project.write("etc/key", "k");
    project.generate("--env REWARD=gold --file etc/key").exits(0);
    assert!(project.inputs().values().any(|input| input == b"k"));

    let elsewhere = Project::new(source, "-O2");
    fs::rename(project.path("probity-suite"), elsewhere.path("moved")).unwrap();
    drop(project);
    elsewhere.probity("test moved --program ./prog").exits(0);
    elsewhere.build(&source.replace("puts(getenv(\"REWARD\"))", "puts(\"lead\")"), "-O2");
    elsewhere.probity("test moved --program ./prog").exits(1).says("gold");
}

#[test]
fn output_that_varies_is_left_unchecked() {
    let source = r#"int main(void) { getchar(); printf("%p\n", (void *)main); }"#;
    let project = Project::new(&format!("#include <stdio.h>\n{source}"), "-pie -fPIE");
    project.generate("").exits(0).says("Wrote 1 test ").says("unchecked");
    project.probity("test").exits(0);
}

#[test]
fn output_is_checked_though_the_seal_refuses_to_fork() {
    let source = r#"int main(void) { getchar(); int id = fork(); if (id) puts(id > 0 ? "forked" : "refused"); }"#;
    let project = Project::new(&format!("#include <stdio.h>\n#include <unistd.h>\n{source}"), "");
    project.generate("").exits(0).says("fork fails inside the seal");
    assert_eq!(project.summary()["partly_checked"], serde_json::json!([]));
    project.probity("test").exits(0);
}

#[test]
fn a_large_program_is_mutated_before_its_graph_is_built() {
    let ballast = r#"void ballast(void) { __asm__(".rept 220000; movabs $1, %rax; .endr"); }"#;
    let project = Project::new(&format!("{COMMANDS}\n{ballast}"), "");
    project.probity("gen --jobs 1 --max-runs 500 -- ./prog").exits(0).says("give it more time");
    assert_eq!(project.summary()["paths"], 0);
    project.probity("gen --jobs 1 --max-paths 2 -o longer -- ./prog").exits(0).says("2 of them symbolic");
}

#[test]
fn a_module_narrows_the_code_under_test() {
    let project = Project::new(&COMMANDS.replace("main(", "answer("), "-shared -fPIC -o libanswer.so");
    let source = "int answer(int, char **); int main(int argc, char **argv) { return answer(argc, argv); }";
    project.build(source, "-L. -lanswer -Wl,-rpath,$ORIGIN");
    project.generate("").exits(0);
    project.assert_all_answers();
    project.generate("--module prog -o narrow").exits(0).says("Wrote 1 test ");
}

#[test]
fn a_closed_pipe_loses_nothing() {
    let project = Project::new(COMMANDS, "-O0");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = project.command(&format!("gen {COUNTED} -- ./prog"));
    let output = command.stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!(output.status.code(), Some(141));
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(stderr.lines().all(|line| line.contains("runs")), "only progress is expected: {stderr}");
    project.assert_all_answers();
}

#[test]
fn a_guard_is_passed_although_an_earlier_survey_of_the_input_forbids_it() {
    const SURVEYED: &str = r#"#include <stdio.h>
        static int kinds[4];
        static void survey(unsigned char *in) {
            for (int i = 0; i < 8; i++)
                if (in[i] < 32) kinds[0]++; else if (in[i] < 64) kinds[1]++; else if (in[i] < 128) kinds[2]++; else kinds[3]++;
        }
        int main(void) {
            unsigned long word;
            if (fread(&word, 8, 1, stdin) != 1) return 0;
            survey((unsigned char *)&word);
            word ^= word >> 29, word *= 5, word ^= word << 17;
            if (word == 0x1234567890abcdef) puts("passed");
        }"#;
    for (options, passes) in [("", true), ("--without recovery", false)] {
        let project = Project::new(SURVEYED, "-O0");
        project.generate(options).exits(0);
        assert_eq!(project.native_output().contains("passed"), passes, "{options}");
    }
}
