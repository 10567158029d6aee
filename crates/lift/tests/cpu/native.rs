//! Runs machine code on the real CPU until it faults. The code page is filled with `hlt`, so every run ends that way.
#![allow(unsafe_code)]

use std::arch::{asm, global_asm};
use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use probity_model::Cpu;

pub const CODE_BYTES: usize = 256;
pub const DATA_BYTES: usize = 1024;
const PAGE: usize = 4096;
const HLT: u8 = 0xf4;

global_asm!(
    ".pushsection .bss",
    ".balign 8",
    "lift_test_saved: .zero 32",
    ".popsection",
    ".globl lift_test_enter, lift_test_leave",
    "lift_test_enter:",
    "push rbx; push rbp; push r12; push r13; push r14; push r15",
    "mov [rip + lift_test_saved], rsp",
    "mov [rip + lift_test_saved + 8], rdi",
    "mov rax, [rdi + {rip}]",
    "mov [rip + lift_test_saved + 16], rax",
    ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
    "vmovdqu ymm\\n, [rdi + {ymm} + 32 * \\n]",
    ".endr",
    "push qword ptr [rdi + {rflags}]; popfq",
    "lea rsp, [rdi + {gpr}]",
    "pop rax; pop rcx; pop rdx; pop rbx; pop rbp; pop rbp; pop rsi; pop rdi",
    "pop r8; pop r9; pop r10; pop r11; pop r12; pop r13; pop r14; pop r15",
    "mov rsp, [rsp - 96]",
    "jmp [rip + lift_test_saved + 16]",
    "lift_test_leave:",
    "mov [rip + lift_test_saved + 24], rsp",
    "mov rsp, [rip + lift_test_saved + 8]",
    "lea rsp, [rsp + {gpr} + 128]",
    "push r15; push r14; push r13; push r12; push r11; push r10; push r9; push r8",
    "push rdi; push rsi; push rbp; push qword ptr [rip + lift_test_saved + 24]; push rbx; push rdx; push rcx; push rax",
    "mov rsp, [rip + lift_test_saved]",
    "mov rdi, [rip + lift_test_saved + 8]",
    "pushfq; pop qword ptr [rdi + {rflags}]; cld",
    ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
    "vmovdqu [rdi + {ymm} + 32 * \\n], ymm\\n",
    ".endr",
    "vzeroupper",
    "pop r15; pop r14; pop r13; pop r12; pop rbp; pop rbx",
    "ret",
    ymm = const offset_of!(Cpu, ymm),
    gpr = const offset_of!(Cpu, gpr),
    rip = const offset_of!(Cpu, rip),
    rflags = const offset_of!(Cpu, rflags),
);

unsafe extern "C" {
    fn lift_test_enter(cpu: *mut Cpu);
    fn lift_test_leave();
}

static FAULT_AT: AtomicU64 = AtomicU64::new(0);
static SIGNAL: AtomicU64 = AtomicU64::new(0);
const SIGNALS: [i32; 4] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL];

extern "C" fn on_fault(signal: i32, _: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
    // SAFETY: the kernel passes the interrupted context, which is this handler's to change.
    let rip = unsafe { &mut (*context).uc_mcontext.gregs[libc::REG_RIP as usize] };
    FAULT_AT.store(*rip as u64, Relaxed);
    SIGNAL.store(signal as u64, Relaxed);
    *rip = lift_test_leave as *const () as i64;
}

/// A page of code and, after it, a page of data, both low enough for 32-bit addresses.
pub struct Machine {
    pages: &'static mut [u8],
}

impl Machine {
    /// The one machine, unless this CPU lacks the instructions under test.
    pub fn take() -> Option<MutexGuard<'static, Self>> {
        static MACHINE: LazyLock<Mutex<Machine>> = LazyLock::new(|| Mutex::new(Machine::new()));
        let capable =
            is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2") && is_x86_feature_detected!("fma");
        capable.then(|| MACHINE.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn new() -> Self {
        let protection = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_32BIT;
        // SAFETY: the mapping is new and never unmapped. The handler runs on the alternate stack that the standard
        // library gives each thread.
        unsafe {
            let pages = libc::mmap(std::ptr::null_mut(), 2 * PAGE, protection, flags, -1, 0);
            assert_ne!(pages, libc::MAP_FAILED);
            let mut action: libc::sigaction = std::mem::zeroed();
            (action.sa_sigaction, action.sa_flags) =
                (on_fault as *const () as usize, libc::SA_SIGINFO | libc::SA_ONSTACK);
            for signal in SIGNALS {
                assert_eq!(libc::sigaction(signal, &action, std::ptr::null_mut()), 0);
            }
            Self { pages: std::slice::from_raw_parts_mut(pages.cast(), 2 * PAGE) }
        }
    }

    pub fn code_address(&self) -> u64 {
        self.pages.as_ptr() as u64
    }

    pub fn data_address(&self) -> u64 {
        self.code_address() + PAGE as u64
    }

    /// Runs code that is known to stay within the data, and gives the signal that ended it.
    pub fn run(&mut self, code: &[u8], cpu: &mut Cpu, data: &mut [u8]) -> i32 {
        self.pages[..CODE_BYTES].fill(HLT);
        self.pages[..code.len()].copy_from_slice(code);
        self.pages[PAGE..][..DATA_BYTES].copy_from_slice(data);
        // SAFETY: the code touches only these pages, and the routine restores all that the ABI asks it to keep.
        unsafe { lift_test_enter(cpu) };
        data.copy_from_slice(&self.pages[PAGE..][..DATA_BYTES]);
        cpu.rip = FAULT_AT.load(Relaxed);
        SIGNAL.load(Relaxed) as i32
    }
}

pub fn thread_pointer() -> u64 {
    let pointer;
    // SAFETY: the ABI keeps the thread pointer at its own address.
    unsafe { asm!("mov {}, fs:0", out(reg) pointer, options(readonly, nostack)) };
    pointer
}
