//! The code for what a tool asks.
//!
//! A block reserves room for all its records at once, so the records do not wait for each other. Where it
//! leaves two registers alone, its records borrow those: they are spilled once, and the program never waits for them.

use iced_x86::{ConditionCode, Instruction, InstructionInfoFactory, Register};

use super::assembler::{Hole, LOG_CURSOR, Place, SPILL_OTHER, SPILL_RAX, SPILL_RCX, SPILL_SPARES, Source};
use super::exits::{Exit, Spilled};
use super::translate::{Aside, Translator};
use super::{CacheAddress, liveness};
use crate::context::shared;
use crate::tool::{Callback, Operand, Point, Request, operands};

/// An access that is near a forbidden byte. Its exact check is out of line.
pub struct Check {
    from: Hole,
    operand: Operand,
    callback: Callback,
    keeps_flags: bool,
    resume: CacheAddress,
    origin: u32,
}

/// Two registers that none of the instructions uses.
fn spare_registers(instructions: &[Instruction]) -> Option<[Register; 2]> {
    use Register::{R8, R9, R10, R11, R13, R14, R15, RBX, RDI, RSI};
    let mut unused = vec![R11, R10, R9, R8, R15, R14, R13, RSI, RDI, RBX];
    let mut factory = InstructionInfoFactory::new();
    for instruction in instructions {
        let used = factory.info(instruction).used_registers();
        unused.retain(|&register| used.iter().all(|used| used.register().full_register() != register));
    }
    unused.first_chunk().copied()
}

