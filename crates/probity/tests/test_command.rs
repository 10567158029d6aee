//! `probity test`, on suites recorded from small C programs.

use std::fs;
use std::path::Path;
use std::process::Command;

use probity_model::{Case, DefectKind, Target};
use probity_suite::{Behaviour, Defect, KnownDefect, Sandbox, Suite, SuiteFolder, Test};
use tempfile::TempDir;

const PROBITY: &str = env!("CARGO_BIN_EXE_probity");

const PROGRAM: &str = r#"
    #include <stdio.h>
    #include <stdlib.h>
    int main(void) {
        int c = getchar();
        if (c == CRASH) abort();
        printf("read %c\n%s\n", c, c == 'b' ? WORD : "same");
    }"#;

/// Runs a command with some system calls forbidden, as a container does.
const FORBID: &str = r#"
    #include <linux/filter.h>
    #include <linux/seccomp.h>
    #include <sys/prctl.h>
    #include <sys/syscall.h>
    #include <unistd.h>
    int main(int argc, char **argv) {
        struct sock_filter code[] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
            BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_unshare, 2, 0),
            BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_landlock_create_ruleset, 1, 0),
            BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
            BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | 1),
        };
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){5, code});
        return execv(argv[1], argv + 1);
    }"#;

fn build(folder: &Path, name: &str, source: &str) {
    fs::write(folder.join("source.c"), source).unwrap();
    assert!(Command::new("gcc").args(["source.c", "-o", name]).current_dir(folder).status().unwrap().success());
}

fn variant(crash: char, word: &str) -> String {
    format!("#define CRASH '{crash}'\n#define WORD \"{word}\"\n{PROGRAM}")
}

/// A folder with `program` and its `probity-suite`: the tests `a` and `b`, and a known defect.
fn project() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    build(folder.path(), "program", &variant('!', "old"));
    let target = Target { program: folder.path().join("program"), argv0: "./program".into(), ..Target::default() };
    let mut sandbox = Sandbox::new(&target).unwrap();
    let tests = ["a", "b"].map(|name| {
        let case = Case::from_input(name);
        let Behaviour::Test(expected) = sandbox.observe(&case).unwrap().behaviour() else { panic!() };
        Test { name: name.into(), case, fault: None, expected }
    });
    let defect = Defect::new(DefectKind::Abort, Vec::new(), "");
    let defects = vec![KnownDefect { name: "abort".into(), case: Case::from_input("!"), defect }];
    let suite = Suite { target, tests: tests.to_vec(), defects, ..Suite::default() };
    SuiteFolder::create(&folder.path().join("probity-suite")).unwrap().write(&suite, &[]).unwrap();
    folder
}

/// Runs a shell command, in which `$P` is probity, checks its status, and returns both its streams.
fn run(folder: &TempDir, command: &str, status: i32) -> String {
    let output = Command::new("sh").args(["-c", command]).env("P", PROBITY).current_dir(folder).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(status), "{command}: {text}");
    text
}

#[test]
fn a_known_defect_never_fails_the_suite() {
    let folder = project();
    let text = run(&folder, r#""$P" test"#, 0);
    assert!(text.contains("still there: the program was killed by SIGABRT") && text.contains("2 passed, 0 failed"));
    build(folder.path(), "program", &variant('?', "old"));
    assert!(run(&folder, r#"cd / && "$P" test "$OLDPWD/probity-suite""#, 0).contains("defects/abort (abort): fixed"));
}

#[test]
fn a_failure_shows_a_diff_and_a_command_that_repeats_it() {
    let folder = project();
    build(folder.path(), "it's new", &variant('!', r"<new>\033[2J"));
    let text = run(&folder, r#""$P" test --program "it's new" --junit out.xml"#, 1);
    assert!(text.contains("FAILED b") && text.contains("- old\n") && text.contains(r"+ <new>\x1b[2J"), "{text}");
    let command = text.lines().find_map(|line| line.trim().strip_prefix("repeat: ")).unwrap();
    assert!(run(&folder, command, 1).contains("0 passed, 1 failed"));
    let xml = fs::read_to_string(folder.path().join("out.xml")).unwrap();
    assert!(xml.contains(r#"tests="3" failures="1""#) && xml.contains(r"+ &lt;new&gt;\x1b[2J</failure>"), "{xml}");
}

#[test]
fn update_accepts_new_output_but_not_a_crash() {
    let folder = project();
    let expected = |name| fs::read_to_string(folder.path().join("probity-suite/expected").join(name)).unwrap();
    let before = expected("a");
    build(folder.path(), "program", &variant('a', "new"));
    assert!(run(&folder, r#""$P" test --update"#, 1).contains("0 passed, 1 failed, 1 updated"));
    assert_eq!((expected("a"), expected("b")), (before, "status 0\nstdout\n| read b\n| new\nstderr\n".into()));
    run(&folder, r#""$P" test --only b"#, 0);
}

#[test]
fn unusable_input_is_named_with_status_2() {
    let folder = project();
    for (command, cause) in [
        (r#""$P" test nowhere"#, "nowhere: No such file"),
        (r#""$P" test ."#, "not a probity suite"),
        (r#""$P" test --only c"#, "no test named c"),
        (r#""$P" test --program source.c"#, "source.c: Permission denied"),
        (r#"rm program; "$P" test"#, "--program"),
        (r#"echo junk >>probity-suite/expected/a; "$P" test"#, "expected/a: line 6"),
    ] {
        assert!(run(&folder, command, 2).contains(cause), "{command}");
    }
}

#[test]
fn it_falls_back_on_landlock_and_refuses_with_no_sandbox() {
    let folder = project();
    build(folder.path(), "forbid", FORBID);
    let text = run(&folder, r#"./forbid "$P" test"#, 2);
    assert!(text.contains("without a sandbox") && text.contains("unshare: Operation not permitted"), "{text}");
    let text = run(&folder, r#"./forbid "$P" doctor"#, 1);
    assert!(text.contains("MISSING  namespaces: unshare") && text.contains("lsm="), "{text}");

    let target = Target { program: folder.path().join("program"), ..Target::default() };
    if Sandbox::with_backend(&target, probity_suite::Backend::Landlock).is_ok() {
        build(folder.path(), "forbid", &FORBID.replace("SYS_landlock_create_ruleset", "SYS_unshare"));
        assert!(run(&folder, r#"./forbid "$P" test"#, 0).contains("2 passed"));
        assert!(run(&folder, r#"./forbid "$P" doctor"#, 0).contains("limited  namespaces"));
        assert!(run(&folder, r#"./forbid "$P" debug abort -- -batch"#, 0).contains("signal SIGABRT"));
    }
}
