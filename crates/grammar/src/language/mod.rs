//! A grammar compiled, once, into the flat tables that parsing and generation share.

pub(crate) mod draw;
mod growth;
mod odds;

use std::sync::OnceLock;

use crate::analysis::{Cost, Graph, Shortest, breadth_first};
use crate::fields::Scopes;
use crate::generate::Lexicon;
use crate::model::{Alphabet, CharSet, Expr, ExprId, Grammar, Node, Role, RuleId, cases};
use growth::Growth;
use odds::Odds;

/// Parts whose shortest sentence has more characters, or four times as many steps, are never generated.
const LONGEST: u64 = 1 << 24;
/// The recogniser copies a rule of up to this many expressions into its callers.
const MOST_INLINED: u32 = 300;
/// How deep subtractions may nest in what is subtracted and still be known to match the empty text or not.
const SUBTRACTION_ROUNDS: usize = 16;

/// Why a grammar cannot be used for a job.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The start rule derives nothing.
    #[error("rule `{0}` has no sentence")]
    NoSentence(String),
    /// Even the shortest sentence is too long to be of use.
    #[error("the shortest sentence of `{0}` is too long: over {LONGEST} characters, or as many steps to derive")]
    TooLong(String),
    /// Every attempt at a sentence ran into something that the rules alone do not show.
    #[error("cannot make a sentence: {0}")]
    Stuck(String),
    /// A coverage criterion asks for too much, or does not apply.
    #[error("{0}")]
    Criterion(String),
    /// A sentence could not be written.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// A compiled grammar. Threads can share it.
pub struct Language {
    pub(crate) grammar: Grammar,
    /// A mention of the start rule.
    pub(crate) root: ExprId,
    /// The rule in which each expression is written.
    owners: Vec<RuleId>,
    /// Where each expression stands in an order that has it after all it contains, recursion apart.
    pub(crate) positions: Vec<u32>,
    /// Whether each expression has a sentence at all.
    pub(crate) productive: Vec<bool>,
    /// The derivations of the empty text.
    pub(crate) empty: Shortest,
    /// The shortest derivations that can be generated.
    pub(crate) shortest: Shortest,
    /// Whether each expression can contain itself.
    pub(crate) recursive: Vec<bool>,
    /// Rules such that every cycle passes through one.
    pub(crate) pivots: Vec<bool>,
    /// Rules that the recogniser calls: the pivots and the large.
    pub(crate) called: Vec<bool>,
    /// Rules with an alternative that begins with the rule and one that ends with it, and whether there are any.
    pub(crate) two_sided: Vec<bool>,
    pub(crate) has_two_sided: bool,
    /// Whether each expression is free of subtractions, tokens and `EOF`, so that generating it cannot fail half-way.
    pub(crate) plain: Vec<bool>,
    /// The bytes of each expression that always is one byte, with no stated odds.
    pub(crate) single_bytes: Vec<Option<CharSet>>,
    pub(crate) growth: Growth,
    /// Fitted when first needed, which recognising never does.
    odds: OnceLock<Odds>,
    pub(crate) scopes: Scopes,
    pub(crate) lexicon: Lexicon,
}

