//! Bit-vector expressions and a chain of solvers.
