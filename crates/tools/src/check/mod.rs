//! The heap check.
//!
//! The program's allocator is replaced by one that forbids the bytes around each block, and those of freed blocks. The
//! engine tests every access against them inline, so the check itself runs only for an allocation, a release, a string
//! function, a system call or an error.

mod allocation;
mod failing;
mod finding;
mod heap;
mod job;
mod leaks;
mod library;
mod panics;
mod stacks;
mod startup;
mod strings;
mod suppressions;
mod system_calls;
mod verdict;

use probity_base::counted;
use probity_engine::iced_x86::{Instruction, Mnemonic};
use probity_engine::tool::{Access, Block, Ending, Guest, Tool};
use probity_model::gpr::{RAX, RCX, RDI, RDX, RSI};
use probity_model::{DefectKind, GuestAddress, LoadedModule};
use rustc_hash::FxHashSet;

pub(crate) use allocation::IMPOSSIBLE_SIZE;
use failing::Failing;
pub use finding::Finding;
use finding::{Action, position};
use heap::{Heap, PAGE, addresses};
pub use job::CheckJob;
use leaks::DeadFrames;
use library::{Hook, Library};
use panics::{Panics, UNWINDING};
pub use stacks::{MOST_FRAMES, USUAL_FRAMES};
use stacks::{StackId, Stacks};
pub use startup::Startup;
pub use suppressions::{SuppressionError, Suppressions};
pub use verdict::Verdict;

/// A process reports no more errors than this.
const MOST_ERRORS: usize = 1000;
const DIRECTION_FLAG: u64 = 0x400;
/// The x87, SSE and AVX state.
const STATE_WITHOUT_AVX512: u64 = 7;

/// What a call's tag stands for.
#[derive(Clone, Copy)]
enum Site {
    Function(Hook),
    /// `rep movs` or `rep stos`.
    Repeat {
        bytes: u64,
        reads: bool,
        writes: bool,
    },
    /// `xgetbv`, and the instruction after it.
    StateQuery(u64),
}

/// The tool. It gathers [`Finding`]s, each once.
pub struct HeapCheck {
    heap: Heap,
    library: Library,
    stacks: Stacks,
    sites: Vec<Site>,
    dead: DeadFrames,
    panics: Panics,
    findings: Vec<Finding>,
    reported: FxHashSet<(DefectKind, StackId)>,
    finds_leaks: bool,
    has_allocated: bool,
    failing: Option<Box<Failing>>,
    /// For copying and scanning the program's memory.
    buffer: Vec<u8>,
}

impl HeapCheck {
    fn new(heap: Heap, library: Library, stacks: Stacks, finds_leaks: bool) -> Self {
        Self {
            heap,
            library,
            stacks,
            sites: Vec::new(),
            dead: DeadFrames::default(),
            panics: Panics::default(),
            findings: Vec::new(),
            reported: FxHashSet::default(),
            finds_leaks,
            has_allocated: false,
            failing: None,
            buffer: vec![0; 4 * PAGE as usize],
        }
    }

    /// Gives what a sealed run showed, in order, and gets ready for the next run from the snapshot.
    pub fn finish_run(&mut self) -> Vec<Finding> {
        self.heap.reset();
        self.reported.clear();
        self.dead = DeadFrames::default();
        self.panics.reset();
        std::mem::take(&mut self.findings)
    }

    /// The functions through which a panic must pass for the check to find it with no report.
    pub fn unwinders(&mut self, modules: &[LoadedModule]) -> impl Iterator<Item = GuestAddress> {
        modules.iter().enumerate().filter_map(|(index, module)| self.panics.unwinder(index, module))
    }

    /// Whether the first call that the seal refused in this run was made by the hook of its panic.
    pub fn was_first_refused_in_hook(&self) -> bool {
        self.panics.was_first_refused_in_hook()
    }

    fn first_forbidden(&self, start: u64, size: u64) -> Option<u64> {
        self.heap.shadow.first_forbidden(addresses(start..start.saturating_add(size))).map(|address| address.0)
    }

    fn check_range(&mut self, start: u64, size: u64, writes: bool, action: Action, guest: &dyn Guest) {
        // A range that starts elsewhere is no overflow of a heap block, even if an absurd size takes it that far.
        if !self.heap.may_hold(start) {
            return;
        }
        let Some(address) = self.first_forbidden(start, size.min(u32::MAX.into())) else { return };
        let Some(block) =
            self.heap.nearest(start).filter(|block| block.holds(start)).or_else(|| self.heap.nearest(address))
        else {
            return;
        };
        let kind = if block.freed.is_some() { DefectKind::UseAfterFree } else { DefectKind::HeapOverflow };
        let by = if let Action::Call(name) = &action { Some(name.clone()) } else { None };
        self.report(kind, action, address, Some(block), guest, || {
            let by = by.map(|name| format!(" by the system call {name}")).unwrap_or_default();
            let reaches = if address == start { "" } else { " the first bad one" };
            format!("{} of {}{by},{reaches}", if writes { "write" } else { "read" }, counted(size, "byte"))
        });
    }

