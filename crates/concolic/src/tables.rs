//! Loads from addresses that depend on input, as lookups in tables of constants.
//!
//! An address is taken apart into `base + stride * index`. If the index has few values, the table is all that it can
//! reach. If it has many but is small in this run, as after a `switch`'s range check, the table is a window of the
//! first entries, and the index is held inside it. A few entries that themselves depend on input become a choice among
//! them, which is how vector string code fetches the first bytes that differ.

use probity_model::GuestAddress;
use probity_model::op::{Binary, Unary, signed};
use probity_solver::{Arena, Expr, Kind, TableId};
use rustc_hash::FxHashMap;

use crate::domain::{Symbolic, TERM_COST};
use crate::record::DEEPEST_PIN;

const MOST_ENTRIES: u64 = 1024;
const MOST_CHOICES: u64 = 33;
/// How many extensions and operations with constants may lie around the sum of a row and a column.
const MOST_WRAPPERS: u32 = 8;
const WINDOW: u64 = 256;
const WIDEST_STRIDE: u64 = 64;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Layout {
    start: u64,
    stride: u64,
    entries: u64,
    entry_bytes: u8,
}

/// The tables of one path, with the memory that each was made from.
#[derive(Default)]
pub(crate) struct Tables {
    known: FxHashMap<Layout, (Vec<u8>, TableId)>,
    buffer: Vec<u8>,
}

/// The base, stride and index of an address.
fn take_apart(arena: &mut Arena, address: Expr) -> (u64, u64, Expr) {
    let (rest, mut base) = arena.split_constant(Binary::Add, address).unwrap_or((address, 0));
    let (mut index, mut stride) = arena.split_constant(Binary::Mul, rest).unwrap_or((rest, 1));
    if let Kind::Unary(Unary::SignExtend, narrow) = arena.kind(index)
        && arena.width(narrow) == 8
    {
        // A signed `char` reaches 128 entries before the base.
        (index, base) = (arena.with_constant(Binary::Xor, narrow, 0x80), base.wrapping_sub(stride.wrapping_mul(0x80)));
    } else if let Kind::Unary(Unary::ZeroExtend, narrow) = arena.kind(index)
        && let Some((inner, factor)) = arena.split_constant(Binary::Mul, narrow)
        && arena.range(inner).1.checked_mul(factor) == Some(arena.range(narrow).1)
    {
        (index, stride) = (inner, stride.wrapping_mul(factor));
    }
    (base, stride, index)
}

/// The lookup that an expression is worked out from, with its table and index.
pub(crate) fn lookup_in(arena: &Arena, expr: Expr) -> Option<(Expr, TableId, Expr)> {
    let below = |&expr: &Expr| arena.kind(expr).operands().find(|&operand| arena.as_constant(operand).is_none());
    std::iter::successors(Some(expr), below).take(MOST_WRAPPERS as usize).find_map(|expr| match arena.kind(expr) {
        Kind::Lookup(table, index) => Some((expr, table, index)),
        _ => None,
    })
}

