//! The host's signal handler.
//!
//! It only notes what came and steers the thread back to the engine, which deals with it as ordinary code.
//!
//! - A fault in translated code leaves the cache. The engine can go back to the very instruction.
//! - Any other signal must wait until the program's state is whole. Translated code is single-stepped to its next
//!   entry, so it needs no polling. A system call that has not started yet is not started.

use std::arch::global_asm;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::*};

use libc::{REG_EFL, REG_ERR, REG_RIP, REG_TRAPNO, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};

use crate::context::{ALIGNMENT_CHECK, FAULTED, Fault, INTERRUPTED, Shared, TRAP_FLAG, shared_pointer};
use crate::host::{self, Area};
use crate::signals::{Action, bit};
use crate::unchecked;

/// The signals that instructions raise. The host never blocks or ignores them.
pub const FAULT_SIGNALS: [i32; 5] = [SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP];
pub const FAULT_SET: u64 = bit(SIGSEGV) | bit(SIGBUS) | bit(SIGFPE) | bit(SIGILL) | bit(SIGTRAP);

/// What carries an [`interrupt`]: one of those, as the program cannot block it.
const INTERRUPT: i32 = SIGILL;
/// The signal that waits after an [`interrupt`].
pub const NO_SIGNAL: i32 = 0;

const STACK_SIZE: u64 = 128 << 10;
const SA_RESTORER: u64 = 0x0400_0000;
/// The trap and alignment-check flags, which the engine cannot run under.
const TRAPPING_FLAGS: i64 = (TRAP_FLAG | ALIGNMENT_CHECK) as i64;

/// The start and end of the code caches. One bit for each of their bytes follows them, set for an entry.
static CODE: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
/// Whether signals from outside are the program's.
pub static FORWARDS_SIGNALS: AtomicBool = AtomicBool::new(false);

pub fn watch_code(code: &Range<u64>) {
    CODE[0].store(code.start, Relaxed);
    CODE[1].store(code.end, Relaxed);
}

fn code() -> Range<u64> {
    CODE[0].load(Relaxed)..CODE[1].load(Relaxed)
}

fn entry_bit(address: u64) -> (&'static AtomicU8, u8) {
    let code = code();
    // SAFETY: where signals are forwarded, the bits are mapped for the life of the process.
    (unsafe { AtomicU8::from_ptr((code.end + (address - code.start) / 8) as *mut u8) }, 1 << (address % 8))
}

/// Says that the program's state is whole at this address of the cache. The caller holds the cache.
pub fn mark_entry(address: u64) {
    if FORWARDS_SIGNALS.load(Relaxed) {
        let (byte, bit) = entry_bit(address);
        byte.store(byte.load(Relaxed) | bit, Relaxed);
    }
}

global_asm!(".globl probity_sigreturn", ".hidden probity_sigreturn", "probity_sigreturn:", "mov eax, 15", "syscall");

unsafe extern "C" {
    fn probity_sigreturn();
}

/// The action that runs this module's handler, with these further flags.
pub fn action(flags: u64) -> Action {
    Action {
        handler: on_signal as *const () as u64,
        flags: flags | (libc::SA_SIGINFO | libc::SA_ONSTACK) as u64 | SA_RESTORER,
        restorer: probity_sigreturn as *const () as u64,
        mask: u64::MAX,
    }
}

/// The stack that the handler runs on in this thread. Dropping it puts the thread's own back.
pub struct SignalStack {
    _memory: Area,
    old: libc::stack_t,
}

impl SignalStack {
    pub fn install() -> io::Result<Self> {
        let memory = Area::anywhere(STACK_SIZE, libc::PROT_READ | libc::PROT_WRITE)?;
        let mut old =
            libc::stack_t { ss_sp: memory.range().start as *mut _, ss_flags: 0, ss_size: STACK_SIZE as usize };
        let new = old;
        // SAFETY: the memory outlives its use (see `drop`).
        unsafe { libc::sigaltstack(&new, &mut old) };
        Ok(Self { _memory: memory, old })
    }
}

impl Drop for SignalStack {
    fn drop(&mut self) {
        // SAFETY: this is the value that the kernel gave.
        unsafe { libc::sigaltstack(&self.old, std::ptr::null_mut()) };
    }
}

/// Catches faults in this thread, and puts the host's own handlers back when dropped.
pub struct Faults {
    _stack: SignalStack,
    old: [Action; FAULT_SIGNALS.len()],
}

