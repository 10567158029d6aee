//! A derivation of which only some decisions are made. The walker makes the rest.

use fastrand::Rng;
use rustc_hash::FxHashMap;

use crate::Language;
use crate::analysis::breadth_first;
use crate::model::{Expr, ExprId};

/// A random route is made the shortest way once it is this long.
const LONGEST_DETOUR: usize = 100;

/// One step of a route down a derivation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Turn {
    /// Into an alternative, an item or a rule's body.
    To(ExprId),
    /// The repetition here has its fewest items.
    Fewest,
    /// The repetition here has more than its fewest items.
    More,
}

pub(crate) struct Part {
    pub node: ExprId,
    /// For a repetition, one for each item that has a plan.
    pub children: Vec<usize>,
    /// For a repetition, [`Turn::Fewest`] or [`Turn::More`] if that is decided.
    pub count: Option<Turn>,
}

/// Part 0 is the root.
pub(crate) struct Plan {
    pub parts: Vec<Part>,
}

impl Plan {
    pub fn new(root: ExprId) -> Self {
        Self { parts: vec![Part { node: root, children: Vec::new(), count: None }] }
    }

    /// A plan that holds one route from `root`, and the part where that ends.
    pub fn along(language: &Language, root: ExprId, route: &[Turn]) -> (Self, usize) {
        let mut plan = Self::new(root);
        let end = plan.lay(language, 0, route);
        (plan, end)
    }

    /// The first child of a part that is this expression.
    pub fn child(&self, part: usize, node: ExprId) -> Option<usize> {
        self.parts[part].children.iter().copied().find(|&child| self.parts[child].node == node)
    }

    /// Whether a part can get a new child for this expression.
    pub fn has_room(&self, language: &Language, part: usize, node: ExprId) -> bool {
        let Part { children, count, .. } = &self.parts[part];
        match *language.expr(self.parts[part].node) {
            Expr::Repeat { min, .. } if *count == Some(Turn::Fewest) => children.len() < min as usize,
            Expr::Repeat { max, .. } => max.is_none_or(|max| children.len() < max as usize),
            Expr::Sequence(_) => self.child(part, node).is_none(),
            _ => children.is_empty(),
        }
    }

    /// Whether a route from a part agrees with what is decided.
    pub fn allows(&self, language: &Language, mut part: usize, route: &[Turn]) -> bool {
        for &turn in route {
            let here = &self.parts[part];
            match turn {
                Turn::To(node) if self.has_room(language, part, node) => return true,
                Turn::To(node) => match self.child(part, node) {
                    Some(child) => part = child,
                    None => return false,
                },
                _ => {
                    let is_more = matches!(*language.expr(here.node), Expr::Repeat { min, .. } if here.children.len() > min as usize);
                    return here.count.or(is_more.then_some(Turn::More)).is_none_or(|count| count == turn);
                }
            }
        }
        true
    }

    /// Adds a route that the plan allows, and gives the part where it ends.
    pub fn lay(&mut self, language: &Language, mut part: usize, route: &[Turn]) -> usize {
        for &turn in route {
            let Turn::To(node) = turn else {
                self.parts[part].count = Some(turn);
                break;
            };
            part = self.child(part, node).filter(|_| !self.has_room(language, part, node)).unwrap_or_else(|| {
                let child = self.parts.len();
                self.parts[part].children.push(child);
                self.parts.push(Part { node, children: Vec::new(), count: None });
                child
            });
        }
        part
    }
}

/// The ways from one expression to those inside it that can be generated.
pub(crate) struct Routes<'a> {
    language: &'a Language,
    root: ExprId,
    /// The expressions that lead to each, the one on a shortest route first.
    parents: FxHashMap<ExprId, Vec<ExprId>>,
    /// The expressions reached, nearest first.
    pub reached: Vec<ExprId>,
}

impl<'a> Routes<'a> {
    pub fn new(language: &'a Language, root: ExprId) -> Self {
        let reached = breadth_first(root, |id| language.ways_on(id));
        let mut parents = FxHashMap::from_iter([(root, Vec::new())]);
        for &id in &reached {
            language.ways_on(id).for_each(|child| parents.entry(child).or_default().push(id));
        }
        Self { language, root, parents, reached }
    }

    pub fn reaches(&self, id: ExprId) -> bool {
        self.language.shortest.has(id) && self.parents.contains_key(&id)
    }

    /// A route to an expression that is reached: a shortest one, or with `rng` one with detours.
    pub fn to(&self, mut id: ExprId, mut rng: Option<&mut Rng>) -> Vec<Turn> {
        let mut route = Vec::new();
        while id != self.root {
            route.push(Turn::To(id));
            let parents = &self.parents[&id];
            let detour = rng
                .as_mut()
                .filter(|_| route.len() < LONGEST_DETOUR)
                .and_then(|rng| rng.bool().then(|| rng.usize(..parents.len())));
            id = parents[detour.unwrap_or(0)];
        }
        route.reverse();
        route
    }
}
