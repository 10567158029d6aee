//! Fills new stack frames and heap blocks, so that a program that reads them unwritten shows it.

use std::path::{Path, PathBuf};

use fastrand::Rng;
use probity_binary::{Binary, SymbolKind};
use probity_engine::iced_x86::{Instruction, Mnemonic, OpKind, Register};
use probity_engine::tool::{Block, Guest, HeapFunction};
use probity_model::gpr::{RAX, RDI, RSP};
use probity_model::{GuestAddress, ModuleAddress};
use rustc_hash::FxHashMap;

/// A function may use so much below the stack pointer without moving it.
const RED_ZONE: u64 = 128;
/// What a function can come to own by pushes and by aligning the stack pointer.
const PROLOGUE_ROOM: u64 = 128;
/// Of a larger frame or block only so much is filled.
const LARGEST_FILL: u64 = 4 << 20;

/// Zeros, ones, small numbers and text each take branches that random bytes seldom do.
const PLAIN_FILLS: [u8; 4] = [0, 0xff, 1, b'A'];
/// The seed that fills with zeros.
pub const ZEROS: u64 = 1;

/// The allocator's functions in each file.
#[derive(Default)]
pub struct Allocators(FxHashMap<PathBuf, Vec<(ModuleAddress, HeapFunction)>>);

impl Allocators {
    fn of(&mut self, path: &Path) -> &[(ModuleAddress, HeapFunction)] {
        if !self.0.contains_key(path) {
            let binary = Binary::open(path).ok();
            let functions =
                binary.iter().flat_map(Binary::symbols).filter(|it| it.kind == SymbolKind::Function && it.global);
            let found = functions
                .filter_map(|it| Some((it.address, HeapFunction::ALL.iter().find(|known| known.0 == it.name)?.1)));
            self.0.insert(path.into(), found.collect());
        }
        &self.0[path]
    }

    pub fn is_empty(&self) -> bool {
        self.0.values().all(Vec::is_empty)
    }
}

#[derive(Clone, Copy)]
enum Hook {
    Call,
    /// The stack is about to grow by so much.
    Frame(u64),
    /// By this register's value.
    Alloca(usize),
    Allocator(HeapFunction),
}

/// A call of the allocator that has not returned. Its return address has been replaced by the function's own start.
struct Pending {
    gpr: [u64; 16],
    caller: u64,
}

struct Filling {
    byte: Option<u8>,
    chance: Rng,
    bytes: Vec<u8>,
}

impl Filling {
    fn new(seed: u64) -> Option<Self> {
        let byte = PLAIN_FILLS.get(seed.checked_sub(ZEROS)? as usize).copied();
        Some(Self { byte, chance: Rng::with_seed(seed), bytes: Vec::new() })
    }

    /// Memory that cannot be written is left for the program to find out about.
    fn fill(&mut self, start: u64, length: u64, guest: &mut dyn Guest) {
        self.bytes.resize(length.min(LARGEST_FILL) as usize, self.byte.unwrap_or(0));
        if self.byte.is_none() {
            self.chance.fill(&mut self.bytes);
        }
        guest.write(GuestAddress(start), &self.bytes).ok();
    }

    fn fill_below(&mut self, end: u64, length: u64, guest: &mut dyn Guest) {
        self.fill(end.wrapping_sub(length), length, guest);
    }
}

pub struct Fresh<'a> {
    allocators: &'a mut Allocators,
    stack: Option<Filling>,
    heap: Option<Filling>,
    /// A call's tag is its index here.
    hooks: Vec<Hook>,
    /// By thread.
    pending: FxHashMap<u64, Pending>,
    /// Of the last block at each address.
    sizes: FxHashMap<u64, u64>,
}

/// What the instruction adds to the stack.
fn growth(instruction: &Instruction) -> Option<Hook> {
    if instruction.op0_kind() != OpKind::Register || instruction.op0_register() != Register::RSP {
        return None;
    }
    match (instruction.mnemonic(), instruction.try_immediate(1).map(|bytes| bytes as i64)) {
        (Mnemonic::Sub, Ok(bytes @ 1..)) | (Mnemonic::Add, Ok(bytes @ ..0)) => Some(Hook::Frame(bytes.unsigned_abs())),
        (Mnemonic::Sub, Err(_)) if instruction.op1_kind() == OpKind::Register => {
            Some(Hook::Alloca(instruction.op1_register().number()))
        }
        _ => None,
    }
}