impl Faults {
    pub fn catch() -> io::Result<Self> {
        let stack = SignalStack::install()?;
        Ok(Self { _stack: stack, old: FAULT_SIGNALS.map(|signal| host::swap_action(signal, Some(&action(0)))) })
    }
}

impl Drop for Faults {
    fn drop(&mut self) {
        for (signal, old) in FAULT_SIGNALS.into_iter().zip(&self.old) {
            host::swap_action(signal, Some(old));
        }
    }
}

/// Brings another thread back to the engine as a signal would, but with none to deliver.
///
/// # Safety
/// `shared` must be that thread's, and stay valid during the call.
pub unsafe fn interrupt(thread: u64, shared: *const Shared) {
    // SAFETY: the flag is atomic, and the call takes only numbers.
    unsafe {
        (*shared).interrupt_sent.store(true, Release);
        libc::syscall(libc::SYS_tgkill, std::process::id(), thread, INTERRUPT);
    }
}

type Registers = [i64; 23];

extern "C" fn on_signal(signal: i32, info: &libc::siginfo_t, context: &mut libc::ucontext_t) {
    // SAFETY: this only clears a flag. The kernel leaves it as the program had it, and Rust's code is not made for it.
    unsafe { std::arch::asm!("pushfq", "and dword ptr [rsp], {}", "popfq", const !ALIGNMENT_CHECK as i32) };
    // SAFETY: the interrupted code holds no reference to the fields that change here, but for the atomic flags.
    let shared = unsafe { &mut *shared_pointer() };
    let registers = &mut context.uc_mcontext.gregs;
    let at = registers[REG_RIP as usize] as u64;
    let is_fault = FAULT_SET & bit(signal) != 0 && info.si_code > 0;
    if is_fault && signal == SIGTRAP && info.si_code == libc::TRAP_TRACE {
        step_to_entry(shared, registers);
    } else if is_fault && code().contains(&at) {
        let detail = [REG_ERR, REG_TRAPNO].map(|index| registers[index as usize] as u64);
        // SAFETY: a fault's information has an address.
        shared.fault = Fault { signal, code: info.si_code, address: unsafe { info.si_addr() } as u64, at, detail };
        leave(shared, registers, FAULTED);
    } else if let Some(refused) = unchecked::after_fault(at).filter(|_| is_fault) {
        registers[REG_RIP as usize] = refused as i64;
    } else if is_fault || !FORWARDS_SIGNALS.load(Relaxed) {
        host::raise_by_default(signal);
    } else {
        if signal != INTERRUPT || !shared.interrupt_sent.swap(false, Acquire) {
            // SAFETY: both are the kernel's 128 bytes.
            shared.signal_info = unsafe { (&raw const *info).cast::<[u64; 16]>().read() };
        } else if shared.signal_waits.load(Relaxed) == 0 {
            shared.signal_info[0] = NO_SIGNAL as u64;
        } else {
            // The signal that waits brings the thread back.
            return;
        }
        // SAFETY: the set starts with the kernel's 64 bits.
        unsafe { (&raw mut context.uc_sigmask).cast::<u64>().write(!FAULT_SET) };
        shared.signal_waits.store(1, Release);
        if code().contains(&at) {
            step_to_entry(shared, registers);
        } else if let Some(not_started) = unchecked::before_system_call(at) {
            registers[REG_RIP as usize] = not_started as i64;
        } else {
            shared.resume = shared.leave;
        }
    }
}

fn step_to_entry(shared: &mut Shared, registers: &mut Registers) {
    let at = registers[REG_RIP as usize] as u64;
    let is_entry = |(byte, bit): (&AtomicU8, u8)| byte.load(Relaxed) & bit != 0;
    if at == shared.leave || shared.signal_waits.load(Relaxed) == 0 {
        registers[REG_EFL as usize] &= !TRAPPING_FLAGS;
    } else if code().contains(&at) && is_entry(entry_bit(at)) {
        shared.fault.at = at;
        leave(shared, registers, INTERRUPTED);
    } else {
        registers[REG_EFL as usize] |= TRAP_FLAG as i64;
    }
}

fn leave(shared: &mut Shared, registers: &mut Registers, exit: u32) {
    shared.exit = exit;
    registers[REG_RIP as usize] = shared.leave as i64;
    registers[REG_EFL as usize] &= !TRAPPING_FLAGS;
}
