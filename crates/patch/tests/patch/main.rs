//! Probes against the processor's own single-stepping, and against native runs.

mod attaching;
mod exactness;
mod following;
mod random;
mod rewriting;
mod workshop;
