//! The table of system calls. One that is not here fails with `ENOSYS`, and the user is told.

// The libc crate names system calls `SYS_read` and so on.
#![allow(non_upper_case_globals)]

use libc::*;
use probity_model::Outcome;

use super::identity::USER_ID;
use super::polling::Patience;
use super::signals::Sender;
use super::{Answer, Sealed, Stop, errno};
use crate::emulate::enter_kernel;

/// Newer than the libc crate's table.
const SYS_CACHESTAT: i64 = 451;
const CWD: u64 = AT_FDCWD as u64;

impl Sealed {
    /// Carries out the `syscall` instruction at `rip`.
    pub fn system_call(&mut self, next: u64) -> Result<(), Outcome> {
        let this = self.context.cpu.rip;
        let (number, arguments) = enter_kernel(&mut self.context.cpu, next);
        match self.dispatch(number, arguments) {
            Ok(result) => self.finish_call(result),
            Err(Stop::Errno(number)) => self.finish_call(-number as u64),
            Err(Stop::End(outcome)) => return Err(outcome),
            Err(Stop::Switched) => {}
            Err(Stop::NeedsInput) => {
                (self.context.cpu.rip, self.needs_input) = (this, true);
                return Ok(());
            }
            Err(Stop::Retry) if self.is_interrupted() && self.restarts(number) => {
                self.finish_call(number as u64);
                self.context.cpu.rip = this;
            }
            Err(Stop::Retry) if self.is_interrupted() => self.finish_call(-EINTR as u64),
            Err(Stop::Retry) => {
                self.context.cpu.rip = this;
                self.await_retry()?;
            }
        }
        self.deliver_signals()
    }

