//! Confinement by namespaces: the machine's files are read-only, and its processes and network out of sight.

use std::ffi::{CString, OsStr};
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use memchr::memmem;
use probity_model::SCRATCH_FOLDER;
use rustix::mount::{MountFlags, UnmountFlags, mount, mount_bind, mount_bind_recursive, unmount};
use rustix::process::{Signal, getegid, geteuid, set_parent_process_death_signal};

use super::scratch::{MAX_NEW_FILES, Scratch, TemporaryFolder};
use super::sys::{self, Doing, check};
use crate::sandbox::protocol::{Purpose, Setup};

/// The harmless devices, which alone can be opened.
pub const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

const TEMPORARY_FOLDERS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// The program's user and group, so that it behaves alike whoever runs probity.
const ID: u32 = 1000;

const INERT: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

/// Moves into new namespaces. Only their first process returns; when it ends, the kernel kills all the others.
pub fn enter(setup: &Setup) -> io::Result<Scratch> {
    // A debugger must stay the program's parent, and know it by its pid.
    let hides_processes = setup.purpose != Purpose::Debugging;
    unshare(hides_processes)?;
    let read_only = libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV;
    change_mounts("/", read_only, 0).doing("making the file system read-only")?;
    for device in DEVICES.into_iter().filter(|device| Path::new(device).exists()) {
        mount_bind(device, device).doing(device)?;
        change_mounts(device, 0, libc::MOUNT_ATTR_NODEV).doing(device)?;
    }
    if hides_processes {
        mount("proc", "/proc", "proc", INERT | MountFlags::NOEXEC | MountFlags::RDONLY, None)
            .doing("mounting /proc")?;
    }

    let program = Path::new(OsStr::from_bytes(&setup.program));
    let real_program = program.canonicalize().doing("finding the program")?;
    let libraries = setup.env.iter().filter(|entry| entry.starts_with(b"LD_")).map(Vec::as_slice);
    let needed: Vec<_> = libraries.chain([&setup.program[..], real_program.as_os_str().as_bytes()]).collect();
    let mentioned: Vec<_> =
        setup.fixed_args.iter().chain(&setup.env).map(Vec::as_slice).chain(needed.clone()).collect();

    // The scratch folder gives way to a program that lives under its name.
    let is_taken = Path::new(SCRATCH_FOLDER).exists() && mentions(&needed, Path::new(SCRATCH_FOLDER));
    let scratch = PathBuf::from(match setup.purpose {
        // Where there is no sandbox, any name that a test can know is outside.
        Purpose::Witnessing => format!("{SCRATCH_FOLDER}-{:016x}", sys::random()?),
        _ if is_taken => format!("{SCRATCH_FOLDER}.scratch"),
        _ => SCRATCH_FOLDER.to_owned(),
    });

    let mut folders: Vec<_> = TEMPORARY_FOLDERS.iter().filter_map(|path| fs::canonicalize(path).ok()).collect();
    folders.sort();
    folders.dedup();
    for folder in &folders {
        cover(folder, setup, |path| mentions(&mentioned, path)).doing(&folder.to_string_lossy())?;
    }
    // Whatever has that name on the machine has been carried over.
    let _ = unmount(&scratch, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
    let _ = fs::remove_file(&scratch);
    fs::create_dir_all(&scratch).doing("making the scratch folder")?;
    mount_memory(&scratch, setup)?;
    let temporary = folders.into_iter().map(TemporaryFolder::new).collect::<io::Result<_>>()?;
    Ok(Scratch::in_namespace(scratch, temporary))
}

fn unshare(hides_processes: bool) -> io::Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    let processes = if hides_processes { libc::CLONE_NEWPID } else { 0 };
    let kinds = libc::CLONE_NEWUSER | libc::CLONE_NEWNS | processes | libc::CLONE_NEWNET | libc::CLONE_NEWIPC;
    // SAFETY: the call takes no pointers, and leaves the table of descriptors alone.
    check(unsafe { libc::unshare(kinds) }).doing("unshare")?;
    fs::write("/proc/self/setgroups", "deny").doing("setgroups")?;
    fs::write("/proc/self/uid_map", format!("{ID} {user} 1")).doing("uid_map")?;
    fs::write("/proc/self/gid_map", format!("{ID} {group} 1")).doing("gid_map")?;
    if !hides_processes {
        return Ok(());
    }
    // SAFETY: this process has one thread.
    if check(unsafe { libc::fork() }).doing("fork")? != 0 {
        // SAFETY: a null status is allowed. No signal can interrupt the wait, as all are blocked.
        unsafe { libc::wait(std::ptr::null_mut()) };
        sys::exit(0);
    }
    Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
}

