//! The loop that interprets a run, and hands to the engine what it cannot or need not interpret.

use std::collections::BTreeSet;

use std::ops::Range;
use std::rc::Rc;

use probity_binary::Symbolizer;
use probity_engine::Machine;
use probity_lift::{BlockCache, Effects, Exit, Mnemonic};
use probity_model::{Case, DecisionKind, GuestAddress, Outcome, PAGE, Path, Run, Target, gpr};
use probity_solver::{Chain, Options};
use rustc_hash::FxHashMap;

use crate::prelude::{Plans, Prelude};
use crate::record::{Goal, Record};
use crate::solve::into_path;
use crate::summaries::{Library, Summary};
use crate::trace::Trace;

/// Fuel for interpreting one instruction.
const INSTRUCTION_COST: u64 = 40;

/// The limits are checked each time that this much fuel has been spent.
const CHECK_EVERY: u64 = 20_000;

// Past any of these limits the rest of a run is native, and adds no decisions.
/// The fuel that interpreting may cost.
const MOST_COST: u64 = 1_000_000_000;
/// The fuel that it may cost once input has been read.
const ALLOWANCE: u64 = 80_000_000;
/// The fuel that it may cost, once input has been read, without a decision at a site that is new to the path.
const PATIENCE: u64 = 30_000_000;
/// Each byte of the case adds this much to [`ALLOWANCE`] and to [`PATIENCE`].
const FUEL_PER_BYTE: u64 = 4000;
const MOST_DECISIONS: usize = 400_000;
/// Bytes of expressions and shadow memory.
const MOST_MEMORY: usize = 160 << 20;

/// Where a trace may have missed that a decision depends on input.
#[derive(Clone, Debug, Default)]
pub struct BlindSpots {
    /// The instructions with no semantics that met input.
    pub unmodelled: BTreeSet<GuestAddress>,
    /// Whether it reached a limit, so that the rest of its run was native.
    pub cut_short: bool,
}

/// Traces the cases of one program. It keeps lifted code, symbols and solved queries from one case to the next.
pub struct Tracer {
    most_arguments: usize,
    blocks: BlockCache,
    library: Library,
    /// The return addresses at the snapshot, outermost first.
    outer_calls: Option<Vec<GuestAddress>>,
    startup_blocks: Rc<[Range<GuestAddress>]>,
    plans: Plans,
    chain: Chain,
    cheap_chain: Chain,
    unmodelled: FxHashMap<Mnemonic, u64>,
    blind_spots: BlindSpots,
}

impl Tracer {
    /// A tracer for one [`Machine`] of this target.
    pub fn new(target: &Target) -> Self {
        Self::with_solver(target, Options::default())
    }

    /// As [`Tracer::new`], with other links in the solver.
    pub fn with_solver(target: &Target, solver: Options) -> Self {
        Self {
            most_arguments: target.generated_args,
            blocks: BlockCache::default(),
            library: Library::new(),
            outer_calls: None,
            startup_blocks: Rc::default(),
            plans: Plans::default(),
            chain: Chain::new(solver),
            cheap_chain: Chain::new(Options { conflicts: 0, ..solver }),
            unmodelled: FxHashMap::default(),
            blind_spots: BlindSpots::default(),
        }
    }

    /// Tells it of the heap blocks that are live at the snapshot, in order.
    pub fn with_startup_blocks(self, blocks: impl Iterator<Item = Range<GuestAddress>>) -> Self {
        Self { startup_blocks: blocks.collect(), ..self }
    }

    /// Runs a case symbolically. `fuel` is as much as its plain run may use.
    pub fn trace(&mut self, machine: &mut Machine, case: &Case, fuel: u64) -> Path {
        self.library.learn_modules(machine, case);
        machine.begin(case);
        self.blind_spots = BlindSpots::default();
        let record = Record::new(case, self.outer_calls.get_or_insert_with(|| unwind(machine)));
        let mut trace = Trace::new(machine, record, fuel);
        trace.symbolic.blocks.startup = self.startup_blocks.clone();
        if case.args.len() < self.most_arguments {
            trace.symbolic.record.decide(GuestAddress(trace.state.rip), DecisionKind::EndOfInput, Goal::AddArgument);
        }
        let mut prelude = self.plans.begin(case);
        let outcome = self.interpret(&mut trace, &mut prelude).err().unwrap_or_else(|| trace.finish());
        self.plans.end(case, &mut prelude);
        let run = Run { outcome, cost: trace.symbolic.cost + trace.native };
        into_path(trace.symbolic.record, run, self.chain.clone(), self.cheap_chain.clone())
    }

