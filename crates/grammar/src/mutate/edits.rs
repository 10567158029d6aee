//! The mutation operators, as edits of a derivation tree.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::Operator;
use crate::describe::quote;
use crate::fields::Scopes;
use crate::generate::walker::{Aim, Job, Walker};
use crate::model::{CharSet, Expr, ExprId, Field, Value};
use crate::tree::{BYTE, SPOILER, Step};
use crate::{Language, Tree};

/// A repetition with a higher bound is not taken past it.
const LONGEST_REPEAT: u32 = 1 << 16;
/// Of a class with more gaps, only the first and the last of them are entered.
const MOST_EDGES: usize = 8;

/// A change to the children of one step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Edit {
    pub operator: Operator,
    /// What is done, in words.
    pub change: String,
    parent: Option<usize>,
    old: Range<usize>,
    new: Vec<Step>,
}

impl Edit {
    pub fn apply(&self, tree: &mut Tree) {
        tree.splice(self.parent, self.old.clone(), &self.new);
    }

    /// This edit of a word's tree, as an edit of the token at a step of `host` that the word spells.
    pub fn of_token(self, word: &Tree, host: &Tree, token: usize) -> Self {
        let mut word = word.clone();
        self.apply(&mut word);
        word.steps.retain(|step| step.node == BYTE);
        Self { parent: Some(token), old: token + 1..host.range(token).end, new: word.steps, ..self }
    }
}

pub(crate) struct Editor<'a> {
    pub walker: Walker<'a>,
    /// One of each terminal, and one mention of each rule.
    terminals: Vec<ExprId>,
    rules: Vec<ExprId>,
}

impl<'a> Editor<'a> {
    pub fn new(language: &'a Language, seed: u64) -> Self {
        let mut seen = FxHashSet::default();
        let mut symbols = language.reachable(language.root);
        symbols.retain(|&id| {
            language.shortest.has(id) && language.expr(id).symbol().is_some_and(|symbol| seen.insert(symbol))
        });
        symbols.retain(|&id| !matches!(language.expr(id), Expr::Field(field) if Scopes::depends(field)));
        let (terminals, rules) = symbols.into_iter().partition(|&id| language.expr(id).is_terminal());
        Self { walker: Walker::new(language, seed), terminals, rules }
    }

    /// A tree for an expression, made without regard to where it will stand.
    pub fn subtree(&mut self, id: ExprId, aim: Aim) -> Option<Tree> {
        self.walker.tree(Job { loose: true, ..Job::new(id, aim) }, 2)
    }

    /// A short tree for an expression that has some text, if one is found.
    pub fn visible(&mut self, id: ExprId) -> Option<Tree> {
        (0..12).find_map(|attempt| {
            let aim = if attempt == 0 { Aim::Shortest } else { Aim::Natural(2 * attempt) };
            self.subtree(id, aim).filter(|_| !self.walker.text.is_empty())
        })
    }

    /// Deletes and duplicates the symbol at a step, and replaces it by up to so many others of its kind.
    pub fn symbol_edits(&mut self, tree: &Tree, at: usize, replacements: usize) -> Vec<Edit> {
        let (language, id) = (self.walker.language, tree.steps[at].node);
        if !language.expr(id).is_symbol() {
            return Vec::new();
        }
        let (pool, [replace, delete, duplicate]) = match language.expr(id) {
            Expr::Rule(_) => (
                &self.rules,
                [Operator::ReplaceNonterminal, Operator::DeleteNonterminal, Operator::DuplicateNonterminal],
            ),
            _ => (&self.terminals, [Operator::ReplaceTerminal, Operator::DeleteTerminal, Operator::DuplicateTerminal]),
        };
        let (name, parent) = (language.describe(id), tree.parent(at));
        let edit = |operator, change, new| Edit { operator, change, parent, old: tree.range(at), new };
        let mut edits = vec![
            edit(delete, format!("{name} deleted"), Vec::new()),
            edit(duplicate, format!("{name} duplicated"), tree.subtree(at).repeat(2)),
        ];
        let first = self.walker.rng.usize(..pool.len().max(1));
        let others = pool
            .iter()
            .copied()
            .cycle()
            .skip(first)
            .take(pool.len())
            .filter(|&other| language.expr(other) != language.expr(id));
        for other in others.take(replacements).collect::<Vec<_>>() {
            let change = format!("{name} replaced by {}", language.describe(other));
            edits.extend(self.visible(other).map(|new| edit(replace, change, new.steps)));
        }
        edits
    }

