//! What the engine does on a program's behalf without checking first: memory accesses that may fault, and system
//! calls that a signal may cut short. The signal handler knows these routines by their addresses.

use std::arch::global_asm;

use probity_model::GuestAddress;

use crate::context::shared;
use crate::memory::BadAccess;

/// No system call gives this: the kernel keeps these numbers for its own restarts.
const NOT_STARTED: i64 = -512;

global_asm!(
    ".macro probity_label name", ".globl \\name", ".hidden \\name", "\\name:", ".endm",
    "probity_label probity_copy", "mov rcx, rdx", "rep movsb", "xor edx, edx", "ret",
    "probity_label probity_load_1", "movzx eax, byte ptr [rdi]", "xor edx, edx", "ret",
    "probity_label probity_load_2", "movzx eax, word ptr [rdi]", "xor edx, edx", "ret",
    "probity_label probity_load_4", "mov eax, [rdi]", "xor edx, edx", "ret",
    "probity_label probity_load_8", "mov rax, [rdi]", "xor edx, edx", "ret",
    "probity_label probity_store_1", "mov [rdi], sil", "xor edx, edx", "ret",
    "probity_label probity_store_2", "mov [rdi], si", "xor edx, edx", "ret",
    "probity_label probity_store_4", "mov [rdi], esi", "xor edx, edx", "ret",
    "probity_label probity_store_8", "mov [rdi], rsi", "xor edx, edx", "ret",
    "probity_label probity_refused", "mov edx, 1", "ret",

    "probity_label probity_system_call",
    "mov rax, rdi", "mov rdi, [rsi]", "mov rdx, [rsi + 16]", "mov r10, [rsi + 24]",
    "mov r8, [rsi + 32]", "mov r9, [rsi + 40]", "mov rsi, [rsi + 8]",
    "cmp dword ptr fs:[probity_shared@tpoff + {signal_waits}], 0", "jne probity_not_started",
    "syscall",
    "probity_label probity_started", "ret",
    "probity_label probity_not_started", "mov rax, {not_started}", "ret",
    ".purgem probity_label",
    signal_waits = const shared!(signal_waits),
    not_started = const NOT_STARTED,
);

#[repr(C)]
struct Attempt {
    value: u64,
    refused: u64,
}

unsafe extern "sysv64" {
    fn probity_copy(to: u64, from: u64, length: usize) -> Attempt;
    fn probity_load_1(address: u64) -> Attempt;
    fn probity_load_2(address: u64) -> Attempt;
    fn probity_load_4(address: u64) -> Attempt;
    fn probity_load_8(address: u64) -> Attempt;
    fn probity_store_1(address: u64, value: u64) -> Attempt;
    fn probity_store_2(address: u64, value: u64) -> Attempt;
    fn probity_store_4(address: u64, value: u64) -> Attempt;
    fn probity_store_8(address: u64, value: u64) -> Attempt;
    fn probity_refused();
    fn probity_system_call(number: i64, arguments: &[u64; 6]) -> i64;
    fn probity_started();
    fn probity_not_started();
}

impl Attempt {
    fn result(self, address: u64) -> Result<u64, BadAccess> {
        if self.refused == 0 { Ok(self.value) } else { Err(BadAccess(GuestAddress(address))) }
    }
}

/// Where to go on, if the fault was in one of these accesses.
pub fn after_fault(at: u64) -> Option<u64> {
    let refused = probity_refused as *const () as u64;
    (probity_copy as *const () as u64..refused).contains(&at).then_some(refused)
}

/// Where to go on, if a system call is about to start here. The kernel also comes back here to restart one.
pub fn before_system_call(at: u64) -> Option<u64> {
    let window = probity_system_call as *const () as u64..probity_started as *const () as u64;
    window.contains(&at).then_some(probity_not_started as *const () as u64)
}

/// A program that shares the host's address space. It can touch whatever it names, and so can this.
/// Faults must be caught for as long as one is used.
#[derive(Clone, Copy)]
pub struct Unchecked;

impl Unchecked {
    pub fn read(self, address: u64, into: &mut [u8]) -> Result<(), BadAccess> {
        // SAFETY: see the type.
        unsafe { probity_copy(into.as_mut_ptr() as u64, address, into.len()) }.result(address).map(drop)
    }

    pub fn write(self, address: u64, bytes: &[u8]) -> Result<(), BadAccess> {
        // SAFETY: see the type.
        unsafe { probity_copy(address, bytes.as_ptr() as u64, bytes.len()) }.result(address).map(drop)
    }

    #[inline(always)]
    pub fn load(self, address: u64, bytes: u8) -> Result<u64, BadAccess> {
        // SAFETY: see the type.
        let attempt = unsafe {
            match bytes {
                8 => probity_load_8(address),
                4 => probity_load_4(address),
                2 => probity_load_2(address),
                _ => probity_load_1(address),
            }
        };
        attempt.result(address)
    }

    #[inline(always)]
    pub fn store(self, address: u64, bytes: u8, value: u64) -> Result<(), BadAccess> {
        // SAFETY: see the type.
        let attempt = unsafe {
            match bytes {
                8 => probity_store_8(address, value),
                4 => probity_store_4(address, value),
                2 => probity_store_2(address, value),
                _ => probity_store_1(address, value),
            }
        };
        attempt.result(address).map(drop)
    }

    pub fn words<const N: usize>(self, address: u64) -> Result<[u64; N], BadAccess> {
        let mut bytes = [[0; 8]; N];
        self.read(address, bytes.as_flattened_mut())?;
        Ok(bytes.map(u64::from_le_bytes))
    }

    pub fn put_words(self, address: u64, words: &[u64]) -> Result<(), BadAccess> {
        // SAFETY: see the type.
        unsafe { probity_copy(address, words.as_ptr() as u64, size_of_val(words)) }.result(address).map(drop)
    }

    /// The bytes up to a NUL.
    pub fn text(self, address: u64) -> Result<Vec<u8>, BadAccess> {
        let bytes = (address..).map(|at| self.load(at, 1).map(|byte| byte as u8));
        bytes.take_while(|byte| *byte != Ok(0)).collect()
    }

    /// `None` if a signal came first, and must be delivered before the call is made again.
    pub fn system_call(self, number: i64, arguments: &[u64; 6]) -> Option<i64> {
        // SAFETY: see the type. The caller keeps back the calls that would break the host.
        Some(unsafe { probity_system_call(number, arguments) }).filter(|&result| result != NOT_STARTED)
    }
}
