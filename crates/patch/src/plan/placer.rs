//! Finds a place for the probe of each block and each outcome of a conditional jump.
//!
//! What costs nothing once it has fired comes first: probes in place, then detours. A host, which stays for as long as
//! the process runs, is the last resort.

use std::cmp::Reverse;
use std::ops::Range;

use iced_x86::{Code, Instruction};
use probity_binary::{Binary, Exit};
use probity_model::ModuleAddress;

use super::detour::{Builder, MOST_MOVED, is_movable, may_fault};
use super::format::{Detour, Diversion, Form, Group, JUMP_SIZE, Purpose};
use super::graph::{Edge, Graph, Known, Side};
use super::space::{Byte, Space};
use super::{Extent, Moment, extent};

/// Bounds the search in a long block, and the work for a block with many ways in.
const MOST_TRIES: usize = 16;

/// A module's sites, in the order in which they are installed.
pub struct Placed {
    pub hosts: Vec<(Diversion, Detour)>,
    pub groups: Vec<Group>,
    pub known: Vec<Known>,
}

/// Where a short jump may find its slot.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Slots {
    InPadding,
    InHosts,
}

/// How the edges out of a block are watched.
#[derive(Default)]
enum Watch {
    #[default]
    None,
    /// The offset of its last instruction is a probe.
    Redirect(Diversion),
    /// Its conditional jump is in a detour, with probes on these sides.
    Detour(Box<(Diversion, Vec<Instruction>)>, [bool; 2]),
}

struct Placer<'a> {
    binary: &'a Binary,
    graph: &'a Graph<'a>,
    space: Space,
    moment: Moment,
    is_go: bool,
    known: Vec<Known>,
    watches: Vec<Watch>,
    probes: Vec<(Diversion, u32)>,
    hosts: Vec<(Diversion, Detour)>,
}

pub fn place(binary: &Binary, graph: &Graph, extent: &Extent, moment: Moment) -> Placed {
    let mut placer = Placer {
        binary,
        graph,
        space: Space::new(binary, graph, &extent.text),
        moment,
        is_go: extent::is_go(binary),
        known: vec![Known::default(); graph.blocks.len()],
        watches: graph.blocks.iter().map(|_| Watch::None).collect(),
        probes: Vec::new(),
        hosts: Vec::new(),
    };
    let usable = || (0..graph.blocks.len() as u32).filter(|&block| graph.is_usable[block as usize]);
    let branches = || usable().filter(|&block| graph.block(block).exit == Exit::Branch);
    // Falling through can only be watched in a detour, which then serves both sides.
    let outcomes = || branches().flat_map(|from| [Side::Next, Side::Taken].map(|side| Edge { from, side }));
    for slots in [Slots::InPadding, Slots::InHosts] {
        outcomes().filter(|&edge| graph.own_target(edge).is_none()).for_each(|edge| _ = placer.watch_edge(edge, slots));
        usable().for_each(|block| placer.watch_start(block, slots));
        usable().for_each(|block| placer.watch_ways_into(block, slots));
    }
    placer.finish()
}

