//! Walks a stopped thread's stack by `.eh_frame`, and by guesswork where code has no entry there.

use gimli::{CfaRule, EvaluationResult, Location, RegisterRule, UnwindContext, UnwindExpression, Value};
use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use probity_model::{Cpu, GuestAddress, ModuleAddress, gpr};

use crate::Binary;
use crate::eh_frame::Frames;

const MOST_FRAMES: usize = 64;
const MOST_SCANNED_WORDS: u64 = 512;
const MOST_EXPRESSION_STEPS: u32 = 256;

/// DWARF numbers the registers otherwise than instructions do, and adds the return address as 16.
const DWARF_ORDER: [usize; 8] = [gpr::RAX, gpr::RDX, gpr::RCX, gpr::RBX, gpr::RSI, gpr::RDI, gpr::RBP, gpr::RSP];
pub(crate) const RBP: usize = 6;
pub(crate) const RSP: usize = 7;
pub(crate) const RIP: usize = 16;

type Registers = [u64; 17];

/// A stack as plain addresses, which is cheap to get and to compare.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Backtrace {
    /// Innermost first, and at most 64. The first is the current instruction; each other lies inside a call.
    pub addresses: Vec<GuestAddress>,
}

pub(crate) struct Unwinder<'a> {
    /// The file that is mapped at an address, and its own address for that place.
    pub locate: &'a dyn Fn(u64) -> Option<(&'a Binary, ModuleAddress)>,
    pub read: &'a mut dyn FnMut(GuestAddress, &mut [u8]) -> bool,
}

/// A function's registers, and whether it was stopped at `rip` itself and not in a call that returns there.
struct State {
    registers: Registers,
    interrupted: bool,
}

impl State {
    fn place(&self) -> u64 {
        self.registers[RIP].wrapping_sub(u64::from(!self.interrupted))
    }
}

impl Unwinder<'_> {
    pub fn unwind(&mut self, cpu: &Cpu) -> Backtrace {
        let registers = std::array::from_fn(|number| match number {
            RIP => cpu.rip,
            _ => cpu.gpr[DWARF_ORDER.get(number).copied().unwrap_or(number)],
        });
        let first = State { registers, interrupted: true };
        let states = std::iter::successors(Some(first), |state| self.caller(state));
        Backtrace { addresses: states.take(MOST_FRAMES).map(|state| GuestAddress(state.place())).collect() }
    }

    fn caller(&mut self, state: &State) -> Option<State> {
        let place = (self.locate)(state.place());
        let caller = match place.and_then(|(binary, address)| Some((binary, address, binary.frame_entry(address)?))) {
            Some((binary, address, entry)) => {
                let frames = binary.frames()?;
                let description = frames.description(entry)?;
                let mut context = UnwindContext::new();
                let row = description.unwind_info_for_address(&frames.section, &frames.bases, &mut context, address.0);
                let registers = self.apply(&frames, row.ok()?, &state.registers)?;
                State { registers, interrupted: description.is_signal_trampoline() }
            }
            None => State { registers: self.guess(place, &state.registers)?, interrupted: false },
        };
        // A signal may have come on another stack, or from a jump to nowhere. Otherwise either means a smashed stack.
        let is_sound = caller.registers[RSP] > state.registers[RSP] && self.is_code(caller.place());
        (caller.interrupted || is_sound).then_some(caller)
    }

    fn is_code(&self, address: u64) -> bool {
        (self.locate)(address).is_some_and(|(binary, address)| binary.is_code(address))
    }

    fn word(&mut self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        (self.read)(GuestAddress(address), &mut bytes).then(|| u64::from_le_bytes(bytes))
    }

    fn apply(&mut self, frames: &Frames, row: &gimli::UnwindTableRow<usize>, own: &Registers) -> Option<Registers> {
        let frame = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                own.get(usize::from(register.0))?.wrapping_add_signed(*offset)
            }
            CfaRule::Expression(expression) => self.evaluate(frames, expression, own, None)?,
        };
        let mut caller = *own;
        (caller[RSP], caller[RIP]) = (frame, 0);
        for (register, rule) in row.registers() {
            let value = match rule {
                RegisterRule::Offset(offset) => self.word(frame.wrapping_add_signed(*offset)),
                RegisterRule::ValOffset(offset) => Some(frame.wrapping_add_signed(*offset)),
                RegisterRule::Register(other) => own.get(usize::from(other.0)).copied(),
                RegisterRule::Expression(at) => {
                    self.evaluate(frames, at, own, Some(frame)).and_then(|at| self.word(at))
                }
                RegisterRule::ValExpression(value) => self.evaluate(frames, value, own, Some(frame)),
                _ => None,
            };
            if let Some((slot, value)) = caller.get_mut(usize::from(register.0)).zip(value) {
                *slot = value;
            }
        }
        Some(caller)
    }

    fn evaluate(
        &mut self,
        frames: &Frames,
        expression: &UnwindExpression<usize>,
        registers: &Registers,
        frame: Option<u64>,
    ) -> Option<u64> {
        let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
        let mut evaluation = expression.get(&frames.section).ok()?.evaluation(encoding);
        evaluation.set_max_iterations(MOST_EXPRESSION_STEPS);
        frame.into_iter().for_each(|frame| evaluation.set_initial_value(frame));
        let mut result = evaluation.evaluate();
        loop {
            result = match result.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                    evaluation.resume_with_memory(Value::Generic(self.word(address)?))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(*registers.get(usize::from(register.0))?))
                }
                _ => return None,
            };
        }
        match evaluation.as_result().first()?.location {
            Location::Address { address } => Some(address),
            _ => None,
        }
    }

    /// Follows the frame pointer if the function keeps one, or else takes the nearest return address on the stack.
    /// After a call through a wild pointer, that is the very first word.
    fn guess(&mut self, place: Option<(&Binary, ModuleAddress)>, own: &Registers) -> Option<Registers> {
        let mut caller = *own;
        let slot = if place.is_some_and(|(binary, address)| has_frame_pointer(binary, address)) {
            caller[RBP] = self.word(own[RBP])?;
            own[RBP].wrapping_add(8)
        } else {
            let mut slots = (0..MOST_SCANNED_WORDS).map(|index| own[RSP].wrapping_add(8 * index));
            slots.find(|&slot| self.word(slot).is_some_and(|word| self.follows_call(word)))?
        };
        (caller[RSP], caller[RIP]) = (slot.wrapping_add(8), self.word(slot)?);
        Some(caller)
    }

    fn follows_call(&self, address: u64) -> bool {
        (2..=7).any(|length| {
            (self.locate)(address.wrapping_sub(length)).is_some_and(|(binary, start)| {
                let call = Decoder::new(64, binary.bytes_at(start), DecoderOptions::NONE).decode();
                binary.is_code(start) && call.mnemonic() == Mnemonic::Call && call.len() as u64 == length
            })
        })
    }
}

pub(crate) fn has_frame_pointer(binary: &Binary, address: ModuleAddress) -> bool {
    const PUSH_RBP_MOV_RBP_RSP: [u8; 4] = [0x55, 0x48, 0x89, 0xe5];
    binary.function_bounds(address).is_some_and(|function| {
        let done = binary.bytes_in(&(function.start..address.min(function.start + 8)));
        done.windows(4).any(|bytes| bytes == PUSH_RBP_MOV_RBP_RSP)
    })
}
