//! Syntax-based testing from the grammars that people have.

mod count;
mod diagnostic;
mod lint;
pub mod model;
mod read;

pub use count::{Counts, Derivations};
pub use diagnostic::{Diagnostic, Excerpt, Severity};
pub use model::Grammar;
pub use read::{Brackets, Loaded, Notation, ReadOptions, Spaces, read, read_str};
