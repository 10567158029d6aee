//! The trees of ANTLR grammars. Each expected one is what ANTLR 4.7.2 gives.

use probity_grammar::{Language, Parser};

use crate::support::language;

fn antlr(rules: &str) -> Language {
    language(&format!("grammar G; {rules} N: [0-9a-z];"))
}

/// The text, with brackets around each rule that has more than one child.
fn grouped(parser: &mut Parser, language: &Language, input: &str) -> String {
    let outline = parser.parse(input.as_bytes()).unwrap().outline(language).to_string();
    let mut open = vec![Vec::<String>::new()];
    for line in outline.lines().chain([""]) {
        while open.len() > 1 + (line.len() - line.trim_start().len()) / 2 {
            let children = open.pop().unwrap();
            let group = if children.len() > 1 { format!("[{}]", children.concat()) } else { children.concat() };
            open.last_mut().unwrap().push(group);
        }
        open.push(Vec::from_iter(line.split('"').nth(1).map(str::to_owned)));
    }
    open[0].concat()
}

/// Each tree, without its brackets, is also the input.
fn check(rules: &str, trees: &[&str]) {
    let language = antlr(rules);
    let mut parser = Parser::new(&language);
    for tree in trees {
        assert_eq!(grouped(&mut parser, &language, &tree.replace(['[', ']'], "")), *tree, "{rules}");
    }
}

#[test]
fn the_earlier_operator_binds_tighter_and_groups_to_the_left_unless_told() {
    check(
        "s: e EOF; e: <assoc = right> e '^' e | l=e op=('*' | '/') r=e | e '+' e | '(' e ')' | N;",
        &["[1+[2*3]]", "[[1*2]+3]", "[[1/2]*3]", "[1^[2^3]]", "[[1+[[2^3]*4]]+5]", "[[([1+2])]*3]"],
    );
    check("s: e EOF; e: e '^'<assoc=right> e | N;", &["[[1^2]^3]"]);
}

#[test]
fn prefixes_suffixes_and_ternaries_have_their_rank() {
    check(
        "s: e EOF; e: e '!' | '-' e | e '*' e | '~' e | e '+' e | e '%' | <assoc=right> e '?' e ':' e | N;",
        &[
            "[-[1!]]",
            "[[-1]*2]",
            "[[~[1*2]]+3]",
            "[1*[~[2*3]]]",
            "[[[1+2]%]*3]",
            "[1+[2!]]",
            "[1?2:[3?4:5]]",
            "[[1+2]?[3?4:5]:[6+7]]",
        ],
    );
}

#[test]
fn a_mention_that_is_no_operand_takes_all_that_it_can() {
    check("s: e EOF; e: f | e '*' (e) | e '+' e | N; f: N '>' e;", &["[x>[1+2]]", "[1*[2+3]]", "[1+[x>[2+3]]]"]);
    check("s: e EOF; e: e '<' e '&' e | e '&' e | N;", &["[1<[2&3]&4]"]);
}

#[test]
fn other_ties_go_to_the_first_way_from_the_left() {
    check("s: t EOF; t: '?' t (':' t)? | N;", &["[?[?1:2]]"]);
    check("s: t EOF; t: '?' t (':' t)?? | N;", &["[?[?1]:2]"]);
    check("s: o o EOF; o: (N N)?;", &["[[12]]"]);
    check("s: e EOF; e: e e | '-' e | e '-' e | N;", &["[1[-2]]"]);
}

#[test]
fn left_recursion_that_antlr_refuses_still_has_a_tree() {
    check("s: e EOF; e: f | N; f: e '+' N;", &["[[1+2]+3]"]);
}

#[test]
fn long_chains_and_deep_nesting_take_linear_work() {
    let language = antlr("s: l EOF; l: e | e ',' l; e: '-' e | e '+' e | <assoc=right> e '=' e | '(' e ')' | N;");
    let mut parser = Parser::new(&language);
    parser.set_patience(1 << 12);
    for (before, after) in [("1,", ""), ("-1+", ""), ("1=", ""), ("(", ")")] {
        let input = format!("{}1{}", before.repeat(20_000), after.repeat(20_000));
        assert_eq!(parser.parse(input.as_bytes()).err(), None, "{before}");
    }
}

#[test]
fn an_input_too_ambiguous_to_search_still_has_a_tree() {
    let items = "a".repeat(1500);
    check("s: p* '.' EOF | p* '!' EOF; p: l+; l: N+;", &[&format!("[[{items}]!]")]);
}

#[test]
fn a_long_operand_that_is_read_twice_keeps_its_precedence() {
    let sum = format!("[{}1{}?]", "[".repeat(40), "+[2*3]]".repeat(40));
    check("s: t+ EOF; t: e ';' | e '?'; e: e '*' e | e '+' e | N;", &[&format!("[{}]", sum.repeat(100))]);
}
