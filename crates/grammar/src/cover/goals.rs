//! The requirements of a criterion, each as shapes that a derivation can have.

use rustc_hash::FxHashMap;

use super::forest::Forest;
use super::index::{Index, has_shape};
use super::{Criterion, Missed, Score};
use crate::generate::plan::{Routes, Turn};
use crate::model::{Expr, ExprId};
use crate::{Error, Language, Tree};

/// The most turns in all the goals of a criterion.
const MOST_TURNS: usize = 1 << 23;

/// A node of `anchor` from which all the routes can be followed.
pub(super) struct Goal {
    pub anchor: ExprId,
    pub routes: Vec<Vec<Turn>>,
    /// The requirement that it meets.
    pub requirement: usize,
}

impl Goal {
    fn nodes(&self) -> impl Iterator<Item = ExprId> + '_ {
        let turns = self.routes.iter().flatten();
        std::iter::once(self.anchor)
            .chain(turns.filter_map(|turn| if let Turn::To(id) = turn { Some(*id) } else { None }))
    }

    /// Where a route ends.
    pub fn end(&self, route: &[Turn]) -> ExprId {
        route
            .iter()
            .rev()
            .find_map(|turn| if let Turn::To(id) = turn { Some(*id) } else { None })
            .unwrap_or(self.anchor)
    }
}

pub(super) struct Requirement {
    /// Its first goal.
    goal: usize,
    pub met: bool,
    /// Why it cannot be met, once that is known.
    pub obstacle: Option<String>,
}

pub(super) struct Goals<'a> {
    language: &'a Language,
    criterion: Criterion,
    pub routes: Routes<'a>,
    pub goals: Vec<Goal>,
    pub requirements: Vec<Requirement>,
    /// For each expression, the goals anchored there that the rules do not rule out.
    pub anchored: Vec<Vec<usize>>,
    index: Index,
    turns: usize,
}

impl<'a> Goals<'a> {
    pub fn new(language: &'a Language, criterion: Criterion) -> Result<Self, Error> {
        let (routes, count) = (Routes::new(language, language.root), language.grammar.nodes.len());
        let (anchored, index) = (vec![Vec::new(); count], Index::new(count));
        let mut goals = Self {
            language,
            criterion,
            routes,
            goals: Vec::new(),
            requirements: Vec::new(),
            anchored,
            index,
            turns: 0,
        };
        let mut terminals = FxHashMap::default();
        for id in language.reachable(language.root) {
            match criterion {
                Criterion::Terminal if language.expr(id).is_terminal() => {
                    let requirement = *terminals.entry(language.expr(id).symbol()).or_insert(goals.requirements.len());
                    goals.add_to(requirement, id, Vec::new())?;
                }
                Criterion::Production => goals.add_productions(id)?,
                Criterion::Pairwise => goals.add_productions(id).and_then(|()| goals.add_pairs(id))?,
                Criterion::KPath(0) => return Err(Error::Criterion("a k-path has at least one symbol".to_owned())),
                Criterion::KPath(k) => goals.add_paths(id, k)?,
                _ => {}
            }
        }
        Ok(goals)
    }

    pub fn is_open(&self, goal: usize) -> bool {
        !self.requirements[self.goals[goal].requirement].met
    }

    /// Whether a requirement that could be met is not.
    pub fn has_open(&self) -> bool {
        self.requirements.iter().any(|requirement| !requirement.met && requirement.obstacle.is_none())
    }

    /// Marks what a derivation meets, and tells whether any of that is new.
    pub fn credit(&mut self, tree: &Tree) -> bool {
        let Self { language, goals, requirements, index, .. } = self;
        let mut gained = false;
        index.retain_candidates(tree, |goal, anchor, end| {
            let requirement = &mut requirements[goals[goal].requirement];
            if !requirement.met && has_shape(language, tree, &goals[goal], anchor, end) {
                (requirement.met, gained) = (true, true);
            }
            !requirement.met
        });
        gained
    }

