//! The switch between the engine and translated code, and the data that both see.

use std::arch::asm;
use std::io;
use std::mem::offset_of;
use std::ops::{Deref, DerefMut};

use probity_model::Cpu;

use crate::host::Area;
use crate::layout::ENGINE_DATA;

/// XSAVE's components for the x87 stack, and for AVX-512.
pub const X87_STATE: u32 = 0x01;
pub const AVX512_STATE: u32 = 0xe0;

/// The flags that a program may set: the arithmetic ones and the direction.
const USER_FLAGS: u64 = 0xcd5;
const ARCH_SET_GS: i32 = 0x1001;

/// An XSAVE area that ends with the last AVX-512 component.
#[derive(Clone)]
#[repr(C, align(64))]
pub struct ExtendedState([u8; 2688]);

/// A thread's registers while it is not running.
#[derive(Clone)]
pub struct Registers {
    pub cpu: Cpu,
    extended: Option<Box<ExtendedState>>,
}

/// What the host's kernel said of a fault in translated code.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Fault {
    pub signal: i32,
    pub code: i32,
    pub address: u64,
    /// The faulting instruction in the cache.
    pub at: u64,
}

/// Lies at the start of [`ENGINE_DATA`]. All zeros is a valid value.
#[repr(C)]
pub struct Shared {
    pub cpu: Cpu,
    /// Counted down by translated code, which leaves once it is negative.
    pub fuel: i64,
    /// Where translated code parks the registers that it borrows.
    pub spills: [u64; 3],
    /// Which exit was taken.
    pub exit: u32,
    /// The components of `extended` in use. XSAVE is slow, so this is 0 until the program needs one.
    pub extended_mask: u32,
    /// The next free record of the compare log.
    pub log_cursor: u64,
    pub fault: Fault,
    /// The code that returns to the engine.
    pub leave: u64,
    resume: u64,
    host_rsp: u64,
    host_mxcsr: u32,
    extended: ExtendedState,
}

/// The address of a field of [`Shared`].
macro_rules! shared {
    ($($field:tt)+) => {
        (crate::layout::ENGINE_DATA.start as usize + std::mem::offset_of!(crate::context::Shared, $($field)+)) as u32
    };
}
pub(crate) use shared;

pub struct Context {
    _area: Area,
    /// The host keeps FS, so the program's thread pointer is in GS.
    gs_base: u64,
}

impl Context {
    pub fn new() -> io::Result<Self> {
        let area = Area::new(ENGINE_DATA, libc::PROT_READ | libc::PROT_WRITE)?;
        let mut context = Self { _area: area, gs_base: u64::MAX };
        context.cpu.mxcsr = 0x1f80;
        Ok(context)
    }

    pub fn save(&self) -> Registers {
        Registers {
            cpu: self.cpu.clone(),
            extended: (self.extended_mask != 0).then(|| Box::new(self.extended.clone())),
        }
    }

    pub fn load(&mut self, registers: &Registers) {
        self.cpu.clone_from(&registers.cpu);
        match &registers.extended {
            Some(extended) => self.extended.clone_from(extended),
            // A header of zeros makes XRSTOR load the initial state.
            None => self.extended.0[512..576].fill(0),
        }
    }

