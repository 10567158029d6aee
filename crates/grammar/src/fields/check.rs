//! Checks the fields that were read from a text, and lets the lengths among them bound the parts that follow.

use std::ops::Range;

use super::ledger::{Ledger, NONE, Slot};
use crate::model::{Computed, ExprId, Function, Part, RuleId, Value};

/// How many of the latest fields, and of the innermost open parts, can bound where a part ends.
const RECENT: usize = 16;

/// A field that does not agree with its parts.
pub(crate) struct Mismatch {
    pub node: ExprId,
    pub place: Range<usize>,
    /// What it should hold, if any value would do.
    pub right: Option<u64>,
}

impl Ledger<'_> {
    /// Notes a field that was read from the text, to be checked when its scope ends.
    pub fn expect(&mut self, node: ExprId, place: Range<usize>, packed: u64) {
        self.add(node, place, packed, None);
        self.slots.last_mut().into_iter().for_each(|slot| slot.settled = true);
    }

    /// Ends the innermost open part at `at`, and checks the fields that waited for that.
    pub fn close_checked(&mut self, at: usize, text: &[u8]) -> Result<(), Mismatch> {
        let index = self.end_record(at);
        self.check(index, self.records[index].first_slot, text)
    }

    /// Checks the fields whose names have no scope.
    pub fn check_rest(&mut self, text: &[u8]) -> Result<(), Mismatch> {
        self.check(NONE, 0, text)
    }

    /// Where the text that a copy here repeats lies.
    pub fn original(&self, name: RuleId) -> Range<usize> {
        let first = self.instances(self.open, name).next().map(|index| self.records[index]);
        first.map_or(0..0, |record| record.start..record.end)
    }

    /// How far the open parts can reach, going by the lengths that have been read.
    pub fn limit(&self) -> usize {
        let mut limit = usize::MAX;
        for slot in self.slots.iter().rev().take(RECENT) {
            for number in self.field(slot.node).numbers() {
                let Value::Computed(computed @ Computed { function: Function::Length, .. }) = number.value else {
                    continue;
                };
                let scaled = (i128::from(number.of(slot.packed)) - i128::from(computed.plus)).max(0) as u128;
                let length = usize::try_from(scaled.saturating_mul(computed.per.into()) / u128::from(computed.times));
                for part in &computed.parts {
                    let Some(start) =
                        (if let Part::Rule(name) = part { self.open_instance(slot.home, *name) } else { None })
                    else {
                        continue;
                    };
                    limit = limit.min(start.saturating_add(length.unwrap_or(usize::MAX)));
                }
            }
        }
        limit
    }

    /// The start of the open record that a name stands for, if it is near.
    fn open_instance(&self, home: usize, name: RuleId) -> Option<usize> {
        let (scope, mut start) = (self.scope(home, name)?, None);
        for index in self.ancestors(self.open).take(RECENT) {
            let record = &self.records[index];
            if record.rule == name {
                start = Some(record.start);
            } else if record.rule == self.records[scope].rule && index != scope {
                start = None;
            }
            if index == scope {
                return start;
            }
        }
        None
    }

    fn check(&mut self, due: usize, first_slot: usize, text: &[u8]) -> Result<(), Mismatch> {
        let mut buffer = std::mem::take(&mut self.scratch);
        buffer.clear();
        let mut slots = (first_slot..self.slots.len()).filter(|&index| self.slots[index].due == due);
        let mismatch = slots.find_map(|index| {
            let Slot { node, at, width, packed, .. } = self.slots[index];
            let (right, fits) = self.evaluate(index, self.field(node), packed, text, &mut buffer).ok()?;
            (!fits || right != packed).then_some(Mismatch { node, place: at..at + width, right: fits.then_some(right) })
        });
        self.scratch = buffer;
        mismatch.map_or(Ok(()), Err)
    }
}
