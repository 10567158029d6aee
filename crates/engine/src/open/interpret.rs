//! Interpretation mode: the lifter's evaluator runs the program, and this serves the tool's requests between its steps.
//!
//! An instruction that the lifter does not know, or that must be atomic, runs natively, alone.

use std::sync::atomic::Ordering;

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind};
use probity_lift::{Block, Domain, Effects, State};
use probity_model::GuestAddress;
use rustc_hash::FxHashMap;

use super::process::lock;
use super::thread::Thread;
use crate::cache::decode_block;
use crate::memory::BadAccess;
use crate::tool::{Callback, Operand, Point, Records, Request, Requests, Shadow, operands};
use crate::unchecked::Unchecked;

const RECENT_SLOTS: usize = 1 << 14;

/// Instructions with requests only before the first.
struct Stretch {
    instruction: Instruction,
    requests: Vec<Request>,
    /// Lifted blocks, which follow each other. None if the instruction runs natively.
    blocks: Vec<Block>,
}

struct Plan {
    start: u64,
    stretches: Vec<Stretch>,
    records: bool,
    /// For a branch: the address that follows it, and the requests if it goes there and if it does not.
    edges: (u64, [Vec<Request>; 2]),
    /// The tag for its stops, and the address from which its requests tell the tool all.
    stops: Option<(u64, u64)>,
    /// The bytes of code that may change.
    source: Option<Box<[u8]>>,
}

/// Why a plan was not run to its end.
enum Cut {
    /// The instruction at `rip` must run natively, which also gives the right fault.
    Native,
    /// The tool sent the program elsewhere.
    Redirected,
}

/// One thread's plans.
#[derive(Default)]
pub struct Interpreter {
    plans: Vec<Plan>,
    by_address: FxHashMap<u64, u32>,
    /// The latest plan for each hash of an address.
    recent: Vec<u32>,
    code_version: u64,
}

impl Domain for Unchecked {
    type Value = u64;
    type Stop = BadAccess;

    #[inline(always)]
    fn load(&mut self, _: GuestAddress, address: u64, bytes: u8) -> Result<u64, BadAccess> {
        Unchecked::load(*self, address, bytes)
    }

    #[inline(always)]
    fn store(&mut self, _: GuestAddress, address: u64, bytes: u8, value: u64) -> Result<(), BadAccess> {
        Unchecked::store(*self, address, bytes, value)
    }
}

impl Interpreter {
    /// True if it stopped at an instruction that must run natively; false if a signal came.
    pub fn run_until_native(&mut self, thread: &mut Thread) -> bool {
        let version = thread.process.code_version.load(Ordering::Acquire);
        if version != self.code_version || self.recent.is_empty() {
            *self = Self { code_version: version, recent: vec![0; RECENT_SLOTS], ..Self::default() };
        }
        let mut state = State::new(&thread.context.cpu);
        let is_native = loop {
            if thread.context.has_signal() {
                break false;
            }
            let Some(plan) = self.plan(state.rip, thread) else { break true };
            if let Err(Cut::Native) = plan.run(&mut state, thread) {
                if let Some((tag, _)) = plan.stops.filter(|&(_, end)| state.rip < end) {
                    lock(&thread.process.engine).tool.stopped(tag, state.rip + 1 - plan.start);
                }
                break true;
            }
        };
        state.write_to(&mut thread.context.cpu);
        is_native
    }

    /// `None` if the program may not execute there.
    #[inline]
    fn plan(&mut self, start: u64, thread: &Thread) -> Option<&mut Plan> {
        let slot = start as usize % RECENT_SLOTS;
        if !self.plans.get(self.recent[slot] as usize).is_some_and(|plan| plan.start == start && plan.source.is_none())
        {
            self.recent[slot] = self.find_plan(start, thread)?;
        }
        self.plans.get_mut(self.recent[slot] as usize)
    }

    fn find_plan(&mut self, start: u64, thread: &Thread) -> Option<u32> {
        let known = self.by_address.get(&start).copied();
        let is_same = |source: &[u8]| (start..).zip(source).all(|(at, &byte)| Unchecked.load(at, 1) == Ok(byte.into()));
        match known {
            Some(index) if self.plans[index as usize].source.as_deref().is_none_or(is_same) => {}
            Some(index) => self.plans[index as usize] = Plan::new(start, thread)?,
            None => {
                self.plans.push(Plan::new(start, thread)?);
                self.by_address.insert(start, self.plans.len() as u32 - 1);
            }
        }
        known.or(Some(self.plans.len() as u32 - 1))
    }
}

