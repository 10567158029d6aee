//! Makes an input smaller along its derivation, while it still does what made it interesting.

use std::hash::BuildHasher;
use std::ops::Range;

use rustc_hash::{FxBuildHasher, FxHashSet};

use crate::generate::walker::Aim;
use crate::model::Expr;
use crate::mutate::edits::Editor;
use crate::tree::Step;
use crate::{Language, Mutant, Parser, Tree};

/// How many nodes of the same rule within a node are tried in its place.
const MOST_HOISTS: usize = 8;
/// Shrinking stops when this many steps of trees have been written out as text.
const MOST_WORK: usize = 1 << 28;

/// A smaller sentence for which `keep` holds, or `input` if there is none or it is no sentence.
///
/// `keep` sees only sentences of the language, each shorter than the last that it kept.
pub fn shrink(language: &Language, input: &[u8], mut keep: impl FnMut(&[u8]) -> bool) -> Vec<u8> {
    match Parser::new(language).parse(input) {
        Ok(tree) => Shrinker::run(language, tree, input, true, &mut keep),
        Err(_) => input.to_vec(),
    }
}

impl Mutant {
    /// A smaller text for which `keep` holds, which is in the language only if this mutant is.
    pub fn shrink(&self, language: &Language, mut keep: impl FnMut(&[u8]) -> bool) -> Vec<u8> {
        if self.valid {
            return shrink(language, &self.text, keep);
        }
        Shrinker::run(language, self.tree(), &self.text, false, &mut keep)
    }
}

struct Shrinker<'a, 'k> {
    editor: Editor<'a>,
    parser: Parser<'a>,
    tree: Tree,
    text: Vec<u8>,
    valid: bool,
    keep: &'k mut dyn FnMut(&[u8]) -> bool,
    /// Digests of the texts that were refused.
    refused: FxHashSet<u64>,
    work: usize,
}

impl Shrinker<'_, '_> {
    fn run(language: &Language, tree: Tree, text: &[u8], valid: bool, keep: &mut dyn FnMut(&[u8]) -> bool) -> Vec<u8> {
        let (editor, parser, text) = (Editor::new(language, 0), Parser::new(language), text.to_vec());
        let mut shrinker = Shrinker { editor, parser, tree, text, valid, keep, refused: FxHashSet::default(), work: 0 };
        // Writing the tree out as it is drops comments and needless spaces.
        shrinker.attempt(None, 0..0, &[]);
        loop {
            let (before, mut at) = (shrinker.text.len(), 0);
            while at < shrinker.tree.steps.len() && shrinker.work < MOST_WORK {
                at += usize::from(!shrinker.shrink_step(at));
            }
            if shrinker.text.len() == before {
                return shrinker.text;
            }
        }
    }

    /// Tries to make the subtree at a step smaller.
    fn shrink_step(&mut self, at: usize) -> bool {
        let (language, id) = (self.editor.walker.language, self.tree.steps[at].node);
        if self.tree.steps[at].size == 1 {
            return false;
        }
        match language.expr(id) {
            Expr::Repeat { .. } => self.drop_items(at),
            Expr::Rule(_) => self.hoist(at),
            Expr::Choice(_) | Expr::Tokens(_) | Expr::Field(_) => {
                self.work += self.tree.range(at).len();
                let shortest = self.editor.subtree(id, Aim::Shortest);
                let is_shorter = |new: &Tree| new.bytes(0).count() < self.tree.bytes(at).count();
                shortest
                    .filter(is_shorter)
                    .is_some_and(|new| self.attempt(self.tree.parent(at), self.tree.range(at), &new.steps))
            }
            _ => false,
        }
    }

    /// Drops runs of a repetition's items: all, then halves, and so on down to single ones.
    fn drop_items(&mut self, at: usize) -> bool {
        let mut items: Vec<usize> = self.tree.children(at).collect();
        let mut run = items.len();
        while run > 0 && self.work < MOST_WORK {
            let mut first = 0;
            while first < items.len() && self.work < MOST_WORK {
                let end = self.tree.range(items[items.len().min(first + run) - 1]).end;
                if self.attempt(Some(at), items[first]..end, &[]) {
                    items = self.tree.children(at).collect();
                } else {
                    first += run;
                }
            }
            run /= 2;
        }
        false
    }

    /// Puts a node of the same rule from within a node in its place: small ones first, at doubling distances.
    fn hoist(&mut self, at: usize) -> bool {
        let language = self.editor.walker.language;
        let rule = language.expr(self.tree.steps[at].node);
        let is_same = |&inner: &usize| self.tree.steps[inner].expr(language) == Some(rule);
        let mut inner: Vec<usize> = self.tree.range(at).skip(1).filter(is_same).collect();
        self.work += self.tree.range(at).len();
        inner.sort_by_key(|&inner| std::cmp::Reverse(self.tree.steps[inner].size));
        let tried = (0..inner.len()).rev().filter(|&rank| rank < MOST_HOISTS || rank.is_power_of_two());
        tried.map(|rank| inner[rank]).any(|inner| {
            let new = self.tree.subtree(inner).to_vec();
            self.attempt(self.tree.parent(at), self.tree.range(at), &new)
        })
    }

    fn attempt(&mut self, parent: Option<usize>, old: Range<usize>, new: &[Step]) -> bool {
        let (mut tree, mut text) = (self.tree.clone(), Vec::new());
        tree.splice(parent, old, new);
        self.editor.walker.render(&tree, &mut text);
        self.work += self.tree.steps.len();
        let is_kept = text.len() < self.text.len()
            && self.refused.insert(FxBuildHasher.hash_one(&text))
            && self
                .parser
                .recognise(&text)
                .map_or_else(|rejection| !self.valid && !rejection.undecided, |()| self.valid)
            && (self.keep)(&text);
        if is_kept {
            (self.tree, self.text) = (tree, text);
        }
        is_kept
    }
}
