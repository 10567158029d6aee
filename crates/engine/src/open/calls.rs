//! The system calls that the open layer does not just pass on.

// The libc crate names system calls `SYS_read` and so on.
#![allow(non_upper_case_globals)]

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;

use libc::*;
use probity_model::gpr::RAX;

use super::children::Clone;
use super::thread::Thread;
use super::{Answer, Stop, pass};
use crate::emulate::{ARCH_GET_FS, ARCH_SET_FS, ARCH_SET_GS, enter_kernel, is_thread_pointer};
use crate::tool::Ending;
use crate::unchecked::Unchecked;

const ARCH_GET_GS: i32 = 0x1004;
/// Shadow stacks would catch the cache's own returns.
const ARCH_SHADOW_STACK: std::ops::RangeInclusive<i32> = 0x5001..=0x5005;
const CWD: u64 = AT_FDCWD as u64;

impl Thread {
    /// Carries out the `syscall` instruction at `rip`. An error is the end of the thread.
    pub(super) fn system_call(&mut self, next: u64) -> Result<(), Stop> {
        let this = self.context.cpu.rip;
        let (number, arguments) = enter_kernel(&mut self.context.cpu, next);
        match self.dispatch(number, arguments) {
            Ok(result) => self.context.cpu.gpr[RAX] = result,
            Err(Stop::Errno(number)) => self.context.cpu.gpr[RAX] = -number as u64,
            Err(Stop::NotStarted) => self.context.cpu.rip = this,
            Err(Stop::Switched) => {}
            Err(Stop::ThreadEnded) => return Err(Stop::ThreadEnded),
        }
        Ok(())
    }

    fn dispatch(&mut self, number: i64, arguments @ [a, b, c, d, e, _]: [u64; 6]) -> Answer {
        match number {
            SYS_mmap => self.map(arguments),
            SYS_munmap => self.unmap(arguments),
            SYS_mprotect | SYS_pkey_mprotect => self.protect(number, arguments),
            SYS_mremap => self.remap(arguments),
            SYS_shmat => self.attach_segment(arguments),
            SYS_shmdt => self.detach_segment(arguments),
            SYS_brk => Ok(self.engine().mappings.set_break(a)),
            // The kernel would restart a sequence by its address, which is not where it runs.
            SYS_rseq => Err(Stop::Errno(ENOSYS)),
            SYS_arch_prctl => self.thread_pointer(arguments),

            SYS_rt_sigaction => self.set_action(arguments),
            SYS_rt_sigprocmask => self.set_mask(arguments),
            SYS_sigaltstack => self.set_alternate_stack(a, b),
            SYS_rt_sigreturn => self.return_from_handler(),

            SYS_fork => self.clone(Clone::plain(0)),
            SYS_vfork => self.clone(Clone::plain(CLONE_VM | CLONE_VFORK)),
            SYS_clone => self.clone(Clone { flags: a, stack: b, parent_id: c, child_id: d, thread_pointer: e }),
            SYS_clone3 => self.clone(Clone::from_structure(a, b)?),
            SYS_set_tid_address => {
                self.id_address = a;
                Ok(self.id)
            }
            SYS_exit => self.end_thread(a as u8),
            SYS_exit_group => self.end_process(Ending::Exit(a as u8)),
            SYS_execve => self.execute(CWD, a, [b, c], 0),
            SYS_execveat => self.execute(a, b, [c, d], e as i32),

            SYS_readlink if self.names_program(a) => self.read_program_link(b, c),
            SYS_readlinkat if self.names_program(b) => self.read_program_link(c, d),
            SYS_open | SYS_stat if self.names_program(a) => self.pass_on_program(number, arguments, 0),
            SYS_openat if self.names_program(b) => self.pass_on_program(number, arguments, 1),
            SYS_newfstatat | SYS_statx if self.names_program(b) => {
                let flags = if number == SYS_statx { c } else { d };
                match flags as i32 & AT_SYMLINK_NOFOLLOW {
                    0 => self.pass_on_program(number, arguments, 1),
                    _ => pass(number, arguments),
                }
            }
            _ => pass(number, arguments),
        }
    }

    fn thread_pointer(&mut self, arguments @ [request, value, ..]: [u64; 6]) -> Answer {
        match request as i32 {
            ARCH_SET_FS if is_thread_pointer(value) => self.context.cpu.fs_base = value,
            ARCH_GET_FS => Unchecked.put_words(value, &[self.context.cpu.fs_base])?,
            ARCH_GET_GS => Unchecked.put_words(value, &[0])?,
            ARCH_SET_FS | ARCH_SET_GS => return Err(Stop::Errno(EPERM)),
            request if ARCH_SHADOW_STACK.contains(&request) => return Err(Stop::Errno(EINVAL)),
            _ => return pass(SYS_arch_prctl, arguments),
        }
        Ok(0)
    }

    /// Whether the path at the address is the link to the process's executable, which is really the host's.
    pub(super) fn names_program(&self, path: u64) -> bool {
        Unchecked.load(path, 4) == Ok(u32::from_le_bytes(*b"/pro").into())
            && Unchecked.text(path).is_ok_and(|path| {
                let owners = ["self".into(), "thread-self".into(), std::process::id().to_string()];
                owners.iter().any(|owner| path == format!("/proc/{owner}/exe").as_bytes())
            })
    }

    fn read_program_link(&self, buffer: u64, size: u64) -> Answer {
        let path = self.process.program.as_os_str().as_bytes();
        let length = path.len().min(size as usize);
        Unchecked.write(buffer, &path[..length])?;
        Ok(length as u64)
    }

    fn pass_on_program(&self, number: i64, mut arguments: [u64; 6], index: usize) -> Answer {
        let path = CString::new(self.process.program.as_os_str().as_bytes()).unwrap_or_default();
        arguments[index] = path.as_ptr() as u64;
        pass(number, arguments)
    }
}
