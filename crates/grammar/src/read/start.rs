//! Finds the start rule.

use super::builder::Builder;
use super::cursor::tidy_name;
use crate::diagnostic::{Diagnostic, Severity, did_you_mean};
use crate::model::{Expr, Origin, Role, RuleId};

/// How many unused rules are weighed against the first rule.
const MOST_CANDIDATES: usize = 64;

/// The rule that the user named, with or without its angle brackets.
pub(super) fn named(builder: &Builder, name: Option<&str>) -> Result<Option<RuleId>, Diagnostic> {
    let Some(name) = name else { return Ok(None) };
    let grammar = &builder.grammar;
    let name = tidy_name(name.strip_prefix('<').and_then(|name| name.strip_suffix('>')).unwrap_or(name));
    match builder.find(&name).filter(|&id| grammar.rule(id).origin != Origin::Undefined) {
        Some(id) if grammar.lexer.is_some() && grammar.rule(id).role == Role::Lexical => {
            Err(Diagnostic::error(format!("`{name}` is a lexer rule; start from a parser rule")))
        }
        Some(id) => Ok(Some(id)),
        None => {
            let names = grammar.rules.iter().filter(|rule| rule.origin != Origin::Undefined);
            let help = did_you_mean(&name, names.map(|rule| rule.name.as_str()));
            Err(Diagnostic { help, ..Diagnostic::error(format!("{} has no rule `{name}`", grammar.sources[0].name)) })
        }
    }
}

/// The first rule, unless the file is plainly written bottom-up or in alphabetical order, as RFCs often are.
pub(super) fn choose(builder: &mut Builder) -> Result<RuleId, Diagnostic> {
    let grammar = &builder.grammar;
    let imported = grammar.rule_ids().filter(|&id| grammar.rule(id).origin == Origin::Imported);
    let mut rules: Vec<RuleId> = builder.written.iter().copied().chain(imported).collect();
    rules.retain(|&id| grammar.rule(id).role == Role::Syntax);
    let Some(&first) = rules.first() else {
        return Err(Diagnostic::error(format!("{} has no parser rule to start from", grammar.sources[0].name)));
    };
    let graph = grammar.uses();
    let size = |id| graph.reached_from([id]).iter().filter(|&&reached| reached).count();
    let ends_input = |id| grammar.walk(grammar.rule(id).body).any(|id| *grammar.expr(id) == Expr::End);
    let roots =
        rules.iter().copied().filter(|&id| graph.parents(id).iter().all(|&user| user == id)).take(MOST_CANDIDATES);
    let is_part = graph.parents(first).iter().any(|&user| user != first);
    let best = roots.max_by_key(|&id| (ends_input(id), size(id), std::cmp::Reverse(id))).filter(|_| is_part);
    match best {
        Some(best) if !ends_input(first) && (ends_input(best) || size(best) > 3 * size(first)) => {
            let message = format!(
                "starting from `{}`, as the first rule is only a part (or use --start)",
                grammar.rule(best).name
            );
            builder.notes.push(Diagnostic::new(Severity::Note, message));
            Ok(best)
        }
        _ => Ok(first),
    }
}
