//! Decodes the code from end to end. Compilers for x86-64 put no data inside functions, so this misses nothing.

use iced_x86::{FlowControl, Instruction, Mnemonic, Register};
use probity_model::ModuleAddress;

use super::Reference;
use super::jump_tables::{self, Switch};
use crate::Binary;
use crate::instructions::{direct_target, is_padding, loads_address};
use crate::ranges::{self, Span};

/// Where a jump or call goes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Target {
    Direct(ModuleAddress),
    /// To the pointer that is stored at this address.
    Slot(ModuleAddress),
    Computed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Next,
    Branch(ModuleAddress),
    Jump(Target),
    Call(Target),
    Return,
    Trap,
}

/// Instructions up to one that transfers control. Others may still jump into it.
#[derive(Clone, Copy)]
pub struct Run {
    pub start: ModuleAddress,
    pub last: ModuleAddress,
    pub end: ModuleAddress,
    /// The first instruction that is not padding, or `end`.
    pub padding_end: ModuleAddress,
    /// An index into [`Code::parts`].
    pub part: u32,
    pub flow: Flow,
}

/// A function, a cold part of one, or code between known functions.
pub struct Part {
    pub span: Span,
    pub cold: bool,
    /// Whether a symbol or unwind entry gave its bounds. If not, it may hold many functions.
    pub bounded: bool,
    /// Whether some of its bytes are no instruction.
    pub has_invalid: bool,
}

#[derive(Default)]
pub struct Code {
    pub parts: Vec<Part>,
    pub runs: Vec<Run>,
    pub switches: Vec<Switch>,
    /// Sorted.
    pub references: Vec<Reference>,
    /// The code whose address instructions take. Sorted.
    pub taken: Vec<ModuleAddress>,
    /// The code that instructions use as data.
    pub read: Vec<ModuleAddress>,
    /// The code that other operands name.
    pub mentioned: Vec<ModuleAddress>,
}

impl Code {
    pub fn part_at(&self, address: ModuleAddress) -> Option<usize> {
        ranges::position(&self.parts, address, |part| part.span.clone())
    }
}

pub fn sweep(binary: &Binary, under_test: &[Span]) -> Code {
    let mut code = Code::default();
    let mut instructions = Vec::new();
    for mut part in parts(binary, under_test) {
        instructions.clear();
        instructions.extend(binary.decoder(&part.span));
        part.has_invalid = instructions.iter().any(Instruction::is_invalid);
        let is_code = || !instructions.iter().all(is_padding) && !part.has_invalid;
        if !part.bounded && (is_zeros(binary, &part.span) || !is_code()) {
            continue;
        }
        add_runs(&mut code, &instructions);
        for instruction in &instructions {
            match binary.address_in(instruction) {
                Some(address) if !binary.is_code(address) => {
                    code.references.push(Reference { data: address, site: ModuleAddress(instruction.ip()) })
                }
                Some(address) if loads_address(instruction) => code.taken.push(address),
                Some(address) if address.0 == instruction.memory_displacement64() => code.read.push(address),
                Some(address) => code.mentioned.push(address),
                None if instruction.mnemonic() == Mnemonic::Xbegin => code.mentioned.extend(direct_target(instruction)),
                None => {}
            }
        }
        code.switches.extend(jump_tables::find_switches(binary, &instructions));
        code.parts.push(part);
    }
    code.references.sort_unstable();
    code.taken.sort_unstable();
    code
}

fn is_zeros(binary: &Binary, span: &Span) -> bool {
    binary.bytes_in(span).iter().all(|&byte| byte == 0)
}

fn parts(binary: &Binary, under_test: &[Span]) -> Vec<Part> {
    let mut parts = Vec::new();
    for whole in under_test {
        let mut next = whole.start;
        for region in ranges::overlapping(binary.regions(), whole, |region| region.span.clone()) {
            let span = region.span.start.max(whole.start)..region.span.end.min(whole.end);
            parts.push(Part { span: next..span.start, cold: false, bounded: false, has_invalid: false });
            next = span.end;
            parts.push(Part { span, cold: region.cold, bounded: true, has_invalid: false });
        }
        parts.push(Part { span: next..whole.end, cold: false, bounded: false, has_invalid: false });
    }
    parts.retain(|part| !binary.bytes_in(&part.span).is_empty());
    parts
}

fn add_runs(code: &mut Code, instructions: &[Instruction]) {
    let part = code.parts.len() as u32;
    for run in instructions.split_inclusive(|instruction| flow(instruction) != Flow::Next) {
        let last = &run[run.len() - 1];
        let padding_end =
            run.iter().find(|instruction| !is_padding(instruction)).map_or(last.next_ip(), Instruction::ip);
        let [start, last_start, end, padding_end] =
            [run[0].ip(), last.ip(), last.next_ip(), padding_end].map(ModuleAddress);
        code.runs.push(Run { start, last: last_start, end, padding_end, part, flow: flow(last) });
    }
}

fn flow(instruction: &Instruction) -> Flow {
    let indirect = || match instruction.memory_base() {
        Register::RIP => Target::Slot(ModuleAddress(instruction.memory_displacement64())),
        _ => Target::Computed,
    };
    match instruction.flow_control() {
        FlowControl::Next if instruction.mnemonic() == Mnemonic::Hlt => Flow::Trap,
        FlowControl::Next | FlowControl::XbeginXabortXend => Flow::Next,
        FlowControl::ConditionalBranch => direct_target(instruction).map_or(Flow::Trap, Flow::Branch),
        FlowControl::UnconditionalBranch => {
            direct_target(instruction).map_or(Flow::Trap, |to| Flow::Jump(Target::Direct(to)))
        }
        // `syscall` counts as a call, and has no target.
        FlowControl::Call => direct_target(instruction).map_or(Flow::Next, |to| Flow::Call(Target::Direct(to))),
        FlowControl::IndirectBranch => Flow::Jump(indirect()),
        FlowControl::IndirectCall => Flow::Call(indirect()),
        FlowControl::Return => Flow::Return,
        FlowControl::Interrupt if instruction.mnemonic() == Mnemonic::Int => Flow::Next,
        FlowControl::Interrupt | FlowControl::Exception => Flow::Trap,
    }
}
