//! The Landlock rules of a run.
//!
//! They use only what the first kernels with Landlock had. The filter and the referee do the rest on every
//! kernel, so that what is tested on a new one is what runs on an old one.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use landlock::{ABI, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, path_beneath_rules};

use super::namespaces::DEVICES;

/// Rules that allow changes only below `writable`, and reading anything but devices.
pub fn rules<'a>(writable: impl Iterator<Item = &'a Path>) -> io::Result<OwnedFd> {
    // Merely opening a device can act on it, and reading a terminal takes the user's keys.
    let top_level = std::fs::read_dir("/")?.flatten().map(|entry| entry.path());
    // A run with a fault starts our own executable, which may lie in a temporary folder that has been covered.
    let also = ["/dev/shm".into(), "/proc/self/exe".into()];
    let readable = top_level.filter(|path| path != Path::new("/dev")).chain(also);
    let all = AccessFs::from_write(ABI::V2) | AccessFs::ReadFile;
    let rules = Ruleset::default()
        .handle_access(all)
        .and_then(Ruleset::create)
        .and_then(|rules| rules.add_rules(path_beneath_rules(readable, AccessFs::ReadFile)))
        .and_then(|rules| rules.add_rules(path_beneath_rules(DEVICES, AccessFs::ReadFile | AccessFs::WriteFile)))
        .and_then(|rules| rules.add_rules(path_beneath_rules(writable, all)))
        .map_err(io::Error::other)?;
    Option::from(rules).ok_or_else(|| io::Error::other("this kernel lacks it, or has it switched off"))
}
