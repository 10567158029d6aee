//! ANTLR 4: joins a grammar's files, numbers its tokens and modes, and defines its rules.

mod file;
mod sets;

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

pub(super) use file::has_header;

use super::builder::Builder;
use super::class::any_character;
use super::cursor::Cursor;
use super::fault::{Result, fault};
use super::token::{Bracket, Definition, Prefix, Token};
use crate::diagnostic::{Diagnostic, MOST_SUGGESTIONS, Severity, did_you_mean};
use crate::model::{
    CharSet, Expr, Grammar, Lexer, Mode, ModeChange, ModeId, Origin, Outcome, Role, Span, TokenId, TokenRule, TokenType,
};
use file::{Element, File, Kind, Name, Rule, is_token_name};

const DEFAULT_MODE: &str = "DEFAULT_MODE";
const MOST_NAMED: usize = 12;
/// The most lexer rules that the tokens and wildcards of all parser rules may stand for together.
const MOST_SPELLINGS: usize = 1 << 22;

pub(super) fn read(builder: &mut Builder, cursor: Cursor) -> Result<()> {
    let root = file::parse(cursor)?;
    if root.kind == Kind::Lexer {
        return fault(
            root.name.1,
            "this is a lexer grammar: give the parser's file, which names this one as its tokenVocab",
        );
    }
    let combined = root.kind == Kind::Combined;
    let vocabulary = root.vocabulary.clone().or_else(|| {
        let (name, span) = &root.name;
        (!combined).then(|| (format!("{}Lexer", name.trim_end_matches("Parser")), *span))
    });
    let (mut rules, mut declared) = (Vec::new(), Vec::new());
    gather(builder, root, &mut rules, &mut declared)?;
    if let Some(lexer) = vocabulary.filter(|_| !combined).map(|name| open(builder, &name)).transpose()?.flatten() {
        gather(builder, lexer, &mut rules, &mut declared)?;
    }
    warn_of_code(builder, &rules);

    let mut vocabulary = Vocabulary::new(&rules, &declared);
    vocabulary.resolve(builder, &rules, combined)?;
    check_spellings(&rules, vocabulary.lexer.tokens.len())?;
    let all = Expr::Tokens((0..vocabulary.lexer.tokens.len() as u32).map(TokenId).collect());
    let mut fixities = BTreeMap::new();
    for (rule, origin) in rules {
        let mut body = Vec::new();
        for (element, span) in &rule.body {
            let tokens = match element {
                Element::Operator(token) => vec![token.clone()],
                Element::Name(name) if name == "EOF" => vec![Token::Leaf(Expr::End)],
                _ if rule.is_lexical() => lexical(element, rule.any_case == Some(true), *span)?,
                _ => vec![vocabulary.syntactic(element, &all)],
            };
            body.extend(tokens.into_iter().map(|token| (token, *span)));
        }
        let role = if rule.is_lexical() { Role::Lexical } else { Role::Syntax };
        let definition = Definition { body, ..Definition::new(&rule.name.0, rule.name.1) };
        let Some(id) = builder.define(definition, role, origin)? else { continue };
        if !rule.is_lexical() {
            let own = rule.fixities();
            if own.iter().any(|fixity| fixity.is_left_recursive()) {
                fixities.entry(id).or_insert(own);
            }
        } else if !rule.fragment {
            let (outcome, changes) = vocabulary.commands(&rule)?;
            let mode = vocabulary.modes[rule.mode.as_deref().unwrap_or(DEFAULT_MODE)];
            vocabulary.lexer.modes[mode.index()].rules.push(TokenRule { rule: id, outcome, changes });
        }
    }
    builder.grammar.lexer = Some(vocabulary.lexer);
    builder.grammar.fixities = Some(fixities);
    Ok(())
}

/// Refuses, as ANTLR does, what its lexer and its `~` cannot do. Differences of sets have been worked out by now.
pub(super) fn check(grammar: &Grammar) -> Result<()> {
    if let Some(node) = grammar.nodes.iter().find(|node| matches!(node.expr, Expr::Except { .. })) {
        return fault(node.span, "`~` takes only single characters, sets or tokens");
    }
    let lexical = grammar.rule_ids().filter(|&id| grammar.rule(id).role == Role::Lexical);
    match grammar.left_recursive(lexical).map(|id| grammar.rule(id)) {
        Some(rule) => {
            fault(rule.span, format!("the lexer rule `{}` is left-recursive; write it with `*` or `+`", rule.name))
        }
        None => Ok(()),
    }
}

fn open(builder: &mut Builder, (name, span): &Name) -> Result<Option<File>> {
    let path = builder.beside(*span, &format!("{name}.g4"));
    builder.open(&path, *span)?.map(|(source, text)| file::parse(Cursor::new(&text, source))).transpose()
}