    fn dispatch(&mut self, number: i64, [a, b, c, d, e, f]: [u64; 6]) -> Answer {
        match number {
            SYS_read => self.read_file(a, &[[b, c]], None),
            SYS_pread64 => self.read_file(a, &[[b, c]], Some(d)),
            SYS_readv => self.read_file(a, &self.vectors(b, c)?, None),
            SYS_preadv | SYS_preadv2 => self.read_file(a, &self.vectors(b, c)?, (d != u64::MAX).then_some(d)),
            SYS_write => self.write_file(a, &[[b, c]], None),
            SYS_pwrite64 => self.write_file(a, &[[b, c]], Some(d)),
            SYS_writev => self.write_file(a, &self.vectors(b, c)?, None),
            SYS_pwritev | SYS_pwritev2 => self.write_file(a, &self.vectors(b, c)?, (d != u64::MAX).then_some(d)),
            SYS_sendfile => self.send_file(a, b, c, d),
            SYS_lseek => self.seek(a, b as i64, c as i32),
            SYS_ioctl => self.ioctl(a, b as u32, c),
            SYS_ftruncate => self.truncate(self.open_file(a)?.node.clone(), b),
            SYS_truncate => self.find(CWD, a, 0).and_then(|node| self.truncate(node, b)),
            SYS_fsync | SYS_fdatasync | SYS_fadvise64 | SYS_flock | SYS_readahead | SYS_syncfs => {
                self.open_file(a).map(|_| 0)
            }
            // Every caller has a plain way to do the same, which it takes on this answer.
            SYS_copy_file_range | SYS_rseq | SYS_openat2 | SYS_io_uring_setup | SYS_CACHESTAT => errno(ENOSYS),
            SYS_splice | SYS_tee | SYS_vmsplice => errno(EINVAL),
            SYS_fallocate => errno(EOPNOTSUPP),

            SYS_close => self.close(a),
            SYS_close_range => self.close_range(a as u32, b as u32, c as u32),
            SYS_dup => self.fcntl(a, F_DUPFD, 0),
            SYS_dup2 => self.duplicate_to(a, b, 0),
            SYS_dup3 => self.duplicate_to(a, b, c as i32),
            SYS_fcntl => self.fcntl(a, b as i32, c),
            SYS_pipe => self.pipe(a, 0),
            SYS_pipe2 => self.pipe(a, b as i32),
            SYS_eventfd2 => self.event_counter(a, b as i32),
            SYS_memfd_create => self.open_nameless(O_RDWR),

            SYS_poll => self.poll(a, b, Patience::milliseconds(c, 0)),
            SYS_ppoll => self.poll(a, b, self.patience(c, 1, d)?),
            SYS_select => self.select(a as i32, [b, c, d], self.patience(e, 1000, 0)?),
            SYS_pselect6 => self.select_under_mask(a as i32, [b, c, d], e, f),
            SYS_epoll_create | SYS_epoll_create1 => self.open_nameless(O_RDONLY),
            SYS_epoll_ctl => self.watch(a, b as i32, c, d),
            SYS_epoll_wait => self.await_events(a, b, c as u32, Patience::milliseconds(d, 0)),
            SYS_epoll_pwait => self.await_events(a, b, c as u32, Patience::milliseconds(d, e)),

            SYS_open => self.open(CWD, a, b as i32, c as u32),
            SYS_openat => self.open(a, b, c as i32, d as u32),
            SYS_creat => self.open(CWD, a, O_CREAT | O_WRONLY | O_TRUNC, b as u32),
            SYS_access => self.access(CWD, a, b as i32),
            SYS_faccessat | SYS_faccessat2 => self.access(a, b, c as i32),
            SYS_readlink => self.read_link(CWD, a, b, c),
            SYS_readlinkat => self.read_link(a, b, c, d),
            SYS_getcwd => self.working_folder(a, b),
            SYS_chdir => self.find(CWD, a, 0).and_then(|node| self.change_folder(&node)),
            SYS_fchdir => self.change_folder(&self.open_file(a)?.node.clone()),
            SYS_mkdir => self.make_folder(CWD, a),
            SYS_mkdirat => self.make_folder(a, b),
            SYS_unlink => self.remove(CWD, a, false),
            SYS_rmdir => self.remove(CWD, a, true),
            SYS_unlinkat => self.remove(a, b, c as i32 & AT_REMOVEDIR != 0),
            SYS_rename => self.rename([CWD, a], [CWD, b], 0),
            SYS_renameat => self.rename([a, b], [c, d], 0),
            SYS_renameat2 => self.rename([a, b], [c, d], e as u32),
            SYS_link => self.link([CWD, a], [CWD, b]),
            SYS_linkat => self.link([a, b], [c, d]),
            SYS_symlink => self.symbolic_link(a, CWD, b),
            SYS_symlinkat => self.symbolic_link(a, b, c),
            SYS_chmod => self.change_attributes(CWD, a, Some(b)),
            SYS_fchmod => self.change_attributes(a, 0, Some(b)),
            SYS_fchmodat | SYS_fchmodat2 => self.change_attributes(a, b, Some(c)),
            SYS_chown | SYS_lchown | SYS_utime | SYS_utimes => self.change_attributes(CWD, a, None),
            SYS_fchown => self.change_attributes(a, 0, None),
            SYS_fchownat | SYS_utimensat | SYS_futimesat => self.change_attributes(a, b, None),
            SYS_umask => Ok(std::mem::replace(&mut self.state.tree.umask, a as u32 & 0o777).into()),
            SYS_getxattr | SYS_lgetxattr | SYS_fgetxattr => errno(ENODATA),
            SYS_listxattr | SYS_llistxattr | SYS_flistxattr => Ok(0),
            SYS_setxattr | SYS_lsetxattr | SYS_fsetxattr | SYS_removexattr | SYS_lremovexattr | SYS_fremovexattr => {
                errno(EOPNOTSUPP)
            }

            SYS_stat => self.stat(CWD, a, b, 0),
            SYS_lstat => self.stat(CWD, a, b, AT_SYMLINK_NOFOLLOW),
            SYS_fstat => self.stat(a, 0, b, AT_EMPTY_PATH),
            SYS_newfstatat => self.stat(a, b, c, d as i32),
            SYS_statx => self.statx(a, b, c as i32, e),
            SYS_statfs => self.find(CWD, a, 0).and_then(|_| self.file_system(b)),
            SYS_fstatfs => self.find(a, 0, AT_EMPTY_PATH).and_then(|_| self.file_system(b)),
            SYS_getdents64 => self.list_folder(a, b, c as u32),

            SYS_brk => Ok(self.set_break(a)),
            SYS_mmap => self.map_memory(a, b, c as i32, d as i32, e, f),
            SYS_munmap => self.unmap_memory(a, b),
            SYS_mprotect => self.protect(a, b, c as i32),
            SYS_mremap => self.remap(a, b, c, d as i32),
            SYS_madvise => self.advise(a, b, c as i32),
            SYS_mincore => errno(ENOMEM),
            SYS_msync | SYS_mlock | SYS_munlock | SYS_mlockall | SYS_munlockall | SYS_membarrier | SYS_sync => Ok(0),

            SYS_clock_gettime => self.clock_time(a as i32, b, 1),
            SYS_gettimeofday => self.offer(b, &[0]).and_then(|_| self.clock_time(CLOCK_REALTIME, a, 1000)),
            SYS_time => self.seconds(a),
            SYS_clock_getres => self.offer(b, &[0, 1]),
            SYS_nanosleep => self.sleep(CLOCK_MONOTONIC, 0, a, b),
            SYS_clock_nanosleep => self.sleep(a as i32, b as i32, c, d),
            SYS_alarm => Ok(self.set_alarm((a as u32 as u64) * 1_000_000_000, 0).div_ceil(1_000_000_000)),
            SYS_setitimer => self.set_timer(a as i32, b, c),
            SYS_times => self.offer(a, &[0; 4]).map(|_| self.read_clock() / 10_000_000),
            SYS_getrusage => self.offer(b, &[0; 18]),

            SYS_getpid | SYS_getpgrp | SYS_getpgid | SYS_getsid => Ok(self.surroundings.process_id),
            SYS_getppid => Ok(self.surroundings.process_id - 1),
            SYS_getuid | SYS_geteuid | SYS_getgid | SYS_getegid => Ok(USER_ID),
            SYS_getresuid | SYS_getresgid => self.all_ids([a, b, c]),
            SYS_getgroups | SYS_setpgid | SYS_setrlimit | SYS_setpriority | SYS_personality => Ok(0),
            SYS_sched_setaffinity | SYS_sched_getscheduler | SYS_sched_setscheduler | SYS_set_robust_list => Ok(0),
            SYS_sched_get_priority_max | SYS_sched_get_priority_min => Ok(0),
            SYS_sched_getparam => self.put(b, &[0; 4]).map(|()| 0).map_err(Stop::from),
            SYS_capget => self.offer(b, &[0; 3]),
            SYS_pkey_alloc => errno(ENOSPC),
            SYS_getpriority => Ok(20),
            SYS_getcpu => self.this_cpu([a, b]),
            SYS_sched_getaffinity => self.affinity(b, c),
            SYS_uname => self.system_name(a),
            SYS_sysinfo => self.system_information(a),
            SYS_getrlimit => self.resource_limit(a as u32, b),
            SYS_prlimit64 => self.resource_limit(b as u32, d),
            SYS_getrandom => self.fill_randomly(a, b),
            SYS_prctl => self.process_control(a as i32, b),
            SYS_arch_prctl => self.thread_pointer(a as i32, b),
            SYS_setuid | SYS_setgid | SYS_setreuid | SYS_setregid | SYS_setresuid | SYS_setresgid => Ok(0),
            SYS_setsid | SYS_setgroups | SYS_chroot | SYS_ptrace | SYS_mknod | SYS_mknodat | SYS_capset => errno(EPERM),

            SYS_exit_group => Err(Stop::End(Outcome::Exit(a as u8))),
            SYS_exit => self.end_thread(a as u8),
            SYS_clone => self.clone_thread(a, b, [c, d], e),
            SYS_clone3 => self.clone_from_structure(a),
            SYS_gettid => Ok(self.state.threads.current().id),
            SYS_set_tid_address => Ok(self.set_id_address(a)),
            SYS_futex => self.futex(a, b as i32, c as u32, d, e, f as u32),
            SYS_sched_yield => self.wait(Some(0), 0),
            SYS_fork | SYS_vfork => self.refuse_process(),
            SYS_execve | SYS_execveat => {
                self.note("the program tries to run another with exec, which fails inside the seal".into());
                errno(EACCES)
            }
            SYS_wait4 | SYS_waitid => errno(ECHILD),

            SYS_rt_sigaction => self.set_action(a as i32, b, c),
            SYS_rt_sigprocmask => self.set_mask(a as i32, b, c),
            SYS_rt_sigpending => self.offer(a, &[self.pending_signals()]),
            SYS_rt_sigreturn => self.return_from_handler(),
            SYS_rt_sigsuspend => self.suspend(a),
            SYS_rt_sigtimedwait => self.await_signal(a, b, self.duration(c, 1)?),
            SYS_pause => self.wait(None, -EINTR),
            SYS_sigaltstack => self.set_alternate_stack(a, b),
            SYS_kill => self.signal_process(a as i32, b as i32),
            SYS_tkill => self.signal_thread(a, b as i32, Sender::ThreadKill),
            SYS_tgkill => self.signal_thread(b, c as i32, Sender::ThreadKill),

            SYS_socket | SYS_socketpair => {
                // The C library looks for local daemons on its own, and does without them.
                if a as i32 != AF_UNIX {
                    self.note("the program asks for a socket; there is no network inside the seal".into());
                }
                errno(EACCES)
            }
            SYS_connect..=SYS_getpeername | SYS_setsockopt | SYS_getsockopt | SYS_accept4 => errno(ENOTSOCK),

            _ => {
                self.note(format!("system call {number} is not modelled, and failed with ENOSYS"));
                errno(ENOSYS)
            }
        }
    }
}
