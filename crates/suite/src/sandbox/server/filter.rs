//! The seccomp filter: which system calls a program may make. A call that is not listed fails with `ENOSYS`.
//!
//! So there is no `ptrace`, mount, keyring, `io_uring`, BPF, System V IPC or message queue, no 32-bit call, and
//! nothing that a later kernel adds.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;

use libc::*;

use super::sys::{KEY, check, random};
use crate::Backend;
use crate::sandbox::protocol::{Purpose, Setup};

/// Calls that act only on the caller, or on files under the rules of the mounts or of Landlock.
#[rustfmt::skip]
pub const HARMLESS: &[c_long] = &[
    // Files.
    SYS_read, SYS_write, SYS_close, SYS_close_range, SYS_creat, SYS_stat, SYS_fstat, SYS_lstat, SYS_newfstatat,
    SYS_statx, SYS_statfs, SYS_fstatfs, SYS_lseek, SYS_pread64, SYS_pwrite64, SYS_readv, SYS_writev, SYS_preadv,
    SYS_pwritev, SYS_preadv2, SYS_pwritev2, SYS_access, SYS_faccessat, SYS_faccessat2, SYS_pipe, SYS_pipe2, SYS_dup,
    SYS_dup2, SYS_dup3, SYS_sendfile, SYS_splice, SYS_tee, SYS_vmsplice, SYS_copy_file_range, SYS_flock, SYS_fsync,
    SYS_fdatasync, SYS_sync_file_range, SYS_ftruncate, SYS_fadvise64, SYS_readahead, SYS_getdents, SYS_getdents64,
    SYS_getcwd, SYS_chdir, SYS_fchdir, SYS_rename, SYS_renameat, SYS_renameat2, SYS_mkdir, SYS_mkdirat, SYS_rmdir,
    SYS_link, SYS_linkat, SYS_unlink, SYS_unlinkat, SYS_symlink, SYS_symlinkat, SYS_readlink, SYS_readlinkat,
    SYS_mknod, SYS_mknodat, SYS_umask, SYS_getxattr, SYS_lgetxattr, SYS_fgetxattr, SYS_listxattr, SYS_llistxattr,
    SYS_flistxattr, SYS_memfd_create,
    // Memory.
    SYS_mmap, SYS_mprotect, SYS_munmap, SYS_brk, SYS_mremap, SYS_msync, SYS_mincore, SYS_madvise, SYS_mlock,
    SYS_mlock2, SYS_munlock, SYS_mlockall, SYS_munlockall, SYS_mbind, SYS_get_mempolicy, SYS_set_mempolicy,
    SYS_membarrier, SYS_pkey_alloc, SYS_pkey_free, SYS_pkey_mprotect,
    // Waiting and time.
    SYS_poll, SYS_ppoll, SYS_select, SYS_pselect6, SYS_epoll_create, SYS_epoll_create1, SYS_epoll_ctl,
    SYS_epoll_wait, SYS_epoll_pwait, SYS_epoll_pwait2, SYS_eventfd, SYS_eventfd2, SYS_inotify_init,
    SYS_inotify_init1, SYS_inotify_add_watch, SYS_inotify_rm_watch, SYS_futex, SYS_futex_waitv, SYS_pause,
    SYS_nanosleep, SYS_clock_nanosleep, SYS_alarm, SYS_getitimer, SYS_setitimer, SYS_timer_create,
    SYS_timer_settime, SYS_timer_gettime, SYS_timer_getoverrun, SYS_timer_delete, SYS_timerfd_create,
    SYS_timerfd_settime, SYS_timerfd_gettime, SYS_time, SYS_times, SYS_gettimeofday, SYS_clock_gettime,
    SYS_clock_getres,
    // Receiving signals.
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigpending, SYS_rt_sigtimedwait,
    SYS_rt_sigsuspend, SYS_sigaltstack, SYS_signalfd, SYS_signalfd4, SYS_restart_syscall,
    // The ends of a socket pair.
    SYS_sendto, SYS_recvfrom, SYS_sendmsg, SYS_recvmsg, SYS_sendmmsg, SYS_recvmmsg, SYS_shutdown, SYS_getsockname,
    SYS_getpeername, SYS_getsockopt, SYS_setsockopt,
    // Processes.
    SYS_fork, SYS_vfork, SYS_execve, SYS_execveat, SYS_exit, SYS_exit_group, SYS_wait4, SYS_waitid, SYS_getpid,
    SYS_getppid, SYS_gettid, SYS_getpgrp, SYS_getpgid, SYS_setpgid, SYS_getsid, SYS_setsid, SYS_set_tid_address,
    SYS_set_robust_list, SYS_rseq, SYS_arch_prctl, SYS_prctl, SYS_personality, SYS_getrlimit, SYS_setrlimit,
    SYS_getrusage, SYS_getpriority, SYS_ioprio_get, SYS_sched_yield, SYS_sched_getaffinity, SYS_sched_getparam,
    SYS_sched_getscheduler, SYS_sched_getattr, SYS_sched_get_priority_max, SYS_sched_get_priority_min,
    SYS_sched_rr_get_interval, SYS_getcpu, SYS_uname, SYS_sysinfo, SYS_getrandom, SYS_seccomp,
    SYS_landlock_create_ruleset, SYS_landlock_add_rule, SYS_landlock_restrict_self,
    // Identity, which cannot grow without capabilities.
    SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_getresuid, SYS_getresgid, SYS_getgroups, SYS_setuid,
    SYS_setgid, SYS_setreuid, SYS_setregid, SYS_setresuid, SYS_setresgid, SYS_setfsuid, SYS_setfsgid,
    SYS_setgroups, SYS_capget, SYS_capset,
];

