//! `probity cov`, `rewrite` and `report` on stores.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::project::Project;

const PROGRAM: &str = r#"#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
void note(int i) { printf("%d\n", i); }
int main(int argc, char **argv) {
    for (int i = 0; i < 5; i++)
        switch (i % 3) {
        case 0:
            note(i);
            break;
        default:
            note(-i);
            break;
        }
    fflush(stdout);
    if (argc > 2)
        pause();
    if (argc > 1)
        abort();
    return 3;
}
"#;

fn report(project: &Project, options: &str) -> Value {
    project.probity(&format!("report --format json -o report.json {options}")).exits(0);
    serde_json::from_slice(&std::fs::read(project.path("report.json")).unwrap()).unwrap()
}

#[test]
fn all_modes_and_rewriting_report_the_same() {
    let project = Project::new(PROGRAM, "");
    project.probity("rewrite prog -o new").exits(0);
    let rewritten = Command::new(project.path("new")).env("PROBITY_COV", project.path("rewritten")).output().unwrap();
    let expected = report(&project, "rewritten");
    assert_eq!(expected["files"][0]["uncovered_lines"], serde_json::json!([17, 19]));
    for mode in ["jit", "interp", "probe"] {
        let output = project.command(&format!("cov --mode {mode} -o {mode} -- ./prog")).output().unwrap();
        assert_eq!((output.status.code(), &output.stdout), (Some(3), &rewritten.stdout), "{mode}");
        assert_eq!(report(&project, mode), expected, "{mode}");
    }
}

#[test]
fn cov_ends_as_its_command_does_and_stores_merge() {
    let project = Project::new(PROGRAM, "");
    let status = project.command("cov -o crash -- ./prog abort").output().unwrap().status;
    assert_eq!(status.signal(), Some(Signal::ABORT.as_raw()));
    project.probity("cov -- ./prog").exits(3).says("probity report probity-cov");
    assert_eq!(report(&project, "crash")["files"][0]["uncovered_lines"], serde_json::json!([17, 20]));
    assert_eq!(report(&project, "crash probity-cov")["files"][0]["uncovered_lines"], serde_json::json!([17]));

    assert_eq!(report(&project, "--path prog.c --module prog"), report(&project, ""));
    assert_eq!(report(&project, "--exclude *.c")["totals"]["lines"]["total"], 0);
    project.probity("report --module other").exits(2).says("no module");
}

#[test]
fn lines_after_a_crash_are_covered_only_if_some_run_got_to_them() {
    let project = Project::new(include_str!("programs/stops.c"), "-pthread");
    let cases: [(&str, &[u64]); 17] = [
        ("1 2 1", &[11, 12]),
        ("1 fine 1", &[11, 12, 13, 14]),
        ("fine 1", &[11, 12, 13, 14]),
        ("again", &[11, 12, 13, 14]),
        ("thread", &[11, 12]),
        ("handled", &[11]),
        ("condition", &[18, 20]),
        ("killed", &[29]),
        ("1", &[11]),
        ("retried", &[11, 12, 13, 14]),
        ("stubborn", &[11, 12]),
        ("KILLED", &[29]),
        ("Protected", &[36]),
        ("protected-and-resumed", &[36, 37]),
        ("later-pass", &[41, 42]),
        ("overflow", &[50]),
        ("many-handled", &[11]),
    ];
    project.probity("rewrite prog -o new").exits(0);
    let modes = ["probe", "jit", "jit --counts", "interp"].map(|mode| format!("probity cov --mode {mode} -- ./prog"));
    for command in modes.iter().map(String::as_str).chain(["./new"]) {
        for (runs, expected) in cases {
            let limits = "ulimit -c 0; ulimit -s 8192";
            project.shell(&format!("{limits}; rm -rf probity-cov; for way in {runs}; do {command} $way; done"));
            let lcov = project.probity("report --format lcov").exits(0).text;
            let lines = [11, 12, 13, 14, 18, 20, 21, 29, 30, 36, 37, 41, 42, 50, 51];
            let covered = lines.into_iter().filter(|line| !lcov.contains(&format!("\nDA:{line},0\n")));
            assert_eq!(Vec::from_iter(covered), expected, "{command} {runs}");
            assert!(expected.iter().all(|line| lcov.contains(&format!("\nDA:{line},"))), "{command} {runs}");
        }
    }
    project.shell("ulimit -c 0; for way in 1 2 again; do probity cov --counts -o counts -- ./prog $way; done");
    project.probity("report counts --format lcov").says("DA:11,4\nDA:12,2\nDA:13,1\n");
}

