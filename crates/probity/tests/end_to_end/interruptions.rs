//! Signals to the supervisor and its workers. The tests wait for what the command shows, never for a set time.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::project::{COMMANDS, Ended, Project};

/// A search that would not end by itself, and which has made enough runs to have found everything.
struct Running(Option<Child>);

impl Running {
    fn start(project: &Project) -> Self {
        // One branch that no search can pass keeps it from running out of things to try.
        let hash = "unsigned long h = 0; for (int i = 0; i < 9999; i++) h = (h ^ h >> 29 ^ line[i % 32]) * 0x9e3779b97f4a7c15;";
        let endless = format!("if (line[0] == 'h') {{ {hash} if (h == 42) return 4; }} return puts(\"unknown\")");
        project.build(&COMMANDS.replace("return puts(\"unknown\")", &endless), "-O0");
        let mut command = project.command("gen --time 1h --jobs 1 --timeout 0.2 -- ./prog");
        let mut child = command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.as_mut().unwrap()).lines();
        let runs = |line: String| line.split_once("runs ")?.1.split_once(", ")?.0.replace(',', "").parse::<u64>().ok();
        assert!(lines.any(|line| runs(line.unwrap()) > Some(20000)));
        Self(Some(child))
    }

    fn id(&self) -> Pid {
        Pid::from_child(self.0.as_ref().unwrap())
    }

    fn worker(&self) -> Option<Pid> {
        child_of(self.id(), "gen-worker")
    }

    fn end(mut self) -> Ended {
        self.0.take().unwrap().wait_with_output().unwrap().into()
    }

    /// As a terminal does it: to the whole group.
    fn end_by(self, signal: Signal) -> Ended {
        kill_process_group(self.id(), signal).unwrap();
        self.end()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

/// A child whose last argument is this word.
fn child_of(parent: Pid, word: &str) -> Option<Pid> {
    let parent = format!("PPid:\t{}\n", parent.as_raw_nonzero());
    fs::read_dir("/proc").unwrap().find_map(|entry| {
        let folder = entry.ok()?.path();
        let is_ours = fs::read_to_string(folder.join("status")).ok()?.contains(&parent)
            && fs::read(folder.join("cmdline")).ok()?.ends_with(format!("{word}\0").as_bytes());
        Pid::from_raw(folder.file_name()?.to_str()?.parse().ok().filter(|_| is_ours)?)
    })
}

/// `T` is stopped, and `Z` has ended.
fn is_in_state(process: Pid, state: char) -> bool {
    let status = fs::read_to_string(format!("/proc/{}/status", process.as_raw_nonzero()));
    status.map_or(state == 'Z', |status| status.contains(&format!("State:\t{state}")))
}

/// Until a new worker does, a signal to the group ends it too.
fn ignores_term(process: Pid) -> bool {
    let status = fs::read_to_string(format!("/proc/{}/status", process.as_raw_nonzero())).unwrap_or_default();
    let ignored = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:\t")?, 16).ok());
    ignored.is_some_and(|ignored| ignored >> (Signal::TERM.as_raw() - 1) & 1 == 1)
}

fn wait_until(mut done: impl FnMut() -> bool) {
    for _ in 0..12_000 {
        if done() {
            return;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    panic!("it never happened");
}

#[test]
fn ctrl_c_writes_what_was_found() {
    let project = Project::new(COMMANDS, "-O0");
    Running::start(&project).end_by(Signal::INT).exits(0).says("interrupted");
    project.assert_all_answers();
    project.probity("test").exits(0);
}

#[test]
fn a_killed_or_stalled_worker_is_replaced_and_its_case_is_not_blamed() {
    let project = Project::new(COMMANDS, "-O0");
    let running = Running::start(&project);
    for signal in [Signal::KILL, Signal::STOP] {
        let old = running.worker().unwrap();
        kill_process(old, signal).unwrap();
        wait_until(|| running.worker().is_some_and(|worker| worker != old && ignores_term(worker)));
    }
    running.end_by(Signal::TERM).exits(0).says("died and were replaced: 2");
    project.assert_all_answers();
}

#[test]
fn a_killed_supervisor_takes_its_worker_along_and_the_next_run_has_its_finds() {
    let project = Project::new(COMMANDS, "-O0");
    let running = Running::start(&project);
    let worker = running.worker().unwrap();
    kill_process(running.id(), Signal::KILL).unwrap();
    wait_until(|| is_in_state(worker, 'Z'));
    assert_eq!(running.end().status, None);

    project.probity("gen --max-runs 1 -- ./prog").exits(0);
    project.assert_all_answers();
}

#[test]
fn ctrl_z_stops_the_workers_too_and_a_killed_sandbox_is_replaced() {
    let project = Project::new(COMMANDS, "-O0");
    let running = Running::start(&project);
    let both = [running.id(), running.worker().unwrap()];
    kill_process_group(running.id(), Signal::TSTP).unwrap();
    wait_until(|| both.iter().all(|&process| is_in_state(process, 'T')));
    kill_process(child_of(running.id(), "probity-sandbox").unwrap(), Signal::KILL).unwrap();
    kill_process_group(running.id(), Signal::CONT).unwrap();
    let ended = running.end_by(Signal::INT).exits(0);
    assert!(!ended.text.contains("died"), "{}", ended.text);
    project.assert_all_answers();
}

#[test]
fn a_rebuild_ends_the_search_with_no_mixed_suite_and_the_next_run_has_its_finds() {
    let project = Project::new(COMMANDS, "-O0");
    let running = Running::start(&project);
    project.build(COMMANDS, "-O1");
    running.end().exits(2).says("prog changed while it was being run");
    assert!(!project.path("probity-suite/suite.json").exists());
    project.probity("gen --max-runs 1 -- ./prog").exits(0);
    project.assert_all_answers();
}

#[test]
fn a_killed_wrapper_takes_its_command_along_and_keeps_earlier_results() {
    let project = Project::new("int main(void) { write(1, \"up\\n\", 3); alarm(300); pause(); }", "");
    project.write("earlier", "{}");
    for wrapper in ["cov --mode probe", "cov --mode jit", "profile --json earlier", "trace -o trace"] {
        let mut command = project.command(&format!("{wrapper} -- ./prog waiting"));
        let mut child = command.env("TMPDIR", project.path("")).stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        let running = Running(Some(child));
        let program = child_of(running.id(), "waiting").unwrap();
        if wrapper.starts_with("trace") {
            project.probity("trace -o trace -- true").exits(125).says("in use");
        }
        drop(running);
        wait_until(|| is_in_state(program, 'Z'));
    }
    assert_eq!(fs::read(project.path("earlier")).unwrap(), b"{}");
    project.probity("report probity-cov").exits(0).says("functions 1/1");
}
