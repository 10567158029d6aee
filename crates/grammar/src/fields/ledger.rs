//! Where the named parts of one sentence lie, and the fields that wait for them.
//!
//! A field is settled, or in parsing checked, when the outermost scope of its names ends. Until then a binary field
//! holds zeros in the text and any other takes no room.

use std::ops::Range;

use super::number::{numbers, with_number, write};
use crate::Language;
use crate::model::{Computed, Expr, ExprId, Field, Function, Part, RuleId, Value};

const NONE: usize = usize::MAX;
/// How many of the latest fields, and of the innermost open parts, can bound where a part ends.
const RECENT: usize = 16;

/// A node of a recorded rule.
#[derive(Clone, Copy)]
struct Record {
    rule: RuleId,
    parent: usize,
    start: usize,
    end: usize,
    /// The first record that is not inside it, or [`NONE`] while it is open.
    after: usize,
    first_slot: usize,
}

/// A field that depends on other parts.
#[derive(Clone, Copy)]
struct Slot {
    node: ExprId,
    /// The innermost record around it.
    home: usize,
    /// The record whose end it waits for.
    due: usize,
    /// The first record that begins after it.
    later: usize,
    at: usize,
    width: usize,
    packed: u64,
    /// The value of a [`SPOILER`](crate::tree::SPOILER), if it is to be wrong.
    spoiler: Option<u64>,
    settled: bool,
}

/// A state of a [`Ledger`] to go back to.
#[derive(Clone, Copy)]
pub(crate) struct LedgerMark {
    records: usize,
    slots: usize,
    open: usize,
}

/// A field's parts hold another that is not settled.
struct Blocked;

