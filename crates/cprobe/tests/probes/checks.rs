//! `--checks` stops at a fault and says where, and lets the nearest sound operation pass.

use crate::support::{Folder, compilers};

/// With `n` as 0 the statement is sound; with 1 it fails with this message.
const CASES: [(&str, &str); 16] = [
    ("r = 7 / (1 - n);", "division by zero: 7 / (1 - n)"),
    ("r %= 1 - n;", "division by zero: r %= 1 - n"),
    ("r = (least + 1 - n) / minus;", "division overflow: (least + 1 - n) / minus"),
    ("wide -= n; wide /= minus;", "division overflow: wide /= minus"),
    (
        "r = (unsigned)least / minus + (long)least / minus + 1.0 / (n - n); r = *(n ? 0 : a);",
        "null dereference: *(n ? 0 : a)",
    ),
    ("r = &p->next != 0; p->value = 1;", "null dereference: p->value"),
    ("r = s.next->next[0].value;", "null dereference: s.next->next[0]"),
    ("call();", "null dereference: call"),
    ("r = &a[4] - a; a[3 + n] = 1;", "index out of bounds: a[3 + n]"),
    ("r = a[-n];", "index out of bounds: a[-n]"),
    ("r = grid[0][2 + n];", "index out of bounds: grid[0][2 + n]"),
    ("r = s.next->pair[1 + n];", "index out of bounds: s.next->pair[1 + n]"),
    ("{ char vla[r]; vla[r - 1 + n] = 0; }", "index out of bounds: vla[r - 1 + n]"),
    ("r = 1L << (40 + n) | 1u << (31 + n);", "shift out of range: 1u << (31 + n)"),
    ("r = r >> -n;", "shift out of range: r >> -n"),
    ("wide >>= 63 + n;", "shift out of range: wide >>= 63 + n"),
];

#[test]
fn each_fault_is_named_with_its_place_and_text() {
    let cases: String =
        CASES.iter().enumerate().map(|(index, (code, _))| format!("case {index}: {code} break;\n")).collect();
    let source = format!(
        "int atoi(const char *); struct s {{ int value, pair[2]; struct s *next; }}; static void nothing(void) {{}}
        int main(int count, char **v) {{ int n = count - 2, r = 5, a[4] = {{0}}, grid[2][3] = {{0}}, minus = -1;
        int least = -2147483647 - 1; long wide = -9223372036854775807; void (*call)(void) = n ? 0 : nothing;
        struct s t = {{.next = n ? 0 : &t}}, s = {{.next = &t}}, *p = t.next; switch (atoi(v[1])) {{\n{cases}}} }}"
    );
    let folder = Folder::with(&[("a.c", &source)]);
    for compiler in compilers() {
        folder.cc(&format!("--checks {compiler} -O1 -w ./a.c -o ./a"));
        for (index, (_, message)) in CASES.iter().enumerate() {
            folder.output(&format!("./a {index}"));
            let failed = folder.run(&format!("./a {index} fail"));
            assert_eq!(
                String::from_utf8_lossy(&failed.stderr),
                format!("{}:{}: {message}\n", folder.path("a.c").display(), index + 5)
            );
            assert_eq!(failed.status.code(), None);
        }
    }
}
