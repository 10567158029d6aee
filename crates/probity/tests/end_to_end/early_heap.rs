//! Heap defects that begin before the program reads its input, and so before the snapshot.

use crate::project::Project;

#[test]
fn an_error_before_the_first_read_is_found_and_replayed() {
    let source = "#include <stdio.h>\n#include <stdlib.h>
        int main(void) {
            volatile char *block = malloc(8);
            int first = block[AT];
            free((void *)block);
            return getchar() == 'x' ? first & 0 : 1;
        }";
    let project = Project::new(source, "-DAT=8");
    for _ in 0..2 {
        project.generate("").exits(1).says("heap-overflow in main").says("prog.c:5").says(" 1 defect ");
        assert_eq!(project.inputs().len(), 2);
    }
    // The check cannot reserve its address space here, which is no sign that the defect is gone.
    let unchecked = project.shell("ulimit -v 8000000000 && probity gen --max-runs 100 -- ./prog");
    unchecked.says("the heap was not checked before the first read");
    assert_eq!(project.files("probity-suite/defects").len(), 1);
    project.probity("test").exits(0).says("still there");
    project.build(source, "-DAT=7");
    project.probity("test").exits(0).says("fixed: 1 of 1");
    project.generate("").exits(0).says("no longer shows");
}

#[test]
fn a_block_from_before_the_first_read_keeps_its_family() {
    let source = "#include <cstdio>\n#include <cstdlib>
        int main() {
            int *many = new int[3], *one = new int, *plain = (int *)malloc(4);
            if (getchar() == 'x') delete many;
            else delete[] many;
            delete one, free(plain);
        }";
    let project = Project::new("", "-c");
    project.write("prog.cc", source);
    project.shell("g++ -w -g prog.cc -o prog").exits(0);
    project.generate("").exits(1).says("mismatched-free in main").says("prog.cc:5").says(" 1 defect ");
}
