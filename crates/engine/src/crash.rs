//! Tells the kinds of crash apart, for both kernel layers.

use std::rc::Rc;

use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind};
use libc::{SI_KERNEL, SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};
use probity_model::gpr::RSP;
use probity_model::{Crash, DefectKind, GuestAddress};

use crate::context::{Context, Fault, Registers};
use crate::emulate::register_value;
use crate::memory::Regions;
use crate::tool::Guest;

const NULL_PAGES: u64 = 1 << 16;
/// How far below the stack pointer a probe or the red zone can reach.
const BELOW_STACK_POINTER: u64 = 1 << 16;
/// No frame is larger; a stack pointer further off than this was overwritten, not exhausted.
const LARGEST_FRAME: u64 = 1 << 36;
/// Handlers that are left by `longjmp` never return, so only the latest are remembered.
const MOST_HANDLERS: usize = 64;

/// A thread that is stopped at a fault.
pub struct Scene<'a> {
    pub guest: &'a dyn Guest,
    pub regions: &'a Regions,
    /// An address in the main stack, above where that runs out.
    pub stack: u64,
}

impl Scene<'_> {
    pub fn crash(&self, fault: &Fault) -> Crash {
        let kind = match fault.signal {
            SIGFPE => match self.divisor(fault.at) {
                Some(0) => DefectKind::DivisionByZero,
                Some(_) => DefectKind::DivisionOverflow,
                None => DefectKind::Abort,
            },
            SIGILL | SIGTRAP => DefectKind::Abort,
            // A general protection fault gives no address.
            _ if fault.code == SI_KERNEL => DefectKind::InvalidAccess,
            _ if fault.address < NULL_PAGES => DefectKind::NullDereference,
            _ if fault.address != fault.at && self.is_past_stack(fault.address) => DefectKind::StackExhaustion,
            _ => DefectKind::InvalidAccess,
        };
        Crash { kind, signal: fault.signal, at: GuestAddress(fault.at) }
    }

    fn is_past_stack(&self, address: u64) -> bool {
        let rsp = self.guest.cpu().gpr[RSP];
        let is_main = |address| {
            address >= self.stack - LARGEST_FRAME && self.regions.find(address).is_none_or(|it| it.end >= self.stack)
        };
        let in_guard = self.regions.find(address).is_some_and(|region| region.protection == 0);
        address >= rsp.saturating_sub(BELOW_STACK_POINTER)
            && (address < self.stack && is_main(address) && is_main(rsp) || in_guard && address.abs_diff(rsp) < 1 << 20)
    }

    /// `None` if the instruction is no integer division.
    fn divisor(&self, at: u64) -> Option<u64> {
        let division = Decoder::with_ip(64, self.regions.code(at, 15), at, DecoderOptions::NONE).decode();
        let value = |register| register_value(self.guest.cpu(), register);
        if !matches!(division.mnemonic(), Mnemonic::Div | Mnemonic::Idiv) {
            None
        } else if division.op0_kind() == OpKind::Register {
            Some(value(division.op0_register()))
        } else {
            let address = division.virtual_address(0, 0, |register, _, _| Some(value(register)))?;
            let mut bytes = [0; 8];
            self.guest.read(GuestAddress(address), &mut bytes[..division.memory_size().size()]).ok()?;
            Some(u64::from_le_bytes(bytes))
        }
    }
}

/// What a signal that the program sends itself stands for, if it tells of a defect.
pub fn of_raised(signal: i32, at: u64) -> Option<Crash> {
    let kind = match signal {
        SIGABRT | SIGILL | SIGTRAP | SIGFPE => DefectKind::Abort,
        SIGSEGV | SIGBUS => DefectKind::InvalidAccess,
        _ => return None,
    };
    Some(Crash { kind, signal, at: GuestAddress(at) })
}

#[derive(Clone)]
struct Handler {
    frame: u64,
    restorer: u64,
    interrupted: Rc<Registers>,
    crash: Crash,
}

/// The handlers of faults that have not returned.
#[derive(Clone, Default)]
pub struct Handlers(Vec<Handler>);

impl Handlers {
    /// The frame is at this address, and starts with `restorer`. The registers are still those of the fault.
    pub fn start(&mut self, frame: u64, restorer: u64, context: &Context, crash: Crash) {
        self.0.retain(|other| other.frame != frame);
        self.0.drain(..self.0.len().saturating_sub(MOST_HANDLERS));
        self.0.push(Handler { frame, restorer, interrupted: Rc::new(context.save()), crash });
    }

    /// The registers are those of the call that returns from a handler.
    pub fn end(&mut self, context: &Context) {
        self.0.retain(|handler| handler.frame != context.cpu.gpr[RSP].wrapping_sub(8));
    }

    /// Many handlers only report a fault and abort. The defect is then the fault, so this goes back to its registers.
    pub fn blame(&self, crash: Crash, context: &mut Context, word: impl Fn(u64) -> Option<u64>) -> Crash {
        let rsp = context.cpu.gpr[RSP];
        let is_running = |it: &&Handler| it.frame.wrapping_sub(rsp) < 1 << 20 && word(it.frame) == Some(it.restorer);
        let Some(handler) = self.0.iter().find(is_running) else { return crash };
        context.load(&handler.interrupted);
        Crash { signal: crash.signal, ..handler.crash }
    }
}
