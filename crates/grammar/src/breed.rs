//! Variation of derivation trees, for a search that keeps the ones that do something new.

use crate::generate::walker::{Aim, Job};
use crate::model::{Expr, ExprId, TokenId};
use crate::mutate::edits::Editor;
use crate::tree::{BYTE, Step};
use crate::{Language, Parser, Tree};

/// No variation makes a tree larger than this.
const LARGEST_TREE: usize = 1 << 15;
/// The subtrees kept for each rule, and the most steps in one.
const MOST_DONORS: usize = 128;
const LARGEST_DONOR: usize = 256;
/// A longer text is not parsed, and a parse gives up after this much more work than its length allows for.
const LONGEST_TEXT: usize = 1 << 13;
const PARSE_PATIENCE: u32 = 1 << 16;
/// A rule with at most this many bytes of text can stand for a word.
const LONGEST_WORD: usize = 32;

/// Gives a word that means something to the program, if possible one of the same kind as the word shown.
pub type Words<'w> = dyn FnMut(&[u8]) -> Option<Vec<u8>> + 'w;

/// Makes, mutates and splices derivation trees. Most stay in the language, and computed fields stay right.
pub struct Breeder<'a> {
    language: &'a Language,
    editor: Editor<'a>,
    parser: Parser<'a>,
    /// For each rule, subtrees of trees that were adopted.
    donors: Vec<Vec<Vec<Step>>>,
}

impl<'a> Breeder<'a> {
    /// A breeder with no trees to splice from. A seed decides all that it does.
    pub fn new(language: &'a Language, seed: u64) -> Self {
        let (mut editor, mut parser) = (Editor::new(language, seed), Parser::new(language));
        editor.walker.speller.iter_mut().for_each(|speller| speller.cautious = true);
        parser.set_patience(PARSE_PATIENCE);
        Self { language, editor, parser, donors: vec![Vec::new(); language.grammar.rules.len()] }
    }

    /// A random tree whose names tend to come from `words` and to recur.
    pub fn fresh(&mut self, words: &mut Words) -> Option<Tree> {
        let aim = self.modest_aim(1000);
        let mut tree = self.editor.walker.tree(Job::new(self.language.root, aim), 4)?;
        self.tame(&mut tree, 0, words);
        Some(tree)
    }

    /// The tree of a sentence, unless that would take long.
    pub fn parse(&mut self, text: &[u8]) -> Option<Tree> {
        (text.len() <= LONGEST_TEXT).then(|| self.parser.parse_variant(text, 0).ok())?
    }

    /// Keeps some subtrees of a tree, to splice into others.
    pub fn adopt(&mut self, tree: &Tree) {
        for (at, step) in tree.steps.iter().enumerate().filter(|(_, step)| step.size as usize <= LARGEST_DONOR) {
            let Some(&Expr::Rule(rule)) = self.expr(step) else { continue };
            let (donors, inside) = (&mut self.donors[rule.index()], &tree.subtree(at)[1..]);
            if !donors.iter().any(|donor| donor == inside) {
                if donors.len() == MOST_DONORS {
                    donors.swap_remove(self.editor.walker.rng.usize(..MOST_DONORS));
                }
                donors.push(inside.to_vec());
            }
        }
    }

    /// Makes one random change, if one applies within a few draws.
    pub fn vary(&mut self, tree: &mut Tree, words: &mut Words) {
        (0..16).find_map(|_| match self.editor.walker.rng.u8(..32) {
            0..=6 => self.regenerate(tree, words),
            7..=13 => self.splice(tree),
            14..=18 => self.add_item(tree, words),
            19 => self.drop_item(tree),
            20 => self.multiply_item(tree),
            21 => self.nest(tree),
            22..=30 => self.reword(tree, words),
            _ => self.editor.edit_at_random(tree),
        });
    }

    /// Appends the text of a tree.
    pub fn render(&mut self, tree: &Tree, out: &mut Vec<u8>) {
        self.editor.walker.render(tree, out);
    }

