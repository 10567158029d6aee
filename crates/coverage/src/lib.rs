//! Coverage data and defects: the types, their file, and merging.
//!
//! The data is already symbolised, so a report needs neither the program nor the machine that it ran on.

mod data;
mod defect;
mod format;
mod store;
mod totals;

pub use data::{Branch, Coverage, DifferentBuilds, Function, Lines, ModuleCoverage, SourceLine};
pub use defect::{Defect, DefectIdentity, Frame, Place};
pub use format::FormatError;
pub use store::{FILE_NAME, StoreError};
pub use totals::{Count, Totals};
