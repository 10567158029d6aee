//! Judges the calls that Landlock ignores and a filter cannot decide: changes to a file's attributes or length,
//! and signals. It also stands in for /tmp when a program wants a file with no name there.
//!
//! A path lives in memory that the program can change after we have looked. So the referee opens the file,
//! checks where that very file is, and makes the change itself.

use std::ffi::{CString, OsStr, c_long};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use libc::*;
use rustix::fs::{Mode, OFlags};

use super::{filter, processes, sys};

pub struct Referee {
    listener: OwnedFd,
    scratch: PathBuf,
}

/// How a call names its file.
struct Place {
    /// A folder, or the file itself if there is no path.
    fd: u64,
    /// The address of a path, or 0.
    path: u64,
    /// `AT_` flags.
    flags: u64,
}

enum Change {
    Mode(u64),
    Owner(u64, u64),
    Length(u64),
    Times([i64; 4]),
}

impl AsFd for Referee {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

impl Referee {
    pub fn new(listener: OwnedFd, scratch: &Path) -> Self {
        Self { listener, scratch: scratch.to_owned() }
    }

    /// Answers one waiting call. If its maker has died meanwhile, there is nothing to do.
    pub fn answer(&self) {
        let listener = self.listener.as_raw_fd() as u64;
        // SAFETY: the structure is all integers, and the kernel wants it zeroed.
        let mut call: seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: this request fills a `seccomp_notif`.
        if unsafe { sys::keyed(SYS_ioctl, [listener, SECCOMP_IOCTL_NOTIF_RECV, &raw mut call as u64, 0]) }.is_err() {
            return;
        }
        let (number, args) = (c_long::from(call.data.nr), call.data.args);
        let mut response = seccomp_notif_resp { id: call.id, val: 0, error: 0, flags: 0 };
        if filter::ACT_ON_A_PROCESS.contains(&number) {
            // The pid is in a register, so it cannot change. A negative one is the group that its process leads.
            if processes::is_descendant((args[0] as i32).saturating_abs()) {
                response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
            } else {
                response.error = -ESRCH;
            }
        } else if number == SYS_openat {
            match self.lend_nameless_file(&call) {
                Ok(fd) => response.val = fd,
                // Landlock judges the call, as it does any other.
                Err(_) => response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            }
        } else if let Err(error) = self.change_file(call.pid, number, args) {
            response.error = -error.raw_os_error().unwrap_or(EFAULT);
        }
        // SAFETY: this request reads a `seccomp_notif_resp`.
        let _ = unsafe { sys::keyed(SYS_ioctl, [listener, SECCOMP_IOCTL_NOTIF_SEND, &raw mut response as u64, 0]) };
    }

