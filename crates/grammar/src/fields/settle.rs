//! Fills in the fields of a text that is being made, once their parts are complete.

use super::ledger::{Ledger, NONE, Record, Slot};
use super::measure::Blocked;
use super::number::write;
use crate::model::{ExprId, Field, RuleId};

impl Ledger<'_> {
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
            slot.spoiler.and_then(|spoiler| Some((spoiler, field.numbers().nth(spoiler as usize / 2)?)))
        {
            let wrong =
                if spoiler % 2 == 0 { number.of(packed).wrapping_add(1) } else { number.of(packed).wrapping_sub(1) };
            packed = number.set(packed, wrong);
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
}
