//! The names in a store's folder, which the runtimes inside instrumented programs must agree on.
//!
//! ```text
//! probity-store                the format's version
//! paths/HASH                   the build that was first seen at a path
//! skipped/HASH                 a file that ran without being measured, and why
//! modules/BUILD/path           where the module was found
//! modules/BUILD/image-SIZE     a copy of it; stripping keeps the build and changes the size
//! modules/BUILD/debug          a copy of its separate debug file
//! modules/BUILD/marks          bitmaps of the code and branch outcomes that the engine saw
//! modules/BUILD/counts         hit counts
//! modules/BUILD/ID.flags       a byte for each probe of one set
//! modules/BUILD/ID.legend      what those probes stand for
//! modules/BUILD/*.plan         where they go, kept so that it is worked out once
//! ```
//!
//! Files appear whole, by renaming, or are all zeros until a shared mapping changes them. So nothing needs a lock.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The file that marks a folder as a store.
pub const VERSION_FILE: &str = "probity-store";
/// Its contents.
pub const VERSION: &str = "1\n";
/// The folder of modules.
pub const MODULES: &str = "modules";
/// The folder that ties paths to builds.
pub const PATHS: &str = "paths";
/// The file with a module's path.
pub const PATH: &str = "path";
/// The copy of its separate debug file.
pub const DEBUG: &str = "debug";
/// The extension of a set of probes' flags.
pub const FLAGS: &str = "flags";
/// The extension of its legend.
pub const LEGEND: &str = "legend";

pub(super) const SKIPPED: &str = "skipped";
pub(super) const IMAGE: &str = "image-";
pub(super) const MARKS: &str = "marks";
pub(super) const COUNTS: &str = "counts";

/// A module's folder.
pub fn module(build: &str) -> String {
    // A build id can be of any length, and a file's name cannot.
    const LONGEST: usize = 128;
    format!("{MODULES}/{}", if build.len() > LONGEST { hash(build.as_bytes()) } else { build.into() })
}

/// The name of a module's copy, inside its folder.
pub fn image(size: usize) -> String {
    format!("{IMAGE}{size}")
}

/// The file that says which build a path stands for.
pub fn claim(path: &Path) -> String {
    format!("{PATHS}/{}", hash(path.as_os_str().as_bytes()))
}

/// 64-bit FNV-1a, in hexadecimal.
pub fn hash(bytes: &[u8]) -> String {
    let step = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("{:016x}", bytes.iter().fold(0xcbf2_9ce4_8422_2325, step))
}