impl Language {
    /// Compiles a grammar. Fails if it has no sentence, or only absurdly long ones.
    pub fn new(mut grammar: Grammar) -> Result<Self, Error> {
        let root = ExprId(grammar.nodes.len() as u32);
        grammar.nodes.push(Node { expr: Expr::Rule(grammar.start), span: grammar.rule(grammar.start).span });
        let mut owners = vec![grammar.start; grammar.nodes.len()];
        for rule in grammar.rule_ids() {
            grammar.walk(grammar.rule(rule).body).for_each(|id| owners[id.index()] = rule);
        }
        let graph = Graph::new(owners.len(), |id| grammar.successors(id).collect());
        let order =
            graph.postorder(std::iter::once(root).chain(grammar.rules.iter().map(|rule| rule.body)).chain(graph.ids()));
        let mut positions = vec![0; order.len()];
        order.iter().zip(0..).for_each(|(id, position)| positions[id.index()] = position);
        let (pivots, called) = pivots_and_called(&grammar, &order);
        let scopes = Scopes::new(&grammar, &graph, &owners);
        let fallible =
            graph.leading_to(|id| matches!(grammar.expr(id), Expr::Except { .. } | Expr::Tokens(_) | Expr::End));
        let mut language = Self {
            root,
            positions,
            productive: Shortest::new(&grammar, &graph, |_, _| true).costs.iter().map(Option::is_some).collect(),
            empty: empty_derivations(&grammar, &graph),
            shortest: Shortest::default(),
            recursive: Vec::new(),
            pivots,
            called,
            two_sided: Vec::new(),
            has_two_sided: false,
            plain: fallible.into_iter().map(|fallible| !fallible).collect(),
            single_bytes: single_bytes(&grammar, &order, &scopes),
            growth: Growth::default(),
            odds: OnceLock::new(),
            lexicon: Lexicon::new(&grammar),
            scopes,
            owners,
            grammar,
        };
        language.two_sided = language.grammar.rule_ids().map(|rule| language.is_two_sided(rule)).collect();
        language.has_two_sided = language.two_sided.contains(&true);
        let name = language.rule_name(root).to_owned();
        if !language.productive[root.index()] {
            return Err(Error::NoSentence(name));
        }
        language.weigh(&graph);
        if !language.shortest.has(root) {
            return Err(Error::TooLong(name));
        }
        if let Some(lexicon) = Lexicon::survey(&language) {
            language.lexicon = lexicon;
            language.weigh(&graph);
        }
        Ok(language)
    }

    /// The grammar that was compiled.
    pub fn grammar(&self) -> &Grammar {
        &self.grammar
    }

    /// Fills in the tables that depend on what can be generated.
    fn weigh(&mut self, graph: &Graph<ExprId>) {
        let spellable = |id| match self.expr(id) {
            Expr::Tokens(types) => types.iter().any(|&kind| self.lexicon.can_spell(kind)),
            _ => true,
        };
        self.shortest = Shortest::new(&self.grammar, graph, |id, cost| is_moderate(cost) && spellable(id));
        let edges = |id| self.ways_on(id).collect();
        let components = Graph::new(self.owners.len(), edges).components();
        self.growth = Growth::new(&self.grammar, &edges, &components);
        self.recursive = components.on_cycle;
        self.odds = OnceLock::new();
    }

    pub(crate) fn odds(&self) -> &Odds {
        self.odds.get_or_init(|| Odds::new(self))
    }

    pub(crate) fn expr(&self, id: ExprId) -> &Expr {
        self.grammar.expr(id)
    }

    pub(crate) fn owner(&self, id: ExprId) -> RuleId {
        self.owners[id.index()]
    }

    /// The name of the rule in which an expression is written.
    pub(crate) fn rule_name(&self, id: ExprId) -> &str {
        &self.grammar.rule(self.owner(id)).name
    }

    pub(crate) fn is_lexical(&self, id: ExprId) -> bool {
        self.grammar.rule(self.owner(id)).role == Role::Lexical
    }

    /// The rest of an alternative that begins with the rule in which it is written.
    pub(crate) fn ending(&self, way: ExprId) -> Option<&[ExprId]> {
        let Expr::Sequence(items) = self.expr(way) else { return None };
        let (&first, rest) = items.split_first()?;
        (*self.expr(first) == Expr::Rule(self.owner(way))).then_some(rest)
    }

    fn is_two_sided(&self, rule: RuleId) -> bool {
        let Expr::Choice(ways) = self.expr(self.grammar.rule(rule).body) else { return false };
        let ends_with_rule = |way: ExprId| match self.expr(way) {
            Expr::Sequence(items) => items.last().is_some_and(|&last| *self.expr(last) == Expr::Rule(rule)),
            _ => false,
        };
        ways.iter().any(|way| self.ending(way.expr).is_some()) && ways.iter().any(|way| ends_with_rule(way.expr))
    }

