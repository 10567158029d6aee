//! Finds the instructions that a detour can move.

use std::ops::Range;

use iced_x86::{Code, Instruction};
use probity_model::ModuleAddress;

use super::{MOST_TRIES, Placer, Slots};
use crate::plan::Moment;
use crate::plan::detour::{Builder, MOST_MOVED, is_movable};
use crate::plan::format::{Diversion, Form, Group, JUMP_SIZE, Purpose};
use crate::plan::graph::{Edge, Side};
use crate::plan::space::Byte;
use crate::plan::stretches::Stretch;

impl Placer<'_> {
    /// Moves the conditional jump that ends a block, with enough of its neighbours to make room.
    pub(super) fn detour(&mut self, block: u32, slots: Slots) -> Option<(Diversion, Vec<Instruction>)> {
        let mut code = self.decode(block);
        let jump = code.len() - 1;
        if !code[jump].is_jcc_short_or_near() {
            return None;
        }
        let next = self.graph.own_target(Edge { from: block, side: Side::Next });
        code.extend(next.into_iter().flat_map(|next| self.decode(next).into_iter().take(JUMP_SIZE as usize)));
        let can_move = |instruction: &&Instruction| self.can_move(block, instruction);
        let first = jump - code[..jump].iter().rev().take(MOST_TRIES).take_while(can_move).count();
        let last = jump + code[jump + 1..].iter().take_while(can_move).count();

        let starts = || (first..=jump).rev();
        let backward = || starts().map(|start| &code[start..=jump]);
        let forward =
            || starts().flat_map(|start| (jump + 1..=last).map(move |end| start..=end)).map(|range| &code[range]);
        let mut find = |windows: &mut dyn Iterator<Item = &[Instruction]>, form: Form, is_atomic: bool, slots| {
            for window in windows {
                let Some(bytes) = self.free_window(window, form.length()) else { continue };
                if self.space.is_atomic(bytes.start, form.length()) == is_atomic {
                    let diversion = self.diversion(bytes.start, form, bytes.clone(), slots)?;
                    self.claim(bytes);
                    return Some((diversion, window.to_vec()));
                }
            }
            None
        };
        find(&mut backward(), Form::Jump, true, slots)
            .or_else(|| find(&mut backward(), Form::ShortJump, true, Slots::InPadding))
            .or_else(|| find(&mut forward(), Form::Jump, true, slots))
            .or_else(|| find(&mut backward().chain(forward()), Form::Jump, false, slots))
            .or_else(|| find(&mut backward(), Form::ShortJump, true, slots))
    }

    /// The bytes of these instructions, if they are at least `room` and can all move.
    fn free_window(&self, window: &[Instruction], room: u32) -> Option<Range<u32>> {
        let [start, end] =
            [window[0].ip(), window[window.len() - 1].next_ip()].map(|at| self.space.offset(ModuleAddress(at)));
        let is_free = (room..=MOST_MOVED).contains(&(end - start))
            && start + room <= self.space.page(start).end
            && !(self.is_go && self.moment == Moment::WhileRunning && window.len() > 1)
            && matches!(self.space.at(start), Byte::Code | Byte::Anchor)
            && self.space.all(start + 1..end, |byte| byte == Byte::Code);
        is_free.then_some(start..end)
    }

    fn claim(&mut self, window: Range<u32>) {
        self.space.set(window.clone(), Byte::Moved);
        self.space.set(window.start..window.start + 1, Byte::Fixed);
    }

    /// Moves a block's first instructions for good, where they lie across two cache lines and so cannot be put back.
    pub(super) fn move_start(&mut self, block: u32) -> Option<Group> {
        let code = self.decode(block);
        let movable = code.iter().take(JUMP_SIZE as usize).take_while(|it| self.can_move(block, it)).count();
        let (window, diversion) = self.claim_first((1..=movable).map(|count| &code[..count]))?;
        let mut builder = self.builder(window, !self.space.is_atomic(diversion.at, diversion.form.length()));
        builder.pass(Some(self.graph.block_fact(block)));
        Some(Group { diversion, purpose: Purpose::Detour(Box::new(builder.build(window, [None; 2], &[]))) })
    }

    /// For a stretch with no room of its own: moves the instructions that lead into it.
    pub(super) fn move_way_into(&mut self, stretch: usize) -> Option<Group> {
        let Stretch { block, start, .. } = self.graph.stretches[stretch];
        let code = &self.decode(block);
        let cut = code.partition_point(|it| it.ip() < start.0);
        let can_move = |instruction: &&Instruction| self.can_move(block, instruction);
        let first = cut - code[..cut].iter().rev().take(JUMP_SIZE as usize).take_while(can_move).count();
        let last = cut + code[cut..].iter().take(1).filter(can_move).count();
        let windows = (first..cut).rev().flat_map(|from| (cut..=last).map(move |to| &code[from..to]));
        let (window, diversion) = self.claim_first(windows)?;
        let builder = self.builder(window, !self.space.is_atomic(diversion.at, diversion.form.length()));
        let detour = builder.build(window, [None; 2], &[(start.0, self.graph.stretch_fact(stretch))]);
        Some(Group { diversion, purpose: Purpose::Detour(Box::new(detour)) })
    }

    /// Takes the first of the windows that has room for a jump, or else for a short one.
    fn claim_first<'w>(
        &mut self,
        windows: impl Iterator<Item = &'w [Instruction]> + Clone,
    ) -> Option<(&'w [Instruction], Diversion)> {
        [Form::Jump, Form::ShortJump].into_iter().find_map(|form| {
            let (window, bytes) =
                windows.clone().find_map(|window| Some((window, self.free_window(window, form.length())?)))?;
            let diversion = self.diversion(bytes.start, form, bytes.clone(), Slots::InHosts)?;
            self.claim(bytes);
            Some((window, diversion))
        })
    }

    /// For the lone `nop` after a call that GCC makes of a last `break`: moves the call, so that it returns elsewhere.
    pub(super) fn move_return(&mut self, block: u32) -> Option<Group> {
        // Its return address can outlive the probes, and Go checks each one.
        if self.moment == Moment::WhileRunning || self.is_go {
            return None;
        }
        let &[Edge { from: caller, side: Side::Next }] = self.graph.ways_into(block)? else { return None };
        let code = [self.decode(caller), self.decode(block)].concat();
        let (before, [call, nop]) = code.split_last_chunk()?;
        if call.code() != Code::Call_rel32_64 || call.len() + nop.len() != 6 || nop.code() != Code::Nopd {
            return None;
        }
        let movable = before.iter().rev().take(4).take_while(|it| self.can_move(caller, it)).count();
        let mut windows = (1..=movable).map(|count| &code[before.len() - count..]);
        let (window, bytes) = windows.find_map(|window| Some((window, self.free_window(window, 2 * JUMP_SIZE)?)))?;
        let (detour, hop) = self.builder(window, true).build_return(window, self.graph.block_fact(block));
        let diversion = Diversion { at: bytes.start, form: Form::Jump, hop, host: None };
        self.claim(bytes);
        Some(Group { diversion, purpose: Purpose::Detour(Box::new(detour)) })
    }

    pub(super) fn builder(&self, window: &[Instruction], is_lasting: bool) -> Builder<'_> {
        Builder::new(self.binary, self.space.address(0).0, window, is_lasting)
    }

    /// Moves instructions away for good, and gives the slot that they leave. Code outside loops is best, as the move
    /// costs two jumps each time that it runs.
    pub(super) fn host(&mut self, reach: Range<u32>, taken: Range<u32>) -> Option<u32> {
        let [low, high] = [reach.start, reach.end].map(|at| self.space.address(at));
        let blocks = self.graph.blocks;
        let near = blocks.partition_point(|block| block.end <= low) as u32
            ..blocks.partition_point(|block| block.start < high) as u32;
        let mut near: Vec<_> = near.filter(|&block| self.graph.is_usable[block as usize]).collect();
        near.sort_by_key(|&block| self.graph.loop_depth(block));
        let (window, bytes) = near.into_iter().find_map(|block| {
            let code = self.decode(block);
            let starts = code.partition_point(|it| it.next_ip() + u64::from(JUMP_SIZE) < low.0)
                ..code.partition_point(|it| it.ip() < high.0);
            starts.into_iter().find_map(|start| {
                let end = code[start].ip() + u64::from(2 * JUMP_SIZE);
                let window = code.get(start..=code.partition_point(|it| it.next_ip() < end))?;
                let bytes = self.free_window(window, 2 * JUMP_SIZE)?;
                let is_apart = bytes.end <= taken.start || taken.end <= bytes.start;
                let inside = self.space.address(bytes.start + 1)..self.space.address(bytes.end);
                let fits = is_apart
                    && reach.contains(&(bytes.start + JUMP_SIZE))
                    && self.graph.stretches_in(inside).is_empty()
                    && window.iter().all(|it| self.can_move(block, it));
                fits.then(|| (window.to_vec(), bytes))
            })
        })?;
        let (at, slot) = (bytes.start, bytes.start + JUMP_SIZE);
        self.claim(bytes);
        self.space.set(slot..slot + JUMP_SIZE, Byte::Slot);
        let detour = self.builder(&window, true).build(&window, [None; 2], &[]);
        self.hosts.push((Diversion { at, form: Form::Jump, hop: 0, host: None }, detour));
        Some(slot)
    }

    /// An instruction stays where a runtime would look up the address of its fault.
    fn can_move(&self, block: u32, instruction: &Instruction) -> bool {
        let (guarded, address) = (&self.graph.survey.guarded, ModuleAddress(instruction.ip()));
        let is_guarded =
            || guarded.get(guarded.partition_point(|it| it.end <= address)).is_some_and(|it| it.start <= address);
        is_movable(instruction) && !((self.is_go || is_guarded()) && self.may_fault(block, instruction))
    }
}