/// Collects the rules of a file and, depth first, of its imports. The first file to define a name wins.
fn gather(builder: &mut Builder, root: File, rules: &mut Vec<(Rule, Origin)>, declared: &mut Vec<Name>) -> Result<()> {
    let any_case = root.any_case;
    let mut known: FxHashSet<String> = FxHashSet::default();
    let mut imports = Vec::new();
    let mut next = Some((root, Origin::Written));
    while let Some((file, origin)) = next.take() {
        let before = rules.len();
        let kept = file.rules.into_iter().filter(|rule| !known.contains(&rule.name.0));
        rules.extend(kept.map(|rule| (Rule { any_case: rule.any_case.or(any_case), ..rule }, origin)));
        known.extend(rules[before..].iter().map(|(rule, _)| rule.name.0.clone()));
        declared.extend(file.tokens);
        imports.extend(file.imports.into_iter().rev());
        while next.is_none()
            && let Some(name) = imports.pop()
        {
            next = open(builder, &name)?.map(|file| (file, Origin::Imported));
        }
    }
    Ok(())
}

/// Each `.` or `~` of a parser rule lists every token, and a token lists each rule that has its `type`.
fn check_spellings(rules: &[(Rule, Origin)], tokens: usize) -> Result<()> {
    let mut retyped = FxHashMap::<&str, usize>::default();
    for ((command, _), argument) in rules.iter().flat_map(|(rule, _)| &rule.commands) {
        if let Some((name, _)) = argument.as_ref().filter(|_| command.eq_ignore_ascii_case("type")) {
            *retyped.entry(name).or_default() += 1;
        }
    }
    let (widest, mut total) = (retyped.values().copied().max().unwrap_or(0), 0);
    for (element, span) in rules.iter().filter(|(rule, _)| !rule.is_lexical()).flat_map(|(rule, _)| &rule.body) {
        total += match element {
            Element::Any | Element::Not => tokens,
            Element::Name(name) => retyped.get(name.as_str()).copied().unwrap_or(0),
            Element::Literal(_) => widest,
            Element::Set(_) | Element::Operator(_) => 0,
        };
        if total > MOST_SPELLINGS {
            let limit = format!("more than the limit of {MOST_SPELLINGS} lexer rules");
            return fault(
                *span,
                format!("the tokens and wildcards up to here stand for {limit}; give repeated ones a rule"),
            );
        }
    }
    Ok(())
}

fn warn_of_code(builder: &mut Builder, rules: &[(Rule, Origin)]) {
    let with_code: Vec<_> = rules.iter().filter_map(|(rule, _)| Some((rule.name.0.as_str(), rule.code?))).collect();
    let Some(&(_, first)) = with_code.first() else { return };
    let names: Vec<_> = with_code.iter().take(MOST_NAMED).map(|(name, _)| *name).collect();
    let others = with_code.len() - names.len();
    let others = if others > 0 { format!(" and {others} more rules") } else { String::new() };
    let message = format!("ignoring the actions and predicates in {}{others}", names.join(", "));
    let help = "the real parser may differ wherever they decide what matches";
    builder.note(Diagnostic::new(Severity::Warning, message).help(help), first);
}

fn lexical(element: &Element, any_case: bool, span: Span) -> Result<Vec<Token>> {
    let class = |set| Token::Leaf(Expr::Class(set));
    Ok(match element {
        Element::Literal(chars) => literal(chars, any_case),
        Element::Set(set) => vec![class(set.chars(any_case))],
        Element::Name(name) if is_token_name(name) => vec![Token::Name(name.clone())],
        Element::Name(name) => return fault(span, format!("a lexer rule cannot use the parser rule `{name}`")),
        Element::Not => vec![Token::Before(Prefix::Not(Expr::Class(any_character())))],
        Element::Any => vec![class(any_character())],
        Element::Operator(token) => vec![token.clone()],
    })
}

/// A terminal's own `any_case` covers only ASCII, so other letters become classes.
fn literal(chars: &[u32], any_case: bool) -> Vec<Token> {
    if !any_case || chars.iter().all(|&c| c < 0x80) {
        return vec![Token::text(chars.to_vec(), any_case)];
    }
    let classes = chars.iter().map(|&c| Token::Leaf(Expr::Class(CharSet::new(sets::both_cases((c, c))))));
    [Token::Open(Bracket::Group)].into_iter().chain(classes).chain([Token::Close(Bracket::Group)]).collect()
}

/// The lexer so far, with its tokens and modes by name.
#[derive(Default)]
struct Vocabulary {
    lexer: Lexer,
    names: FxHashMap<String, TokenId>,
    literals: FxHashMap<Vec<u32>, TokenId>,
    modes: FxHashMap<String, ModeId>,
}

