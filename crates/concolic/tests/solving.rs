//! From an empty input, solving alone must get past each kind of guard. The untouched program is the judge.

mod common;

use std::os::unix::process::ExitStatusExt;

use common::Program;
use probity_model::{Case, DecisionKind, DefectKind, Keep, Outcome, Path, Verdict};

const PASSED: u8 = 42;

fn reaches(source: &str, flags: &str, arguments: usize) {
    let mut program = Program::new(source, flags, arguments);
    let found = program.explore(|outcome| outcome == Outcome::Exit(PASSED));
    let (case, _) = found.unwrap_or_else(|| panic!("not passed with {flags}"));
    assert_eq!(program.run_natively(&case).status.code(), Some(PASSED.into()), "{flags}: {case:?}");
}

/// `body` is that of a function which sees the input as `in`, and returns whether it is right.
fn guard(body: &str) -> String {
    format!(
        "static char in[200]; static int guard(void) {{ {body} }}
         int main(void) {{ fread(in, 1, sizeof in - 1, stdin); if (guard()) exit({PASSED}); }}"
    )
}

fn passes(body: &str) {
    ["-O0", "-O2"].iter().for_each(|flags| reaches(&guard(body), flags, 0));
}

const KEYWORDS: &str = r#"return !strncasecmp(in, "Accept:", 7) && strstr(in + 7, "gzip") && !strcmp(in + 20, "end");"#;

#[test]
fn keywords() {
    passes(KEYWORDS);
}

#[test]
fn keywords_in_a_static_program() {
    reaches(&guard(KEYWORDS), "-O2 -static", 0);
}

#[test]
fn vector_string_code_with_no_symbols() {
    let body = r#"return !memcmp(in, "MAGIC", 5) && !strcmp(in + 5, "ok");"#;
    reaches(&guard(body), "-O1 -fno-builtin -static -s", 0);
}

#[test]
fn searches_and_copies() {
    passes(
        r#"char *colon = strchr(in, ':'); if (!colon) return 0;
           char *copy = realloc(strdup(colon + 1), 1 << 18);
           return strspn(copy, "xyz") == 2 && strchr("+-", copy[2]) && copy[3] == '!';"#,
    );
}

#[test]
fn numbers_are_printed_back() {
    passes("char *end; long n = strtol(in, &end, 10); return *end == ';' && n * 5 == -615 && atoi(end + 1) == 70001;");
    passes("return strtod(in, 0) * 4 == 1000.5;");
}

#[test]
fn scanned_fields() {
    passes(
        r#"int h, m; unsigned x; return sscanf(in, "%d:%d/%x", &h, &m, &x) == 3 && h * 60 + m == 754 && x == 0xfe12;"#,
    );
}

#[test]
fn a_number_parsed_by_hand() {
    passes("unsigned n = 0; for (char *c = in; isdigit(*c); c++) n = n * 10 + *c - '0'; return n == 902104711;");
}

#[test]
fn a_checksum_through_a_table() {
    passes(
        r#"uint32_t table[256], sum = 1, stored;
           for (int i = 0; i < 256; i++) table[i] = (i + 7) * 2654435761u;
           for (int i = 0; i < 6; i++) sum = table[(uint8_t)(sum ^ in[i])] ^ sum >> 8;
           memcpy(&stored, in + 6, 4);
           return sum == stored && in[0] == 'H' && in[5] == 'D';"#,
    );
}

#[test]
fn a_table_driven_scanner_decides_one_byte_at_a_time() {
    let source = guard(
        "static unsigned char next[3][256]; int state = 0;
         for (int c = 0; c < 256; c++) next[0][c] = c == '<', next[1][c] = 1 + (c == '>');
         for (int i = 0; i < 150; i++) if ((state = next[state][(unsigned char)in[i]]) == 2) return 1;
         return 0;",
    );
    let mut path = Program::new(&source, "-O1", 0).trace(&Case::from_input(format!("<{}", "a".repeat(149))));
    let solved = path.solver.solve(*branches(&path).last().unwrap(), Keep::Prefix);
    assert_eq!(solved.verdict, Verdict::Found(vec![Case::from_input(format!("<{}>", "a".repeat(148)))]));
    assert!(solved.cost < 1_000_000, "{}", solved.cost);
}

