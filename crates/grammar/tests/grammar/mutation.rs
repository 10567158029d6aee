//! Rule mutants, shrinking and the variation of trees.

use std::collections::BTreeSet;

use probity_grammar::{Breeder, Mutator, Operator, Parser, mutants, shrink};

use crate::support::{LISTS, json, language, random_languages, reference, text};

#[test]
fn every_operator_is_applied() {
    let language = language("<s> ::= <x> 'y'{2,3} [b-d]\n<x> ::= 'x' | 'w' <z>\n<z> ::= 'z'");
    let all = mutants(&language, 0).unwrap();
    let of = |operator| Vec::from_iter(all.iter().filter(|mutant| mutant.operator == operator));
    for (operator, start) in [(Operator::TooFew, "xy"), (Operator::TooMany, "xyyyy")] {
        let mutant = of(operator)[0];
        assert_eq!((&text(&mutant.text)[..mutant.text.len() - 1], mutant.valid, &mutant.rule[..]), (start, false, "s"));
    }
    assert_eq!(of(Operator::BelowRange)[0].text, b"xyya");
    assert_eq!(of(Operator::AboveRange)[0].text, b"xyye");
    assert_eq!(BTreeSet::from_iter(all.iter().map(|mutant| mutant.operator)).len(), 10);
    assert_eq!(BTreeSet::from_iter(all.iter().map(|mutant| &mutant.text)).len(), all.len());
}

#[test]
fn mutants_of_random_grammars_are_sorted_as_the_reference_would() {
    let mut verdicts = [0; 2];
    for (source, language) in random_languages(60).filter(|(source, _)| source.len() < 200) {
        for mutant in mutants(&language, 0).into_iter().flatten().filter(|mutant| mutant.text.len() < 10) {
            assert_eq!(mutant.valid, reference(language.grammar(), &mutant.text), "{mutant:?} of\n{source}");
            verdicts[usize::from(mutant.valid)] += 1;
        }
    }
    assert!(verdicts.iter().all(|&count| count > 50), "{verdicts:?}");
}

#[test]
fn a_range_for_utf16_has_no_upper_edge() {
    let all = mutants(&language("s = %x100-FFFF\n"), 0).unwrap();
    assert!(all.iter().any(|mutant| mutant.operator == Operator::BelowRange));
    assert!(all.iter().all(|mutant| mutant.operator != Operator::AboveRange));
}

#[test]
fn ranges_inside_tokens_are_mutated() {
    let all = mutants(&language("grammar G; s: 'n' '=' N EOF; N: '#' [1-8]; WS: ' ' -> skip;"), 0).unwrap();
    let mutant = all.iter().find(|mutant| mutant.operator == Operator::AboveRange).unwrap();
    assert!(mutant.text.ends_with(b"#9") && !mutant.valid && mutant.rule == "N");
}

#[test]
fn shrinking_stays_in_the_language_and_keeps_the_cause() {
    for language in LISTS.map(json) {
        let input = br#"{"a": [1, true, {"bug": [null, -2.5]}, "x"], "b" : [[3], 4]}"#;
        let small = shrink(&language, input, |candidate| {
            assert!(serde_json::from_slice::<serde_json::Value>(candidate).is_ok());
            text(candidate).contains("null")
        });
        assert_eq!(text(&small), "null");
    }
}

#[test]
fn a_shrunk_invalid_mutant_stays_invalid() {
    let language = json(LISTS[0]);
    let (mut parser, mut shorter) = (Parser::new(&language), 0);
    for mutant in mutants(&language, 0).unwrap().iter().filter(|mutant| !mutant.valid).step_by(8) {
        let small = mutant.shrink(&language, |_| true);
        assert!(parser.recognise(&small).is_err() && small.len() <= mutant.text.len());
        shorter += usize::from(small.len() < mutant.text.len());
    }
    assert!(shorter > 0);
}

#[test]
fn random_mutants_are_often_invalid() {
    let language = json(LISTS[0]);
    let (mut mutator, mut parser) = (Mutator::new(&language, 0), Parser::new(&language));
    let is_invalid = |_: &u32| {
        let mut mutant = Vec::new();
        mutator.mutant(&mut mutant).unwrap();
        parser.recognise(&mutant).is_err()
    };
    assert!((0..200).filter(is_invalid).count() > 60);
}

#[test]
fn varied_trees_are_mostly_sentences_and_take_up_given_words() {
    let calls = language(
        "grammar G; s: e+ EOF; e: ID | ID '(' e* ')' | STR; ID: [a-z]+; STR: '\"' [a-z]* '\"'; WS: ' ' -> skip;",
    );
    for language in [json(LISTS[1]), calls, language(crate::computed::ELEMENTS)] {
        let (mut breeder, mut parser) = (Breeder::new(&language, 0), Parser::new(&language));
        let (mut valid, mut worded, mut words) = (0, 0, |_: &[u8]| Some(b"magic".to_vec()));
        for _ in 0..500 {
            let (mut tree, mut sentence) = (breeder.fresh(&mut words).unwrap(), Vec::new());
            breeder.adopt(&tree);
            (0..3).for_each(|_| breeder.vary(&mut tree, &mut words));
            breeder.render(&tree, &mut sentence);
            valid += usize::from(parser.recognise(&sentence).is_ok());
            worded += usize::from(text(&sentence).contains("magic"));
        }
        assert!((400..500).contains(&valid) && worded > 20, "{valid} valid, {worded} with the word");
    }
}