impl Plan {
    fn new(start: u64, thread: &Thread) -> Option<Self> {
        let engine = &mut *lock(&thread.process.engine);
        let regions = &engine.mappings.regions;
        let code = |from: u64, to: u64| regions.code(from, (to - from) as usize);
        let is_native = |one: &Instruction| {
            one.has_lock_prefix()
                || one.mnemonic() == Mnemonic::Xchg && one.op_kinds().any(|kind| kind == OpKind::Memory)
                || Block::lift(code(one.ip(), one.next_ip()), GuestAddress(one.ip())).instructions() == 0
        };
        let mut instructions = decode_block(regions, start, |_| false);
        let native = instructions.iter().position(is_native);
        instructions.truncate(native.map_or(usize::MAX, |index| index + 1));
        let last = *instructions.last()?;
        let is_fixed = regions.is_fixed_code(start);
        let requests = Requests::ask(&mut *engine.tool, &instructions, &engine.mappings.modules, is_fixed).unfiltered();

        let starts_stretch =
            |&index: &usize| index == 0 || Some(index) == native || requests.at(Point::Before(index)).count() > 0;
        let firsts: Vec<_> = (0..instructions.len()).filter(starts_stretch).collect();
        let ends = firsts.iter().skip(1).map(|&index| instructions[index].ip()).chain([last.next_ip()]);
        let stretches = firsts.iter().zip(ends).map(|(&index, end)| {
            let lift = |from: u64| {
                (from < end && Some(index) != native).then(|| Block::lift(code(from, end), GuestAddress(from)))
            };
            let blocks = std::iter::successors(lift(instructions[index].ip()), |block| lift(block.end().0)).collect();
            Stretch { instruction: instructions[index], requests: requests.at(Point::Before(index)).collect(), blocks }
        });
        let is_branch = last.flow_control() == FlowControl::ConditionalBranch;
        let edges = [Point::NotTaken, Point::Taken].map(|point| requests.at(point).filter(|_| is_branch).collect());
        Some(Self {
            start,
            stretches: stretches.collect(),
            records: requests.words() > 0,
            edges: (last.next_ip(), edges),
            stops: requests.stop_tag.map(|tag| (tag, if is_branch { last.next_ip() } else { last.ip() })),
            source: (!is_fixed).then(|| code(start, last.next_ip()).into()),
        })
    }

    #[inline]
    fn run(&mut self, state: &mut State<u64>, thread: &mut Thread) -> Result<(), Cut> {
        if self.records && Records::is_full(&thread.context) {
            thread.records.make_room(&mut thread.context, thread.id, &mut *lock(&thread.process.engine).tool);
        }
        for stretch in &mut self.stretches {
            if !stretch.requests.is_empty() {
                serve(&mut stretch.requests, &stretch.instruction, state, thread)?;
            }
            if stretch.blocks.is_empty() {
                return Err(Cut::Native);
            }
            for block in &stretch.blocks {
                block.run(state, &mut Unchecked).or(Err(Cut::Native))?;
                if state.rip == block.last().0 {
                    finish_repeat(block, state)?;
                }
            }
        }
        let (next, edges) = &mut self.edges;
        match &mut edges[usize::from(state.rip != *next)] {
            requests if requests.is_empty() => Ok(()),
            requests => serve(requests, &Instruction::default(), state, thread),
        }
    }
}

/// A long repeat stops at itself. It is one instruction to the tool, so it must not start a new plan.
#[cold]
fn finish_repeat(block: &Block, state: &mut State<u64>) -> Result<(), Cut> {
    let mut code = vec![0; (block.end().0 - state.rip) as usize];
    Unchecked.read(state.rip, &mut code).or(Err(Cut::Native))?;
    if iced_x86::Decoder::new(64, &code, 0).decode().is_string_instruction() {
        let rest = Block::lift(&code, block.last());
        while state.rip == block.last().0 {
            rest.run(state, &mut Unchecked).or(Err(Cut::Native))?;
        }
    }
    Ok(())
}

fn serve(
    requests: &mut Vec<Request>,
    instruction: &Instruction,
    state: &mut State<u64>,
    thread: &mut Thread,
) -> Result<(), Cut> {
    for &request in requests.iter() {
        match request {
            Request::Count { counter, .. } => drop(counter.fetch_add(1, Ordering::Relaxed)),
            Request::Notice(tag) => lock(&thread.process.engine).tool.reached(tag),
            Request::Record(word) => thread.records.push(&mut thread.context, word),
            Request::RecordRegister(register) => thread.records.push(&mut thread.context, state.gpr(register)),
            Request::Call(tag) => call_back(Callback::Called(tag), 0, state, thread)?,
            Request::RecordAccess(number) => {
                state.write_to(&mut thread.context.cpu);
                let address = operands(instruction)[number].address(&thread.context.cpu);
                thread.records.push(&mut thread.context, address);
            }
            // A plan leaves no record out.
            Request::RecordNewLine(_) | Request::RecordChange(_) | Request::ForgetLines(_) | Request::SetValue(_) => {}
            Request::CheckAccesses(tag) => {
                state.write_to(&mut thread.context.cpu);
                for operand in operands(instruction).into_iter().filter(Operand::may_be_heap) {
                    let start = GuestAddress(operand.address(&thread.context.cpu));
                    // SAFETY: the tool showed its shadow when it asked, and keeps it.
                    if unsafe { Shadow::scan(&(start..start + operand.checked_bytes().into())) }.is_some() {
                        call_back(Callback::Forbidden(tag, operand.access), start.0, state, thread)?;
                    }
                }
            }
        }
    }
    requests.retain(|request| !matches!(request, Request::Notice(_)));
    Ok(())
}

fn call_back(callback: Callback, address: u64, state: &mut State<u64>, thread: &mut Thread) -> Result<(), Cut> {
    state.write_to(&mut thread.context.cpu);
    let engine = &mut *lock(&thread.process.engine);
    let stays = engine.with_guest(&mut thread.context, thread.id, |tool, guest| callback.make(address, tool, guest));
    state.absorb(&thread.context.cpu, &Effects::default());
    if stays { Ok(()) } else { Err(Cut::Redirected) }
}
