//! System calls that a stop has interrupted.

use std::io;

use super::sys::{Registers, Thread};

/// The kernel's own results for a call that it means to make again.
const RESTART: i64 = -512;
const RESTART_ALWAYS: i64 = -513;
const RESTART_UNLESS_HANDLED: i64 = -514;
const RESTART_FROM_BLOCK: i64 = -516;
const SYSCALL_SIZE: u64 = 2;
const CODE_SEGMENT_64: u64 = 0x33;

/// The calls that fail with `EINTR` after a mere stop; see `signal(7)`.
const NEVER_RESTARTED: [i64; 14] = [
    libc::SYS_epoll_wait,
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_pwait2,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_rt_sigtimedwait,
    libc::SYS_io_getevents,
    libc::SYS_accept,
    libc::SYS_accept4,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_read,
];

/// Lets such a call go on, unless a handler runs. Untraced, the thread would not have been woken.
pub fn hide_interruption(thread: Thread, registers: &Registers) -> io::Result<()> {
    let was_cut_short = registers.cs == CODE_SEGMENT_64
        && registers.rax as i64 == -i64::from(libc::EINTR)
        && NEVER_RESTARTED.contains(&(registers.orig_rax as i64));
    if !was_cut_short {
        return Ok(());
    }
    thread.set_registers(&Registers { rax: RESTART_UNLESS_HANDLED as u64, ..*registers })
}

/// The registers with which the thread will go on, once the kernel has restarted its call.
pub fn resumed(registers: &Registers) -> Registers {
    let rax = match registers.rax as i64 {
        _ if (registers.orig_rax as i64) < 0 => return *registers,
        RESTART | RESTART_ALWAYS | RESTART_UNLESS_HANDLED => registers.orig_rax,
        RESTART_FROM_BLOCK => libc::SYS_restart_syscall as u64,
        _ => return *registers,
    };
    Registers { rax, rip: registers.rip - SYSCALL_SIZE, ..*registers }
}

/// The addresses at which a signal handler on this stack may resume the thread. A stale frame counts too.
pub fn interrupted_at(stack: &[u8]) -> impl Iterator<Item = u64> {
    const SEGMENTS: u64 = 0x2b << 48 | CODE_SEGMENT_64;
    // In a `sigcontext`, the instruction pointer comes before the flags and the segment registers.
    let frames = stack.as_chunks::<8>().0.windows(3).filter(|words| u64::from_le_bytes(words[2]) == SEGMENTS);
    frames.map(|words| u64::from_le_bytes(words[0]))
}