    /// Where a derivation can go from `id` in one step, whether or not it can be finished.
    pub(crate) fn inside(&self, id: ExprId) -> impl Iterator<Item = ExprId> + '_ {
        let count = match self.expr(id) {
            Expr::Repeat { max: Some(0), .. } => 0,
            Expr::Except { .. } => 1,
            _ => usize::MAX,
        };
        self.grammar.successors(id).take(count)
    }

    /// Where a derivation that can be generated goes from `id` in one step.
    pub(crate) fn ways_on(&self, id: ExprId) -> impl Iterator<Item = ExprId> + '_ {
        self.inside(id).filter(move |&next| self.shortest.has(id) && self.shortest.has(next))
    }

    /// The expressions that `root` leads to, nearest first, whether or not they can be generated.
    pub(crate) fn reachable(&self, root: ExprId) -> Vec<ExprId> {
        breadth_first(root, |id| self.inside(id))
    }

    /// Appends a character as the alphabet writes it.
    pub(crate) fn encode(&self, c: u32, out: &mut Vec<u8>) {
        match char::from_u32(c).filter(|_| c >= 0x80 && self.grammar.alphabet == Alphabet::Unicode) {
            Some(c) => out.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
            None => out.push(c as u8),
        }
    }
}

fn is_moderate(cost: Cost) -> bool {
    cost.length <= LONGEST && cost.steps <= 4 * LONGEST
}

fn empty_derivations(grammar: &Grammar, graph: &Graph<ExprId>) -> Shortest {
    let derive = |before: Option<&Shortest>| {
        Shortest::new(grammar, graph, |id, cost| match grammar.expr(id) {
            Expr::End | Expr::Field(_) => false,
            Expr::Except { excluded, .. } if before.is_some_and(|before| before.has(*excluded)) => false,
            _ => cost.length == 0,
        })
    };
    let mut empty = derive(None);
    if grammar.nodes.iter().any(|node| matches!(node.expr, Expr::Except { .. })) {
        for _ in 0..SUBTRACTION_ROUNDS {
            let next = derive(Some(&empty));
            if std::mem::replace(&mut empty, next).costs == empty.costs {
                break;
            }
        }
    }
    empty
}

/// The rules whose bodies a depth-first search comes back to, and with them those too large to copy.
fn pivots_and_called(grammar: &Grammar, order: &[ExprId]) -> (Vec<bool>, Vec<bool>) {
    let mut pivots = vec![false; grammar.rules.len()];
    let mut called = pivots.clone();
    let mut sizes = vec![0_u32; order.len()];
    let mut is_body_of = vec![None; order.len()];
    grammar.rule_ids().for_each(|rule| is_body_of[grammar.rule(rule).body.index()] = Some(rule));
    for &id in order {
        let unfinished = grammar.successors(id).find(|next| sizes[next.index()] == 0);
        let inner = grammar.successors(id).fold(1_u32, |sum, next| sum.saturating_add(sizes[next.index()]));
        sizes[id.index()] = match *grammar.expr(id) {
            Expr::Rule(rule) if unfinished.is_some() => {
                (pivots[rule.index()], called[rule.index()]) = (true, true);
                1
            }
            Expr::Rule(rule) if called[rule.index()] => 1,
            _ => inner,
        };
        if let Some(rule) = is_body_of[id.index()].filter(|_| inner > MOST_INLINED) {
            called[rule.index()] = true;
        }
    }
    (pivots, called)
}

fn single_bytes(grammar: &Grammar, order: &[ExprId], scopes: &Scopes) -> Vec<Option<CharSet>> {
    let limit = if grammar.alphabet == Alphabet::Bytes { 0xFF } else { 0x7F };
    let mut sets: Vec<Option<CharSet>> = vec![None; order.len()];
    for &id in order {
        let set = match grammar.expr(id) {
            Expr::Class(set) => Some(set.clone()),
            Expr::Text { chars, any_case } if chars.len() == 1 => Some(cases(chars[0], *any_case)),
            Expr::Field(field) if limit == 0xFF => crate::fields::as_byte_range(field),
            Expr::Rule(rule) if !scopes.is_recorded(*rule) => sets[grammar.rule(*rule).body.index()].clone(),
            Expr::Choice(ways) => ways.iter().try_fold(CharSet::default(), |all, way| {
                Some(all.union(sets[way.expr.index()].as_ref().filter(|_| way.weight.is_none())?))
            }),
            _ => None,
        };
        sets[id.index()] = set.filter(|set| set.ranges().last().is_some_and(|range| range.1 <= limit));
    }
    sets
}
