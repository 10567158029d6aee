//! The recogniser, its trees and ANTLR's lexer.

use probity_grammar::{Error, Generator, Language, Parser};

use crate::support::{LISTS, all_texts, json, language, random_languages, reference, text};

fn check(language: &Language, accepted: &[&str], rejected: &[&str]) {
    let mut parser = Parser::new(language);
    // Next to nothing beyond the work that each symbol is allowed, so that more than linear work gives up.
    parser.set_patience(1 << 12);
    for input in accepted {
        assert_eq!(parser.recognise(input.as_bytes()), Ok(()), "{input:?}");
        assert!(parser.parse(input.as_bytes()).is_ok(), "{input:?}");
    }
    for input in rejected {
        assert!(parser.recognise(input.as_bytes()).is_err_and(|rejection| !rejection.undecided), "{input:?}");
    }
}

#[test]
fn it_agrees_with_the_reference_on_random_grammars() {
    let (texts, mut accepted) = (all_texts(5), 0);
    for (source, language) in random_languages(400) {
        let mut parser = Parser::new(&language);
        for input in &texts {
            let expected = reference(language.grammar(), input);
            assert_eq!(parser.recognise(input).is_ok(), expected, "{:?} in\n{source}", text(input));
            let leaves = parser.parse(input).map(|tree| {
                let outline = tree.outline(&language).to_string();
                outline.lines().filter_map(|line| line.split('"').nth(1)).collect::<String>()
            });
            assert_eq!(leaves.ok().as_deref(), expected.then(|| text(input)), "{source}");
            accepted += usize::from(expected);
        }
    }
    assert!(accepted > 3000, "{accepted}");
}

/// A fresh parser reads by sprints where it can, and one that builds a tree never does.
#[test]
fn recognising_agrees_with_parsing_on_longer_texts() {
    let (mut verdicts, mut rng) = ([0; 2], fastrand::Rng::with_seed(0));
    for (source, language) in random_languages(300).filter(|(source, _)| source.len() < 150) {
        let (mut generator, mut parser) = (Generator::new(&language, 0), Parser::new(&language));
        for round in 0..12 {
            let mut input = Vec::new();
            if generator.sentence(&mut input).is_err() {
                break;
            }
            input.truncate(40);
            if round % 2 == 1 {
                input.insert(rng.usize(..=input.len()), rng.u8(b'a'..=b'b'));
            }
            let expected = parser.parse(&input).map(drop);
            assert_eq!(Parser::new(&language).recognise(&input), expected, "{:?} in\n{source}", text(&input));
            verdicts[usize::from(expected.is_ok())] += 1;
        }
    }
    assert!(verdicts.iter().all(|&count| count > 200), "{verdicts:?}");
}