    fn expr(&self, step: &Step) -> Option<&'a Expr> {
        step.expr(self.language)
    }

    /// A random step that passes a test.
    fn pick(&mut self, tree: &Tree, test: impl Fn(&Self, usize, &Expr) -> bool) -> Option<usize> {
        let count = tree.steps.len();
        let places: [usize; 17] = std::array::from_fn(|_| self.editor.walker.rng.usize(..count));
        let mut tried = places[1..].iter().copied().chain(places[0]..count).chain(0..places[0]);
        tried.find(|&at| self.expr(&tree.steps[at]).is_some_and(|expr| test(self, at, expr)))
    }

    /// An aim of up to so many steps, and mostly far fewer.
    fn modest_aim(&mut self, most: u64) -> Aim {
        Aim::Natural(4 + crate::language::draw::draw_number(0, most, true, &mut self.editor.walker.rng))
    }

    fn subtree(&mut self, id: ExprId) -> Option<Tree> {
        let aim = self.modest_aim(200);
        self.editor.subtree(id, aim)
    }

    fn regenerate(&mut self, tree: &mut Tree, words: &mut Words) -> Option<()> {
        let at = self.pick(tree, |_, _, expr| !matches!(expr, Expr::Text { .. } | Expr::End))?;
        let new = self.subtree(tree.steps[at].node).filter(|_| tree.steps.len() < LARGEST_TREE)?;
        tree.replace(at, &new.steps);
        self.tame(tree, at, words);
        Some(())
    }

    fn splice(&mut self, tree: &mut Tree) -> Option<()> {
        let at = self.pick(tree, |_, _, expr| matches!(expr, Expr::Rule(_)))?;
        self.splice_at(tree, at)
    }

    fn splice_at(&mut self, tree: &mut Tree, at: usize) -> Option<()> {
        let &Expr::Rule(rule) = self.expr(&tree.steps[at]).filter(|_| tree.steps.len() < LARGEST_TREE)? else {
            return None;
        };
        let donor = self.editor.walker.rng.choice(&self.donors[rule.index()])?;
        tree.set_children(at, donor);
        Some(())
    }

    /// A repetition with room for another item: its step, its item, and how many more it may have.
    fn pick_list(&mut self, tree: &Tree) -> Option<(usize, ExprId, usize)> {
        let room = |at: usize, expr: &Expr| match *expr {
            Expr::Repeat { item, max, .. } => {
                Some((at, item, max.map_or(usize::MAX, |max| (max as usize).saturating_sub(tree.children(at).count()))))
            }
            _ => None,
        };
        let at = self.pick(tree, |_, at, expr| room(at, expr).is_some_and(|list| list.2 > 0))?;
        room(at, self.expr(&tree.steps[at])?).filter(|_| tree.steps.len() < LARGEST_TREE)
    }

    fn add_item(&mut self, tree: &mut Tree, words: &mut Words) -> Option<()> {
        let (list, item, _) = self.pick_list(tree)?;
        let places: Vec<usize> = tree.children(list).chain([tree.range(list).end]).collect();
        let (at, new) = (self.editor.walker.rng.choice(places)?, self.subtree(item)?);
        tree.splice(Some(list), at..at, &new.steps);
        self.tame(tree, at, words);
        let inner = tree.range(at).find(|&inner| matches!(self.expr(&tree.steps[inner]), Some(Expr::Rule(_))));
        if let Some(inner) = inner.filter(|_| self.editor.walker.rng.bool()) {
            self.splice_at(tree, inner);
        }
        Some(())
    }

    fn drop_item(&mut self, tree: &mut Tree) -> Option<()> {
        let spare = |at, expr: &Expr| matches!(expr, Expr::Repeat { min, .. } if tree.children(at).nth(*min as usize).is_some());
        let list = self.pick(tree, |_, at, expr| spare(at, expr))?;
        let item = self.editor.walker.rng.choice(tree.children(list).collect::<Vec<_>>())?;
        tree.splice(Some(list), tree.range(item), &[]);
        Some(())
    }

    fn multiply_item(&mut self, tree: &mut Tree) -> Option<()> {
        let (list, _, room) = self.pick_list(tree)?;
        let item = self.editor.walker.rng.choice(tree.children(list).collect::<Vec<_>>())?;
        let copies = tree.subtree(item).repeat(self.times(tree, tree.range(item).len()).min(room));
        tree.splice(Some(list), item..item, &copies);
        Some(())
    }

    /// Repeats what lies between a rule's node and another of that rule inside it.
    fn nest(&mut self, tree: &mut Tree) -> Option<()> {
        let is_recursive = |this: &Self, at: usize, expr: &Expr| {
            matches!(expr, Expr::Rule(_)) && this.language.recursive[tree.steps[at].node.index()]
        };
        let inner = self.pick(tree, is_recursive)?;
        let same = |&at: &usize| {
            tree.range(at).contains(&inner) && self.expr(&tree.steps[at]) == self.expr(&tree.steps[inner])
        };
        let outer = (0..inner).rfind(same)?;
        let (before, after) = (outer + 1..inner + 1, tree.range(inner).end..tree.range(outer).end);
        let layer = before.len() + after.len();
        let times = self.times(tree, layer);
        let mut steps = Vec::new();
        for below in (0..=times).rev() {
            let grown = |at: usize| if tree.range(at).contains(&inner) { (below * layer) as u32 } else { 0 };
            steps.extend(before.clone().map(|at| Step { size: tree.steps[at].size + grown(at), ..tree.steps[at] }));
        }
        steps.extend(&tree.subtree(inner)[1..]);
        steps.extend(tree.steps[after].repeat(times + 1));
        tree.set_children(outer, &steps);
        Some(())
    }

    /// How often to add so many steps: mostly a few times, and now and then enough to reach a program's limits.
    fn times(&mut self, tree: &Tree, steps: usize) -> usize {
        let rng = &mut self.editor.walker.rng;
        let most = if rng.u8(..8) == 0 { 300 } else { 4 };
        rng.usize(1..=most).min(LARGEST_TREE.saturating_sub(tree.steps.len()) / steps)
    }

    /// Whether a step is a name, a number or a string: a token or a short rule with many spellings.
    fn is_word(&self, tree: &Tree, at: usize, expr: &Expr) -> bool {
        let (language, id) = (self.language, tree.steps[at].node);
        match expr {
            Expr::Tokens(_) => language
                .lexicon
                .bodies(TokenId(tree.steps[at].value as u32))
                .iter()
                .any(|&body| language.growth.rank(body) > 0),
            Expr::Rule(rule)
                if language.grammar.lexer.is_none() && !language.scopes.involves(language.grammar.rule(*rule).body) =>
            {
                (1..=2).contains(&language.growth.rank(id)) && tree.bytes(at).nth(LONGEST_WORD).is_none()
            }
            _ => false,
        }
    }

    /// Whether two words are of one token type or rule.
    fn is_kin(&self, a: &Step, b: &Step) -> bool {
        a.value == b.value && self.expr(a) == self.expr(b)
    }

    /// Gives most words in a new subtree the text of another word in the tree, or one from `words`.
    fn tame(&mut self, tree: &mut Tree, root: usize, words: &mut Words) {
        let mut at = root;
        while at < tree.range(root).end {
            let is_word = self.expr(&tree.steps[at]).is_some_and(|expr| self.is_word(tree, at, expr));
            if is_word
                && self.editor.walker.rng.u8(..8) > 0
                && let Some(inside) = self.other_word(tree, at, words)
            {
                tree.set_children(at, &inside);
            }
            at += if is_word { tree.range(at).len() } else { 1 };
        }
    }

    /// Changes a word, and often all that are spelled like it.
    fn reword(&mut self, tree: &mut Tree, words: &mut Words) -> Option<()> {
        let at = self.pick(tree, |this, at, expr| this.is_word(tree, at, expr))?;
        let (old, inside) = (tree.subtree(at).to_vec(), self.other_word(tree, at, words)?);
        let is_same = |&other: &usize| self.is_kin(&tree.steps[other], &old[0]) && tree.subtree(other)[1..] == old[1..];
        let mut places: Vec<usize> = (0..tree.steps.len()).filter(is_same).take(LONGEST_WORD).collect();
        if self.editor.walker.rng.bool() {
            places = vec![at];
        }
        places.into_iter().rev().for_each(|at| tree.set_children(at, &inside));
        Some(())
    }

    /// New children for a word.
    fn other_word(&mut self, tree: &Tree, at: usize, words: &mut Words) -> Option<Vec<Step>> {
        let step = tree.steps[at];
        if self.editor.walker.rng.bool()
            && let Some(kin) = self.pick(tree, |this, other, _| other != at && this.is_kin(&tree.steps[other], &step))
        {
            return Some(tree.subtree(kin)[1..].to_vec());
        }
        let old: Vec<u8> = tree.bytes(at).collect();
        // Quotes and the like stay around the new word.
        let is_mark = |byte: &&u8| byte.is_ascii_punctuation() && **byte != b'_';
        let start = old.iter().take(old.len() / 2).take_while(is_mark).count();
        let end = old.len() - old.iter().rev().take(start).take_while(is_mark).count();
        let word = words(&old[start..end])?;
        let spellings =
            [[&old[..start], &word, &old[end..]].concat(), [&old[..end], &word, &old[end..]].concat(), word];
        let first = usize::from(self.editor.walker.rng.u8(..8) == 0);
        spellings[first..].iter().find_map(|text| self.spell(step, text))
    }

    /// The children that make a word this text, if it can be.
    fn spell(&mut self, word: Step, text: &[u8]) -> Option<Vec<Step>> {
        match &mut self.editor.walker.speller {
            Some(speller) => {
                let is_right = speller.is_spelling(TokenId(word.value as u32), text);
                is_right.then(|| text.iter().map(|&byte| Step::leaf(BYTE, byte.into())).collect())
            }
            None => self.parser.parse_part(self.language.inside(word.node).next()?, text).map(|tree| tree.steps),
        }
    }
}
