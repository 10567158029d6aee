//! The example tools, which `cargo test` builds beside this.

use std::process::Command;

use crate::Program;

/// What the tool says of each place, without the place.
fn said_by(example: &str) -> Vec<String> {
    let program = Program::compile("divides.S", &["-nostdlib", "-static"]);
    let tool = std::env::current_exe().unwrap().with_file_name("../examples").join(example);
    let output = Command::new(tool).arg(&program.target.program).output().expect("run `cargo build --examples`");
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap().lines().map(|line| line.split_once(": ").unwrap().1.into()).collect()
}

#[test]
fn divisors_are_watched() {
    assert_eq!(said_by("divisors"), ["10 divisions, by 1 to 10", "10 divisions, by -3 to -3"]);
}

#[test]
fn calls_are_counted() {
    assert_eq!(said_by("calls"), ["10 direct calls, 0 indirect calls, 10 returns"]);
}
