//! Tells whether a branch tests the result of a call that only the system can make fail.

use probity_engine::Machine;
use probity_engine::iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use probity_model::GuestAddress;

/// Without leading underscores, and without the `64`, `_unlocked` or `_chk` of their variants.
const FALLIBLE: &str = "access aligned_alloc asprintf calloc chdir chmod close closedir dup dup2 fchmod fchown fclose \
    fcntl fdopen ferror fflush fileno fopen fork fprintf fputc fputs freopen fseek fseeko fstat fsync ftell ftello \
    ftruncate fwrite getcwd ioctl lseek lstat malloc memalign mkdir mkstemp mmap mremap open openat opendir overflow \
    pipe posix_memalign pread printf pthread_create putc putchar puts pwrite read realloc reallocarray rename stat \
    strdup strndup tmpfile unlink vasprintf vfprintf write writev";

pub fn is_fallible(function: &str) -> bool {
    let name = function.trim_start_matches('_');
    let name = ["_chk", "_unlocked", "64"].iter().fold(name, |name, end| name.strip_suffix(end).unwrap_or(name));
    FALLIBLE.split_whitespace().any(|known| known == name)
}

/// A register, or a memory operand by its base and displacement.
type Holder = (Register, Option<u64>);

fn holder(instruction: &Instruction, operand: u32) -> Option<Holder> {
    match instruction.op_kind(operand) {
        _ if operand >= instruction.op_count() => None,
        OpKind::Register => Some((instruction.op_register(operand).full_register(), None)),
        OpKind::Memory => Some((instruction.memory_base(), Some(instruction.memory_displacement64()))),
        _ => None,
    }
}

/// Whether the flags at `branch` come from what was in `rax` at `after_call`, going straight from one to the other.
pub fn tests_result(machine: &Machine, after_call: GuestAddress, branch: GuestAddress) -> bool {
    let code = machine.code(after_call, (branch.0 - after_call.0) as usize);
    let (mut holders, mut in_flags) = (vec![(Register::RAX, None)], false);
    for instruction in &mut Decoder::with_ip(64, code, after_call.0, DecoderOptions::NONE) {
        let [to, from] = [0, 1].map(|operand| holder(&instruction, operand));
        let holds = |holder: Option<Holder>| holder.is_some_and(|holder| holders.contains(&holder));
        let (to_holds, from_holds) = (holds(to), holds(from));
        if instruction.rflags_modified() != 0 {
            in_flags = to_holds || from_holds;
        } else if matches!(instruction.mnemonic(), Mnemonic::Mov | Mnemonic::Movsxd | Mnemonic::Movzx | Mnemonic::Lea) {
            holders.retain(|holder| Some(*holder) != to);
            holders.extend(to.filter(|_| from_holds));
        }
    }
    in_flags
}
