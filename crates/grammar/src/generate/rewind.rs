//! How the walker takes decisions back, and forgets those that it no longer can.

use std::io::Write;

use super::walker::{Aim, Registers, Task, Walker};
use crate::Error;
use crate::fields::LedgerMark;
use crate::model::{Expr, ExprId};

/// The latest checkpoints stay when text is written out.
const KEPT_CHECKPOINTS: usize = 512;

#[derive(Clone, Copy)]
pub(super) struct Checkpoint {
    popped: usize,
    length: u64,
    steps: usize,
    ledger: LedgerMark,
    registers: Registers,
}

impl Walker<'_> {
    /// Notes a task that has just been popped, with a checkpoint if it decides anything.
    pub(super) fn remember(&mut self, task: Task) {
        let decides = match task {
            Task::Derive(id, aim) => match self.language.expr(id) {
                Expr::Choice(_) | Expr::Repeat { .. } | Expr::Tokens(_) | Expr::Class(_) => true,
                _ => self.language.plain[id.index()] && !matches!(aim, Aim::Planned(_)),
            },
            _ => false,
        };
        if decides {
            let (length, steps, ledger) = (self.length(), self.tree.steps.len(), self.ledger.mark());
            self.checkpoints.push(Checkpoint {
                popped: self.popped.len(),
                length,
                steps,
                ledger,
                registers: self.registers,
            });
        }
        self.popped.push((self.stack.len(), task));
    }

    pub(super) fn go_back(&mut self, count: usize) -> bool {
        self.checkpoints.truncate((self.checkpoints.len() + 1).saturating_sub(count).max(1));
        let Some(checkpoint) = self.checkpoints.pop() else { return false };
        for (place, task) in self.popped.drain(checkpoint.popped..).rev() {
            self.stack.truncate(place);
            self.stack.push(task);
        }
        self.text.truncate((checkpoint.length - self.written) as usize);
        self.tree.steps.truncate(checkpoint.steps);
        self.ledger.go_back(checkpoint.ledger);
        (self.registers, self.rattled) = (checkpoint.registers, true);
        true
    }

    /// Begins a subtraction again with half the room, if it had any. A long text is seldom excluded by its last few
    /// decisions, which is all that a setback would change.
    pub(super) fn halve(&mut self, id: ExprId, start: u64, room: u64) -> Option<()> {
        if room == 0 || self.language.scopes.involves(id) {
            return None;
        }
        let room = room.min(self.length() - start) / 2;
        self.rooms.insert(id, room);
        self.text.truncate((start - self.written) as usize);
        self.last_growth = (start, self.steps);
        self.checkpoints.clear();
        self.stack.push(Task::Derive(id, Aim::Until(start + room)));
        Some(())
    }

    /// Writes out the text that can no longer change, and tells whether it forgot how any was made.
    pub(super) fn write_out(&mut self, out: &mut dyn Write) -> Result<bool, Error> {
        let has_fields = self.language.scopes.involves(self.language.root);
        let kept = self.checkpoints.len().checked_sub(KEPT_CHECKPOINTS).filter(|_| !has_fields);
        let (length, registers) = kept.map_or((self.length(), self.registers), |at| {
            (self.checkpoints[at].length, self.checkpoints[at].registers)
        });
        if registers.subtractions == 0 && length != self.written && self.ledger.release(&self.text) {
            out.write_all(self.text.drain(..(length - self.written) as usize).as_slice())?;
            self.written = length;
        } else if kept.is_none_or(|older| older < KEPT_CHECKPOINTS) {
            return Ok(false);
        }
        let popped = kept.map_or(self.popped.len(), |at| self.checkpoints[at].popped);
        self.checkpoints.drain(..kept.unwrap_or(self.checkpoints.len()));
        self.checkpoints.iter_mut().for_each(|checkpoint| checkpoint.popped -= popped);
        self.popped.drain(..popped);
        Ok(true)
    }
}
