//! The switch between the engine and translated code, and the data that both see.

use std::arch::{asm, global_asm};
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use probity_model::Cpu;

use crate::emulate::ARCH_SET_GS;
use crate::layout::ENGINE_DATA;
use crate::tool::Latest;

/// XSAVE's components for the x87 stack, and for AVX-512.
pub const X87_STATE: u32 = 0x01;
pub const AVX512_STATE: u32 = 0xe0;
const XSAVE_HEADER: std::ops::Range<usize> = 64..72;

/// Exit numbers that no stub has: translated code faulted, stopped for a signal, or was not entered because of one.
pub const FAULTED: u32 = u32::MAX;
pub const INTERRUPTED: u32 = u32::MAX - 1;
pub const NOT_ENTERED: u32 = u32::MAX - 2;

pub const TRAP_FLAG: u64 = 0x100;
/// Old tests for the kind of CPU set this flag. It lasts only until the next exit, and faults nothing.
pub const ALIGNMENT_CHECK: u64 = 0x4_0000;
/// The flags that a program keeps: the arithmetic ones, the direction, and the one that tells of CPUID.
const USER_FLAGS: u64 = 0x20_0cd5;
pub const INITIAL_MXCSR: u32 = 0x1f80;

/// An XSAVE area that ends with the last AVX-512 component.
#[derive(Clone)]
#[repr(C, align(64))]
pub struct ExtendedState([u64; 336]);

/// A thread's registers while it is not running.
#[derive(Clone)]
pub struct Registers {
    pub cpu: Cpu,
    extended: Vec<u64>,
}

/// What the host's kernel said of a fault.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Fault {
    pub signal: i32,
    pub code: i32,
    pub address: u64,
    /// The faulting instruction.
    pub at: u64,
    /// The CPU's error code and trap number.
    pub detail: [u64; 2],
}

impl Fault {
    /// A fault of the instruction itself, rather than of an access that it makes.
    pub fn of_instruction(signal: i32, code: i32, at: u64) -> Self {
        Self { signal, code, address: if code == libc::SI_KERNEL { 0 } else { at }, at, detail: [0; 2] }
    }
}

/// Each host thread has one, which translated code reaches through FS. All zeros is a valid value.
#[repr(C)]
pub struct Shared {
    pub cpu: Cpu,
    /// Counted down by sealed code, which leaves once it is negative.
    pub fuel: i64,
    /// Where translated code parks the registers that it borrows.
    pub spills: [u64; 5],
    /// Which exit was taken.
    pub exit: u32,
    /// 1 while `signal_info` waits to be delivered. All other signals are blocked meanwhile.
    pub signal_waits: AtomicU32,
    /// The next free place for a compare or a tool's record.
    pub log_cursor: u64,
    /// The code that returns to the engine.
    pub leave: u64,
    pub resume: u64,
    host_rsp: u64,
    host_mxcsr: u32,
    stepping: u32,
    pub fault: Fault,
    pub signal_info: [u64; 16],
    extended: ExtendedState,
    pub latest: Latest,
    /// Whether the signal of [`crate::catch::interrupt`] is on its way.
    pub interrupt_sent: AtomicBool,
}

// Rust's own thread-locals do not tell their offset, and translated code needs it.
global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".balign 64",
    ".globl probity_shared",
    ".hidden probity_shared",
    ".type probity_shared, @tls_object",
    "probity_shared: .zero {size}",
    ".popsection",
    size = const size_of::<Shared>(),
);

/// Where [`Shared`] lies from FS. It is the same in every thread.
pub fn shared_offset() -> i64 {
    let offset;
    // SAFETY: this only loads a constant.
    unsafe { asm!("movq $probity_shared@tpoff, {}", out(reg) offset, options(att_syntax, pure, nomem, nostack)) };
    offset
}

/// This thread's.
pub fn shared_pointer() -> *mut Shared {
    let thread: *mut Shared;
    // SAFETY: the ABI keeps the thread pointer at the start of its own segment.
    unsafe { asm!("mov {}, fs:[0]", out(reg) thread, options(pure, nomem, nostack)) };
    thread.wrapping_byte_offset(shared_offset() as isize)
}

/// The offset of a field of [`Shared`].
macro_rules! shared {
    ($($field:tt)+) => {
        std::mem::offset_of!(crate::context::Shared, $($field)+)
    };
}
pub(crate) use shared;

