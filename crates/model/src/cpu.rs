//! A thread's registers.

/// The registers that the engine and the evaluator exchange. The x87 stack is not among them:
/// only instructions that run natively touch it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[repr(C, align(32))]
pub struct Cpu {
    /// YMM0 to YMM15, least significant byte first.
    pub ymm: [[u8; 32]; 16],
    /// General registers in encoding order; see [`gpr`].
    pub gpr: [u64; 16],
    /// The next instruction.
    pub rip: u64,
    /// RFLAGS.
    pub rflags: u64,
    /// The base of the FS segment: the thread pointer.
    pub fs_base: u64,
    /// The SSE control and status register.
    pub mxcsr: u32,
}

impl Cpu {
    /// The number and the arguments of the system call that is about to be made.
    #[inline]
    pub fn system_call(&self) -> (i64, [u64; 6]) {
        use gpr::*;
        (self.gpr[RAX] as i64, [RDI, RSI, RDX, R10, R8, R9].map(|register| self.gpr[register]))
    }
}

/// Indices into [`Cpu::gpr`].
#[allow(missing_docs)]
pub mod gpr {
    pub const RAX: usize = 0;
    pub const RCX: usize = 1;
    pub const RDX: usize = 2;
    pub const RBX: usize = 3;
    pub const RSP: usize = 4;
    pub const RBP: usize = 5;
    pub const RSI: usize = 6;
    pub const RDI: usize = 7;
    pub const R8: usize = 8;
    pub const R9: usize = 9;
    pub const R10: usize = 10;
    pub const R11: usize = 11;
}
