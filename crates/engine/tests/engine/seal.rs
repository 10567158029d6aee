//! Nothing gets out of the seal, and nothing that varies gets in.

use probity_engine::Watch;
use probity_model::{Case, Fixture, Outcome};

use crate::Program;

#[test]
fn a_run_changes_nothing_and_repeats_exactly() {
    let mut program = Program::compile("seal.c", &[]);
    let file = program.folder.path().join("file");
    std::fs::write(&file, "theirs").unwrap();
    program.target.args = vec![file.clone().into()];
    program.target.env = vec!["A=1".into()];
    program.target.fixtures = vec![Fixture { name: "data/fixture".into(), contents: b"fixture".into() }];
    let mut surroundings = Vec::new();
    for _ in 0..2 {
        let mut machine = program.start();
        for watch in [Watch::Edges, Watch::Blocks] {
            assert_eq!(machine.run(&Case::default(), watch, program.fuel()).outcome, Outcome::Exit(0));
            assert_eq!(str::from_utf8(machine.stdout()), Ok("6 theirs\n-1 -1 -1 -1\n-1 -1\n7 fixture\nA=1\n"));
            surroundings.push(machine.stderr().to_vec());
        }
        let notes = machine.notes().join("\n");
        assert!(["network", "fork", "read-only"].iter().all(|word| notes.contains(word)), "{notes}");
    }
    surroundings.dedup();
    assert!(surroundings.len() == 1 && !surroundings[0].is_empty());
    assert_eq!(std::fs::read(file).unwrap(), b"theirs");
}