pub(crate) struct Ledger<'a> {
    language: &'a Language,
    records: Vec<Record>,
    slots: Vec<Slot>,
    /// The innermost open record.
    open: usize,
    /// Texts to copy that have been written out: the scope, the name and the text.
    saved: Vec<(usize, RuleId, Vec<u8>)>,
    scratch: Vec<u8>,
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

    /// Ends the innermost open part at the end of `text`, and fills in the fields that waited for that.
    pub fn close(&mut self, text: &mut Vec<u8>) {
        let index = self.end_record(text.len());
        let Record { first_slot, parent, .. } = self.records[index];
        let mut waiting = usize::MAX;
        loop {
            let mut blocked = 0;
            for slot in first_slot..self.slots.len() {
                let Slot { due, settled, .. } = self.slots[slot];
                blocked += usize::from(due == index && !settled && self.settle(slot, text).is_err());
            }
            if blocked == 0 || std::mem::replace(&mut waiting, blocked) == blocked {
                break;
            }
        }
        while self.slots.len() > first_slot && self.slots.pop_if(|slot| slot.settled).is_some() {}
        for slot in self.slots[first_slot..].iter_mut().filter(|slot| slot.due == index && !slot.settled) {
            slot.due = parent;
            self.fault = self.fault.or((parent == NONE).then_some(slot.node));
        }
    }

    /// Appends a field to `text`, as far as it is known.
    #[inline]
    pub fn put(&mut self, node: ExprId, packed: u64, spoiler: Option<u64>, text: &mut Vec<u8>) {
        let (field, at) = (self.field(node), text.len());
        if !super::Scopes::depends(field) {
            return write(field, packed, text);
        }
        if matches!(field, Field::Binary { .. }) {
            write(field, 0, text);
        }
        self.add(node, at..text.len(), packed, spoiler);
        let slot = self.slots.len() - 1;
        if (matches!(field, Field::Copy(_)) || self.slots[slot].due == NONE) && self.settle(slot, text).is_ok() {
            self.slots.pop();
        }
    }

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
            for number in numbers(self.field(slot.node)) {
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

    /// Forgets the parts that have ended, so that `text` can be written out and dropped. Refuses while it is needed.
    pub fn release(&mut self, text: &[u8]) -> bool {
        let mut chain: Vec<usize> = self.ancestors(self.open).collect();
        let scopes = &self.language.scopes;
        if self.slots.iter().any(|slot| !slot.settled)
            || chain.iter().any(|&index| scopes.held[self.records[index].rule.index()])
        {
            return false;
        }
        chain.reverse();
        let (mut records, mut saved) = (Vec::new(), Vec::new());
        for (new, &old) in chain.iter().enumerate() {
            let rule = self.records[old].rule;
            for &name in scopes.copied.iter().filter(|&&name| scopes.derives(rule, name)) {
                saved.extend(self.copy_of(old, name, text).ok().flatten().map(|copy| (new, name, copy.to_vec())));
            }
            records.push(Record { rule, parent: new.wrapping_sub(1), start: 0, end: 0, after: NONE, first_slot: 0 });
        }
        (self.open, self.records, self.saved) = (records.len().wrapping_sub(1), records, saved);
        self.slots.clear();
        true
    }

    fn field(&self, node: ExprId) -> &'a Field {
        match self.language.expr(node) {
            Expr::Field(field) => field,
            _ => unreachable!("only fields have slots"),
        }
    }

    fn add(&mut self, node: ExprId, place: Range<usize>, packed: u64, spoiler: Option<u64>) {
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

    fn end_record(&mut self, at: usize) -> usize {
        let (index, after) = (self.open, self.records.len());
        let record = &mut self.records[index];
        (record.end, record.after, self.open) = (at, after, record.parent);
        index
    }

    /// A record and those around it.
    fn ancestors(&self, index: usize) -> impl Iterator<Item = usize> + '_ {
        let known = |index: usize| (index != NONE).then_some(index);
        std::iter::successors(known(index), move |&index| known(self.records[index].parent))
    }

    fn scope(&self, home: usize, name: RuleId) -> Option<usize> {
        self.ancestors(home).find(|&index| self.language.scopes.derives(self.records[index].rule, name))
    }

    /// The records that a name stands for, for a field in `home`.
    fn instances(&self, home: usize, name: RuleId) -> impl Iterator<Item = usize> + '_ {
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

    /// Whether a field other than `slot` waits in a record, and can change its bytes or, with `sized`, its length.
    fn blocks(&self, index: usize, slot: usize, sized: bool) -> bool {
        let record = &self.records[index];
        let others = self.slots.iter().enumerate().skip(record.first_slot).filter(|(other, _)| *other != slot);
        let mut inside = others.map(|(_, other)| other).take_while(|other| (index..record.after).contains(&other.home));
        inside.any(|other| !(other.settled || sized && other.width > 0))
    }

    fn copy_of<'t>(&'t self, home: usize, name: RuleId, text: &'t [u8]) -> Result<Option<&'t [u8]>, Blocked> {
        let scope = self.scope(home, name);
        if let Some(saved) = self.saved.iter().find(|saved| (Some(saved.0), saved.1) == (scope, name)) {
            return Ok(Some(&saved.2));
        }
        match self.instances(home, name).next() {
            Some(index) if self.blocks(index, NONE, false) => Err(Blocked),
            first => Ok(first.map(|index| &text[self.records[index].start..self.records[index].end])),
        }
    }

    fn settle(&mut self, index: usize, text: &mut Vec<u8>) -> Result<(), Blocked> {
        let (slot, mut bytes) = (self.slots[index], std::mem::take(&mut self.scratch));
        bytes.clear();
        let outcome = self.spell(index, text, &mut bytes);
        if let Ok(fits) = outcome {
            self.fault = self.fault.or((!fits).then_some(slot.node));
            self.slots[index].settled = true;
            if slot.width > 0 {
                text[slot.at..slot.at + slot.width].copy_from_slice(&bytes);
            } else {
                text.splice(slot.at..slot.at, bytes.iter().copied());
                self.make_room(index, bytes.len());
            }
        }
        self.scratch = bytes;
        outcome.map(drop)
    }

    /// Puts a slot's bytes in `bytes`, and tells whether its numbers fit.
    fn spell(&self, index: usize, text: &[u8], bytes: &mut Vec<u8>) -> Result<bool, Blocked> {
        let slot = &self.slots[index];
        let field = self.field(slot.node);
        if let Field::Copy(name) = *field {
            bytes.extend(self.copy_of(slot.home, name, text)?.unwrap_or_default());
            match slot.spoiler {
                Some(0) => bytes.push(bytes.last().copied().unwrap_or(b'x')),
                Some(_) => drop(bytes.pop()),
                None => {}
            }
            return Ok(true);
        }
        let (mut packed, fits) = self.evaluate(index, field, slot.packed, text, bytes)?;
        if let Some((spoiler, number)) =
            slot.spoiler.and_then(|spoiler| Some((spoiler, numbers(field).nth(spoiler as usize / 2)?)))
        {
            let wrong =
                if spoiler % 2 == 0 { number.of(packed).wrapping_add(1) } else { number.of(packed).wrapping_sub(1) };
            packed = with_number(packed, number, wrong);
        }
        write(field, packed, bytes);
        Ok(fits)
    }

    /// Moves what lies after a slot that has just been given its bytes.
    fn make_room(&mut self, index: usize, width: usize) {
        let slot = self.slots[index];
        for record in &mut self.records[slot.later..] {
            (record.start, record.end) = (record.start + width, record.end + width);
        }
        let mut around = slot.home;
        while let Some(record) = self.records.get_mut(around).filter(|record| record.after != NONE) {
            (record.end, around) = (record.end + width, record.parent);
        }
        self.slots[index + 1..].iter_mut().for_each(|later| later.at += width);
    }

    /// `packed` with its computed numbers right, and whether they all fit. The end of `buffer` is used and restored.
    fn evaluate(
        &self,
        slot: usize,
        field: &Field,
        mut packed: u64,
        text: &[u8],
        buffer: &mut Vec<u8>,
    ) -> Result<(u64, bool), Blocked> {
        let mut fits = true;
        for number in numbers(field) {
            let Value::Computed(computed) = number.value else { continue };
            let measure = self.measure(slot, computed, text, buffer)?;
            let product = measure.saturating_mul(computed.times);
            let quotient =
                if computed.per.is_power_of_two() { product >> computed.per.ilog2() } else { product / computed.per };
            let value = quotient.checked_add_signed(computed.plus);
            fits &= quotient * computed.per == product && value.is_some_and(|value| value <= number.mask);
            packed = with_number(packed, number, value.unwrap_or(0));
        }
        Ok((packed, fits))
    }

    fn measure(&self, slot: usize, computed: &Computed, text: &[u8], buffer: &mut Vec<u8>) -> Result<u64, Blocked> {
        let Slot { home, at, width, .. } = self.slots[slot];
        let (from, mut count, mut length) = (buffer.len(), 0, 0);
        for part in &computed.parts {
            match part {
                Part::Bytes(bytes) => buffer.extend(bytes),
                Part::Field(field) => {
                    let least = |packed, number: super::number::Number| match *number.value {
                        Value::Range(low, _) => with_number(packed, number, low),
                        Value::Computed(_) => packed,
                    };
                    let (packed, _) = self.evaluate(slot, field, numbers(field).fold(0, least), text, buffer)?;
                    write(field, packed, buffer);
                }
                Part::Rule(name) => {
                    for index in self.instances(home, *name) {
                        let Record { start, end, .. } = self.records[index];
                        match computed.function {
                            Function::Count => count += 1,
                            function if self.blocks(index, slot, function == Function::Length) => return Err(Blocked),
                            Function::Length => length += end - start,
                            _ => {
                                let copy = buffer.len();
                                buffer.extend_from_slice(&text[start..end]);
                                if start <= at && at + width <= end {
                                    buffer[copy + at - start..][..width].fill(0);
                                }
                            }
                        }
                    }
                }
            }
        }
        let bytes = &buffer[from..];
        let measure = match computed.function {
            Function::Count => count,
            Function::Length => (length + bytes.len()) as u64,
            Function::Internet => internet_checksum(bytes).into(),
            Function::Crc32 => crc32fast::hash(bytes).into(),
            Function::Adler32 => adler2::adler32_slice(bytes).into(),
        };
        buffer.truncate(from);
        Ok(measure)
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

/// A field that does not agree with its parts.
pub(crate) struct Mismatch {
    pub node: ExprId,
    pub place: Range<usize>,
    /// What it should hold, if any value would do.
    pub right: Option<u64>,
}

/// RFC 1071. The sum does not depend on byte order or on the width of its words.
fn internet_checksum(bytes: &[u8]) -> u16 {
    let (words, rest) = bytes.as_chunks::<4>();
    let last = rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    let mut sum = words.iter().fold(last, |sum, word| sum + u64::from(u32::from_le_bytes(*word)));
    while sum > 0xFFFF {
        sum = (sum & 0xFFFF) + (sum >> 16);
    }
    !(sum as u16).swap_bytes()
}
