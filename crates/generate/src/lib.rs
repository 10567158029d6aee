//! The supervisor and workers behind probity gen.
