//! The ways through an ANTLR grammar's parser rules, in the order in which ANTLR prefers them.
//!
//! A left-recursive rule is read as ANTLR rewrites it: an operand, and then any number of operators. A call of the rule
//! has a *reach*, and takes only the operators of so many of its first alternatives.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::Language;
use crate::analysis::breadth_first;
use crate::model::{Expr, ExprId, Fixity, RuleId};
use crate::parse::symbols::END;
use crate::parse::threads::Decision;

/// The reach of any call but that of an operator's last operand.
const WHOLE_RULE: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Place {
    Before(ExprId),
    After(ExprId),
    /// The rule is matched.
    Return(RuleId),
    /// This token type, or the end of the input, is read.
    Symbol(u32),
}

/// What a way says about the derivation.
#[derive(Clone, Copy)]
pub(super) enum Mark {
    Decided(Decision),
    /// All that the call has matched becomes the first operand of this alternative.
    Extended(ExprId),
}

type Way = (Place, Mark);

/// A left-recursive alternative.
struct Operator {
    way: ExprId,
    rank: u32,
    /// Its second item.
    sign: ExprId,
}

struct Layout<'a> {
    language: &'a Language,
    /// The expression around each, and which of its children this is.
    parents: FxHashMap<ExprId, (ExprId, usize)>,
    operators: FxHashMap<RuleId, Vec<Operator>>,
    left_recursive: FxHashSet<ExprId>,
    reaches: FxHashMap<ExprId, u32>,
}

pub(crate) struct Ways<'a> {
    layout: Layout<'a>,
    /// The places that lead to each in one step, whatever the callers are.
    sources: FxHashMap<Place, Vec<Place>>,
    /// For each symbol, the places at which it can come next.
    expecting: FxHashMap<u32, FxHashSet<Place>>,
    /// By the place, the reach and the next symbol.
    open: FxHashMap<(Place, u32, u32), Vec<Way>>,
}

impl<'a> Ways<'a> {
    pub fn new(language: &'a Language, fixities: &BTreeMap<RuleId, Vec<Fixity>>) -> Self {
        let nodes = language.reachable(language.root);
        let layout = Layout::new(language, &nodes, fixities);
        let mut sources = FxHashMap::<Place, Vec<Place>>::default();
        let mut link = |from, to| sources.entry(to).or_default().push(from);
        link(Place::After(language.root), Place::Symbol(END));
        for id in nodes {
            let (before, after) = (Place::Before(id), Place::After(id));
            match *language.expr(id) {
                Expr::Rule(rule) => {
                    link(before, Place::Before(language.grammar.rule(rule).body));
                    link(Place::Return(rule), after);
                }
                Expr::Tokens(ref types) => types.iter().for_each(|kind| link(before, Place::Symbol(kind.0))),
                Expr::End => link(before, Place::Symbol(END)),
                _ => layout.ways_into(id).into_iter().for_each(|way| link(before, way.0)),
            }
            layout.ways_after(id, WHOLE_RULE).into_iter().for_each(|way| link(after, way.0));
        }
        Self { layout, sources, expecting: FxHashMap::default(), open: FxHashMap::default() }
    }

    pub(super) fn language(&self) -> &'a Language {
        self.layout.language
    }

    /// The reach of the call that a mention of a rule makes.
    pub(super) fn reach(&self, mention: ExprId) -> u32 {
        self.layout.reaches.get(&mention).copied().unwrap_or(WHOLE_RULE)
    }

    /// The ways on from a place within one call, the preferred first. Those on which `symbol` cannot come next are left
    /// out, or each item of a list such as `l: x | x l` would return through all those before it.
    pub(super) fn from(&mut self, place: Place, reach: u32, symbol: u32) -> &[Way] {
        self.open.entry((place, reach, symbol)).or_insert_with(|| {
            let expecting = self.expecting.entry(symbol).or_insert_with(|| {
                let sources = |place| self.sources.get(&place).into_iter().flatten().copied();
                breadth_first(Place::Symbol(symbol), sources).into_iter().collect()
            });
            let ways = match place {
                Place::Before(id) => self.layout.ways_into(id),
                Place::After(id) => self.layout.ways_after(id, reach),
                Place::Return(_) | Place::Symbol(_) => Vec::new(),
            };
            ways.into_iter().filter(|way| expecting.contains(&way.0)).collect()
        })
    }
}

