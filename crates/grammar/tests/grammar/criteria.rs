//! Covering suites, and the measuring of inputs.

use std::collections::BTreeSet;

use probity_grammar::{Criterion, Language, Measure, Parser, Score, cover};

use crate::support::{LISTS, all_texts, json, language, random_languages, reference, text};

fn measure(language: &Language, criterion: Criterion, inputs: &[impl AsRef<[u8]>]) -> Score {
    let mut measure = Measure::new(language, criterion).unwrap();
    inputs.iter().for_each(|input| measure.add(input.as_ref()).unwrap());
    measure.score()
}

fn missed(score: &Score) -> Vec<&str> {
    score.missed.iter().map(|missed| &missed.what[..]).collect()
}

#[test]
fn suites_are_small_valid_and_measure_as_complete() {
    let language = json(LISTS[0]);
    for (criterion, most) in [(Criterion::Terminal, 6), (Criterion::Production, 6), (Criterion::KPath(3), 30)] {
        let suite = cover(&language, criterion, 1).unwrap();
        assert!(suite.sentences.len() <= most, "{criterion:?}: {}", suite.sentences.len());
        assert!(suite.sentences.iter().all(|sentence| serde_json::from_slice::<serde_json::Value>(sentence).is_ok()));
        assert_eq!(missed(&suite.score), [""; 0]);
        assert_eq!(measure(&language, criterion, &suite.sentences), suite.score);
    }
}

#[test]
fn measuring_lists_what_is_missed() {
    let language = language("<s> ::= <sign>? <d>+\n<sign> ::= '+' | '-'\n<d> ::= [0-9]");
    assert_eq!(missed(&measure(&language, Criterion::Terminal, &["+1"])), ["\"-\""]);
    let score = measure(&language, Criterion::Production, &["+1"]);
    assert_eq!(missed(&score), ["s without <sign>?", "s with more than 1 in <d>+", "sign as \"-\""]);
    assert_eq!((score.met, score.total), (5, 8));
    assert_eq!(missed(&measure(&language, Criterion::KPath(3), &["+1"])), ["s > sign > \"-\""]);
    assert!(Measure::new(&language, Criterion::Terminal).unwrap().add(b"x").is_err());
}

#[test]
fn pairwise_has_every_pair_in_few_sentences() {
    let suite = cover(&language("<s> ::= <v> <v> <v> <v>\n<v> ::= 'a' | 'b' | 'c'"), Criterion::Pairwise, 1).unwrap();
    assert!(suite.sentences.len() <= 13, "{}", suite.sentences.len());
    for (first, second) in [(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3)] {
        assert_eq!(BTreeSet::from_iter(suite.sentences.iter().map(|row| (row[first], row[second]))).len(), 9);
    }
}

#[test]
fn derivation_coverage_is_every_sentence_up_to_its_bound() {
    let finite = cover(&language("<s> ::= [a-z] [0-9]?"), Criterion::Derivation { limit: 1000 }, 0).unwrap();
    assert_eq!((finite.sentences.len(), finite.score.bound), (286, None));
    let (texts, mut listed) = (all_texts(5), 0);
    for (source, language) in random_languages(60) {
        // A language in which a subtraction leaves nothing gives an error, and must then have no short sentence.
        let sentences =
            cover(&language, Criterion::Derivation { limit: 63 }, 0).map_or(Vec::new(), |suite| suite.sentences);
        let expected = BTreeSet::from_iter(texts.iter().filter(|text| reference(language.grammar(), text)));
        assert_eq!(BTreeSet::from_iter(sentences.iter().filter(|text| text.len() <= 5)), expected, "{source}");
        listed += expected.len();
    }
    assert!(listed > 300, "{listed}");
    let bounded = cover(&language("<s> ::= ('a' | 'b')+"), Criterion::Derivation { limit: 20 }, 0).unwrap();
    assert_eq!(bounded.sentences.len(), 14);
    assert!(bounded.score.bound.unwrap().contains("up to 3 characters"));
}

