//! Instructions that the engine carries out itself, because their real results would differ from run to run or
//! would reach past the seal.

use std::arch::x86_64::__cpuid_count;

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};
use probity_model::gpr::{RAX, RBX, RCX, RDX};
use probity_model::{Cpu, Outcome};

use crate::context::Fault;
use crate::sealed::Sealed;

pub fn is_emulated(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    match instruction.flow_control() {
        FlowControl::Next => {
            matches!(instruction.mnemonic(), Cpuid | Rdtsc | Rdtscp | Rdrand | Rdseed | Rdpid | Hlt | Wrpkru)
                || matches!(instruction.mnemonic(), Rdfsbase | Wrfsbase | Wrgsbase | Lfs | Lgs)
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

/// CPUID as the host answers it, less what the seal cannot repeat or the lifter does not model.
fn sealed_cpuid(leaf: u32, subleaf: u32) -> [u32; 4] {
    const RDRAND: u32 = 1 << 30;
    // HLE, RTM, RDSEED, and AVX-512 F, DQ, IFMA, PF, ER, CD, BW and VL.
    const LEAF_7_EBX: u32 = 1 << 4 | 1 << 11 | 1 << 18 | 0xdc23_0000;
    // PKU, OSPKE, WAITPKG, shadow stacks, RDPID, and AVX-512 VBMI, VBMI2, VNNI, BITALG and VPOPCNTDQ.
    const LEAF_7_ECX: u32 = 0xb8 | 1 << 22 | 0x5842;
    // AMX, and AVX-512 4VNNIW, 4FMAPS, VP2INTERSECT and FP16.
    const LEAF_7_EDX: u32 = 0x0340_0000 | 0x0080_010c;
    let real = __cpuid_count(leaf, subleaf);
    let [eax, ebx, ecx, edx] = [real.eax, real.ebx, real.ecx, real.edx];
    match (leaf, subleaf) {
        // The top of EBX, and the leaves below, tell which core this is.
        (1, _) => [eax, ebx & 0x00ff_ffff, ecx & !RDRAND, edx],
        (0xb | 0x1f, _) => [eax, ebx, ecx, 0],
        (0x8000_001e, _) => [0, ebx & !0xff, ecx & !0xff, edx],
        (7, 0) => [eax, ebx & !LEAF_7_EBX, ecx & !LEAF_7_ECX, edx & !LEAF_7_EDX],
        // AVX-512 BF16, AVX10 and APX.
        (7, 1) => [eax & !(1 << 5), ebx, ecx, edx & !(1 << 19 | 1 << 21)],
        _ => [eax, ebx, ecx, edx],
    }
}

impl Sealed {
    /// Carries out an instruction other than `syscall`, with `rip` at it.
    pub fn emulate(&mut self, instruction: &Instruction) -> Result<(), Outcome> {
        let fault = |signal, code| Fault { signal, code, address: instruction.ip(), at: instruction.ip() };
        let register = instruction.op0_register();
        match instruction.mnemonic() {
            Mnemonic::Cpuid => {
                let asked = (self.context.cpu.gpr[RAX] as u32, self.context.cpu.gpr[RCX] as u32);
                // In a virtual machine the real instruction takes tens of microseconds.
                let answer = self.cpuid_answers.entry(asked).or_insert_with(|| sealed_cpuid(asked.0, asked.1));
                for (register, value) in [RAX, RBX, RCX, RDX].into_iter().zip(*answer) {
                    self.context.cpu.gpr[register] = value.into();
                }
            }
            Mnemonic::Rdtsc | Mnemonic::Rdtscp => {
                let cycles = 3 * self.read_clock();
                let gpr = &mut self.context.cpu.gpr;
                (gpr[RAX], gpr[RDX]) = (cycles & 0xffff_ffff, cycles >> 32);
                if instruction.mnemonic() == Mnemonic::Rdtscp {
                    gpr[RCX] = 0;
                }
            }
            Mnemonic::Rdrand | Mnemonic::Rdseed => {
                let value = self.random().u64(..);
                self.set_register(register, value);
                self.context.cpu.rflags = self.context.cpu.rflags & !0x8d5 | 1;
            }
            Mnemonic::Rdpid => self.set_register(register, 0),
            Mnemonic::Rdfsbase => self.set_register(register, self.context.cpu.fs_base),
            Mnemonic::Wrfsbase => self.context.cpu.fs_base = register_value(&self.context.cpu, register),
            Mnemonic::Int3 | Mnemonic::Int1 => {
                self.context.cpu.rip = instruction.next_ip();
                return self.fault(fault(libc::SIGTRAP, libc::SI_KERNEL));
            }
            Mnemonic::Hlt | Mnemonic::Int => return self.fault(fault(libc::SIGSEGV, libc::SI_KERNEL)),
            Mnemonic::INVALID | Mnemonic::Ud0 | Mnemonic::Ud1 | Mnemonic::Ud2 => {
                return self.fault(fault(libc::SIGILL, 2));
            }
            other => {
                self.note(format!("the instruction `{other:?}` is not supported, and was taken as illegal"));
                return self.fault(fault(libc::SIGILL, 2));
            }
        }
        self.context.cpu.rip = instruction.next_ip();
        Ok(())
    }

    fn set_register(&mut self, register: Register, value: u64) {
        let full = &mut self.context.cpu.gpr[register.full_register().number()];
        *full = match register.size() {
            2 => *full & !0xffff | value & 0xffff,
            4 => value & 0xffff_ffff,
            _ => value,
        };
    }
}