impl Vocabulary {
    fn new(rules: &[(Rule, Origin)], declared: &[Name]) -> Self {
        let mut vocabulary = Vocabulary::default();
        for name in [DEFAULT_MODE].into_iter().chain(rules.iter().filter_map(|(rule, _)| rule.mode.as_deref())) {
            vocabulary.modes.entry(name.to_owned()).or_insert_with(|| {
                vocabulary.lexer.modes.push(Mode { rules: Vec::new() });
                ModeId(vocabulary.lexer.modes.len() as u32 - 1)
            });
        }
        for (rule, _) in rules.iter().filter(|(rule, _)| rule.is_lexical() && !rule.fragment) {
            let token = vocabulary.token(&rule.name.0);
            if let [(Element::Literal(chars), _)] = &rule.body[..] {
                vocabulary.literals.entry(chars.clone()).or_insert(token);
            }
        }
        for (name, _) in declared {
            vocabulary.token(name);
        }
        vocabulary
    }

    fn token(&mut self, name: &str) -> TokenId {
        *self.names.entry(name.to_owned()).or_insert_with(|| {
            self.lexer.tokens.push(TokenType { name: name.to_owned() });
            TokenId(self.lexer.tokens.len() as u32 - 1)
        })
    }

    /// Gives a type to every token that parser rules use. A new literal gets a lexer rule, ahead of all others.
    fn resolve(&mut self, builder: &mut Builder, rules: &[(Rule, Origin)], combined: bool) -> Result<()> {
        let fragments =
            FxHashSet::from_iter(rules.iter().filter(|(rule, _)| rule.fragment).map(|(rule, _)| &rule.name.0));
        let mut undefined = 0;
        for (rule, _) in rules.iter().filter(|(rule, _)| !rule.is_lexical()) {
            for (element, span) in &rule.body {
                let written = builder.grammar.text(*span).to_owned();
                match element {
                    Element::Literal(chars) if !self.literals.contains_key(chars) => {
                        if !combined {
                            return fault(
                                *span,
                                format!("no lexer rule is exactly {written}, and a parser grammar cannot add one"),
                            );
                        }
                        let token = self.token(&written);
                        self.literals.insert(chars.clone(), token);
                        let body = literal(chars, rule.any_case == Some(true)).into_iter().map(|token| (token, *span));
                        let body = builder.assemble(body.collect(), *span)?[0].expr;
                        let rule = builder.imply(written, body, Role::Lexical);
                        self.lexer.modes[0].rules.push(TokenRule {
                            rule,
                            outcome: Outcome::Token(token),
                            changes: Vec::new(),
                        });
                    }
                    Element::Name(name) if is_token_name(name) && name != "EOF" && !self.names.contains_key(name) => {
                        undefined += 1;
                        let help = if fragments.contains(name) {
                            Some("it is a fragment, which only lexer rules can use".to_owned())
                        } else {
                            let names = self.lexer.tokens.iter().map(|token| token.name.as_str());
                            (undefined <= MOST_SUGGESTIONS).then(|| did_you_mean(name, names)).flatten()
                        };
                        let note = Diagnostic::error(format!("undefined token `{name}`: no text matches it"));
                        builder.note(note.help(help.unwrap_or_else(|| "give it a lexer rule".into())), *span);
                        self.token(name);
                    }
                    Element::Set(_) => return fault(*span, "only a lexer rule can hold a range of characters"),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    fn syntactic(&self, element: &Element, all: &Expr) -> Token {
        match element {
            Element::Literal(chars) => Token::Leaf(Expr::Tokens(vec![self.literals[chars]])),
            Element::Name(name) if is_token_name(name) => Token::Leaf(Expr::Tokens(vec![self.names[name]])),
            Element::Name(name) => Token::Name(name.clone()),
            Element::Not => Token::Before(Prefix::Not(all.clone())),
            Element::Any | Element::Set(_) | Element::Operator(_) => Token::Leaf(all.clone()),
        }
    }

    fn commands(&self, rule: &Rule) -> Result<(Outcome, Vec<ModeChange>)> {
        let (mut outcome, mut hidden, mut changes) = (Outcome::Token(self.names[&rule.name.0]), false, Vec::new());
        let mode = |(name, span): &Name| match self.modes.get(name) {
            Some(mode) => Ok(*mode),
            None if name == "0" => Ok(ModeId(0)),
            None => fault(*span, format!("undefined mode `{name}`")),
        };
        for ((command, span), argument) in &rule.commands {
            match (command.to_ascii_lowercase().as_str(), argument) {
                ("skip", None) => outcome = Outcome::Hidden,
                ("more", None) => outcome = Outcome::More,
                ("popmode", None) => changes.push(ModeChange::Pop),
                ("pushmode", Some(name)) => changes.push(ModeChange::Push(mode(name)?)),
                ("mode", Some(name)) => changes.push(ModeChange::Set(mode(name)?)),
                ("channel", Some((name, _))) => hidden = name != "0" && name != "DEFAULT_TOKEN_CHANNEL",
                ("type", Some((name, span))) => match self.names.get(name) {
                    Some(token) => outcome = Outcome::Token(*token),
                    None => return fault(*span, format!("undefined token `{name}`")),
                },
                _ => return fault(*span, format!("`{command}` is not a lexer command, or has the wrong arguments")),
            }
        }
        Ok((if hidden && outcome != Outcome::More { Outcome::Hidden } else { outcome }, changes))
    }
}
