//! `probity report` as a gate in CI, and for disassemblers. The page and the other formats are tested in
//! `crates/report/web`.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::project::{COMMANDS, Ended, Project};

const BEFORE: &str = "\
#include <stdio.h>
int main(int argc, char **argv) {
    if (argc > 5)
        puts(\"old and not run\");
    return 0;
}
";
/// In place of the `return`. Its second line looks like a heading of a diff.
const ADDED: &str = "\
    if (argc > 1) {
++ argc;

        puts(\"new and not run\");
    }
    return helper();
";
const HELPER: &str = "new \"é\".c";

fn run(project: &Project, program: &str, words: &str) -> String {
    let mut command = Command::new(program);
    command.current_dir(project.path("")).args(words.split(' ')).env("GIT_CONFIG_GLOBAL", "/dev/null");
    Ended::from(command.output().unwrap()).exits(0).text
}

fn commit(project: &Project) {
    run(project, "git", "add *.c");
    run(project, "git", "-c user.name=test -c user.email=test@example.invalid commit -qm change");
}

#[test]
fn a_diff_counts_only_changed_lines_and_gates_on_them() {
    let project = Project::new(BEFORE, "");
    run(&project, "git", "init -qb trunk");
    commit(&project);
    run(&project, "git", "checkout -qb topic");
    project.write(HELPER, "int helper(void) { return 0; }\n");
    project.write("prog.c", BEFORE.replace("    return 0;\n", ADDED));
    let built =
        Command::new("gcc").current_dir(project.path("")).args(["-g", "-w", "-o", "prog", "prog.c", HELPER]).output();
    Ended::from(built.unwrap()).exits(0);
    project.probity("cov -- ./prog").exits(0);

    // Not yet tracked and not yet committed, then both.
    for _ in 0..2 {
        let report: Value = project.probity("report --diff trunk --format json").exits(0).text.parse().unwrap();
        assert_eq!(report["totals"]["lines"], json!({"covered": 3, "total": 5}));
        assert_eq!(report["totals"]["branches"], json!({"covered": 1, "total": 2}));
        if !run(&project, "git", "status --short *.c").is_empty() {
            commit(&project);
        }
    }
    project.probity("report --diff trunk --fail-under 60").exits(0).says("never ran\n  prog.c:6-8\n");
    project
        .probity("report --diff trunk --fail-under 60 --fail-under branches=51")
        .exits(1)
        .says("1/2 (50.0%) is under");
    project.probity("report --diff HEAD --fail-under 100 --format cobertura").exits(0).says("lines-valid=\"0\"");
    project.probity("report --fail-under 100 -o all.json").exits(1).says("lines 5/8");
    assert!(fs::read_to_string(project.path("all.json")).unwrap().contains("uncovered_lines"));
    project.probity("report --diff nowhere").exits(2).says("nowhere");
    project.probity("report --diff=--output=written").exits(2);
    assert!(!project.path("written").exists());

    // The same store, in a clone elsewhere.
    let clone = tempfile::tempdir().unwrap();
    run(&project, "git", &format!("clone -q . {}", clone.path().display()));
    let in_clone = format!("report --diff origin/trunk --source-root {}", clone.path().display());
    project.probity(&in_clone).exits(0).says("Total: lines 3/5");
    run(&project, "git", "init -q empty");
    project.probity("report --diff HEAD --source-root empty").exits(2);
}

#[test]
fn drcov_holds_the_instructions_that_ran_at_their_offsets() {
    for (flags, base) in [("-pie", 0), ("-no-pie", 0x40_0000)] {
        let project = Project::new(COMMANDS, flags);
        project.write("input", "wworld");
        project.probity("cov -- ./prog input").exits(0);
        project.probity("report -o prog.drcov").exits(0);
        let read = drcov::from_file(project.path("prog.drcov")).unwrap();
        assert_eq!((read.modules.len(), read.modules[0].path.as_str()), (1, "prog"));
        let blocks = Vec::from_iter(read.basic_blocks.iter().map(|block| (base + block.start, u32::from(block.size))));

        let instructions = |function: &str| -> BTreeSet<u32> {
            let listing = run(&project, "objdump", &format!("--no-show-raw-insn --disassemble={function} prog"));
            listing.lines().filter_map(|line| u32::from_str_radix(line.split_once(":\t")?.0.trim(), 16).ok()).collect()
        };
        let ran = |address: &u32| blocks.iter().any(|&(start, size)| (start..start + size).contains(address));
        let (word, digit, main) = (instructions("parse_word"), instructions("parse_digit"), instructions("main"));
        assert!(ran(word.first().unwrap()) && ran(word.last().unwrap()) && !word.iter().all(ran));
        assert!(!digit.is_empty() && !digit.iter().any(ran));
        assert!(blocks.iter().all(|(start, _)| word.contains(start) || main.contains(start)));
    }
}

#[test]
fn sarif_takes_the_defects_of_a_heap_check() {
    let source =
        "#include <stdlib.h>\nint main(void) {\nchar *p = malloc(1);\nfree(p);\nreturn *(volatile char *)p, 0;\n}";
    let project = Project::new(source, "");
    project.probity("check --json found.json -- ./prog").exits(1);
    let log: Value = project.probity("report found.json --format sarif").exits(0).text.parse().unwrap();
    let result = &log["runs"][0]["results"][0];
    assert_eq!(result["ruleId"], "use-after-free");
    let place = json!({"artifactLocation": {"uri": "prog.c", "uriBaseId": "SRCROOT"}, "region": {"startLine": 5}});
    assert_eq!(result["locations"][0]["physicalLocation"], place);
    assert_eq!(result["stacks"].as_array().unwrap().len(), 3);
}

#[test]
fn a_page_holds_only_code_from_outside_the_source_root_unless_more_is_asked_for() {
    let project = Project::new(BEFORE, "");
    project.write("private/key", "the secret");
    project.write("work/.git/config", "the secret");
    std::os::unix::fs::symlink("../private/key", project.path("work/link.c")).unwrap();
    for (file, folder) in [("private/key", "../private"), ("work/link.c", "../private"), ("work/.git/config", ".git")] {
        let file = json!(project.path(file));
        project.write(
            "work/suite/coverage.txt",
            format!("probity-coverage 1\nmodule \"a\"\nfile {file}\nlines +1\nend\n"),
        );
        let page =
            |options| project.shell(&format!("cd work && probity report suite --format html {options}")).exits(0);
        assert!(!page(String::new()).says("1 file outside the source root").text.contains("the secret"), "{file}");
        page(format!("--embed {folder}")).says("the secret");
    }
    project.shell("cd work && probity cov -- ../prog && probity report probity-cov --format html").says("return 0;");
}

#[test]
fn a_manifest_that_cannot_be_read_is_named_and_its_tests_are_not_just_left_out() {
    let project = Project::new(BEFORE, "");
    project.write("suite/coverage.txt", "probity-coverage 1\nend\n");
    for (length, cause) in [(0, "EOF while parsing"), (2 << 30, "larger than 1 GiB")] {
        fs::File::create(project.path("suite/suite.json")).unwrap().set_len(length).unwrap();
        project.probity("report suite --format html").exits(2).says("suite.json").says(cause);
    }
}