/// The XSAVE components that the program uses. XSAVE is slow, so this is 0 until it needs one.
pub fn extended_mask() -> &'static AtomicU32 {
    // SAFETY: only a live engine calls this, and its data is mapped.
    unsafe { AtomicU32::from_ptr(ENGINE_DATA.start as *mut u32) }
}

/// The right to use this thread's [`Shared`].
pub struct Context {
    /// The host keeps FS, so the program's thread pointer is in GS.
    gs_base: u64,
    _this_thread: PhantomData<*const ()>,
}

impl Context {
    /// A thread must not use an older context while this one lives.
    pub fn new() -> Self {
        // SAFETY: zeros are valid, and nothing else refers to this thread's data.
        unsafe { shared_pointer().write_bytes(0, 1) };
        let mut context = Self { gs_base: u64::MAX, _this_thread: PhantomData };
        context.cpu.mxcsr = INITIAL_MXCSR;
        context
    }

    /// As much of the XSAVE area as is in use.
    pub fn extended(&self) -> &[u64] {
        match extended_mask().load(Ordering::Relaxed) {
            0 => &[],
            X87_STATE => &self.extended.0[..XSAVE_HEADER.end],
            _ => &self.extended.0,
        }
    }

    /// Takes what [`Self::extended`] gave; nothing stands for the initial state.
    pub fn set_extended(&mut self, words: &[u64]) {
        let area = &mut self.extended.0;
        let length = words.len().min(area.len());
        area[..length].copy_from_slice(&words[..length]);
        // XRSTOR faults on any other header, and these words may have been on the program's stack.
        let in_use = words.get(XSAVE_HEADER.start).map_or(0, |in_use| *in_use as u32);
        area[XSAVE_HEADER].fill(0);
        area[XSAVE_HEADER.start] = (in_use & extended_mask().load(Ordering::Relaxed)).into();
    }

    pub fn save(&self) -> Registers {
        Registers { cpu: self.cpu.clone(), extended: self.extended().to_vec() }
    }

    pub fn load(&mut self, registers: &Registers) {
        self.cpu.clone_from(&registers.cpu);
        self.set_extended(&registers.extended);
    }

    pub fn has_signal(&self) -> bool {
        self.signal_waits.load(Ordering::Acquire) != 0
    }

