//! `gen --against`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::project::Project;

const VERSIONS: &str = include_str!("programs/versions.c");
const GEN: &str = "gen --max-runs 60000 --jobs 1 --against ./other -- ./prog";

fn inputs_of_defects(project: &Project) -> Vec<String> {
    let read = |defect| String::from_utf8_lossy(&fs::read(project.input_of(defect)).unwrap()).into_owned();
    project.defects().iter().inspect(|defect| assert_eq!(defect["kind"], "difference")).map(read).collect()
}

#[test]
fn a_moved_boundary_and_a_keyword_of_the_other_are_one_defect_each() {
    let project = Project::new(VERSIONS, "-O0");
    project.build(VERSIONS, "-O0 -DNEW -DLIMIT=6999 -o other");
    project.probity(GEN).exits(1).says(r#"is "small\n", but "big\n" from other"#).says("prog.c:14").says("prog.c:21");
    let inputs = inputs_of_defects(&project);
    let has = |word| inputs.iter().any(|input| input.contains(word));
    assert!(inputs.len() == 2 && has("7000") && has("xyzzy"), "{inputs:?}");
    project.probity("test").exits(0).says("the two programs differ").says("fixed: 0 of 2");
    project.probity("test --program other").says("fixed: 0 of 2");

    project.build(VERSIONS, "-O0 -DNEW -o other");
    project.probity("test").exits(0).says("fixed: 1 of 2");
    project.probity("gen --max-runs 1 -- ./prog").exits(1).says("no longer shows");
    assert!(matches!(&inputs_of_defects(&project)[..], [left] if left.contains("xyzzy") && inputs.contains(left)));

    fs::remove_file(project.path("other")).unwrap();
    project.probity("test").exits(0).says("not checked");
    project.probity("gen --max-runs 1 -- ./prog").exits(1).says("known differences stay");
    project.probity(GEN).exits(2).says("other");
}

#[test]
fn neither_optimising_nor_output_that_varies_is_a_difference() {
    let source = VERSIONS.replace("int number;", r#"int number; printf("%p\n", word);"#);
    let project = Project::new(&source, "-O0");
    project.build(&source, "-O2 -o other");
    project.probity(&GEN.replace("60000", "10000")).exits(0);
}

#[test]
fn a_script_is_compared_on_the_tests() {
    let project = Project::new("#include <stdio.h>\nint main(void) { if (getchar() == 'q') return 3; }", "");
    project.write("other", "#!/bin/sh\n");
    fs::set_permissions(project.path("other"), Permissions::from_mode(0o755)).unwrap();
    project.probity(GEN).exits(1).says("only the tests were compared").says("status 3, but other exited with status 0");
    assert_eq!(inputs_of_defects(&project), ["q"]);
}
