//! Works out where a module's probes go.
//!
//! A probe overwrites a few bytes until it fires, and the program then runs its own instructions in their own place.
//! It may cover the start of code that can only be reached through it, and other probes there. Where an edge needs a
//! probe and has no room, its jump moves to a detour that has. A site of two bytes hops to a slot of five, in padding
//! or in the room that another detour leaves behind.
//!
//! Nothing is claimed ahead of an instruction that can stop the program, so a crash needs nobody to watch for it. Lines
//! in the middle of a block get probes of their own; see `stretches`. A block is not inferred from what runs after it
//! alone, as a crash or an `exit` in between would hide it.

mod cache;
mod detour;
mod extent;
pub mod format;
mod graph;
mod placer;
mod space;
mod stretches;

use probity_binary::{Binary, Survey};
use probity_coverage::layout;

pub use cache::Prepared;
pub use extent::{Extent, PAGE};

/// When the probes go in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// Before any of the module's code runs.
    AtLoad,
    /// While threads may be anywhere in it.
    WhileRunning,
}

/// A module's probes.
pub struct Plan {
    /// What the runtime reads; see [`format`].
    pub table: Vec<u8>,
    /// What a report reads.
    pub legend: Vec<u8>,
    /// Names the files of this plan in a store.
    pub id: String,
    /// The blocks of the code under test.
    pub blocks: usize,
    /// Those that the probes can show.
    pub measured_blocks: usize,
    /// Whether line information was at hand.
    pub knows_lines: bool,
}

impl Plan {
    pub fn new(binary: &Binary, extent: &Extent, moment: Moment) -> Plan {
        let survey = Survey::build(binary, &binary.code_under_test());
        let statements = binary.statements();
        let graph = graph::Graph::new(binary, &survey, &statements, &extent.text);
        let placed = placer::place(binary, &graph, extent, moment);
        let (table, probes) =
            format::write(extent, &placed.hosts, &placed.groups, extent::may_protect_itself(binary), moment);
        let legend = graph.legend(&placed.known, &placed.bare_stretches, probes).to_bytes();
        let measured_blocks = placed.known.iter().filter(|known| known.block).count();
        // The legend fixes the number and meaning of the flags, and the table what the runtime does.
        let id = layout::hash(format!("{}{}", layout::hash(&legend), layout::hash(&table)).as_bytes());
        Plan { table, legend, id, blocks: placed.known.len(), measured_blocks, knows_lines: !statements.is_empty() }
    }
}
