//! The tables of the [`Machine`](super::machine::Machine), built as it first needs each.
//!
//! A symbol's table has 256 slots, one for each value of a random byte. The symbol is expanded as far as those can
//! be shared out among the outcomes, so one look-up makes several choices. Characters of a class take no slots: an
//! entry leaves holes for them, which other random bytes fill.

use fastrand::Rng;
use rustc_hash::FxHashMap;

use crate::Language;
use crate::interner::Numbering;
use crate::language::cases;
use crate::language::odds::usual_chars;
use crate::model::{Alphabet, CharSet, Expr, ExprId, RuleId};

pub(super) const SLOTS: usize = 256;
/// An entry's text has this room. The last byte is where unused holes are filled.
pub(super) const ROOM: usize = 16;
pub(super) const HOLES: usize = 6;
pub(super) const PUSHES: usize = 6;
/// Marks a symbol that has no table, and that the machine carries out itself.
pub(super) const ACTION: u32 = 1 << 31;
/// Longer counted repetitions are actions.
pub(super) const MOST_UNROLLED: u32 = 8;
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
    /// Any character of a large class.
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
    /// For each symbol its table, and then its table for finishing by the shortest way: entries by number.
    pub slots: Vec<u32>,
    /// Entry 0 stands in every slot of a table that is not built.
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
            slots: Vec::new(),
            entries: vec![Entry::default()],
            classes: vec![[0; 256]],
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
        self.slots.resize(self.items.len() * 2 * SLOTS, 0);
        if self.is_action(item) { number | ACTION } else { number }
    }

    /// The class that an expression of one byte draws from, while there are numbers left for classes.
    pub fn byte_class(&mut self, id: ExprId) -> Option<u16> {
        self.class(self.language.single_bytes[id.index()].as_ref()?)
    }

    #[cold]
    pub fn build(&mut self, symbol: u32, closing: bool) {
        let mut slot = (2 * symbol as usize + usize::from(closing)) * SLOTS;
        let entry = Entry { push_count: 1, hole_offsets: [ROOM as u8 - 1; HOLES], ..Entry::default() };
        let mut drafts =
            vec![Draft { entry, items: [self.item(symbol); PUSHES], holes: 0, slots: SLOTS, expansions: 0 }];
        let mut dither = Rng::with_seed(0);
        while let Some(mut draft) = drafts.pop() {
            if !self.expand(draft, closing, dither.f32(), &mut drafts) {
                for at in 0..usize::from(draft.entry.push_count) {
                    draft.entry.pushes[at] = self.symbol(draft.items[at]);
                }
                self.slots[slot..slot + draft.slots].fill(self.entries.len() as u32);
                self.entries.push(draft.entry);
                slot += draft.slots;
            }
        }
    }

    /// Shares a draft's slots among the ways of its first item, if each gets some and has room.
    fn expand(&mut self, draft: Draft, closing: bool, dither: f32, out: &mut Vec<Draft>) -> bool {
        let Some(&first) = draft.items[..usize::from(draft.entry.push_count)].last() else { return false };
        if draft.expansions == MOST_EXPANSIONS || self.is_action(first) {
            return false;
        }
        if !self.ways.contains_key(&(first, closing)) {
            let mut ways = self.ways_of(first, closing);
            ways.retain(|way| way.chance > 0.0);
            self.ways.insert((first, closing), ways);
        }
        let (ways, before) = (&self.ways[&(first, closing)], out.len());
        let least = if ways.len() == 1 || draft.expansions == 0 { 0.0 } else { 2.0 };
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
                Expr::Field(_) => true,
                Expr::Repeat { .. } => language.is_spread(id),
                Expr::Choice(ways) => {
                    let is_rare = |chance: f32| chance > 0.0 && chance * (SLOTS as f32) < 2.0;
                    language.has_weights(id) || ways.iter().any(|way| is_rare(language.odds.chance(way.expr)))
                }
                _ => false,
            },
            Item::Times(_, count) => count > MOST_UNROLLED,
            Item::Rare(_) | Item::Open(_) | Item::Close => true,
            Item::From(..) | Item::Cased(..) | Item::More(..) => false,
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
                (_, Expr::Choice(_)) if closing => only(&[Item::Node(language.shortest.ways[id.index()])]),
                (_, Expr::Choice(ways)) => {
                    ways.iter().map(|each| way(language.odds.chance(each.expr), &[Item::Node(each.expr)])).collect()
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
                let chance = if closing { 0.0 } else { language.odds.chance(item) };
                let again = [Item::Node(item), Item::More(item, left.map(|left| left - 1))];
                vec![way(1.0 - chance, &[]), way(chance, &again[..if left == Some(1) { 1 } else { 2 }])]
            }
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
