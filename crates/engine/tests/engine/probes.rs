//! Probes count what happened.

use probity_engine::{Effect, Watch};
use probity_model::{Case, Probe};

use crate::Program;
use crate::watcher::Watcher;

#[test]
fn edges_are_counted_and_selects_marked() {
    let program = Program::compile("probes.c", &["-O0"]);
    let mut machine = program.start();
    let mut hits = |input: &str| {
        machine.run(&Case::from_input(input), Watch::Edges, program.fuel());
        let all = machine.probes(Watch::Edges).iter().copied().zip(machine.counters(Watch::Edges).iter().copied());
        all.filter(|(_, count)| *count > 0).collect::<Vec<_>>()
    };
    let two_stars = hits("ab*cde*");
    let mut counts: Vec<_> = two_stars.iter().map(|hit| hit.1).filter(|count| *count > 1).collect();
    counts.sort_unstable();
    assert_eq!(counts, [2, 5, 7]);
    let selects = |hits: &[(Probe, u16)]| -> Vec<bool> {
        hits.iter().filter_map(|hit| if let Probe::Select { taken, .. } = hit.0 { Some(taken) } else { None }).collect()
    };
    assert_eq!(selects(&two_stars), [true]);
    assert_eq!(selects(&hits("*")), [false]);
    assert_eq!(hits("ab*cde*"), two_stars);
}

#[test]
fn the_cost_of_a_run_repeats() {
    let program = Program::compile("control.c", &["-O2"]);
    let mut machine = program.start();
    let [first, second] = [(); 2].map(|()| machine.run(&Case::from_input("a"), Watch::Edges, program.fuel()));
    assert_eq!(first, second);
}

#[test]
fn compares_are_logged() {
    let program = Program::compile("probes.c", &["-O0"]);
    let mut machine = program.start();
    machine.run(&Case::from_input("abcdef"), Watch::Compares, program.fuel());
    let magic = machine.compares().iter().find(|compare| compare.right == 0xfeed_f00d).unwrap();
    assert_eq!((magic.left, magic.bytes, magic.constant), (0x6463_6261, 4, true));
    let call = machine.text_compares().iter().find(|call| call.texts[1].starts_with(b"keyword\0")).unwrap();
    assert!(call.texts[0].starts_with(b"abcdef\0") && call.constant == [false, true]);
}

#[test]
fn an_interpreter_is_told_where_the_input_went() {
    let program = Program::compile("probes.c", &["-O0"]);
    let mut machine = program.start();
    machine.begin(&Case::from_input("abc"));
    machine.step().unwrap();
    let [Effect::Overwritten(_), Effect::Input { to, offset: 0, length: 3 }, Effect::EndOfInput { wanted: 60 }] =
        machine.take_effects()[..]
    else {
        panic!("other effects")
    };
    let mut bytes = [0; 3];
    machine.read(to, &mut bytes).unwrap();
    assert_eq!(&bytes, b"abc");
}

#[test]
fn a_tool_watches_sealed_runs_too() {
    let program = Program::compile("control.c", &["-O2"]);
    let log = program.folder.path().join("log");
    let mut machine = program.start();
    let plain = machine.run(&Case::from_input("a"), Watch::Edges, program.fuel());
    let output = machine.stdout().to_vec();
    let watched = machine.run_with(&Case::from_input("a"), &mut Watcher::new(log.clone()), program.fuel());
    assert_eq!((watched, machine.stdout()), (plain, &output[..]));
    let said = std::fs::read_to_string(log).unwrap();
    assert!(said.starts_with("Exit(0)") && said.contains("[0, 1]"), "{said}");
}

#[test]
fn the_labels_of_a_bit_test_are_told_apart() {
    let program = Program::compile("labels.c", &["-O2"]);
    let mut machine = program.start();
    for (input, expected) in [("e.x.", vec![3, 58]), ("+", vec![0]), ("x,", vec![])] {
        machine.run(&Case::from_input(input), Watch::Edges, program.fuel());
        let hit = machine.probes(Watch::Edges).iter().zip(machine.counters(Watch::Edges)).filter(|hit| *hit.1 > 0);
        let labels = hit.filter_map(|hit| if let Probe::Label { label, .. } = hit.0 { Some(*label) } else { None });
        assert_eq!(labels.collect::<Vec<_>>(), expected, "{input}");
    }
}
