//! The Landlock rules of a run.
//!
//! They use only what the first kernels with Landlock had. The filter and the referee do the rest on every
//! kernel, so that what is tested on a new one is what runs on an old one.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use landlock::{ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope, path_beneath_rules};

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

/// Keeps this thread, and all that it starts, from writing files, using TCP and signalling other processes, as far as
/// this kernel's Landlock can. It is for a process that holds the program's code, which may go astray.
pub fn forbid_changes() -> io::Result<()> {
    Ruleset::default()
        .handle_access(AccessFs::from_write(ABI::V3))
        .and_then(|rules| rules.handle_access(AccessNet::from_all(ABI::V4)))
        .and_then(|rules| rules.scope(Scope::from_all(ABI::V6)))
        .and_then(Ruleset::create)
        .and_then(|rules| rules.restrict_self())
        .map(drop)
        .map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_thread_that_forbids_changes_can_still_read() {
        let folder = tempfile::tempdir().unwrap();
        let (old, new) = (folder.path().join("old"), folder.path().join("new"));
        fs::write(&old, "precious").unwrap();
        let has_landlock = rules([].into_iter()).is_ok();
        let confined = move || {
            forbid_changes().unwrap();
            assert_eq!(fs::read(&old).unwrap(), b"precious");
            [fs::write(&old, ""), fs::write(&new, ""), fs::remove_file(&old)].map(|result| result.is_err())
        };
        assert_eq!(std::thread::spawn(confined).join().unwrap(), [has_landlock; 3]);
    }
}
