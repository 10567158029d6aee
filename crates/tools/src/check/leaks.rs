//! Finds the blocks to which nothing points when the program exits.
//!
//! Any word that points into a block keeps it, aligned or not. So a leak may be missed, but a block that the program can
//! still reach by a plain pointer is never reported. A lost block that only other lost blocks point to is counted with
//! them.

use std::collections::BTreeMap;
use std::ops::Range;

use probity_engine::tool::Guest;
use probity_model::gpr::{RAX, RBP, RBX, RDI, RSI, RSP};
use probity_model::{Cpu, DefectKind, GuestAddress, LoadedModule};

use super::finding::Loss;
use super::heap::{BlockId, PAGE, addresses};
use super::{Action, Finding, HeapCheck};

/// The C library gives back all of an ended thread's stack but about this much.
const KEPT_STACK: u64 = 20 << 10;
/// Reading so many bytes costs less than asking which of them were touched.
const FEW_BYTES: u64 = 16 * PAGE;
const CALLEE_SAVED: [usize; 6] = [RBX, RBP, 12, 13, 14, 15];

/// Stale words in frames that have returned would hide leaks. This is what is known of where those are.
#[derive(Default)]
pub struct DeadFrames {
    /// The thread that called `exit`, and its registers then.
    exit: Option<(u64, Cpu)>,
    ended_threads: Vec<Range<u64>>,
}

impl DeadFrames {
    pub fn note_exit(&mut self, guest: &dyn Guest) {
        self.exit = Some((guest.thread(), guest.cpu().clone()));
    }

    pub fn note_system_call(&mut self, guest: &dyn Guest) {
        let Cpu { gpr, fs_base, .. } = guest.cpu();
        match gpr[RAX] as i64 {
            libc::SYS_exit if gpr[RSP] < *fs_base => {
                let stack = gpr[RSP].saturating_sub(KEPT_STACK).max(stack_bottom(guest, guest.cpu()))..gpr[RSP];
                if !self.ended_threads.contains(&stack) {
                    self.ended_threads.push(stack);
                }
            }
            libc::SYS_munmap => self
                .ended_threads
                .retain(|stack| stack.end <= gpr[RDI] || gpr[RDI].saturating_add(gpr[RSI]) <= stack.start),
            _ => {}
        }
    }
}

/// Where the unused part of a thread's stack starts. A stack that the program made itself may lie among other data, so
/// it is taken to have none.
fn stack_bottom(guest: &dyn Guest, cpu: &Cpu) -> u64 {
    let (memory, rsp) = (guest.data_memory(), GuestAddress(cpu.gpr[RSP]));
    let is_stack = |region: &&Range<GuestAddress>| {
        let has_thread_data = rsp.0 < cpu.fs_base && cpu.fs_base - rsp.0 < 1 << 20 && cpu.fs_base < region.end.0;
        region.contains(&rsp) && (has_thread_data || memory.last() == Some(region))
    };
    memory.iter().find(is_stack).map_or(rsp.0, |region| region.start.0)
}

/// Shows the range's part of each page that holds anything but zeros, with up to `overlap` bytes that follow it.
fn read_pages(range: Range<u64>, overlap: u64, guest: &dyn Guest, buffer: &mut [u8], mut visit: impl FnMut(&[u8])) {
    let mut read = |Range { start: mut next, end }: Range<u64>| {
        while next < end {
            let own = (end - next).min(PAGE - next % PAGE);
            let bytes = &mut buffer[..(own + overlap).min(range.end - next) as usize];
            let (first, rest) = bytes.split_at_mut(own as usize);
            if guest.read(GuestAddress(next), first).is_ok() {
                let is_whole = rest.is_empty() || guest.read(GuestAddress(next + own), rest).is_ok();
                let bytes = if is_whole { bytes } else { first };
                if bytes.iter().fold(0, |any, byte| any | byte) != 0 {
                    visit(bytes);
                }
            }
            next += own;
        }
    };
    if range.end.saturating_sub(range.start) <= FEW_BYTES {
        read(range.clone());
    } else {
        // A decompressor may ask for a gigabyte and use a page of it.
        guest.touched(addresses(range.clone())).into_iter().for_each(|part| read(part.start.0..part.end.0));
    }
}

impl HeapCheck {
    pub(super) fn find_leaks(&mut self, guest: &dyn Guest) {
        if self.heap.live().next().is_none() {
            return;
        }
        let (registers, memory) = self.roots(guest);
        let mut pending = Vec::new();
        registers.into_iter().for_each(|value| self.mark(value, &mut pending, &mut |_| {}));
        memory.iter().for_each(|range| self.scan(range.clone(), guest, &mut pending, &mut |_| {}));
        self.follow(pending, guest, &mut |_| {});
        self.follow_packed_pointers(memory, guest);

        // Each lost block leads those that it marks, until a later one turns out to lead it.
        let mut leaders = BTreeMap::new();
        for id in self.heap.live().collect::<Vec<_>>() {
            if !std::mem::replace(&mut self.heap.block(id).is_marked, true) {
                let mut taken_over = 0;
                let bytes = self.follow(vec![id], guest, &mut |met| taken_over += leaders.remove(&met).unwrap_or(0));
                leaders.insert(id, bytes + taken_over);
            }
        }
        let mut losses = BTreeMap::<_, Loss>::new();
        for (id, bytes) in leaders {
            let block = self.heap.block(id);
            let loss = losses.entry(block.allocated).or_default();
            *loss = loss.plus(Loss { blocks: 1, bytes: block.size, further_bytes: bytes - block.size });
        }
        for (stack, loss) in losses {
            self.findings.push(Finding::new(DefectKind::Leak, Action::Lose(loss), self.stacks.get(stack).into()));
        }
    }

