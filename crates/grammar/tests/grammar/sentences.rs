//! Random sentences, and sentences of a given size.

use std::collections::BTreeSet;

use probity_grammar::{Error, Generator, Language, Parser, ReadOptions, Size, read};

use crate::support::{LISTS, json, language, random_languages, reference, sentences, text};

/// A split grammar with modes, `more` and `type`.
pub fn tags() -> Language {
    let folder = tempfile::tempdir().unwrap();
    let lexer = "lexer grammar L; OPEN: '<' -> pushMode(TAG); TEXT: ~'<'+;
        mode TAG; CLOSE: '>' -> popMode; NAME: [a-z]+; WS: ' ' -> skip; QUOTE: '\"' -> more, pushMode(STR);
        mode STR; END: '\"' -> type(NAME), popMode; ANY: . -> more;";
    let parser = "parser grammar P; options { tokenVocab = L; } s: (TEXT | OPEN NAME+ CLOSE)* EOF;";
    std::fs::write(folder.path().join("L.g4"), lexer).unwrap();
    std::fs::write(folder.path().join("P.g4"), parser).unwrap();
    Language::new(read(&folder.path().join("P.g4"), &ReadOptions::default()).unwrap().grammar).unwrap()
}

fn sized(language: &Language, size: Size) -> Vec<u8> {
    let mut out = Vec::new();
    assert_eq!(Generator::new(language, 1).write_sized(size, &mut out).unwrap(), out.len() as u64);
    assert_eq!(Parser::new(language).recognise(&out), Ok(()));
    out
}

fn depth(json: &[u8]) -> i32 {
    let change = |byte: &u8| i32::from(b"[{".contains(byte)) - i32::from(b"]}".contains(byte));
    json.iter().map(change).fold((0, 0), |(now, most), change| (now + change, most.max(now + change))).1
}

#[test]
fn sentences_of_random_grammars_are_in_the_language() {
    let mut checked = 0;
    for (source, language) in random_languages(200) {
        let mut generator = Generator::new(&language, 7);
        for _ in 0..8 {
            let mut sentence = Vec::new();
            if generator.sentence(&mut sentence).is_err() {
                assert!(source.contains(" - "), "{source}");
                break;
            } else if sentence.len() < 12 {
                assert!(reference(language.grammar(), &sentence), "{:?} from\n{source}", text(&sentence));
                checked += 1;
            }
        }
    }
    assert!(checked > 400, "{checked}");
}

#[test]
fn sentences_are_varied_seeded_and_valid_for_another_parser() {
    for language in LISTS.map(json) {
        let all = sentences(&language, 2000);
        assert_eq!(all, sentences(&language, 2000));
        assert_eq!(BTreeSet::from_iter(&all[..200]).len(), 200);
        assert!(BTreeSet::from_iter(&all[1800..]).len() > 100);
        for sentence in all {
            assert!(serde_json::from_slice::<serde_json::Value>(&sentence).is_ok(), "{}", text(&sentence));
        }
    }
}

#[test]
fn sentences_written_many_at_a_time_are_the_same_and_valid() {
    let actions = language("<s> ::= (@weight(2) 'é' | [^a] | 'x'{2,40} | [0-9]{0,300} | '(' <s> <s> ')')?");
    for language in [json(LISTS[1]), actions, language("<s> ::= ''"), tags()] {
        let (all, mut generator, mut written) = (sentences(&language, 1500), Generator::new(&language, 1), Vec::new());
        for count in [600, 1, 0, 899] {
            generator.write_many(count, 0xFF, &mut written).unwrap();
        }
        assert_eq!(written, [all.join(&0xFF), vec![0xFF]].concat());
        let mut parser = Parser::new(&language);
        assert!(all.iter().step_by(5).all(|sentence| parser.recognise(sentence).is_ok()));
    }
}

#[test]
fn weights_set_the_odds_and_generation_still_ends() {
    let all = sentences(&language("<s> ::= @weight(9) 'a' | 'b'"), 10_000);
    assert!((850..1150).contains(&all.iter().filter(|sentence| *sentence == b"b").count()));
    let explosive = language("<e> ::= @weight(1000) '(' <e> <e> <e> ')' | 'x'");
    let mut parser = Parser::new(&explosive);
    assert!(sentences(&explosive, 5).iter().all(|sentence| parser.recognise(sentence).is_ok()));
}

#[test]
fn a_recursive_run_of_letters_is_not_damped_with_the_nesting() {
    let language = language("<e> ::= '(' <e> <e> <e> <e> ')' | '<' <w> '>'\n<w> ::= '' | [a-z] <w>");
    let all = sentences(&language, 1000).concat();
    let count = |test: fn(&u8) -> bool| all.iter().filter(|byte| test(byte)).count();
    assert!(count(u8::is_ascii_lowercase) > 3 * count(|&byte| byte == b'<'));
}

#[test]
fn every_count_and_character_comes_up() {
    let all = sentences(&language("<s> ::= 'x'{9,12} [0-9]"), 3000);
    assert_eq!(BTreeSet::from_iter(&all[1000..]).len(), 40);
}

#[test]
fn a_name_never_comes_out_as_a_keyword_and_spaces_only_where_needed() {
    let language = language("grammar G; s: 'a' ID '=' ID EOF; ID: [ab] [ab]?; WS: ' '+ -> skip;");
    for sentence in sentences(&language, 100) {
        let (left, right) = text(&sentence).split_once('=').unwrap();
        let name = left.strip_prefix("a ").unwrap();
        assert!(name != "a" && right != "a" && !name.contains(' ') && !right.contains(' '), "{}", text(&sentence));
    }
}