impl<'a> Fresh<'a> {
    pub fn new(allocators: &'a mut Allocators, stack: u64, heap: u64) -> Self {
        let (hooks, pending, sizes) = Default::default();
        Self { allocators, stack: Filling::new(stack), heap: Filling::new(heap), hooks, pending, sizes }
    }

    pub fn instrument(&mut self, block: &mut Block) {
        let Some((_, module)) = block.module() else { return };
        let mut hooks = Vec::new();
        if self.heap.is_some() {
            let start = module.to_module(block.range().start);
            let function = self.allocators.of(&module.path).iter().find(|function| function.0 == start);
            hooks.extend(function.map(|&(_, function)| (0, Hook::Allocator(function))));
        }
        let is_own = module.is_under_test(block.range().start);
        for (index, instruction) in block.instructions().iter().enumerate().filter(|_| self.stack.is_some()) {
            // A library reaches the program's functions, `main` too, through pointers.
            let calls = instruction.is_call_near_indirect() || is_own && instruction.is_call_near();
            let hook = if calls { Some(Hook::Call) } else { growth(instruction).filter(|_| is_own) };
            hooks.extend(hook.map(|hook| (index, hook)));
        }
        for (index, hook) in hooks {
            block.call(index, self.hooks.len() as u64);
            self.hooks.push(hook);
        }
    }

    pub fn called(&mut self, tag: u64, guest: &mut dyn Guest) {
        let top = guest.cpu().gpr[RSP];
        match (self.hooks[tag as usize], &mut self.stack) {
            (Hook::Allocator(function), _) => _ = self.pass_allocator(function, guest),
            (Hook::Call, Some(stack)) => stack.fill_below(top.wrapping_sub(8), RED_ZONE + PROLOGUE_ROOM, guest),
            // The red zone may be in use already.
            (Hook::Frame(bytes), Some(stack)) => stack.fill_below(top.wrapping_sub(RED_ZONE), bytes, guest),
            (Hook::Alloca(register), Some(stack)) => stack.fill_below(top, guest.cpu().gpr[register], guest),
            (_, None) => {}
        }
    }

    /// A function of the allocator is entered, or returned from.
    fn pass_allocator(&mut self, function: HeapFunction, guest: &mut dyn Guest) -> Option<()> {
        let (thread, gpr, start) = (guest.thread(), guest.cpu().gpr, guest.cpu().rip);
        match self.pending.get(&thread) {
            Some(call) if gpr[RSP] <= call.gpr[RSP] => None,
            Some(call) if gpr[RSP] == call.gpr[RSP] + 8 => {
                let call = self.pending.remove(&thread)?;
                guest.cpu_mut().rip = call.caller;
                self.returned(function, &call.gpr, gpr[RAX], guest)
            }
            _ => {
                let caller = guest.word(gpr[RSP])?;
                guest.write(GuestAddress(gpr[RSP]), &start.to_le_bytes()).ok()?;
                self.pending.insert(thread, Pending { gpr, caller }).map(drop)
            }
        }
    }

    fn returned(
        &mut self,
        function: HeapFunction,
        arguments: &[u64; 16],
        result: u64,
        guest: &mut dyn Guest,
    ) -> Option<()> {
        let (first, (size, _)) = (arguments[RDI], function.request(arguments));
        // The block, its size, and how much of it has contents.
        let (block, size, kept) = match function {
            HeapFunction::PosixMemalign => (guest.word(first).filter(|_| result as u32 == 0)?, size, 0),
            HeapFunction::Calloc => (result, size, u64::MAX),
            HeapFunction::Realloc if first != 0 => (result, size, self.sizes.get(&first).copied().unwrap_or(u64::MAX)),
            // From now on the program may write all of the block.
            HeapFunction::UsableSize => (first, result, u64::MAX),
            _ => (result, size, 0),
        };
        self.sizes.insert(block, size);
        if block != 0 && kept < size {
            self.heap.as_mut()?.fill(block.wrapping_add(kept), size - kept, guest);
        }
        Some(())
    }
}