impl Translator<'_, '_, '_> {
    pub(super) fn reserve_records(&mut self, instructions: &[Instruction]) {
        let words = self.requests.words(instructions);
        self.unwritten = words.try_into().expect("a block has at most 65,535 records");
        self.spares = (words > 0).then(|| spare_registers(instructions)).flatten();
        self.spilled_spares = 0;
        if words > 0 && liveness::flags_are_dead(self.program.regions, instructions[0].ip()) {
            let code = &mut self.cache.assembler;
            let full = code.jump_if_byte_changing_flags(shared!(log_cursor) + 2);
            self.asides.push(Aside::Exit { from: vec![full], exit: Exit::RecordsFull { resume: code.here() } });
            code.add_to(LOG_CURSOR, 8 * words as i32);
        } else if words > 0 {
            let code = &mut self.cache.assembler;
            code.store(SPILL_RCX, Register::RCX);
            let full = code.jump_if_byte(shared!(log_cursor) + 2);
            self.asides.push(Aside::Exit { from: vec![full], exit: Exit::RecordsFull { resume: code.here() } });
            code.load(Register::RCX, LOG_CURSOR);
            code.advance_rcx(8 * words as i32);
            code.store(LOG_CURSOR, Register::RCX);
            code.load(Register::RCX, SPILL_RCX);
        }
    }

    pub(super) fn serve_before(&mut self, index: usize, instruction: &Instruction) {
        let site = instruction.ip();
        for request in self.requests.at(Point::Before(index)).collect::<Vec<_>>() {
            match request {
                Request::Call(tag) => {
                    // The tool may change the registers.
                    self.spilled_spares = 0;
                    let (callback, origin) = (Callback::Called(tag), self.cache.origins.len() as u32 - 1);
                    self.cache.assembler.leave(self.cache.exits.len() as u32);
                    self.cache.exits.push(Exit::Callback { callback, resume: self.cache.assembler.here(), origin });
                    (self.imminent, self.announced) = (None, None);
                }
                Request::Record(word) => self.record_word(word),
                Request::RecordRegister(register) => self.record_register(Register::RAX + register as u32),
                Request::RecordAccesses => {
                    operands(instruction).iter().for_each(|operand| self.record_address(operand))
                }
                Request::CheckAccesses(tag) => {
                    self.spilled_spares = 0;
                    operands(instruction)
                        .into_iter()
                        .filter(Operand::may_be_heap)
                        .for_each(|operand| self.check(site, operand, tag));
                }
                Request::Count { .. } | Request::Notice(_) => self.serve_edge(vec![request], site),
            }
            self.mark_origin(site, Spilled::None);
        }
    }

    /// Serves counts and notices on the way to `next`.
    pub(super) fn serve_edge(&mut self, requests: Vec<Request>, next: u64) {
        for request in requests {
            match (request, &mut self.program.tool) {
                (Request::Count { counter, between_processes }, _) => {
                    let atomic = between_processes || self.cache.settings.threaded;
                    self.cache.counts_plainly |= !atomic;
                    let flags_dead = liveness::flags_are_dead(self.program.regions, next);
                    self.cache.assembler.count_wide(counter.as_ptr() as u64, atomic, flags_dead);
                }
                (Request::Notice(tag), Some(tool)) if self.imminent == Some(next) => tool.reached(tag),
                (Request::Notice(tag), _) if self.announced.take() == Some(next) => {
                    self.cache.awaited.insert(next, tag);
                }
                (Request::Notice(tag), _) => {
                    self.asides.push(Aside::Notice { switch: self.cache.assembler.switch(), tag, next });
                }
                _ => {}
            }
        }
    }

    /// With `rcx` spilled: points it past the block's records, and gives the next one's offset from there.
    fn next_record(&mut self) -> i32 {
        self.cache.assembler.load(Register::RCX, LOG_CURSOR);
        self.unwritten -= 1;
        -8 * (i32::from(self.unwritten) + 1)
    }

    /// Records what `compute` leaves in `rax`. That may change `rcx` too.
    fn record_computed(&mut self, compute: impl FnOnce(&mut Self)) {
        self.cache.assembler.spill_pair();
        compute(self);
        let offset = self.next_record();
        self.cache.assembler.store_field(offset, Register::RAX);
        self.cache.assembler.restore_pair();
    }

    /// Records what `source` gives, borrowing so many of the spare registers. The first points past the records.
    fn record_sparing(&mut self, spares: &[Register], source: impl FnOnce(&mut Self) -> Source) {
        for (&register, place) in spares.iter().zip(SPILL_SPARES).skip(self.spilled_spares) {
            self.cache.assembler.store(place, register);
        }
        self.spilled_spares = self.spilled_spares.max(spares.len());
        let source = source(self);
        let code = &mut self.cache.assembler;
        code.load(spares[0], LOG_CURSOR);
        code.store_through(spares[0], -8 * i32::from(self.unwritten), source);
        self.unwritten -= 1;
        spares.iter().zip(SPILL_SPARES).for_each(|(&register, place)| code.load(register, place));
    }

    fn record_word(&mut self, word: u64) {
        let Ok(short) = i32::try_from(word as i64) else {
            return self.record_computed(|this| this.cache.assembler.constant(Register::RAX, word));
        };
        if let Some([cursor, _]) = self.spares {
            return self.record_sparing(&[cursor], |_| Source::Constant(short));
        }
        self.cache.assembler.store(SPILL_RCX, Register::RCX);
        let offset = self.next_record();
        self.cache.assembler.set_field(offset, short);
        self.cache.assembler.load(Register::RCX, SPILL_RCX);
    }

    fn record_register(&mut self, register: Register) {
        if let Some([cursor, _]) = self.spares.filter(|spares| spares[0] != register) {
            return self.record_sparing(&[cursor], |_| Source::Register(register));
        } else if register == Register::RCX {
            return self.record_computed(|this| this.cache.assembler.load(Register::RAX, SPILL_RCX));
        }
        self.cache.assembler.store(SPILL_RCX, Register::RCX);
        let offset = self.next_record();
        self.cache.assembler.store_field(offset, register);
        self.cache.assembler.load(Register::RCX, SPILL_RCX);
    }

    fn record_address(&mut self, operand: &Operand) {
        let memory = &operand.memory;
        if memory.segment() == Register::FS {
            self.record_computed(|this| {
                this.load_address(Register::RAX, memory);
                let code = &mut this.cache.assembler;
                code.load(Register::RCX, Place::Thread(shared!(cpu.fs_base)));
                code.add_rax_to_rcx();
                code.store(SPILL_OTHER, Register::RCX);
                code.load(Register::RAX, SPILL_OTHER);
            });
        } else if memory.base().is_gpr64() && memory.index() == Register::None && memory.displacement() == 0 {
            self.record_register(memory.base());
        } else if let Some(spares @ [_, address]) = self.spares {
            self.record_sparing(&spares, |this| {
                this.load_address(address, memory);
                Source::Register(address)
            });
        } else {
            self.record_computed(|this| this.load_address(Register::RAX, memory));
        }
    }

    fn check(&mut self, site: u64, operand: Operand, tag: u64) {
        let origin = self.cache.origins.len() as u32 - 1;
        let keeps_flags = !liveness::flags_are_dead(self.program.regions, site);
        self.cache.assembler.store(SPILL_RCX, Register::RCX);
        if keeps_flags {
            self.cache.assembler.store(SPILL_RAX, Register::RAX);
        }
        // The shadow of a wild address faults as the access itself would.
        self.mark_origin(site, if keeps_flags { Spilled::Pair } else { Spilled::Rcx });
        self.load_address(Register::RCX, &operand.memory);
        let code = &mut self.cache.assembler;
        if keeps_flags {
            code.save_flags();
        }
        code.test_shadow_roughly(operand.access.bytes);
        let from = code.jump_if(ConditionCode::ne);
        if keeps_flags {
            code.restore_flags();
            code.load(Register::RAX, SPILL_RAX);
        }
        code.load(Register::RCX, SPILL_RCX);
        let (callback, resume) = (Callback::Forbidden(tag, operand.access), code.here());
        self.asides.push(Aside::Check(Check { from, operand, callback, keeps_flags, resume, origin }));
        self.mark_origin(site, Spilled::None);
    }

    pub(super) fn check_exactly(&mut self, Check { from, operand, callback, keeps_flags, resume, origin }: Check) {
        let code = &mut self.cache.assembler;
        code.bind(from);
        if keeps_flags {
            code.store(SPILL_OTHER, Register::RAX);
        } else {
            code.store(SPILL_RAX, Register::RAX);
        }
        code.restore_pair();
        self.load_address(Register::RCX, &operand.memory);
        let code = &mut self.cache.assembler;
        code.test_shadow(operand.checked_bytes());
        let forbidden = code.jump_if(ConditionCode::ne);
        self.undo_check(keeps_flags);
        self.cache.assembler.jump_to(resume);

        self.cache.assembler.bind(forbidden);
        self.undo_check(keeps_flags);
        self.load_address(Register::RCX, &operand.memory);
        self.cache.assembler.store(SPILL_OTHER, Register::RCX);
        self.cache.assembler.load(Register::RCX, SPILL_RCX);
        self.cache.leave(Exit::Callback { callback, resume, origin });
    }

    fn undo_check(&mut self, keeps_flags: bool) {
        if keeps_flags {
            self.cache.assembler.load(Register::RAX, SPILL_OTHER);
            self.cache.assembler.restore_flags();
        }
        self.cache.assembler.restore_pair();
    }
}
