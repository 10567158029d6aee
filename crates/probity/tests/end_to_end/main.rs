//! `probity gen` as a user runs it, on small C programs. Budgets are counted, so a slow machine changes nothing.

mod continuing;
mod defects;
mod interruptions;
mod messages;
mod project;
mod suites;
