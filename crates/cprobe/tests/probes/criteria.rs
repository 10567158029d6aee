//! What is counted, and what the counts say.

use probity_coverage::source::Reason;
use probity_coverage::{Count, Coverage};

use crate::support::{Folder, assert_lines, outcomes};

#[test]
fn each_case_loop_and_conditional_is_a_branch() {
    let source = "int main(int n, char **v) {
        switch (n) {
        case 1: n += 0;
        case 2: break;
        }
        while (n < 1) n++;
        do n++; while (n < 3);
        for (;;) if (n) break;
        do { n = n ?: 5; } while (0);
        if (sizeof n == 4 || 0) n++;
        return n > 9 ? 1 : 0;
    }";
    let folder = Folder::with(&[("a.c", source)]);
    for options in ["gcc", "gcc -O2", "--mcdc gcc -O2"] {
        folder.cc(&format!("{options} ./a.c -o ./a"));
        folder.output("./a");
        let file = folder.take_file("a.c");
        let taken =
            ["3 case 1", "6 while false", "7 while true", "7 while false", "8 if true", "9 ?: true", "11 ?: false"];
        assert_eq!(outcomes(&file, true), taken);
        assert_eq!(
            outcomes(&file, false),
            ["2 no case", "4 case 2", "6 while true", "8 if false", "9 ?: false", "11 ?: true"]
        );
    }
}

#[test]
fn the_report_gives_the_values_still_needed() {
    let source = "int f(int a, int b, int c) { return !(a && b) && c; }
        int g(int a, int b) { return a && (a || b); }
        int main(void) { f(0, 0, 1); f(1, 1, 0); f(1, 0, 0); g(1, 0); g(0, 0); }";
    let folder = Folder::with(&[("a.c", source)]);
    folder.cc("--mcdc gcc ./a.c -o ./a");
    folder.output("./a");
    let source = folder.take_coverage();
    let decisions = source.files.values().flat_map(|file| &file.decisions);
    let gaps: Vec<_> = decisions.map(|((_, shape), decision)| decision.gaps(shape)).collect();
    let [gap] = &gaps[0][..] else { panic!("{gaps:?}") };
    assert_eq!((gap.step, gap.reason), ((1, false), Reason::AlwaysMasked));
    assert_eq!(gap.needs, [true, false, true].map(Some));
    assert!(gaps[1].len() == 3 && gaps[1].iter().all(|gap| gap.reason == Reason::Infeasible), "{gaps:?}");

    let coverage = Coverage { source, ..Coverage::default() };
    assert_eq!(coverage.totals().mcdc, Count { covered: 3, total: 6 });
    assert_eq!(coverage.to_string().parse(), Ok(coverage));
}

#[test]
fn a_header_counts_once_and_comments_exclude() {
    let header = "static inline int sign(int x) {
        if (x < 0 && x > -9) return -1; // yes
        if (x > 99) // LCOV_EXCL_BR_LINE
            return 9; /* LCOV_EXCL_LINE */ // none
        // LCOV_EXCL_START
        if (x == 7) return 7; // none
        // LCOV_EXCL_STOP
        return 1; // yes
    }";
    let main = "#include \"./h.h\"\nint other(void); int main(void) { return sign(1) + sign(-20) + other() - 1; }";
    let folder = Folder::with(&[
        ("h.h", header),
        ("a.c", main),
        ("b.c", "#include \"h.h\"\nint other(void) { return sign(-1); }"),
    ]);
    folder.cc("--mcdc gcc -O2 ./a.c ./b.c -o ./a");
    folder.output("./a");
    let file = folder.take_file("h.h");
    assert_lines(&file, header);
    assert_eq!((outcomes(&file, true).len(), outcomes(&file, false).len()), (2, 0));
    assert_eq!(Vec::from_iter(file.decisions.values().map(|decision| decision.is_complete())), [true]);
}

#[test]
fn of_an_edited_file_the_text_that_ran_last_counts() {
    let folder = Folder::with(&[]);
    for source in ["int main(void) {\nreturn 0;\n}", "int main(void) {\n\nreturn 0;\n}"] {
        std::fs::write(folder.path("a.c"), source).unwrap();
        folder.cc("gcc ./a.c -o ./a");
        folder.output("./a");
    }
    let file = folder.take_file("a.c");
    assert!(file.superseded);
    assert_eq!(Vec::from_iter(file.lines().into_keys()), [1, 3]);
}