#[test]
fn tokens_are_spelled_for_their_mode() {
    let language = tags();
    let (all, mut parser) = (sentences(&language, 200), Parser::new(&language));
    assert!(all.iter().all(|sentence| parser.recognise(sentence).is_ok()));
    assert!(sized(&language, Size::new(300_000)).len() >= 300_000);
}

#[test]
fn nothing_follows_the_end_and_frequent_dead_ends_do_not_stop_a_long_sentence() {
    let language =
        language("grammar G; s: (f (TAB f)* (NL | EOF))+; f: TEXT | 'q'; TAB: '\\t'; NL: '\\n'; TEXT: [a-z\\t]+;");
    let mut parser = Parser::new(&language);
    assert!(sentences(&language, 100).iter().all(|sentence| parser.recognise(sentence).is_ok()));
    assert!(sized(&language, Size::new(100_000)).len() > 95_000);
}

#[test]
fn what_the_lexer_rules_out_is_avoided_or_an_error() {
    let shadowed = language("grammar G; s: (A | B) EOF; A: 'x'; B: 'x';");
    assert!(sentences(&shadowed, 5).iter().all(|sentence| sentence == b"x"));
    for rules in ["s: B EOF; A: 'x'; B: 'x';", "s: N N EOF; N: [0-9]+;"] {
        let outcome = Generator::new(&language(&format!("grammar G; {rules}")), 0).sentence(&mut Vec::new());
        assert!(matches!(outcome, Err(Error::Stuck(_))), "{rules}");
    }
}

#[test]
fn a_size_is_met_by_structure_within_the_depth() {
    for language in LISTS.map(json) {
        for bytes in [1000, 1_000_000] {
            let document = sized(&language, Size::new(bytes));
            assert!(bytes.abs_diff(document.len() as u64) <= bytes / 20, "{} for {bytes}", document.len());
            assert!(document.split(|byte| b",[{".contains(byte)).all(|run| run.len() < 500));
            assert!((2..=64).contains(&depth(&document)));
        }
        let flat = sized(&language, Size { bytes: 100_000, depth: 4 });
        assert!(depth(&flat) <= 4 && flat.len() > 95_000, "{} deep, {} bytes", depth(&flat), flat.len());
    }
}

#[test]
fn a_size_that_the_language_does_not_have_falls_short() {
    assert_eq!(sized(&language("<s> ::= 'a' | 'bc'"), Size::new(1 << 40)), b"bc");
    assert_eq!(sized(&language("<s> ::= (''*)* 'x'"), Size::new(1000)), b"x");
    assert!(sized(&language("<e> ::= '(' <e> '+' <e> ')' | 'f(' <e> ')' | 'x'"), Size::new(1_000_000)).len() > 950_000);
    let brackets = language("<s> ::= '[' <s> ']' | ''");
    assert!(sized(&brackets, Size::new(100_000)).len() <= 128);
    assert!(sized(&brackets, Size { bytes: 100_000, depth: u32::MAX }).len() > 95_000);
}

#[test]
fn a_long_sentence_is_written_as_it_is_made() {
    struct Largest(usize);
    impl std::io::Write for Largest {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0 = self.0.max(bytes.len());
            Ok(bytes.len())
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    for language in [json(LISTS[2]), tags(), language(crate::computed::ELEMENTS)] {
        let mut largest = Largest(0);
        assert!(Generator::new(&language, 1).write_sized(Size::new(1_000_000), &mut largest).unwrap() > 950_000);
        assert!(largest.0 < 100_000, "{}", largest.0);
    }
    sized(&language(crate::computed::ELEMENTS), Size::new(200_000));
}

#[test]
fn a_deep_grammar_needs_no_deep_stack() {
    let rules: String = (0..20_000).map(|at| format!("<r{at}> ::= '(' <r{}> ')'\n", at + 1)).collect();
    let language = language(&format!("{rules}<r20000> ::= 'x'"));
    let sentence = &sentences(&language, 1)[0];
    assert_eq!(sentence.len(), 40_001);
    assert!(Parser::new(&language).parse(sentence).is_ok());
}

#[test]
fn a_subtraction_that_excludes_long_texts_gives_a_shorter_one() {
    assert_eq!(sized(&language("s ::= 'a'* - ('a' 'a'+)"), Size::new(100_000)), b"a");
    assert!((500..=1000).contains(&sized(&language("s ::= 'a'* - 'a'{1001,}"), Size::new(100_000)).len()));
    assert!(sized(&language("s ::= [a-z]+ - 'if'"), Size::new(100_000)).len() > 97_000);
}

#[test]
fn a_choice_may_have_more_alternatives_than_its_table_has_slots_left() {
    let language = language(&format!("<s> ::= {}(<w> {})\n<w> ::= [a-z]*", "'p'? ".repeat(5), "| 'Q' ".repeat(8)));
    let (sentences, mut parser) = (sentences(&language, 200), Parser::new(&language));
    assert!(sentences.iter().all(|sentence| parser.recognise(sentence).is_ok()));
    assert!(sentences.iter().any(|sentence| sentence.ends_with(b"Q")));
}