    /// The instructions with no semantics that met input, by mnemonic, commonest first.
    pub fn unmodelled(&self) -> Vec<(String, u64)> {
        let name = |(mnemonic, &count): (&Mnemonic, &u64)| (format!("{mnemonic:?}").to_lowercase(), count);
        let mut counts: Vec<_> = self.unmodelled.iter().map(name).collect();
        counts.sort_by(|a, b| (b.1, &a.0).cmp(&(a.1, &b.0)));
        counts
    }

    /// Those of the last trace.
    pub fn blind_spots(&self) -> &BlindSpots {
        &self.blind_spots
    }

    /// Interprets until the run ends, which is the `Err`, or until the rest should be native.
    fn interpret(&mut self, trace: &mut Trace, prelude: &mut Prelude) -> Result<(), Outcome> {
        let (mut generated, mut fixed_page) = (BlockCache::default(), u64::MAX);
        let mut watch = Watch::default();
        loop {
            if trace.symbolic.cost >= watch.next_check && watch.is_done(trace) {
                self.blind_spots.cut_short = !trace.has_nothing_to_learn();
                return Ok(());
            }
            let at = GuestAddress(trace.state.rip);
            if let Some(summary) = self.library.summary_at(at)
                && summary.apply(trace, at, self.library.stdin())?
            {
                if let Summary::Resolver(function) = summary {
                    self.library.add(GuestAddress(trace.state.gpr(gpr::RAX).number), *function);
                }
                self.note_return(trace, prelude);
                continue;
            }
            let blocks = if at.0 / PAGE == fixed_page || trace.symbolic.machine.is_fixed_code(at) {
                fixed_page = at.0 / PAGE;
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
                Ok(Exit::Call) => {
                    calls.enter(block.end(), rsp, decisions.len());
                    let unread = !trace.symbolic.record.inputs.has_variables();
                    if unread && prelude.enter(block.end(), trace.moment()) {
                        trace.call_natively()?;
                        self.note_return(trace, prelude);
                    }
                }
                Ok(Exit::Return) => self.note_return(trace, prelude),
                Ok(Exit::Native(effects)) => {
                    if trace.meets_input(effects) {
                        *self.unmodelled.entry(effects.mnemonic).or_default() += 1;
                        self.blind_spots.unmodelled.insert(rip);
                    }
                    trace.step(effects)?;
                }
                Err(_) => trace.step(&Effects::decode(trace.symbolic.machine.code(rip, 15), rip))?,
            }
        }
    }

    fn note_return(&mut self, trace: &mut Trace, prelude: &mut Prelude) {
        let (now, Record { calls, decisions, inputs, .. }) = (trace.moment(), &mut trace.symbolic.record);
        calls.leave(GuestAddress(trace.state.rip), now.rsp, decisions.len());
        if inputs.has_variables() { self.plans.end(&inputs.case, prelude) } else { prelude.leave(now) }
    }
}

/// Holds a trace to its limits.
#[derive(Default)]
struct Watch {
    next_check: u64,
    /// The sites that had decided by the last check, and the cost when their number last grew.
    sites: usize,
    last_news: u64,
    /// The cost when input was first read.
    first_read: u64,
}

impl Watch {
    fn is_done(&mut self, trace: &Trace) -> bool {
        let (record, cost) = (&trace.symbolic.record, trace.symbolic.cost);
        if record.sites.len() > self.sites || !record.inputs.has_variables() {
            (self.sites, self.last_news) = (record.sites.len(), cost);
        }
        if !record.inputs.has_variables() {
            self.first_read = cost;
        }
        self.next_check = cost + CHECK_EVERY;
        let for_size = FUEL_PER_BYTE * record.inputs.case.size() as u64;
        trace.has_nothing_to_learn()
            || cost > MOST_COST
            || cost - self.first_read > ALLOWANCE.saturating_add(for_size)
            || cost - self.last_news > PATIENCE.saturating_add(for_size)
            || record.decisions.len() > MOST_DECISIONS
            || record.memory() + trace.symbolic.shadow.memory() > MOST_MEMORY
    }
}

/// The return addresses on the stack, outermost first.
fn unwind(machine: &Machine) -> Vec<GuestAddress> {
    let read = |address, into: &mut [u8]| machine.read(address, into).is_ok();
    let backtrace = Symbolizer::new().unwind(machine.cpu(), machine.modules(), read);
    // The callers' addresses are the last bytes of their calls.
    backtrace.addresses.iter().skip(1).rev().map(|&address| address + 1).collect()
}
