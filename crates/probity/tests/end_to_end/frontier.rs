//! The report says why code was not covered.

use serde_json::Value;

use crate::project::Project;

const SOURCE: &str = include_str!("programs/obstacles.c");

#[test]
fn each_one_sided_branch_has_its_reason_and_the_code_behind_it() {
    let project = Project::new(SOURCE, "-O0");
    project.generate("").exits(0);
    let report: Value = serde_json::from_str(&project.probity("report --format json").exits(0).text).unwrap();
    let gaps = report["frontier"].as_array().unwrap();
    for gap in gaps {
        let line = SOURCE.lines().nth(gap["line"].as_u64().unwrap() as usize - 1).unwrap();
        assert!(line.ends_with(&format!("/* {} */", gap["reason"].as_str().unwrap())), "{gap}");
    }
    assert_eq!(gaps.len(), 4);
    assert!(gaps[0]["reason"] == "independent" && gaps[0]["blocks_behind"].as_u64() > Some(6), "{}", gaps[0]);
    project.probity("report").says("needs a system call to fail").says("main at prog.c:26");
}
