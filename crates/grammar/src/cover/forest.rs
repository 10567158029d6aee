//! All the derivations of a short text at once.
//!
//! The recogniser tells where each expression can end, from each start. Going down from the root then leaves the
//! stretches that lie in some derivation of the whole text.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::SHORT_INPUT;
use crate::generate::plan::Turn;
use crate::model::{Expr, ExprId};
use crate::{Language, Parser};

/// A set of offsets in the text, counted in characters or tokens.
type Places = u128;
/// Longer routes are not followed, which bounds the recursion.
const LONGEST_ROUTE: usize = 256;

pub(super) struct Forest<'p, 'a> {
    language: &'a Language,
    parser: &'p mut Parser<'a>,
    symbols: Vec<u32>,
    ends: FxHashMap<(ExprId, u32), Places>,
    /// For the routes being followed, the ends by the expression, the turns that are left, and the start.
    routed: FxHashMap<(ExprId, *const Turn, u32), Places>,
}

fn each(mut places: Places) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let place = (places != 0).then(|| places.trailing_zeros())?;
        places &= places - 1;
        Some(place)
    })
}

impl<'p, 'a> Forest<'p, 'a> {
    /// The forest of a sentence, unless that is too long or has fields.
    pub fn new(language: &'a Language, parser: &'p mut Parser<'a>, text: &[u8]) -> Option<Self> {
        let is_tried = text.len() <= SHORT_INPUT && !language.scopes.involves(language.root);
        let symbols = is_tried.then(|| parser.symbols(text).ok())??;
        let (ends, routed) = Default::default();
        (symbols.len() < Places::BITS as usize).then_some(Self { language, parser, symbols, ends, routed })
    }

    /// Each expression and start that some derivation has, with the ends that it has there.
    pub fn nodes(&mut self) -> Vec<(ExprId, u32, Places)> {
        let language = self.language;
        // Outer expressions come first, so that most are visited once.
        let key = |id: ExprId, start: u32| (start, Reverse(language.positions[id.index()]), id);
        let mut pending = BTreeMap::from([(key(language.root, 0), 1 << self.symbols.len())]);
        let mut found: BTreeMap<(ExprId, u32), Places> = BTreeMap::new();
        while let Some(((start, _, id), wanted)) = pending.pop_first() {
            let known = found.entry((id, start)).or_default();
            let new: Places = wanted & !*known;
            if new == 0 {
                continue;
            }
            *known |= new;
            let mut want = |forest: &mut Self, id, start, ends: Places| {
                let ends = if ends == 0 { 0 } else { ends & forest.ends(id, start) };
                (ends != 0).then(|| *pending.entry(key(id, start)).or_default() |= ends).is_some()
            };
            if let Expr::Choice(ways) = language.expr(id) {
                for way in ways {
                    want(self, way.expr, start, new);
                }
                continue;
            }
            let (items, least) = self.row(id);
            let (layers, mut later) = (self.layers(&items, start), 0);
            for (done, &layer) in layers.iter().enumerate().rev() {
                let leading = each(layer).filter(|&from| done < items.len() && want(self, items[done], from, later));
                later = leading.fold(if done >= least { layer & new } else { 0 }, |all, from| all | 1 << from);
            }
        }
        found.into_iter().map(|((id, start), ends)| (id, start, ends)).collect()
    }

    /// Where an expression can end in a derivation that takes all of some routes, which part at once.
    pub fn ends_along(&mut self, id: ExprId, routes: &[Vec<Turn>], start: u32) -> Places {
        if routes.iter().any(|route| route.len() > LONGEST_ROUTE) {
            return 0;
        }
        self.routed.clear();
        self.along(id, &Vec::from_iter(routes.iter().map(Vec::as_slice)), start)
    }

    fn along(&mut self, id: ExprId, routes: &[&[Turn]], start: u32) -> Places {
        let (all, language) = (self.ends(id, start), self.language);
        let Some(&turn) = routes.first().and_then(|route| route.first()).filter(|_| all != 0) else { return all };
        let (items, least) = self.row(id);
        let rest = |item| routes.iter().find_map(|route| route.strip_prefix(&[Turn::To(item)])).unwrap_or_default();
        all & match (language.expr(id), turn) {
            (_, Turn::Fewest) => self.layers(&items, start).get(least).copied().unwrap_or(0),
            (_, Turn::More) => self.layers(&items, start).into_iter().skip(least + 1).fold(0, |all, layer| all | layer),
            (Expr::Choice(_), Turn::To(way)) => self.after(way, rest(way), 1 << start),
            (Expr::Repeat { .. }, Turn::To(item)) => {
                let (mut before, mut since, mut ends) = (1 << start, 0, 0);
                for done in 1..=items.len() {
                    since = self.after(item, &[], since) | self.after(item, rest(item), before);
                    before = self.after(item, &[], before);
                    ends |= if done >= least { since } else { 0 };
                }
                ends
            }
            _ => items.into_iter().fold(1 << start, |starts, item| self.after(item, rest(item), starts)),
        }
    }

    /// Where an expression can end, from any of some starts and by a route.
    fn after(&mut self, id: ExprId, route: &[Turn], starts: Places) -> Places {
        each(starts).fold(0, |all, start| {
            let key = (id, route.as_ptr(), start);
            all | match self.routed.get(&key) {
                _ if route.is_empty() => self.ends(id, start),
                Some(&known) => known,
                None => {
                    let ends = self.along(id, &[route], start);
                    *self.routed.entry(key).or_insert(ends)
                }
            }
        })
    }

    /// What stands one after another in an expression, and after how many of those it may end.
    fn row(&self, id: ExprId) -> (Vec<ExprId>, usize) {
        match *self.language.expr(id) {
            Expr::Repeat { item, min, max, .. } => {
                // Further items can only be empty, and change nothing.
                let most = self.symbols.len() + 2;
                let (least, more) = (most.min(min as usize), max.map_or(most, |max| most.min((max - min) as usize)));
                (vec![item; least + more], least)
            }
            Expr::Choice(_) => (Vec::new(), 0),
            _ => {
                let items: Vec<ExprId> = self.language.inside(id).collect();
                let count = items.len();
                (items, count)
            }
        }
    }

    /// Where each number of items can end, for as long as any can.
    fn layers(&mut self, items: &[ExprId], start: u32) -> Vec<Places> {
        let mut items = items.iter();
        let next = |&layer: &Places| Some(self.after(*items.next()?, &[], layer)).filter(|&layer| layer != 0);
        std::iter::successors(Some(1 << start), next).collect()
    }

    fn ends(&mut self, id: ExprId, start: u32) -> Places {
        let id =
            if let Expr::Rule(rule) = self.language.expr(id) { self.language.grammar.rule(*rule).body } else { id };
        *self.ends.entry((id, start)).or_insert_with(|| {
            let mut ends = 0;
            self.parser.prefixes(id, &self.symbols[start as usize..], |length| ends |= 1 << (start as usize + length));
            ends
        })
    }
}
