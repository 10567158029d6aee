//! Instructions that cannot just be copied into a code cache, so that the engine carries them out itself.

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};
use probity_model::Cpu;
use probity_model::gpr::{R11, RAX, RCX};

use crate::context::Fault;

pub const ARCH_SET_GS: i32 = 0x1001;
pub const ARCH_SET_FS: i32 = 0x1002;
pub const ARCH_GET_FS: i32 = 0x1003;

pub fn is_emulated(instruction: &Instruction, sealed: bool) -> bool {
    use Mnemonic::*;
    match instruction.flow_control() {
        FlowControl::Next => {
            sealed && matches!(instruction.mnemonic(), Cpuid | Rdtsc | Rdtscp | Rdrand | Rdseed | Rdpid | Wrpkru)
                || matches!(instruction.mnemonic(), Hlt | Rdfsbase | Wrfsbase | Wrgsbase | Lfs | Lgs)
                || matches!(instruction.mnemonic(), Mov | Pop)
                    && instruction.op0_kind() == OpKind::Register
                    && matches!(instruction.op0_register(), Register::FS | Register::GS)
        }
        FlowControl::ConditionalBranch => false,
        FlowControl::UnconditionalBranch => !instruction.is_jmp_short_or_near(),
        FlowControl::IndirectBranch => !instruction.is_jmp_near_indirect(),
        FlowControl::Call => !instruction.is_call_near(),
        FlowControl::IndirectCall => !instruction.is_call_near_indirect(),
        FlowControl::Return => instruction.mnemonic() != Ret,
        _ => true,
    }
}

/// A general register's value, or a segment's base.
pub fn register_value(cpu: &Cpu, register: Register) -> u64 {
    match register {
        Register::FS => cpu.fs_base,
        Register::AH | Register::CH | Register::DH | Register::BH => {
            cpu.gpr[register.full_register().number()] >> 8 & 0xff
        }
        _ if register.is_gpr() => cpu.gpr[register.full_register().number()] & u64::MAX >> (64 - 8 * register.size()),
        _ => 0,
    }
}

pub fn set_register(cpu: &mut Cpu, register: Register, value: u64) {
    let full = &mut cpu.gpr[register.full_register().number()];
    *full = match register.size() {
        2 => *full & !0xffff | value & 0xffff,
        4 => value & 0xffff_ffff,
        _ => value,
    };
}

/// Does to the registers what `syscall` does, and gives the call's number and arguments.
pub fn enter_kernel(cpu: &mut Cpu, next: u64) -> (i64, [u64; 6]) {
    (cpu.rip, cpu.gpr[RCX], cpu.gpr[R11]) = (next, next, cpu.rflags);
    cpu.system_call()
}

/// A thread pointer must be a user-space address.
pub fn is_thread_pointer(value: u64) -> bool {
    value < 0x7fff_ffff_f000
}

/// Carries out an instruction other than `syscall`, with `rip` at it. Those that would take FS or GS from the
/// engine, or leave 64-bit code, are illegal.
pub fn carry_out(cpu: &mut Cpu, instruction: &Instruction) -> Result<(), Fault> {
    const ILLEGAL_OPERAND: i32 = 2;
    let fault = |signal, code| Err(Fault::of_instruction(signal, code, instruction.ip()));
    match instruction.mnemonic() {
        Mnemonic::Rdfsbase => set_register(cpu, instruction.op0_register(), cpu.fs_base),
        Mnemonic::Wrfsbase => cpu.fs_base = register_value(cpu, instruction.op0_register()),
        // A transaction may always abort.
        Mnemonic::Xbegin => {
            (cpu.gpr[RAX], cpu.rip) = (0, instruction.near_branch_target());
            return Ok(());
        }
        Mnemonic::Int3 | Mnemonic::Int1 => {
            cpu.rip = instruction.next_ip();
            return fault(libc::SIGTRAP, libc::SI_KERNEL);
        }
        Mnemonic::Hlt | Mnemonic::Int => return fault(libc::SIGSEGV, libc::SI_KERNEL),
        _ => return fault(libc::SIGILL, ILLEGAL_OPERAND),
    }
    cpu.rip = instruction.next_ip();
    Ok(())
}
