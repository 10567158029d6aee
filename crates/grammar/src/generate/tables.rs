//! The tables of the [`Machine`](super::machine::Machine), built as it first needs each.
//!
//! A symbol's table has 256 slots, one for each value of a random byte. The symbol is expanded as far as those can
//! be shared out among the outcomes, so one look-up makes several choices. Characters of a class take no slots: an
//! entry leaves holes for them, which other random bytes fill.

use fastrand::Rng;
use rustc_hash::FxHashMap;

use crate::Language;
use crate::interner::Numbering;
use crate::language::draw::usual_chars;
use crate::model::{Alphabet, CharSet, Expr, ExprId, Field, RuleId, Value, cases};

const SLOTS: usize = 256;
/// An entry's text has this room. The last byte is where unused holes are filled.
pub(super) const ROOM: usize = 16;
pub(super) const HOLES: usize = 6;
pub(super) const PUSHES: usize = 6;
/// Marks a symbol that has no table, and that the machine carries out itself.
pub(super) const ACTION: u32 = 1 << 31;
/// Longer counted repetitions are actions.
pub(super) const MOST_UNROLLED: u32 = 8;
/// How many symbols can become one, and how many symbols there may be before that stops.
pub(super) const FUSED: usize = 3;
const MOST_FOR_FUSING: usize = 256;
/// The class of all bytes.
const ANY_BYTE: u16 = 0;
/// Bounds the work on an entry that gains no text.
const MOST_EXPANSIONS: u8 = 48;
/// How often a literal that ignores case is not written as it stands.
pub(super) const OTHER_CASE: f32 = 0.25;

/// Something that is left to generate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Item {
    Node(ExprId),
    /// A sequence or a literal, from this part on.
    From(ExprId, u32),
    /// A literal in any case, from this character on.
    Cased(ExprId, u32),
    /// Up to so many more of a repetition's item, or with `None` any number.
    More(ExprId, Option<u32>),
    Times(ExprId, u32),
    /// Several symbols in a row, up to the first that is [`ACTION`] alone.
    Fused([u32; FUSED]),
    /// So many random bytes.
    Bytes(usize),
    /// Any character of a large class, or a number drawn with a liking for the ends of its range.
    Rare(ExprId),
    Open(RuleId),
    Close,
}

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub(super) struct Entry {
    pub text: [u8; ROOM],
    /// What is left to generate, the first of it last.
    pub pushes: [u32; PUSHES],
    pub hole_classes: [u16; HOLES],
    pub hole_offsets: [u8; HOLES],
    pub length: u8,
    pub push_count: u8,
}

/// Slots are single bytes so that the tables in use stay in the fastest cache.
#[derive(Clone)]
pub(super) struct Table {
    /// Its first entry, or a number beyond all entries if it is not built.
    pub first: u32,
    /// The entry for each random byte, counted from the first.
    pub slots: [u8; SLOTS],
}

/// One way to expand an item.
#[derive(Clone, Default)]
struct Way {
    chance: f32,
    text: Vec<u8>,
    /// A class to draw one byte from.
    hole: Option<u16>,
    items: Vec<Item>,
}

/// An entry in the making.
#[derive(Clone, Copy)]
struct Draft {
    entry: Entry,
    items: [Item; PUSHES],
    holes: usize,
    slots: usize,
    expansions: u8,
}

impl Draft {
    /// This draft with its first item expanded, if there is room.
    fn with(mut self, way: &Way) -> Option<Self> {
        let entry = &mut self.entry;
        let (start, kept) = (usize::from(entry.length), usize::from(entry.push_count) - 1);
        let length = start + way.text.len() + usize::from(way.hole.is_some());
        entry.text[..ROOM - 1].get_mut(start..length)?[..way.text.len()].copy_from_slice(&way.text);
        if let Some(class) = way.hole {
            *entry.hole_classes.get_mut(self.holes)? = class;
            entry.hole_offsets[self.holes] = length as u8 - 1;
            self.holes += 1;
        }
        let items = self.items.get_mut(kept..kept + way.items.len())?;
        items.copy_from_slice(&way.items);
        items.reverse();
        (entry.length, entry.push_count) = (length as u8, (kept + way.items.len()) as u8);
        self.expansions += 1;
        Some(self)
    }
}

