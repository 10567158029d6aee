//! `probity gen` as a user runs it, on small C programs. Budgets are counted, so a slow machine changes nothing.

mod comparing;
mod continuing;
mod coverage;
mod defects;
mod early_heap;
mod exporting;
mod faults;
mod frontier;
mod grammars;
mod guided;
mod habits;
mod heap;
mod interruptions;
mod libraries;
mod manual;
mod measuring;
mod merging;
mod messages;
mod mishaps;
mod odd_paths;
mod portable;
mod project;
mod reports;
mod shaking;
mod source_probes;
mod suites;
