//! The instructions whose real results would differ from run to run.

use std::arch::x86_64::__cpuid_count;

use iced_x86::{Instruction, Mnemonic};
use probity_model::gpr::{RAX, RBX, RCX, RDX};

use super::Sealed;
use crate::context::Fault;
use crate::emulate::{carry_out, set_register};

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
    pub fn emulate(&mut self, instruction: &Instruction) -> Result<(), Fault> {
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
                set_register(&mut self.context.cpu, register, value);
                self.context.cpu.rflags = self.context.cpu.rflags & !0x8d5 | 1;
            }
            Mnemonic::Rdpid => set_register(&mut self.context.cpu, register, 0),
            _ => return carry_out(&mut self.context.cpu, instruction),
        }
        self.context.cpu.rip = instruction.next_ip();
        Ok(())
    }
}