pub(super) struct Tables<'a> {
    language: &'a Language,
    items: Numbering<Item>,
    /// The symbol of each expression, once it has one.
    node_symbols: Vec<Option<u32>>,
    /// The class of each expression of one byte, once it has one.
    node_classes: Vec<Option<u16>>,
    /// For each symbol its table, and then its table for finishing by the shortest way.
    pub tables: Vec<Table>,
    pub entries: Vec<Entry>,
    /// Each class as the byte for each random byte.
    pub classes: Vec<[u8; 256]>,
    class_numbers: FxHashMap<CharSet, u16>,
    ways: FxHashMap<(Item, bool), Vec<Way>>,
}

impl<'a> Tables<'a> {
    pub fn new(language: &'a Language) -> Self {
        Self {
            language,
            items: Numbering::default(),
            node_symbols: vec![None; language.grammar.nodes.len()],
            node_classes: vec![None; language.grammar.nodes.len()],
            tables: Vec::new(),
            entries: Vec::new(),
            classes: vec![std::array::from_fn(|luck| luck as u8)],
            class_numbers: FxHashMap::default(),
            ways: FxHashMap::default(),
        }
    }

    pub fn item(&self, symbol: u32) -> Item {
        self.items.get(symbol & !ACTION)
    }

    #[inline]
    pub fn node_symbol(&mut self, id: ExprId) -> u32 {
        self.node_symbols[id.index()].unwrap_or_else(|| {
            let symbol = self.symbol(Item::Node(id));
            *self.node_symbols[id.index()].insert(symbol)
        })
    }

    pub fn symbol(&mut self, item: Item) -> u32 {
        let number = self.items.number(item);
        self.tables.resize(2 * self.items.len(), Table { first: u32::MAX, slots: [0; SLOTS] });
        if self.is_action(item) { number | ACTION } else { number }
    }

    /// The class that an expression of one byte draws from, while there are numbers left for classes.
    pub fn byte_class(&mut self, id: ExprId) -> Option<u16> {
        let set = self.language.single_bytes[id.index()].as_ref()?;
        self.node_classes[id.index()] = self.node_classes[id.index()].or_else(|| self.class(set));
        self.node_classes[id.index()]
    }

    #[cold]
    pub fn build(&mut self, symbol: u32, closing: bool) {
        let (mut table, mut slot) = (Table { first: self.entries.len() as u32, slots: [0; SLOTS] }, 0);
        let entry = Entry { push_count: 1, hole_offsets: [ROOM as u8 - 1; HOLES], ..Entry::default() };
        let mut drafts =
            vec![Draft { entry, items: [self.item(symbol); PUSHES], holes: 0, slots: SLOTS, expansions: 0 }];
        let mut dither = Rng::with_seed(0);
        while let Some(mut draft) = drafts.pop() {
            if !self.expand(draft, closing, dither.f32(), &mut drafts) {
                self.unfold(&mut draft, closing);
                self.fuse(&mut draft);
                for at in 0..usize::from(draft.entry.push_count) {
                    draft.entry.pushes[at] = self.symbol(draft.items[at]);
                }
                table.slots[slot..slot + draft.slots].fill((self.entries.len() as u32 - table.first) as u8);
                self.entries.push(draft.entry);
                slot += draft.slots;
            }
        }
        self.tables[2 * symbol as usize + usize::from(closing)] = table;
    }

    /// Expands, in place, the items that would take a step only to come to an action.
    fn unfold(&mut self, draft: &mut Draft, closing: bool) {
        if !self.language.scopes.involves(self.language.root) {
            return;
        }
        let mut rest = draft.items[..usize::from(draft.entry.push_count)].to_vec();
        let mut done = Vec::new();
        while let Some(item) = rest.pop() {
            let mut unfolded = vec![item];
            for _ in 0..MOST_EXPANSIONS {
                let Some(first) = unfolded.last().copied().filter(|&first| !self.is_action(first)) else { break };
                let [Way { text, hole: None, items, .. }] = self.ways(first, closing) else { break };
                if !text.is_empty() {
                    break;
                }
                unfolded.pop();
                unfolded.extend(items.iter().rev());
            }
            let fits = done.len() + rest.len() + unfolded.len() <= PUSHES;
            match unfolded.pop_if(|first| fits && self.is_action(*first)) {
                Some(action) => {
                    done.push(action);
                    rest.extend(unfolded);
                }
                None => done.push(item),
            }
        }
        done.reverse();
        draft.items[..done.len()].copy_from_slice(&done);
        draft.entry.push_count = done.len() as u8;
    }