    /// Serves `tmpfile`, which opens /tmp with `O_TMPFILE`, from the scratch folder. Returns the caller's descriptor.
    fn lend_nameless_file(&self, call: &seccomp_notif) -> io::Result<i64> {
        let [_, path, flags, mode, ..] = call.data.args;
        let mut name = [0; 5];
        File::open(format!("/proc/{}/mem", call.pid))?.read_exact_at(&mut name, path)?;
        if name != *b"/tmp\0" {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let (flags, mode) = (flags as c_int, mode & 0o777);
        let own_flags = flags & (O_ACCMODE | O_APPEND) | O_TMPFILE | O_EXCL | O_CLOEXEC;
        let folder = CString::new(self.scratch.as_os_str().as_bytes())?;
        // SAFETY: the path ends in NUL, and the call returns a new descriptor.
        let file = unsafe {
            let fd = sys::keyed(SYS_openat, [AT_FDCWD as u64, folder.as_ptr() as u64, own_flags as u64, mode])?;
            OwnedFd::from_raw_fd(fd as c_int)
        };
        let (srcfd, newfd_flags) = (file.as_raw_fd() as u32, (flags & O_CLOEXEC) as u32);
        let gift = seccomp_notif_addfd { id: call.id, flags: 0, srcfd, newfd: 0, newfd_flags };
        let listener = self.listener.as_raw_fd() as u64;
        // SAFETY: this request reads a `seccomp_notif_addfd`.
        unsafe { sys::keyed(SYS_ioctl, [listener, SECCOMP_IOCTL_NOTIF_ADDFD, &raw const gift as u64, 0]) }
    }

    fn change_file(&self, pid: u32, number: c_long, args: [u64; 6]) -> io::Result<()> {
        let memory = File::open(format!("/proc/{pid}/mem"))?;
        let (place, change) = decode(&memory, number, args)?;
        let file = open(&memory, pid, &place)?;
        let link = format!("/proc/self/fd/{}", file.as_raw_fd());
        let found = fs::read_link(&link)?;
        let is_own_pipe = place.path == 0 && found.as_os_str().as_bytes().starts_with(b"pipe:");
        if !found.starts_with(&self.scratch) && !is_own_pipe {
            return Err(io::Error::from_raw_os_error(EROFS));
        }
        let link = CString::new(link)?;
        // SAFETY: both calls take a path that ends in NUL, and integers.
        let on_link = |number, a, b| unsafe { sys::keyed(number, [link.as_ptr() as u64, a, b, 0]) }.map(drop);
        match change {
            Change::Mode(mode) => sys::chmod(link.as_c_str(), mode),
            Change::Owner(user, group) => on_link(SYS_chown, user, group),
            Change::Length(length) => on_link(SYS_truncate, length, 0),
            Change::Times(times) => sys::set_times(AT_FDCWD, Some(&link), &times),
        }
    }
}

#[expect(non_upper_case_globals, reason = "libc names the calls so")]
fn decode(memory: &File, number: c_long, [a, b, c, d, e, _]: [u64; 6]) -> io::Result<(Place, Change)> {
    let at = |fd, path, flags| Place { fd, path, flags };
    let path = || at(AT_FDCWD as u64, a, 0);
    // Two times, each of whole seconds and, if it has a unit, a fraction.
    let times = |address: u64, unit: Option<i64>| {
        if address == 0 {
            return Ok(Change::Times([0, UTIME_NOW, 0, UTIME_NOW]));
        }
        let mut bytes = [0; 32];
        memory.read_exact_at(&mut bytes[..if unit.is_some() { 32 } else { 16 }], address)?;
        let word = |index: usize| i64::from_ne_bytes(std::array::from_fn(|byte| bytes[8 * index + byte]));
        io::Result::Ok(Change::Times(match unit {
            Some(unit) => [word(0), word(1).saturating_mul(unit), word(2), word(3).saturating_mul(unit)],
            None => [word(0), 0, word(1), 0],
        }))
    };
    Ok(match number {
        SYS_chmod => (path(), Change::Mode(b)),
        SYS_fchmod => (at(a, 0, 0), Change::Mode(b)),
        SYS_fchmodat => (at(a, b, 0), Change::Mode(c)),
        SYS_chown => (path(), Change::Owner(b, c)),
        SYS_lchown => (at(AT_FDCWD as u64, a, AT_SYMLINK_NOFOLLOW as u64), Change::Owner(b, c)),
        SYS_fchown => (at(a, 0, 0), Change::Owner(b, c)),
        SYS_fchownat => (at(a, b, e), Change::Owner(c, d)),
        SYS_truncate => (path(), Change::Length(b)),
        SYS_utime => (path(), times(b, None)?),
        SYS_utimes => (path(), times(b, Some(1000))?),
        SYS_futimesat => (at(a, b, 0), times(c, Some(1000))?),
        SYS_utimensat => (at(a, b, d), times(c, Some(1))?),
        _ => return Err(io::Error::from_raw_os_error(ENOSYS)),
    })
}

/// Finds the file that a process means, without opening it for any access.
fn open(memory: &File, pid: u32, place: &Place) -> io::Result<OwnedFd> {
    let name = if place.path == 0 { Vec::new() } else { read_path(memory, place.path)? };
    if place.path != 0 && name.is_empty() && place.flags & AT_EMPTY_PATH as u64 == 0 {
        return Err(io::Error::from_raw_os_error(ENOENT));
    }
    let process = PathBuf::from(format!("/proc/{pid}"));
    let mut path = starting_point(&process, place.fd);
    let mut flags = OFlags::PATH | OFlags::CLOEXEC;
    if !name.is_empty() {
        let name = Path::new(OsStr::from_bytes(&name));
        // glibc changes a file without following links by way of /proc/self/fd.
        path = name.strip_prefix("/proc/self").map_or_else(|_| path.join(name), |rest| process.join(rest));
        flags.set(OFlags::NOFOLLOW, place.flags & AT_SYMLINK_NOFOLLOW as u64 != 0);
    }
    Ok(rustix::fs::open(path, flags, Mode::empty())?)
}

/// The path at an address in a process's memory.
pub fn read_path(memory: &File, address: u64) -> io::Result<Vec<u8>> {
    let mut buffer = [0; PATH_MAX as usize];
    let read = memory.read_at(&mut buffer, address)?;
    let end = memchr::memchr(0, &buffer[..read]).ok_or(io::Error::from_raw_os_error(ENAMETOOLONG))?;
    Ok(buffer[..end].to_vec())
}

/// The link, in a process's folder of /proc, from which a call with this descriptor follows a relative path.
pub fn starting_point(process: &Path, fd: u64) -> PathBuf {
    process.join(if fd as i32 == AT_FDCWD { "cwd".into() } else { format!("fd/{}", fd as i32) })
}
