//! Which files `gen` can run: programs, and fuzzing harnesses, that hold no sanitizer with shadow memory.

use std::path::Path;

use probity_binary::{Binary, Linkage, Sanitizer};
use probity_model::Target;

use crate::error::{Error, Result};

/// Says why the engine cannot run the target, or else how its program was linked.
pub fn check(target: &Target) -> Result<Linkage> {
    let linkage = linkage(&target.program);
    if !(linkage.is_library && linkage.has_harness) {
        probity_binary::check_program(&target.program)?;
    }
    if let Some(sanitizer) = linkage.sanitizer.filter(|&sanitizer| sanitizer != Sanitizer::Undefined) {
        return Err(Error::Sanitized(target.program.clone(), sanitizer));
    }
    probity_suite::launch(target)?;
    Ok(linkage)
}

/// Whether the program defines a harness.
pub fn is_in(program: &Path) -> bool {
    linkage(program).has_harness
}

fn linkage(program: &Path) -> Linkage {
    Binary::open(program).map(|binary| binary.linkage()).unwrap_or_default()
}
