//! The loop that runs sealed code, and deals with whatever makes it leave.

use iced_x86::Mnemonic;
use probity_model::gpr::{RDI, RDX, RSI};
use probity_model::{Bound, GuestAddress, Outcome, TextCompare};

use crate::cache::{Cache, CacheAddress, Event, MOST_CACHES, Program, Settings, Watch};
use crate::context::Fault;
use crate::layout::CODE_CACHES;
use crate::sealed::Sealed;
use crate::tool::{Guest, Records, Tool};

/// The fuel between two turns of the scheduler.
pub const SLICE: u64 = 200_000;
/// What a trip through the engine costs.
const EMULATION_FUEL: i64 = 300;
const MOST_TEXT_COMPARES: usize = 8192;
const TOOL_CACHE: usize = MOST_CACHES - 1;

/// When to stop, short of the program's end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    /// Only when it looks at an input that is not there yet.
    InputNeeded,
    /// Also when an indirect jump or a return first comes to this address.
    Arrival(u64),
    /// After one instruction.
    Stepped,
}

/// Who watches a run.
pub enum Watcher<'a> {
    Probes(Watch),
    Tool(&'a mut dyn Tool),
    /// [`Watch::Blocks`] and perhaps a tool, up to the snapshot.
    Startup(Option<&'a mut dyn Tool>),
}

impl<'a> Watcher<'a> {
    fn tool(&mut self) -> Option<&mut (dyn Tool + 'a)> {
        if let Self::Tool(tool) | Self::Startup(Some(tool)) = self { Some(*tool) } else { None }
    }
}

pub struct Dispatcher {
    pub guest: Sealed,
    /// One for each [`Watch`], then the tool's.
    pub caches: [Cache; MOST_CACHES],
    pub text_compares: Vec<TextCompare>,
    records: Records,
    /// The fuel beyond the current slice.
    reserve: u64,
}

impl Dispatcher {
    pub fn new(mut guest: Sealed) -> Self {
        let size = (CODE_CACHES.end - CODE_CACHES.start) / MOST_CACHES as u64;
        let caches = std::array::from_fn(|index| {
            let watch = [Watch::Edges, Watch::Compares, Watch::Blocks].get(index).copied().unwrap_or(Watch::Nothing);
            let start = CODE_CACHES.start + index as u64 * size;
            Cache::new(Settings { watch, sealed: true, threaded: false, area: start..start + size, index })
        });
        Self { records: Records::new(&mut guest.context), guest, caches, text_compares: Vec::new(), reserve: 0 }
    }

    pub fn forget_tool(&mut self) {
        self.caches[TOOL_CACHE].flush();
    }

    /// Gives the fuel that was used, and how the program ended if it did.
    pub fn execute(&mut self, mut watcher: Watcher, until: Until, fuel: u64) -> (u64, Result<(), Outcome>) {
        self.reserve = fuel;
        self.guest.context.fuel = 0;
        self.refuel();
        if watcher.tool().is_some() {
            self.records.rewind(&mut self.guest.context);
        }
        let ended = self.run(&mut watcher, until);
        self.drain_records(&mut watcher);
        ((fuel - self.reserve).saturating_add_signed(-self.guest.context.fuel), ended)
    }

    fn refuel(&mut self) {
        let slice = self.reserve.min(SLICE);
        self.reserve -= slice;
        self.guest.context.fuel += slice as i64;
    }

    fn drain_records(&mut self, watcher: &mut Watcher) {
        if let Some(tool) = watcher.tool() {
            let thread = self.guest.thread();
            self.records.drain(&mut self.guest.context, thread, tool);
        }
    }

    fn run(&mut self, watcher: &mut Watcher, until: Until) -> Result<(), Outcome> {
        let index = match watcher {
            Watcher::Probes(watch) => *watch as usize,
            Watcher::Tool(_) => TOOL_CACHE,
            Watcher::Startup(_) => Watch::Blocks as usize,
        };
        let stepped = until == Until::Stepped;
        let mut resume = None;
        loop {
            let Sealed { memory, modules, context, .. } = &mut self.guest;
            let (cache, rip) = (&mut self.caches[index], context.cpu.rip);
            let program = &mut Program { regions: memory.regions(), modules, tool: watcher.tool() };
            let code =
                resume.or_else(|| if stepped { cache.single_step(rip, program) } else { cache.entry(rip, program) });
            resume = if let Some(code) = code {
                // SAFETY: the code is in this cache, and a machine catches faults for as long as it lives.
                unsafe { context.enter::<false>(code.0, false) };
                let event = cache.follow_exit(context, program, stepped);
                self.handle(event, index, watcher)?
            } else {
                self.fault(Fault::of_instruction(libc::SIGSEGV, 1, rip), watcher)?;
                None
            };
            if self.guest.memory.exhausted {
                return Err(Outcome::Passed(Bound::Memory));
            }
            if resume.is_some() {
                continue;
            }
            if std::mem::take(&mut self.guest.memory.code_changed) {
                self.caches.iter_mut().for_each(Cache::flush);
            }
            if stepped || until == Until::Arrival(self.guest.context.cpu.rip) || self.guest.needs_input {
                return Ok(());
            }
            while self.guest.context.fuel < 0 {
                if self.reserve == 0 {
                    return Err(Outcome::Hang);
                }
                self.refuel();
                self.drain_records(watcher);
                self.guest.end_slice()?;
            }
        }
    }

    /// Gives the place in the cache at which to go on, if that is not the entry for `rip`.
    fn handle(&mut self, event: Event, cache: usize, watcher: &mut Watcher) -> Result<Option<CacheAddress>, Outcome> {
        match event {
            Event::Jumped | Event::NotEntered => {}
            Event::Resume(resume) => return Ok(Some(resume)),
            Event::Emulate(instruction) if instruction.mnemonic() == Mnemonic::Syscall => {
                self.guest.context.fuel -= EMULATION_FUEL;
                self.drain_records(watcher);
                if let Some(tool) = watcher.tool() {
                    tool.system_call(&mut self.guest);
                }
                let was_faithful = self.guest.is_faithful();
                self.guest.system_call(instruction.next_ip())?;
                if let Some(tool) = watcher.tool().filter(|_| was_faithful && !self.guest.is_faithful()) {
                    tool.first_refused(&mut self.guest);
                }
            }
            Event::Emulate(instruction) => {
                self.guest.context.fuel -= EMULATION_FUEL;
                if let Err(fault) = self.guest.emulate(&instruction) {
                    self.fault(fault, watcher)?;
                }
            }
            Event::Fault(fault) => {
                let is_page_fault = fault.signal == libc::SIGSEGV && fault.code != libc::SI_KERNEL;
                if is_page_fault && self.guest.memory.open_for_write(fault.address) {
                    return Ok(Some(CacheAddress(fault.at)));
                }
                let fault = self.caches[cache].blame(&mut self.guest.context, fault);
                self.fault(fault, watcher)?;
            }
            Event::Arguments { site, resume } => {
                self.log_arguments(site);
                return Ok(Some(resume));
            }
            Event::RecordsFull(resume) => {
                if let Some(tool) = watcher.tool() {
                    let thread = self.guest.thread();
                    self.records.make_room(&mut self.guest.context, thread, tool);
                }
                return Ok(Some(resume));
            }
            Event::Callback { callback, address, resume, unwritten } => {
                if watcher.tool().is_none_or(|tool| callback.make(address, tool, &mut self.guest)) {
                    return Ok(Some(resume));
                }
                self.guest.context.fuel -= EMULATION_FUEL;
                self.guest.context.log_cursor -= unwritten;
            }
        }
        Ok(None)
    }

    fn fault(&mut self, fault: Fault, watcher: &mut Watcher) -> Result<(), Outcome> {
        self.guest.context.fuel -= 20 * EMULATION_FUEL;
        self.drain_records(watcher);
        self.guest.fault(fault)
    }

    fn log_arguments(&mut self, site: u64) {
        let (memory, gpr) = (&self.guest.memory, &self.guest.context.cpu.gpr);
        let mut logged =
            TextCompare { site: GuestAddress(site), texts: [[0; 32]; 2], constant: [false; 2], length: gpr[RDX] };
        for (index, address) in [gpr[RDI], gpr[RSI]].into_iter().enumerate() {
            let Some(region) = memory.regions().find(address) else { return };
            let text = memory.available(address, logged.texts[index].len());
            logged.texts[index][..text.len()].copy_from_slice(text);
            logged.constant[index] = !region.allows(libc::PROT_WRITE);
        }
        if self.text_compares.len() < MOST_TEXT_COMPARES {
            self.text_compares.push(logged);
        }
    }
}
