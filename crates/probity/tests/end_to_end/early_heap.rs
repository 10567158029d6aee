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
    project.probity("test").exits(0).says("still there");
    project.build(source, "-DAT=7");
    project.probity("test").exits(0).says("fixed: 1 of 1");
    project.generate("").exits(0).says("no longer shows");
}

#[test]
fn a_known_defect_stays_if_the_checked_start_fails() {
    // Only under the check is a block exactly as large as was asked. The engine keeps its own data at that address.
    let source = "#include <malloc.h>\n#include <stdio.h>\n#include <string.h>
        int main(void) {
            volatile char *block = malloc(8);
            if (FAILS && malloc_usable_size((void *)block) == 8) memset((void *)0x70000000, 0xff, 64 << 20);
            int first = block[8];
            free((void *)block);
            return getchar() == 'x' ? first & 0 : 1;
        }";
    let project = Project::new(source, "-DFAILS=0");
    project.generate("").exits(1).says(" 1 defect ");
    project.build(source, "-DFAILS=1");
    project.generate("").says("the heap was not checked before the first read").says(" 1 defect ");
}

#[test]
fn a_known_defect_stays_where_the_check_has_no_address_space() {
    let source = "#include <stdio.h>\n#include <stdlib.h>
        int main(void) { return getchar() == 'x' ? ((volatile char *)malloc(8))[8] & 0 : 1; }";
    let project = Project::new(source, "");
    project.generate("").exits(1).says(" 1 defect ");
    let limited = |words| project.shell(&format!("ulimit -v 8000000000 && probity {words}"));
    limited("test").says("not checked");
    limited("gen --max-runs 100 -- ./prog").says("the heap was not checked").says(" 1 defect ");
    project.probity("test").exits(0).says("still there");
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
