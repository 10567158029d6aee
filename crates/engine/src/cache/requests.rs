//! The code for what a tool asks.

use iced_x86::{ConditionCode, Instruction, Register};

use super::assembler::{Hole, SPILL_OTHER, SPILL_RAX, SPILL_RCX};
use super::exits::{Exit, Spilled};
use super::translate::{Aside, Translator};
use super::{CacheAddress, liveness};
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

impl Translator<'_, '_, '_> {
    /// `ahead` is the rest of the block, from the instruction with this index.
    pub(super) fn serve_before(&mut self, index: usize, ahead: &[Instruction]) {
        let (instruction, site) = (&ahead[0], ahead[0].ip());
        if self.spares.is_some_and(|spares| spares.are_used_by(instruction)) {
            self.return_spares();
        }
        self.mark_origin(site, Spilled::None);
        for request in self.requests.at(Point::Before(index)).collect::<Vec<_>>() {
            match request {
                Request::Call(tag) => {
                    // The tool may change the registers.
                    self.return_spares();
                    let (callback, origin) = (Callback::Called(tag), self.cache.origins.len() as u32 - 1);
                    self.cache.assembler.leave(self.cache.exits.len() as u32);
                    self.cache.exits.push(Exit::Callback { callback, resume: self.cache.assembler.here(), origin });
                    self.imminent = None;
                }
                Request::Record(word) => self.record_word(word, ahead),
                Request::RecordRegister(register) => self.record_register(Register::RAX + register as u32, ahead),
                Request::RecordAccess(number) => self.record_address(&operands(instruction)[number], ahead),
                Request::RecordNewLine(request) => self.test_line(request, ahead),
                Request::RecordChange(request) => self.test_value(request, site),
                Request::ForgetLines(filter) => self.forget_lines(filter, ahead),
                Request::SetValue(request) => self.cache.assembler.set_value(request),
                Request::CheckAccesses(tag) => {
                    self.return_spares();
                    operands(instruction)
                        .into_iter()
                        .filter(Operand::may_be_heap)
                        .for_each(|operand| self.check(site, operand, tag));
                }
                Request::Count { .. } | Request::Notice(_) => self.serve_edge(vec![request], site),
            }
            self.mark_origin(site, Spilled::None);
        }
        // The code for an operand that is out of reach spills a register of its own.
        if self.spares.is_some() && (!self.requests.needs_spares_after(index) || self.is_out_of_reach(instruction)) {
            self.return_spares();
        } else if instruction.rflags_read() | instruction.rflags_modified() != 0 {
            self.return_flags();
        }
        self.mark_origin(site, Spilled::None);
    }

    /// Serves counts and notices on the way to `next`.
    pub(super) fn serve_edge(&mut self, requests: Vec<Request>, next: u64) {
        for request in requests {
            match (request, &mut self.program.tool) {
                (Request::Count { counter, between_processes }, _) => {
                    let atomic = between_processes || self.cache.settings.threaded;
                    self.cache.counts_plainly |= !atomic;
                    let flags_dead = liveness::flags_are_dead(self.program.regions, next);
                    let spare = self.spares.map(|spares| spares.registers()[1]);
                    self.cache.assembler.count_wide(counter.as_ptr() as u64, atomic, flags_dead, spare);
                }
                (Request::Notice(tag), Some(tool)) if self.imminent == Some(next) => tool.reached(tag),
                (Request::Notice(tag), _) => {
                    self.asides.push(Aside::Notice { switch: self.cache.assembler.switch(), tag });
                }
                _ => {}
            }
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
