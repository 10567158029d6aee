//! Syntax-based testing from the grammars that people have.
//!
//! [`read()`] turns BNF, EBNF, ABNF or ANTLR 4 into a [`Grammar`], which [`Loaded::lint`] and [`Grammar::count`]
//! examine. A [`Language`] is a grammar compiled to tables. With it a [`Parser`] recognises inputs, a [`Generator`]
//! makes sentences, [`cover()`] makes a suite for a [`Criterion`], and [`mutants()`] makes near misses.
//!
//! ```
//! use probity_grammar::{Criterion, Generator, Language, Parser, cover};
//!
//! let language = Language::new(r#"<sum> ::= [0-9] | "(" <sum> "+" <sum> ")""#.parse()?)?;
//! let mut parser = Parser::new(&language);
//! assert_eq!(parser.recognise(b"(1+)").unwrap_err().column, 4);
//!
//! let mut sentence = Vec::new();
//! Generator::new(&language, 7).sentence(&mut sentence)?;
//! assert!(parser.recognise(&sentence).is_ok());
//!
//! let suite = cover(&language, Criterion::Production, 7)?;
//! assert_eq!(suite.score.met, suite.score.total);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod analysis;
mod breed;
mod count;
mod cover;
mod describe;
mod diagnostic;
mod fields;
mod generate;
mod interner;
mod language;
mod lint;
pub mod model;
mod mutate;
mod parse;
mod read;
mod shrink;
mod tree;

pub use breed::{Breeder, Words};
pub use count::{Counts, Derivations};
pub use cover::{Criterion, Measure, Missed, Score, Suite, cover};
pub use diagnostic::{Diagnostic, Excerpt, Severity};
pub use generate::{Generator, Size};
pub use language::{Error, Language};
pub use model::Grammar;
pub use mutate::{Mutant, Mutator, Operator, mutants};
pub use parse::{Parser, Rejection};
pub use read::{Brackets, Loaded, Notation, ReadOptions, Spaces, read, read_str};
pub use shrink::shrink;
pub use tree::Tree;
