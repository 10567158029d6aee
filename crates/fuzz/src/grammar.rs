//! A grammar in any notation is read and examined, and what is made from it must be in its language.

use probity_grammar::model::Alphabet;
use probity_grammar::{
    Brackets, Criterion, Generator, Language, Loaded, Mutator, Notation, Parser, ReadOptions, Spaces, cover, read_str,
};

use crate::scratch;

/// Longer sentences are not recognised, as an ambiguous grammar takes cubic time.
const LONGEST: usize = 200;

pub fn read(notation: Notation, data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let Some(loaded) = examine(&text, &options(notation, data.len())) else { return };
    let Ok(language) = Language::new(loaded.grammar) else { return };
    let (mut generator, mut parser) = (Generator::new(&language, 0), Parser::new(&language));
    for _ in 0..3 {
        let mut sentence = Vec::new();
        if generator.sentence(&mut sentence).is_err() || sentence.len() > LONGEST {
            return;
        }
        if let Err(rejection) = parser.parse(&sentence) {
            assert!(rejection.undecided, "\"{}\" was made, but {rejection}", sentence.escape_ascii());
        }
    }
    if text.len() <= LONGEST {
        let criteria = [Criterion::Terminal, Criterion::Production, Criterion::Derivation { limit: 20 }];
        let _ = cover(&language, criteria[data.len() % criteria.len()], 0);
        let _ = Mutator::new(&language, 0).mutant(&mut Vec::new());
    }
}

/// Some lengths override something that is otherwise told from the text, and some leave the notation to be told.
fn options(notation: Notation, length: usize) -> ReadOptions {
    let mut options = ReadOptions { notation: Some(notation), ..ReadOptions::default() };
    match length % 20 {
        0..4 => options.notation = None,
        choice @ 4..6 => options.brackets = Some([Brackets::Text, Brackets::Operators][choice % 2]),
        choice @ 6..8 => options.spaces = Some([Spaces::Keep, Spaces::Drop][choice % 2]),
        choice @ 8..10 => options.alphabet = Some([Alphabet::Bytes, Alphabet::Unicode][choice % 2]),
        _ => {}
    }
    options
}

/// The grammar, if it can be used. Every message about it is written out.
fn examine(text: &str, options: &ReadOptions) -> Option<Loaded> {
    let loaded = read_str(scratch().join("grammar"), text, options).map_err(|fault| fault.to_string()).ok()?;
    loaded.lint().iter().for_each(|found| drop(found.to_string()));
    loaded.check().ok()?;
    drop(loaded.grammar.count().derivations.to_string());
    Some(loaded)
}
