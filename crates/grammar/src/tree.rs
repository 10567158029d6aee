//! Derivation trees, held flat in preorder, so that a subtree is a slice and nothing recurses.

use std::fmt;
use std::ops::Range;

use crate::Language;
use crate::describe::quote;
use crate::model::{Expr, ExprId};

/// Stands in place of an expression for one byte of text. Such steps are the children of terminals.
pub(crate) const BYTE: ExprId = ExprId(u32::MAX);
/// A child of a computed field that makes it wrong. Its value says which of the field's numbers, and which way.
pub(crate) const SPOILER: ExprId = ExprId(u32::MAX - 1);
/// An outline is indented no further than this, and numbers the deeper levels.
const DEEPEST_INDENT: usize = 100;

/// One node of a tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Step {
    pub node: ExprId,
    /// The steps in its subtree, itself among them.
    pub size: u32,
    /// A byte, a token's type or a field's number.
    pub value: u64,
}

impl Step {
    pub fn leaf(node: ExprId, value: u64) -> Self {
        Self { node, size: 1, value }
    }

    /// Its expression, unless it is a byte or a spoiler.
    pub fn expr<'a>(&self, language: &'a Language) -> Option<&'a Expr> {
        (self.node != BYTE && self.node != SPOILER).then(|| language.expr(self.node))
    }
}

/// How a sentence derives from a grammar.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tree {
    pub(crate) steps: Vec<Step>,
}

impl Tree {
    /// The tree as indented text: a line for each rule and each terminal.
    pub fn outline<'a>(&'a self, language: &'a Language) -> impl fmt::Display + 'a {
        Outline { tree: self, language }
    }

    /// Starts a step whose children follow, up to [`close`](Self::close).
    pub(crate) fn open(&mut self, node: ExprId, value: u64) -> usize {
        self.steps.push(Step::leaf(node, value));
        self.steps.len() - 1
    }

    pub(crate) fn close(&mut self, at: usize) {
        self.steps[at].size = (self.steps.len() - at) as u32;
    }

    /// Adds a terminal with its text.
    pub(crate) fn push_terminal(&mut self, node: ExprId, value: u64, text: &[u8]) {
        let at = self.open(node, value);
        self.steps.extend(text.iter().map(|&byte| Step::leaf(BYTE, byte.into())));
        self.close(at);
    }

    pub(crate) fn range(&self, at: usize) -> Range<usize> {
        at..at + self.steps[at].size as usize
    }

    pub(crate) fn subtree(&self, at: usize) -> &[Step] {
        &self.steps[self.range(at)]
    }

    pub(crate) fn children(&self, at: usize) -> impl Iterator<Item = usize> + '_ {
        let end = self.range(at).end;
        let within = move |child: usize| (child < end).then_some(child);
        std::iter::successors(within(at + 1), move |&child| within(self.range(child).end))
    }

    /// The bytes in a subtree.
    pub(crate) fn bytes(&self, at: usize) -> impl Iterator<Item = u8> + '_ {
        self.subtree(at).iter().filter(|step| step.node == BYTE).map(|step| step.value as u8)
    }

    /// The step that `at` is a child of.
    pub(crate) fn parent(&self, at: usize) -> Option<usize> {
        (0..at).rfind(|&before| self.range(before).contains(&at))
    }

    /// Puts whole subtrees in place of some of the children of `parent`, or with none in place of the root.
    pub(crate) fn splice(&mut self, parent: Option<usize>, old: Range<usize>, new: &[Step]) {
        if let Some(parent) = parent {
            for (at, step) in self.steps[..=parent].iter_mut().enumerate() {
                if at + step.size as usize > parent {
                    step.size = step.size + new.len() as u32 - old.len() as u32;
                }
            }
        }
        self.steps.splice(old, new.iter().copied());
    }

    /// Puts whole subtrees in place of all the children of a step.
    pub(crate) fn set_children(&mut self, at: usize, new: &[Step]) {
        self.splice(Some(at), at + 1..self.range(at).end, new);
    }

    /// Puts any number of whole subtrees in place of one.
    pub(crate) fn replace(&mut self, at: usize, new: &[Step]) {
        self.splice(self.parent(at), self.range(at), new);
    }
}

struct Outline<'a> {
    tree: &'a Tree,
    language: &'a Language,
}

impl fmt::Display for Outline<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tree, language } = *self;
        let mut ends: Vec<usize> = Vec::new();
        for (at, step) in tree.steps.iter().enumerate() {
            let Some(expr) = step.expr(language) else { continue };
            ends.truncate(ends.partition_point(|&end| end > at));
            let text = || quote(&tree.bytes(at).collect::<Vec<_>>());
            let line = match expr {
                Expr::Rule(_) => language.describe(step.node),
                Expr::Text { .. } | Expr::Class(_) | Expr::Field(_) => text(),
                Expr::Tokens(_) => {
                    format!("{} {}", language.token_name(crate::model::TokenId(step.value as u32)), text())
                }
                _ => continue,
            };
            write!(f, "{:1$}", "", 2 * ends.len().min(DEEPEST_INDENT))?;
            if ends.len() > DEEPEST_INDENT {
                write!(f, "({}) ", ends.len())?;
            }
            writeln!(f, "{line}")?;
            ends.push(tree.range(at).end);
        }
        Ok(())
    }
}
