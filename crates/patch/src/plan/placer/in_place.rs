//! Probes that move no instruction, and the slots of short ones.

use std::ops::Range;

use iced_x86::{Code, Instruction};
use probity_binary::Exit;
use probity_model::ModuleAddress;

use super::{MOST_TRIES, Placer, Slots};
use crate::plan::Moment;
use crate::plan::format::{Diversion, Form, JUMP_SIZE};
use crate::plan::graph::Edge;
use crate::plan::space::Byte;

impl Placer<'_> {
    /// A probe that fires if these instructions, of which only the last may fault, are reached.
    pub(super) fn probe_one_of(&mut self, block: u32, code: &[Instruction], slots: Slots) -> Option<Diversion> {
        let code = || code.iter().take(MOST_TRIES).map(|instruction| (ModuleAddress(instruction.ip()), instruction));
        let in_place = code().find_map(|(at, instruction)| {
            self.jump_over(block, self.space.offset(at), None).or_else(|| self.redirect(instruction, Slots::InPadding))
        });
        in_place.or_else(|| {
            code().find_map(|(at, instruction)| {
                self.jump_over(block, self.space.offset(at), Some(slots)).or_else(|| self.redirect(instruction, slots))
            })
        })
    }

    /// Lays a jump over the instruction at `at`; a short one if it may have a slot.
    pub(super) fn jump_over(&mut self, block: u32, at: u32, slots: Option<Slots>) -> Option<Diversion> {
        let form = if slots.is_some() { Form::ShortJump } else { Form::Jump };
        let end = at + form.length();
        let fits = matches!(self.space.at(at), Byte::Code | Byte::Anchor | Byte::Fixed)
            && self.space.is_atomic(at, form.length())
            && self.space.all(at..end, |byte| !matches!(byte, Byte::Foreign | Byte::Slot))
            && self.is_only_way_into(block, at..end);
        if !fits {
            return None;
        }
        let diversion = self.diversion(at, form, at..end, slots.unwrap_or(Slots::InPadding))?;
        self.space.replace(at..at + 1, Byte::Code, Byte::Anchor);
        self.space.replace(at..end, Byte::Padding, Byte::Spare);
        Some(diversion)
    }

    /// Whether no thread can get to the rest of `window` without passing its start, which is in `block`.
    fn is_only_way_into(&self, block: u32, window: Range<u32>) -> bool {
        let (start, end) = (self.space.address(window.start), self.space.address(window.end));
        let is_running = self.moment == Moment::WhileRunning;
        if is_running && self.is_go && self.binary.decoder(&(start..end + 15)).decode().next_ip() < end.0 {
            return false;
        }
        let mut covered =
            (block + 1..self.graph.blocks.len() as u32).take_while(|&it| self.graph.block(it).start < end);
        covered.all(|to| {
            let is_from_inside = |edge: &Edge| match self.graph.block(edge.from).exit {
                Exit::Call { .. } if is_running => false,
                _ => (block..to + u32::from(!is_running)).contains(&edge.from),
            };
            self.graph.ways_into(to).is_some_and(|ways| ways.iter().all(is_from_inside))
        })
    }

    /// Makes a probe of the offset in a direct jump or call.
    pub(super) fn redirect(&mut self, jump: &Instruction, slots: Slots) -> Option<Diversion> {
        let form = match jump.code() {
            code if code == Code::Call_rel32_64 || code.is_jmp_near() || code.is_jcc_near() => Form::Offset,
            code if code.is_jmp_short()
                || code.is_jcc_short()
                || code.is_jcx_short()
                || code.is_loop()
                || code.is_loopcc() =>
            {
                Form::ShortOffset
            }
            _ => return None,
        };
        let (start, end) =
            (self.space.offset(ModuleAddress(jump.ip())), self.space.offset(ModuleAddress(jump.next_ip())));
        let at = end - form.length();
        if !matches!(self.space.at(start), Byte::Code | Byte::Anchor) || !self.space.is_atomic(at, form.length()) {
            return None;
        }
        let diversion = self.diversion(at, form, start..end, slots)?;
        self.space.set(start..start + 1, Byte::Fixed);
        Some(diversion)
    }

    /// Completes a diversion with its slot, if it is short. `taken` are the bytes that it is about to claim.
    pub(super) fn diversion(&mut self, at: u32, form: Form, taken: Range<u32>, slots: Slots) -> Option<Diversion> {
        if matches!(form, Form::Jump | Form::Offset) {
            return Some(Diversion { at, form, hop: 0, host: None });
        }
        // Go's tables say nothing true about a thread that is preempted in a slot.
        if self.is_go {
            return None;
        }
        let end = at + form.length();
        let reach = self.space.reach(end);
        let before = reach.start..taken.start.saturating_sub(JUMP_SIZE - 1).max(reach.start);
        let after = taken.end.max(reach.start).min(reach.end)..reach.end;
        let (slot, host) = match self.space.take_slot(before).or_else(|| self.space.take_slot(after)) {
            Some(slot) => (slot, None),
            None if slots == Slots::InHosts => (self.host(reach, taken)?, Some(self.hosts.len() as u32 - 1)),
            None => return None,
        };
        Some(Diversion { at, form, hop: slot.wrapping_sub(end) as i8, host })
    }
}
