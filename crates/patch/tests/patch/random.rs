//! Seeded C programs that are full of short blocks.

use fastrand::Rng;

const FUNCTIONS: usize = 12;
const PRELUDE: &str = "#include <stdio.h>
#include <stdlib.h>
volatile unsigned sink, *volatile nowhere; unsigned cells[8], fuel = 60;
__attribute__((noinline)) void touch(void) { sink++; }
";

/// Its first argument chooses its way. It may return, call `exit`, or crash.
pub fn program(seed: u64) -> String {
    let mut random = Rng::with_seed(seed);
    let mut text = PRELUDE.to_string();
    for function in 0..FUNCTIONS {
        let body = statements(&mut random, function, 3, false);
        text += &format!(
            "__attribute__((noinline)) unsigned f{function}(unsigned x, unsigned *p) {{\n{body}return x;\n}}\n"
        );
    }
    let calls: String =
        (0..FUNCTIONS).map(|function| format!("printf(\"%u \", x = f{function}(x + {function}, cells));\n")).collect();
    text + &format!("int main(int argc, char **argv) {{\nunsigned x = atoi(argv[1]);\n{calls}return sink & 7;\n}}\n")
}

fn condition(random: &mut Rng, function: usize) -> String {
    match random.u8(..7) {
        0 => format!("x & {}", 1 << random.u8(..6)),
        1 => "p[x & 7]".into(),
        2 => format!("x % {} == 1", random.u8(2..6)),
        3 if function > 0 => format!("fuel && fuel-- && f{}(x, p)", random.usize(..function)),
        4 => format!("({}) && ({})", condition(random, function), condition(random, function)),
        5 => format!("!({}) || sink & 1", condition(random, function)),
        _ => "*p".into(),
    }
}

fn statements(random: &mut Rng, function: usize, depth: u8, can_break: bool) -> String {
    let statement = |random: &mut Rng| {
        let test = condition(random, function);
        let kind = random.u8(..if depth == 0 { 8 } else { 14 });
        let mut inner = |can_break| statements(random, function, depth - 1, can_break);
        match kind {
            0 => "x = x * 7 + 3;\n".into(),
            1 => "p[x & 7] ^= x >> 2;\n".into(),
            2 | 3 => "touch();\n".into(),
            4 if can_break => format!("if ({test})\nbreak;\n"),
            4 | 5 => format!("if ({test})\nreturn sink;\n"),
            6 => "if (x % 41 == 5) {\np[1]++;\nsink++;\n*nowhere = 1;\nsink++;\n}\n".into(),
            7 => "if (x % 43 == 6)\nexit(9);\n".into(),
            8 | 9 => format!("if ({test}) {{\n{}}}\n", inner(can_break)),
            10 => format!("if ({test}) {{\n{}}} else {{\n{}}}\n", inner(can_break), inner(can_break)),
            11 => format!("for (unsigned i = x & 3; i; i--) {{\n{}}}\n", inner(true)),
            12 => format!("do {{\n{}}} while (fuel && fuel-- & 1);\n", inner(true)),
            _ => {
                let case = |case| {
                    format!(
                        "case {case}:\n{}{}",
                        statements(random, function, 0, true),
                        if case == 2 { "" } else { "break;\n" }
                    )
                };
                format!("switch (x % 7) {{\n{}}}\n", (0..6).map(case).collect::<String>())
            }
        }
    };
    (0..random.u8(1..4)).map(|_| statement(random)).collect()
}