#[test]
fn no_tool_kills_a_program_that_limits_the_size_of_its_files() {
    let project = Project::new("int main(void) { return 3; }", "");
    for tool in ["cov --mode jit", "cov --counts", "profile", "cache", "check", "trace -o t"] {
        project.shell(&format!("probity {tool} -- sh -c 'ulimit -f 0; ./prog'")).exits(3);
    }
    project.shell("ulimit -f 1; probity cov -o small -- ./prog").exits(125).says("File too large");
    project.shell("ulimit -f 4; probity rewrite ./prog -o new").exits(2).says("File too large");
}

#[test]
fn hits_are_counted_across_runs() {
    let project = Project::new(PROGRAM, "");
    for _ in 0..2 {
        project.probity("cov --counts -- ./prog").exits(3);
    }
    project.probity("report --format lcov").says("FNDA:10,note\n").says("DA:9,4\n").says("DA:12,6\n");
}

#[test]
fn its_own_failures_have_the_statuses_of_env() {
    let project = Project::new(PROGRAM, "");
    project.probity("cov -- ./missing").exits(127);
    project.probity("cov -- ./prog.c").exits(126);
    project.probity("cov --mode probe --counts -- ./prog").exits(125).says("--mode jit");
    project.probity("cov -- ./prog").exits(3);
    project.build(PROGRAM, "-O1");
    project.probity("cov -- ./prog").exits(125).says("different build");
    project.probity("cov -o new -- ./prog").exits(3);
    project.probity("report new probity-cov").exits(2).says("different builds");
    project.write("new/probity-store", "2\n");
    project.probity("cov -o new -- ./prog").exits(125).says("format \"2\"");
}

#[test]
fn a_signal_to_probity_reaches_the_command_and_ends_an_attachment() {
    let project = Project::new(PROGRAM, "");
    let first_line = |from: &mut dyn std::io::Read| BufReader::new(from).lines().next().unwrap().unwrap();
    let mut wrapped =
        project.command("cov -- ./prog wait here").stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    first_line(wrapped.stdout.as_mut().unwrap());
    kill_process(Pid::from_child(&wrapped), Signal::TERM).unwrap();
    assert_eq!(wrapped.wait().unwrap().signal(), Some(Signal::TERM.as_raw()));

    let mut running = Command::new(project.path("prog")).args(["wait", "here"]).stdout(Stdio::piped()).spawn().unwrap();
    first_line(running.stdout.as_mut().unwrap());
    let mut attached = project.command(&format!("cov --pid {}", running.id())).stderr(Stdio::piped()).spawn().unwrap();
    let announcement = first_line(attached.stderr.as_mut().unwrap());
    kill_process(Pid::from_child(&attached), Signal::INT).unwrap();
    let (status, is_running) = (attached.wait().unwrap(), running.try_wait().unwrap().is_none());
    running.kill().and_then(|()| running.wait()).unwrap();
    assert!(announcement.contains("probes are in") && status.success() && is_running, "{announcement}");
}

#[test]
fn signals_in_a_repeat_do_not_add_to_the_counts_after_it() {
    let source = r#"#include <signal.h>
        #include <sys/time.h>
        volatile int ticks, after;
        char big[1 << 24];
        void tick(int signal) { ticks++; }
        void fill(char *start, long count) {
            asm volatile("rep stosb" : "+D"(start), "+c"(count) : "a"(0) : "memory");
            after = 1;
        }
        int main(void) {
            signal(SIGALRM, tick);
            setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, 0);
            for (int i = 0; i < 20; i++) fill(big, sizeof big);
        }"#;
    let project = Project::new(source, "-O0");
    project.probity("cov --counts -- ./prog").exits(0);
    project.probity("report --format lcov").says("DA:8,20\n");
}
