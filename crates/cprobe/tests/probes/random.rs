//! Seeded random programs, which hold the choice of probes and the recording of decisions to plainer judges.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use fastrand::Rng;

use crate::support::Folder;

/// Each has a `?:` that is evaluated first, later or not always.
const CHOICES: [&str; 5] = [
    "RAN, coin() ? maybe_leave() : (void)idle;\n",
    "RAN, maybe_leave(), idle = coin() ? 1 : 2;\n",
    "RAN, idle = coin() && (coin() ? 1 : idle);\n",
    "RAN, pass(coin() ? 1 : 2, 0);\n",
    "RAN, pass(coin() ? 1 : 2, pass(0, 0));\n",
];

/// The last two may fault.
const SIMPLE: [&str; 4] =
    ["RAN;\n", "idle++;\n", "RAN, *cells[coin() & coin()] = 1;\n", "RAN, idle = *(int *)cells[state >> 22 & 1];\n"];

/// One statement a line, each of which also notes in `ran` that it started.
fn statement(rng: &mut Rng, depth: u32, in_loop: bool, callee: usize) -> String {
    let mut inner =
        |in_loop| Vec::from_iter((0..rng.usize(..3)).map(|_| statement(rng, depth + 1, in_loop, callee))).concat();
    let (first, second, body) =
        if depth < 3 { (inner(in_loop), inner(in_loop), inner(true)) } else { Default::default() };
    match rng.u32(..if depth < 3 { 14 } else { 7 }) {
        0 if in_loop => "if (coin()) break;\n".into(),
        1 if in_loop => "if (coin()) continue;\n".into(),
        2 => ["if (coin()) return;\n", "if (coin()) goto out;\n"][rng.usize(..2)].into(),
        3 if rng.bool() => CHOICES[rng.usize(..CHOICES.len())].into(),
        3 => "RAN, maybe_leave();\n".into(),
        4 if callee > 0 => format!("RAN, f{}();\n", rng.usize(..callee)),
        ..7 => SIMPLE[rng.usize(..SIMPLE.len())].into(),
        7 | 8 => format!("if (RAN, coin()) {{\n{first}}}\n"),
        9 => format!("if (coin() && coin() || coin()) {{\n{first}}} else {{\n{second}}}\n"),
        10 => format!("while (coin()) {{\n{body}}}\n"),
        11 => format!("do {{\n{body}}} while (coin());\n"),
        12 => format!("for (RAN; coin(); maybe_leave()) {{\n{body}}}\n"),
        _ => format!("switch (RAN, coin() + coin()) {{\ncase 0:\n{first}case 1:\n{second}}}\n"),
    }
}

fn program(rng: &mut Rng, functions: usize) -> String {
    let mut text = String::from(
        "#include <setjmp.h>\n#include <signal.h>\n#include <stdio.h>\n#define RAN (ran[__LINE__] = 1)
        static char ran[99999]; static volatile unsigned state = 1; static jmp_buf back;
        static volatile int idle, *volatile cells[2] = {&idle, &idle};
        static void recover(int number) { longjmp(back, number); }
        static int coin(void) { state = state * 1103515245 + 12345; return state >> 20 & 1; }
        static void maybe_leave(void) { if (coin() & coin()) longjmp(back, 1); }
        static int pass(int a, int b) { maybe_leave(); return a + b; }\n",
    );
    for index in 0..functions {
        let body: String = (0..4).map(|_| statement(rng, 0, false, index)).collect();
        writeln!(text, "void f{index}(void) {{\n{body}out:\nRAN;\n}}").unwrap();
    }
    text += "int main(int faults, char **v) {
        if (faults > 1) cells[1] = 0, sigaction(SIGSEGV, &(struct sigaction){{recover}, .sa_flags = SA_NODEFER}, 0);\n";
    (0..functions).for_each(|index| writeln!(text, "if (!setjmp(back)) f{index}();").unwrap());
    text + "for (int line = 0; line < 99999; line++) if (ran[line]) printf(\"%d\\n\", line);\n}\n"
}

#[test]
fn implied_places_agree_with_the_program_with_exact_probes_and_with_gcov() {
    let source = program(&mut Rng::with_seed(1), 60);
    let folder = Folder::with(&[("a.c", &source)]);
    let measure = |options: &str| {
        folder.cc(&format!("{options} ./a.c -o ./a"));
        (folder.output("./a"), folder.take_file("a.c"))
    };
    let (ran, exact) = measure("gcc -O0");
    assert_eq!(measure("gcc -Og").1.parts, exact.parts);
    assert_eq!(measure("--fast --mcdc gcc -Og").1.parts, exact.parts);

    let lines = exact.lines();
    let noting = source.lines().zip(1..).skip(4).filter(|(text, _)| text.contains("RAN"));
    let covered = noting.filter(|(_, number)| lines[number]).map(|(_, number)| format!("{number}\n"));
    assert_eq!(String::from_iter(covered), ran);

    folder.output("gcc --coverage a.c -o judge");
    folder.output("./judge");
    let judged = folder.output("gcov -t judge-a.gcda");
    let judged = judged.lines().filter_map(|line| {
        let (count, rest) = line.split_once(':')?;
        let number: u32 = rest.split_once(':')?.0.trim().parse().ok()?;
        (count.trim() != "-").then_some((number, !count.contains('#')))
    });
    let both: BTreeMap<_, _> = judged.filter(|(number, _)| lines.contains_key(number)).collect();
    let differing =
        source.lines().zip(1..).filter(|(_, number)| both.get(number).is_some_and(|ran| lines[number] != *ran));
    assert!(both.len() > 500, "{}", both.len());
    assert_eq!(Vec::from_iter(differing), []);
}

