//! Faults of computed fields: parts that are in no sentence, and values that depend on themselves.

use crate::analysis::Graph;
use crate::diagnostic::Diagnostic;
use crate::model::{Expr, ExprId, Field, Function, Grammar, Origin, RuleId};

/// The computed fields of the rules that are `reached`, each with its rule.
fn computed_fields<'a>(grammar: &'a Grammar, reached: &[bool]) -> Vec<(RuleId, ExprId, &'a Field)> {
    let rules = grammar.rule_ids().filter(|rule| reached[rule.index()]);
    let nodes = rules.flat_map(|rule| grammar.walk(grammar.rule(rule).body).map(move |id| (rule, id)));
    let fields = nodes.filter_map(|(rule, id)| match grammar.expr(id) {
        Expr::Field(field) if !field.names().is_empty() => Some((rule, id, field)),
        _ => None,
    });
    fields.collect()
}

/// The rules that the fields of the `reached` rules name.
pub(super) fn named_rules(grammar: &Grammar, reached: &[bool]) -> Vec<RuleId> {
    computed_fields(grammar, reached).into_iter().flat_map(|(.., field)| field.names()).map(|(rule, _)| rule).collect()
}

pub(super) fn faults(grammar: &Grammar, graph: &Graph<RuleId>, reached: &[bool]) -> Vec<Diagnostic> {
    let fields = computed_fields(grammar, reached);
    let at = |fault: Diagnostic, index: usize| fault.at(&grammar.sources, grammar.nodes[fields[index].1.index()].span);
    let mut faults = Vec::new();
    let mut depends = vec![Vec::new(); fields.len()];
    for (index, &(owner, _, field)) in fields.iter().enumerate() {
        for (part, function) in field.names() {
            if !reached[part.index()] && grammar.rule(part).origin != Origin::Undefined {
                let fault = Diagnostic::error(format!(
                    "this field needs `{}`, which is in no sentence",
                    grammar.rule(part).name
                ));
                faults.push(at(fault.help("use that rule, or start from a rule that holds both"), index));
            }
            // Below another node of a scope's rule, a field is another instance, with parts of its own.
            let derives = graph.closure([part], |rule| graph.parents(rule));
            let above = graph.closure([owner], |rule| if derives[rule.index()] { &[] } else { graph.parents(rule) });
            let is_scope = |rule: RuleId| rule != part && above[rule.index()] && derives[rule.index()];
            let inside = graph.closure([part], |rule| if is_scope(rule) { &[] } else { graph.children(rule) });
            for (other, &(rule, _, inner)) in fields.iter().enumerate() {
                let is_binary = matches!(inner, Field::Binary { .. });
                let matters = match function {
                    Some(Function::Count) => false,
                    Some(Function::Length) => !is_binary,
                    _ => !(is_binary && other == index),
                };
                if matters && inside[rule.index()] && !is_scope(rule) {
                    depends[index].push(other as u32);
                }
            }
        }
    }
    for cycle in Graph::new(fields.len(), |field: u32| std::mem::take(&mut depends[field as usize])).cycles() {
        let name = |&field: &u32| grammar.rule(fields[field as usize].0).name.as_str();
        let names: Vec<_> = cycle.iter().chain(&cycle[..1]).map(name).collect();
        let fault = Diagnostic::error(format!("computed fields form a cycle: `{}`", names.join("` needs `")));
        faults.push(at(fault.help("move one of them out of the parts that it is computed from"), cycle[0] as usize));
    }
    faults
}