#[test]
fn requirements_that_cannot_be_met_are_named() {
    let language = language("grammar G; s: (A | B | N N) EOF; A: 'x'; B: 'x'; N: [0-9]+;");
    let suite = cover(&language, Criterion::Production, 0).unwrap();
    assert_eq!(suite.sentences, [b"x"]);
    assert_eq!(missed(&suite.score), ["s as B", "s as N N"]);
    assert!(suite.score.missed.iter().all(|missed| missed.why.is_some()));
}

#[test]
fn suites_of_random_grammars_are_valid_and_miss_only_what_has_a_reason() {
    for (source, language) in random_languages(100).filter(|(source, _)| source.len() < 300) {
        let (suite, mut parser) = (cover(&language, Criterion::Production, 3).unwrap(), Parser::new(&language));
        for sentence in &suite.sentences {
            assert!(parser.recognise(sentence).is_ok(), "{:?} from\n{source}", text(sentence));
        }
        assert!(suite.score.missed.iter().all(|missed| missed.why.is_some()), "{source}");
        assert!(measure(&language, Criterion::Production, &suite.sentences).met >= suite.score.met, "{source}");
    }
}

#[test]
fn a_subtraction_that_leaves_few_sentences_or_none_is_told_as_that() {
    let list =
        |grammar| cover(&language(grammar), Criterion::Derivation { limit: 100 }, 0).map_err(|error| error.to_string());
    assert_eq!(list("s ::= ('a' 'b') - 'ab'").unwrap_err(), "rule `s` has no sentence");
    let few = list("s ::= 'a'* - ('a' 'a'+)").unwrap();
    assert!(few.sentences.len() == 2 && few.score.bound.unwrap().starts_with("There may be more"));
}

#[test]
fn a_short_input_counts_for_all_its_derivations() {
    let twins = language(&format!("<s> ::= {}", ["'x'"; 40].join(" | ")));
    let suite = cover(&twins, Criterion::Production, 0).unwrap();
    assert_eq!((suite.sentences.len(), suite.score.met), (1, 40));
    assert_eq!(measure(&twins, Criterion::Production, &suite.sentences), suite.score);

    // Each way is in some derivation of "aaa", but only two pairs are.
    let halves = language("<s> ::= <l> <r>\n<l> ::= 'a' | 'aa' | 'aaa'\n<r> ::= 'a' | 'aa'");
    let score = measure(&halves, Criterion::Pairwise, &["aaa"]);
    assert_eq!((score.met, score.total), (1 + 4 + 2, 1 + 5 + 6));
    let counted = language("<s> ::= <w>{2,3} 'b'?\n<w> ::= 'a' | 'a' | 'aa' | 'aaa'");
    assert_eq!(
        missed(&measure(&counted, Criterion::Production, &["aa"])),
        ["s with more than 2 in <w>{2,3}", "s with 'b'?", "w as \"aa\"", "w as \"aaa\""]
    );
    assert_eq!(missed(&measure(&counted, Criterion::KPath(2), &["aaa"])), ["s > \"b\"", "w > \"aaa\""]);
}

#[test]
fn each_alternative_of_a_wide_choice_gets_one_sentence() {
    let words = Vec::from_iter((0..3000).map(|number| format!("'k{number}' <end>"))).join(" | ");
    let language = language(&format!("<s> ::= {words}\n<end> ::= ';'"));
    for criterion in [Criterion::Terminal, Criterion::Production, Criterion::KPath(2)] {
        let suite = cover(&language, criterion, 0).unwrap();
        assert_eq!((suite.sentences.len(), suite.score.met), (3000, suite.score.total));
    }
}

#[test]
fn a_score_says_so_if_derivations_that_were_not_counted_could_raise_it() {
    let twins = language(&format!("<s> ::= ({}) 'y'*", ["'x'"; 40].join(" | ")));
    let long = format!("x{}", "y".repeat(200));
    let score = measure(&twins, Criterion::Production, &[&long]);
    assert!(score.met < 40 && score.bound.unwrap().starts_with("For 1 long input, only some derivations"));
    assert_eq!(measure(&twins, Criterion::Production, &["xy"]).bound, None);
    assert_eq!(measure(&twins, Criterion::Production, &[&long, "x"]).bound, None);
}
