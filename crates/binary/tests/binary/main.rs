//! Tests on compiled programs, judged by native runs, gcov and the compiler's symbols.

mod cfg;
mod coverage;
mod damage;
mod dictionary;
mod program;
mod scope;
mod stacks;
mod support;
mod tracer;
