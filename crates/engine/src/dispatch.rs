//! The loop that enters translated code and deals with whatever makes it leave.

use iced_x86::Mnemonic;
use probity_model::gpr::{RAX, RCX, RDI, RDX, RSI};
use probity_model::{GuestAddress, Outcome, TextCompare};

use crate::cache::{Cache, CacheAddress, Exit, Program, Spilled, Watch};
use crate::context::Fault;
use crate::faults::FAULT_EXIT;
use crate::sealed::Sealed;

/// The fuel between two turns of the scheduler.
const SLICE: u64 = 200_000;
/// What a trip through the engine costs.
const EMULATION_FUEL: i64 = 300;
const MOST_TEXT_COMPARES: usize = 8192;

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

pub struct Dispatcher {
    pub guest: Sealed,
    pub caches: [Cache; Watch::ALL.len()],
    pub text_compares: Vec<TextCompare>,
    /// The fuel beyond the current slice.
    reserve: u64,
}

impl Dispatcher {
    pub fn new(guest: Sealed) -> Self {
        Self { guest, caches: Watch::ALL.map(Cache::new), text_compares: Vec::new(), reserve: 0 }
    }

    /// Gives the fuel that was used, and how the program ended if it did.
    pub fn execute(&mut self, watch: Watch, until: Until, fuel: u64) -> (u64, Result<(), Outcome>) {
        self.reserve = fuel;
        self.guest.context.fuel = 0;
        self.refuel();
        let ended = self.run(watch, until);
        ((fuel - self.reserve).saturating_add_signed(-self.guest.context.fuel), ended)
    }

    fn refuel(&mut self) {
        let slice = self.reserve.min(SLICE);
        self.reserve -= slice;
        self.guest.context.fuel += slice as i64;
    }

    fn run(&mut self, watch: Watch, until: Until) -> Result<(), Outcome> {
        let mut resume = None;
        loop {
            if let Some(code) = resume.take().map_or_else(|| self.code_at_rip(watch, until), |code| Ok(Some(code)))? {
                // SAFETY: the code is in this cache, and a machine catches faults for as long as it lives.
                unsafe { self.guest.context.enter(code.0) };
                resume = self.after_exit(watch, until)?;
            }
            if self.guest.memory.exhausted {
                return Err(Outcome::OutOfMemory);
            }
            if std::mem::take(&mut self.guest.memory.code_changed) {
                self.caches.iter_mut().for_each(Cache::flush);
            }
            if resume.is_some() {
                continue;
            }
            if until == Until::Stepped || until == Until::Arrival(self.guest.context.cpu.rip) || self.guest.needs_input
            {
                return Ok(());
            }
            while self.guest.context.fuel < 0 {
                if self.reserve == 0 {
                    return Err(Outcome::Hang);
                }
                self.refuel();
                self.guest.end_slice()?;
            }
        }
    }

    fn cache(&mut self, watch: Watch) -> (&mut Cache, Program<'_>) {
        let Sealed { memory, modules, context, .. } = &mut self.guest;
        (&mut self.caches[watch as usize], Program { memory, modules, extended_mask: &mut context.extended_mask })
    }

    /// `None` if fetching faulted, and the program handles that.
    fn code_at_rip(&mut self, watch: Watch, until: Until) -> Result<Option<CacheAddress>, Outcome> {
        let rip = self.guest.context.cpu.rip;
        let (cache, program) = self.cache(watch);
        let code = if until == Until::Stepped { cache.single_step(rip, program) } else { cache.entry(rip, program) };
        if code.is_none() {
            self.guest.context.fuel -= EMULATION_FUEL;
            self.guest.fault(Fault { signal: libc::SIGSEGV, code: 1, address: rip, at: rip })?;
        }
        Ok(code)
    }

    /// Gives the place in the cache at which to go on, if that is not the entry for `rip`.
    fn after_exit(&mut self, watch: Watch, until: Until) -> Result<Option<CacheAddress>, Outcome> {
        let number = self.guest.context.exit;
        if number == FAULT_EXIT {
            return self.after_fault(watch);
        }
        match self.caches[watch as usize].exit(number) {
            Exit::Direct { target, link } => {
                self.guest.context.cpu.rip = target;
                if let Some(hole) = link {
                    let (cache, program) = self.cache(watch);
                    cache.link(hole, target, program);
                }
            }
            Exit::Indirect(lookup) => {
                let target = self.guest.context.cpu.gpr[RAX];
                self.unspill(Spilled::Pair);
                self.guest.context.cpu.rip = target;
                if until != Until::Stepped {
                    let (cache, program) = self.cache(watch);
                    cache.land(lookup, target, program);
                }
            }
            Exit::Emulate(instruction) => {
                self.guest.context.cpu.rip = instruction.ip();
                self.guest.context.fuel -= EMULATION_FUEL;
                match instruction.mnemonic() {
                    Mnemonic::Syscall => self.guest.system_call(instruction.next_ip())?,
                    _ => self.guest.emulate(&instruction)?,
                }
            }
            Exit::Arguments { site, resume } => {
                self.log_arguments(site);
                return Ok(Some(resume));
            }
        }
        Ok(None)
    }

    fn after_fault(&mut self, watch: Watch) -> Result<Option<CacheAddress>, Outcome> {
        let fault = self.guest.context.fault;
        let is_page_fault = fault.signal == libc::SIGSEGV && fault.code != libc::SI_KERNEL;
        if is_page_fault && self.guest.memory.open_for_write(fault.address) {
            return Ok(Some(CacheAddress(fault.at)));
        }
        let origin = self.caches[watch as usize].origin(CacheAddress(fault.at));
        self.unspill(origin.spilled);
        self.guest.context.cpu.rip = origin.instruction;
        self.guest.context.fuel -= 20 * EMULATION_FUEL;
        let address = if fault.address == fault.at { origin.instruction } else { fault.address };
        self.guest.fault(Fault { at: origin.instruction, address, ..fault })?;
        Ok(None)
    }

    fn unspill(&mut self, spilled: Spilled) {
        let [rax, rcx, other] = self.guest.context.spills;
        let gpr = &mut self.guest.context.cpu.gpr;
        match spilled {
            Spilled::None => {}
            Spilled::Pair => (gpr[RAX], gpr[RCX]) = (rax, rcx),
            Spilled::Other(register) => gpr[register.number()] = other,
        }
    }

    fn log_arguments(&mut self, site: u64) {
        let (memory, gpr) = (&self.guest.memory, &self.guest.context.cpu.gpr);
        let mut logged =
            TextCompare { site: GuestAddress(site), texts: [[0; 32]; 2], constant: [false; 2], length: gpr[RDX] };
        for (index, address) in [gpr[RDI], gpr[RSI]].into_iter().enumerate() {
            let Some(region) = memory.regions().find(address) else { return };
            let text = memory.available(address, logged.texts[index].len(), libc::PROT_READ);
            logged.texts[index][..text.len()].copy_from_slice(text);
            logged.constant[index] = !region.allows(libc::PROT_WRITE);
        }
        if self.text_compares.len() < MOST_TEXT_COMPARES {
            self.text_compares.push(logged);
        }
    }
}