impl<'a> Layout<'a> {
    fn new(language: &'a Language, nodes: &[ExprId], fixities: &BTreeMap<RuleId, Vec<Fixity>>) -> Self {
        let (parents, operators, left_recursive, reaches) = Default::default();
        let mut layout = Self { language, parents, operators, left_recursive, reaches };
        for &id in nodes {
            layout.parents.extend(language.expr(id).children().enumerate().map(|(index, child)| (child, (id, index))));
        }
        for (&rule, fixities) in fixities {
            let Expr::Choice(ways) = language.expr(language.grammar.rule(rule).body) else { continue };
            let (mut infixes, mut suffixes) = (Vec::new(), Vec::new());
            for ((way, &fixity), rank) in ways.iter().map(|way| way.expr).zip(fixities).zip(0..) {
                let Expr::Sequence(items) = language.expr(way) else { continue };
                let [_, sign, ..] = items[..] else { continue };
                let reach = match fixity {
                    Fixity::Left => rank,
                    Fixity::Right | Fixity::Prefix => rank + 1,
                    Fixity::Operand | Fixity::Suffix => WHOLE_RULE,
                };
                layout.reaches.insert(items[items.len() - 1], reach);
                if fixity.is_left_recursive() {
                    layout.left_recursive.insert(way);
                    if fixity == Fixity::Suffix { &mut suffixes } else { &mut infixes }.push(Operator {
                        way,
                        rank,
                        sign,
                    });
                }
            }
            // Where an operator of each kind fits, ANTLR takes the one with two operands.
            layout.operators.insert(rule, infixes.into_iter().chain(suffixes).collect());
        }
        layout
    }

    fn ways_into(&self, id: ExprId) -> Vec<Way> {
        match *self.language.expr(id) {
            Expr::Sequence(ref items) => vec![forced(items.first().map_or(Place::After(id), |&it| Place::Before(it)))],
            Expr::Choice(ref ways) => {
                ways.iter().map(|way| way.expr).filter(|way| !self.left_recursive.contains(way)).map(enter).collect()
            }
            Expr::Repeat { item, min: 0, greedy, .. } => again_or_stop(id, item, greedy),
            Expr::Repeat { item, .. } => vec![enter(item)],
            _ => Vec::new(),
        }
    }

    fn ways_after(&self, id: ExprId, reach: u32) -> Vec<Way> {
        let Some(&(parent, index)) = self.parents.get(&id) else {
            let rule = self.language.owner(id);
            let operators = self.operators.get(&rule).into_iter().flatten().filter(|operator| operator.rank < reach);
            let ways = operators.map(|operator| (Place::Before(operator.sign), Mark::Extended(operator.way)));
            return ways.chain([forced(Place::Return(rule))]).filter(|_| id != self.language.root).collect();
        };
        match *self.language.expr(parent) {
            Expr::Sequence(ref items) if index + 1 < items.len() => vec![forced(Place::Before(items[index + 1]))],
            Expr::Repeat { max: None, greedy, .. } => again_or_stop(parent, id, greedy),
            _ => vec![forced(Place::After(parent))],
        }
    }
}

fn forced(place: Place) -> Way {
    (place, Mark::Decided(Decision::Forced))
}

fn enter(id: ExprId) -> Way {
    (Place::Before(id), Mark::Decided(Decision::Enter(id)))
}

fn again_or_stop(repeat: ExprId, item: ExprId, greedy: bool) -> Vec<Way> {
    let stop = (Place::After(repeat), Mark::Decided(Decision::Stop));
    if greedy { vec![enter(item), stop] } else { vec![stop, enter(item)] }
}