#[test]
fn a_fault_changes_nothing_but_that_fast_probes_may_show_less() {
    let folder = Folder::with(&[("a.c", &program(&mut Rng::with_seed(4), 60))]);
    let reached = |options: &str| {
        folder.cc(&format!("{options} ./a.c -o ./a"));
        folder.output("./a with-faults");
        BTreeSet::from_iter(folder.take_file("a.c").parts.into_iter().filter(|(_, reached)| *reached))
    };
    let exact = reached("gcc -O0");
    for options in ["gcc -O2", "--mcdc gcc -Og"] {
        assert_eq!(reached(options).symmetric_difference(&exact).next(), None, "{options}");
    }
    for options in ["--fast gcc -Og", "--fast --mcdc gcc -Og"] {
        let implied = reached(options);
        assert_eq!(implied.difference(&exact).next(), None, "{options}");
        assert!(implied.len() * 10 > exact.len() * 8, "{options}: {} of {}", implied.len(), exact.len());
    }
}

enum Tree {
    Condition(usize),
    Not(Box<Tree>),
    /// With the value of an operand that settles it.
    Both(bool, Box<Tree>, Box<Tree>),
}

impl Tree {
    fn random(rng: &mut Rng, first: usize, count: usize, decisive: bool) -> Tree {
        let tree = if count == 1 {
            Tree::Condition(first)
        } else {
            let left = count / 2;
            let mut operand = |first, count| {
                let decisive = decisive == (rng.u8(..4) == 0);
                Box::new(Tree::random(rng, first, count, decisive))
            };
            Tree::Both(decisive, operand(first, left), operand(first + left, count - left))
        };
        if count > 1 && rng.u8(..5) == 0 { Tree::Not(tree.into()) } else { tree }
    }

    fn text(&self) -> String {
        match self {
            Tree::Condition(index) => format!("v[{index}] == '1'"),
            Tree::Not(inner) => format!("!{}", inner.text()),
            Tree::Both(decisive, left, right) => {
                format!("({} {} {})", left.text(), if *decisive { "||" } else { "&&" }, right.text())
            }
        }
    }

    /// The value, and the conditions that it rests on.
    fn evaluate(&self, values: &[bool], seen: &mut [[bool; 2]]) -> (bool, Vec<usize>) {
        match self {
            Tree::Condition(index) => {
                seen[*index][usize::from(values[*index])] = true;
                (values[*index], vec![*index])
            }
            Tree::Not(inner) => {
                let (value, causes) = inner.evaluate(values, seen);
                (!value, causes)
            }
            Tree::Both(decisive, left, right) => match left.evaluate(values, seen) {
                settled if settled.0 == *decisive => settled,
                (_, earlier) => match right.evaluate(values, seen) {
                    settled if settled.0 == *decisive => settled,
                    (value, later) => (value, [earlier, later].concat()),
                },
            },
        }
    }
}

#[test]
fn decisions_of_any_size_are_recorded_as_an_evaluator_sees_them() {
    let mut rng = Rng::with_seed(2);
    let sizes = [1, 2, 3, 4, 5, 7, 9, 12, 16, 30, 33, 70, 130];
    let trees = sizes.map(|count| Tree::random(&mut rng, 0, count, count % 2 == 0));
    let tests: String = trees.iter().map(|tree| format!("putchar({} ? '1' : '0');\n", tree.text())).collect();
    let source = format!(
        "int putchar(int); void test(char *v) {{\n{tests}}}\nint main(int n, char **v) {{ for (n = 1; v[n]; n++) test(v[n]); }}"
    );
    let vectors: Vec<Vec<bool>> = (0..12).map(|_| (0..130).map(|_| rng.bool()).collect()).collect();
    let digit = |value: bool| if value { '1' } else { '0' };
    let arguments: Vec<String> = vectors.iter().map(|values| values.iter().copied().map(digit).collect()).collect();

    let folder = Folder::with(&[("a.c", &source)]);
    folder.cc("--mcdc gcc -O1 ./a.c -o ./a");
    let printed = folder.output(&format!("./a {}", arguments.join(" ")));
    let decisions = folder.take_file("a.c").decisions;
    // The last is that of the loop in `main`.
    assert_eq!(decisions.len(), trees.len() + 1);
    for (index, (tree, decision)) in trees.iter().zip(decisions.values()).enumerate() {
        let (mut seen, mut shown) = (vec![[false; 2]; sizes[index]], vec![[false; 2]; sizes[index]]);
        for (values, printed) in vectors.iter().zip(printed.chars().skip(index).step_by(trees.len())) {
            let (value, causes) = tree.evaluate(values, &mut seen);
            assert_eq!(printed, digit(value));
            causes.into_iter().for_each(|cause| shown[cause][usize::from(values[cause])] = true);
        }
        let recorded = decision.conditions.iter().map(|condition| (condition.seen, condition.shown));
        assert_eq!(Vec::from_iter(recorded), Vec::from_iter(seen.into_iter().zip(shown)), "{}", tree.text());
    }
}
