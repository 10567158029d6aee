//! The code for records that are left out if they tell nothing new.
//!
//! Only the test is in line. The record is written aside, where the test's table is brought up to date too.

use iced_x86::{ConditionCode, Instruction, Register, UsedMemory};

use super::assembler::{Assembler, CacheAddress, Hole, LOG_CURSOR, Place, SPILL_OTHER, SPILL_RAX, SPILL_RCX, Source};
use super::exits::Exit;
use super::liveness;
use super::recording::FULL_BITS;
use super::translate::{Aside, Translator};
use crate::context::{shared, shared_offset};
use crate::tool::{Change, LineFilter, NewLine, operands};

/// A test that found something new.
pub struct News {
    from: Hole,
    back: CacheAddress,
    what: What,
}

enum What {
    /// The first spare has the slot, and the second how far the address is from the slot's line.
    Line { request: NewLine, spares: [Register; 2] },
    /// If it keeps the flags, the test has spilled `rcx`, and `back` restores it.
    Value { request: Change, keeps_flags: bool },
}

/// The low three bits of the opcodes, as ModRM's middle field has them.
#[derive(Clone, Copy)]
enum Operation {
    Add = 0,
    And = 4,
    Subtract = 5,
    Compare = 7,
}

fn value_of(slot: u8) -> Place {
    Place::Thread(shared!(latest.values) + 4 * usize::from(slot))
}

/// All but the stores change the flags.
impl Assembler {
    fn with_constant(&mut self, operation: Operation, register: Register, constant: i32) {
        let number = register.number() as u8;
        let (prefix, operands) = (0x48 | number >> 3, 0xc0 | (operation as u8) << 3 | number & 7);
        match i8::try_from(constant) {
            Ok(short) => self.bytes(&[prefix, 0x83, operands, short as u8]),
            Err(_) => self.with_word(&[prefix, 0x81, operands], constant as u32),
        }
    }

    fn find_slot(&mut self, [slot, address]: [Register; 2], filter: LineFilter) {
        let [to, from] = [slot, address].map(|register| register.number() as u8);
        self.bytes(&[0x40 | from >> 3 << 2 | to >> 3, 0x89, 0xc0 | (from & 7) << 3 | to & 7]); // mov r32, r32
        self.with_constant(Operation::And, slot, filter.slot_bits as i32);
    }

    /// An instruction on the line that the slot holds.
    fn on_line(&mut self, opcode: u8, field: usize, slot: Register) {
        self.bytes(&[0x64]);
        self.based(0x48, opcode, field as u8, slot, (shared_offset() + shared!(latest.lines) as i64) as i32);
    }

    fn with_line(&mut self, operation: Operation, [slot, address]: [Register; 2]) {
        self.on_line((operation as u8) << 3 | 3, address.number(), slot);
    }

    /// An instruction on 32 bits at the place, and a constant.
    fn on_word(&mut self, opcode: u8, field: u8, place: Place, constant: u32) {
        self.at(&[opcode], field, place);
        self.bytes(&constant.to_le_bytes());
    }

    pub fn set_value(&mut self, Change { slot, value, .. }: Change) {
        self.on_word(0xc7, 0, value_of(slot), value.get());
    }

    /// Appends the word and another. Leaves the cursor in the register.
    fn append(&mut self, cursor: Register, word: u64, second: Source) {
        self.load(cursor, LOG_CURSOR);
        self.store_through(cursor, 0, Source::Constant(word));
        self.store_through(cursor, 8, second);
        self.advance(cursor, 16);
        self.store(LOG_CURSOR, cursor);
    }
}