/// Sets and clears attributes of a mount and all below it, and cuts them off from the machine's later mounts.
fn change_mounts(path: &str, attr_set: u64, attr_clr: u64) -> io::Result<()> {
    let change = libc::mount_attr { attr_set, attr_clr, propagation: libc::MS_PRIVATE, userns_fd: 0 };
    let (path, size) = (CString::new(path)?, size_of_val(&change));
    // SAFETY: the path ends in NUL, and the size is that of the structure.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            libc::AT_FDCWD,
            path.as_ptr(),
            libc::AT_RECURSIVE,
            &raw const change,
            size,
        )
    };
    check(result).map(drop)
}

fn mount_memory(path: &Path, setup: &Setup) -> io::Result<()> {
    // The watcher enforces the limits. These only bound what can happen between two of its looks.
    let fixtures: u64 = setup.fixtures.iter().map(|(_, bytes)| bytes.len() as u64 + 4096).sum();
    let size = setup.limits.output.min(1 << 40) + fixtures + (1 << 30);
    let options = CString::new(format!("size={size},nr_inodes={}", 100 * MAX_NEW_FILES + setup.fixtures.len()))?;
    mount("tmpfs", path, "tmpfs", INERT, options.as_c_str()).doing("mounting a tmpfs")
}

/// Whether one of the texts holds the path, whole.
fn mentions(texts: &[&[u8]], path: &Path) -> bool {
    let path = path.as_os_str().as_bytes();
    let ends_name = |next: Option<&u8>| next.is_none_or(|next| !next.is_ascii_alphanumeric() && !b"._-".contains(next));
    texts.iter().any(|text| memmem::find_iter(text, path).any(|at| ends_name(text.get(at + path.len()))))
}

/// Landlock cannot guard the FIFOs below a writable folder, but seen through an overlay they lead nowhere.
fn cut_off_fifos(folder: &Path) {
    // The layer is named from within, as the option gives `:` and `,` a meaning.
    let overlay = || mount("overlay", folder, "overlay", INERT | MountFlags::RDONLY, c"lowerdir=.:/proc");
    if std::env::set_current_dir(folder).is_err() || overlay().is_ok() {
        return;
    }
    // Mounts below a folder rule out an overlay, and this too. If the cause is another, no part of it will fare better.
    if mount_bind(folder, folder).is_ok() {
        return;
    }
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        match entry.file_type() {
            Ok(kind) if kind.is_dir() => cut_off_fifos(&entry.path()),
            Ok(kind) if kind.is_fifo() => _ = mount_bind("/dev/null", entry.path()),
            _ => {}
        }
    }
}

/// Puts a private, writable folder over a temporary one. Programs are often built there, so its folders, links,
/// libraries and wanted files show through, read-only.
fn cover(folder: &Path, setup: &Setup, is_wanted: impl Fn(&Path) -> bool) -> io::Result<()> {
    // An overlay needs a second layer, which this is.
    mount("tmpfs", "/proc", "tmpfs", INERT, None)?;
    cut_off_fifos(folder);
    unmount("/proc", UnmountFlags::DETACH)?;

    // The working directory keeps the covered folder within reach.
    std::env::set_current_dir(folder)?;
    mount_memory(folder, setup)?;
    for entry in fs::read_dir(".").into_iter().flatten().flatten() {
        let (name, Ok(kind)) = (entry.file_name(), entry.file_type()) else { continue };
        let place = folder.join(&name);
        if kind.is_symlink() {
            let Ok(target) = fs::read_link(&name) else { continue };
            std::os::unix::fs::symlink(target, place)?;
        } else {
            if kind.is_dir() {
                fs::create_dir(&place)?;
            } else if kind.is_file() && (memmem::find(name.as_bytes(), b".so").is_some() || is_wanted(&place)) {
                fs::File::create(&place)?;
            } else {
                continue;
            }
            // It may have gone meanwhile, or be another user's.
            if mount_bind_recursive(&name, &place).is_err() {
                fs::remove_dir(&place).or_else(|_| fs::remove_file(&place))?;
            }
        }
    }
    Ok(())
}
