//! Turns the program's jumps, calls and returns into ones that stay in the cache.
//!
//! Every cycle in a program holds a backward or an indirect jump or call, so in sealed code those burn fuel.

use iced_x86::{ConditionCode, FlowControl, Instruction, Register};

use super::assembler::{Hole, SPILL_RCX};
use super::exits::Spilled;
use super::landings::{Landing, Lookup};
use super::liveness;
use super::translate::{Aside, Extent, Translator};
use crate::tool::{Point, Request};

const CALL_FUEL: u8 = 24;
const INDIRECT_JUMP_FUEL: u8 = 12;

impl Translator<'_, '_, '_> {
    /// Whether control can fall through.
    pub(super) fn transfer(&mut self, instruction: &Instruction, bytes: &[u8]) -> bool {
        match instruction.flow_control() {
            FlowControl::ConditionalBranch => {
                self.branch(instruction, bytes);
                return true;
            }
            FlowControl::Call | FlowControl::IndirectCall => return self.call(instruction),
            FlowControl::UnconditionalBranch => self.go_directly(instruction),
            FlowControl::IndirectBranch => {
                self.load_target(instruction);
                let empty =
                    self.cache.settings.sealed.then(|| self.cache.assembler.burn_keeping_flags(INDIRECT_JUMP_FUEL));
                self.look_up(empty);
            }
            _ => self.return_from(instruction),
        }
        false
    }

    fn burns_fuel(&self, instruction: &Instruction) -> bool {
        self.cache.settings.sealed && instruction.near_branch_target() <= instruction.ip()
    }

    fn branch(&mut self, branch: &Instruction, bytes: &[u8]) {
        let target = branch.near_branch_target();
        let requests: Vec<_> = self.requests.at(Point::Taken).collect();
        // A lone notice rides on the link, and so costs nothing afterwards.
        let notice = if let [Request::Notice(tag)] = requests[..] { Some(tag) } else { None };
        let is_bare =
            (requests.is_empty() || notice.is_some()) && !self.probes_branch(branch.ip()) && !self.burns_fuel(branch);
        let code = &mut self.cache.assembler;
        if branch.is_jcc_short_or_near() && (is_bare || target > branch.ip()) {
            let from = code.jump_if(branch.condition_code());
            self.asides.push(match is_bare {
                true => Aside::Leave { from, target, linkable: self.extent == Extent::Trace, notice },
                false => Aside::Taken { from, branch: *branch, requests },
            });
        } else {
            // A loop is mostly taken, so that side is in line.
            let not_taken = match branch.is_jcc_short_or_near() {
                true => code.jump_unless(branch.condition_code()),
                false => code.jump_unless_short(&bytes[..bytes.len() - 1]),
            };
            self.take_branch(branch, requests);
            self.cache.assembler.bind(not_taken);
        }
        self.probe_branch(branch, false);
        self.serve_edge(self.requests.at(Point::NotTaken).collect(), branch.next_ip());
    }

    pub(super) fn take_branch(&mut self, branch: &Instruction, requests: Vec<Request>) {
        self.probe_branch(branch, true);
        self.serve_edge(requests, branch.near_branch_target());
        self.go_directly(branch);
    }

    /// Goes to the instruction's direct target.
    fn go_directly(&mut self, instruction: &Instruction) {
        let target = instruction.near_branch_target();
        if !self.burns_fuel(instruction) {
            return self.jump_to(target);
        }
        let is_call = instruction.is_call_near();
        // A guess at the instructions in one pass of the loop.
        let fuel = if is_call { CALL_FUEL } else { ((instruction.ip() - target) / 4).clamp(6, 24) as u8 };
        if is_call || liveness::flags_are_dead(self.program.regions, target) {
            self.cache.assembler.burn(fuel);
            let go_on = self.cache.assembler.jump_if(ConditionCode::ns);
            self.point_at(go_on, target);
        } else {
            self.cache.assembler.store(SPILL_RCX, Register::RCX);
            let empty = self.cache.assembler.burn_keeping_flags(fuel);
            self.cache.assembler.load(Register::RCX, SPILL_RCX);
            self.jump_to(target);
            self.cache.assembler.bind(empty);
            self.cache.assembler.load(Register::RCX, SPILL_RCX);
        }
        let from = self.cache.assembler.jump();
        self.asides.push(Aside::Leave { from, target, linkable: false, notice: None });
    }

    pub(super) fn jump_to(&mut self, target: u64) {
        let jump = self.cache.assembler.jump();
        self.point_at(jump, target);
    }

    fn point_at(&mut self, from: Hole, target: u64) {
        self.asides.push(Aside::Leave { from, target, linkable: self.extent == Extent::Trace, notice: None });
    }

    /// A real `call` keeps the return predictor in step; the aside then swaps in the program's return address.
    fn call(&mut self, call: &Instruction) -> bool {
        if self.extent == Extent::Trace && self.program.regions.is_fixed_code(call.ip()) {
            let here = self.cache.assembler.here();
            let first = *self.cache.calls.entry(call.ip()).or_insert(here);
            if first != here {
                self.cache.assembler.jump_to(first);
                return false;
            }
        }
        self.probe_call(call.ip());
        if call.is_call_near_indirect() {
            self.load_target(call);
        }
        let from = self.cache.assembler.call();
        self.asides.push(Aside::Callee { from, call: *call });
        if self.extent == Extent::Trace {
            let (code, returns) = (&mut self.cache.assembler, &mut self.cache.landings[Lookup::Return as usize]);
            let landing = Landing { code: code.here(), next: code.landing(call.next_ip()), counter: None };
            returns.prepared.insert(call.next_ip(), landing);
        }
        true
    }

    pub(super) fn callee(&mut self, call: &Instruction) {
        self.cache.assembler.move_stack(8);
        let return_address = self.cache.assembler.push_from();
        if call.is_call_near() {
            self.go_directly(call);
        } else {
            let empty = self.cache.settings.sealed.then(|| {
                self.cache.assembler.burn(CALL_FUEL);
                self.cache.assembler.jump_if(ConditionCode::s)
            });
            self.look_up(empty);
        }
        self.cache.assembler.bind(return_address);
        self.cache.assembler.bytes(&call.next_ip().to_le_bytes());
    }

    fn load_target(&mut self, instruction: &Instruction) {
        self.cache.assembler.spill_pair();
        self.mark_origin(instruction.ip(), Spilled::Pair);
        self.load_operand(instruction, 0, 8);
    }

    /// Jumps to the target in `rax`. The hole is taken when the fuel has run out.
    fn look_up(&mut self, empty: Option<Hole>) {
        let (code, jumps) = (&mut self.cache.assembler, &self.cache.landings[Lookup::Jump as usize]);
        if let Some(empty) = empty {
            code.point(empty, jumps.miss);
        }
        if self.extent == Extent::Instruction { code.jump_to(jumps.miss) } else { code.jump_through(jumps.table) }
    }

    fn return_from(&mut self, instruction: &Instruction) {
        let (code, returns) = (&mut self.cache.assembler, &self.cache.landings[Lookup::Return as usize]);
        let arguments = instruction.stack_pointer_increment() as u32 - 8;
        code.spill_pair();
        code.load_return_address();
        if self.extent == Extent::Instruction {
            code.move_stack(arguments + 8);
            return code.jump_to(returns.miss);
        }
        if arguments > 0 {
            code.move_stack(arguments);
        }
        code.return_through(returns.table);
    }
}