    /// `describe` gives the start of a sentence that ends with where the address lies.
    #[cold]
    fn report(
        &mut self,
        kind: DefectKind,
        mut action: Action,
        address: u64,
        block: Option<heap::Block>,
        guest: &dyn Guest,
        describe: impl FnOnce() -> String,
    ) {
        if self.reported.len() >= MOST_ERRORS || !self.reported.insert((kind, self.stacks.take(guest))) {
            return;
        }
        let mut stack = self.stacks.take_whole(guest);
        if let Some(body) = self.library.modules().find_map(|module| module.body_at(stack[0])) {
            (stack[0], action) = (body.symbol, Action::String);
        }
        self.findings.push(Finding {
            block: block.map(|block| GuestAddress(block.start)),
            detail: format!("{} {}", describe(), position(address, block)),
            allocated: block.map(|block| self.stacks.get(block.allocated).into()),
            freed: block.and_then(|block| Some(self.stacks.get(block.freed?).into())),
            ..Finding::new(kind, action, stack)
        });
    }

    fn serve(&mut self, tag: u64, guest: &mut dyn Guest) {
        match self.sites[tag as usize] {
            Site::Function(Hook::Allocator(allocator, way_out)) => self.replace(allocator, way_out, guest),
            Site::Function(Hook::String(function)) => self.check_string(function, guest),
            Site::Function(Hook::Exit) => self.dead.note_exit(guest),
            Site::Repeat { bytes, reads, writes } => {
                let cpu = guest.cpu();
                let size = cpu.gpr[RCX].saturating_mul(bytes);
                let back = if cpu.rflags & DIRECTION_FLAG == 0 { 0 } else { size.saturating_sub(bytes) };
                for (register, writes) in
                    [reads.then_some((RSI, false)), writes.then_some((RDI, true))].into_iter().flatten()
                {
                    let action = Action::Access(bytes as u32);
                    self.check_range(cpu.gpr[register].wrapping_sub(back), size, writes, action, guest);
                }
            }
            // Masked and 64-byte accesses cannot be checked exactly, so libraries are told not to use them.
            Site::StateQuery(next) if guest.cpu().gpr[RCX] as u32 == 0 => {
                let cpu = guest.cpu_mut();
                (cpu.gpr[RAX], cpu.gpr[RDX], cpu.rip) = (STATE_WITHOUT_AVX512, 0, next);
            }
            Site::StateQuery(_) => {}
        }
    }

    fn call_at(&mut self, block: &mut Block, index: usize, site: Site) {
        block.call(index, self.sites.len() as u64);
        self.sites.push(site);
    }
}

fn special_site(instruction: &Instruction) -> Option<Site> {
    use Mnemonic::*;
    let (reads, writes) = match instruction.mnemonic() {
        Xgetbv => return Some(Site::StateQuery(instruction.next_ip())),
        _ if !instruction.is_string_instruction() || !instruction.has_rep_prefix() => return None,
        Movsb | Movsw | Movsd | Movsq => (true, true),
        Stosb | Stosw | Stosd | Stosq => (false, true),
        _ => return None,
    };
    Some(Site::Repeat { bytes: instruction.memory_size().size() as u64, reads, writes })
}

impl Tool for HeapCheck {
    fn instrument(&mut self, block: &mut Block) {
        self.panics.instrument(block);
        // It goes first, as it spoils the request that the check then carries out.
        self.failing.iter_mut().for_each(|failing| failing.injector.instrument(block));
        for (index, instruction) in block.instructions().iter().enumerate() {
            let module = block.module().map(|(index, loaded)| self.library.module(index, loaded));
            let hook = module.and_then(|module| module.hooks.get(&instruction.ip())).copied();
            let body = module.and_then(|module| module.body_at(GuestAddress(instruction.ip())));
            let is_checked = !module.is_some_and(|module| module.is_linker) && !body.is_some_and(|it| it.reads_ahead);
            // Code that scans a word at a time may read the rest of the last aligned word. Outside the C library, only
            // vector code gets that leeway.
            let least_scanned = if module.is_some_and(|module| module.has_libc) { 8 } else { 16 };
            if let Some(hook) = hook {
                self.call_at(block, index, Site::Function(hook));
            }
            match special_site(instruction) {
                Some(site) if is_checked || matches!(site, Site::StateQuery(_)) => self.call_at(block, index, site),
                None if is_checked => block.check_accesses(index, &self.heap.shadow, least_scanned),
                _ => {}
            }
        }
    }

    fn called(&mut self, tag: u64, guest: &mut dyn Guest) {
        if tag == UNWINDING {
            return self.panics.unwinds(guest, &mut self.stacks);
        }
        let Some(mut failing) = self.failing.take() else { return self.serve(tag, guest) };
        self.serve_failing(&mut failing, tag, guest);
        self.failing = Some(failing);
    }

    fn forbidden(
        &mut self,
        least_scanned: u64,
        GuestAddress(start): GuestAddress,
        access: Access,
        guest: &mut dyn Guest,
    ) {
        let size = u64::from(access.bytes.max(1));
        let is_scan = !access.writes && size >= least_scanned && start.is_multiple_of(size);
        if !(access.conditional || is_scan && self.first_forbidden(start, 1).is_none()) {
            self.check_range(start, size, access.writes, Action::Access(access.bytes), guest);
        }
    }

    fn system_call(&mut self, guest: &mut dyn Guest) {
        self.dead.note_system_call(guest);
        self.check_system_call(guest);
    }

    fn first_refused(&mut self, guest: &mut dyn Guest) {
        self.panics.refused = self.stacks.take_whole(guest);
    }

    fn end(&mut self, ending: Ending, guest: &mut dyn Guest) {
        let Ending::Exit(status) = ending else { return };
        self.findings.extend(self.panics.finding(Some(status), guest, &mut self.stacks));
        if self.finds_leaks {
            self.find_leaks(guest);
        }
    }
}