#[test]
fn floats() {
    passes("float x; memcpy(&x, in, 4); return x / 3 > 41.0f && x * x < 15300;");
}

#[test]
fn jump_tables() {
    let cases: String = (0..12).map(|n| format!("case {}: v += {}; v *= v; break;", 100 + n, n * n + 1)).collect();
    passes(&format!("volatile int v = 0; switch (in[0]) {{ {cases} }} return v == 82 * 82;"));
    passes(&format!("volatile int v = 0; switch (*(int *)in) {{ {cases} }} return v == 82 * 82;"));
}

#[test]
fn a_large_record_that_is_read_at_once() {
    let source = "struct { char pad[70000]; int tag; } s;
                  int main(void) { return fread(&s, sizeof s, 1, stdin) && s.tag * 3 == 369 ? 42 : 0; }";
    reaches(source, "-O0", 0);
}

#[test]
fn a_word_that_was_cut_out_of_the_input() {
    let source = r#"int main(void) { char w[9]; return scanf("%8s", w) == 1 && !strcmp(w, "go") ? 42 : 0; }"#;
    reaches(source, "-O0", 0);
}

#[test]
fn arguments() {
    let source =
        r#"int main(int n, char **v) { return n == 3 && !strcmp(v[1], "--size") && atoi(v[2]) == 512 ? 42 : 0; }"#;
    reaches(source, "-O0", 2);
}

#[test]
fn each_division_is_made_to_fail_in_both_ways() {
    let source = r#"int main(void) { int a, b; if (scanf("%d", &a) == 1 && scanf("%d", &b) == 1) return a / (b - 7654321) > 0; }"#;
    for kind in [DefectKind::DivisionByZero, DefectKind::DivisionOverflow] {
        let mut program = Program::new(source, "-O2", 0);
        let found = program.explore(|outcome| matches!(outcome, Outcome::Crash(crash) if crash.kind == kind));
        let (case, paths) = found.unwrap();
        assert!(paths <= 5, "{paths} paths");
        assert_eq!(program.run_natively(&case).status.signal(), Some(8));
    }
}

