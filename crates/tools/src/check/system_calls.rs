//! The memory that system calls read and write.

// The libc crate names system calls `SYS_read` and so on.
#![allow(non_upper_case_globals)]

use libc::*;
use probity_engine::tool::Guest;

use super::strings::text_size;
use super::{Action, HeapCheck};

/// How far the memory at an argument reaches. Arguments go by their index.
#[derive(Clone, Copy)]
enum Extent {
    Path,
    Fixed(usize),
    /// As many items of this size as an argument says.
    Items(usize, usize),
    /// The same for `iovec`s, and what they point to.
    Vectors(usize),
    /// A `msghdr`, and its vectors.
    Message,
}

use Extent::*;

/// An argument, and whether the kernel writes there.
type Parameter = (usize, Extent, bool);

const READS: bool = false;
const WRITES: bool = true;
const STAT: Extent = Fixed(size_of::<stat>());
const TIME: Extent = Fixed(size_of::<timespec>());
const PATH: Parameter = (0, Path, READS);
const PATH_AT: Parameter = (1, Path, READS);
const FILLED: Parameter = (1, Items(2, 1), WRITES);
const SENT: Parameter = (1, Items(2, 1), READS);

macro_rules! calls {
    ($number:expr; $($($name:ident)|+ => $parameters:expr,)*) => {
        match $number {
            $($($name => {
                const PARAMETERS: &[Parameter] = &$parameters;
                Some((&stringify!($name)["SYS_".len()..], PARAMETERS))
            })+)*
            _ => None,
        }
    };
}

fn describe(number: i64) -> Option<(&'static str, &'static [Parameter])> {
    calls! { number;
        SYS_read | SYS_pread64 | SYS_recvfrom | SYS_getdents | SYS_getdents64 | SYS_flistxattr => [FILLED],
        SYS_write | SYS_pwrite64 | SYS_sendto | SYS_bind | SYS_connect => [SENT],
        SYS_readv | SYS_preadv | SYS_preadv2 => [(1, Vectors(2), WRITES)],
        SYS_writev | SYS_pwritev | SYS_pwritev2 => [(1, Vectors(2), READS)],
        SYS_recvmsg => [(1, Message, WRITES)],
        SYS_sendmsg => [(1, Message, READS)],
        SYS_getcwd | SYS_getrandom => [(0, Items(1, 1), WRITES)],
        SYS_open | SYS_creat | SYS_access | SYS_chdir | SYS_mkdir | SYS_rmdir | SYS_unlink => [PATH],
        SYS_chmod | SYS_chown | SYS_lchown | SYS_truncate | SYS_execve | SYS_memfd_create => [PATH],
        SYS_openat | SYS_faccessat | SYS_faccessat2 | SYS_mkdirat | SYS_mknodat | SYS_unlinkat => [PATH_AT],
        SYS_fchmodat | SYS_fchownat | SYS_utimensat | SYS_execveat | SYS_inotify_add_watch => [PATH_AT],
        SYS_rename | SYS_link | SYS_symlink => [PATH, PATH_AT],
        SYS_renameat | SYS_renameat2 | SYS_linkat => [PATH_AT, (3, Path, READS)],
        SYS_symlinkat => [PATH, (2, Path, READS)],
        SYS_readlink | SYS_listxattr | SYS_llistxattr => [PATH, FILLED],
        SYS_readlinkat => [PATH_AT, (2, Items(3, 1), WRITES)],
        SYS_getxattr | SYS_lgetxattr => [PATH, PATH_AT, (2, Items(3, 1), WRITES)],
        SYS_stat | SYS_lstat => [PATH, (1, STAT, WRITES)],
        SYS_fstat => [(1, STAT, WRITES)],
        SYS_newfstatat => [PATH_AT, (2, STAT, WRITES)],
        SYS_statx => [PATH_AT, (4, Fixed(256), WRITES)],
        SYS_statfs => [PATH, (1, Fixed(size_of::<statfs>()), WRITES)],
        SYS_pipe | SYS_pipe2 => [(0, Fixed(8), WRITES)],
        SYS_socketpair => [(3, Fixed(8), WRITES)],
        SYS_setsockopt => [(3, Items(4, 1), READS)],
        SYS_poll | SYS_ppoll => [(0, Items(1, size_of::<pollfd>()), WRITES)],
        SYS_epoll_wait | SYS_epoll_pwait => [(1, Items(2, size_of::<epoll_event>()), WRITES)],
        SYS_epoll_ctl => [(3, Fixed(size_of::<epoll_event>()), READS)],
        SYS_wait4 => [(1, Fixed(4), WRITES), (3, Fixed(size_of::<rusage>()), WRITES)],
        SYS_getrusage => [(1, Fixed(size_of::<rusage>()), WRITES)],
        SYS_getgroups => [(1, Items(0, 4), WRITES)],
        SYS_uname => [(0, Fixed(size_of::<utsname>()), WRITES)],
        SYS_nanosleep => [(0, TIME, READS), (1, TIME, WRITES)],
        SYS_clock_nanosleep => [(2, TIME, READS), (3, TIME, WRITES)],
    }
}

impl HeapCheck {
    /// A buffer must have all the room that the call is told of, however little the kernel then uses.
    pub(super) fn check_system_call(&mut self, guest: &dyn Guest) {
        let (number, arguments) = guest.cpu().system_call();
        let Some((name, parameters)) = describe(number) else { return };
        // The upper half of an `int` is undefined, and no call moves 4 GiB.
        let count = |index: usize| u64::from(arguments[index] as u32);
        let mut touch = |start, size, writes| self.check_range(start, size, writes, Action::Call(name.into()), guest);
        for &(index, extent, writes) in parameters {
            let start = arguments[index];
            let field = |offset: usize| guest.word(start.wrapping_add(offset as u64)).unwrap_or(0);
            let (size, vectors) = match extent {
                Path => (text_size(guest, start), None),
                Fixed(size) => (size as u64, None),
                Items(index, size) => (count(index) * size as u64, None),
                Vectors(index) => (0, Some((start, count(index)))),
                Message => {
                    let fields = (std::mem::offset_of!(msghdr, msg_iov), std::mem::offset_of!(msghdr, msg_iovlen));
                    (size_of::<msghdr>() as u64, Some((field(fields.0), field(fields.1))))
                }
            };
            touch(start, size, writes);
            if let Some((first, count)) = vectors.filter(|&(_, count)| count <= UIO_MAXIOV as u64) {
                touch(first, 16 * count, READS);
                for vector in (0..count).map(|index| first.wrapping_add(16 * index)) {
                    let [base, length] = [0, 8].map(|offset| guest.word(vector.wrapping_add(offset)).unwrap_or(0));
                    touch(base, length, writes);
                }
            }
        }
    }
}
