//! The store of expressions. Equal expressions are one node, and operands come before their users.

use std::hash::BuildHasher;
use std::rc::Rc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::bounds::Bounds;
use probity_model::op::{Binary, Unary, mask};

/// An expression in an [`Arena`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Expr(pub(crate) u32);

impl Expr {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// Something that the solver may change. Variables are numbered from 0 in the order of their making.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Variable(pub u32);

/// A table of constants in an [`Arena`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TableId(pub(crate) u32);

/// The top of an expression.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// A number.
    Constant(u64),
    /// An unknown.
    Variable(Variable),
    /// An operation on one value.
    Unary(Unary, Expr),
    /// An operation on two.
    Binary(Binary, Expr, Expr),
    /// The bits from this one up.
    Extract(Expr, u8),
    /// The high part and the low part.
    Concat(Expr, Expr),
    /// A condition, the value if it holds, and the value if not.
    Ite(Expr, Expr, Expr),
    /// An entry of a table; zero past its end.
    Lookup(TableId, Expr),
}

impl Kind {
    /// The expressions directly below.
    #[inline]
    pub fn operands(self) -> impl Iterator<Item = Expr> {
        let (first, second, third) = match self {
            Self::Constant(_) | Self::Variable(_) => (None, None, None),
            Self::Unary(_, a) | Self::Extract(a, _) | Self::Lookup(_, a) => (Some(a), None, None),
            Self::Binary(_, a, b) | Self::Concat(a, b) => (Some(a), Some(b), None),
            Self::Ite(condition, a, b) => (Some(condition), Some(a), Some(b)),
        };
        first.into_iter().chain(second).chain(third)
    }

    pub(crate) fn map(self, new: impl Fn(Expr) -> Expr) -> Self {
        match self {
            Self::Constant(_) | Self::Variable(_) => self,
            Self::Unary(op, a) => Self::Unary(op, new(a)),
            Self::Binary(op, a, b) => Self::Binary(op, new(a), new(b)),
            Self::Extract(a, low) => Self::Extract(new(a), low),
            Self::Concat(a, b) => Self::Concat(new(a), new(b)),
            Self::Ite(condition, a, b) => Self::Ite(new(condition), new(a), new(b)),
            Self::Lookup(table, a) => Self::Lookup(table, new(a)),
        }
    }
}

/// The variables that an expression mentions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Support {
    None,
    One(Variable),
    Many,
}

pub(crate) struct Table {
    pub entries: Rc<[u64]>,
    pub bounds: Bounds,
    /// Stands for the entries in the cache, which outlives the arena.
    pub digest: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Node {
    pub kind: Kind,
    pub value: u64,
    pub bounds: Bounds,
    pub support: Support,
    pub depth: u32,
    pub width: u8,
    /// The width of the last operand.
    pub from: u8,
}

impl Node {
    /// The value, given those of the operands. A variable has the value that it was made with.
    #[inline]
    pub fn compute(&self, tables: &[Table], of: impl Fn(Expr) -> u64) -> u64 {
        match self.kind {
            Kind::Constant(_) | Kind::Variable(_) => self.value,
            Kind::Unary(op, a) => op.apply(of(a), self.from, self.width),
            Kind::Binary(op, a, b) => op.apply(of(a), of(b), self.from),
            Kind::Extract(a, low) => of(a) >> low & mask(self.width),
            Kind::Concat(high, low) => of(high) << self.from | of(low),
            Kind::Ite(condition, a, b) => of(if of(condition) != 0 { a } else { b }),
            Kind::Lookup(table, index) => *tables[table.0 as usize].entries.get(of(index) as usize).unwrap_or(&0),
        }
    }
}

/// The expressions of one run. Its constructors simplify.
#[derive(Default)]
pub struct Arena {
    pub(crate) nodes: Vec<Node>,
    pub(crate) tables: Vec<Table>,
    pub(crate) variables: Vec<Expr>,
    /// Rewrites under way, and those done since the outermost began: this bounds the simplifier's recursion.
    pub(crate) rewriting: (u32, u32),
    known: FxHashMap<(Kind, u8), Expr>,
    known_tables: FxHashMap<Rc<[u64]>, TableId>,
    table_entries: usize,
}

impl Arena {
    /// A constant; bits beyond the width are dropped.
    pub fn constant(&mut self, value: u64, width: u8) -> Expr {
        let value = value & mask(width);
        let new = Expr(self.nodes.len() as u32);
        let expr = *self.known.entry((Kind::Constant(value), width)).or_insert(new);
        if expr == new {
            let (kind, bounds) = (Kind::Constant(value), Bounds::exactly(value));
            self.nodes.push(Node { kind, value, bounds, support: Support::None, depth: 0, width, from: 0 });
        }
        expr
    }