#[test]
fn a_scanned_zero_is_a_number_like_any_other() {
    let mut program = Program::new(r#"int main(void) { int n; return scanf("%d", &n) ? 9 / (n - 77) : 0; }"#, "-O0", 0);
    for (input, solved) in [("0", "77"), (" 0\n", " 77\n")] {
        let mut path = program.trace(&Case::from_input(input));
        let division = path.decisions.iter().position(|decision| decision.kind == DecisionKind::Division).unwrap();
        assert_eq!(path.solver.solve(division, Keep::Prefix).verdict, Verdict::Found(vec![Case::from_input(solved)]));
    }
}

fn branches(path: &Path) -> Vec<usize> {
    (0..path.decisions.len()).filter(|&at| matches!(path.decisions[at].kind, DecisionKind::Branch { .. })).collect()
}

#[test]
fn each_keep_drops_more_of_the_path() {
    let source = "char in[2]; volatile int v;
                  void helper(void) { if (in[0] == 'x') v++; }
                  int main(void) {
                      read(0, in, 2); helper();
                      if (in[1] != 'y') { if (in[0] == 'x') v++; if (in[1] == 'y') v++; }
                  }";
    let mut path = Program::new(source, "-O0", 0).trace(&Case::from_input("ab"));
    let [_, _, after_helper, nested] = branches(&path)[..] else { panic!("{:?}", path.decisions) };
    let mut solve = |decision, keep| path.solver.solve(decision, keep).verdict;
    assert_eq!(solve(after_helper, Keep::Prefix), Verdict::Infeasible);
    assert_eq!(solve(after_helper, Keep::Controlling), Verdict::Found(vec![Case::from_input("xb")]));
    assert_eq!(solve(nested, Keep::Controlling), Verdict::Infeasible);
    assert_eq!(solve(nested, Keep::Nothing), Verdict::Found(vec![Case::from_input("ay")]));
}

#[test]
fn contexts_reach_past_the_snapshot_and_survive_longjmp() {
    let source = "jmp_buf back; volatile int c, v;
                  void leap(void) { if (c == 'x') v++; longjmp(back, 1); }
                  int main(void) { c = getchar(); if (c == 'y') v++; if (!setjmp(back)) leap(); if (c == 'z') v++; }";
    let mut program = Program::new(source, "-O0", 0);
    let path = program.trace(&Case::from_input("a"));
    let [.., before, inside, after] = branches(&path)[..] else { panic!("{:?}", path.decisions) };
    let [before, inside, after] = [before, inside, after].map(|at| path.decisions[at].context);
    assert_eq!((after, path.frames[inside.unwrap().0 as usize].caller), (before, before));

    let end = path.decisions.iter().find(|decision| decision.kind == DecisionKind::EndOfInput).unwrap();
    let stack = std::iter::successors(end.context, |context| path.frames[context.0 as usize].caller);
    let mut calls = stack.map(|context| path.frames[context.0 as usize]);
    let from_main = calls.find(|call| program.machine.modules()[0].is_under_test(call.return_to)).unwrap();
    assert_eq!(from_main.caller, before);
}

#[test]
fn output_and_allocation_add_no_decisions_and_leave_no_shadow() {
    let source = r#"int main(void) {
                        char *in = malloc(3000); read(0, in, 4);
                        printf("%d %s\n", in[0], in); sprintf(in, "%c%c", 'a', 'b');
                        if (in[1] == 'q') puts("stale");
                        read(0, in + 100, 4); free(in); in = calloc(3, 1000);
                        if (in[100]) puts("stale");
                    }"#;
    let path = Program::new(source, "-O0", 0).trace(&Case::from_input(*b"abcd\0\0\0\0"));
    assert_eq!(path.decisions, []);
}

#[test]
fn a_long_run_ends_natively_and_an_endless_one_hangs() {
    let source =
        "int main(void) { int c = getchar(); volatile int v = 0; while (c == 'h' || v < 3000000) v++; return 7; }";
    let mut program = Program::new(source, "-O0", 0);
    let path = program.trace(&Case::from_input("a"));
    assert_eq!(path.run.outcome, Outcome::Exit(7));
    assert!(path.decisions.len() < 1_000_000);
    assert_eq!(program.trace(&Case::from_input("h")).run.outcome, Outcome::Hang);
}

#[test]
fn instructions_with_no_semantics_are_counted() {
    let mut program = Program::new("int main(void) { long double x = getchar(); return x * 1.5L > 100; }", "-O0", 0);
    program.trace(&Case::from_input("a"));
    assert_eq!(program.tracer.unmodelled(), [("fild".to_owned(), 1)]);
}

#[test]
fn setting_up_is_skipped_only_for_sizes_at_which_it_ignores_input() {
    let source = "char in[9]; volatile int v;
                  void set_up(int size) { while (v < 20000) v++; if (size == 3 && in[0] == 'x') v++; }
                  int main(void) { set_up(read(0, in, 9)); if (in[1] == 'y') v++; }";
    let mut program = Program::new(source, "-O0", 0);
    let [first, again, other] = ["ab", "cd", "abc"].map(|input| program.trace(&Case::from_input(input)));
    assert_eq!(first.decisions, again.decisions);
    assert!(again.run.cost < first.run.cost / 5);
    assert_eq!([&again, &other].map(|path| branches(path).len()), [1, 2]);
}
