//! Mutants of a grammar's rules: sentences in whose derivation one rule is applied wrongly, once.

pub(crate) mod edits;

use std::fmt;

use rustc_hash::FxHashSet;

use crate::generate::plan::{Plan, Routes};
use crate::generate::walker::Job;
use crate::model::{Expr, ExprId, Span, TokenId};
use crate::tree::{BYTE, Step};
use crate::{Error, Generator, Language, Parser, Tree};
use edits::{Edit, Editor, is_symbol};

/// About how many replacements are made in all. Each symbol gets at least one.
const REPLACEMENTS: usize = 2000;
/// How many routes are tried for a sentence that contains an expression.
const HOST_TRIES: usize = 12;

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
    pub(crate) tree: Tree,
}

/// Applies every operator at every place in the grammar, each in a short sentence of its own. No two mutants have
/// the same text. A seed decides them.
pub fn mutants(language: &Language, seed: u64) -> Result<Vec<Mutant>, Error> {
    Generator::new(language, seed).sentence(&mut Vec::new())?;
    let routes = Routes::new(language, language.root);
    let (seen, mutated, mutants) = Default::default();
    let mut survey =
        Survey { language, editor: Editor::new(language, seed), parser: Parser::new(language), seen, mutated, mutants };
    let symbols = routes.reached.iter().filter(|&&id| is_symbol(language.expr(id))).count();
    for &id in routes.reached.iter().skip(1).filter(|&&id| is_symbol(language.expr(id)) || has_range(language.expr(id)))
    {
        let Some((host, at)) = survey.host(&routes, id) else { continue };
        let mut edits = survey.editor.boundary_edits(&host, at);
        edits.extend(survey.editor.symbol_edits(&host, at, (REPLACEMENTS / symbols).max(1)));
        for edit in edits {
            let mut tree = host.clone();
            edit.apply(&mut tree);
            survey.add(id, edit, &host, tree);
        }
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
                    let (mut word, mut tree) = (word.clone(), host.clone());
                    edit.apply(&mut word);
                    let bytes: Vec<Step> = word.steps.into_iter().filter(|step| step.node == BYTE).collect();
                    tree.splice(Some(token), token + 1..host.range(token).end, &bytes);
                    self.add(id, edit, host, tree);
                }
            }
        }
    }

    fn add(&mut self, id: ExprId, edit: Edit, host: &Tree, tree: Tree) {
        let (mut before, mut text) = (Vec::new(), Vec::new());
        self.editor.walker.render(host, &mut before);
        self.editor.walker.render(&tree, &mut text);
        if text == before || !self.seen.insert(text.clone()) {
            return;
        }
        let valid = match self.parser.recognise(&text) {
            Err(rejection) if rejection.undecided => return,
            verdict => verdict.is_ok(),
        };
        let (rule, span) = (self.language.rule_name(id).to_owned(), self.language.grammar.nodes[id.index()].span);
        self.mutants.push(Mutant { text, valid, rule, span, operator: edit.operator, change: edit.change, tree });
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
