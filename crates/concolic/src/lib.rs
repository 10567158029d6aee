//! Symbolic execution along a concrete run.