/// Changes to a file that Landlock does not see.
#[rustfmt::skip]
const CHANGE_A_FILE: &[c_long] = &[
    SYS_chmod, SYS_fchmod, SYS_fchmodat, SYS_chown, SYS_fchown, SYS_lchown, SYS_fchownat, SYS_utime, SYS_utimes,
    SYS_futimesat, SYS_utimensat, SYS_truncate,
];

/// Calls that act on the process in their first argument, where 0 is the caller or its group.
#[rustfmt::skip]
pub const ACT_ON_A_PROCESS: &[c_long] = &[
    SYS_kill, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo, SYS_prlimit64,
    SYS_sched_setaffinity, SYS_sched_setparam, SYS_sched_setscheduler, SYS_sched_setattr,
];

/// Calls with a fixed answer, the one that programs best cope with.
#[rustfmt::skip]
const ANSWERED: &[(&[c_long], c_int)] = &[
    (&[SYS_socket, SYS_connect, SYS_bind, SYS_listen, SYS_accept, SYS_accept4], EACCES),
    (&[SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr], EOPNOTSUPP),
    // It can take up disk space past the limit on a file's size.
    (&[SYS_fallocate], EOPNOTSUPP),
    (&[SYS_chroot, SYS_mount, SYS_umount2, SYS_unshare, SYS_setns, SYS_sethostname, SYS_setdomainname,
       SYS_settimeofday, SYS_clock_settime, SYS_ioprio_set, SYS_reboot], EPERM),
    (&[SYS_sync, SYS_syncfs], 0),
];

pub const HARMLESS_IOCTLS: [u32; 4] = [FIONREAD as u32, FIONBIO as u32, FIOCLEX as u32, FIONCLEX as u32];

/// `F_SETOWN`, `F_SETOWN_EX`, `F_SETLEASE` and `F_SET_RW_HINT`: they signal others, or outlast the run.
pub const HARMFUL_FCNTLS: [u32; 4] = [8, 15, 1024, 1036];

pub const NEW_NAMESPACES: c_int =
    CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP;

pub const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;

type Code = Vec<sock_filter>;

/// Puts this process and its children under the filter. For Landlock, returns the referee's end of it.
pub fn install(setup: &Setup) -> io::Result<Option<OwnedFd>> {
    let key = random()?;
    KEY.store(key, Relaxed);
    let mut code = program(setup, key);
    let program = sock_fprog { len: code.len() as u16, filter: code.as_mut_ptr() };
    let listen = if has_referee(setup) { SECCOMP_FILTER_FLAG_NEW_LISTENER } else { 0 };
    rustix::thread::set_no_new_privs(true)?;
    // SAFETY: `program` describes `code`, which outlives the call.
    let listener = check(unsafe {
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, listen | SECCOMP_FILTER_FLAG_SPEC_ALLOW, &raw const program)
    })?;
    // SAFETY: with that flag the call returns a new descriptor.
    Ok((listen != 0).then(|| unsafe { OwnedFd::from_raw_fd(listener as c_int) }))
}

fn has_referee(setup: &Setup) -> bool {
    setup.backend == Backend::Landlock && setup.purpose != Purpose::Debugging
}

