//! Each way in which a run ends is told apart, and nothing outlives it.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use probity_model::{Limits, Target};
use probity_suite::{Backend, End, Limit, Pool, Sandbox, Stop};

use crate::{Built, build, running, sandboxes, words};

fn greedy(limits: Limits) -> Built {
    let mut built = build(include_str!("programs/greedy.c"));
    built.target.limits = limits;
    built
}

fn patient() -> Limits {
    Limits { timeout: Duration::from_secs(60), ..Limits::default() }
}

fn assert_ends(limits: Limits, ends: &[(&str, End)]) {
    let built = greedy(limits);
    for mut sandbox in sandboxes(&built.target) {
        for &(what, end) in ends {
            assert_eq!(sandbox.run(&words(what)).unwrap().end, end, "{what} in {:?}", sandbox.backend());
            assert!(running(&built.target.program).is_empty(), "{what}");
            let next = sandbox.run(&words("nothing")).unwrap();
            assert_eq!((next.end, next.files.len()), (End::Exit(0), 0), "after {what}");
        }
    }
}

fn wait_until(is_done: impl Fn() -> bool) {
    let give_up = Instant::now() + Duration::from_secs(50);
    while !is_done() {
        assert!(Instant::now() < give_up);
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn a_signal_is_not_a_status() {
    let (segv, abort) = (End::Signal(libc::SIGSEGV), End::Signal(libc::SIGABRT));
    assert_ends(patient(), &[("crash", segv), ("abort", abort), ("status", End::Exit(139)), ("daemon", End::Exit(0))]);
}

#[test]
fn hangs_are_ended() {
    let hangs = ["spin", "spin-in-child", "sleep", "stop"].map(|what| (what, End::Hang));
    assert_ends(Limits { timeout: Duration::from_millis(50), ..patient() }, &hangs);
}

#[test]
fn waiting_for_a_cpu_is_no_hang() {
    // Eight runs of 50 ms share one CPU, so each takes far longer than the timeout by the wall clock.
    let built = greedy(Limits { timeout: Duration::from_millis(150), ..patient() });
    let mut one_cpu = rustix::thread::CpuSet::new();
    one_cpu.set(rustix::thread::sched_getcpu());
    let ends = std::thread::spawn(move || {
        rustix::thread::sched_setaffinity(None, &one_cpu).unwrap();
        let run = |sandbox: &mut Sandbox, _: &()| Ok(sandbox.run(&words("work"))?.end);
        Pool::new(&built.target, 8).unwrap().map(&[(); 8], &Stop::default(), run).unwrap()
    });
    assert_eq!(ends.join().unwrap(), [Some(End::Exit(0)); 8]);
}

#[test]
fn memory_counts_when_used_and_not_when_reserved() {
    let ends = [("memory", End::Over(Limit::Memory)), ("reserve", End::Exit(0))];
    assert_ends(Limits { memory: 16 << 20, ..patient() }, &ends);
}

#[test]
fn output_counts_in_streams_and_files() {
    let ends = ["print", "file", "files", "deep"].map(|what| (what, End::Over(Limit::Output)));
    assert_ends(Limits { output: 100_000, ..patient() }, &ends);
}

#[test]
fn processes_are_limited() {
    assert_ends(Limits { memory: 1 << 30, ..patient() }, &[("fork", End::Over(Limit::Processes))]);
}

#[test]
fn a_stop_kills_the_runs_in_progress() {
    let built = greedy(patient());
    let (mut pool, flag) = (Pool::new(&built.target, 2).unwrap(), AtomicBool::new(false));
    let run = |sandbox: &mut Sandbox, what: &&str| Ok(sandbox.run(&words(what))?.end);
    let ends = std::thread::scope(|scope| {
        scope.spawn(|| {
            wait_until(|| running(&built.target.program).len() == 4);
            flag.store(true, Relaxed);
        });
        let stop = Stop { flag: Some(&flag), deadline: None };
        pool.map(&["status", "daemon-and-sleep", "daemon-and-sleep", "status"], &stop, run).unwrap()
    });
    assert_eq!(ends, [Some(End::Exit(139)), None, None, None]);
    assert!(running(&built.target.program).is_empty());

    let past = Stop { deadline: Some(Instant::now()), flag: None };
    assert_eq!(pool.map(&["status"], &past, run).unwrap(), [None]);
    assert_eq!(pool.map(&["status"; 3], &Stop::default(), run).unwrap(), [Some(End::Exit(139)); 3]);
}

#[test]
fn a_pool_that_falls_behind_its_deadline_adds_sandboxes() {
    let built = greedy(patient());
    let second_began = AtomicBool::new(false);
    // With its one job alone, the first item would wait for ever.
    let work = |_: &mut Sandbox, &item: &usize| {
        second_began.fetch_or(item == 1, Relaxed);
        wait_until(|| second_began.load(Relaxed));
        Ok(item)
    };
    let stop = Stop { deadline: Some(Instant::now() + std::time::Duration::from_secs(20)), flag: None };
    let done = Pool::new(&built.target, 1).unwrap().map_on_time(&Vec::from_iter(0..100), &stop, work).unwrap();
    assert_eq!(done, Vec::from_iter((0..100).map(Some)));
}

#[test]
fn nothing_outlives_a_killed_caller() {
    // This test starts itself again, as the caller that is to be killed.
    const ROLE: &str = "PROBITY_TEST_CALLER";
    if let Ok(role) = std::env::var(ROLE) {
        let (backend, program): (Backend, _) = serde_json::from_str(&role).unwrap();
        let target = Target { program, limits: patient(), ..Target::default() };
        Sandbox::with_backend(&target, backend).unwrap().run(&words("daemon-and-sleep")).unwrap();
        return;
    }
    let built = greedy(patient());
    let (program, temporary) = (&built.target.program, tempfile::tempdir().unwrap());
    for backend in sandboxes(&built.target).iter().map(Sandbox::backend) {
        let mut caller = Command::new(std::env::current_exe().unwrap())
            .arg("nothing_outlives_a_killed_caller")
            .env(ROLE, serde_json::to_string(&(backend, program)).unwrap())
            .env("TMPDIR", temporary.path())
            .stdout(std::process::Stdio::null())
            .spawn()
            .unwrap();
        wait_until(|| running(program).len() == 2);
        caller.kill().and_then(|()| caller.wait()).unwrap();
        wait_until(|| running(program).is_empty() && temporary.path().read_dir().unwrap().next().is_none());
    }
}
