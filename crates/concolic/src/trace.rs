//! One run under way: its registers, and its dealings with the engine.

use probity_engine::{ARGUMENT_SLOT, Effect, Machine};
use probity_lift::{Effects, Mnemonic, State, Value};
use probity_model::{ContextId, DecisionKind, GuestAddress, Outcome, gpr};

use crate::domain::{CELL_COST, Symbolic, Traced};
use crate::inputs::Place;
use crate::prelude::Moment;
use crate::record::{Goal, Record};
use crate::shadow::{Cell, Shadow, Source};
use crate::tables::Tables;

/// Fuel for entering the engine and leaving it again, and for setting a trace up.
const NATIVE_COST: u64 = 1500;
const START_COST: u64 = 30_000;

/// The NULs after an argument that may become part of it.
const ARGUMENT_SLACK: usize = 32;

/// The reads at the end of the input that become decisions, at most.
const MOST_ENDS: usize = 8;

pub(crate) struct Trace<'a> {
    pub symbolic: Symbolic<'a>,
    pub state: State<Traced>,
    /// What is left of the plain run's fuel.
    pub fuel: u64,
    /// The fuel that native code has used.
    pub native: u64,
    /// The reads that met the end of the input, and the bytes that each wanted.
    ends: Vec<(Option<ContextId>, usize)>,
}

impl<'a> Trace<'a> {
    /// Starts on a machine that has just begun the record's case.
    pub fn new(machine: &'a mut Machine, record: Record, fuel: u64) -> Self {
        let (state, shadow, tables) = (State::new(machine.cpu()), Shadow::new(), Tables::default());
        let symbolic = Symbolic {
            machine,
            shadow,
            record,
            tables,
            blocks: Default::default(),
            cost: START_COST,
            input_read: 0,
            scanned: None,
            transfers: 0,
        };
        let mut trace = Self { symbolic, state, fuel, native: 0, ends: Vec::new() };
        trace.apply_effects(GuestAddress(trace.state.rip));
        trace
    }

    pub fn moment(&self) -> Moment {
        Moment { rsp: self.state.gpr(gpr::RSP).number, cost: self.symbolic.cost, transfers: self.symbolic.transfers }
    }

    /// Whether the case is empty and the program has tried to read it.
    pub fn has_nothing_to_learn(&self) -> bool {
        self.symbolic.record.inputs.case.size() == 0 && self.ends.iter().any(|&(_, wanted)| wanted > 0)
    }

    /// Runs the rest natively.
    pub fn finish(&mut self) -> Outcome {
        self.state.write_to(self.symbolic.machine.cpu_mut());
        let run = self.symbolic.machine.finish(self.fuel);
        self.native += run.cost;
        run.outcome
    }

    /// Whether an instruction is about to read something that depends on input.
    pub fn meets_input(&mut self, effects: &Effects) -> bool {
        let Symbolic { machine, shadow, .. } = &mut self.symbolic;
        self.state.write_to(machine.cpu_mut());
        let mut reads = effects.memory(machine.cpu()).filter(|access| access.read);
        effects.mnemonic != Mnemonic::Syscall
            && (!self.state.reads_only_constants(effects)
                || reads.any(|access| shadow.any(access.address.0, access.bytes as u64)))
    }

    /// Runs one instruction natively. What it writes no longer depends on input.
    pub fn step(&mut self, effects: &Effects) -> Result<(), Outcome> {
        let Symbolic { machine, shadow, cost, .. } = &mut self.symbolic;
        let site = GuestAddress(self.state.rip);
        *cost += NATIVE_COST;
        self.fuel = self.fuel.checked_sub(1).ok_or(Outcome::Hang)?;
        self.state.write_to(machine.cpu_mut());
        for access in effects.memory(machine.cpu()).filter(|access| access.written) {
            shadow.clear(access.address.0, access.bytes as u64);
        }
        machine.step()?;
        self.state.absorb(machine.cpu(), effects);
        self.apply_effects(site);
        Ok(())
    }

    /// Runs the function that is about to start natively, to its return. Gives RAX.
    pub fn call_natively(&mut self) -> Result<u64, Outcome> {
        use gpr::*;
        let (site, machine) = (GuestAddress(self.state.rip), &mut *self.symbolic.machine);
        self.symbolic.cost += NATIVE_COST;
        self.state.write_to(machine.cpu_mut());
        let used = machine.finish_call(self.fuel)?;
        (self.fuel, self.native) = (self.fuel.saturating_sub(used), self.native + used);
        let mut clobbered = Effects::default();
        clobbered.gprs_written = [RAX, RCX, RDX, RSI, RDI, R8, R9, R10, R11].iter().map(|index| 1 << index).sum();
        (clobbered.vectors_written, clobbered.writes_flags) = (u16::MAX, true);
        self.state.absorb(machine.cpu(), &clobbered);
        self.apply_effects(site);
        Ok(self.state.gpr(RAX).concrete())
    }

    fn apply_effects(&mut self, site: GuestAddress) {
        for effect in self.symbolic.machine.take_effects() {
            self.symbolic.transfers += u64::from(!matches!(effect, Effect::Overwritten(_)));
            let Symbolic { machine, shadow, record, cost, input_read, .. } = &mut self.symbolic;
            let mut mark = |to: GuestAddress, first: Place, bytes: &[u8]| {
                *cost += CELL_COST * bytes.len() as u64;
                for (offset, &byte) in bytes.iter().enumerate() {
                    shadow.set(to.0 + offset as u64, Cell { source: Source::Case(first + offset as Place), byte });
                }
            };
            match effect {
                Effect::Input { to, offset, length } => {
                    let rest = record.inputs.case.input.get(offset..).unwrap_or_default();
                    let bytes = &rest[..length.min(rest.len())];
                    mark(to, offset as Place, bytes);
                    *input_read = offset + bytes.len();
                }
                Effect::Argument { index, at } => {
                    let mut bytes = record.inputs.case.args[index].clone();
                    bytes.resize((bytes.len() + ARGUMENT_SLACK).min(ARGUMENT_SLOT - 1), 0);
                    mark(at, record.inputs.argument_place(index), &bytes);
                }
                Effect::EndOfInput { wanted } => {
                    let context = record.calls.context();
                    if self.ends.len() < MOST_ENDS
                        && self.ends.iter().all(|end| (end.0, end.1 > 0) != (context, wanted > 0))
                    {
                        self.ends.push((context, wanted));
                        record.decide(site, DecisionKind::EndOfInput, Goal::Grow(wanted));
                    }
                }
                Effect::Overwritten(range) => shadow.clear(range.start.0, range.end.0.saturating_sub(range.start.0)),
                Effect::RegistersReplaced => self.state = State::new(machine.cpu()),
            }
        }
    }
}