    /// The values and the memory from which the program could still reach a block.
    fn roots(&mut self, guest: &dyn Guest) -> (Vec<u64>, Vec<Range<u64>>) {
        // A handler that ends the process from within `exit` has frames of its own.
        let stack = self.stacks.take(guest);
        let home = |address: &GuestAddress| LoadedModule::at(guest.modules(), *address).map(|(index, _)| index);
        let frames = self.stacks.get(stack);
        let is_plain_exit = frames.iter().take(3).all(|frame| home(frame) == home(&frames[0]));
        let exit = self.dead.exit.as_ref().filter(|(thread, _)| is_plain_exit && *thread == guest.thread());
        let cpu = exit.map_or(guest.cpu(), |(_, cpu)| cpu);

        let others = guest.other_threads();
        let mut registers = if exit.is_some() { CALLEE_SAVED.map(|it| cpu.gpr[it]).to_vec() } else { cpu.gpr.to_vec() };
        for other in &others {
            registers.extend(other.gpr);
            registers.extend(other.ymm.as_flattened().as_chunks().0.iter().map(|&bytes| u64::from_le_bytes(bytes)));
        }

        // A new thread may have taken over the stack of one that ended.
        let is_unused = |stack: &&Range<u64>| {
            !others.iter().chain([cpu]).any(|thread| thread.fs_base.wrapping_sub(stack.end) < 1 << 20)
        };
        let dead = self.dead.ended_threads.iter().filter(is_unused).cloned();
        let mut skipped: Vec<_> = self.heap.memory().chain(dead).collect();
        skipped.push(stack_bottom(guest, cpu)..cpu.gpr[RSP]);
        skipped.sort_by_key(|range| range.start);

        let mut memory: Vec<_> = self.library.modules().filter_map(|module| module.sealed_data.clone()).collect();
        let (mut skipped, mut next) = (skipped.into_iter().peekable(), 0);
        for region in guest.data_memory() {
            next = next.max(region.start.0);
            while let Some(hole) = skipped.next_if(|hole| hole.start < region.end.0) {
                memory.push(next..hole.start);
                next = next.max(hole.end);
            }
            memory.push(next..region.end.0);
        }
        (registers, memory)
    }

    /// Marks all that the pending blocks lead to, and gives the bytes of both. `meet` hears of blocks marked before.
    fn follow(&mut self, mut pending: Vec<BlockId>, guest: &dyn Guest, meet: &mut impl FnMut(BlockId)) -> u64 {
        let mut bytes = 0;
        while let Some(id) = pending.pop() {
            let block = *self.heap.block(id);
            bytes += block.size;
            self.scan(block.start..block.end(), guest, &mut pending, meet);
        }
        bytes
    }

    fn scan(
        &mut self,
        range: Range<u64>,
        guest: &dyn Guest,
        pending: &mut Vec<BlockId>,
        meet: &mut impl FnMut(BlockId),
    ) {
        let mut buffer = std::mem::take(&mut self.buffer);
        read_pages(range.start.next_multiple_of(8)..range.end & !7, 0, guest, &mut buffer, |bytes| {
            bytes.as_chunks().0.iter().for_each(|&word| self.mark(u64::from_le_bytes(word), pending, meet));
        });
        self.buffer = buffer;
    }

    /// Marks the blocks that are reached only through words that are not aligned, as in a packed structure. That is
    /// eight times the work, so it waits until a block would be reported. It seldom hides a leak: the heap lies so high
    /// that no pointer, read a few bytes off, points into it.
    fn follow_packed_pointers(&mut self, mut memory: Vec<Range<u64>>, guest: &dyn Guest) {
        let (mut lowest, mut highest, mut pending) = (u64::MAX, 0, Vec::new());
        for id in self.heap.live().collect::<Vec<_>>() {
            match self.heap.block(id) {
                block if block.is_marked => memory.push(block.start..block.end()),
                block => (lowest, highest) = (lowest.min(block.start), highest.max(block.end())),
            }
        }
        let mut buffer = vec![0; PAGE as usize + 7];
        while let Some(range) = memory.pop().filter(|_| lowest <= highest) {
            read_pages(range, 7, guest, &mut buffer, |bytes| {
                let words = bytes.windows(8).filter_map(<[u8]>::first_chunk).map(|&word| u64::from_le_bytes(word));
                for word in words.filter(|word| (lowest..=highest).contains(word)) {
                    self.mark(word, &mut pending, &mut |_| {});
                }
            });
            while let Some(id) = pending.pop() {
                let block = *self.heap.block(id);
                self.scan(block.start..block.end(), guest, &mut pending, &mut |_| {});
                memory.push(block.start..block.end());
            }
        }
    }

    #[inline]
    fn mark(&mut self, value: u64, pending: &mut Vec<BlockId>, meet: &mut impl FnMut(BlockId)) {
        let Some(id) = self.heap.may_hold(value).then(|| self.heap.find(value)).flatten() else { return };
        let block = self.heap.block(id);
        if block.holds(value) && block.freed.is_none() {
            if std::mem::replace(&mut block.is_marked, true) { meet(id) } else { pending.push(id) }
        }
    }
}