    /// Marks what any derivation of a text meets, and tells whether any of that is new.
    pub fn credit_all(&mut self, mut forest: Forest) -> bool {
        let mut gained = false;
        for (anchor, start, ends) in forest.nodes() {
            for goal in self.anchored[anchor.index()].iter().map(|&goal| &self.goals[goal]) {
                let requirement = &mut self.requirements[goal.requirement];
                if !requirement.met && forest.ends_along(anchor, &goal.routes, start) & ends != 0 {
                    (requirement.met, gained) = (true, true);
                }
            }
        }
        gained
    }

    pub fn score(&self) -> Score {
        let missed = self.requirements.iter().filter(|requirement| !requirement.met).map(|requirement| {
            let goal = &self.goals[requirement.goal];
            let place = goal.routes.last().map_or(goal.anchor, |route| goal.end(route));
            let span =
                Some(self.language.grammar.nodes[if goal.routes.len() > 1 { goal.anchor } else { place }.index()].span);
            Missed { what: self.describe(goal), span, why: requirement.obstacle.clone() }
        });
        let (missed, total): (Vec<_>, _) = (missed.collect(), self.requirements.len());
        Score { met: total - missed.len(), total, missed, bound: None }
    }

    fn add(&mut self, anchor: ExprId, routes: Vec<Vec<Turn>>) -> Result<(), Error> {
        self.add_to(self.requirements.len(), anchor, routes)
    }

    fn add_to(&mut self, requirement: usize, anchor: ExprId, routes: Vec<Vec<Turn>>) -> Result<(), Error> {
        self.spend(8 + routes.iter().map(Vec::len).sum::<usize>())?;
        let goal = Goal { anchor, routes, requirement };
        let obstacle = self.obstacle(&goal);
        if obstacle.is_none() {
            self.anchored[anchor.index()].push(self.goals.len());
            self.index.add(&goal, self.goals.len());
        }
        match self.requirements.get_mut(requirement) {
            Some(known) => known.obstacle = obstacle.and(known.obstacle.take()),
            None => self.requirements.push(Requirement { goal: self.goals.len(), met: false, obstacle }),
        }
        self.goals.push(goal);
        Ok(())
    }

    fn spend(&mut self, turns: usize) -> Result<(), Error> {
        self.turns += turns;
        if self.turns > MOST_TURNS {
            let count = self.requirements.len();
            return Err(Error::Criterion(format!(
                "this criterion asks too much of this grammar: stopped at {count} requirements"
            )));
        }
        Ok(())
    }

    /// Why no sentence can meet a goal, if the rules alone show that.
    fn obstacle(&self, goal: &Goal) -> Option<String> {
        let language = self.language;
        let repeated = goal.routes.iter().filter(|route| route.last() == Some(&Turn::More));
        let mut needed = goal.nodes().chain(repeated.flat_map(|route| language.inside(goal.end(route))));
        let Some(mut id) = needed.find(|&id| !language.shortest.has(id)) else {
            return (!self.routes.reaches(goal.anchor))
                .then(|| "every way to it needs a part that has no sentence".to_owned());
        };
        for _ in 0..language.grammar.nodes.len().min(1000) {
            id = language.inside(id).find(|&inner| !language.shortest.has(inner)).unwrap_or(id);
        }
        Some(match language.expr(id) {
            Expr::Tokens(_) => format!("the lexer gives the parser no token {}", language.describe(id)),
            Expr::Prose => format!("it needs {}, which is prose", language.describe(id)),
            Expr::Nothing => format!("it needs {}, which matches no text", language.describe(id)),
            _ if language.productive[id.index()] => {
                "its shortest sentence is too long, or needs a token that no text yields".to_owned()
            }
            _ => "it has no sentence".to_owned(),
        })
    }

    /// The ways that a choice, an option or a repetition can go.
    fn blocks(&self, id: ExprId) -> Vec<Turn> {
        match self.language.expr(id) {
            Expr::Choice(ways) => ways.iter().map(|way| Turn::To(way.expr)).collect(),
            Expr::Repeat { min, max, .. } if *max != Some(*min) => vec![Turn::Fewest, Turn::More],
            _ => Vec::new(),
        }
    }

    fn add_productions(&mut self, id: ExprId) -> Result<(), Error> {
        let (language, blocks) = (self.language, self.blocks(id));
        if id == language.grammar.rule(language.owner(id)).body && !matches!(language.expr(id), Expr::Choice(_)) {
            self.add(id, Vec::new())?;
        }
        blocks.into_iter().try_for_each(|block| self.add(id, vec![vec![block]]))
    }

