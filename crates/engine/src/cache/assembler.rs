//! The machine code that the translator adds. Nothing here changes the flags unless it says so, and nothing
//! touches the program's stack but calls and returns.
//!
//! Other threads may be running code that is being patched. Each patch is therefore one store within one cache line.

use iced_x86::{ConditionCode, Register};

use crate::context::{shared, shared_offset};
use crate::tool::SHADOW;

/// An address in a code cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CacheAddress(pub u64);

/// A jump whose target is filled in later: the address just past its 32-bit displacement.
#[derive(Clone, Copy, Debug)]
pub struct Hole(u64);

/// Five bytes that can be switched between a jump and nothing.
#[derive(Clone, Copy, Debug)]
pub struct Switch(pub CacheAddress);

/// Data that translated code can name with no register.
#[derive(Clone, Copy)]
pub enum Place {
    /// An address below 2 GiB.
    Low(u32),
    /// An offset into the thread's [`crate::context::Shared`].
    Thread(usize),
}

/// What a store writes.
#[derive(Clone, Copy)]
pub enum Source {
    Register(Register),
    Constant(u64),
}

pub const SPILL_RAX: Place = Place::Thread(shared!(spills));
pub const SPILL_RCX: Place = Place::Thread(shared!(spills) + 8);
pub const SPILL_OTHER: Place = Place::Thread(shared!(spills) + 16);
/// For the registers that a block's records borrow.
pub const SPILL_SPARES: [Place; 2] = [Place::Thread(shared!(spills) + 24), Place::Thread(shared!(spills) + 32)];
pub const LOG_CURSOR: Place = Place::Thread(shared!(log_cursor));
const FUEL: Place = Place::Thread(shared!(fuel));

const CACHE_LINE: u64 = 64;
const NOPS: [&[u8]; 8] = [
    &[],
    &[0x90],
    &[0x66, 0x90],
    &[0x0f, 0x1f, 0x00],
    &[0x0f, 0x1f, 0x40, 0x00],
    &[0x0f, 0x1f, 0x44, 0x00, 0x00],
    &[0x66, 0x0f, 0x1f, 0x44, 0x00, 0x00],
    &[0x0f, 0x1f, 0x80, 0x00, 0x00, 0x00, 0x00],
];

/// Appends to a writable code area. Its owner makes sure that there is room.
pub struct Assembler {
    cursor: u64,
}

impl Assembler {
    pub fn new(start: u64) -> Self {
        Self { cursor: start }
    }

    pub fn here(&self) -> CacheAddress {
        CacheAddress(self.cursor)
    }

