//! `probity shake`, on a program with one cause of each kind.

use std::collections::BTreeSet;
use std::fs::{self, File};

use serde_json::{Value, json};

use crate::project::{Ended, Project};

const MOODY: &str = include_str!("programs/moody.c");

fn shake(project: &Project, kind: &str) -> (Ended, Value) {
    project.write("input", "typed\n");
    let tries = if kind == "schedule" { 32 } else { 12 };
    let mut command = project.command(&format!("shake --json out.json --tries {tries} -- ./prog {kind}"));
    let ended = command.stdin(File::open(project.path("input")).unwrap()).output().unwrap().into();
    (ended, serde_json::from_slice(&fs::read(project.path("out.json")).unwrap()).unwrap())
}

#[test]
fn each_cause_is_named_alone_placed_and_replayed() {
    let project = Project::new(MOODY, "-pthread");
    for kind in ["uninitialised-stack", "uninitialised-heap", "addresses", "time", "random", "pid", "schedule"] {
        let (ended, report) = shake(&project, kind);
        let text = ended.exits(1).says(&format!("depends on: {kind} (")).text;
        assert_eq!(report["depends_on"], json!([kind]));
        let line = 1 + MOODY.lines().position(|line| line.ends_with(&format!("/* {kind} */"))).unwrap();
        assert_eq!(report["causes"][0]["parting"]["line"], line, "{text}");

        let mut statuses = BTreeSet::new();
        for outcome in report["causes"][0]["outcomes"].as_array().unwrap() {
            let mut replay = project.command(outcome["replay"].as_str().unwrap().strip_prefix("probity").unwrap());
            let output = replay.env("ONE_MORE", "variable").output().unwrap();
            assert_eq!(outcome["stdout"], String::from_utf8(output.stdout).unwrap());
            let end =
                output.status.code().map_or("crashes (abort) in main".into(), |code| format!("exits with {code}"));
            assert!(outcome["end"].as_str().unwrap().starts_with(&end), "{end}: {text}");
            statuses.insert(end);
        }
        assert_eq!(statuses.len(), if kind == "pid" { 1 } else { 2 }, "{text}");
    }
    assert!(!project.path("odd").exists());
}

#[test]
fn a_steady_program_has_no_cause() {
    for flags in ["-pthread", "-pthread -O2 -static"] {
        let project = Project::new(MOODY, flags);
        let (ended, report) = shake(&project, "steady");
        ended.exits(0).says("the same in all");
        assert_eq!(report["depends_on"], json!([]));
        let mut replay = project.command("shake --replay heap=4,schedule=1 -- ./prog steady");
        Ended::from(replay.stdin(File::open(project.path("input")).unwrap()).output().unwrap()).says("2 x 0 typed\n");
    }
}

#[test]
fn gen_says_why_a_test_is_unstable() {
    let project = Project::new(MOODY, "-pthread");
    project.probity("gen --max-runs 200 --jobs 1 -- ./prog date").exits(0).says("varies with: time");
}

#[test]
fn all_of_a_rounded_block_is_filled() {
    let project = Project::new(include_str!("programs/pages.c"), "");
    project.probity("shake --replay heap=4 -- ./prog last").says("65\n");
}
