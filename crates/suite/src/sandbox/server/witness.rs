//! Sees whether a run tries to act on anything outside its scratch folder.
//!
//! The sandbox refuses such calls without a word, and lets a program write to a private /tmp. A test that is to run
//! with no sandbox must do neither. So the run is traced, and each call is judged before the kernel sees it.

use std::ffi::{OsStr, c_long};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Component, Path, PathBuf};

use libc::*;
use probity_base::show_path;

use super::namespaces::DEVICES;
use super::tracing::{Tracer, ask, trace};
use super::{filter, processes, referee};

/// The kernel's own limit on links in one path.
const MOST_LINKS: usize = 40;

/// Refused by the filter, but harmless where they work. For `clone3`, `clone` is judged in its place.
const ALSO_HARMLESS: [c_long; 4] = [SYS_clone3, SYS_fallocate, SYS_sync, SYS_syncfs];
const TERMINAL_QUESTIONS: [u32; 4] = [TCGETS as u32, TCGETS2 as u32, TIOCGWINSZ as u32, TIOCGPGRP as u32];

pub struct Witness {
    scratch: PathBuf,
}

/// A file that a call changes: a folder's descriptor, the address of a path (0 for the descriptor's own file), and
/// whether a link at the end is followed.
type Place = (u64, u64, bool);

impl Tracer for Witness {
    fn begin(&self, pid: i32) -> io::Result<()> {
        trace(PTRACE_SYSCALL, pid, 0, 0)
    }

    fn resume(&self, pid: i32, status: i32) -> Option<String> {
        let signal = match WSTOPSIG(status) {
            stop if stop == SIGTRAP | 0x80 => match self.judge_call(pid) {
                None => 0,
                trespass => return trespass,
            },
            // A new thread's first stop, and the events that were asked for.
            SIGSTOP => 0,
            _ if status >> 16 != 0 => 0,
            signal => signal,
        };
        // It fails only if the thread has been killed.
        let _ = trace(PTRACE_SYSCALL, pid, 0, signal as u64);
        None
    }
}

impl Witness {
    pub fn new(scratch: &Path) -> Self {
        Self { scratch: scratch.to_owned() }
    }

    #[expect(non_upper_case_globals, reason = "libc names the calls so")]
    fn judge_call(&self, pid: i32) -> Option<String> {
        // SAFETY: the request answers with this structure, which is all integers.
        let info: ptrace_syscall_info = unsafe { ask(PTRACE_GET_SYSCALL_INFO, pid) }.ok()?;
        if info.op != PTRACE_SYSCALL_INFO_ENTRY {
            return None;
        }
        // SAFETY: at an entry, this is the member that the kernel filled.
        let (number, args @ [a, b, c, ..]) = unsafe { (info.u.entry.nr as c_long, info.u.entry.args) };
        let refused = || format!("made system call {number}, which the sandbox refuses");
        let only_if = |is_harmless: bool| (!is_harmless).then(refused);
        let is_device = |mode: u64| [S_IFCHR, S_IFBLK].contains(&(mode as u32 & S_IFMT));
        match number {
            _ if info.arch != filter::AUDIT_ARCH_X86_64 => Some("made a 32-bit system call".into()),
            SYS_open => self.judge_opening(pid, (AT_FDCWD as u64, a, true), b),
            SYS_openat => self.judge_opening(pid, (a, b, true), c),
            // A program that asks first is told no here, and may be told yes with no sandbox.
            SYS_access if b as c_int & W_OK != 0 => {
                self.judge_opening(pid, (AT_FDCWD as u64, a, true), O_WRONLY as u64)
            }
            SYS_faccessat | SYS_faccessat2 if c as c_int & W_OK != 0 => {
                self.judge_opening(pid, (a, b, true), O_WRONLY as u64)
            }
            SYS_mknod | SYS_mknodat if is_device(if number == SYS_mknod { b } else { c }) => {
                Some("tried to make a device".into())
            }
            SYS_socket => Some("tried to open a socket".into()),
            SYS_socketpair => only_if([SOCK_STREAM, SOCK_SEQPACKET].contains(&(b as c_int & 0xf))),
            SYS_fcntl => only_if(!filter::HARMFUL_FCNTLS.contains(&(b as u32))),
            SYS_clone => only_if(a as c_int & (filter::NEW_NAMESPACES | CLONE_UNTRACED) == 0),
            SYS_setpriority => only_if((a as c_int, b as c_int) == (0, 0)),
            SYS_ioctl if [filter::HARMLESS_IOCTLS, TERMINAL_QUESTIONS].as_flattened().contains(&(b as u32)) => None,
            _ if filter::ACT_ON_A_PROCESS.contains(&number) => {
                // With no sandbox, the caller's group holds whatever started it.
                let is_own = if a as i32 == 0 { number != SYS_kill } else { processes::is_descendant(a as i32) };
                (!is_own).then(|| "tried to act on another process".into())
            }
            _ => match changed_by(number, args)[..] {
                [] => only_if(filter::HARMLESS.contains(&number) || ALSO_HARMLESS.contains(&number)),
                ref places => places.iter().find_map(|&place| self.outside(pid, place)).map(|path| changing(&path)),
            },
        }
    }

