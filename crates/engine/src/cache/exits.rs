//! Why translated code leaves, and the part of the answer that is the cache's own business.

use std::ops::Range;

use iced_x86::{Instruction, Register};
use probity_model::gpr::{RAX, RCX, RSP};

use super::assembler::{Hole, Switch};
use super::landings::Lookup;
use super::recording::Spares;
use super::transfers::CALL_FUEL;
use super::{Cache, CacheAddress, Program};
use crate::context::{Context, FAULTED, Fault, INTERRUPTED, NOT_ENTERED};
use crate::tool::Callback;

#[derive(Clone, Copy, Debug)]
pub enum Exit {
    /// For a direct target that is not linked yet, or because the fuel ran out on the way to it.
    Direct {
        target: u64,
        link: Option<Hole>,
        notice: Option<u64>,
    },
    /// For a direct call that is not linked yet. The cache's own return address is on the stack.
    Call {
        target: u64,
        link: Option<Hole>,
    },
    /// For a target with no landing, or because the fuel ran out on the way to it.
    Indirect(Lookup),
    /// The bytes of the block at `start` have changed; `rax` and `rcx` are spilled.
    Stale {
        start: u64,
        entry: Switch,
    },
    /// For an instruction that the engine carries out.
    Emulate(Instruction),
    Notice {
        tag: u64,
        switch: Switch,
    },
    RecordsFull {
        resume: CacheAddress,
    },
    Arguments {
        site: u64,
        resume: CacheAddress,
    },
    Callback {
        callback: Callback,
        resume: CacheAddress,
        origin: u32,
    },
}

/// What the kernel layer must do before the program goes on.
pub enum Event {
    /// Nothing: it goes on at `rip`.
    Jumped,
    /// Nothing: it goes on in the middle of an instruction's code.
    Resume(CacheAddress),
    /// A signal came before the code was entered.
    NotEntered,
    /// `rip` is at an instruction for the engine.
    Emulate(Instruction),
    /// An instruction faulted. Either cure that and resume, or call [`Cache::blame`].
    Fault(Fault),
    RecordsFull(CacheAddress),
    /// A call's arguments are to be logged.
    Arguments {
        site: u64,
        resume: CacheAddress,
    },
    /// `rip` is at an instruction that the tool asked about. If the tool sends the program elsewhere, the block's
    /// `unwritten` records must be taken back.
    Callback {
        callback: Callback,
        address: u64,
        resume: CacheAddress,
        unwritten: u64,
    },
}

/// Which of the program's registers lie in spill slots at a faulting instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spilled {
    None,
    Rcx,
    /// `rax` and `rcx`.
    Pair,
    Other(Register),
    /// No other register is spilled while these are.
    Spares(Spares),
    SparesAndFlags(Spares),
    /// A call has pushed its return address, and perhaps spilled `rcx`.
    Pushed {
        rcx: bool,
    },
}

/// From here on, the cache's code belongs to this instruction of the program.
#[derive(Clone, Copy)]
pub struct Origin {
    pub instruction: u64,
    /// From the start of the cache.
    pub offset: u32,
    /// The words that the block has reserved for records and not yet written.
    pub unwritten: u16,
    pub spilled: Spilled,
}

/// The code of all but the last instruction of a block whose stops a tool watches.
pub struct Stoppable {
    pub code: Range<u64>,
    /// The block's address in the program.
    pub start: u64,
    pub tag: u64,
}

fn unspill(context: &mut Context, spilled: Spilled) {
    let [rax, rcx, other, borrowed @ ..] = context.spills;
    let gpr = &mut context.cpu.gpr;
    match spilled {
        Spilled::None => {}
        Spilled::Rcx => gpr[RCX] = rcx,
        Spilled::Pair => (gpr[RAX], gpr[RCX]) = (rax, rcx),
        Spilled::Pushed { rcx: spilled } => {
            gpr[RSP] = gpr[RSP].wrapping_add(8);
            gpr[RCX] = if spilled { rcx } else { gpr[RCX] };
        }
        Spilled::Other(register) => gpr[register.number()] = other,
        Spilled::Spares(spares) => {
            spares.registers().iter().zip(borrowed).for_each(|(spare, value)| gpr[spare.number()] = value);
        }
        Spilled::SparesAndFlags(spares) => {
            // As `lahf` and `seto al` left them.
            context.cpu.rflags = context.cpu.rflags & !0x8ff | other >> 8 & 0xff | (other & 1) << 11;
            unspill(context, Spilled::Spares(spares));
        }
    }
}

