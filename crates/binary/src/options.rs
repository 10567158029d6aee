//! The options that a program hands to `getopt` and `getopt_long`.
//!
//! Tables of long options are recognised by their shape, so they are found in a stripped static program too.

use std::collections::{BTreeMap, BTreeSet};

use iced_x86::{Instruction, Mnemonic, OpKind, Register};
use probity_model::ModuleAddress;
use rustc_hash::FxHashMap;

use crate::instructions::{first_register, loads_address};
use crate::{Binary, Block, Callee, Cfg, Exit};

/// `struct option` is a name, an `int` that says whether it takes a value, a pointer and an `int`.
const OPTION_BYTES: u64 = 32;
const MOST_OPTIONS: u64 = 4096;
const LONGEST_NAME: usize = 64;
const LONGEST_OPTSTRING: usize = 512;

/// Whether a value follows an option.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Takes {
    /// It stands alone.
    Nothing,
    /// It needs a value, joined to it or as the next argument.
    Value,
    /// It may have a value, which must be joined to it.
    OptionalValue,
}

/// An option that the program accepts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CommandOption {
    /// With its dashes: `-n`, `--lines`.
    pub name: String,
    /// Whether a value follows it.
    pub takes: Takes,
}

/// A long option, and the short one that its `val` field suggests.
type LongOption = (CommandOption, Option<CommandOption>);

pub fn find(binary: &Binary, cfg: &Cfg) -> Vec<CommandOption> {
    let mut tables = BTreeMap::new();
    let mut table_users = BTreeSet::new();
    for references in cfg.references.chunk_by(|a, b| a.data == b.data) {
        if let Some(table) = read_table(binary, references[0].data) {
            tables.insert(references[0].data, table);
            table_users.extend(references.iter().filter_map(|it| Some(cfg.block(cfg.block_at(it.site)?).function)));
        }
    }
    let calls_getopt = |block: &Block| match block.exit {
        Exit::Call { callee: Callee::Import(id), .. } | Exit::TailCall(Callee::Import(id)) => {
            cfg.import_name(id).contains("getopt")
        }
        _ => false,
    };
    let callers: BTreeSet<_> = cfg.blocks().iter().filter(|it| calls_getopt(it)).map(|it| it.function).collect();
    let functions = cfg.blocks().chunk_by(|a, b| a.function == b.function);
    let functions = functions.filter(|it| callers.contains(&it[0].function) || table_users.contains(&it[0].function));

    let mut options = BTreeSet::new();
    let mut passed = BTreeSet::new();
    for blocks in functions {
        let mut registers = Registers::default();
        // Twice, as the loads before a loop can lie after it.
        for block in blocks.iter().chain(blocks) {
            binary.decoder(&(block.start..block.end)).into_iter().for_each(|it| registers.apply(binary, &it));
            if matches!(block.exit, Exit::Call { .. } | Exit::TailCall(_)) {
                let [optstring, table] = [Register::RDX, Register::RCX].map(|register| registers.0.remove(&register));
                let table = table.filter(|table| tables.contains_key(table));
                let Some(short) = optstring.and_then(|optstring| read_optstring(binary, optstring)) else { continue };
                // A stripped or private `getopt_long` is known by a table and a string that agree on an option.
                let agrees =
                    |table| tables[&table].iter().any(|(_, it)| it.as_ref().is_some_and(|it| short.contains(it)));
                if calls_getopt(block) || table.is_some_and(agrees) {
                    options.extend(short);
                    passed.extend(table);
                }
            }
        }
    }
    // Other tables can have the same shape, so those not seen to be passed count only if none was.
    for (_, table) in
        tables.into_iter().filter(|(at, _)| passed.contains(at) || passed.is_empty() && !callers.is_empty())
    {
        for (long, short) in table {
            options.insert(long);
            options.extend(short.filter(|_| passed.is_empty()));
        }
    }
    options.into_iter().collect()
}

/// The registers that hold known addresses.
#[derive(Default)]
struct Registers(FxHashMap<Register, ModuleAddress>);

impl Registers {
    fn apply(&mut self, binary: &Binary, instruction: &Instruction) {
        let value = match (instruction.mnemonic(), instruction.op1_kind()) {
            (Mnemonic::Mov, OpKind::Register) => self.0.get(&instruction.op1_register().full_register()).copied(),
            (Mnemonic::Mov, OpKind::Memory) => binary.address_in(instruction).and_then(|slot| binary.pointer_at(slot)),
            _ if loads_address(instruction) => binary.address_in(instruction),
            (Mnemonic::Xor, _) => None,
            _ => return,
        };
        match (first_register(instruction), value) {
            (Register::None, _) => None,
            (register, Some(value)) => self.0.insert(register, value),
            (register, None) => self.0.remove(&register),
        };
    }
}

fn read_table(binary: &Binary, table: ModuleAddress) -> Option<Vec<LongOption>> {
    let mut options = Vec::new();
    for entry in (0..MOST_OPTIONS).map(|index| table + index * OPTION_BYTES) {
        let Some(name) = binary.pointer_at(entry) else {
            return (binary.word_at(entry)? == 0 && !options.is_empty()).then_some(options);
        };
        let name = str::from_utf8(binary.string_at(name, LONGEST_NAME)?).ok()?;
        let takes = *[Takes::Nothing, Takes::Value, Takes::OptionalValue].get(binary.word_at(entry + 8)? as usize)?;
        let value = u32::try_from(binary.word_at(entry + 24)?).ok()?;
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_graphic()) {
            return None;
        }
        let letter = char::from_u32(value).filter(char::is_ascii_alphanumeric);
        let short = letter.map(|letter| CommandOption { name: format!("-{letter}"), takes });
        options.push((CommandOption { name: format!("--{name}"), takes }, short));
    }
    None
}

fn read_optstring(binary: &Binary, address: ModuleAddress) -> Option<Vec<CommandOption>> {
    let text = binary.string_at(address, LONGEST_OPTSTRING).filter(|text| text.iter().all(u8::is_ascii))?;
    // A leading `+` or `-` chooses how arguments are ordered.
    let text = text.strip_prefix(b"+").or(text.strip_prefix(b"-")).unwrap_or(text);
    let letters = text.iter().enumerate().filter(|(_, letter)| letter.is_ascii_graphic() && !b":;".contains(letter));
    let options = letters.map(|(index, &letter)| {
        let takes = match text[index + 1..] {
            [b':', b':', ..] => Takes::OptionalValue,
            [b':' | b';', ..] => Takes::Value,
            _ => Takes::Nothing,
        };
        CommandOption { name: format!("-{}", char::from(letter)), takes }
    });
    Some(options.collect())
}
