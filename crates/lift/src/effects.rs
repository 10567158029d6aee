//! What an instruction reads and writes, for those that run natively.

use iced_x86::{
    Decoder, DecoderOptions, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register, RflagsBits, UsedMemory,
};
use probity_model::{Cpu, GuestAddress, gpr};

const STATUS_FLAGS: u32 =
    RflagsBits::CF | RflagsBits::PF | RflagsBits::AF | RflagsBits::ZF | RflagsBits::SF | RflagsBits::OF;

/// What one instruction may touch. Register sets have a bit for each index in [`Cpu`]. The default touches nothing.
///
/// For `syscall` this covers the registers that the kernel changes, but neither arguments nor memory.
#[derive(Clone, Debug, Default)]
pub struct Effects {
    /// `INVALID` for bytes that are no instruction.
    pub mnemonic: Mnemonic,
    /// General registers read, those of addresses included.
    pub gprs_read: u16,
    /// General registers written, even in part.
    pub gprs_written: u16,
    /// Vector registers read.
    pub vectors_read: u16,
    /// Vector registers written, even in part.
    pub vectors_written: u16,
    /// Whether it reads a status flag.
    pub reads_flags: bool,
    /// Whether it changes one.
    pub writes_flags: bool,
    memory: Vec<UsedMemory>,
}

/// A range of memory that an instruction may touch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryAccess {
    /// The first byte.
    pub address: GuestAddress,
    /// Zero where the instruction does not say, as with `xsave`.
    pub bytes: usize,
    /// Whether it may be read.
    pub read: bool,
    /// Whether it may be written.
    pub written: bool,
}

impl Effects {
    /// The effects of the instruction that starts `code`, which is at `address`.
    pub fn decode(code: &[u8], address: GuestAddress) -> Self {
        Self::of(&Decoder::with_ip(64, code, address.0, DecoderOptions::NONE).decode())
    }

    pub(crate) fn of(instruction: &Instruction) -> Self {
        let mut factory = InstructionInfoFactory::new();
        let info = factory.info(instruction);
        let mut effects = Self {
            mnemonic: instruction.mnemonic(),
            reads_flags: instruction.rflags_read() & STATUS_FLAGS != 0,
            writes_flags: instruction.rflags_modified() & STATUS_FLAGS != 0,
            memory: info.used_memory().to_vec(),
            ..Self::default()
        };
        for used in info.used_registers() {
            let register = used.register().full_register();
            let (read, written) = match register {
                _ if register.is_gpr64() => (&mut effects.gprs_read, &mut effects.gprs_written),
                _ if register.is_zmm() && register.number() < 16 => {
                    (&mut effects.vectors_read, &mut effects.vectors_written)
                }
                _ => continue,
            };
            *read |= u16::from(reads(used.access())) << register.number();
            *written |= u16::from(writes(used.access())) << register.number();
        }
        match effects.mnemonic {
            Mnemonic::Syscall => effects.gprs_written |= 1 << gpr::RAX,
            Mnemonic::Fxrstor | Mnemonic::Fxrstor64 | Mnemonic::Xrstor | Mnemonic::Xrstor64 => {
                effects.vectors_written = u16::MAX;
            }
            _ => {}
        }
        effects
    }

    /// The memory operands, given the registers before the instruction runs. Those of gathers and scatters are
    /// left out.
    pub fn memory<'a>(&'a self, cpu: &'a Cpu) -> impl Iterator<Item = MemoryAccess> + 'a {
        self.memory.iter().filter_map(|used| {
            let address = used.virtual_address(0, |register, _, _| match register {
                Register::FS => Some(cpu.fs_base),
                Register::AL => Some(cpu.gpr[gpr::RAX] & 0xff),
                _ if register.is_segment_register() => Some(0),
                _ => register.is_gpr().then(|| cpu.gpr[register.full_register().number()]),
            })?;
            let (read, written) = (reads(used.access()), writes(used.access()));
            Some(MemoryAccess { address: GuestAddress(address), bytes: used.memory_size().size(), read, written })
        })
    }
}

fn reads(access: OpAccess) -> bool {
    matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

fn writes(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}