impl Cache {
    /// Deals with the exit that was just taken. The code of a single step is never linked.
    #[inline]
    pub fn follow_exit(&mut self, context: &mut Context, program: &mut Program, stepped: bool) -> Event {
        let exit = match context.exit {
            FAULTED if (context.fault.signal, context.fault.code) == (libc::SIGBUS, libc::BUS_ADRALN) => {
                return Event::Resume(CacheAddress(context.fault.at));
            }
            FAULTED => return Event::Fault(context.fault),
            NOT_ENTERED => return Event::NotEntered,
            INTERRUPTED => {
                let at = context.fault.at;
                self.blame(context, context.fault);
                self.tell_of_stop(at, context.cpu.rip, program);
                return Event::Jumped;
            }
            number => self.exits[number as usize],
        };
        let mut tell = |tag| program.tool.as_mut().map(|tool| tool.reached(tag));
        match exit {
            Exit::Direct { target, link, notice } => {
                context.cpu.rip = target;
                notice.and_then(tell);
                if let Some(hole) = link {
                    self.link(hole, target, program);
                }
            }
            Exit::Call { target, link } => {
                context.cpu.rip = target;
                context.fuel -= i64::from(CALL_FUEL);
                unspill(context, Spilled::Pushed { rcx: false });
                if let Some(hole) = link.filter(|_| self.make_room())
                    && let Some(callee) = self.callee(target, program)
                {
                    self.assembler.point(hole, callee);
                }
            }
            Exit::Indirect(lookup) => {
                let (target, spilled) = match lookup {
                    Lookup::Jump => (context.cpu.gpr[RAX], Spilled::Pair),
                    Lookup::Call => (context.spills[2], Spilled::Pushed { rcx: true }),
                    Lookup::Return => (context.cpu.gpr[RCX], Spilled::Rcx),
                };
                context.cpu.rip = target;
                context.fuel -= if lookup == Lookup::Call { CALL_FUEL.into() } else { 0 };
                unspill(context, spilled);
                if !stepped {
                    self.land(lookup, context.cpu.rip, program);
                }
            }
            Exit::Stale { start, entry } => {
                context.cpu.rip = start;
                unspill(context, Spilled::Pair);
                self.retranslate(start, entry, program);
            }
            Exit::Emulate(instruction) => {
                context.cpu.rip = instruction.ip();
                return Event::Emulate(instruction);
            }
            Exit::Notice { tag, switch } => {
                tell(tag);
                self.assembler.set_switch(switch, None);
                return Event::Resume(switch.0);
            }
            Exit::RecordsFull { resume } => return Event::RecordsFull(resume),
            Exit::Arguments { site, resume } => return Event::Arguments { site, resume },
            Exit::Callback { callback, resume, origin } => {
                let origin = self.origins[origin as usize];
                context.cpu.rip = origin.instruction;
                let (address, unwritten) = (context.spills[2], 8 * u64::from(origin.unwritten));
                return Event::Callback { callback, address, resume, unwritten };
            }
        }
        Event::Jumped
    }

    /// All jumps keep going to a block's first translation, which passes them on to the latest.
    fn retranslate(&mut self, start: u64, stale: Switch, program: &mut Program) {
        if !self.make_room() {
            return;
        }
        let first = self.entries.remove(&start).filter(|_| !program.regions.is_fixed_code(start));
        let Some(latest) = self.entry(start, program) else { return };
        self.assembler.set_switch(stale, Some(latest));
        if let Some(first) = first {
            self.assembler.set_switch(Switch(first), Some(latest));
            self.entries.insert(start, first);
        }
    }

    /// A thread has left the cache's code at `at` for good, having run the program's bytes before `end`.
    pub fn tell_of_stop(&self, at: u64, end: u64, program: &mut Program) {
        let block = self.stoppable.get(self.stoppable.partition_point(|block| block.code.end <= at));
        if let Some(block) = block.filter(|block| block.code.start < at || block.code.start == at && block.start < end)
            && let Some(tool) = &mut program.tool
        {
            tool.stopped(block.tag, end - block.start);
        }
    }

    /// Puts the registers as they were before the instruction whose code faulted, and gives the fault as the
    /// program would have had it.
    pub fn blame(&self, context: &mut Context, fault: Fault) -> Fault {
        let offset = (fault.at - self.settings.area.start) as u32;
        let origin = self.origins[self.origins.partition_point(|origin| origin.offset <= offset).saturating_sub(1)];
        unspill(context, origin.spilled);
        context.cpu.rip = origin.instruction;
        context.log_cursor -= 8 * u64::from(origin.unwritten);
        let address = if fault.address == fault.at { origin.instruction } else { fault.address };
        Fault { at: origin.instruction, address, ..fault }
    }
}