    /// Makes one symbol of the first items, so that the next step can go on past a short one such as a closing quote.
    fn fuse(&mut self, draft: &mut Draft) {
        let items = &draft.items[..usize::from(draft.entry.push_count)];
        let is_simple = |item: &&Item| !self.is_action(**item) && !matches!(item, Item::Fused(_));
        let count = items.iter().rev().take(FUSED).take_while(is_simple).count();
        let (kept, mut symbols) = (items.len() - count, [ACTION; FUSED]);
        if count > 1 {
            symbols.iter_mut().zip(items[kept..].iter().rev()).for_each(|(symbol, &item)| *symbol = self.symbol(item));
            if self.items.len() < MOST_FOR_FUSING || self.items.find(Item::Fused(symbols)).is_some() {
                (draft.items[kept], draft.entry.push_count) = (Item::Fused(symbols), kept as u8 + 1);
            }
        }
    }

    fn ways(&mut self, item: Item, closing: bool) -> &[Way] {
        if !self.ways.contains_key(&(item, closing)) {
            let mut ways = self.ways_of(item, closing);
            ways.retain(|way| way.chance > 0.0);
            self.ways.insert((item, closing), ways);
        }
        &self.ways[&(item, closing)]
    }

    /// Shares a draft's slots among the ways of its first item, if each gets some and has room.
    fn expand(&mut self, draft: Draft, closing: bool, dither: f32, out: &mut Vec<Draft>) -> bool {
        let Some(&first) = draft.items[..usize::from(draft.entry.push_count)].last() else { return false };
        if draft.expansions == MOST_EXPANSIONS || self.is_action(first) {
            return false;
        }
        let (ways, before) = (self.ways(first, closing), out.len());
        if ways.len() > draft.slots {
            return false;
        }
        let least = if ways.len() == 1 || draft.slots == SLOTS { 0.0 } else { 2.0 };
        let (mut sum, mut given) = (0.0, 0);
        for (index, way) in ways.iter().enumerate() {
            let share = way.chance * draft.slots as f32;
            let Some(next) = draft.with(way).filter(|_| share >= least) else {
                out.truncate(before);
                return false;
            };
            sum += share;
            let end = if index + 1 == ways.len() {
                draft.slots
            } else {
                ((sum + dither) as usize).clamp(given + 1, draft.slots + index + 1 - ways.len())
            };
            out.push(Draft { slots: end - given, ..next });
            given = end;
        }
        true
    }

    fn is_action(&self, item: Item) -> bool {
        let language = self.language;
        match item {
            Item::Node(id)
                if language.single_bytes[id.index()].is_some() && self.classes.len() < usize::from(u16::MAX) =>
            {
                false
            }
            Item::Node(id) => match language.expr(id) {
                Expr::Field(field) => plain_field(id, field).is_none(),
                Expr::Repeat { .. } => language.is_spread(id),
                Expr::Choice(ways) => {
                    let is_rare = |chance: f32| chance > 0.0 && chance * (SLOTS as f32) < 2.0;
                    language.has_weights(id) || ways.iter().any(|way| is_rare(language.odds().chance(way.expr)))
                }
                _ => false,
            },
            Item::Times(_, count) => count > MOST_UNROLLED,
            Item::Rare(_) | Item::Open(_) | Item::Close => true,
            Item::From(..) | Item::Cased(..) | Item::More(..) | Item::Bytes(_) | Item::Fused(_) => false,
        }
    }

