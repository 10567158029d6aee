//! Directed graphs of expressions, rules or anything else that is numbered from 0.

use std::hash::Hash;

use rustc_hash::FxHashSet;

/// Edges in both directions.
pub(crate) struct Graph<Id> {
    forward: Vec<Vec<Id>>,
    backward: Vec<Vec<Id>>,
}

/// The strongly connected components of a [`Graph`].
pub(crate) struct Components<Id> {
    /// Each comes after all that it leads to.
    pub members: Vec<Vec<Id>>,
    /// Whether each node lies on a cycle.
    pub on_cycle: Vec<bool>,
}

fn index(id: impl Into<u32>) -> usize {
    id.into() as usize
}

impl<Id: Copy + Eq + From<u32> + Into<u32>> Graph<Id> {
    pub fn new(count: usize, edges: impl FnMut(Id) -> Vec<Id>) -> Self {
        let forward: Vec<_> = (0..count as u32).map(Id::from).map(edges).collect();
        let mut backward = vec![Vec::new(); count];
        for (targets, from) in forward.iter().zip(0..) {
            targets.iter().for_each(|&to| backward[index(to)].push(Id::from(from)));
        }
        Self { forward, backward }
    }

    pub fn children(&self, id: Id) -> &[Id] {
        &self.forward[index(id)]
    }

    pub fn parents(&self, id: Id) -> &[Id] {
        &self.backward[index(id)]
    }

    pub fn ids(&self) -> impl Iterator<Item = Id> + use<Id> {
        (0..self.forward.len() as u32).map(Id::from)
    }

    /// What `roots` lead to, each after those that it leads to, cycles apart.
    pub fn postorder(&self, roots: impl IntoIterator<Item = Id>) -> Vec<Id> {
        let (mut seen, mut order) = (vec![false; self.forward.len()], Vec::new());
        roots.into_iter().for_each(|id| visit(&|id| self.children(id), id, &mut seen, &mut order));
        order
    }

    /// For each node, whether following `next` from `roots` leads to it.
    pub fn closure<'s>(&'s self, roots: impl IntoIterator<Item = Id>, next: impl Fn(Id) -> &'s [Id]) -> Vec<bool> {
        let (mut seen, mut order) = (vec![false; self.forward.len()], Vec::new());
        roots.into_iter().for_each(|id| visit(&next, id, &mut seen, &mut order));
        seen
    }

    /// Which nodes are among `roots`, or are led to by one.
    pub fn reached_from(&self, roots: impl IntoIterator<Item = Id>) -> Vec<bool> {
        self.closure(roots, |id| self.children(id))
    }

    /// Which nodes are, or lead to, one that passes `test`.
    pub fn leading_to(&self, test: impl Fn(Id) -> bool) -> Vec<bool> {
        self.closure(self.ids().filter(|&id| test(id)), |id| self.parents(id))
    }

    /// Kosaraju's algorithm.
    pub fn components(&self) -> Components<Id> {
        let mut seen = vec![false; self.forward.len()];
        let mut on_cycle = seen.clone();
        let mut members = Vec::new();
        for id in self.postorder(self.ids()).into_iter().rev() {
            let mut component = Vec::new();
            visit(&|id| self.parents(id), id, &mut seen, &mut component);
            if component.is_empty() {
                continue;
            }
            if component.len() > 1 || self.children(id).contains(&id) {
                component.iter().for_each(|&member| on_cycle[index(member)] = true);
            }
            members.push(component);
        }
        members.reverse();
        Components { members, on_cycle }
    }

    /// One cycle from each component that has any.
    pub fn cycles(&self) -> Vec<Vec<Id>> {
        let components = self.components();
        let cycle = |members: &Vec<Id>| {
            let inside: FxHashSet<u32> = members.iter().map(|&id| id.into()).collect();
            let next = |&id: &Id| self.children(id).iter().copied().find(|&next| inside.contains(&next.into()));
            let mut seen = FxHashSet::default();
            let walk = std::iter::successors(members.iter().copied().min_by_key(|&id| index(id)), next);
            let path: Vec<Id> = walk.take_while(|&id| seen.insert(index(id))).collect();
            let again = next(path.last()?)?;
            Some(path.into_iter().skip_while(|&id| id != again).collect())
        };
        components.members.iter().filter(|members| components.on_cycle[index(members[0])]).filter_map(cycle).collect()
    }
}

/// What following `next` from `root` leads to, nearest first.
pub(crate) fn breadth_first<Id: Copy + Eq + Hash, Next: Iterator<Item = Id>>(
    root: Id,
    next: impl Fn(Id) -> Next,
) -> Vec<Id> {
    let (mut found, mut seen, mut at) = (vec![root], FxHashSet::from_iter([root]), 0);
    while let Some(&id) = found.get(at) {
        found.extend(next(id).filter(|&child| seen.insert(child)));
        at += 1;
    }
    found
}

/// Appends the unseen part of a depth-first search to `order`, in postorder.
fn visit<'e, Id: Copy + Into<u32> + 'e>(
    edges: &impl Fn(Id) -> &'e [Id],
    root: Id,
    seen: &mut [bool],
    order: &mut Vec<Id>,
) {
    if std::mem::replace(&mut seen[index(root)], true) {
        return;
    }
    let mut path = vec![(root, edges(root).iter())];
    while let Some((id, rest)) = path.last_mut() {
        match rest.find(|&&next| !std::mem::replace(&mut seen[index(next)], true)) {
            Some(&next) => path.push((next, edges(next).iter())),
            None => {
                order.push(*id);
                path.pop();
            }
        }
    }
}
