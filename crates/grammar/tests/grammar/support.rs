//! Grammars for the tests, random ones among them, and a slow recogniser that is plainly right.

use std::path::Path;

use fastrand::Rng;
use probity_grammar::model::{Expr, ExprId};
use probity_grammar::{Generator, Grammar, Language, ReadOptions, read};

pub fn language(text: &str) -> Language {
    Language::new(text.parse().unwrap_or_else(|fault| panic!("{fault}"))).unwrap()
}

pub fn example(name: &str) -> Language {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/grammars").join(name);
    Language::new(read(&path, &ReadOptions::default()).unwrap().grammar).unwrap()
}

pub fn sentences(language: &Language, count: usize) -> Vec<Vec<u8>> {
    let mut generator = Generator::new(language, 1);
    let next = |_| {
        let mut sentence = Vec::new();
        generator.sentence(&mut sentence).unwrap();
        sentence
    };
    (0..count).map(next).collect()
}

pub fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

/// JSON as standards write it, with spaces on both sides of every sign. `list` defines `<values>`.
pub fn json(list: &str) -> Language {
    language(&format!(
        r#"
        <text> ::= <ws> <value> <ws>
        <value> ::= "true" | "null" | <number> | <string> | <array> | <object>
        <array> ::= <ws> "[" <ws> <values>? <ws> "]" <ws>
        <values> ::= {list}
        <object> ::= <ws> "{{" <ws> (<member> (<comma> <member>)*)? <ws> "}}" <ws>
        <member> ::= <string> <ws> ":" <ws> <value>
        <comma> ::= <ws> "," <ws>
        <number> ::= "-"? ("0" | [1-9] [0-9]{{0,8}}) ("." [0-9]+)?
        <string> ::= '"' [a-z]* '"'
        <ws> ::= (" " | "\n")*
        "#
    ))
}

pub const LISTS: [&str; 3] =
    ["<value> (<comma> <value>)*", "<value> | <value> <comma> <values>", "<value> | <values> <comma> <value>"];

/// A grammar over `a` and `b` with recursion of all kinds, empty rules, counts and subtractions.
pub fn random_grammar(rng: &mut Rng) -> String {
    fn item(rng: &mut Rng, depth: u32, rules: usize) -> String {
        match rng.u8(..if depth == 0 { 7 } else { 12 }) {
            0..=2 if rules > 0 => format!("<r{}>", rng.usize(..rules)),
            0..=6 => ["'a'", "'b'", "'a'", "'b'", "'ab'", "''", "('a' | 'b')"][rng.usize(..7)].to_owned(),
            7..=9 => {
                format!("({}){}", choice(rng, depth - 1, rules), ["*", "+", "?", "{2,3}", "{0,4}"][rng.usize(..5)])
            }
            10 => format!("({})", choice(rng, depth - 1, rules)),
            _ => format!("(({}) - ({}))", choice(rng, depth - 1, rules), choice(rng, depth - 1, 0)),
        }
    }
    fn choice(rng: &mut Rng, depth: u32, rules: usize) -> String {
        let sequence = |rng: &mut Rng| Vec::from_iter((0..rng.u8(1..4)).map(|_| item(rng, depth, rules))).join(" ");
        Vec::from_iter((0..rng.u8(1..4)).map(|_| sequence(rng))).join(" | ")
    }
    let (rules, depth) = (rng.usize(1..4), rng.u32(..3));
    (0..rules).map(|rule| format!("<r{rule}> ::= {}\n", choice(rng, depth, rules))).collect()
}

/// Seeded random grammars that have a sentence, with their text.
pub fn random_languages(count: u64) -> impl Iterator<Item = (String, Language)> {
    (0..count).filter_map(|seed| {
        let text = random_grammar(&mut Rng::with_seed(seed));
        let options = ReadOptions { start: Some("r0".into()), ..ReadOptions::default() };
        let loaded = probity_grammar::read_str("random.bnf", &text, &options).unwrap_or_else(|fault| panic!("{fault}"));
        Some((text, Language::new(loaded.grammar).ok()?))
    })
}

/// Every text of `a` and `b` up to a length.
pub fn all_texts(longest: u32) -> Vec<Vec<u8>> {
    let text = |number: u32| (0..number.ilog2()).map(|bit| b'a' + (number >> bit & 1) as u8).collect();
    (1..2 << longest).map(text).collect()
}

/// Whether a text of under 64 bytes is a sentence: the least fixed point of where each expression can end, from each
/// start. What is subtracted must name no rule.
pub fn reference(grammar: &Grammar, input: &[u8]) -> bool {
    let mut ends = vec![vec![0_u64; input.len() + 1]; grammar.nodes.len()];
    loop {
        let before = ends.clone();
        for (index, node) in grammar.nodes.iter().enumerate() {
            for at in 0..=input.len() {
                let then = |starts: u64, id: ExprId| {
                    (0..=input.len())
                        .filter(|start| starts >> start & 1 == 1)
                        .fold(0, |all, start| all | ends[id.index()][start])
                };
                let here = 1 << at;
                ends[index][at] = match &node.expr {
                    Expr::Text { chars, .. } => {
                        let fits =
                            input[at..].iter().map(|&byte| u32::from(byte)).take(chars.len()).eq(chars.iter().copied());
                        if fits { here << chars.len() } else { 0 }
                    }
                    Expr::Class(set) if input.get(at).is_some_and(|&byte| set.contains(byte.into())) => here << 1,
                    Expr::Rule(rule) => then(here, grammar.rule(*rule).body),
                    Expr::Sequence(items) => items.iter().fold(here, |starts, &item| then(starts, item)),
                    Expr::Choice(ways) => ways.iter().fold(0, |all, way| all | then(here, way.expr)),
                    Expr::Except { base, excluded } => then(here, *base) & !then(here, *excluded),
                    Expr::Repeat { item, min, max, .. } => {
                        let counts = std::iter::successors(Some(here), |&starts| Some(then(starts, *item)));
                        let most = max.unwrap_or(min + input.len() as u32) as usize;
                        counts.take(most + 1).skip(*min as usize).fold(0, |all, starts| all | starts)
                    }
                    _ => 0,
                };
            }
        }
        if ends == before {
            return ends[grammar.rule(grammar.start).body.index()][0] >> input.len() & 1 == 1;
        }
    }
}