impl Translator<'_, '_, '_> {
    fn may_change_flags(&self, site: u64) -> bool {
        self.has_saved_flags || liveness::flags_are_dead(self.program.regions, site)
    }

    /// They stay saved until an instruction needs them or the spares go back.
    fn save_flags(&mut self) {
        let code = &mut self.cache.assembler;
        code.store(SPILL_RAX, Register::RAX);
        code.save_flags();
        code.store(SPILL_OTHER, Register::RAX);
        code.load(Register::RAX, SPILL_RAX);
        self.has_saved_flags = true;
    }

    pub(super) fn return_flags(&mut self) {
        if std::mem::take(&mut self.has_saved_flags) {
            let code = &mut self.cache.assembler;
            code.store(SPILL_RAX, Register::RAX);
            code.load(Register::RAX, SPILL_OTHER);
            code.restore_flags();
            code.load(Register::RAX, SPILL_RAX);
        }
    }

    fn load_whole_address(&mut self, target: Register, memory: &UsedMemory, scratch: Register) {
        self.load_address(target, memory);
        if memory.segment() == Register::FS {
            self.cache.assembler.add_thread_base(target, scratch);
        }
    }

    pub(super) fn test_line(&mut self, request: NewLine, ahead: &[Instruction]) {
        let spares @ [slot, address] = self.borrow_spares(ahead);
        if !self.may_change_flags(ahead[0].ip()) {
            self.save_flags();
        }
        self.load_whole_address(address, &operands(&ahead[0])[request.number].memory, slot);
        let code = &mut self.cache.assembler;
        code.find_slot(spares, request.filter);
        code.with_line(Operation::Subtract, spares);
        code.with_constant(Operation::Compare, address, (request.filter.line - request.bytes) as i32);
        let (from, back) = (code.jump_if(ConditionCode::a), code.here());
        self.asides.push(Aside::News(News { from, back, what: What::Line { request, spares } }));
    }

    pub(super) fn test_value(&mut self, request: Change, site: u64) {
        let (keeps_flags, place) = (!self.may_change_flags(site), value_of(request.slot));
        let code = &mut self.cache.assembler;
        let from = if keeps_flags {
            code.store(SPILL_RCX, Register::RCX);
            code.at(&[0x8b], 1, place); // mov ecx, [place]
            code.based(0x40, 0x8d, 1, Register::RCX, request.value.get().wrapping_neg() as i32); // lea ecx, [rcx - value]
            code.jump_if_rcx()
        } else {
            code.on_word(0x81, Operation::Compare as u8, place, request.value.get());
            code.jump_if(ConditionCode::ne)
        };
        self.asides.push(Aside::News(News { from, back: code.here(), what: What::Value { request, keeps_flags } }));
        if keeps_flags {
            code.load(Register::RCX, SPILL_RCX);
        }
    }

    pub(super) fn forget_lines(&mut self, filter: LineFilter, ahead: &[Instruction]) {
        let [_, zero] = self.borrow_spares(ahead);
        self.cache.assembler.constant(zero, 0);
        for offset in (0..=filter.slot_bits as usize).step_by(filter.line as usize) {
            self.cache.assembler.store(Place::Thread(shared!(latest.lines) + offset), zero);
        }
    }

    /// Leaves for the engine if the buffer is full. If it keeps the flags, it changes `rcx`.
    fn make_room(&mut self, keeps_flags: bool) {
        let code = &mut self.cache.assembler;
        let full = if keeps_flags {
            code.jump_if_byte(shared!(log_cursor) + 2)
        } else {
            code.on_word(0xf7, 0, LOG_CURSOR, FULL_BITS); // test
            code.jump_if(ConditionCode::ne)
        };
        self.asides.push(Aside::Exit { from: vec![full], exit: Exit::RecordsFull { resume: code.here() } });
    }

    pub(super) fn record_news(&mut self, News { from, back, what }: News) {
        self.cache.assembler.bind(from);
        match what {
            What::Line { request: NewLine { filter, bytes, word, .. }, spares: spares @ [slot, address] } => {
                self.cache.assembler.with_line(Operation::Add, spares);
                self.make_room(false);
                let code = &mut self.cache.assembler;
                if bytes > 1 {
                    // The access may go on into the next line, which is then the only one to be remembered.
                    code.on_line(0xc7, 0, slot);
                    code.bytes(&[0; 4]);
                }
                code.append(slot, word, Source::Register(address));
                if bytes > 1 {
                    code.advance(address, bytes as i32 - 1);
                }
                code.with_constant(Operation::And, address, -(filter.line as i32));
                code.find_slot(spares, filter);
                code.on_line(0x89, address.number(), slot);
            }
            What::Value { request, keeps_flags } => {
                self.make_room(keeps_flags);
                let code = &mut self.cache.assembler;
                if !keeps_flags {
                    code.store(SPILL_RCX, Register::RCX);
                }
                code.set_value(request);
                code.append(Register::RCX, request.words[0], Source::Constant(request.words[1]));
                if !keeps_flags {
                    code.load(Register::RCX, SPILL_RCX);
                }
            }
        }
        self.cache.assembler.jump_to(back);
    }
}
