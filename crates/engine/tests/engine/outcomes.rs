//! Every way in which a run can end is told apart, and harms no later run.

use probity_engine::{Machine, StartError, Watch};
use probity_model::DefectKind::*;
use probity_model::{Bound, Case, Outcome};

use crate::Program;

#[test]
fn crashes_have_their_kind_and_signal() {
    let expected = [
        ("z", DivisionByZero, libc::SIGFPE),
        ("o", DivisionOverflow, libc::SIGFPE),
        ("n", NullDereference, libc::SIGSEGV),
        ("j", NullDereference, libc::SIGSEGV),
        ("i", InvalidAccess, libc::SIGSEGV),
        ("g", InvalidAccess, libc::SIGSEGV),
        ("w", InvalidAccess, libc::SIGSEGV),
        ("s", StackExhaustion, libc::SIGSEGV),
        ("a", Abort, libc::SIGABRT),
        ("t", Abort, libc::SIGILL),
        ("r", NullDereference, libc::SIGABRT),
    ];
    let program = Program::compile("ends.c", &[]);
    let mut machine = program.start();
    for watch in [Watch::Edges, Watch::Compares] {
        for (input, kind, signal) in expected {
            let Outcome::Crash(crash) = machine.run(&Case::from_input(input), watch, program.fuel()).outcome else {
                panic!("{input} did not crash")
            };
            assert_eq!((crash.kind, crash.signal), (kind, signal), "{input}");
            assert_eq!(machine.cpu().rip, crash.at.0, "{input}");
            assert_eq!(machine.modules()[0].range.contains(&crash.at), !"ja".contains(input), "{input}");
            assert_eq!(machine.run(&Case::default(), watch, program.fuel()).outcome, Outcome::Exit(0));
        }
    }
}

#[test]
fn runaways_are_cut_off() {
    let expected = [
        ("k", Outcome::Signalled(libc::SIGTERM)),
        ("h", Outcome::Hang),
        ("H", Outcome::Hang),
        ("p", Outcome::Hang),
        ("l", Outcome::Hang),
        ("m", Outcome::Passed(Bound::Memory)),
        ("M", Outcome::Passed(Bound::Memory)),
        ("u", Outcome::Exit(6)),
        ("e", Outcome::Passed(Bound::Output)),
    ];
    let mut program = Program::compile("ends.c", &[]);
    program.target.limits.memory = 16 << 20;
    let mut machine = program.start();
    for (input, outcome) in expected {
        assert_eq!(machine.run(&Case::from_input(input), Watch::Edges, 50_000_000).outcome, outcome, "{input}");
        assert_eq!(machine.run(&Case::default(), Watch::Edges, 50_000_000).outcome, Outcome::Exit(0));
    }
}

#[test]
fn a_program_that_never_reads_does_not_start() {
    let mut program = Program::compile("ends.c", &[]);
    program.target.args = vec!["@@".into()];
    let error = Machine::start(&program.target, Box::new(|_| Vec::new())).err();
    assert!(matches!(error, Some(StartError::EndedEarly { outcome: Outcome::Exit(0), .. })), "{error:?}");
}

#[test]
fn a_position_independent_program_may_state_the_highest_addresses_but_not_pass_them() {
    let program = Program::compile("ends.c", &[]);
    let mut header = std::fs::read(&program.target.program).unwrap()[..64].to_vec();
    // The type, and the number of segments.
    (header[16], header[56]) = (3, 1);
    let start_with = |size| {
        let segment = [u64::from(libc::PT_LOAD), 0, u64::MAX << 13, 0, 0, size, 4096].map(u64::to_le_bytes);
        std::fs::write(&program.target.program, [&header, segment.as_flattened()].concat()).unwrap();
        Machine::start(&program.target, Box::new(|_| Vec::new())).err()
    };
    let error = start_with(4096);
    assert!(matches!(error, Some(StartError::EndedEarly { outcome: Outcome::Crash(_), .. })), "{error:?}");
    let error = start_with(u64::MAX << 13);
    assert!(matches!(&error, Some(StartError::Load(why)) if why.contains("not an x86-64 executable")), "{error:?}");
}

#[test]
fn a_truncated_file_is_refused() {
    let program = Program::compile("ends.c", &[]);
    std::fs::File::options().write(true).open(&program.target.program).unwrap().set_len(3000).unwrap();
    let error = Machine::start(&program.target, Box::new(|_| Vec::new())).err().unwrap();
    assert!(error.to_string().ends_with("the file is truncated"), "{error}");
}
