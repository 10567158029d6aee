use probity_binary::{Dictionary, Takes};

use crate::support::{Build, graph, installed};

#[test]
fn strings_and_options_are_found_in_a_stripped_program() {
    for compiler in installed(&["gcc -O0", "gcc -O2", "gcc -O2 -fno-pie -no-pie", "gcc -O2 -static", "clang -O2"]) {
        let binary = Build::new(compiler, "words.c", "-s -lm").open("p");
        let dictionary = Dictionary::build(&binary, &graph(&binary));
        for word in ["needle", "while", "if", "+", "jan", "march"] {
            assert!(dictionary.strings.contains(&word.into()), "{compiler}: {word}");
        }
        assert!(compiler.contains("static") || dictionary.strings.len() < 20, "{compiler}: {dictionary:?}");
        let options = Vec::from_iter(dictionary.options.iter().map(|option| (&*option.name, option.takes)));
        let long = [("--colour", Takes::OptionalValue), ("--lines", Takes::Value), ("--quiet", Takes::Nothing)];
        let short = [("-n", Takes::Value), ("-v", Takes::Nothing), ("-w", Takes::OptionalValue)];
        assert_eq!(options, [long, short].concat(), "{compiler}");
    }
}
