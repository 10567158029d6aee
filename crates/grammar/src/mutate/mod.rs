//! Mutants of a grammar's rules: sentences in whose derivation one rule is applied wrongly, once.

pub(crate) mod edits;

use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::generate::plan::{Plan, Routes};
use crate::generate::walker::Job;
use crate::model::{Expr, ExprId, Span, TokenId};
use crate::tree::Step;
use crate::{Error, Generator, Language, Parser, Tree};
use edits::{Edit, Editor};

/// About how many replacements are made in all. Each symbol gets at least one.
const REPLACEMENTS: usize = 2000;
/// How many routes are tried for a sentence that contains an expression.
const HOST_TRIES: usize = 12;
/// A sentence of more steps is shared by the places that it holds, so that memory does not grow with each.
const LARGE_HOST: usize = 256;

/// A way to apply a rule wrongly. It displays as its name in kebab case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Operator {
    /// Another terminal stands for one.
    ReplaceTerminal,
    /// A terminal is left out.
    DeleteTerminal,
    /// A terminal comes twice.
    DuplicateTerminal,
    /// Another rule's text stands for one rule's.
    ReplaceNonterminal,
    /// A rule's text is left out.
    DeleteNonterminal,
    /// A rule's text comes twice.
    DuplicateNonterminal,
    /// A repetition has one item fewer than its least.
    TooFew,
    /// A repetition or an option has one item more than its most.
    TooMany,
    /// A character or a number is just below a range.
    BelowRange,
    /// A character or a number is just above a range.
    AboveRange,
    /// A length, count, checksum or copy is off by one.
    BreakField,
}

impl fmt::Display for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::ReplaceTerminal => "replace-terminal",
            Self::DeleteTerminal => "delete-terminal",
            Self::DuplicateTerminal => "duplicate-terminal",
            Self::ReplaceNonterminal => "replace-nonterminal",
            Self::DeleteNonterminal => "delete-nonterminal",
            Self::DuplicateNonterminal => "duplicate-nonterminal",
            Self::TooFew => "too-few",
            Self::TooMany => "too-many",
            Self::BelowRange => "below-range",
            Self::AboveRange => "above-range",
            Self::BreakField => "break-field",
        })
    }
}

/// A text with one mutation. Computed fields are right around it, unless it is one of them that is broken.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mutant {
    /// The text.
    pub text: Vec<u8>,
    /// Whether it is in the language all the same.
    pub valid: bool,
    /// The rule that was mutated.
    pub rule: String,
    /// The place in that rule.
    pub span: Span,
    /// The kind of mutation.
    pub operator: Operator,
    /// The mutation in words.
    pub change: String,
    host: Arc<Tree>,
    edit: Edit,
}

impl Mutant {
    /// The derivation, with the mutation in it.
    pub(crate) fn tree(&self) -> Tree {
        edited(&self.host, &self.edit)
    }
}

fn edited(host: &Tree, edit: &Edit) -> Tree {
    let mut tree = host.clone();
    edit.apply(&mut tree);
    tree
}

/// Applies every operator at every place in the grammar, each in a short sentence of its own. No two mutants have
/// the same text. A seed decides them.
pub fn mutants(language: &Language, seed: u64) -> Result<Vec<Mutant>, Error> {
    Generator::new(language, seed).sentence(&mut Vec::new())?;
    let routes = Routes::new(language, language.root);
    let (seen, mutated, mutants, host, host_text) = Default::default();
    let mut survey = Survey {
        language,
        editor: Editor::new(language, seed),
        parser: Parser::new(language),
        seen,
        mutated,
        mutants,
        host,
        host_text,
    };
    let symbols = routes.reached.iter().filter(|&&id| language.expr(id).is_symbol()).count();
    for &id in
        routes.reached.iter().skip(1).filter(|&&id| language.expr(id).is_symbol() || has_range(language.expr(id)))
    {
        let Some(at) = survey.move_to(&routes, id) else { continue };
        let host = survey.host.clone();
        let mut edits = survey.editor.boundary_edits(&host, at);
        edits.extend(survey.editor.symbol_edits(&host, at, (REPLACEMENTS / symbols).max(1)));
        edits.into_iter().for_each(|edit| survey.add(id, edit));
        if matches!(language.expr(id), Expr::Tokens(_)) {
            survey.mutate_token(&host, at);
        }
    }
    Ok(survey.mutants)
}

