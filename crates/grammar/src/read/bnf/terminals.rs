//! W3C's `@terminals`: the rules after it spell tokens, and white space (or `@pass`) may separate those.

use rustc_hash::FxHashMap;

use super::pieces::PASS;
use crate::diagnostic::{Diagnostic, Severity};
use crate::model::{CharSet, Expr, ExprId, Lexer, Mode, Outcome, Role, RuleId, TokenId, TokenRule, TokenType};
use crate::read::builder::Builder;

/// Gives a grammar with `@terminals` its lexer. One that cannot be split into tokens is read character by character.
pub(in crate::read) fn add_lexer(builder: &mut Builder, start: RuleId) {
    let grammar = &builder.grammar;
    let Some(first) = grammar.rules.iter().find(|rule| rule.role == Role::Lexical) else { return };
    let (span, pass) = (first.span, builder.find(PASS));
    let nodes_of =
        |role| grammar.rules.iter().filter(move |rule| rule.role == role).flat_map(|rule| grammar.walk(rule.body));
    let leaves: Vec<ExprId> = nodes_of(Role::Syntax).collect();
    let needs_characters = leaves
        .iter()
        .any(|&id| matches!(grammar.expr(id), Expr::Class(_) | Expr::Except { .. } | Expr::Field(_)))
        || nodes_of(Role::Lexical).any(|id| match grammar.expr(id) {
            Expr::Rule(rule) => grammar.rule(*rule).role == Role::Syntax,
            expr => matches!(expr, Expr::Except { .. } | Expr::Field(_)),
        })
        || grammar.left_recursive(grammar.rule_ids().filter(|&id| grammar.rule(id).role == Role::Lexical)).is_some();
    if needs_characters || grammar.rule(start).role == Role::Lexical {
        if needs_characters {
            let message = "no white space is allowed between terminals, as these rules do not split into tokens";
            builder.notes.push(Diagnostic::new(Severity::Note, message));
        }
        builder.grammar.rules.iter_mut().for_each(|rule| rule.role = Role::Syntax);
        return;
    }

    let mut lexer = Lexer::default();
    let mut rules = Vec::new();
    let mut types: FxHashMap<String, TokenId> = FxHashMap::default();
    for id in leaves {
        let (expr, span) = (builder.grammar.expr(id).clone(), builder.span(id));
        let name = match &expr {
            Expr::Text { chars, .. } => {
                format!("'{}'", chars.iter().filter_map(|&c| char::from_u32(c)).collect::<String>())
            }
            Expr::Rule(rule) if builder.grammar.rule(*rule).role == Role::Lexical => {
                builder.grammar.rule(*rule).name.clone()
            }
            _ => continue,
        };
        let token = *types.entry(name).or_insert_with_key(|name| {
            let token = TokenId(lexer.tokens.len() as u32);
            lexer.tokens.push(TokenType { name: name.clone() });
            let (is_named, rule) = match expr {
                Expr::Rule(rule) => (true, rule),
                text => {
                    let body = builder.push(text, span);
                    (false, builder.imply(name.clone(), body, Role::Lexical))
                }
            };
            rules.push((is_named, TokenRule { rule, outcome: Outcome::Token(token), changes: Vec::new() }));
            token
        });
        builder.grammar.nodes[id.index()].expr = Expr::Tokens(vec![token]);
    }
    // Keywords come before the names that they look like.
    rules.sort_by_key(|(is_named, token)| (*is_named, builder.grammar.rule(token.rule).span));
    let pass = pass.unwrap_or_else(|| {
        let space = builder.push(Expr::Class(CharSet::new([(9, 10), (13, 13), (32, 32)])), span);
        builder.imply(PASS.into(), space, Role::Lexical)
    });
    let hidden = TokenRule { rule: pass, outcome: Outcome::Hidden, changes: Vec::new() };
    let rules = rules.into_iter().map(|(_, rule)| rule).chain([hidden]).collect();
    lexer.modes.push(Mode { rules });
    builder.grammar.lexer = Some(lexer);
}
