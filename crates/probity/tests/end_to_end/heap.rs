//! `probity check`, and the heap defects of `gen`.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::project::Project;

const HEAP: &str = include_str!("programs/heap.c");
const DEFECTS: &str = include_str!("programs/defects.c");
const STOCK: &str = include_str!("programs/stock.c");

/// The kind that each comment at the end of a line names, with the line's number and text.
pub fn marked(source: &str) -> impl Iterator<Item = ((String, u64), &str)> {
    source.lines().zip(1..).filter_map(|(line, number)| {
        let (code, kind) = line.strip_suffix(" */")?.split_once(" /* ")?;
        Some(((kind.into(), number), code))
    })
}

fn places(defects: &[Value]) -> Vec<(String, u64)> {
    defects.iter().map(|it| (it["kind"].as_str().unwrap().into(), it["line"].as_u64().unwrap_or(0))).collect()
}

fn checked(project: &Project) -> Vec<(String, u64)> {
    let report: Value = serde_json::from_slice(&std::fs::read(project.path("out.json")).unwrap()).unwrap();
    places(report["defects"].as_array().unwrap())
}

fn finds_each_defect(flags: &str) {
    let project = Project::new(HEAP, &format!("-fno-builtin -pthread {flags}"));
    for (place, code) in marked(HEAP) {
        let case = code.split_once('(').unwrap().0.rsplit([' ', '*']).next().unwrap();
        let ended = project.probity(&format!("check --json out.json -- ./prog {case}"));
        assert_eq!(checked(&project), [place], "{case}: {}", ended.text);
        ended.exits(1);
    }
    project.probity("check -- ./prog clean").exits(0).says("no defects found");
}

#[test]
fn check_finds_each_defect_once_at_its_line() {
    finds_each_defect("");
}

#[test]
fn check_sees_into_a_static_program() {
    finds_each_defect("-static");
}

#[test]
fn check_tells_the_history_of_a_block() {
    let ended = Project::new(HEAP, "-O1 -fno-builtin -fno-inline").probity("check -- ./prog stale").exits(1);
    let ended = ended.says("read of 1 byte, at the start of a freed block of 4 bytes");
    let history = ended.text.split_once("freed at:").unwrap().1.split_once("allocated at:").unwrap();
    assert!(history.0.contains("stale at ") && history.1.contains("filled at ") && history.1.contains("main at "));
}

#[test]
fn check_obeys_suppressions_and_ends_as_the_command_does() {
    let project = Project::new(HEAP, "-fno-builtin");
    project.write(
        "a.supp",
        "{\nlost\nMemcheck:Leak\nfun:malloc\n...\nfun:main\n}\n{\ncopy\nMemcheck:Addr1\nfun:strcpy\n}\n",
    );
    project.write("bad.supp", "{\nname\nMemcheck:Leak\nmalloc\n}\n");
    project.probity("check --suppressions a.supp -- ./prog lost").exits(0).says("1 suppressed");
    project.probity("check --suppressions a.supp -- ./prog copy").exits(0);
    project.probity("check --suppressions a.supp -- ./prog past").exits(1);
    project.probity("check --suppressions bad.supp -- ./prog lost").exits(125).says("line 4");
    project.probity("check --no-leaks -- ./prog lost").exits(0);
    project.write("script", "./prog past; exit 7");
    project.probity("check --no-leaks -- sh script").exits(7).says("heap-overflow in past");
}

#[test]
fn check_reports_each_crash_at_its_line() {
    let project = Project::new(DEFECTS, "");
    for ((place, _), input) in marked(DEFECTS).filter(|((kind, _), _)| kind != "hang").zip("rzonia".chars()) {
        project.write("script", format!("ulimit -c 0; echo {input} | ./prog; exit 0"));
        project.probity("check --json out.json -- sh script").exits(1).says("killed by SIG");
        assert_eq!(checked(&project), [place]);
    }
}

#[test]
fn check_blames_a_fatal_fault_and_no_other_signal() {
    let source = "#include <pthread.h>\n#include <setjmp.h>\n#include <signal.h>\n#include <stdlib.h>\n#include <unistd.h>\n\
        static sigjmp_buf back; static int faults; static volatile int *volatile nowhere;\n\
        static void handle(int signal) { if (faults++) abort(); siglongjmp(back, 1); }\n\
        static void *sink(void *it) { return (char *)sink(it) + 1; }\n\
        int main(int count, char **words) { pthread_t other; char which = *words[1];\n\
        if (which == 't') pthread_create(&other, 0, sink, 0), pause();\n\
        if (which == 'k') return fork() ? pause() : kill(getppid(), SIGABRT);\n\
        signal(SIGSEGV, handle); if (!sigsetjmp(back, 1)) *nowhere = 1;\n\
        if (which == 'h') *nowhere = 2; }\n";
    let project = Project::new(source, "-O0 -pthread");
    for (case, found) in [
        ("recovers", None),
        ("killed", None),
        ("handled", Some(("null-dereference", 13))),
        ("thread", Some(("stack-exhaustion", 8))),
    ] {
        project.probity(&format!("check --json out.json -- ./prog {case}"));
        assert_eq!(checked(&project), Vec::from_iter(found.map(|(kind, line)| (kind.into(), line))), "{case}");
    }
}