    /// Runs translated code until it leaves. If a signal waits, it leaves at once or, with `finish_instruction`,
    /// single-steps to the next place where the program's state is whole. `SIGNALS` says whether one can.
    ///
    /// It jumps in and out rather than calling, which keeps the CPU's return predictor in step with the program.
    ///
    /// # Safety
    /// `code` must be an entry of a code cache or a place at which one was left, and faults must be caught.
    #[inline(always)]
    pub unsafe fn enter<const SIGNALS: bool>(&mut self, code: u64, finish_instruction: bool) {
        if self.gs_base != self.cpu.fs_base {
            self.gs_base = self.cpu.fs_base;
            // SAFETY: nothing of the host uses GS.
            unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_SET_GS, self.gs_base) };
        }
        let steps = SIGNALS && finish_instruction && self.has_signal();
        (self.exit, self.stepping) = (NOT_ENTERED, steps.into());
        self.cpu.rflags = self.cpu.rflags & USER_FLAGS | 0x202 | if steps { TRAP_FLAG } else { 0 };
        self.cpu.mxcsr &= 0xffff;
        // SAFETY: every register is either declared clobbered or put back, as are the stack, MXCSR and the flags.
        unsafe {
            asm!(
                "push rbx", "push rbp",
                "mov [rcx + {host_rsp}], rsp",
                "lea rdx, [rip + 6f]", "mov [rcx + {leave}], rdx",
                // A signal that comes after this check changes `resume` itself.
                "mov [rcx + {resume}], rax",
                ".if {signals}",
                "mov eax, [rcx + {signal_waits}]", "cmp eax, [rcx + {stepping}]", "jbe 9f", "mov [rcx + {resume}], rdx",
                "9:",
                ".endif",
                "stmxcsr [rcx + {host_mxcsr}]",
                "mov eax, [rcx + {mxcsr}]", "cmp eax, [rcx + {host_mxcsr}]", "je 2f", "ldmxcsr [rcx + {mxcsr}]",
                "2:",
                // Upper halves that are loaded, even with zeros, slow SSE code down on Intel CPUs.
                "vzeroupper",
                "vmovdqa xmm0, [rcx + {ymm} + 16]",
                ".irp n,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15", "vpor xmm0, xmm0, [rcx + {ymm} + 32 * \\n + 16]", ".endr",
                "vptest xmm0, xmm0", "jnz 3f",
                ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15", "vmovdqa xmm\\n, [rcx + {ymm} + 32 * \\n]", ".endr",
                "jmp 4f",
                "3:",
                ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15", "vmovdqa ymm\\n, [rcx + {ymm} + 32 * \\n]", ".endr",
                "4:",
                "mov eax, [{mask}]", "test eax, eax", "jz 5f", "xor edx, edx", "xrstor64 [rcx + {extended}]",
                "5:",
                "mov rax, [rcx + {gpr}]", "mov rdx, [rcx + {gpr} + 16]", "mov rbx, [rcx + {gpr} + 24]",
                "mov rbp, [rcx + {gpr} + 40]", "mov rsi, [rcx + {gpr} + 48]", "mov rdi, [rcx + {gpr} + 56]",
                ".irp n,8,9,10,11,12,13,14,15", "mov r\\n, [rcx + {gpr} + 8 * \\n]", ".endr",
                "push qword ptr [rcx + {rflags}]", "popfq",
                "mov rsp, [rcx + {gpr} + 32]", "mov rcx, [rcx + {gpr} + 8]",
                "jmp qword ptr fs:[probity_shared@tpoff + {resume}]",

                "6:",
                "mov fs:[probity_shared@tpoff + {gpr} + 8], rcx",
                "mov rcx, fs:[0]", "lea rcx, [rcx + probity_shared@tpoff]",
                "mov [rcx + {gpr}], rax", "mov [rcx + {gpr} + 16], rdx", "mov [rcx + {gpr} + 24], rbx",
                "mov [rcx + {gpr} + 32], rsp", "mov [rcx + {gpr} + 40], rbp",
                "mov [rcx + {gpr} + 48], rsi", "mov [rcx + {gpr} + 56], rdi",
                ".irp n,8,9,10,11,12,13,14,15", "mov [rcx + {gpr} + 8 * \\n], r\\n", ".endr",
                "mov rsp, [rcx + {host_rsp}]",
                "pushfq", "pop qword ptr [rcx + {rflags}]", "cld",
                "test dword ptr [rcx + {rflags}], {alignment_check}", "jz 22f", "push 0x202", "popfq",
                "22:",
                ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15", "vmovdqa [rcx + {ymm} + 32 * \\n], ymm\\n", ".endr",
                "mov eax, [{mask}]", "test eax, eax", "jz 7f", "xor edx, edx", "xsave64 [rcx + {extended}]",
                "7:",
                "vzeroupper",
                "stmxcsr [rcx + {mxcsr}]",
                "mov eax, [rcx + {mxcsr}]", "cmp eax, [rcx + {host_mxcsr}]", "je 8f", "ldmxcsr [rcx + {host_mxcsr}]",
                "8:",
                "pop rbp", "pop rbx",
                signals = const SIGNALS as u8,
                alignment_check = const ALIGNMENT_CHECK,
                ymm = const shared!(cpu.ymm),
                gpr = const shared!(cpu.gpr),
                rflags = const shared!(cpu.rflags),
                mxcsr = const shared!(cpu.mxcsr),
                mask = const ENGINE_DATA.start,
                extended = const shared!(extended),
                leave = const shared!(leave),
                resume = const shared!(resume),
                signal_waits = const shared!(signal_waits),
                stepping = const shared!(stepping),
                host_rsp = const shared!(host_rsp),
                host_mxcsr = const shared!(host_mxcsr),
                in("rax") code, in("rcx") shared_pointer(),
                out("r12") _, out("r13") _, out("r14") _, out("r15") _,
                clobber_abi("sysv64"),
            );
        }
    }
}

impl Deref for Context {
    type Target = Shared;
    fn deref(&self) -> &Shared {
        // SAFETY: the data lives as long as the thread, which `self` cannot leave.
        unsafe { &*shared_pointer() }
    }
}

impl DerefMut for Context {
    fn deref_mut(&mut self) -> &mut Shared {
        // SAFETY: as in `deref`; translated code runs only within `enter`, which borrows `self`.
        unsafe { &mut *shared_pointer() }
    }
}
