//! Catches faults in translated code.
//!
//! The handler only notes the fault and leaves the cache. The engine then deals with it as ordinary code, and can
//! go back to the very instruction that faulted.

use std::ptr;

use crate::context::{Fault, shared};
use crate::layout::CODE_CACHES;

/// The exit number that stands for a fault.
pub const FAULT_EXIT: u32 = u32::MAX;

const SIGNALS: [i32; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP];
const STACK_SIZE: usize = 128 << 10;
/// The trap and alignment-check flags, which the engine cannot run under.
const TRAPPING_FLAGS: i64 = 0x4_0100;

/// Puts the host's own handlers back when dropped.
pub struct Handlers {
    _stack: Vec<u8>,
    old_stack: libc::stack_t,
    old_actions: [libc::sigaction; SIGNALS.len()],
}

impl Handlers {
    pub fn install() -> Self {
        let mut memory = vec![0; STACK_SIZE];
        let stack = libc::stack_t { ss_sp: memory.as_mut_ptr().cast(), ss_flags: 0, ss_size: STACK_SIZE };
        // SAFETY: zeros are valid for these C structures, and the stack outlives its use (see `drop`).
        unsafe {
            let mut old_stack = std::mem::zeroed();
            libc::sigaltstack(&stack, &mut old_stack);
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = on_fault as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            let old_actions = SIGNALS.map(|signal| {
                let mut old = std::mem::zeroed();
                libc::sigaction(signal, &action, &mut old);
                old
            });
            Self { _stack: memory, old_stack, old_actions }
        }
    }
}

impl Drop for Handlers {
    fn drop(&mut self) {
        // SAFETY: these are the values that the kernel gave.
        unsafe {
            for (signal, old) in SIGNALS.into_iter().zip(&self.old_actions) {
                libc::sigaction(signal, old, ptr::null_mut());
            }
            libc::sigaltstack(&self.old_stack, ptr::null_mut());
        }
    }
}

extern "C" fn on_fault(signal: i32, info: &libc::siginfo_t, context: &mut libc::ucontext_t) {
    let registers = &mut context.uc_mcontext.gregs;
    let at = registers[libc::REG_RIP as usize] as u64;
    // SAFETY: translated code runs only while the shared data is mapped and the engine holds no reference to it.
    unsafe {
        if !CODE_CACHES.contains(&at) {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
            return;
        }
        let fault = Fault { signal, code: info.si_code, address: info.si_addr() as u64, at };
        (shared!(fault) as *mut Fault).write(fault);
        (shared!(exit) as *mut u32).write(FAULT_EXIT);
        registers[libc::REG_RIP as usize] = (shared!(leave) as *const i64).read();
        registers[libc::REG_EFL as usize] &= !TRAPPING_FLAGS;
    }
}