    /// The routes from `id` to each expression that `stops`, not going past those.
    fn routes_to(
        &mut self,
        id: ExprId,
        mut route: Vec<Turn>,
        stops: impl Fn(&Self, ExprId) -> bool,
    ) -> Result<Vec<(ExprId, Vec<Turn>)>, Error> {
        let (mut found, mut pending) = (Vec::new(), vec![(id, route.len())]);
        while let Some((id, depth)) = pending.pop() {
            route.truncate(depth);
            route.push(Turn::To(id));
            if stops(self, id) {
                found.push((id, route.clone()));
                self.spend(route.len())?;
            } else {
                let first = pending.len();
                pending.extend(self.language.inside(id).map(|inner| (inner, depth + 1)));
                pending[first..].reverse();
                self.spend(1)?;
            }
        }
        Ok(found)
    }

    /// Pairs the ways of choices that lie in different items of a sequence, with no other choice above them.
    fn add_pairs(&mut self, id: ExprId) -> Result<(), Error> {
        let Expr::Sequence(items) = self.language.expr(id) else { return Ok(()) };
        let mut earlier: Vec<Vec<Turn>> = Vec::new();
        for &item in items {
            let stops = |goals: &Self, id: ExprId| {
                !goals.language.productive[id.index()]
                    || matches!(goals.language.expr(id), Expr::Choice(_) | Expr::Repeat { .. })
            };
            let choices = self.routes_to(item, Vec::new(), stops)?;
            let ways = choices.iter().flat_map(|(choice, route)| {
                self.blocks(*choice).into_iter().map(move |block| [route, &[block][..]].concat())
            });
            let ways: Vec<Vec<Turn>> = ways.collect();
            for (first, second) in earlier.iter().flat_map(|first| ways.iter().map(move |second| (first, second))) {
                self.add(id, vec![first.clone(), second.clone()])?;
            }
            earlier.extend(ways);
        }
        Ok(())
    }

    /// Adds the chains of `k` symbols that begin with `id`, and from the root also those that end sooner.
    fn add_paths(&mut self, id: ExprId, k: usize) -> Result<(), Error> {
        let language = self.language;
        let is_symbol = |id| language.expr(id).is_symbol();
        let mut pending = Vec::from_iter(is_symbol(id).then_some((id, Vec::new(), 1)));
        while let Some((last, route, length)) = pending.pop() {
            let body = language.inside(last).next().filter(|_| length < k);
            let longer =
                body.map_or(Ok(Vec::new()), |body| self.routes_to(body, route.clone(), |_, id| is_symbol(id)))?;
            if longer.is_empty() && (length == k || id == language.root) {
                self.add(id, vec![route])?;
            }
            pending.extend(longer.into_iter().rev().map(|(next, route)| (next, route, length + 1)));
        }
        Ok(())
    }

    fn describe(&self, goal: &Goal) -> String {
        let language = self.language;
        let way = |route: &Vec<Turn>| {
            let end = goal.end(route);
            let (rule, what) = (language.describe_owner(end), language.describe(end));
            match (route.last(), language.expr(end)) {
                (Some(Turn::Fewest), Expr::Repeat { min: 0, .. }) => format!("{rule} without {what}"),
                (Some(Turn::More), Expr::Repeat { min: 0, .. }) => format!("{rule} with {what}"),
                (Some(Turn::Fewest), Expr::Repeat { min, .. }) => format!("{rule} with just {min} in {what}"),
                (Some(Turn::More), Expr::Repeat { min, .. }) => format!("{rule} with more than {min} in {what}"),
                _ => format!("{rule} as {what}"),
            }
        };
        match self.criterion {
            Criterion::Terminal => language.describe(goal.anchor),
            Criterion::KPath(_) => {
                let symbols = goal.nodes().filter(|&id| language.expr(id).children().next().is_none());
                symbols.map(|id| language.describe(id)).collect::<Vec<_>>().join(" > ")
            }
            _ if goal.routes.is_empty() => way(&Vec::new()),
            _ => goal.routes.iter().map(way).collect::<Vec<_>>().join(", and then "),
        }
    }
}
