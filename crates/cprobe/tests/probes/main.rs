//! Small C programs, compiled with probes and run. The judges are the same programs without probes, and gcov.

mod checks;
mod criteria;
mod language;
mod random;
mod runtime;
mod support;