    /// Runs translated code until it leaves.
    ///
    /// It jumps in and out rather than calling, which keeps the CPU's return predictor in step with the program.
    ///
    /// # Safety
    /// `code` must be an entry or a faulting instruction in a code cache, and faults must be caught.
    #[inline(always)]
    pub unsafe fn enter(&mut self, code: u64) {
        if self.gs_base != self.cpu.fs_base {
            self.gs_base = self.cpu.fs_base;
            // SAFETY: nothing of the host uses GS.
            unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_SET_GS, self.gs_base) };
        }
        self.resume = code;
        self.cpu.rflags = self.cpu.rflags & USER_FLAGS | 0x202;
        self.cpu.mxcsr &= 0xffff;
        // SAFETY: every register is either declared clobbered or put back, as are the stack, MXCSR and the flags.
        unsafe {
            asm!(
                "push rbx", "push rbp",
                "mov [{host_rsp}], rsp",
                "lea rax, [rip + 6f]", "mov [{leave}], rax",
                "stmxcsr [{host_mxcsr}]",
                "mov eax, [{mxcsr}]", "cmp eax, [{host_mxcsr}]", "je 2f", "ldmxcsr [{mxcsr}]",
                "2:",
                // Upper halves that are loaded, even with zeros, slow SSE code down on Intel CPUs.
                "vzeroupper",
                "vmovdqa xmm0, [{ymm} + 16]",
                ".irp n,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15", "vpor xmm0, xmm0, [{ymm} + 32 * \\n + 16]", ".endr",
                "vptest xmm0, xmm0", "jnz 3f",
                ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15", "vmovdqa xmm\\n, [{ymm} + 32 * \\n]", ".endr",
                "jmp 4f",
                "3:",
                ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15", "vmovdqa ymm\\n, [{ymm} + 32 * \\n]", ".endr",
                "4:",
                "mov eax, [{mask}]", "test eax, eax", "jz 5f", "xor edx, edx", "xrstor64 [{extended}]",
                "5:",
                "push qword ptr [{rflags}]", "popfq",
                "mov rax, [{gpr}]", "mov rcx, [{gpr} + 8]", "mov rdx, [{gpr} + 16]", "mov rbx, [{gpr} + 24]",
                "mov rsp, [{gpr} + 32]", "mov rbp, [{gpr} + 40]", "mov rsi, [{gpr} + 48]", "mov rdi, [{gpr} + 56]",
                ".irp n,8,9,10,11,12,13,14,15", "mov r\\n, [{gpr} + 8 * \\n]", ".endr",
                "jmp qword ptr [{resume}]",

                "6:",
                "mov [{gpr}], rax", "mov [{gpr} + 8], rcx", "mov [{gpr} + 16], rdx", "mov [{gpr} + 24], rbx",
                "mov [{gpr} + 32], rsp", "mov [{gpr} + 40], rbp", "mov [{gpr} + 48], rsi", "mov [{gpr} + 56], rdi",
                ".irp n,8,9,10,11,12,13,14,15", "mov [{gpr} + 8 * \\n], r\\n", ".endr",
                "mov rsp, [{host_rsp}]",
                "pushfq", "pop qword ptr [{rflags}]", "cld",
                ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15", "vmovdqa [{ymm} + 32 * \\n], ymm\\n", ".endr",
                "mov eax, [{mask}]", "test eax, eax", "jz 7f", "xor edx, edx", "xsave64 [{extended}]", "fninit",
                "7:",
                "vzeroupper",
                "stmxcsr [{mxcsr}]",
                "mov eax, [{mxcsr}]", "cmp eax, [{host_mxcsr}]", "je 8f", "ldmxcsr [{host_mxcsr}]",
                "8:",
                "pop rbp", "pop rbx",
                ymm = const shared!(cpu.ymm),
                gpr = const shared!(cpu.gpr),
                rflags = const shared!(cpu.rflags),
                mxcsr = const shared!(cpu.mxcsr),
                mask = const shared!(extended_mask),
                extended = const shared!(extended),
                leave = const shared!(leave),
                resume = const shared!(resume),
                host_rsp = const shared!(host_rsp),
                host_mxcsr = const shared!(host_mxcsr),
                out("r12") _, out("r13") _, out("r14") _, out("r15") _,
                clobber_abi("sysv64"),
            );
        }
    }
}

const _: () = assert!(offset_of!(Shared, cpu) == 0 && size_of::<Shared>() <= 1 << 16);

impl Deref for Context {
    type Target = Shared;
    fn deref(&self) -> &Shared {
        // SAFETY: the area is mapped for as long as `self` lives, and there is one context at a time.
        unsafe { &*(ENGINE_DATA.start as *const Shared) }
    }
}

impl DerefMut for Context {
    fn deref_mut(&mut self) -> &mut Shared {
        // SAFETY: as in `deref`; translated code runs only within `enter`, which borrows `self`.
        unsafe { &mut *(ENGINE_DATA.start as *mut Shared) }
    }
}
