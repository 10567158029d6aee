//! Syntax-based testing from the grammars that people have.

pub mod model;

pub use model::Grammar;
