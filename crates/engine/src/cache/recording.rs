//! The code that writes a tool's records.
//!
//! A block reserves room for all its records at once, so the records do not wait for each other. They borrow two
//! *spares*, registers that the instructions nearby leave alone, and keep them up to the last record. So most records
//! are one store, and the program never waits for them.

use iced_x86::{Instruction, InstructionInfoFactory, Register};

use super::assembler::{LOG_CURSOR, SPILL_RCX, SPILL_SPARES, Source};
use super::exits::Exit;
use super::liveness;
use super::translate::{Aside, Translator};
use crate::context::shared;
use crate::tool::Operand;

/// The buffer is full if the cursor has any of these.
pub const FULL_BITS: u32 = 0xff << 16;

/// The numbers of two borrowed registers, in one byte to keep the table of origins small. The first points past the
/// block's records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spares(u8);

impl Spares {
    /// The two that stay unused for longest. No instruction uses them all.
    fn choose(instructions: &[Instruction]) -> Self {
        use Register::{R8, R9, R10, R11, R13, R14, R15, RBP, RBX, RDI, RDX, RSI};
        let mut unused = vec![R11, R10, R9, R8, R15, R14, R13, RSI, RDI, RBX, RDX, RBP];
        for used in instructions.iter().map(used_registers) {
            let is_free = |register: &Register| used >> register.number() & 1 == 0;
            if unused.iter().copied().filter(is_free).count() < 2 {
                break;
            }
            unused.retain(is_free);
        }
        Self((unused[0].number() | unused[1].number() << 4) as u8)
    }

    pub fn registers(self) -> [Register; 2] {
        [self.0 & 15, self.0 >> 4].map(|number| Register::RAX + u32::from(number))
    }

    pub fn are_used_by(self, instruction: &Instruction) -> bool {
        let used = used_registers(instruction);
        self.registers().iter().any(|register| used >> register.number() & 1 != 0)
    }
}

/// One bit for each general register.
fn used_registers(instruction: &Instruction) -> u16 {
    let mut factory = InstructionInfoFactory::new();
    let used = factory.info(instruction).used_registers().iter().map(|used| used.register().full_register());
    used.filter(|register| register.is_gpr64()).fold(0, |all, register| all | 1 << register.number())
}

impl Translator<'_, '_, '_> {
    pub(super) fn reserve_records(&mut self, instructions: &[Instruction]) {
        let words = self.requests.words();
        self.unwritten = words.try_into().expect("a block has at most 65,535 records");
        if words == 0 {
            return;
        }
        let cursor = self.spill_spares(instructions)[0];
        let flags_dead = liveness::flags_are_dead(self.program.regions, instructions[0].ip());
        let code = &mut self.cache.assembler;
        let resume = code.here();
        let full = if flags_dead {
            code.load(cursor, LOG_CURSOR);
            code.jump_if_any(cursor, FULL_BITS)
        } else {
            code.store(SPILL_RCX, Register::RCX);
            code.jump_if_byte(shared!(log_cursor) + 2)
        };
        let resume = if flags_dead { resume } else { code.here() };
        if !flags_dead {
            code.load(Register::RCX, SPILL_RCX);
            code.load(cursor, LOG_CURSOR);
        }
        code.advance(cursor, 8 * words as i32);
        code.store(LOG_CURSOR, cursor);
        self.asides.push(Aside::Exit { from: vec![full], exit: Exit::RecordsFull { resume } });
    }

    fn spill_spares(&mut self, ahead: &[Instruction]) -> [Register; 2] {
        let registers = self.spares.insert(Spares::choose(ahead)).registers();
        registers.into_iter().zip(SPILL_SPARES).for_each(|(spare, place)| self.cache.assembler.store(place, spare));
        registers
    }

    /// `ahead` is the rest of the block, from the instruction that the record is for.
    pub(super) fn borrow_spares(&mut self, ahead: &[Instruction]) -> [Register; 2] {
        self.spares.map(Spares::registers).unwrap_or_else(|| {
            let registers = self.spill_spares(ahead);
            if self.unwritten > 0 {
                self.cache.assembler.load(registers[0], LOG_CURSOR);
            }
            registers
        })
    }

    /// Gives the program its registers back, and its flags.
    pub(super) fn return_spares(&mut self) {
        self.return_flags();
        for (spare, place) in self.spares.take().into_iter().flat_map(Spares::registers).zip(SPILL_SPARES) {
            self.cache.assembler.load(spare, place);
        }
    }

    fn write_record(&mut self, cursor: Register, source: Source) {
        self.cache.assembler.store_through(cursor, -8 * i32::from(self.unwritten), source);
        self.unwritten -= 1;
    }

    pub(super) fn record_word(&mut self, word: u64, ahead: &[Instruction]) {
        let [cursor, _] = self.borrow_spares(ahead);
        self.write_record(cursor, Source::Constant(word));
    }

    pub(super) fn record_register(&mut self, mut register: Register, ahead: &[Instruction]) {
        let spares @ [cursor, spare] = self.borrow_spares(ahead);
        if let Some(index) = spares.iter().position(|&borrowed| borrowed == register) {
            register = spare;
            self.cache.assembler.load(spare, SPILL_SPARES[index]);
        }
        self.write_record(cursor, Source::Register(register));
    }

    pub(super) fn record_address(&mut self, Operand { memory, .. }: &Operand, ahead: &[Instruction]) {
        let is_threads = memory.segment() == Register::FS;
        if !is_threads && memory.base().is_gpr64() && memory.index() == Register::None && memory.displacement() == 0 {
            return self.record_register(memory.base(), ahead);
        }
        let [cursor, address] = self.borrow_spares(ahead);
        self.load_address(address, memory);
        if is_threads {
            self.cache.assembler.add_thread_base(address, cursor);
            self.cache.assembler.load(cursor, LOG_CURSOR);
        }
        self.write_record(cursor, Source::Register(address));
    }
}