#[test]
fn a_rejection_says_where_and_what_was_expected() {
    let language = language("<list> ::= <item> (\"\\n\" <item>)*\n<item> ::= 'é' ('yes' | 'no' | [0-9]) ';'");
    let message = |input: &[u8]| Parser::new(&language).recognise(input).unwrap_err().to_string();
    assert_eq!(message("é1;\né?".as_bytes()), r#"2:2: expected [0-9], "no" or "yes", found "?""#);
    assert_eq!(message("éye".as_bytes()), r#"1:4: expected "s", found the end of the input"#);
    assert_eq!(message(b"\xC3\xA91;\x1b"), r#"1:4: expected "\n" or the end of the input, found "\u{1b}""#);
    assert_eq!(message(b"\xC3"), r#"1:1: expected "é", found "\xc3""#);
}

#[test]
fn a_tree_shows_rules_and_terminals() {
    let language = language("<sum> ::= <sum> '+' <n> | <n>\n<n> ::= [0-9]");
    let tree = Parser::new(&language).parse(b"1+2").unwrap();
    assert_eq!(tree.outline(&language).to_string(), "sum\n  sum\n    n\n      \"1\"\n  \"+\"\n  n\n    \"2\"\n");
}

#[test]
fn long_lists_deep_nesting_and_runs_of_spaces_take_linear_work() {
    let spaces = " ".repeat(100_000);
    let inputs = [
        format!("[{}1]", "{\"a\" : [ 1.5 ] } , ".repeat(10_000)),
        "[".repeat(100_000) + &"]".repeat(100_000),
        format!("{spaces}[{spaces}[{spaces}]{spaces},{spaces}[]]"),
    ];
    for list in LISTS {
        check(&json(list), &inputs.each_ref().map(String::as_str), &[&inputs[1][1..], "[1,]"]);
    }
}

#[test]
fn operators_that_group_either_way_take_linear_work() {
    let language =
        language("<s> ::= 'x=' <e>\n<e> ::= <e> '+' <e> | <e> '*' <e> | '-' <e> | <e> '!' | '(' <e> ')' | 'n'");
    check(&language, &[&format!("x={}n", "n+-(n*n)!*".repeat(20_000))], &["x=n+", "x=n-n"]);
}

#[test]
fn a_subtraction_compares_the_same_text() {
    let language = language("<s> ::= (<name> ' ')+\n<name> ::= [a-z]+ - <keyword>\n<keyword> ::= 'if' | 'i' <keyword>");
    check(&language, &["iff xif i "], &["a if ", "iiif "]);
}

#[test]
fn large_counts_cost_nothing_until_they_are_used() {
    check(&language("<s> ::= ('a'?){0,1000000000} 'b'{3,4000000000}"), &["aabbb", "bbbb"], &["abb"]);
}

#[test]
fn a_large_least_count_of_empty_items_costs_nothing() {
    let language = language(r#"s = "a" / "b" 5000000["x"] / "c" 3["x"]"#);
    let mut parser = Parser::new(&language);
    assert_eq!(["b", "bxx", "cxxx"].map(|input| parser.recognise(input.as_bytes())), [Ok(()), Ok(()), Ok(())]);
    check(&language, &["cx"], &["cxxxx", "ba"]);
}

#[test]
fn a_tree_of_too_many_empty_items_is_refused() {
    let language = language(r#"s = "a" (200(1000(1000"")) / "b")"#);
    let mut parser = Parser::new(&language);
    assert_eq!(parser.recognise(b"a"), Ok(()));
    assert!(parser.parse(b"a").is_err_and(|rejection| rejection.undecided));
}

/// With a thread for each way to share the text among the counts, these would run into the limit on closures.
#[test]
fn nested_counts_keep_only_the_best_ways() {
    let run = |length| "a".repeat(length);
    check(&language("<s> ::= ('a'{1,100}){1,100}"), &[&run(10_000)], &[&run(10_001)]);
    check(&language("<s> ::= (('a' | 'aa'){2,50} 'c'?){3,50}"), &[&run(6), &run(5000)], &[&run(5), &run(5001)]);
    for count in ["{1,2}", "{0,2}"] {
        let nested =
            |depth| language(&format!("<s> ::= {}'a'{}", "(".repeat(depth), format!("){count}").repeat(depth)));
        check(&nested(24), &[&run(40)], &["ab"]);
        check(&nested(6), &[&run(64)], &[&run(65)]);
    }
}

/// Each character makes a million threads, so the recogniser must stop by the third.
#[test]
fn counts_nested_a_thousand_deep_are_given_up_early() {
    let language = language(&format!("<s> ::= {}'a'{}", "(".repeat(1000), "){1,2}".repeat(1000)));
    let rejection = Parser::new(&language).recognise(&[b'a'; 50]).unwrap_err();
    assert!(rejection.undecided && rejection.column <= 3, "{rejection}");
}

#[test]
fn a_long_chain_of_subtractions_takes_linear_work() {
    let words: String = (0..20_000).map(|number| format!(" - 'k{number}'")).collect();
    let language = language(&format!("s ::= [a-z0-9]+{words}"));
    let mut parser = Parser::new(&language);
    assert_eq!(parser.recognise(b"k20000"), Ok(()));
    assert!(parser.recognise(b"k19999").is_err_and(|rejection| !rejection.undecided));
}

#[test]
fn absurdly_long_sentences_are_refused() {
    for leaf in ["'x'", "''"] {
        let rules: String = (0..100).map(|at| format!("<r{at}> ::= <r{0}> <r{0}>\n", at + 1)).collect();
        let grammar = format!("{rules}<r100> ::= {leaf}").parse().unwrap();
        assert!(matches!(Language::new(grammar), Err(Error::TooLong(_))));
    }
}

#[test]
fn the_longest_token_wins_and_then_the_first() {
    let language =
        language("grammar G; s: 'if' ID EOF; ID: [a-z]+; WS: ' '+ -> skip; NOTE: '#' ~'\\n'* ('\\n' | EOF) -> skip;");
    check(&language, &["if iffy", "if x # the end", "if#\nx"], &["ifx", "if if", "if x y", "if x?"]);
}

#[test]
fn a_non_greedy_loop_stops_at_the_first_end() {
    let language = language("grammar G; s: C X? EOF; C: '/*' .*? '*/'; X: 'x';");
    check(&language, &["/* a * / */x", "/**/"], &["/* */ */", "/*/"]);
    let nested = crate::support::language("grammar G; s: C EOF; C: '/*' (C | .)*? '*/';");
    check(&nested, &["/* /* */ */", "/* /* */"], &["/* */ */"]);
}

#[test]
fn the_lexer_gives_up_on_very_deep_comments_and_recovers() {
    let language = language("grammar G; s: 'x' EOF; C: '/*' (C | .)*? '*/' -> skip;");
    let (mut parser, nested) = (Parser::new(&language), |depth| "/* ".repeat(depth) + &"*/ ".repeat(depth - 1) + "*/x");
    assert!(parser.recognise(nested(5000).as_bytes()).is_err_and(|rejection| rejection.undecided));
    assert_eq!(parser.recognise(nested(100).as_bytes()), Ok(()));
}

/// Reading each to the end would run into the lexer's limit.
#[test]
fn comments_that_never_close_are_read_once() {
    let language = language("grammar G; s: ('/' | '*' | 'é')* EOF; C: '/*' .*? '*/' -> skip;");
    assert_eq!(Parser::new(&language).recognise("/*é".repeat(300_000).as_bytes()), Ok(()));
}

#[test]
fn modes_more_and_type_are_followed() {
    check(&crate::sentences::tags(), &["a<b c>d", "<x \"a>b\">"], &["<b", "<\"a>", "<>"]);
}