    /// A new variable that has this value in the run.
    pub fn variable(&mut self, value: u64, width: u8) -> Expr {
        let (variable, expr) = (Variable(self.variables.len() as u32), Expr(self.nodes.len() as u32));
        let (kind, support) = (Kind::Variable(variable), Support::One(variable));
        let (value, bounds) = (value & mask(width), Bounds::any(width));
        self.nodes.push(Node { kind, value, bounds, support, depth: 1, width, from: 0 });
        self.variables.push(expr);
        expr
    }

    /// Stores a table for [`Arena::lookup`].
    pub fn table(&mut self, entries: &[u64]) -> TableId {
        if let Some(&table) = self.known_tables.get(entries) {
            return table;
        }
        let (table, entries) = (TableId(self.tables.len() as u32), Rc::<[u64]>::from(entries));
        self.table_entries += entries.len();
        let digest = FxBuildHasher.hash_one(&entries);
        self.tables.push(Table { bounds: Bounds::of_all(&entries), digest, entries: entries.clone() });
        self.known_tables.insert(entries, table);
        table
    }

    /// The entries of a table.
    pub fn entries(&self, table: TableId) -> &[u64] {
        &self.tables[table.0 as usize].entries
    }

    /// The top of an expression.
    pub fn kind(&self, expr: Expr) -> Kind {
        self.nodes[expr.index()].kind
    }

    /// Its value in the run.
    pub fn value(&self, expr: Expr) -> u64 {
        self.nodes[expr.index()].value
    }

    /// Its width in bits.
    pub fn width(&self, expr: Expr) -> u8 {
        self.nodes[expr.index()].width
    }

    /// The length of its longest chain of operations.
    pub fn depth(&self, expr: Expr) -> u32 {
        self.nodes[expr.index()].depth
    }

    /// Unsigned bounds, least and greatest, that hold for all values of the variables.
    pub fn range(&self, expr: Expr) -> (u64, u64) {
        let bounds = self.bounds(expr);
        (bounds.least, bounds.most)
    }

    /// The value, if it depends on no variable.
    pub fn as_constant(&self, expr: Expr) -> Option<u64> {
        if let Kind::Constant(value) = self.kind(expr) { Some(value) } else { None }
    }

    /// The variable, if the expression mentions exactly one.
    pub fn only_variable(&self, expr: Expr) -> Option<Variable> {
        if let Support::One(variable) = self.nodes[expr.index()].support { Some(variable) } else { None }
    }

    /// The expression that is just this variable.
    pub fn variable_expr(&self, variable: Variable) -> Expr {
        self.variables[variable.0 as usize]
    }

    /// The number of distinct expressions.
    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// Roughly the bytes held.
    pub fn memory(&self) -> usize {
        self.nodes.len() * size_of::<Node>() + self.known.capacity() * 32 + self.table_entries * 8
    }

    pub(crate) fn bounds(&self, expr: Expr) -> Bounds {
        self.nodes[expr.index()].bounds
    }

    /// The node as it is given, or a constant if it can have only one value.
    pub(crate) fn intern(&mut self, kind: Kind, width: u8) -> Expr {
        if let Some(&expr) = self.known.get(&(kind, width)) {
            return expr;
        }
        let bounds = Bounds::any(width);
        let mut node = Node { kind, value: 0, bounds, support: Support::None, depth: 0, width, from: 0 };
        for operand in kind.operands() {
            let operand = &self.nodes[operand.index()];
            node.from = operand.width;
            node.depth = node.depth.max(operand.depth + 1);
            node.support = match (node.support, operand.support) {
                (Support::None, other) | (other, Support::None) => other,
                (one, other) if one == other => one,
                _ => Support::Many,
            };
        }
        node.value = node.compute(&self.tables, |operand| self.value(operand));
        node.bounds = Bounds::of(&node, self);
        if node.support == Support::None || node.bounds.least == node.bounds.most {
            return self.constant(node.value, width);
        }
        let expr = Expr(self.nodes.len() as u32);
        self.known.insert((kind, width), expr);
        self.nodes.push(node);
        expr
    }
}
