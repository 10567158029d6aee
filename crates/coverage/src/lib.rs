//! Coverage data and defects: the types, merging, a suite's file, and the store that running programs add to.
//!
//! [`Coverage`] is already symbolised, and a [`Store`] keeps a copy of each module, so a report needs neither the
//! program nor the machine that it ran on.

mod data;
mod defect;
mod details;
mod error;
mod fault;
mod file;
mod filter;
mod format;
mod frontier;
mod panic;
mod paths;
pub mod source;
mod store;
mod totals;

pub use data::{Branch, Coverage, DifferentBuilds, Function, Lines, ModuleCoverage, SourceLine};
pub use defect::{Defect, DefectIdentity, Event, Frame, Place};
pub use details::{HitCounts, Unmeasured};
pub use error::StoreError;
pub use fault::{Call, Fault, Origin};
pub use file::FILE_NAME;
pub use format::FormatError;
pub use frontier::{Gap, Obstacle, Reason};
pub use panic::Panic;
pub use paths::{normalise, restore_path};
pub use store::{
    DEFAULT_STORE, ModuleFile, Observed, Recorder, STORE_VARIABLE, Skipped, Store, StoredModule, layout, legend,
};
pub use totals::{Count, Totals};
