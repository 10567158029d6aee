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
    project.probity("test").exits(0).says("cannot be run").says("fixed: 0 of 1, and 1 not checked");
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

#[test]
fn a_banner_is_one_defect_and_neither_it_nor_an_address_hides_the_others() {
    let source = VERSIONS.replace("int number;", r#"int number; printf("tool 1.%d\nat %p\n", MINOR, main);"#);
    let project = Project::new(&source, "-O0 -DMINOR=1");
    project.build(&source, "-O0 -DMINOR=2 -DLIMIT=6999 -no-pie -o other");
    let generated = project
        .probity(&GEN.replace("60000", "30000"))
        .exits(1)
        .says(r#"every input tried: line 1 of stdout is "tool 1.1\n""#);
    generated.says(r#"line 3 of stdout is "small\n", but "big\n""#).says("prog.c:14");
    assert_eq!(project.defects().len(), 2);
    project.probity("gen --max-runs 1 -- ./prog").exits(1).says(" 2 defects ");

    project.build(&source, "-O0 -DMINOR=3 -no-pie -o other");
    project.probity("test").exits(0).says("prog.c:14): fixed").says("fixed: 1 of 2");
}

#[test]
fn a_number_that_always_differs_hides_no_other_number() {
    let count = r#"printf("%d\n", length + NEW);"#;
    let branch = r#"if (text[0] == 'q') printf("%d\n", NEW ? 77 : 55);"#;
    let agreed = r#"if (text[0] != 'q' && length % 2) puts("1000");"#;
    for (body, line) in [([count, branch, agreed], 2), ([agreed, branch, count], 1)] {
        let start = "#include <stdio.h>\nint main(void) { char text[16] = {0}; int length = fread(text, 1, 15, stdin);";
        let source = format!("{start}\n{}\n}}", body.join("\n"));
        let project = Project::new(&source, "-O0 -DNEW=1");
        project.build(&source, "-O0 -DNEW=0 -o other");
        let generated = project.probity(&GEN.replace("60000", "3000")).exits(1).says("on every input tried");
        generated.says(&format!(r#"line {line} of stdout is "77\n", but "55\n""#));
        assert_eq!(project.defects().len(), 2);
        project.probity("test").exits(0).says("fixed: 0 of 2");
    }
}

#[test]
fn two_calculations_behind_one_branch_are_two_defects() {
    let source = r#"#include <stdio.h>
        int main(void) {
            int a = getchar(), b = getchar();
            if (b >= 0) printf("sum %d\nproduct %d\n", (a & MASK) + 1, (b & MASK) * 2);
        }"#;
    let project = Project::new(source, "-O0 -DMASK=255");
    project.build(source, "-O0 -DMASK=127 -o other");
    project.probity(&GEN.replace("60000", "10000")).exits(1).says(r#"is "sum "#).says(r#"is "product "#);
    assert_eq!(project.defects().len(), 2);
    project.probity("merge probity-suite -o merged").says(" 2 defects ");
}
