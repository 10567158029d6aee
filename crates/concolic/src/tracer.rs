//! The loop that interprets a run, and hands to the engine what it cannot or need not interpret.

use probity_binary::Symbolizer;
use probity_engine::{ARGUMENT_SLOT, Effect, Machine};
use probity_lift::{BlockCache, Effects, Exit, Mnemonic, State, Value};
use probity_model::{Case, ContextId, DecisionKind, GuestAddress, Outcome, Path, Run, Target, gpr};
use probity_solver::{Chain, Options};
use rustc_hash::FxHashMap;

use crate::domain::{CELL_COST, Symbolic, Traced};
use crate::inputs::Place;
use crate::record::{Goal, Record};
use crate::shadow::{Cell, Shadow, Source};
use crate::solve::into_path;
use crate::summaries::{Library, Summary};
use crate::tables::Tables;

/// Fuel for interpreting one instruction, and for entering the engine and leaving it again.
const INSTRUCTION_COST: u64 = 15;
const NATIVE_COST: u64 = 1200;
const START_COST: u64 = 30_000;

/// The NULs after an argument that may become part of it.
const ARGUMENT_SLACK: usize = 32;

/// The reads at the end of the input that become decisions, at most.
const MOST_ENDS: usize = 8;

/// Limits of one trace. Past any of them the rest of the run is native, and adds no decisions.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The fuel that interpreting may cost.
    pub cost: u64,
    /// Decisions.
    pub decisions: usize,
    /// Bytes of expressions and shadow memory.
    pub memory: usize,
    /// Whether the C library's functions are summarised where symbols name them.
    pub summaries: bool,
    /// The solver's links.
    pub solver: Options,
}

impl Default for Settings {
    fn default() -> Self {
        Self { cost: 600_000_000, decisions: 400_000, memory: 160 << 20, summaries: true, solver: Options::default() }
    }
}

/// Traces the cases of one program. It keeps lifted code, symbols and solved queries from one case to the next.
pub struct Tracer {
    settings: Settings,
    most_arguments: usize,
    blocks: BlockCache,
    library: Library,
    /// The return addresses at the snapshot, outermost first.
    outer_calls: Option<Vec<GuestAddress>>,
    chain: Chain,
    unmodelled: FxHashMap<Mnemonic, u64>,
}

impl Tracer {
    /// A tracer for one [`Machine`] of this target.
    pub fn new(target: &Target) -> Self {
        Self::with_settings(target, Settings::default())
    }

    /// As [`Tracer::new`], with other limits or solver links.
    pub fn with_settings(target: &Target, settings: Settings) -> Self {
        Self {
            settings,
            most_arguments: target.generated_args,
            blocks: BlockCache::default(),
            library: Library::new(),
            outer_calls: None,
            chain: Chain::new(settings.solver),
            unmodelled: FxHashMap::default(),
        }
    }

    /// Runs a case symbolically. `fuel` is as much as its plain run may use.
    pub fn trace(&mut self, machine: &mut Machine, case: &Case, fuel: u64) -> Path {
        if self.settings.summaries {
            self.library.learn_modules(machine, case);
        }
        machine.begin(case);
        let record = Record::new(case, self.outer_calls.get_or_insert_with(|| unwind(machine)));
        let state = State::new(machine.cpu());
        let (shadow, tables) = (Shadow::new(), Tables::default());
        let symbolic = Symbolic { machine, shadow, record, tables, cost: START_COST, input_read: 0 };
        let mut trace = Trace { symbolic, state, fuel, native: 0, ends: Vec::new() };
        if case.args.len() < self.most_arguments {
            trace.symbolic.record.decide(GuestAddress(trace.state.rip), DecisionKind::EndOfInput, Goal::AddArgument);
        }
        trace.apply_effects(GuestAddress(trace.state.rip));
        let outcome = self.interpret(&mut trace).err().unwrap_or_else(|| trace.finish());
        let run = Run { outcome, cost: trace.symbolic.cost + trace.native };
        into_path(trace.symbolic.record, run, self.chain.clone())
    }

    /// The instructions with no semantics that met input, by mnemonic, commonest first.
    pub fn unmodelled(&self) -> Vec<(String, u64)> {
        let name = |(mnemonic, &count): (&Mnemonic, &u64)| (format!("{mnemonic:?}").to_lowercase(), count);
        let mut counts: Vec<_> = self.unmodelled.iter().map(name).collect();
        counts.sort_by(|a, b| (b.1, &a.0).cmp(&(a.1, &b.0)));
        counts
    }