fn has_range(expr: &Expr) -> bool {
    matches!(expr, Expr::Class(_) | Expr::Repeat { min: 1.., .. } | Expr::Repeat { max: Some(_), .. })
}

struct Survey<'a> {
    language: &'a Language,
    editor: Editor<'a>,
    parser: Parser<'a>,
    seen: FxHashSet<Vec<u8>>,
    /// The parts of lexer rules that have been mutated.
    mutated: FxHashSet<ExprId>,
    mutants: Vec<Mutant>,
    /// The derivation that is being mutated, and its text.
    host: Arc<Tree>,
    host_text: Vec<u8>,
}

impl Survey<'_> {
    /// A short derivation that contains an expression, with some text if it can have any, and the step where.
    fn host(&mut self, routes: &Routes, id: ExprId) -> Option<(Tree, usize)> {
        let mut tree = (0..HOST_TRIES).find_map(|attempt| {
            let route = routes.to(id, (attempt > 0).then_some(&mut self.editor.walker.rng));
            self.editor.walker.follow(&Plan::along(self.language, routes.reached[0], &route).0, 1)
        })?;
        let at = tree.steps.iter().position(|step| step.node == id)?;
        if matches!(self.language.expr(id), Expr::Rule(_))
            && tree.bytes(at).next().is_none()
            && let Some(visible) = self.editor.visible(id)
        {
            tree.replace(at, &visible.steps);
        }
        Some((tree, at))
    }

    /// Moves to a host for an expression, and gives the step where that is.
    fn move_to(&mut self, routes: &Routes, id: ExprId) -> Option<usize> {
        let (tree, at) = self.host(routes, id)?;
        let is_there = |step: &Step| step.node == id && step.size >= tree.steps[at].size;
        if (LARGE_HOST..=tree.steps.len()).contains(&self.host.steps.len())
            && let Some(shared) = self.host.steps.iter().position(is_there)
        {
            return Some(shared);
        }
        self.host_text.clear();
        self.editor.walker.render(&tree, &mut self.host_text);
        self.host = Arc::new(tree);
        Some(at)
    }

    /// Steps outside the ranges in the lexer rules that spell the token at a step.
    fn mutate_token(&mut self, host: &Tree, token: usize) {
        let language = self.language;
        for &body in language.lexicon.bodies(TokenId(host.steps[token].value as u32)) {
            if self.mutated.contains(&body) || !language.shortest.has(body) {
                continue;
            }
            let routes = Routes::new(language, body);
            for &id in &routes.reached {
                let wanted = self.mutated.insert(id) && has_range(language.expr(id));
                let Some((word, at)) = wanted.then(|| self.host(&routes, id)).flatten() else { continue };
                for edit in self.editor.boundary_edits(&word, at) {
                    self.add(id, edit.of_token(&word, host, token));
                }
            }
        }
    }

    fn add(&mut self, id: ExprId, mut edit: Edit) {
        let mut text = Vec::with_capacity(self.host_text.len());
        self.editor.walker.render(&edited(&self.host, &edit), &mut text);
        text.shrink_to_fit();
        if text == self.host_text || !self.seen.insert(text.clone()) {
            return;
        }
        let valid = match self.parser.recognise(&text) {
            Err(rejection) if rejection.undecided => return,
            verdict => verdict.is_ok(),
        };
        let (rule, span) = (self.language.rule_name(id).to_owned(), self.language.grammar.nodes[id.index()].span);
        let (operator, change) = (edit.operator, std::mem::take(&mut edit.change));
        self.mutants.push(Mutant { text, valid, rule, span, operator, change, host: self.host.clone(), edit });
    }
}

/// Makes random mutants of random sentences, and does not sort them into valid and invalid.
pub struct Mutator<'a> {
    editor: Editor<'a>,
}

impl<'a> Mutator<'a> {
    /// A mutator at the start of the series that `seed` stands for.
    pub fn new(language: &'a Language, seed: u64) -> Self {
        Self { editor: Editor::new(language, seed) }
    }

    /// Appends the next mutant to `out`.
    pub fn mutant(&mut self, out: &mut Vec<u8>) -> Result<(), Error> {
        let walker = &mut self.editor.walker;
        let root = walker.language.root;
        walker.insist(Job::new(root, walker.natural(root)))?;
        let mut tree = std::mem::take(&mut walker.tree);
        self.editor.edit_at_random(&mut tree);
        self.editor.walker.render(&tree, out);
        Ok(())
    }
}
