//! Turns the program's jumps, calls and returns into ones that stay in the cache.
//!
//! Every cycle in a program holds a call, or a backward or indirect jump, so in sealed code those burn fuel.

use iced_x86::{ConditionCode, FlowControl, Instruction, OpKind, Register};

use super::assembler::{Hole, SPILL_OTHER, SPILL_RCX};
use super::exits::Spilled;
use super::landings::Lookup;
use super::liveness;
use super::translate::{Aside, Extent, Translator};
use crate::tool::{Point, Request};

pub const CALL_FUEL: u8 = 16;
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
            FlowControl::IndirectBranch => self.jump_indirectly(instruction),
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
        // A guess at the instructions in one pass of the loop.
        let fuel = ((instruction.ip() - target) / 4).clamp(6, 24) as u8;
        if liveness::flags_are_dead(self.program.regions, target) {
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

    /// Pushes the program's return address, and then makes a real call, which keeps the return predictor in step.
    fn call(&mut self, call: &Instruction) -> bool {
        let is_trace = self.extent == Extent::Trace;
        if is_trace && self.program.regions.is_fixed_code(call.ip()) {
            let here = self.cache.assembler.here();
            let first = *self.cache.calls.entry(call.ip()).or_insert(here);
            if first != here {
                self.cache.assembler.jump_to(first);
                return false;
            }
        }
        self.probe_call(call.ip());
        let is_direct = call.is_call_near();
        if !is_direct {
            self.select_callee(call);
        }
        let constant = self.cache.constant(call.next_ip());
        self.cache.assembler.push(call.next_ip(), constant);
        self.mark_origin(call.ip(), Spilled::Pushed { rcx: !is_direct });
        let calls = &self.cache.landings[Lookup::Call as usize];
        if !is_direct && is_trace {
            self.cache.assembler.call_through(calls.table);
        } else {
            let from = self.cache.assembler.call();
            if is_direct {
                self.asides.push(Aside::Call { from, target: call.near_branch_target() });
            } else {
                self.cache.assembler.point(from, calls.miss);
            }
        }
        if is_trace {
            let landing = self.cache.return_landing(call.next_ip(), constant, self.program);
            self.cache.landings[Lookup::Return as usize].prepare(call.next_ip(), landing, &mut self.cache.assembler);
        }
        true
    }

    fn select_callee(&mut self, instruction: &Instruction) {
        self.cache.assembler.store(SPILL_RCX, Register::RCX);
        self.mark_origin(instruction.ip(), Spilled::Rcx);
        let mut target = instruction.op0_register();
        if instruction.op0_kind() == OpKind::Memory {
            target = Register::RCX;
            self.load_operand(target, instruction, 0, 8);
        }
        self.cache.assembler.store(SPILL_OTHER, target);
        self.cache.assembler.select_chain(target);
    }

    fn jump_indirectly(&mut self, jump: &Instruction) {
        // A jump through a fixed pointer is a linker's stub or a tail call.
        let is_call = jump.is_ip_rel_memory_operand();
        if is_call {
            self.select_callee(jump);
            self.cache.assembler.move_stack(-8);
        } else {
            self.cache.assembler.spill_pair();
            self.mark_origin(jump.ip(), Spilled::Pair);
            if jump.op0_register() != Register::RAX {
                self.load_operand(Register::RAX, jump, 0, 8);
            }
        }
        let (code, lookup) = (&mut self.cache.assembler, if is_call { Lookup::Call } else { Lookup::Jump });
        let landings = &self.cache.landings[lookup as usize];
        if !is_call {
            if self.cache.settings.sealed {
                let empty = code.burn_keeping_flags(INDIRECT_JUMP_FUEL);
                code.point(empty, landings.miss);
            }
            code.select_chain(Register::RAX);
        }
        if self.extent == Extent::Instruction { code.jump_to(landings.miss) } else { code.jump_through(landings.table) }
    }

    fn return_from(&mut self, instruction: &Instruction) {
        self.cache.assembler.store(SPILL_RCX, Register::RCX);
        self.mark_origin(instruction.ip(), Spilled::Rcx);
        let (code, returns) = (&mut self.cache.assembler, &self.cache.landings[Lookup::Return as usize]);
        let arguments = instruction.stack_pointer_increment() - 8;
        if arguments > 0 || self.extent == Extent::Instruction {
            code.pop_rcx();
            code.move_stack(arguments);
            code.push_rcx();
        }
        if self.extent == Extent::Instruction { code.jump_to(returns.miss) } else { code.return_through(returns.table) }
    }
}
