//! The profile: how often each instruction ran and, if asked, under which calls.

mod report;
mod stacks;

use std::collections::BTreeMap;

use probity_engine::tool::{Block, Ending, Guest, Tool};
use serde::{Deserialize, Serialize};

use crate::counting::{Blocks, Row, Tally};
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

pub struct Profiler {
    slot: Slot,
    blocks: Blocks,
    stacks: Option<Stacks>,
}

impl ProfileJob {
    pub(crate) fn tool(self) -> Profiler {
        Profiler { slot: self.results.slot(), blocks: Blocks::new(), stacks: self.stacks.then(Stacks::default) }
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
        self.blocks.clear();
        self.stacks.iter_mut().for_each(Stacks::forked);
    }

    fn end(&mut self, ending: Ending, guest: &mut dyn Guest) {
        if let Ending::Signal(signal) = ending {
            self.blocks.signalled(signal, guest.cpu());
        }
        let (mut rows, mut mix) = (Vec::new(), BTreeMap::new());
        for (site, stretch, times) in self.blocks.stretches() {
            let instructions = &self.blocks.instructions[stretch];
            instructions.iter().for_each(|instruction| *mix.entry(instruction.mnemonic).or_default() += times);
            rows.push(Row(site, instructions.iter().map(|instruction| instruction.length).collect(), [times]));
        }
        self.slot.leave(&ProcessProfile {
            tally: Tally { modules: self.blocks.names.modules(), rows },
            mix: mix.into_iter().map(|(mnemonic, times)| (format!("{mnemonic:?}").to_lowercase(), times)).collect(),
            graph: self.stacks.as_ref().map(|stacks| stacks.graph(&self.blocks.names)),
        });
    }
}
