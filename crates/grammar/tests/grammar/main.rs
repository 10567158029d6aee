//! The library as its users call it.

mod computed;
mod criteria;
mod lint;
mod mutation;
mod precedence;
mod readers;
mod recogniser;
mod sentences;
mod support;
