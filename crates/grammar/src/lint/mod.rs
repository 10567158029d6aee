//! Finds the faults of a grammar that could be read.

mod fields;

use crate::analysis::{Graph, Shortest};
use crate::diagnostic::{Diagnostic, MOST_SUGGESTIONS, Severity, did_you_mean};
use crate::model::{Expr, ExprId, Grammar, Lexer, Origin, Role, Rule, RuleId};
use crate::read::Loaded;

impl Loaded {
    /// Everything that is wrong or doubtful, in the order of the source.
    pub fn lint(&self) -> Vec<Diagnostic> {
        let linter = Linter::new(&self.grammar);
        let mut found = self.notes.clone();
        found.extend(linter.undefined(|_| true));
        found.extend(linter.unproductive(|_| true));
        found.extend(linter.unreachable());
        found.extend(linter.prose());
        found.extend(fields::faults(&self.grammar, &linter.uses, &linter.reached));
        found.extend(linter.empty_language().filter(|_| linter.ends.has(self.grammar.rule(self.grammar.start).body)));
        found.sort_by_key(|found| {
            found.excerpt.as_ref().map(|at| (at.place.file.clone(), at.place.line, at.place.column))
        });
        found
    }

    /// What someone who uses the grammar from its start rule should know, or else the faults that make it unusable.
    pub fn check(&self) -> Result<Vec<Diagnostic>, Vec<Diagnostic>> {
        let linter = Linter::new(&self.grammar);
        let named = fields::named_rules(&self.grammar, &linter.reached);
        let mut faults = linter.undefined(|rule| linter.reached[rule.index()] || named.contains(&rule));
        faults.extend(fields::faults(&self.grammar, &linter.uses, &linter.reached));
        let mut doubts = linter.unproductive(|rule| linter.reached[rule.index()]);
        doubts.extend(linter.prose());
        if let Some(empty) = linter.empty_language().filter(|_| faults.is_empty()) {
            faults.extend(doubts.drain(..).chain([empty]));
        }
        if !faults.is_empty() {
            return Err(faults);
        }
        let softened = |found: Diagnostic| Diagnostic { severity: found.severity.min(Severity::Warning), ..found };
        Ok(self.notes.iter().cloned().chain(doubts).map(softened).collect())
    }
}

struct Linter<'a> {
    grammar: &'a Grammar,
    uses: Graph<RuleId>,
    parts: Graph<ExprId>,
    /// For each rule, whether the start rule or the lexer leads to it.
    reached: Vec<bool>,
    /// The expressions whose derivation can end.
    ends: Shortest,
}

impl<'a> Linter<'a> {
    fn new(grammar: &'a Grammar) -> Self {
        let (uses, parts) = (grammar.uses(), grammar.parts());
        let tokens = grammar.lexer.iter().flat_map(Lexer::rules).map(|token| token.rule);
        let reached = uses.reached_from(tokens.chain([grammar.start]));
        Linter { grammar, uses, reached, ends: grammar.productive(&parts, true), parts }
    }

    fn rules(&self, wanted: impl Fn(RuleId, &Rule) -> bool) -> impl Iterator<Item = &'a Rule> {
        let grammar = self.grammar;
        grammar.rule_ids().filter(move |&id| wanted(id, grammar.rule(id))).map(|id| grammar.rule(id))
    }

    fn undefined(&self, matters: impl Fn(RuleId) -> bool) -> Vec<Diagnostic> {
        let undefined = self.rules(|id, rule| rule.origin == Origin::Undefined && matters(id));
        let report = |(index, rule): (usize, &Rule)| {
            let names = self.rules(|_, rule| rule.origin != Origin::Undefined).map(|rule| rule.name.as_str());
            let help = (index < MOST_SUGGESTIONS).then(|| did_you_mean(&rule.name, names)).flatten();
            Diagnostic::error(format!("undefined rule `{}`", rule.name))
                .help(help.unwrap_or_else(|| "define it, or quote it if it is text".into()))
                .at(&self.grammar.sources, rule.span)
        };
        undefined.enumerate().map(report).collect()
    }

    fn unproductive(&self, matters: impl Fn(RuleId) -> bool) -> Vec<Diagnostic> {
        let endless = |rule: &Rule| !self.ends.has(rule.body);
        let report = |id: RuleId| {
            let rule = self.grammar.rule(id);
            let blocker = self
                .uses
                .children(id)
                .iter()
                .filter(|&&used| endless(self.grammar.rule(used)))
                .min_by_key(|&&used| used != id);
            let blocker = blocker.map_or(&rule.name, |&used| &self.grammar.rule(used).name);
            Diagnostic::error(format!("unproductive rule `{}`: no derivation of it ever ends", rule.name))
                .help(format!("add an alternative that does not need `{blocker}`"))
                .at(&self.grammar.sources, rule.span)
        };
        self.grammar.rule_ids().filter(|&id| matters(id) && endless(self.grammar.rule(id))).map(report).collect()
    }

    fn unreachable(&self) -> Vec<Diagnostic> {
        let start = &self.grammar.rule(self.grammar.start).name;
        let report = |rule: &Rule| {
            let help = match rule.role {
                Role::Syntax => "use it, remove it, or choose another rule with --start",
                Role::Lexical => "use it or remove it",
            };
            Diagnostic::new(Severity::Warning, format!("unreachable rule `{}`: `{start}` never leads to it", rule.name))
                .help(help)
                .at(&self.grammar.sources, rule.span)
        };
        self.rules(|id, rule| rule.origin == Origin::Written && !self.reached[id.index()]).map(report).collect()
    }

    fn prose(&self) -> Vec<Diagnostic> {
        let grammar = self.grammar;
        let rules = self.rules(|id, rule| rule.origin != Origin::Undefined && self.reached[id.index()]);
        let nodes = rules.flat_map(|rule| grammar.walk(rule.body).map(move |id| (rule, &grammar.nodes[id.index()])));
        let prose = nodes.filter(|(_, node)| node.expr == Expr::Prose);
        prose
            .filter(|(rule, _)| rule.role == Role::Syntax)
            .map(|(rule, node)| {
                let text = grammar.text(node.span).split_whitespace().collect::<Vec<_>>().join(" ");
                Diagnostic::new(
                    Severity::Warning,
                    format!("leaving out what needs the prose {text} in `{}`", rule.name),
                )
                .help("write it as a rule, here or in a BNF file that imports this one")
                .at(&grammar.sources, node.span)
            })
            .collect()
    }

    fn empty_language(&self) -> Option<Diagnostic> {
        let start = self.grammar.rule(self.grammar.start);
        let has_undefined =
            self.rules(|id, rule| rule.origin == Origin::Undefined && self.reached[id.index()]).next().is_some();
        (!has_undefined && !self.grammar.productive(&self.parts, false).has(start.body)).then(|| {
            Diagnostic::error(format!("no sentence remains: `{}` derives no text", start.name))
                .help("every alternative needs prose, a token or a set that no text matches, or a rule that never ends")
                .at(&self.grammar.sources, start.span)
        })
    }
}
