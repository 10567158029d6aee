//! Under the open layer a program does what it does natively, and a tool sees the same in both modes.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output};

use probity_binary::Unwatchable;
use probity_engine::open::{self, Mode, Refusal};
use probity_engine::tool::{Block, Tool};
use tempfile::TempDir;

use crate::Program;
use crate::sifter::Sifter;
use crate::watcher::Watcher;

struct Nothing;

impl Tool for Nothing {
    fn instrument(&mut self, _: &mut Block) {}
}

/// The test harness owns `main`, so this runs before it.
#[used]
#[unsafe(link_section = ".init_array")]
#[allow(unsafe_code)]
static HOST: extern "C" fn() = {
    extern "C" fn host() {
        match open::hosted() {
            Some(host) if host.settings().is_empty() => host.run(Box::new(Nothing)),
            Some(host) if host.settings().as_encoded_bytes().ends_with(b"sifted") => {
                let sifter = Sifter { log: host.settings().into(), ..Sifter::default() };
                host.run(Box::new(sifter))
            }
            Some(host) => {
                let watcher = Watcher::new(host.settings().into());
                host.run(Box::new(watcher))
            }
            None => {}
        }
    }
    host
};

fn output(mut command: Command, input: &[u8]) -> Output {
    let scratch = TempDir::new().unwrap();
    fs::write(scratch.path().join("input"), input).unwrap();
    command.current_dir(&scratch).stdin(File::open(scratch.path().join("input")).unwrap()).output().unwrap()
}

fn watched(program: &Program, mode: Mode, log: &OsStr) -> Command {
    open::command(&program.target.program, &[program.target.program.clone().into()], mode, log).unwrap()
}

/// Gives what the watcher said.
fn check(source: &str, flags: &[&str], inputs: &[&[u8]]) -> String {
    let program = Program::compile(source, flags);
    let [log, sifted] = ["log", "sifted"].map(|name| program.folder.path().join(name));
    for input in inputs {
        let native = output(Command::new(&program.target.program), input);
        for (mode, log) in [
            (Mode::Jit, "".as_ref()),
            (Mode::Jit, log.as_ref()),
            (Mode::Jit, sifted.as_ref()),
            (Mode::Interpret, "".as_ref()),
        ] {
            assert_eq!(output(watched(&program, mode, log), input), native, "{mode:?} {log:?} on {input:?}");
        }
    }
    fs::read_to_string(log).unwrap()
}

#[test]
fn programs_behave_as_they_do_natively() {
    check("files.c", &[], &[b"0123456789"]);
    check("memory.c", &["-O2", "-static"], &[b"\x3f"]);
    check("control.c", &["-O2", "-no-pie"], &[b"a"]);
    check("exceptions.cpp", &[], &[b"1 two 3"]);
}

#[test]
fn threads_and_signals_are_real() {
    check("threads.c", &["-O2"], &[b"a"]);
    check("signals.c", &["-O2", "-static-pie"], &[b"a"]);
    check("storm.c", &["-O1"], &[b""]);
}

#[test]
fn a_crash_ends_the_process_by_its_signal_after_the_tool_is_told() {
    let said = check("ends.c", &[], &[b"z", b"j", b"g", b"s", b"t", b"r", b"k"]);
    let endings: Vec<_> = said.lines().map(|line| line.split_once(' ').unwrap().0).collect();
    assert_eq!(endings, [8, 11, 11, 11, 4, 6, 15].map(|signal| format!("Signal({signal})")));
}

#[test]
fn children_are_followed() {
    let said = check("processes.c", &[], &[b""]);
    assert_eq!(said.lines().filter(|line| line.starts_with("Exit(7)")).count(), 2, "{said}");
    assert!(said.contains("Signal(6)") && said.contains("Signal(15)") && said.contains("Exec"), "{said}");
}

#[test]
fn a_thread_that_outlives_the_first_can_exec() {
    let said = check("outliving.c", &[], &[b"p", b"d"]);
    assert_eq!(said.lines().filter(|line| line.starts_with("Exit(7)")).count(), 2, "{said}");
}

#[test]
fn threads_go_on_after_a_failed_exec_and_children_after_an_exit() {
    let said = check("ending.c", &[], &[b"f", b"s"]);
    assert_eq!(said.lines().filter(|line| line.starts_with("Exit(0)")).count(), 2, "{said}");
}

#[test]
fn a_blocked_vfork_child_outlives_an_exit_an_exec_and_a_signal() {
    let said = check("ending.c", &[], &[b"v", b"x", b"k"]);
    let endings: Vec<_> = said.lines().map(|line| line.split_once(' ').unwrap().0).collect();
    assert_eq!(endings, ["Exit(0)", "Exec", "Exit(7)", "Signal(15)"]);
}

#[test]
fn a_tool_sees_exactly_what_runs() {
    let program = Program::compile("counted.S", &["-nostdlib", "-static", "-Wl,-Tdata=0x500000"]);
    let log = program.folder.path().join("log");
    for mode in [Mode::Jit, Mode::Interpret] {
        assert!(output(watched(&program, mode, log.as_ref()), b"").status.success());
    }
    let sum = 2003 * 0x50_0000_u64 + 4 * 500_500 + 3 * 1000 + 2 * 0xf8 + 4090;
    let expected = format!("Exit(0) [4010, 999] [0, 1] (2003, {sum}) 1 [(500010, 4), (500ffa, 1)]\n");
    assert_eq!(fs::read_to_string(log).unwrap(), expected.repeat(2));
}

#[test]
fn filters_leave_out_only_what_repeats() {
    let program = Program::compile("counted.S", &["-nostdlib", "-static", "-Wl,-Tdata=0x500000"]);
    let log = program.folder.path().join("sifted");
    let [[news, records], [all_news, all_records]] = [Mode::Jit, Mode::Interpret].map(|mode| {
        assert!(output(watched(&program, mode, log.as_ref()), b"").status.success());
        let said = fs::read_to_string(&log).unwrap();
        <[u64; 2]>::try_from(Vec::from_iter(said.split(' ').map(|count| count.parse().unwrap()))).unwrap()
    });
    assert_eq!([news, records, all_records], [all_news, all_news, 4010 + 2003]);
}

#[test]
fn a_program_that_cannot_be_watched_is_refused() {
    let program = Program::compile("ends.c", &[]);
    let path = &program.target.program;
    let refusal = || open::command(path, &[], Mode::Jit, "".as_ref()).unwrap_err();
    // Setgid without the group's execute bit gives no rights.
    fs::set_permissions(path, fs::Permissions::from_mode(0o2745)).unwrap();
    assert!(open::command(path, &[], Mode::Jit, "".as_ref()).is_ok());
    fs::set_permissions(path, fs::Permissions::from_mode(0o4755)).unwrap();
    assert!(matches!(refusal(), Refusal::Unwatchable(_, Unwatchable::Privileged)));
    let mut bytes = fs::read(path).unwrap();
    bytes[4] = 1;
    fs::write(path, bytes).unwrap();
    assert!(matches!(refusal(), Refusal::Unwatchable(_, Unwatchable::Foreign)));
}
