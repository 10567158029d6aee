//! Generates sentences of a grammar, has the recogniser confirm each, and prints how many bytes they hold.
//!
//!     cargo run --example round_trip -- examples/grammars/csv.bnf 1000

use probity_grammar::{Generator, Language, Parser};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [grammar, count] = &arguments[..] else { return Err("usage: round_trip GRAMMAR COUNT".into()) };
    let language = Language::new(std::fs::read_to_string(grammar)?.parse()?)?;
    let (mut generator, mut parser) = (Generator::new(&language, 0), Parser::new(&language));
    let (mut sentence, mut bytes) = (Vec::new(), 0);
    for _ in 0..count.parse::<u64>()? {
        sentence.clear();
        generator.sentence(&mut sentence)?;
        parser.recognise(&sentence).map_err(|rejection| format!("a sentence was rejected at {rejection}"))?;
        bytes += sentence.len();
    }
    println!("{bytes}");
    Ok(())
}