#[test]
fn check_says_when_it_cannot_see_the_heap() {
    let project = Project::new(HEAP, "-static -s");
    for (command, status, verdict) in [
        ("./prog past", 125, "only for crashes"),
        ("env ./prog past", 125, "only for crashes"),
        ("sh -c './prog past; exit 0'", 0, "incomplete"),
    ] {
        let ended = project.shell(&format!("probity check --no-leaks --json out.json -- {command}")).exits(status);
        assert!(!ended.says("was not checked").says(verdict).text.contains("no defects found"), "{command}");
        project.shell("cat out.json").says(r#""complete":false"#);
    }
}

#[test]
fn check_matches_each_operator_with_its_own() {
    let main = "#include <cstdlib>\n#include <new>\n#include <string>\n\
        namespace shop { void close(int *all) { delete all; } }\n\
        struct alignas(64) Wide { std::string text = std::string(40, 'x'); };\n\
        int main() { delete[] new Wide[2]; delete new (std::nothrow) Wide;\n\
        try { operator new(1ul << 62); return 9; } catch (std::bad_alloc &) {}\n\
        shop::close(new int[2]); }\n";
    let build = |project: &Project, source: &str| {
        project.write("prog.cc", source);
        let mut compiler = std::process::Command::new("g++");
        assert!(
            compiler
                .args(["-g", "-w", "prog.cc", "-o", "prog"])
                .current_dir(project.path(""))
                .status()
                .unwrap()
                .success()
        );
    };
    let project = Project::new("int main() {}", "");
    build(&project, main);
    project.probity("check --json out.json -- ./prog").exits(1).says("mismatched-free in shop::close");
    assert_eq!(checked(&project), [("mismatched-free".into(), 4)]);

    let own = "void *operator new(std::size_t n) { if (n >> 60) throw std::bad_alloc(); return malloc(n); }";
    build(&project, &format!("{main}{own}"));
    project.probity("check -- ./prog").exits(0);
}

#[test]
fn gen_finds_heap_defects_and_test_says_which_are_fixed() {
    let project = Project::new(STOCK, "-fno-builtin");
    project.generate("--strategy pshc").exits(1);
    let found: BTreeSet<_> = places(&project.defects()).into_iter().collect();
    assert_eq!(found, marked(STOCK).map(|(place, _)| place).collect());

    project.probity("test").exits(0).says("known defects fixed: 0 of 5");
    project.build(&STOCK.replace("sink = !strdup(\"lost\")", "sink = 0"), "-fno-builtin");
    project.probity("test").exits(0).says("known defects fixed: 1 of 5");
    project.generate("--strategy pshc").exits(1).says("no longer shows");
    assert_eq!(project.defects().len(), 4);
}

#[test]
fn a_pointer_deep_in_a_huge_block_keeps_its_target() {
    let source = "#include <stdio.h>\n#include <stdlib.h>\nchar **table;\n\
        int main(void) { getchar(); table = malloc(1 << 30); table[100 << 20] = malloc(1); }";
    Project::new(source, "")
        .probity("gen --jobs 1 --max-runs 20 -- ./prog")
        .exits(0)
        .says("Wrote 1 test and 0 defects");
}

#[test]
fn check_names_the_line_in_a_program_whose_path_is_not_utf8() {
    let project = Project::new("#include <stdlib.h>\nint main(void) { ((volatile char *)malloc(4))[4] = 1; }", "");
    let line = r#"odd=$(printf 'caf\351'); mv prog "$odd" && probity check --no-leaks -- "./$odd""#;
    project.shell(line).exits(1).says("heap-overflow in main at").says("prog.c:2");
}

#[test]
fn check_finds_pointers_wherever_they_are_kept_and_reads_no_untouched_page() {
    let source = include_str!("programs/keeping.c");
    let project = Project::new(source, "-O1 -fno-builtin -pthread");
    project.probity("check --json out.json -- ./prog").exits(1).says("few pages were read");
    assert_eq!(checked(&project), Vec::from_iter(marked(source).map(|(place, _)| place)));
}
