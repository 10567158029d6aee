//! `probity cc` in a compiler's place, and `gen` on what it builds.

use std::fs;
use std::process::Command;

use crate::project::{Ended, Project};

const INTERLOCK: &str = include_str!("../../../../examples/interlock/interlock.c");
const EMPTY: &str = "int main(void) { return 0; }";

fn gcc(project: &Project, words: &str) -> Ended {
    Command::new("gcc").current_dir(project.path("")).args(words.split(' ')).output().unwrap().into()
}

#[test]
fn gen_completes_mcdc_with_few_tests() {
    let project = Project::new(INTERLOCK, "");
    project.probity("cc --mcdc gcc -O2 prog.c -o prog").exits(0);
    project.probity("gen --max-runs 150000 --jobs 1 -- ./prog").exits(0).says("mcdc 59/59");
    assert!(project.inputs().len() < 59, "{} tests", project.inputs().len());
    project.probity("test").exits(0);

    // The tests reach the same without `gen`.
    project.native_output();
    project.probity("report probity-cov --format json").says("\"mcdc\": {\n      \"covered\": 59,");
    project.probity("report probity-suite probity-cov --format lcov").says("FNDA:1,may_ignite");
}

#[test]
fn gen_makes_checks_fail_and_explains_what_is_infeasible() {
    let source = "#include <stdio.h>
        int table[200];
        int main(void) {
            int a = getchar(), b = getchar() & 255;
            if (a == 'd') return 100 / (b - 7);
            if (a == 'i') return table[b];
            if (a == 's') return 1 << b % 33;
            return a > 9 && (a > 9 || b == 1);
        }";
    let project = Project::new(source, "");
    project.probity("cc --mcdc --checks gcc -g -O1 prog.c -o prog").exits(0);
    project.generate("").exits(1).says("conditions not shown independent: 2");
    let mut found =
        Vec::from_iter(project.defects().iter().map(|defect| format!("{} {}", defect["line"], defect["kind"])));
    found.sort();
    assert_eq!(found, [r#"5 "division-by-zero""#, r#"6 "invalid-access""#, r#"7 "abort""#]);
    project.probity("report").says("c3: b == 1\n        true: infeasible");
}

#[test]
fn diagnostics_and_status_are_the_compilers_own() {
    let project = Project::new(EMPTY, "");
    for (source, flags) in [
        ("int f(int a, int b) { if (a = b) return 1; return a && b || a; }", "-Wall"),
        ("static void unused(void) {}\nint f(int a) { int b; if (a) b = 1; else return b; }", "-Wall -O2"),
        ("int f(int a) { switch (a) { case 1: a++; case 2: a--; } return a; }", "-Wextra -Werror"),
        ("int f(int a) { switch (a) { case 1: a++; /* fall through */ case 2: a--; } return a; }", "-Wextra -Werror"),
        ("void f(int a) { switch (a) { case 1: a++; // Fall through.\ndefault: a--; } }", "-Wextra"),
        ("void f(int a) { switch (a) { case 1: a++; /* fAll through */\ncase 2: a--; } }", "-Wextra"),
        ("void f(int a) { switch (a) { case 1: a++; // see /* FALLTHRU */\ncase 2: a--; } }", "-Wextra"),
        ("void f(int a) { switch (a) { case 1: a++; /* FALLTHRU */\ncase 2: a++; case 3: a--; } }", "-Wextra"),
        ("void f(int a) { switch (a) { case 1: a++; /* FALLTHRU */\ncase 2: a--; } }", "-Wimplicit-fallthrough=5"),
        ("void f(int a) { switch (a) { case 1: a++; __attribute__((fallthrough)); case 2: a--; } }", "-Wextra"),
        ("int f(int a) { int b = a; int c = b ? a : 2; return c; }", "-std=c89 -pedantic-errors -Wall -Werror"),
        ("#warning look\nint f(void) { return missing; }", "-O1"),
        ("#include \"missing.h\"", "-O1"),
    ] {
        project.write("a.c", source);
        let words = format!("{flags} -c a.c");
        let plain = gcc(&project, &words);
        let _ = fs::remove_file(project.path("a.o"));
        let probed = project.probity(&format!("cc --mcdc gcc {words}"));
        assert_eq!((probed.status, &probed.text), (plain.status, &plain.text), "{source}");
        assert_eq!(project.path("a.o").exists(), plain.status == Some(0), "{source}");
    }
}

#[test]
fn it_makes_the_files_that_the_compiler_would() {
    let project = Project::new(EMPTY, "");
    project.write("src/h.h", "#define ANSWER 0\n");
    project.write("src/a.c", "#include \"h.h\"\nint a(void) { return ANSWER + NUMBER; }");
    project.write("b.txt", "int b(void) { return 0; }");
    project.write("c.S", ".section .note.GNU-stack,\"\",@progbits\n");
    project.write("flags", "'-DNUMBER=1 - 1' @more");
    project.write("more", "-MMD -MP");
    for words in ["-E @flags src/a.c", "-MM src/a.c"] {
        assert_eq!(project.probity(&format!("cc gcc {words}")).exits(0).text, gcc(&project, words).text);
    }
    for (words, dependencies) in [("-c @flags src/a.c -o src/x.o", "src/x.d"), ("-S @flags src/a.c", "a.d")] {
        gcc(&project, words).exits(0);
        let expected = fs::read(project.path(dependencies)).unwrap();
        fs::remove_file(project.path(dependencies)).unwrap();
        project.probity(&format!("cc gcc {words}")).exits(0);
        assert_eq!(fs::read(project.path(dependencies)).unwrap(), expected);
    }
    assert!(fs::read_to_string(project.path("a.s")).unwrap().contains("__probity_"));

    project
        .probity("cc gcc -c @flags src/a.c c.S -x c b.txt")
        .exits(0)
        .says("c.S is assembly, so it is compiled unchanged");
    let first = fs::read(project.path("a.o")).unwrap();
    project.probity("cc gcc -c @flags src/a.c").exits(0);
    assert!(fs::read(project.path("a.o")).unwrap() == first, "a build must repeat");
    project.probity("cc gcc a.o b.o prog.c c.o -o prog").exits(0);
    project.run_natively("/dev/null".as_ref());
    project.probity("report").says("functions 1/3").says("assembly and C++ are compiled unchanged");

    project.probity("cc --emit gcc prog.c").exits(0).says("[0]=1;{ return 0; }}");
    project.probity("cc no-such-compiler prog.c").exits(127).says("no-such-compiler");
}

#[test]
fn a_probed_function_counts_once_however_it_was_built() {
    for build in ["cd link && probity cc gcc -g prog.c -o prog", "probity cc gcc prog.c -o prog"] {
        let project = Project::new(EMPTY, "");
        std::os::unix::fs::symlink(".", project.path("link")).unwrap();
        project.shell(&format!("{build} && probity cov ./prog")).exits(0);
        project.probity("report probity-cov").says("functions 1/1").says("lines 1/1");
        fs::remove_file(project.path("link")).unwrap();
        project.probity("report probity-cov").says("functions 1/1").says("lines 1/1");
    }
}

#[test]
fn a_function_without_probes_counts_though_another_program_has_a_probed_one_of_its_name() {
    let project = Project::new(EMPTY, "");
    project.write("help.c", "int help(void) { return 0; }");
    project.write("other.c", "int main(void) { return 0; }");
    let builds = "probity cc gcc prog.c -o first && gcc other.c -o second &&
        probity cc gcc -c help.c && gcc other.c help.o -o third";
    project.shell(&format!("{builds} && for it in first second third; do probity cov ./$it; done")).exits(0);
    project.probity("report probity-cov").says("functions 3/4");
}

#[test]
fn a_function_without_probes_counts_though_its_own_program_has_a_probed_one_of_its_name() {
    let project = Project::new(EMPTY, "");
    project.write(
        "one.c",
        "static int help(void) { return 0; } static int twin(void) { return help(); }
        int one(void) { return twin(); }",
    );
    project.write(
        "two.c",
        "static int help(void) { return 0; } int twin(void) { return help(); }
        int one(void); int main(void) { return one(); }",
    );
    for flags in ["", "-fno-pie -no-pie"] {
        let build = format!("probity cc gcc {flags} -c one.c && gcc {flags} two.c one.o -o both");
        project.shell(&format!("rm -rf probity-cov; {build} && probity cov ./both")).exits(0);
        project.probity("report probity-cov").says("functions 4/6");
    }
}

#[test]
fn response_files_have_a_limit_together() {
    let project = Project::new(EMPTY, "");
    project.write("spaces", " ".repeat(9 << 20));
    for (words, blamed) in [("@/dev/zero", "/dev/zero"), ("@spaces @spaces", "spaces")] {
        project.probity(&format!("cc gcc {words} prog.c")).exits(125).says(blamed).says("limit of 16 MiB");
    }
}

#[test]
fn compiling_and_linking_at_once_loses_no_split_dwarf() {
    let project = Project::new("int main(void) { int kept_name = 0; return kept_name; }", "");
    project.probity("cc gcc -g -gsplit-dwarf prog.c -o prog").exits(0).says("stays in the program");
    let dwarf = project.shell("readelf --debug-dump=info prog").exits(0).says("kept_name");
    assert!(!dwarf.text.contains(".dwo"), "{}", dwarf.text);
}

#[test]
fn a_test_writes_no_store_but_a_run_in_another_folder_of_that_name_does() {
    // The first process is in a test's scratch folder. The second finds it changed, as a user's folder would be.
    let source = "#include <stdio.h>\n#include <sys/stat.h>\n#include <unistd.h>
        int main(int n, char **v) {
            printf(\"%s store\\n\", access(\"probity-cov\", F_OK) ? \"no\" : \"a\");
            fflush(stdout);
            if (n == 1 && getchar() && !mkdir(\"made\", 0777)) execl(\"/proc/self/exe\", \"prog\", \"again\", NULL);
        }";
    let project = Project::new(source, "");
    project.probity("cc gcc prog.c -o prog").exits(0);
    project.probity("gen --max-runs 10 --jobs 1 -- ./prog");
    let expected =
        String::from_utf8(project.files("probity-suite/expected").into_values().flatten().collect()).unwrap();
    assert!(project.inputs().keys().all(|name| !name.contains("probity")));
    assert!(expected.contains("| no store\n| a store"), "{expected}");
}
