//! The fast way to generate an expression without tokens or subtractions.
//!
//! A generator that branches on each random choice spends its time on mispredictions. This one pops a symbol, looks
//! up an entry by a random byte, and always does the same with it: copy its text, fill its holes, push its symbols.

use fastrand::Rng;

use super::tables::{ACTION, Entry, HOLES, Item, MOST_UNROLLED, PUSHES, ROOM, Table, Tables};
use crate::Language;
use crate::fields::{self, Ledger};
use crate::language::draw::draw_char;
use crate::model::{Expr, ExprId};

/// When to stop choosing at random, and finish by the shortest way.
#[derive(Clone, Copy)]
pub(super) struct Budget {
    /// Bytes and steps together.
    pub fuel: i64,
    /// Symbols waiting. Each level of nesting leaves at least one item, and a symbol stands for a few items at most.
    pub height: usize,
}

impl Budget {
    pub const SHORTEST: Self = Self { fuel: 0, height: 0 };

    /// Far more than the expression's sentences usually need.
    pub fn usual(language: &Language, id: ExprId) -> Self {
        Self {
            fuel: (16.0 * language.odds().size(id)).clamp(8192.0, 65536.0) as i64
                + 2 * language.shortest.length(id) as i64,
            height: usize::MAX,
        }
    }
}

/// The tables that are built, as the inner loops read them.
#[derive(Clone, Copy)]
pub(super) struct Lookup<'t> {
    tables: &'t [Table],
    entries: &'t [Entry],
    classes: &'t [[u8; 256]],
}

impl<'t> Lookup<'t> {
    pub fn new(tables: &'t Tables) -> Self {
        Self { tables: &tables.tables, entries: &tables.entries, classes: &tables.classes }
    }

    /// A symbol's entry for some random bytes, unless it is an action or has no table yet.
    #[inline]
    pub fn entry(self, symbol: u32, closing: bool, luck: [u8; 8]) -> Option<&'t Entry> {
        // An action's symbol lies beyond all tables.
        let table = self.tables.get(2 * symbol as usize + usize::from(closing))?;
        self.entries.get(table.first as usize + usize::from(table.slots[usize::from(luck[HOLES])]))
    }

    #[inline]
    pub fn fill_holes(self, entry: &Entry, luck: [u8; 8], room: &mut [u8; ROOM]) {
        for ((&offset, &class), luck) in entry.hole_offsets.iter().zip(&entry.hole_classes).zip(luck) {
            room[usize::from(offset) % ROOM] = self.classes[usize::from(class)][usize::from(luck)];
        }
    }
}

pub(super) struct Machine<'a> {
    language: &'a Language,
    pub tables: Tables<'a>,
    pub stack: Vec<u32>,
}

impl<'a> Machine<'a> {
    pub fn new(language: &'a Language) -> Self {
        Self { language, tables: Tables::new(language), stack: vec![0; 64] }
    }

    /// Appends a sentence of an expression.
    pub fn run(&mut self, id: ExprId, mut budget: Budget, text: &mut Vec<u8>, ledger: &mut Ledger, rng: &mut Rng) {
        self.stack[0] = self.tables.node_symbol(id);
        let mut height = 1;
        loop {
            if self.stack[..height].last().is_some_and(|symbol| symbol & ACTION == 0) {
                height = self.follow_tables(height, &mut budget, text, rng);
            }
            if height == 0 {
                return;
            }
            height = self.unblock(height, &mut budget, text, ledger, rng);
        }
    }

    /// Deals with what stopped the tables: grows the stack, builds a table or carries out an action. Gives the height.
    #[inline]
    pub fn unblock(
        &mut self,
        height: usize,
        budget: &mut Budget,
        text: &mut Vec<u8>,
        ledger: &mut Ledger,
        rng: &mut Rng,
    ) -> usize {
        let (symbol, closing) = (self.stack[height - 1], budget.fuel <= 0 || height - 1 > budget.height);
        if self.stack.len() < height + 64 {
            self.stack.resize(2 * height + 64, 0);
        } else if symbol & ACTION == 0 {
            self.tables.build(symbol, closing);
        } else {
            let before = text.len();
            let height = self.act(self.tables.item(symbol), height - 1, closing, text, ledger, rng);
            budget.fuel -= 1 + (text.len() - before) as i64;
            return height;
        }
        height
    }