    /// Takes the repetition, class or number at a step just outside its range, or makes its computed value wrong.
    pub fn boundary_edits(&mut self, tree: &Tree, at: usize) -> Vec<Edit> {
        let (language, step) = (self.walker.language, tree.steps[at]);
        let name = || language.describe(step.node);
        let inside =
            |operator, change, new| Edit { operator, change, parent: Some(at), old: at + 1..tree.range(at).end, new };
        let mut edits = Vec::new();
        match *language.expr(step.node) {
            Expr::Repeat { item, min, max, .. } => {
                let too_many = max.filter(|&max| max < LONGEST_REPEAT).map(|max| (Operator::TooMany, max + 1));
                for (operator, count) in
                    min.checked_sub(1).map(|count| (Operator::TooFew, count)).into_iter().chain(too_many)
                {
                    let one = self
                        .visible(item)
                        .filter(|one| one.steps.len() * count as usize <= 64 * LONGEST_REPEAT as usize);
                    edits.extend(one.map(|one| {
                        inside(operator, format!("{count} in {}", name()), one.steps.repeat(count as usize))
                    }));
                }
            }
            Expr::Class(ref set) => {
                for (operator, c) in neighbours(set, &language.grammar.alphabet.all()) {
                    let mut bytes = Vec::new();
                    language.encode(c, &mut bytes);
                    let new = bytes.iter().map(|&byte| Step::leaf(BYTE, byte.into())).collect();
                    edits.push(inside(operator, format!("{} for {}", quote(&bytes), name()), new));
                }
            }
            Expr::Field(ref field) => {
                let spoil = |way, how| {
                    inside(Operator::BreakField, format!("{} {how}", name()), vec![Step::leaf(SPOILER, way)])
                };
                if matches!(field, Field::Copy(_)) {
                    edits.extend([spoil(0, "a byte too long"), spoil(1, "a byte too short")]);
                }
                for (number, index) in field.numbers().zip(0..) {
                    let Value::Range(low, high) = *number.value else {
                        edits.extend([spoil(2 * index, "too high by one"), spoil(2 * index + 1, "too low by one")]);
                        continue;
                    };
                    for (operator, value) in
                        [(Operator::BelowRange, low.checked_sub(1)), (Operator::AboveRange, high.checked_add(1))]
                    {
                        edits.extend(value.filter(|&value| value <= number.mask).map(|value| {
                            let new = vec![Step::leaf(step.node, number.set(step.value, value))];
                            Edit {
                                operator,
                                change: format!("{value} in {}", name()),
                                parent: tree.parent(at),
                                old: tree.range(at),
                                new,
                            }
                        }));
                    }
                }
            }
            _ => {}
        }
        edits
    }

    /// Makes one edit at a random place, if the tree has a place for one.
    pub fn edit_at_random(&mut self, tree: &mut Tree) -> Option<()> {
        for _ in 0..64 {
            let at = self.walker.rng.usize(..tree.steps.len());
            if at == 0 || tree.steps[at].expr(self.walker.language).is_none() {
                continue;
            }
            let mut edits = self.boundary_edits(tree, at);
            edits.extend(self.symbol_edits(tree, at, 1));
            if let Some(edit) = self.walker.rng.choice(&edits) {
                edit.apply(tree);
                return Some(());
            }
        }
        None
    }
}

/// The characters of the alphabet that lie next to a set.
fn neighbours(set: &CharSet, alphabet: &CharSet) -> Vec<(Operator, u32)> {
    let sides =
        |&(low, high): &(u32, u32)| [(Operator::BelowRange, low.wrapping_sub(1)), (Operator::AboveRange, high + 1)];
    // A range that ends at U+FFFF was written for UTF-16, where it also matches the halves of every later character.
    let is_edge =
        |&(operator, c): &(Operator, u32)| alphabet.contains(c) && (operator, c) != (Operator::AboveRange, 0x1_0000);
    let mut found: Vec<_> = set.ranges().iter().flat_map(sides).filter(is_edge).collect();
    if found.len() > 2 * MOST_EDGES {
        found.drain(MOST_EDGES..found.len() - MOST_EDGES);
    }
    found
}
