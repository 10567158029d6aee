//! The profile: how often each instruction ran and, if asked, under which calls.

mod report;
mod stacks;

use std::collections::BTreeMap;
use std::fs::File;

use probity_engine::tool::{Block, Ending, Guest, Tool};
use serde::{Deserialize, Serialize};

use crate::counting::{Blocks, Counted, Rescued, Row, Stretch, Tally};
use crate::names::ModuleId;
use crate::results::{ResultFolder, Slot};
pub use report::Profile;
use stacks::{CallGraph, Stacks};

/// The settings of a profile.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProfileJob {
    /// Where each process leaves its [`ProcessProfile`].
    pub results: ResultFolder,
    /// Whether to follow calls, which is several times slower than counting.
    pub stacks: bool,
}

/// What one process ran.
#[derive(Serialize, Deserialize)]
pub struct ProcessProfile {
    tally: Tally<[u64; 1]>,
    mix: Vec<(String, u64)>,
    graph: Option<CallGraph>,
}

impl ProcessProfile {
    fn new(modules: Vec<ModuleId>, instructions: &[Counted], stretches: Vec<Stretch>) -> Self {
        let (mut rows, mut mix) = (Vec::new(), BTreeMap::new());
        for (site, stretch, times) in stretches {
            let instructions = &instructions[stretch];
            instructions.iter().for_each(|instruction| *mix.entry(instruction.mnemonic).or_default() += times);
            rows.push(Row(site, instructions.iter().map(|instruction| instruction.length).collect(), [times]));
        }
        let mix = mix.into_iter().map(|(mnemonic, times)| (format!("{mnemonic:?}").to_lowercase(), times)).collect();
        Self { tally: Tally { modules, rows }, mix, graph: None }
    }

    /// The counts so far, but no calls, of a process that has left only its draft.
    pub fn rescue(draft: &File) -> Option<Self> {
        let Rescued { modules, instructions, stretches, .. } = Rescued::<(), 0>::read(draft)?;
        Some(Self::new(modules, &instructions, stretches))
    }
}

pub struct Profiler {
    slot: Slot,
    blocks: Blocks,
    stacks: Option<Stacks>,
}

impl ProfileJob {
    pub(crate) fn tool(self) -> Profiler {
        let slot = self.results.slot();
        Profiler { blocks: Blocks::new(slot.open()), slot, stacks: self.stacks.then(Stacks::default) }
    }
}

impl Tool for Profiler {
    fn instrument(&mut self, block: &mut Block) {
        let (site, _) = self.blocks.count(block);
        if let Some(stacks) = &mut self.stacks {
            stacks.instrument(block, site, &mut self.blocks.names);
        }
    }

    fn recorded(&mut self, thread: u64, records: &[u64]) {
        self.stacks.iter_mut().for_each(|stacks| stacks.follow(thread, records));
    }

    fn system_call(&mut self, guest: &mut dyn Guest) {
        if guest.cpu().gpr[probity_model::gpr::RAX] == libc::SYS_exit as u64 {
            self.stacks.iter_mut().for_each(|stacks| stacks.end_thread(guest.thread()));
        }
    }

    fn signalled(&mut self, signal: i32, guest: &mut dyn Guest) {
        self.blocks.signalled(signal, guest.cpu());
        self.stacks.iter_mut().for_each(|stacks| stacks.signalled(guest.thread()));
    }

    fn not_followed(&mut self, _: &std::path::Path, _: &str) {
        self.slot.miss();
    }

    fn forked(&mut self) {
        self.slot.forked();
        self.blocks.forked(|| self.slot.open());
        self.stacks.iter_mut().for_each(Stacks::forked);
    }

    fn end(&mut self, ending: Ending, guest: &mut dyn Guest) {
        if let Ending::Signal(signal) = ending {
            self.blocks.signalled(signal, guest.cpu());
        }
        let blocks = &self.blocks;
        let graph = self.stacks.as_ref().map(|stacks| stacks.graph(&blocks.names));
        self.slot.leave(&ProcessProfile {
            graph,
            ..ProcessProfile::new(blocks.names.modules(), &blocks.instructions, blocks.stretches())
        });
    }
}
