//! Where the named parts of one sentence lie, and the fields that wait for them.
//!
//! A field is settled, or in parsing checked, when the outermost scope of its names ends. Until then a binary field
//! holds zeros in the text and any other takes no room.

use std::ops::Range;

use crate::Language;
use crate::model::{Expr, ExprId, Field, RuleId};

pub(super) const NONE: usize = usize::MAX;

/// A node of a recorded rule.
#[derive(Clone, Copy)]
pub(super) struct Record {
    pub rule: RuleId,
    pub parent: usize,
    pub start: usize,
    pub end: usize,
    /// The first record that is not inside it, or [`NONE`] while it is open.
    pub after: usize,
    pub first_slot: usize,
}

/// A field that depends on other parts.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub node: ExprId,
    /// The innermost record around it.
    pub home: usize,
    /// The record whose end it waits for.
    pub due: usize,
    /// The first record that begins after it.
    pub later: usize,
    pub at: usize,
    pub width: usize,
    pub packed: u64,
    /// The value of a [`SPOILER`](crate::tree::SPOILER), if it is to be wrong.
    pub spoiler: Option<u64>,
    pub settled: bool,
}

/// A state of a [`Ledger`] to go back to.
#[derive(Clone, Copy)]
pub(crate) struct LedgerMark {
    records: usize,
    slots: usize,
    open: usize,
}

pub(crate) struct Ledger<'a> {
    pub(super) language: &'a Language,
    pub(super) records: Vec<Record>,
    pub(super) slots: Vec<Slot>,
    /// The innermost open record.
    pub(super) open: usize,
    /// Texts to copy that have been written out: the scope, the name and the text.
    pub(super) saved: Vec<(usize, RuleId, Vec<u8>)>,
    pub(super) scratch: Vec<u8>,
    /// The first field whose value did not fit.
    pub fault: Option<ExprId>,
}

impl<'a> Ledger<'a> {
    pub fn new(language: &'a Language) -> Self {
        let (records, slots, saved, scratch) = Default::default();
        Self { language, records, slots, open: NONE, saved, scratch, fault: None }
    }

    /// Makes ready for another sentence.
    pub fn clear(&mut self) {
        self.go_back(LedgerMark { records: 0, slots: 0, open: NONE });
        self.saved.clear();
    }

    pub fn mark(&self) -> LedgerMark {
        LedgerMark { records: self.records.len(), slots: self.slots.len(), open: self.open }
    }

    /// Forgets all since the mark. No field from before it may have been settled since.
    pub fn go_back(&mut self, mark: LedgerMark) {
        self.records.truncate(mark.records);
        self.slots.truncate(mark.slots);
        (self.open, self.fault) = (mark.open, None);
        let mut index = mark.open;
        while let Some(record) = self.records.get_mut(index).filter(|record| record.after != NONE) {
            (record.after, index) = (NONE, record.parent);
        }
    }

    pub fn open(&mut self, rule: RuleId, at: usize) {
        self.records.push(Record {
            rule,
            parent: self.open,
            start: at,
            end: at,
            after: NONE,
            first_slot: self.slots.len(),
        });
        self.open = self.records.len() - 1;
    }

    pub(super) fn field(&self, node: ExprId) -> &'a Field {
        match self.language.expr(node) {
            Expr::Field(field) => field,
            _ => unreachable!("only fields have slots"),
        }
    }

    pub(super) fn add(&mut self, node: ExprId, place: Range<usize>, packed: u64, spoiler: Option<u64>) {
        let (home, later) = (self.open, self.records.len());
        let names = self.language.scopes.names[node.index()].iter();
        let due = names.filter_map(|&name| self.scope(home, name)).min().unwrap_or(NONE);
        self.slots.push(Slot {
            node,
            home,
            due,
            later,
            at: place.start,
            width: place.len(),
            packed,
            spoiler,
            settled: false,
        });
    }

    pub(super) fn end_record(&mut self, at: usize) -> usize {
        let (index, after) = (self.open, self.records.len());
        let record = &mut self.records[index];
        (record.end, record.after, self.open) = (at, after, record.parent);
        index
    }

    /// A record and those around it.
    pub(super) fn ancestors(&self, index: usize) -> impl Iterator<Item = usize> + '_ {
        let known = |index: usize| (index != NONE).then_some(index);
        std::iter::successors(known(index), move |&index| known(self.records[index].parent))
    }

    pub(super) fn scope(&self, home: usize, name: RuleId) -> Option<usize> {
        self.ancestors(home).find(|&index| self.language.scopes.derives(self.records[index].rule, name))
    }

    /// The records that a name stands for, for a field in `home`.
    pub(super) fn instances(&self, home: usize, name: RuleId) -> impl Iterator<Item = usize> + '_ {
        let scope = self.scope(home, name).unwrap_or(NONE);
        let (own, end) =
            self.records.get(scope).map_or((name, 0), |record| (record.rule, record.after.min(self.records.len())));
        let mut index = scope;
        std::iter::from_fn(move || {
            while index < end {
                let (here, record) = (index, &self.records[index]);
                let skips = record.rule == name || (record.rule == own && here != scope);
                index = if skips { record.after } else { here + 1 };
                if record.rule == name {
                    return Some(here);
                }
            }
            None
        })
    }
}