    /// Interprets until the run ends, which is the `Err`, or until the rest should be native.
    fn interpret(&mut self, trace: &mut Trace) -> Result<(), Outcome> {
        let mut generated = BlockCache::default();
        let mut next_check = 0;
        loop {
            if trace.symbolic.cost >= next_check {
                if trace.is_done(&self.settings) {
                    return Ok(());
                }
                next_check = trace.symbolic.cost + 20_000;
            }
            let at = GuestAddress(trace.state.rip);
            if let Some(summary) = self.library.summary_at(at)
                && trace.summarise(summary, at, self.library.stdin())?
            {
                if let Summary::Resolver(function) = summary {
                    self.library.add(GuestAddress(trace.state.gpr(gpr::RAX).number), *function);
                }
                continue;
            }
            let blocks = if trace.symbolic.machine.is_fixed_code(at) {
                &mut self.blocks
            } else {
                // Generated code may have been rewritten since it last ran.
                generated.clear();
                &mut generated
            };
            let block = blocks.get(at, |buffer| {
                let code = trace.symbolic.machine.code(at, buffer.len());
                buffer[..code.len()].copy_from_slice(code);
                code.len()
            });
            trace.fuel = trace.fuel.checked_sub(block.instructions()).ok_or(Outcome::Hang)?;
            trace.symbolic.cost += INSTRUCTION_COST * (block.instructions() + 1);

            let exit = block.run(&mut trace.state, &mut trace.symbolic);
            let (rip, rsp) = (GuestAddress(trace.state.rip), trace.state.gpr(gpr::RSP).number);
            let Record { calls, decisions, .. } = &mut trace.symbolic.record;
            match exit {
                Ok(Exit::Jump) => calls.leave_below(rsp, decisions.len()),
                Ok(Exit::Call) => calls.enter(block.end(), rsp, decisions.len()),
                Ok(Exit::Return) => calls.leave(rip, rsp, decisions.len()),
                Ok(Exit::Native(effects)) => {
                    if trace.meets_input(effects) {
                        *self.unmodelled.entry(effects.mnemonic).or_default() += 1;
                    }
                    trace.step(effects)?;
                }
                Err(_) => trace.step(&Effects::decode(trace.symbolic.machine.code(rip, 15), rip))?,
            }
        }
    }
}

/// The return addresses on the stack, outermost first.
fn unwind(machine: &Machine) -> Vec<GuestAddress> {
    let read = |address, into: &mut [u8]| machine.read(address, into).is_ok();
    let backtrace = Symbolizer::new().unwind(machine.cpu(), machine.modules(), read);
    // The callers' addresses are the last bytes of their calls.
    backtrace.addresses.iter().skip(1).rev().map(|&address| address + 1).collect()
}

/// One run under way.
pub(crate) struct Trace<'a> {
    pub symbolic: Symbolic<'a>,
    pub state: State<Traced>,
    /// What is left of the plain run's fuel.
    fuel: u64,
    /// The fuel that native code has used.
    native: u64,
    /// The reads that met the end of the input, and the bytes that each wanted.
    ends: Vec<(Option<ContextId>, usize)>,
}

impl Trace<'_> {
    fn is_done(&self, settings: &Settings) -> bool {
        let Symbolic { record, shadow, cost, .. } = &self.symbolic;
        let nothing_to_learn = record.inputs.case.size() == 0 && self.ends.iter().any(|&(_, wanted)| wanted > 0);
        nothing_to_learn
            || *cost > settings.cost
            || record.decisions.len() > settings.decisions
            || record.arena.memory() + shadow.memory() + 8 * record.conditions.len() > settings.memory
    }

    fn finish(&mut self) -> Outcome {
        self.state.write_to(self.symbolic.machine.cpu_mut());
        let run = self.symbolic.machine.finish(self.fuel);
        self.native += run.cost;
        run.outcome
    }

    fn meets_input(&mut self, effects: &Effects) -> bool {
        let Symbolic { machine, shadow, .. } = &mut self.symbolic;
        self.state.write_to(machine.cpu_mut());
        let mut reads = effects.memory(machine.cpu()).filter(|access| access.read);
        effects.mnemonic != Mnemonic::Syscall
            && (!self.state.reads_only_constants(effects)
                || reads.any(|access| shadow.any(access.address.0, access.bytes as u64)))
    }

    /// Runs one instruction natively. What it writes no longer depends on input.
    fn step(&mut self, effects: &Effects) -> Result<(), Outcome> {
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

    /// Runs a summary in place of the function at `site`. Says whether the function has returned.
    fn summarise(&mut self, summary: Summary, site: GuestAddress, stdin: Option<u64>) -> Result<bool, Outcome> {
        let returned = summary.apply(self, site, stdin)?;
        if returned {
            let Record { calls, decisions, .. } = &mut self.symbolic.record;
            calls.leave(GuestAddress(self.state.rip), self.state.gpr(gpr::RSP).number, decisions.len());
        }
        Ok(returned)
    }

    fn apply_effects(&mut self, site: GuestAddress) {
        for effect in self.symbolic.machine.take_effects() {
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