impl Placer<'_> {
    fn watch_start(&mut self, block: u32, slots: Slots) {
        let ways = self.graph.ways_into(block);
        let is_watched = |edge: &Edge| self.known[edge.from as usize].edges[edge.side as usize];
        if self.known[block as usize].block || ways.is_some_and(|ways| ways.iter().all(is_watched)) {
            self.known[block as usize].block = true;
            return;
        }
        let (start, fact) = (self.graph.block(block).start, self.graph.block_fact(block));
        // Most blocks take a jump at once, and need no decoding.
        let diversion = self.jump_over(block, self.space.offset(start), None).or_else(|| {
            let code = self.decode(block);
            let safe = code.iter().take_while(|instruction| !self.may_fault(block, instruction)).count();
            self.probe_one_of(block, &code[..code.len().min(safe + 1)], slots)
        });
        let Some(diversion) = diversion else { return };
        self.probes.push((diversion, fact));
        self.known[block as usize].block = true;
        if let Some(&[edge]) = ways {
            self.known[edge.from as usize].edges[edge.side as usize] = true;
        }
    }

    /// For a block that has no room of its own.
    fn watch_ways_into(&mut self, block: u32, slots: Slots) {
        let Some(ways) = self.graph.ways_into(block).filter(|_| !self.known[block as usize].block) else { return };
        // Probes on the other ways still show that the block ran, though not that it did not.
        let missed = ways.iter().filter(|&&edge| !self.watch_edge(edge, slots)).count();
        self.known[block as usize].block = missed == 0;
    }

    fn watch_edge(&mut self, edge: Edge, slots: Slots) -> bool {
        let from = edge.from as usize;
        let is_watched = self.known[from].edges[edge.side as usize]
            || self.graph.is_usable[from]
                && match self.graph.block(edge.from).exit {
                    Exit::Branch => self.watch_outcome(edge, slots),
                    Exit::Goto => self.watch_end(edge, slots),
                    _ => false,
                };
        self.known[from].edges[edge.side as usize] = is_watched;
        is_watched
    }

    /// Shows that a block with one way on has got past everything that could stop it.
    fn watch_end(&mut self, edge: Edge, slots: Slots) -> bool {
        let (block, code) = (edge.from, self.decode(edge.from));
        let safe = code.iter().rev().take_while(|instruction| !self.may_fault(block, instruction)).count();
        if safe == code.len() {
            self.known[block as usize].runs_on = true;
            if self.known[block as usize].block {
                return true;
            }
        }
        let diversion = self.probe_one_of(block, &code[code.len() - safe..], slots);
        self.probes.extend(diversion.map(|diversion| (diversion, self.graph.edge_fact(edge))));
        diversion.is_some()
    }

    fn watch_outcome(&mut self, edge: Edge, slots: Slots) -> bool {
        let (from, block) = (edge.from as usize, self.graph.block(edge.from));
        if let Watch::Detour(_, sides) = &mut self.watches[from] {
            sides[edge.side as usize] = true;
            return true;
        }
        let jump = self.binary.decoder(&(block.last..block.end)).decode();
        if edge.side == Side::Taken
            && let Some(diversion) = self.redirect(&jump, Slots::InPadding)
        {
            self.watches[from] = Watch::Redirect(diversion);
            return true;
        }
        // A detour takes over from a redirection.
        let (last, was_redirected) = (self.space.offset(block.last), matches!(self.watches[from], Watch::Redirect(_)));
        let before = self.space.at(last);
        if was_redirected {
            self.space.set(last..last + 1, Byte::Anchor);
        }
        match self.detour(edge.from, slots) {
            Some((diversion, window)) => {
                let goes_on = window.last().is_some_and(|last| last.ip() != jump.ip());
                let sides = [was_redirected || edge.side == Side::Taken, goes_on || edge.side == Side::Next];
                self.known[from].edges[Side::Next as usize] |= goes_on;
                self.watches[from] = Watch::Detour(Box::new((diversion, window)), sides);
            }
            None => {
                self.space.set(last..last + 1, before);
                let redirection = (edge.side == Side::Taken).then(|| self.redirect(&jump, slots)).flatten();
                let Some(diversion) = redirection else { return false };
                self.watches[from] = Watch::Redirect(diversion);
            }
        }
        true
    }

    /// A probe that fires if these instructions, of which only the last may fault, are reached.
    fn probe_one_of(&mut self, block: u32, code: &[Instruction], slots: Slots) -> Option<Diversion> {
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
    fn jump_over(&mut self, block: u32, at: u32, slots: Option<Slots>) -> Option<Diversion> {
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
    fn redirect(&mut self, jump: &Instruction, slots: Slots) -> Option<Diversion> {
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

    /// Moves the conditional jump that ends a block, with enough of its neighbours to make room.
    fn detour(&mut self, block: u32, slots: Slots) -> Option<(Diversion, Vec<Instruction>)> {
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

    /// Completes a diversion with its slot, if it is short. `taken` are the bytes that it is about to claim.
    fn diversion(&mut self, at: u32, form: Form, taken: Range<u32>, slots: Slots) -> Option<Diversion> {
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

    /// Moves instructions away for good, and gives the slot that they leave. Code outside loops is best, as the move
    /// costs two jumps each time that it runs.
    fn host(&mut self, reach: Range<u32>, taken: Range<u32>) -> Option<u32> {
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
                let fits = is_apart
                    && reach.contains(&(bytes.start + JUMP_SIZE))
                    && window.iter().all(|it| self.can_move(block, it));
                fits.then(|| (window.to_vec(), bytes))
            })
        })?;
        let (at, slot) = (bytes.start, bytes.start + JUMP_SIZE);
        self.claim(bytes);
        self.space.set(slot..slot + JUMP_SIZE, Byte::Slot);
        let detour = Builder::new(self.binary, self.space.address(0).0, &window, true).build(&window, [None; 2]);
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

    fn may_fault(&self, block: u32, instruction: &Instruction) -> bool {
        const END_BRANCH: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
        const PUSH_RBP_MOV_RBP_RSP: &[u8] = &[0x55, 0x48, 0x89, 0xe5];
        let code = self.binary.bytes_at(self.graph.function_start(block));
        may_fault(instruction, code.strip_prefix(END_BRANCH).unwrap_or(code).starts_with(PUSH_RBP_MOV_RBP_RSP))
    }

    fn decode(&self, block: u32) -> Vec<Instruction> {
        let block = self.graph.block(block);
        self.binary.decoder(&(block.start..block.end)).into_iter().collect()
    }

    fn finish(mut self) -> Placed {
        let mut groups = Vec::new();
        for (watch, from) in self.watches.into_iter().zip(0..) {
            let fact = |side| self.graph.edge_fact(Edge { from, side });
            match watch {
                Watch::None => {}
                Watch::Redirect(diversion) => {
                    groups.push(Group { diversion, purpose: Purpose::Probe(fact(Side::Taken)) })
                }
                Watch::Detour(moved, sides) => {
                    let (diversion, window) = *moved;
                    let is_lasting = !self.space.is_atomic(diversion.at, diversion.form.length());
                    let facts = [Side::Taken, Side::Next].map(|side| sides[side as usize].then(|| fact(side)));
                    let detour =
                        Builder::new(self.binary, self.space.address(0).0, &window, is_lasting).build(&window, facts);
                    groups.push(Group { diversion, purpose: Purpose::Detour(Box::new(detour)) });
                }
            }
        }
        // A probe fires before those that it lies over, so it goes in after them.
        self.probes.sort_by_key(|(diversion, _)| Reverse(diversion.at));
        groups.extend(
            self.probes.into_iter().map(|(diversion, fact)| Group { diversion, purpose: Purpose::Probe(fact) }),
        );
        Placed { hosts: self.hosts, groups, known: self.known }
    }
}
