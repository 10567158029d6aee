//! Faults of computed fields: parts that are in no sentence, and values that depend on themselves.

use super::graph::{Graph, post_order};
use crate::diagnostic::Diagnostic;
use crate::model::{Expr, ExprId, Field, Function, Grammar, Origin, Part, RuleId};

/// What a field needs to know of a part.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    Nodes,
    Length,
    Bytes,
}

/// The rules that a field names.
fn needs(field: &Field) -> Vec<(RuleId, Need)> {
    if let Field::Copy(rule) = field {
        return vec![(*rule, Need::Bytes)];
    }
    let mut found = Vec::new();
    for computed in field.computed() {
        let need = match computed.function {
            Function::Count => Need::Nodes,
            Function::Length => Need::Length,
            Function::Internet | Function::Crc32 | Function::Adler32 => Need::Bytes,
        };
        for part in &computed.parts {
            match part {
                Part::Rule(rule) => found.push((*rule, need)),
                Part::Field(inner) => found.extend(needs(inner)),
                Part::Bytes(_) => {}
            }
        }
    }
    found
}

/// The computed fields of the rules that are `reached`, each with its rule.
fn computed_fields<'a>(grammar: &'a Grammar, reached: &[bool]) -> Vec<(RuleId, ExprId, &'a Field)> {
    let rules = grammar.rule_ids().filter(|rule| reached[rule.index()]);
    let nodes = rules.flat_map(|rule| grammar.walk(grammar.rule(rule).body).map(move |id| (rule, id)));
    let fields = nodes.filter_map(|(rule, id)| match grammar.expr(id) {
        Expr::Field(field) if !needs(field).is_empty() => Some((rule, id, field)),
        _ => None,
    });
    fields.collect()
}

/// The rules that the fields of the `reached` rules name.
pub(super) fn named_rules(grammar: &Grammar, reached: &[bool]) -> Vec<RuleId> {
    computed_fields(grammar, reached).into_iter().flat_map(|(.., field)| needs(field)).map(|(rule, _)| rule).collect()
}

pub(super) fn faults(grammar: &Grammar, graph: &Graph, reached: &[bool]) -> Vec<Diagnostic> {
    let fields = computed_fields(grammar, reached);
    let at = |fault: Diagnostic, index: usize| fault.at(&grammar.sources, grammar.nodes[fields[index].1.index()].span);
    let mut faults = Vec::new();
    let mut depends = vec![Vec::new(); fields.len()];
    for (index, &(owner, _, field)) in fields.iter().enumerate() {
        for (part, need) in needs(field) {
            if !reached[part.index()] && grammar.rule(part).origin != Origin::Undefined {
                let fault = Diagnostic::error(format!(
                    "this field needs `{}`, which is in no sentence",
                    grammar.rule(part).name
                ));
                faults.push(at(fault.help("use that rule, or start from a rule that holds both"), index));
            }
            // Below another node of a scope's rule, a field is another instance, with parts of its own.
            let derives = graph.closure([part], |rule| graph.users(rule));
            let above = graph.closure([owner], |rule| if derives[rule.index()] { &[] } else { graph.users(rule) });
            let is_scope = |rule: RuleId| rule != part && above[rule.index()] && derives[rule.index()];
            let inside = graph.closure([part], |rule| if is_scope(rule) { &[] } else { graph.uses(rule) });
            for (other, &(rule, _, inner)) in fields.iter().enumerate() {
                let is_binary = matches!(inner, Field::Binary { .. });
                let matters = match need {
                    Need::Nodes => false,
                    Need::Length => !is_binary,
                    Need::Bytes => !(is_binary && other == index),
                };
                if matters && inside[rule.index()] && !is_scope(rule) {
                    depends[index].push(other);
                }
            }
        }
    }
    let mut finished = vec![None; fields.len()];
    for index in 0..fields.len() {
        if let Err(cycle) = post_order(index, &mut finished, |field| depends[field].clone()) {
            let names: Vec<_> =
                cycle.iter().chain(&cycle[..1]).map(|&field| grammar.rule(fields[field].0).name.as_str()).collect();
            let fault = Diagnostic::error(format!("computed fields form a cycle: `{}`", names.join("` needs `")));
            faults.push(at(fault.help("move one of them out of the parts that it is computed from"), cycle[0]));
        }
    }
    faults
}
