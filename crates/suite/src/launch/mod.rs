//! What is really executed for a target. Most programs are started as they are; a fuzzing harness needs a driver, and
//! a sanitizer needs options.

mod harness;
pub(crate) mod sanitizer;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use probity_binary::Binary;
use probity_model::Target;

pub use harness::HARNESS_FILES;

use crate::Result;

/// The target as it is to be started: an ordinary program, with all that it needs in its environment.
pub fn launch(target: &Target) -> Result<Target> {
    let mut launched = Target { harness: false, ..target.clone() };
    // A script needs nothing, and starting any other file says what is wrong with it.
    let Ok(linkage) = Binary::open(&target.program).map(|binary| binary.linkage()) else { return Ok(launched) };
    if target.harness || linkage.is_library || linkage.is_only_harness() {
        harness::prepare(&mut launched, &linkage)?;
    }
    if let Some(sanitizer) = linkage.sanitizer {
        sanitizer::prepare(&mut launched, sanitizer);
    }
    Ok(launched)
}

/// Sets a variable that is a list. What the user gave it follows, after a colon.
fn put_first(target: &mut Target, name: &str, value: impl AsRef<OsStr>) {
    let mut entry = OsString::from(format!("{name}="));
    let start = entry.len();
    let given = target.env.iter().position(|given| given.as_bytes().starts_with(entry.as_bytes()));
    entry.push(value);
    if let Some(given) = given.map(|index| target.env.remove(index)) {
        entry.extend([OsStr::new(":"), OsStr::from_bytes(&given.as_bytes()[start..])]);
    }
    target.env.push(entry);
}
