//! A sealed run gives what a native run gives, with every kind of probe, and however often it is repeated.

use std::fs::{self, File};
use std::process::{Command, Output};

use probity_engine::{Machine, Watch};
use probity_model::{Case, INPUT_NAME, Outcome};
use tempfile::TempDir;

use crate::Program;

const BUILDS: [&[&str]; 4] =
    [&["-O2"], &["-O0", "-no-pie", "-fno-pie"], &["-O2", "-static", "-s"], &["-O1", "-static-pie"]];

fn run_natively(program: &Program, case: &Case) -> Output {
    let scratch = TempDir::new().unwrap();
    let input = scratch.path().join(INPUT_NAME);
    fs::write(&input, &case.input).unwrap();
    let mut command = Command::new(&program.target.program);
    command.args(&program.target.command_line(case)[1..]).env_clear().current_dir(&scratch);
    command.stdin(File::open(input).unwrap()).output().unwrap()
}

fn assert_same(machine: &Machine, outcome: Outcome, native: &Output, context: &str) {
    assert_eq!(String::from_utf8_lossy(machine.stdout()), String::from_utf8_lossy(&native.stdout), "{context}");
    assert_eq!(machine.stderr(), native.stderr, "{context}");
    assert_eq!(outcome, Outcome::Exit(native.status.code().unwrap() as u8), "{context}");
}

fn check(program: &Program, inputs: &[&[u8]]) {
    let cases: Vec<_> = inputs.iter().map(|input| Case::from_input(*input)).collect();
    let natives: Vec<_> = cases.iter().map(|case| run_natively(program, case)).collect();
    let mut machine = program.start();
    for watch in [Watch::Edges, Watch::Compares, Watch::Blocks, Watch::Edges] {
        for (case, native) in cases.iter().zip(&natives) {
            let run = machine.run(case, watch, program.fuel());
            assert_same(&machine, run.outcome, native, &format!("{watch:?} on {:?}", case.input));
        }
    }
    assert_eq!(machine.notes(), [""; 0]);
}

fn check_builds(source: &str, inputs: &[&[u8]]) {
    BUILDS.iter().for_each(|flags| check(&Program::compile(source, flags), inputs));
}

#[test]
fn files_behave_as_on_linux() {
    let inputs: &[&[u8]] = &[b"0123456789abc", b"", b"xy"];
    let mut program = Program::compile("files.c", &[]);
    check(&program, inputs);
    program.target.args = vec!["@@".into()];
    check(&program, inputs);
}

#[test]
fn restoring_undoes_every_change_to_memory() {
    check_builds("memory.c", &[b"\x7f", b"\0", b"\x01", b"\x16", b"\x28", b"\x40", b"\0"]);
}

#[test]
fn restoring_stays_right_as_leases_end() {
    let program = Program::compile("memory.c", &["-O2"]);
    let cases = [b"\0", b"\x1f", b"\x80"].map(Case::from_input);
    let natives = cases.each_ref().map(|case| run_natively(&program, case));
    let mut machine = program.start();
    for round in 0..300 {
        let index = usize::from(round % 70 == 0) + usize::from(round % 140 == 0);
        let run = machine.run(&cases[index], Watch::Edges, program.fuel());
        assert_same(&machine, run.outcome, &natives[index], &format!("round {round}"));
    }
}

#[test]
fn odd_control_flow_and_generated_code_work() {
    check_builds("control.c", &[b"a", b"\x05"]);
}

#[test]
fn exceptions_unwind() {
    check(&Program::compile("exceptions.cpp", &["-O1"]), &[b"1 two 3", b""]);
}

#[test]
fn threads_take_turns() {
    check_builds("threads.c", &[b"a", b"b"]);
}

#[test]
fn signal_handlers_run() {
    check_builds("signals.c", &[b"a", b"\x03"]);
}

fn check_waiting(inputs: &[&[u8]]) {
    check(&Program::compile("waiting.c", &[]), inputs);
}

#[test]
fn a_wait_with_a_timeout_wakes_for_another_thread() {
    check_waiting(&[b"p", b"s", b"e"]);
}

#[test]
fn a_signal_interrupts_a_blocked_read() {
    check_waiting(&[b"r"]);
}

#[test]
fn an_awaited_signal_is_described() {
    check_waiting(&[b"w"]);
}

#[test]
fn an_interrupted_sleep_tells_the_time_left() {
    check_waiting(&[b"n"]);
}

#[test]
fn a_wait_for_descriptors_tells_the_time_left() {
    check_waiting(&[b"t"]);
}

#[test]
fn a_pipe_tells_that_its_other_end_is_closed() {
    check_waiting(&[b"h"]);
}

#[test]
fn a_blocked_signal_goes_to_whichever_thread_lets_it_in() {
    check_waiting(&[b"b"]);
}

#[test]
fn epoll_keeps_to_edges_and_single_shots() {
    check_waiting(&[b"o"]);
}

#[test]
fn a_handler_is_told_how_its_signal_was_sent() {
    check_waiting(&[b"k"]);
}

#[test]
fn a_folder_can_be_emptied_while_it_is_listed() {
    check(&Program::compile("listing.c", &[]), &[b""]);
}

#[test]
fn generated_arguments_follow_the_fixed_ones() {
    for flags in BUILDS {
        let mut program = Program::compile("probes.c", flags);
        (program.target.args, program.target.generated_args) = (vec!["fixed".into()], 3);
        let mut machine = program.start();
        for args in [vec![b"-a".to_vec(), vec![], vec![b'x'; 1000]], vec![]] {
            let case = Case { args, ..Case::from_input("**") };
            let run = machine.run(&case, Watch::Edges, program.fuel());
            assert_same(&machine, run.outcome, &run_natively(&program, &case), "arguments");
        }
    }
}

#[test]
fn single_steps_give_the_same_run() {
    let program = Program::compile("exceptions.cpp", &[]);
    let case = Case::from_input("4 x");
    let mut machine = program.start();
    machine.begin(&case);
    let outcome = std::iter::repeat_with(|| machine.step()).find_map(Result::err).unwrap();
    assert_same(&machine, outcome, &run_natively(&program, &case), "stepping");
}