impl Symbolic<'_> {
    /// The value at an address as a function of the address, if that reaches only a small table of constants.
    #[inline(never)]
    pub fn look_up(&mut self, address: Expr, bytes: u8) -> Option<Expr> {
        self.cost += 4 * TERM_COST;
        let address = self.fix_state(address, MOST_WRAPPERS).unwrap_or(address);
        let arena = &mut self.record.arena;
        let (base, stride, index) = take_apart(arena, address);
        // A pointer that a hash picked is a bucket of a hash table, whose other buckets are of no use.
        if stride > WIDEST_STRIDE || bytes == 8 && arena.depth(index) > DEEPEST_PIN {
            return None;
        }
        let ((least, most), index) = (arena.range(index), arena.resize(index, 64));
        let (first, entries) = match signed(arena.value(index), 64) {
            _ if most - least < MOST_ENTRIES => (least, most - least + 1),
            now if (0..MOST_ENTRIES as i64).contains(&now) => (0, (now as u64 + 1).next_multiple_of(WINDOW)),
            _ => return None,
        };
        let start = base.wrapping_add(first.wrapping_mul(stride));
        let offset = arena.with_constant(Binary::Sub, index, first);
        if bytes == 1 && entries <= MOST_CHOICES && self.shadow.any(start, entries * stride) {
            return self.choose_byte(offset, (0..entries).map(|entry| start.wrapping_add(entry * stride)));
        }
        let (table, entries) = self.table(Layout { start, stride, entries, entry_bytes: bytes })?;
        let arena = &mut self.record.arena;
        if arena.value(offset) >= entries {
            return None;
        }
        let inside = arena.with_constant(Binary::LessUnsigned, offset, entries);
        self.record.prefer(inside);
        let offset = self.record.arena.resize(offset, 16);
        Some(self.record.arena.lookup(table, offset, 8 * bytes))
    }

    /// A table-driven scanner adds a row, which a lookup of earlier input gave, to a column for the next byte. Left
    /// so, each state would depend on all the input before it. This pins the row, and gives the expression without it.
    fn fix_state(&mut self, expr: Expr, wrappers: u32) -> Option<Expr> {
        let (arena, wrappers) = (&self.record.arena, wrappers.checked_sub(1)?);
        let width = arena.width(expr);
        match arena.kind(expr) {
            _ if arena.only_variable(expr).is_some() => None,
            Kind::Unary(op, a) => self.fix_state(a, wrappers).map(|a| self.record.arena.unary(op, a, width)),
            Kind::Extract(a, low) => self.fix_state(a, wrappers).map(|a| self.record.arena.extract(a, low, width)),
            Kind::Binary(op, a, b) if arena.as_constant(b).is_some() => {
                self.fix_state(a, wrappers).map(|a| self.record.arena.binary(op, a, b))
            }
            Kind::Binary(Binary::Add, a, b) => {
                // Variables are numbered in the order in which they were first read.
                let (row, column) = if arena.only_variable(a)? < arena.only_variable(b)? { (a, b) } else { (b, a) };
                lookup_in(arena, row)?;
                let fixed = arena.value(row);
                let same = self.record.arena.with_constant(Binary::Equal, row, fixed);
                self.record.prefer(same);
                Some(self.record.arena.with_constant(Binary::Add, column, fixed))
            }
            _ => None,
        }
    }

    /// The byte at the address that `offset` picks from a list.
    fn choose_byte(&mut self, offset: Expr, addresses: impl Iterator<Item = u64>) -> Option<Expr> {
        let mut chosen = None;
        for (address, position) in addresses.zip(0..) {
            let mut byte = [0];
            self.machine.read(GuestAddress(address), &mut byte).ok()?;
            let (byte, arena) = (self.byte(address, byte[0]), &mut self.record.arena);
            let earlier = arena.with_constant(Binary::LessUnsigned, offset, position);
            chosen = Some(chosen.map_or(byte, |chosen| arena.ite(earlier, chosen, byte)));
            self.cost += 2 * TERM_COST;
        }
        chosen
    }

    /// The table and how many entries it has: fewer than were asked for if memory ends or depends on input.
    fn table(&mut self, mut layout: Layout) -> Option<(TableId, u64)> {
        let Tables { known, buffer } = &mut self.tables;
        let entry_bytes = usize::from(layout.entry_bytes);
        loop {
            buffer.resize((layout.entries.checked_sub(1)? * layout.stride) as usize + entry_bytes, 0);
            self.cost += buffer.len() as u64 / 4;
            if !self.shadow.any(layout.start, buffer.len() as u64)
                && self.machine.read(GuestAddress(layout.start), buffer).is_ok()
            {
                break;
            }
            layout.entries /= 2;
        }
        if let Some((_, table)) = known.get(&layout).filter(|(memory, _)| memory == buffer) {
            return Some((*table, layout.entries));
        }
        let entry = |bytes: &[u8]| bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte));
        let entries: Vec<u64> = buffer.windows(entry_bytes).step_by(layout.stride as usize).map(entry).collect();
        self.cost += 20 * layout.entries;
        let table = self.record.arena.table(&entries);
        known.insert(layout, (buffer.clone(), table));
        Some((table, layout.entries))
    }
}
