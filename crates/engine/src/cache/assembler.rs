//! The machine code that the translator adds. Nothing here changes the flags unless it says so, and nothing
//! touches the program's stack but calls and returns.

use iced_x86::{ConditionCode, Register};

use crate::context::shared;

/// An address in a code cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CacheAddress(pub u64);

/// A jump whose target is filled in later: the address just past its 32-bit displacement.
#[derive(Clone, Copy, Debug)]
pub struct Hole(u64);

pub const SPILL_RAX: u32 = shared!(spills);
pub const SPILL_RCX: u32 = SPILL_RAX + 8;
pub const SPILL_OTHER: u32 = SPILL_RAX + 16;
const FUEL: u32 = shared!(fuel);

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

    pub fn bytes(&mut self, bytes: &[u8]) {
        // SAFETY: the cache is mapped writable, and is flushed while there is still room for a whole trace.
        unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), self.cursor as *mut u8, bytes.len()) };
        self.cursor += bytes.len() as u64;
    }

    /// An instruction whose memory operand is an absolute address; `field` is ModRM's middle field.
    fn absolute(&mut self, opcode: &[u8], field: u8, address: u32) {
        self.bytes(opcode);
        self.bytes(&[field << 3 | 4, 0x25]);
        self.bytes(&address.to_le_bytes());
    }

    fn move_register(&mut self, opcode: u8, register: Register, address: u32) {
        let number = register.number() as u8;
        self.absolute(&[0x48 | number >> 3 << 2, opcode], number & 7, address);
    }

    pub fn store(&mut self, address: u32, register: Register) {
        self.move_register(0x89, register, address);
    }

    pub fn load(&mut self, register: Register, address: u32) {
        self.move_register(0x8b, register, address);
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

    fn hole(&mut self, opcode: &[u8]) -> Hole {
        self.bytes(opcode);
        self.bytes(&[0; 4]);
        Hole(self.cursor)
    }

    pub fn jump(&mut self) -> Hole {
        self.hole(&[0xe9])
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

    /// Jumps unless `rcx` is 0.
    pub fn jump_if_rcx(&mut self) -> Hole {
        self.hole(&[0xe3, 5, 0xe9])
    }

    /// `push qword [rip + ...]`
    pub fn push_from(&mut self) -> Hole {
        self.hole(&[0xff, 0x35])
    }

    pub fn point(&mut self, hole: Hole, target: CacheAddress) {
        // SAFETY: a hole lies in the writable cache, and no translated code is running.
        unsafe { ((hole.0 - 4) as *mut u32).write_unaligned(target.0.wrapping_sub(hole.0) as u32) };
    }

    /// Points the hole at what comes next.
    pub fn bind(&mut self, hole: Hole) {
        self.point(hole, self.here());
    }

    /// `lea rsp, [rsp + bytes]`
    pub fn move_stack(&mut self, bytes: u32) {
        self.bytes(&[0x48, 0x8d, 0xa4, 0x24]);
        self.bytes(&bytes.to_le_bytes());
    }

    /// `mov rax, [rsp]`
    pub fn load_return_address(&mut self) {
        self.bytes(&[0x48, 0x8b, 0x04, 0x24]);
    }

    pub fn leave(&mut self, exit: u32) {
        self.absolute(&[0xc7], 0, shared!(exit));
        self.bytes(&exit.to_le_bytes());
        self.absolute(&[0xff], 4, shared!(leave));
    }

    /// Jumps to the landings that the low 16 bits of `rax` select.
    pub fn jump_through(&mut self, table: u32) {
        self.bytes(&[0x0f, 0xb7, 0xc8, 0xff, 0x24, 0xcd]); // movzx ecx, ax; jmp [table + rcx * 8]
        self.bytes(&table.to_le_bytes());
    }

    /// The same as a real `ret`, which the CPU predicts from the matching `call`.
    pub fn return_through(&mut self, table: u32) {
        self.bytes(&[0x0f, 0xb7, 0xc8, 0x48, 0x8b, 0x0c, 0xcd]); // movzx ecx, ax; mov rcx, [table + rcx * 8]
        self.bytes(&table.to_le_bytes());
        self.bytes(&[0x48, 0x89, 0x0c, 0x24, 0xc3]); // mov [rsp], rcx; ret
    }

    /// Goes on, with the borrowed registers put back, if `rax` is this address; else takes the hole.
    pub fn landing(&mut self, address: u64) -> Hole {
        self.constant(Register::RCX, address.wrapping_neg());
        self.bytes(&[0x48, 0x8d, 0x0c, 0x01]); // lea rcx, [rcx + rax]
        let other = self.jump_if_rcx();
        self.restore_pair();
        other
    }

    /// Adds 1 to a 16-bit counter.
    pub fn count(&mut self, counter: u32, flags_dead: bool) {
        if flags_dead {
            return self.absolute(&[0x66, 0xff], 0, counter);
        }
        self.store(SPILL_RCX, Register::RCX);
        self.absolute(&[0x0f, 0xb7], 1, counter);
        self.bytes(&[0x8d, 0x49, 0x01]); // lea ecx, [rcx + 1]
        self.absolute(&[0x66, 0x89], 1, counter);
        self.load(Register::RCX, SPILL_RCX);
    }

    /// Sets a 16-bit counter to 1.
    pub fn mark(&mut self, counter: u32) {
        self.absolute(&[0xc6], 0, counter);
        self.bytes(&[1]);
    }

    /// Marks the second of two counters if the condition holds, else the first, without a branch.
    pub fn mark_condition(&mut self, counters: u32, condition: ConditionCode) {
        self.store(SPILL_RCX, Register::RCX);
        self.bytes(&[0x0f, 0x90 | encoding(condition), 0xc1, 0x0f, 0xb6, 0xc9]); // setcc cl; movzx ecx, cl
        self.bytes(&[0xc6, 0x84, 0x09]); // mov byte [rcx + rcx + counters], 1
        self.bytes(&counters.to_le_bytes());
        self.bytes(&[1]);
        self.load(Register::RCX, SPILL_RCX);
    }

    /// Sets the sign flag if the fuel has run out.
    pub fn burn(&mut self, fuel: u8) {
        self.absolute(&[0x48, 0x83], 5, FUEL);
        self.bytes(&[fuel]);
    }

    /// Leaves `rcx` nonzero if the fuel has run out.
    pub fn burn_into_rcx(&mut self, fuel: u8) {
        self.load(Register::RCX, FUEL);
        self.bytes(&[0x48, 0x8d, 0x49, fuel.wrapping_neg()]); // lea rcx, [rcx - fuel]
        self.store(FUEL, Register::RCX);
        self.absolute(&[0x0f, 0xb6], 1, FUEL + 7);
    }

    /// Takes the hole once the counter has reached `most`, else counts. Changes the flags.
    pub fn count_up_to(&mut self, counter: u32, most: u16) -> Hole {
        self.absolute(&[0x66, 0x81], 7, counter);
        self.bytes(&most.to_le_bytes());
        let full = self.jump_if(ConditionCode::ae);
        self.count(counter, true);
        full
    }

    /// Takes the hole if the register is below the bound. Changes the flags.
    pub fn jump_if_below(&mut self, register: Register, bound: u32) -> Hole {
        let number = register.number() as u8;
        self.bytes(&[0x48 | number >> 3, 0x81, 0xf8 | number & 7]);
        self.bytes(&bound.to_le_bytes());
        self.jump_if(ConditionCode::b)
    }

    /// `mov [rcx + offset], rax`
    pub fn store_field(&mut self, offset: usize) {
        self.bytes(&[0x48, 0x89, 0x41, offset as u8]);
    }

    /// `lea rcx, [rcx + bytes]`
    pub fn advance_rcx(&mut self, bytes: usize) {
        self.bytes(&[0x48, 0x8d, 0x49, bytes as u8]);
    }
}

/// iced lists the conditions in the CPU's order, after `None`.
fn encoding(condition: ConditionCode) -> u8 {
    condition as u8 - 1
}