    /// Runs until the stack is empty or full, or has on top an action or a symbol with no table. Gives its height.
    #[inline]
    fn follow_tables(&mut self, mut height: usize, budget: &mut Budget, text: &mut Vec<u8>, rng: &mut Rng) -> usize {
        let (stack, lookup) = (&mut self.stack[..], Lookup::new(&self.tables));
        let (mut fuel, most, mut own_rng) = (budget.fuel, budget.height, rng.clone());
        while let Some(top) = stack.get_mut(height.wrapping_sub(1)..).and_then(<[u32]>::first_chunk_mut::<PUSHES>) {
            let luck = own_rng.u64(..).to_le_bytes();
            let Some(entry) = lookup.entry(top[0], fuel <= 0 || height - 1 > most, luck) else { break };
            *top = entry.pushes;
            height = height - 1 + usize::from(entry.push_count);
            let start = text.len();
            text.extend_from_slice(&entry.text);
            if let Some(room) = text.last_chunk_mut() {
                lookup.fill_holes(entry, luck, room);
            }
            text.truncate(start + usize::from(entry.length));
            fuel -= 1 + i64::from(entry.length);
        }
        (budget.fuel, *rng) = (fuel, own_rng);
        height
    }

    /// Carries out an action that has been popped, and gives the new height.
    fn act(
        &mut self,
        item: Item,
        mut height: usize,
        closing: bool,
        text: &mut Vec<u8>,
        ledger: &mut Ledger,
        rng: &mut Rng,
    ) -> usize {
        let language = self.language;
        match item {
            Item::Open(rule) => ledger.open(rule, text.len()),
            Item::Close => ledger.close(text),
            Item::Times(item, count) => return self.repeat(item, count, height, text, rng),
            Item::Node(id) | Item::Rare(id) => match *language.expr(id) {
                Expr::Field(ref field) => ledger.put(id, fields::draw(field, rng), None, text),
                Expr::Class(ref set) => language.encode(draw_char(set, rng), text),
                Expr::Repeat { item, min, .. } => {
                    let count = if closing { min } else { language.draw_count(id, rng) };
                    return self.repeat(item, count, height, text, rng);
                }
                _ => {
                    let way = if closing { language.shortest.ways[id.index()] } else { language.draw_way(id, rng) };
                    self.stack[height] = self.tables.node_symbol(way);
                    height += 1;
                }
            },
            Item::From(..) | Item::Cased(..) | Item::More(..) | Item::Bytes(_) | Item::Fused(_) => {}
        }
        height
    }

    fn repeat(&mut self, item: ExprId, count: u32, mut height: usize, text: &mut Vec<u8>, rng: &mut Rng) -> usize {
        if let Some(class) = self.tables.byte_class(item) {
            let (start, bytes) = (text.len(), &self.tables.classes[usize::from(class)]);
            for _ in 0..count.div_ceil(8) {
                text.extend_from_slice(&rng.u64(..).to_le_bytes().map(|luck| bytes[usize::from(luck)]));
            }
            text.truncate(start + count as usize);
            return height;
        }
        if count <= MOST_UNROLLED {
            self.stack[height..][..count as usize].fill(self.tables.node_symbol(item));
            return height + count as usize;
        }
        // Powers of two keep the stack low and the symbols few.
        let (rest, top) = if count.is_power_of_two() { (count / 2, Some(count / 2)) } else { (count, None) };
        for part in (0..u32::BITS - rest.leading_zeros()).map(|bit| rest & 1 << bit).filter(|&part| part > 0).chain(top)
        {
            self.stack[height] = self.tables.symbol(Item::Times(item, part));
            height += 1;
        }
        height
    }
}
