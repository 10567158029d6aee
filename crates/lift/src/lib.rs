//! x86-64 to a small IR, and its evaluator.
