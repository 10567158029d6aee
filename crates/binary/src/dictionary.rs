//! The strings and options that the code under test may compare its input with.

use std::collections::BTreeSet;

use probity_model::ModuleAddress;

use crate::{Binary, Cfg, CommandOption, options};

const LONGEST_STRING: usize = 128;
/// Words without a pointer, after which a table is taken to have ended.
const WIDEST_ROW: u32 = 32;
/// Bytes of an array of strings, such as `char names[][8]`.
const LONGEST_ARRAY: u64 = 4096;

/// Material for mutation. Each list is deterministic and free of duplicates.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dictionary {
    /// The text that code names, itself or through tables of pointers: 1 to 128 bytes, without the NUL. It is in
    /// address order, which keeps the words of one table together.
    pub strings: Vec<Vec<u8>>,
    /// What `getopt` and `getopt_long` are told to accept.
    pub options: Vec<CommandOption>,
}

impl Dictionary {
    /// Collects from the code in the graph.
    pub fn build(binary: &Binary, cfg: &Cfg) -> Dictionary {
        let objects = reachable_data(binary, cfg.references.iter().map(|reference| reference.data));
        let is_rust = binary.is_rust();
        let mut strings = Vec::new();
        let ends = objects.iter().skip(1).copied().chain([ModuleAddress(u64::MAX)]);
        for (&start, next) in objects.iter().zip(ends) {
            let bytes = binary.bytes_in(&(start..next.min(start + LONGEST_ARRAY)));
            if is_rust && is_text(bytes) {
                // Rust's strings lie end to end, with no NUL.
                strings.push(bytes);
            } else if let Some(first) = binary.string_at(start, LONGEST_STRING)
                && is_text(first)
                && binary.pointer_at(start).is_none()
            {
                // The linker lets one string be the tail of another, so the first may reach past the next object.
                strings.push(first);
                let more = bytes.split(|&byte| byte == 0).skip(1).filter(|string| !string.is_empty());
                let whole =
                    more.take_while(|string| is_text(string) && string.as_ptr_range().end != bytes.as_ptr_range().end);
                strings.extend(whole);
            }
        }
        let mut seen = rustc_hash::FxHashSet::default();
        Dictionary {
            strings: strings.into_iter().filter(|&string| seen.insert(string)).map(Vec::from).collect(),
            options: options::find(binary, cfg),
        }
    }
}

/// The data that code names, and what the tables there point to.
fn reachable_data(binary: &Binary, named: impl Iterator<Item = ModuleAddress>) -> BTreeSet<ModuleAddress> {
    let mut objects: BTreeSet<_> = named.filter(|&address| binary.is_data(address)).collect();
    let mut pending = Vec::from_iter(objects.iter().copied());
    let mut read_slots = rustc_hash::FxHashSet::default();
    while let Some(table) = pending.pop() {
        let (mut slot, mut since_pointer) = (table, 0);
        while slot.0 % 8 == 0 && since_pointer < WIDEST_ROW && read_slots.insert(slot) {
            since_pointer += 1;
            if let Some(target) = binary.pointer_at(slot) {
                since_pointer = 0;
                if binary.is_data(target) && objects.insert(target) {
                    pending.push(target);
                }
            }
            slot = slot + 8;
        }
    }
    objects
}

fn is_text(bytes: &[u8]) -> bool {
    let is_plain = |character: char| !character.is_control() || character.is_ascii_whitespace() || character == '\x1b';
    (1..=LONGEST_STRING).contains(&bytes.len()) && str::from_utf8(bytes).is_ok_and(|text| text.chars().all(is_plain))
}
