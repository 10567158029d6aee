//! The recogniser, its trees and ANTLR's lexer.

use probity_grammar::{Error, Language, Parser};

use crate::support::{LISTS, all_texts, json, language, random_languages, reference, text};

fn check(language: &Language, accepted: &[&str], rejected: &[&str]) {
    let mut parser = Parser::new(language);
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

/// Quadratic work on these would run into the recogniser's limit.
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
fn comments_that_never_close_are_read_once() {
    let language = language("grammar G; s: ('/' | '*' | 'é')* EOF; C: '/*' .*? '*/' -> skip;");
    assert_eq!(Parser::new(&language).recognise("/*é".repeat(300_000).as_bytes()), Ok(()));
}

#[test]
fn modes_more_and_type_are_followed() {
    check(&crate::sentences::tags(), &["a<b c>d", "<x \"a>b\">"], &["<b", "<\"a>", "<>"]);
}
