//! The targets of `switch` statements and computed `goto`s.
//!
//! The instructions before an indirect jump tell the table's form and address. Its length is not taken from the bounds
//! check, which compilers move or drop: a table ends where the next thing that code names begins, or at the first
//! entry that is no place in the code.

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};
use probity_model::ModuleAddress;
use rustc_hash::FxHashMap;

use super::sweep::Code;
use crate::Binary;
use crate::instructions::{first_register, loads_address};

const MOST_ENTRIES: u64 = 1 << 16;
/// Instructions between the load of a table's entry and the jump.
const MOST_DISTANCE: usize = 32;
/// Loads of a table's address that are tried on each side of a jump.
const MOST_GUESSES: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Form {
    /// 32-bit distances from the table's start.
    Offsets,
    Pointers,
}

/// An indirect jump that seems to use a table.
pub struct Switch {
    site: ModuleAddress,
    form: Form,
    /// Where the table may be, likeliest first.
    guesses: Vec<ModuleAddress>,
}

/// The jumps that have tables, and those tables' distinct targets.
#[derive(Default)]
pub struct Tables {
    pub by_site: FxHashMap<ModuleAddress, usize>,
    pub targets: Vec<Vec<ModuleAddress>>,
}

pub fn find_switches(binary: &Binary, function: &[Instruction]) -> Vec<Switch> {
    let is_computed = |jump: &Instruction| {
        jump.mnemonic() == Mnemonic::Jmp
            && jump.flow_control() == FlowControl::IndirectBranch
            && jump.memory_base() != Register::RIP
    };
    let mut loads = None;
    let jumps = function.iter().enumerate().filter(|(_, instruction)| is_computed(instruction));
    let switches = jumps.filter_map(|(index, jump)| {
        let site = ModuleAddress(jump.ip());
        let (form, read) = table_read(jump, &function[index.saturating_sub(MOST_DISTANCE)..index])?;
        let bases = match (form, read.mnemonic()) {
            (Form::Offsets, Mnemonic::Add) => [read.op0_register(), read.op1_register()],
            (Form::Pointers, _) if read.memory_base() == Register::None => {
                return Some(Switch { site, form, guesses: vec![ModuleAddress(read.memory_displacement64())] });
            }
            _ => [read.memory_base(), read.memory_index()],
        };
        // The load is often hoisted out of a loop, which can put it anywhere in the function.
        let loads: &Vec<_> = loads.get_or_insert_with(|| address_loads(binary, function));
        let (before, after) = loads.split_at(loads.partition_point(|&(at, ..)| at < read.ip()));
        let into_base = |&(_, register, table): &(u64, Register, _)| bases.contains(&register).then_some(table);
        let before = before.iter().rev().filter_map(into_base).take(MOST_GUESSES);
        let guesses = before.chain(after.iter().filter_map(into_base).take(MOST_GUESSES)).collect();
        Some(Switch { site, form, guesses })
    });
    switches.collect()
}

/// The instruction that makes the jump's target out of a table's entry.
fn table_read<'a>(jump: &'a Instruction, before: &'a [Instruction]) -> Option<(Form, &'a Instruction)> {
    if jump.op0_kind() == OpKind::Memory {
        return (jump.memory_index() != Register::None).then_some((Form::Pointers, jump));
    }
    let mut register = first_register(jump);
    for instruction in before.iter().rev() {
        if first_register(instruction) != register {
            continue;
        }
        let indexed = instruction.memory_index() != Register::None;
        match (instruction.mnemonic(), instruction.op1_kind()) {
            (Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Push, _) => {}
            (Mnemonic::Mov, OpKind::Register) => register = instruction.op1_register().full_register(),
            (Mnemonic::Mov, OpKind::Memory) if indexed => return Some((Form::Pointers, instruction)),
            (Mnemonic::Add, OpKind::Register) => return Some((Form::Offsets, instruction)),
            (Mnemonic::Lea, _) if indexed => return Some((Form::Offsets, instruction)),
            _ => break,
        }
    }
    None
}

fn address_loads(binary: &Binary, function: &[Instruction]) -> Vec<(u64, Register, ModuleAddress)> {
    let loads = function.iter().filter(|load| loads_address(load) && first_register(load) != Register::None);
    loads.filter_map(|load| Some((load.ip(), first_register(load), binary.address_in(load)?))).collect()
}

pub fn read(binary: &Binary, code: &Code) -> Tables {
    let mut tables = Tables::default();
    let mut known = FxHashMap::default();
    for switch in &code.switches {
        let Some(part) = code.part_at(switch.site) else { continue };
        let table = switch.guesses.iter().find_map(|&table| {
            *known.entry((table, switch.form, part)).or_insert_with(|| {
                tables.targets.push(read_table(binary, code, part, table, switch.form)?);
                Some(tables.targets.len() - 1)
            })
        });
        tables.by_site.extend(table.map(|table| (switch.site, table)));
    }
    tables
}

fn read_table(
    binary: &Binary,
    code: &Code,
    part: usize,
    table: ModuleAddress,
    form: Form,
) -> Option<Vec<ModuleAddress>> {
    let own = &code.parts[part];
    let next_data = code.references.get(code.references.partition_point(|it| it.data <= table));
    let size = if form == Form::Offsets { 4 } else { 8 };
    let entries = next_data.map_or(MOST_ENTRIES, |next| ((next.data.0 - table.0) / size).min(MOST_ENTRIES));
    let targets = (0..entries).map(|index| table + index * size).map_while(|slot| match form {
        Form::Offsets => Some(table + i32::from_le_bytes(binary.array_at(slot)?) as u64).filter(|&to| {
            // A case that cannot happen may point just past its function.
            binary.is_code(to) || to == own.span.end
        }),
        // A pointer to the start of a function makes the jump a tail call.
        Form::Pointers => binary.pointer_at(slot).filter(|&to| {
            let is_label = |part: usize| code.parts[part].cold || code.parts[part].span.start != to;
            to == own.span.end || code.part_at(to).is_some_and(is_label)
        }),
    });
    let mut targets: Vec<_> = targets.filter(|&to| to != own.span.end).collect();
    targets.sort_unstable();
    targets.dedup();
    (targets.iter().any(|to| own.span.contains(to)) || own.cold && !targets.is_empty()).then_some(targets)
}