    fn judge_opening(&self, pid: i32, place: Place, flags: u64) -> Option<String> {
        let flags = flags as c_int;
        let path = self.outside(pid, place).filter(|path| !DEVICES.iter().any(|device| path == Path::new(device)))?;
        if flags & O_TMPFILE == O_TMPFILE {
            // A file with no name leaves nothing behind.
            None
        } else if flags & (O_ACCMODE | O_CREAT | O_TRUNC) != 0 {
            Some(changing(&path))
        } else {
            // Merely opening a device or a FIFO can act on it.
            let kind = path.metadata().ok()?.file_type();
            let is_special = kind.is_char_device() || kind.is_block_device() || kind.is_fifo();
            is_special.then(|| format!("tried to open {}", show_path(&path)))
        }
    }

    /// Where a path leads, unless that is the scratch folder or one of the run's own streams.
    fn outside(&self, pid: i32, (fd, address, follows): Place) -> Option<PathBuf> {
        let process = PathBuf::from(format!("/proc/{pid}"));
        let Ok(memory) = File::open(process.join("mem")) else { return Some("a file that cannot be told".into()) };
        // A path that cannot be read fails the call.
        let name = if address == 0 { Vec::new() } else { referee::read_path(&memory, address).ok()? };
        let path = referee::starting_point(&process, fd).join(OsStr::from_bytes(&name));
        let last = name.rsplit(|&byte| byte == b'/').next();
        let path = resolve(&path, &process, follows || matches!(last, Some(b"" | b".")))?;
        // To remove or rename the scratch folder is to change the one above.
        let is_inside = path.starts_with(&self.scratch) && (follows || last == Some(b".") || path != self.scratch);
        (!is_inside).then_some(path)
    }
}

fn changing(path: &Path) -> String {
    format!("tried to change {}", show_path(path))
}

/// The path with its links followed as `process` would follow them. It need not exist. `None` if it leads to no
/// folder's entry: to a pipe, a file in memory, a closed descriptor or a loop of links.
fn resolve(path: &Path, process: &Path, follows_last: bool) -> Option<PathBuf> {
    let parts = |path: &Path| Vec::from_iter(path.components().rev().map(|part| PathBuf::from(part.as_os_str())));
    let (mut resolved, mut rest, mut links) = (PathBuf::new(), parts(path), 0);
    while let Some(part) = rest.pop() {
        if part.components().eq([Component::ParentDir]) {
            resolved.pop();
            continue;
        }
        resolved.push(part);
        if resolved == Path::new("/proc/self") || resolved == Path::new("/proc/thread-self") {
            resolved = process.to_owned();
        } else if follows_last || !rest.is_empty() {
            let is_descriptor = resolved.parent() == Some(&process.join("fd"));
            let target = match fs::read_link(&resolved) {
                Err(_) if is_descriptor => return None,
                Err(_) => continue,
                Ok(target) => target,
            };
            links += 1;
            let is_nameless = target.is_relative() || target.as_os_str().as_bytes().starts_with(b"/memfd:");
            if links > MOST_LINKS || (is_descriptor && is_nameless) {
                return None;
            }
            resolved.pop();
            rest.extend(parts(&target));
        }
    }
    Some(resolved)
}

/// The files that a call other than `open` changes.
#[expect(non_upper_case_globals, reason = "libc names the calls so")]
fn changed_by(number: c_long, [a, b, c, d, e, _]: [u64; 6]) -> Vec<Place> {
    let here = AT_FDCWD as u64;
    let unless_flagged = |flags: u64| flags & AT_SYMLINK_NOFOLLOW as u64 == 0;
    match number {
        SYS_creat | SYS_truncate | SYS_chmod | SYS_chown | SYS_utime | SYS_utimes | SYS_setxattr | SYS_removexattr => {
            vec![(here, a, true)]
        }
        SYS_mkdir | SYS_rmdir | SYS_unlink | SYS_mknod | SYS_lchown | SYS_lsetxattr | SYS_lremovexattr => {
            vec![(here, a, false)]
        }
        SYS_fchmod | SYS_fchown | SYS_fsetxattr | SYS_fremovexattr | SYS_ioctl => vec![(a, 0, true)],
        SYS_mkdirat | SYS_unlinkat | SYS_mknodat => vec![(a, b, false)],
        SYS_fchmodat | SYS_futimesat => vec![(a, b, true)],
        SYS_fchmodat2 | SYS_utimensat => vec![(a, b, unless_flagged(d))],
        SYS_fchownat => vec![(a, b, unless_flagged(e))],
        SYS_symlink => vec![(here, b, false)],
        SYS_symlinkat => vec![(b, c, false)],
        SYS_rename | SYS_link => vec![(here, a, false), (here, b, false)],
        SYS_renameat | SYS_renameat2 => vec![(a, b, false), (c, d, false)],
        SYS_linkat => vec![(a, b, e & AT_SYMLINK_FOLLOW as u64 != 0), (c, d, false)],
        _ => Vec::new(),
    }
}