    #[inline]
    pub fn bytes(&mut self, bytes: &[u8]) {
        // SAFETY: the cache is mapped writable, and is flushed while there is still room for a whole trace.
        unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), self.cursor as *mut u8, bytes.len()) };
        self.cursor += bytes.len() as u64;
    }

    /// An opcode, and a 32-bit displacement or constant.
    #[inline]
    pub fn with_word(&mut self, opcode: &[u8], word: u32) {
        self.bytes(opcode);
        self.bytes(&word.to_le_bytes());
    }

    /// `field` is ModRM's middle field.
    #[inline]
    pub fn at(&mut self, opcode: &[u8], field: u8, place: Place) {
        let displacement = match place {
            Place::Low(address) => address,
            Place::Thread(offset) => {
                self.bytes(&[0x64]);
                (shared_offset() + offset as i64) as u32
            }
        };
        self.bytes(opcode);
        self.with_word(&[field << 3 | 4, 0x25], displacement);
    }

    fn move_register(&mut self, opcode: u8, register: Register, place: Place) {
        let number = register.number() as u8;
        self.at(&[0x48 | number >> 3 << 2, opcode], number & 7, place);
    }

    pub fn store(&mut self, place: Place, register: Register) {
        self.move_register(0x89, register, place);
    }

    pub fn load(&mut self, register: Register, place: Place) {
        self.move_register(0x8b, register, place);
    }

    pub fn constant(&mut self, register: Register, value: u64) {
        let number = register.number() as u8;
        self.bytes(&[0x48 | number >> 3, 0xb8 | number & 7]);
        self.bytes(&value.to_le_bytes());
    }

    pub fn spill_pair(&mut self) {
        self.store(SPILL_RAX, Register::RAX);
        self.store(SPILL_RCX, Register::RCX);
    }

    pub fn restore_pair(&mut self) {
        self.load(Register::RAX, SPILL_RAX);
        self.load(Register::RCX, SPILL_RCX);
    }

    /// Keeps the arithmetic flags in `ax`.
    pub fn save_flags(&mut self) {
        self.bytes(&[0x9f, 0x0f, 0x90, 0xc0]); // lahf; seto al
    }

    pub fn restore_flags(&mut self) {
        self.bytes(&[0x04, 0x7f, 0x9e]); // add al, 127; sahf
    }

    /// Pads until the `length` bytes that start `skip` bytes on lie within one cache line.
    fn keep_together(&mut self, skip: usize, length: u64) {
        let left = CACHE_LINE - (self.cursor + skip as u64) % CACHE_LINE;
        if left < length {
            self.bytes(NOPS[left as usize]);
        }
    }

    fn hole(&mut self, opcode: &[u8]) -> Hole {
        self.keep_together(opcode.len(), 4);
        self.with_word(opcode, 0);
        Hole(self.cursor)
    }

    pub fn jump(&mut self) -> Hole {
        self.hole(&[0xe9])
    }

    pub fn jump_to(&mut self, target: CacheAddress) {
        let jump = self.jump();
        self.point(jump, target);
    }

    pub fn call(&mut self) -> Hole {
        self.hole(&[0xe8])
    }

    pub fn jump_if(&mut self, condition: ConditionCode) -> Hole {
        self.hole(&[0x0f, 0x80 | encoding(condition)])
    }

    pub fn jump_unless(&mut self, condition: ConditionCode) -> Hole {
        self.hole(&[0x0f, 0x80 | (encoding(condition) ^ 1)])
    }

    /// Jumps unless this branch, which has only a short form, is taken.
    pub fn jump_unless_short(&mut self, opcode: &[u8]) -> Hole {
        self.hole(&[opcode, &[5, 0xe9]].concat())
    }

    /// Jumps unless `rcx` is 0.
    pub fn jump_if_rcx(&mut self) -> Hole {
        self.hole(&[0xe3, 5, 0xe9])
    }

    /// Pushes a 64-bit constant, which is also stored at `stored`.
    pub fn push(&mut self, value: u64, stored: CacheAddress) {
        match i32::try_from(value) {
            Ok(short) => self.with_word(&[0x68], short as u32),
            Err(_) => self.relative(&[0xff, 0x35], stored),
        }
    }

    /// An instruction that ends with a RIP-relative operand.
    fn relative(&mut self, opcode: &[u8], operand: CacheAddress) {
        self.with_word(opcode, operand.0.wrapping_sub(self.cursor + opcode.len() as u64 + 4) as u32);
    }

    pub fn point(&mut self, hole: Hole, target: CacheAddress) {
        let displacement = target.0.wrapping_sub(hole.0) as u32;
        // SAFETY: a hole lies in the writable cache.
        unsafe { std::arch::asm!("mov [{}], {:e}", in(reg) hole.0 - 4, in(reg) displacement, options(nostack)) };
    }

    /// Points the hole at what comes next.
    pub fn bind(&mut self, hole: Hole) {
        self.point(hole, self.here());
    }

    /// It does nothing at first.
    pub fn switch(&mut self) -> Switch {
        self.keep_together(0, 8);
        let switch = Switch(self.here());
        self.bytes(NOPS[5]);
        switch
    }

    pub fn set_switch(&mut self, Switch(at): Switch, target: Option<CacheAddress>) {
        // SAFETY: a switch and the three bytes after it lie in the writable cache, which only its holder changes.
        let mut bytes = unsafe { (at.0 as *const [u8; 8]).read() };
        bytes[..5].copy_from_slice(NOPS[5]);
        if let Some(target) = target {
            bytes[0] = 0xe9;
            bytes[1..5].copy_from_slice(&(target.0.wrapping_sub(at.0 + 5) as u32).to_le_bytes());
        }
        // SAFETY: as above.
        unsafe { std::arch::asm!("mov [{}], {}", in(reg) at.0, in(reg) u64::from_le_bytes(bytes), options(nostack)) };
    }

    /// `lea rsp, [rsp + bytes]`
    pub fn move_stack(&mut self, bytes: i32) {
        match i8::try_from(bytes) {
            Ok(short) => self.bytes(&[0x48, 0x8d, 0x64, 0x24, short as u8]),
            Err(_) => self.with_word(&[0x48, 0x8d, 0xa4, 0x24], bytes as u32),
        }
    }

    pub fn pop_rcx(&mut self) {
        self.bytes(&[0x59]);
    }

    pub fn push_rcx(&mut self) {
        self.bytes(&[0x51]);
    }

    pub fn leave(&mut self, exit: u32) {
        self.at(&[0xc7], 0, Place::Thread(shared!(exit)));
        self.bytes(&exit.to_le_bytes());
        self.at(&[0xff], 4, Place::Thread(shared!(leave)));
    }

    /// Puts the low 16 bits of the register in `rcx`.
    pub fn select_chain(&mut self, register: Register) {
        let number = register.number() as u8;
        self.bytes(&[0x41, 0x0f, 0xb7, 0xc8 | number & 7][usize::from(number < 8)..]); // movzx ecx, r16
    }

    pub fn jump_through(&mut self, table: u32) {
        self.with_word(&[0xff, 0x24, 0xcd], table); // jmp [table + rcx * 8]
    }

    pub fn call_through(&mut self, table: u32) {
        self.with_word(&[0xff, 0x14, 0xcd], table); // call [table + rcx * 8]
    }

    /// A real `ret`, which the CPU predicts from the matching `call`. The program's return address stays on the stack.
    pub fn return_through(&mut self, table: u32) {
        self.with_word(&[0x0f, 0xb7, 0x0c, 0x24, 0xff, 0x34, 0xcd], table); // movzx ecx, word [rsp]; push [table + rcx * 8]
        self.bytes(&[0xc3]);
    }

    /// Goes on if the popped address is the one stored at `constant`; else takes the hole. Changes the flags.
    pub fn return_landing(&mut self, constant: CacheAddress) -> Hole {
        self.pop_rcx();
        self.relative(&[0x48, 0x3b, 0x0d], constant); // cmp rcx, [...]
        let other = self.jump_if(ConditionCode::ne);
        self.load(Register::RCX, SPILL_RCX);
        other
    }

    pub fn return_landing_keeping_flags(&mut self, address: u64) -> Hole {
        self.pop_rcx();
        self.store(SPILL_RAX, Register::RAX);
        self.constant(Register::RAX, address.wrapping_neg());
        self.bytes(&[0x48, 0x91]); // xchg rax, rcx
        self.add_rax_to_rcx();
        self.bytes(&[0xe3, 0]); // jrcxz
        let skip_from = self.cursor;
        self.bytes(&[0x48, 0x89, 0xc1]); // mov rcx, rax
        self.load(Register::RAX, SPILL_RAX);
        let other = self.jump();
        Self::new(skip_from - 1).bytes(&[(self.cursor - skip_from) as u8]);
        self.restore_pair();
        other
    }

    /// Goes on if the call is to this address; else takes the hole. Changes the flags.
    pub fn call_landing(&mut self, address: u64) -> Hole {
        self.constant(Register::RCX, address);
        self.move_register(0x3b, Register::RCX, SPILL_OTHER); // cmp
        let other = self.jump_if(ConditionCode::ne);
        self.load(Register::RCX, SPILL_RCX);
        other
    }

    /// Takes the hole unless `rax` has this value. Changes `rcx`.
    pub fn jump_unless_rax_is(&mut self, value: u64) -> Hole {
        self.constant(Register::RCX, value.wrapping_neg());
        self.add_rax_to_rcx();
        self.jump_if_rcx()
    }

    pub fn add_rax_to_rcx(&mut self) {
        self.add_register(Register::RCX, Register::RAX);
    }

    /// Adds the program's thread pointer, by way of `scratch`.
    pub fn add_thread_base(&mut self, address: Register, scratch: Register) {
        self.load(scratch, Place::Thread(shared!(cpu.fs_base)));
        self.add_register(address, scratch);
    }

    /// `lea sum, [sum + other]`
    fn add_register(&mut self, sum: Register, other: Register) {
        let [sum, other] = [sum, other].map(|register| register.number() as u8);
        let prefix = 0x48 | sum >> 3 << 2 | other >> 3 << 1 | sum >> 3;
        self.bytes(&[prefix, 0x8d, 0x44 | (sum & 7) << 3, (other & 7) << 3 | sum & 7, 0]);
    }

    /// Loads 1, 2, 4 or 8 bytes from anywhere into `rax`, zero-extended.
    pub fn load_rax_from(&mut self, address: u64, bytes: usize) {
        self.bytes(match bytes {
            1 => &[0xb8, 0, 0, 0, 0, 0xa0],
            2 => &[0xb8, 0, 0, 0, 0, 0x66, 0xa1],
            4 => &[0xa1],
            _ => &[0x48, 0xa1],
        });
        self.bytes(&address.to_le_bytes());
    }

    /// Goes on, with the borrowed registers put back, if `rax` is this address; else takes the hole.
    pub fn landing(&mut self, address: u64) -> Hole {
        let other = self.jump_unless_rax_is(address);
        self.restore_pair();
        other
    }

    /// Adds 1 to a 16-bit counter.
    pub fn count(&mut self, counter: u32, flags_dead: bool) {
        if flags_dead {
            return self.at(&[0x66, 0xff], 0, Place::Low(counter));
        }
        self.store(SPILL_RCX, Register::RCX);
        self.at(&[0x0f, 0xb7], 1, Place::Low(counter));
        self.advance(Register::RCX, 1);
        self.at(&[0x66, 0x89], 1, Place::Low(counter));
        self.load(Register::RCX, SPILL_RCX);
    }

    pub fn is_near(&self, address: u64) -> bool {
        address.abs_diff(self.cursor) < 0x7fff_0000
    }

    /// Adds 1 to a 64-bit counter anywhere. It may change `spare`.
    pub fn count_wide(&mut self, counter: u64, atomic: bool, flags_dead: bool, spare: Option<Register>) {
        let lock: &[u8] = if atomic { &[0xf0] } else { &[] };
        let near = self.is_near(counter);
        if near && flags_dead {
            self.bytes(lock);
            return self.relative(&[0x48, 0xff, 0x05], CacheAddress(counter)); // inc qword [...]
        }
        if let Some(spare) = spare.filter(|_| near && !atomic) {
            let (prefix, operands) = (0x48 | spare.number() as u8 >> 3 << 2, (spare.number() as u8 & 7) << 3 | 5);
            self.relative(&[prefix, 0x8b, operands], CacheAddress(counter));
            self.advance(spare, 1);
            return self.relative(&[prefix, 0x89, operands], CacheAddress(counter));
        }
        if !atomic {
            self.store(SPILL_RAX, Register::RAX);
            self.load_rax_from(counter, 8);
            self.bytes(&[0x48, 0x8d, 0x40, 0x01, 0x48, 0xa3]); // lea rax, [rax + 1]; mov [...], rax
            self.bytes(&counter.to_le_bytes());
            return self.load(Register::RAX, SPILL_RAX);
        }
        self.spill_pair();
        self.save_flags();
        self.constant(Register::RCX, counter);
        self.bytes(&[0xf0, 0x48, 0xff, 0x01]); // lock inc qword [rcx]
        self.restore_flags();
        self.restore_pair();
    }

    /// `bts`, on `rax` or `rcx`. Changes the flags.
    pub fn set_bit(&mut self, bits: Register, index: Register) {
        let number = index.number() as u8;
        self.bytes(&[0x48 | number >> 3 << 2, 0x0f, 0xab, 0xc0 | (number & 7) << 3 | bits.number() as u8]);
    }

    /// Sets a 16-bit counter to 1.
    pub fn mark(&mut self, counter: u32) {
        self.at(&[0xc6], 0, Place::Low(counter));
        self.bytes(&[1]);
    }

    /// Marks the second of two counters if the condition holds, else the first, without a branch.
    pub fn mark_condition(&mut self, counters: u32, condition: ConditionCode) {
        self.store(SPILL_RCX, Register::RCX);
        self.bytes(&[0x0f, 0x90 | encoding(condition), 0xc1, 0x0f, 0xb6, 0xc9]); // setcc cl; movzx ecx, cl
        self.with_word(&[0xc6, 0x84, 0x09], counters); // mov byte [rcx + rcx + counters], 1
        self.bytes(&[1]);
        self.load(Register::RCX, SPILL_RCX);
    }

    /// Sets the sign flag if the fuel has run out.
    pub fn burn(&mut self, fuel: u8) {
        self.at(&[0x48, 0x83], 5, FUEL);
        self.bytes(&[fuel]);
    }

    /// Takes the hole if the fuel has run out. Changes `rcx`.
    pub fn burn_keeping_flags(&mut self, fuel: u8) -> Hole {
        self.burn_unchecked(fuel);
        self.jump_if_byte(shared!(fuel) + 7)
    }

    /// Changes `rcx`.
    pub fn burn_unchecked(&mut self, fuel: u8) {
        self.load(Register::RCX, FUEL);
        self.advance(Register::RCX, -i32::from(fuel));
        self.store(FUEL, Register::RCX);
    }

    /// Takes the hole unless this byte of the thread's data is 0. Changes `rcx`.
    pub fn jump_if_byte(&mut self, offset: usize) -> Hole {
        self.at(&[0x0f, 0xb6], 1, Place::Thread(offset));
        self.jump_if_rcx()
    }

    /// Takes the hole once the counter has reached `most`, else counts. Changes the flags.
    pub fn count_up_to(&mut self, counter: u32, most: u16) -> Hole {
        self.at(&[0x66, 0x81], 7, Place::Low(counter));
        self.bytes(&most.to_le_bytes());
        let full = self.jump_if(ConditionCode::ae);
        self.count(counter, true);
        full
    }

    /// Takes the hole if the register is below the bound. Changes the flags.
    pub fn jump_if_below(&mut self, register: Register, bound: u32) -> Hole {
        let number = register.number() as u8;
        self.with_word(&[0x48 | number >> 3, 0x81, 0xf8 | number & 7], bound);
        self.jump_if(ConditionCode::b)
    }

    /// `mov [rcx + offset], register`
    pub fn store_field(&mut self, offset: i32, register: Register) {
        self.store_through(Register::RCX, offset, Source::Register(register));
    }

    /// `mov [base + offset], source`
    pub fn store_through(&mut self, base: Register, offset: i32, source: Source) {
        match source {
            Source::Register(register) => self.based(0x48, 0x89, register.number() as u8, base, offset),
            Source::Constant(value) => {
                // One store takes 32 bits, and can extend their sign.
                let (prefix, halves) = if i32::try_from(value as i64).is_ok() { (0x48, 1) } else { (0x40, 2) };
                for half in 0..halves {
                    self.based(prefix, 0xc7, 0, base, offset + 4 * half);
                    self.bytes(&((value >> (32 * half)) as u32).to_le_bytes());
                }
            }
        }
    }

    /// Takes the hole if the register has any of these bits. Changes the flags.
    pub fn jump_if_any(&mut self, register: Register, bits: u32) -> Hole {
        let number = register.number() as u8;
        self.with_word(&[0x40 | number >> 3, 0xf7, 0xc0 | number & 7], bits);
        self.jump_if(ConditionCode::ne)
    }

    /// `lea register, [register + bytes]`
    pub fn advance(&mut self, register: Register, bytes: i32) {
        self.based(0x48, 0x8d, register.number() as u8, register, bytes);
    }

    /// An instruction on `[base + offset]`, with a REX prefix to build on. The base is neither `rsp` nor `r12`.
    pub fn based(&mut self, prefix: u8, opcode: u8, field: u8, base: Register, offset: i32) {
        let base = base.number() as u8;
        self.bytes(&[prefix | field >> 3 << 2 | base >> 3, opcode]);
        let operands = (field & 7) << 3 | base & 7;
        match i8::try_from(offset) {
            Ok(short) => self.bytes(&[0x40 | operands, short as u8]),
            Err(_) => self.with_word(&[0x80 | operands], offset as u32),
        }
    }

    /// Clears the zero flag if anything near the address in `rcx` is forbidden. Changes `rcx`.
    pub fn test_shadow_roughly(&mut self, bytes: u32) {
        self.bytes(&[0x48, 0xc1, 0xe9, 3]); // shr rcx, 3
        let compare: &[u8] = match bytes {
            ..=1 => &[0x80],
            2..=9 => &[0x66, 0x83],
            10..=25 => &[0x83],
            _ => &[0x48, 0x83],
        };
        self.bytes(compare);
        self.with_word(&[0xb9], SHADOW.start as u32); // cmp [rcx + shadow], 0
        self.bytes(&[0]);
    }

    /// Clears the zero flag if one of up to 32 bytes at the address in `rcx` is forbidden. Changes `rax` and `rcx`.
    pub fn test_shadow(&mut self, bytes: u32) {
        self.bytes(&[0x48, 0x89, 0xc8, 0x48, 0xc1, 0xe8, 3, 0x83, 0xe1, 7]); // mov rax, rcx; shr rax, 3; and ecx, 7
        self.with_word(&[0x48, 0x8b, 0x80], SHADOW.start as u32); // mov rax, [rax + shadow]
        self.with_word(&[0x48, 0xd3, 0xe8, 0xa9], u32::MAX >> (32 - bytes)); // shr rax, cl; test eax, bits
    }
}

/// iced lists the conditions in the CPU's order, after `None`.
fn encoding(condition: ConditionCode) -> u8 {
    condition as u8 - 1
}