    fn ways_of(&mut self, item: Item, closing: bool) -> Vec<Way> {
        let language = self.language;
        let way = |chance: f32, items: &[Item]| Way { chance, items: items.to_vec(), ..Way::default() };
        let only = |items: &[Item]| vec![way(1.0, items)];
        match item {
            Item::Node(id) => match (self.byte_class(id), language.expr(id)) {
                (Some(class), _) => vec![self.byte(class, 1.0)],
                (_, Expr::Text { any_case: true, .. }) if !closing => {
                    vec![way(1.0 - OTHER_CASE, &[Item::From(id, 0)]), way(OTHER_CASE, &[Item::Cased(id, 0)])]
                }
                (_, Expr::Text { .. } | Expr::Sequence(_)) => only(&[Item::From(id, 0)]),
                (_, Expr::Class(set)) => {
                    let (usual, chance) = usual_chars(set);
                    match self.class(&usual) {
                        Some(class) => vec![self.byte(class, chance), way(1.0 - chance, &[Item::Rare(id)])],
                        None => only(&[Item::Rare(id)]),
                    }
                }
                (_, &Expr::Rule(rule)) => match Item::Node(language.grammar.rule(rule).body) {
                    body if language.scopes.is_recorded(rule) => only(&[Item::Open(rule), body, Item::Close]),
                    body => only(&[body]),
                },
                (_, Expr::Field(field)) => plain_field(id, field).unwrap_or_default(),
                (_, Expr::Choice(_)) if closing => only(&[Item::Node(language.shortest.ways[id.index()])]),
                (_, Expr::Choice(ways)) => {
                    ways.iter().map(|each| way(language.odds().chance(each.expr), &[Item::Node(each.expr)])).collect()
                }
                (_, &Expr::Repeat { item, min, max, .. }) => {
                    let more = (max != Some(min) && language.shortest.has(item))
                        .then(|| Item::More(item, max.map(|max| max - min)));
                    only(&Vec::from_iter((min > 0).then_some(Item::Times(item, min)).into_iter().chain(more)))
                }
                _ => only(&[]),
            },
            Item::From(id, at) | Item::Cased(id, at) => {
                let (mut first, count) = match language.expr(id) {
                    Expr::Sequence(items) => {
                        (way(1.0, &Vec::from_iter(items.get(at as usize).map(|&item| Item::Node(item)))), items.len())
                    }
                    Expr::Text { chars, .. } => {
                        (self.letter(chars.get(at as usize).copied(), matches!(item, Item::Cased(..))), chars.len())
                    }
                    _ => (way(1.0, &[]), 0),
                };
                let rest =
                    if matches!(item, Item::From(..)) { Item::From(id, at + 1) } else { Item::Cased(id, at + 1) };
                first.items.extend((at as usize + 1 < count).then_some(rest));
                vec![first]
            }
            Item::More(item, left) => {
                let chance = if closing { 0.0 } else { language.odds().chance(item) };
                let again = [Item::Node(item), Item::More(item, left.map(|left| left - 1))];
                vec![way(1.0 - chance, &[]), way(chance, &again[..if left == Some(1) { 1 } else { 2 }])]
            }
            Item::Bytes(count) => {
                let items = Vec::from_iter((count > 1).then(|| Item::Bytes(count - 1)));
                vec![Way { items, ..self.byte(ANY_BYTE, 1.0) }]
            }
            Item::Fused(symbols) => only(&Vec::from_iter(
                symbols.iter().filter(|&&symbol| symbol != ACTION).map(|&symbol| self.item(symbol)),
            )),
            Item::Times(item, 1) => only(&[Item::Node(item)]),
            Item::Times(item, count) => only(&[Item::Node(item), Item::Times(item, count - 1)]),
            Item::Rare(_) | Item::Open(_) | Item::Close => only(&[]),
        }
    }

    /// One character of a literal.
    fn letter(&mut self, c: Option<u32>, any_case: bool) -> Way {
        if let Some(class) = c.filter(|_| any_case).and_then(|c| self.class(&cases(c, true))) {
            return self.byte(class, 1.0);
        }
        let mut way = Way { chance: 1.0, ..Way::default() };
        c.into_iter().for_each(|c| self.language.encode(c, &mut way.text));
        way
    }

    fn byte(&self, class: u16, chance: f32) -> Way {
        match self.classes[usize::from(class)] {
            [first, .., last] if first == last => Way { chance, text: vec![first], ..Way::default() },
            _ => Way { chance, hole: Some(class), ..Way::default() },
        }
    }

    /// The class for a set of characters that are one byte each.
    fn class(&mut self, set: &CharSet) -> Option<u16> {
        if let Some(&class) = self.class_numbers.get(set) {
            return Some(class);
        }
        let limit = if self.language.grammar.alphabet == Alphabet::Bytes { 0xFF } else { 0x7F };
        let class = u16::try_from(self.classes.len())
            .ok()
            .filter(|_| set.ranges().last().is_some_and(|range| range.1 <= limit))?;
        let bytes: Vec<u32> = set.ranges().iter().flat_map(|&(low, high)| low..=high).collect();
        self.classes.push(std::array::from_fn(|luck| bytes[luck * bytes.len() / 256] as u8));
        self.class_numbers.insert(set.clone(), class);
        Some(class)
    }
}

/// The ways of a binary field that is a constant or can be anything.
fn plain_field(id: ExprId, field: &Field) -> Option<Vec<Way>> {
    let Field::Binary { bits, .. } = field else { return None };
    let way = |chance, item| Way { chance, items: vec![item], ..Way::default() };
    match bits[..] {
        [(_, Value::Range(low, high))] if low == high => {
            let mut text = Vec::new();
            crate::fields::write(field, low, &mut text);
            Some(vec![Way { chance: 1.0, text, ..Way::default() }])
        }
        [(width, Value::Range(0, high))] if high.trailing_ones() == width => {
            Some(vec![way(0.875, Item::Bytes(width as usize / 8)), way(0.125, Item::Rare(id))])
        }
        _ => None,
    }
}
