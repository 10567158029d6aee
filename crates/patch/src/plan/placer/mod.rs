//! Finds a place for the probe of each block, each stretch and each outcome of a conditional jump.
//!
//! What costs nothing once it has fired comes first: probes in place, then detours. A host, which stays for as long as
//! the process runs, is the last resort.

mod in_place;
mod moves;

use std::cmp::Reverse;

use iced_x86::Instruction;
use probity_binary::{Binary, Exit, can_stop};
use probity_model::ModuleAddress;

use super::detour::{may_fault, room_for_stretches};
use super::format::{Detour, Diversion, Group, Purpose};
use super::graph::{Edge, Graph, Known, Side};
use super::space::{Byte, Space};
use super::stretches::Stretch;
use super::{Extent, Moment, extent};

/// Bounds the search in a long block, and the work for a block with many ways in.
const MOST_TRIES: usize = 16;

/// A module's sites, in the order in which they are installed.
pub struct Placed {
    pub hosts: Vec<(Diversion, Detour)>,
    pub groups: Vec<Group>,
    pub known: Vec<Known>,
    /// The indices of the stretches that have no probe, in order.
    pub bare_stretches: Vec<usize>,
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
    /// Its conditional jump is in a detour, with probes on these sides, and maybe one that shows the block itself.
    Detour { moved: Box<(Diversion, Vec<Instruction>)>, sides: [bool; 2], shows_block: bool },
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
    /// The detours that show blocks and stretches.
    moved: Vec<Group>,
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
        moved: Vec::new(),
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
    let is_shown = (0..graph.stretches.len()).map(|index| placer.watch_stretch(index)).collect();
    placer.finish(is_shown)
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
        match diversion {
            Some(diversion) => self.probes.push((diversion, fact)),
            None if self.watch_start_elsewhere(block, slots) => {}
            None => return,
        }
        self.known[block as usize].block = true;
        if let Some(&[edge]) = ways {
            self.known[edge.from as usize].edges[edge.side as usize] = true;
        }
    }

    fn watch_stretch(&mut self, index: usize) -> bool {
        let Stretch { block, start, room_end } = self.graph.stretches[index];
        // Where a later probe is sure to follow, this one matters only to a crash, and is not worth moving code.
        let is_followed = self.graph.block(block).exit == Exit::Branch
            || self.graph.stretches.get(index + 1).is_some_and(|next| next.block == block);
        let diversion = self.jump_over(block, self.space.offset(start), None).or_else(|| {
            let code: Vec<_> = self.binary.decoder(&(start..room_end)).into_iter().collect();
            self.probe_one_of(block, &code, if is_followed { Slots::InPadding } else { Slots::InHosts })
        });
        if let Some(diversion) = diversion {
            self.probes.push((diversion, self.graph.stretch_fact(index)));
            return true;
        }
        let group = (!is_followed).then(|| self.move_way_into(index)).flatten();
        group.map(|group| self.moved.push(group)).is_some()
    }

    /// The stretches that start in a detour and have no probe yet, which it is to show.
    fn take_stretches(&self, window: &[Instruction], is_shown: &mut [bool]) -> Vec<(u64, u32)> {
        let code = ModuleAddress(window[0].ip())..ModuleAddress(window[window.len() - 1].next_ip());
        let bare = self.graph.stretches_in(code).filter(|&index| !std::mem::replace(&mut is_shown[index], true));
        let taken = bare.take(room_for_stretches(window));
        taken.map(|index| (self.graph.stretches[index].start.0, self.graph.stretch_fact(index))).collect()
    }

    fn watch_start_elsewhere(&mut self, block: u32, slots: Slots) -> bool {
        let start = self.space.offset(self.graph.block(block).start);
        if let Watch::Detour { moved, shows_block, .. } = &mut self.watches[block as usize]
            && moved.0.at == start
        {
            *shows_block = true;
            return true;
        }
        let group = if slots == Slots::InHosts { self.move_start(block) } else { self.move_return(block) };
        group.map(|group| self.moved.push(group)).is_some()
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
        let safe = code.iter().rev().take_while(|instruction| !can_stop(instruction)).count();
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
        if let Watch::Detour { sides, .. } = &mut self.watches[from] {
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
                self.watches[from] = Watch::Detour { moved: Box::new((diversion, window)), sides, shows_block: false };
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

    fn finish(mut self, mut is_shown: Vec<bool>) -> Placed {
        let mut groups = std::mem::take(&mut self.moved);
        for (watch, from) in std::mem::take(&mut self.watches).into_iter().zip(0..) {
            let fact = |side| self.graph.edge_fact(Edge { from, side });
            match watch {
                Watch::None => {}
                Watch::Redirect(diversion) => {
                    groups.push(Group { diversion, purpose: Purpose::Probe(fact(Side::Taken)) })
                }
                Watch::Detour { moved, sides, shows_block } => {
                    let (diversion, window) = *moved;
                    let is_lasting = !self.space.is_atomic(diversion.at, diversion.form.length());
                    let facts = [Side::Taken, Side::Next].map(|side| sides[side as usize].then(|| fact(side)));
                    let mut builder = self.builder(&window, is_lasting);
                    builder.pass(shows_block.then(|| self.graph.block_fact(from)));
                    let detour = builder.build(&window, facts, &self.take_stretches(&window, &mut is_shown));
                    groups.push(Group { diversion, purpose: Purpose::Detour(Box::new(detour)) });
                }
            }
        }
        // A probe fires before those that it lies over, so it goes in after them.
        self.probes.sort_by_key(|(diversion, _)| Reverse(diversion.at));
        groups.extend(
            self.probes.into_iter().map(|(diversion, fact)| Group { diversion, purpose: Purpose::Probe(fact) }),
        );
        let bare_stretches = (0..is_shown.len()).filter(|&index| !is_shown[index]).collect();
        Placed { hosts: self.hosts, groups, known: self.known, bare_stretches }
    }
}
