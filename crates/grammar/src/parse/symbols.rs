//! Input symbols, sorted into the classes that a grammar cannot tell apart.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::Language;
use crate::model::{Alphabet, CharSet, Expr, ExprId, TokenId, cases, other_case};

/// The symbol that `EOF` matches.
pub(crate) const END: u32 = 0x11_0000;
/// A byte that is no part of valid UTF-8. Nothing matches it.
pub(crate) const INVALID: u32 = END + 1;

/// The character at the start of `text`, which is not empty, and its width.
#[inline]
pub(crate) fn decode(alphabet: Alphabet, text: &[u8]) -> (u32, usize) {
    if text[0] < 0x80 || alphabet == Alphabet::Bytes {
        return (text[0].into(), 1);
    }
    let width = text[0].leading_ones() as usize;
    let c = text.get(..width).and_then(|bytes| str::from_utf8(bytes).ok()?.chars().next());
    c.map_or((INVALID, 1), |c| (c.into(), width))
}

/// Whether a terminal, `at` characters into it, matches a symbol.
pub(crate) fn matches(terminal: &Expr, at: u32, symbol: u32) -> bool {
    match terminal {
        Expr::Text { chars, any_case } => [symbol, other_case(symbol, *any_case)].contains(&chars[at as usize]),
        Expr::Class(set) => set.contains(symbol),
        Expr::Tokens(types) => types.binary_search(&TokenId(symbol)).is_ok(),
        Expr::End => symbol == END,
        _ => false,
    }
}

pub(crate) struct Classes {
    low: [u32; 256],
    /// The first symbol of each run that lies in one class, with the class.
    runs: Vec<(u32, u32)>,
    /// A symbol of each class.
    members: Vec<u32>,
}

impl Classes {
    /// The classes of the lexical rules, or of the others.
    pub fn new(language: &Language, lexical: bool) -> Self {
        let mut sets = FxHashSet::from_iter([CharSet::range(END, END)]);
        for (id, node) in language.grammar.nodes.iter().enumerate() {
            match &node.expr {
                _ if language.is_lexical(ExprId(id as u32)) != lexical => {}
                Expr::Text { chars, any_case } => sets.extend(chars.iter().map(|&c| cases(c, *any_case))),
                Expr::Class(set) => drop(sets.insert(set.clone())),
                Expr::Tokens(types) => drop(sets.insert(CharSet::new(types.iter().map(|kind| (kind.0, kind.0))))),
                _ => {}
            }
        }
        let edges = sets.iter().flat_map(CharSet::ranges).flat_map(|&(low, high)| [low, high + 1]);
        let mut runs: Vec<(u32, u32)> = edges.chain([0]).map(|first| (first, 0)).collect();
        runs.sort_unstable();
        runs.dedup();
        let mut count = 0;
        for set in &sets {
            let mut split = FxHashMap::default();
            for &(low, high) in set.ranges() {
                let from = runs.partition_point(|run| run.0 < low);
                for run in runs[from..].iter_mut().take_while(|run| run.0 <= high) {
                    run.1 = *split.entry(run.1).or_insert_with(|| {
                        count += 1;
                        count
                    });
                }
            }
        }
        let (mut numbers, mut members) = (FxHashMap::default(), Vec::new());
        for (first, class) in &mut runs {
            *class = *numbers.entry(*class).or_insert_with(|| {
                members.push(*first);
                members.len() as u32 - 1
            });
        }
        let mut classes = Self { low: [0; 256], runs, members };
        classes.low = std::array::from_fn(|symbol| classes.search(symbol as u32));
        classes
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }

    #[inline]
    pub fn of(&self, symbol: u32) -> u32 {
        self.low.get(symbol as usize).copied().unwrap_or_else(|| self.search(symbol))
    }

    pub fn member(&self, class: u32) -> u32 {
        self.members[class as usize]
    }

    /// All the symbols of a class.
    pub fn set(&self, class: u32) -> CharSet {
        CharSet::new(self.runs.windows(2).filter(|pair| pair[0].1 == class).map(|pair| (pair[0].0, pair[1].0 - 1)))
    }

    fn search(&self, symbol: u32) -> u32 {
        self.runs[self.runs.partition_point(|run| run.0 <= symbol) - 1].1
    }
}