fn program(setup: &Setup, key: u64) -> Code {
    let allow = || answer(SECCOMP_RET_ALLOW);
    let unless_keyed = |others: Code| {
        let high_half = [load(argument(4) + 4), when((key >> 32) as u32, allow())].concat();
        [load(argument(4)), when(key as u32, high_half), others].concat()
    };
    let ask = || unless_keyed(answer(SECCOMP_RET_USER_NOTIF));
    let only_on_itself = || choose(0, !0, &[0, std::process::id()], allow(), fail(EPERM));
    let (change_a_file, act_on_a_process) = match setup.backend {
        Backend::Landlock if has_referee(setup) => (ask(), choose(0, !0, &[0], allow(), ask())),
        Backend::Landlock => (unless_keyed(fail(EPERM)), only_on_itself()),
        Backend::Namespaces if setup.purpose == Purpose::Debugging => (allow(), only_on_itself()),
        // The only process in sight that is not the program's is the server.
        Backend::Namespaces => (allow(), choose(0, !0, &[1], fail(EPERM), allow())),
    };
    // Landlock checks the right to write only if the access mode asks for it, but O_TRUNC acts in any mode.
    let open = |flags, otherwise| {
        let truncating = [O_TRUNC as u32, (O_TRUNC | 3) as u32];
        choose(flags, (O_TRUNC | 3) as u32, &truncating, fail(EACCES), otherwise)
    };
    let nameless = if has_referee(setup) { ask() } else { allow() };
    let nameless = choose(2, O_TMPFILE as u32, &[O_TMPFILE as u32], nameless, allow());
    // A datagram socket can send to any address, even as one of a pair.
    let connected = choose(1, 0xf, &[SOCK_STREAM as u32, SOCK_SEQPACKET as u32], allow(), fail(EACCES));
    let own_priority = choose(1, !0, &[0], allow(), fail(EPERM));
    let mut rules = vec![
        (SYS_openat, open(2, nameless)),
        (SYS_open, open(1, allow())),
        (SYS_fcntl, choose(1, !0, &HARMFUL_FCNTLS, fail(EPERM), allow())),
        (SYS_ioctl, choose(1, !0, &HARMLESS_IOCTLS, allow(), unless_keyed(fail(ENOTTY)))),
        (SYS_clone, choose(0, NEW_NAMESPACES as u32, &[0], allow(), fail(EPERM))),
        (SYS_socketpair, choose(0, !0, &[AF_UNIX as u32], connected, fail(EACCES))),
        (SYS_setpriority, choose(0, !0, &[0], own_priority, fail(EPERM))),
        (SYS_ptrace, unless_keyed(fail(EPERM))),
    ];
    let mut add = |calls: &[c_long], code: Code| rules.extend(calls.iter().map(|&call| (call, code.clone())));
    add(ACT_ON_A_PROCESS, act_on_a_process);
    add(CHANGE_A_FILE, change_a_file);
    add(HARMLESS, allow());
    ANSWERED.iter().for_each(|&(calls, errno)| add(calls, fail(errno)));

    let mut code = load(std::mem::offset_of!(seccomp_data, arch));
    code.push(instruction(BPF_JMP | BPF_JEQ, AUDIT_ARCH_X86_64, 1, 0));
    code.extend(fail(ENOSYS));
    code.extend(load(std::mem::offset_of!(seccomp_data, nr)));
    code.extend(rules.into_iter().flat_map(|(call, code)| when(call as u32, code)));
    code.extend(fail(ENOSYS));
    code
}

fn instruction(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: code as u16, jt, jf, k }
}

/// The offset of an argument's low half.
fn argument(index: usize) -> usize {
    std::mem::offset_of!(seccomp_data, args) + 8 * index
}

fn load(offset: usize) -> Code {
    vec![instruction(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0)]
}

fn answer(action: u32) -> Code {
    vec![instruction(BPF_RET, action, 0, 0)]
}

fn fail(errno: c_int) -> Code {
    answer(SECCOMP_RET_ERRNO | errno as u32)
}

/// Runs `then` if the loaded word is `value`, and skips it otherwise.
fn when(value: u32, then: Code) -> Code {
    let skip = then.len().try_into().expect("a rule is a few instructions");
    [vec![instruction(BPF_JMP | BPF_JEQ, value, 0, skip)], then].concat()
}

/// Runs `then` if the masked argument is one of `values`, and `otherwise` if not. Both must end in an answer.
fn choose(index: usize, mask: u32, values: &[u32], then: Code, otherwise: Code) -> Code {
    let mut code = load(argument(index));
    code.push(instruction(BPF_ALU | BPF_AND, mask, 0, 0));
    code.extend(values.iter().flat_map(|&value| when(value, then.clone())));
    code.extend(otherwise);
    code
}
