//! The edges that probes watch, and the facts that a run can show about them.

use std::ops::Range;

use probity_binary::{Binary, Block, BlockId, Exit, Survey};
use probity_coverage::legend::{Event, Fact, Legend};
use probity_model::ModuleAddress;

/// The ways out of a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// A conditional jump is taken, or the block has only one way on.
    Taken,
    /// A conditional jump falls through, or a call returns.
    Next,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    pub from: u32,
    pub side: Side,
}

/// What the probes are sure to show about a block.
#[derive(Clone, Copy, Default)]
pub struct Known {
    pub block: bool,
    /// By [`Side`].
    pub edges: [bool; 2],
    /// Nothing in it can fault, so once it is entered its successor is too.
    pub runs_on: bool,
}

pub struct Graph<'a> {
    pub survey: &'a Survey,
    pub blocks: &'a [Block],
    /// Whether each block may be patched.
    pub is_usable: Vec<bool>,
    /// By block and [`Side`].
    targets: Vec<[Option<u32>; 2]>,
    /// Grouped by target; `first_incoming` says where each group starts.
    incoming: Vec<Edge>,
    first_incoming: Vec<u32>,
    first_fact: Vec<u32>,
}

impl<'a> Graph<'a> {
    pub fn new(binary: &Binary, survey: &'a Survey, text: &Range<u64>) -> Self {
        let blocks = survey.cfg.blocks();
        let is_in_text = |block: &Block| text.start <= block.start.0 && block.end.0 <= text.end;
        let is_usable: Vec<_> =
            blocks.iter().zip(&survey.is_certain).map(|(block, &is_certain)| is_certain && is_in_text(block)).collect();
        let targets: Vec<_> = (0..blocks.len() as u32).map(|index| targets(binary, survey, index)).collect();

        let mut first_incoming = vec![0; blocks.len() + 1];
        targets.iter().flatten().flatten().for_each(|&to| first_incoming[to as usize] += 1);
        for index in 0..blocks.len() {
            first_incoming[index + 1] += first_incoming[index];
        }
        let mut incoming = vec![Edge { from: 0, side: Side::Taken }; first_incoming[blocks.len()] as usize];
        for (sides, from) in targets.iter().zip(0..) {
            for side in [Side::Taken, Side::Next] {
                if let Some(to) = sides[side as usize] {
                    first_incoming[to as usize] -= 1;
                    incoming[first_incoming[to as usize] as usize] = Edge { from, side };
                }
            }
        }
        let facts = blocks.iter().map(|block| if block.exit == Exit::Branch { 3 } else { 1 });
        let first_fact = facts.scan(0, |next, facts| Some(std::mem::replace(next, *next + facts))).collect();
        Graph { survey, blocks, is_usable, targets, incoming, first_incoming, first_fact }
    }

    pub fn block(&self, index: u32) -> &'a Block {
        &self.blocks[index as usize]
    }

    pub fn function_start(&self, block: u32) -> ModuleAddress {
        let cfg = &self.survey.cfg;
        cfg.block(cfg.functions()[self.block(block).function.0 as usize].entry).start
    }

    /// A guess: the number of short backward jumps that pass over the block.
    pub fn loop_depth(&self, block: u32) -> usize {
        const LONGEST_LOOP: usize = 32;
        let later = self.targets[block as usize..].iter().take(LONGEST_LOOP);
        later.filter(|[taken, _]| taken.is_some_and(|to| to <= block)).count()
    }

    pub fn target(&self, edge: Edge) -> Option<u32> {
        self.targets[edge.from as usize][edge.side as usize]
    }

    /// Every way into a block, if they are all known.
    pub fn ways_into(&self, block: u32) -> Option<&[Edge]> {
        let block = block as usize;
        let edges = &self.incoming[self.first_incoming[block] as usize..self.first_incoming[block + 1] as usize];
        (self.is_usable[block] && !self.survey.is_open[block] && !edges.is_empty()).then_some(edges)
    }

    /// The block that this edge alone leads to.
    pub fn own_target(&self, edge: Edge) -> Option<u32> {
        self.target(edge).filter(|&to| self.ways_into(to) == Some(&[edge]))
    }

    pub fn block_fact(&self, block: u32) -> u32 {
        self.first_fact[block as usize]
    }

    /// The most that is shown by following an edge.
    pub fn edge_fact(&self, edge: Edge) -> u32 {
        match self.block(edge.from).exit {
            Exit::Branch => self.block_fact(edge.from) + 1 + edge.side as u32,
            _ => self.block_fact(self.target(edge).unwrap_or(edge.from)),
        }
    }

    pub fn legend(&self, known: &[Known], probes: Vec<Option<u32>>) -> Legend {
        let (mut facts, mut last) = (Vec::new(), ModuleAddress(0));
        let mut add = |at: ModuleAddress, event, measured, implies: [Option<u32>; 2]| {
            let implies = implies.map(|fact| fact.map_or(0, |fact| fact.wrapping_sub(facts.len() as u32) as i32));
            facts.push(Fact { advance: at.0 - last.0, event, measured, implies });
            last = at;
        };
        for ((block, known), from) in self.blocks.iter().zip(known).zip(0..) {
            let reached = |side| {
                self.target(Edge { from, side }).filter(|&to| self.is_usable[to as usize]).map(|to| self.block_fact(to))
            };
            let before = match self.ways_into(from) {
                Some(&[edge]) if self.block(edge.from).exit == Exit::Branch => Some(self.edge_fact(edge)),
                Some(&[edge]) => Some(self.block_fact(edge.from)),
                _ => None,
            };
            let is_seen = self.survey.resolvers.binary_search(&self.function_start(from)).is_err();
            let after = reached(Side::Taken).filter(|_| known.runs_on);
            add(
                block.start,
                Event::Block((block.end.0 - block.start.0) as u32),
                known.block && is_seen,
                [before, after],
            );
            if block.exit == Exit::Branch {
                for (side, event) in [(Side::Taken, Event::Taken), (Side::Next, Event::NotTaken)] {
                    add(
                        block.last,
                        event,
                        known.edges[side as usize] && is_seen,
                        [Some(self.block_fact(from)), reached(side)],
                    );
                }
            }
        }
        Legend { facts, probes }
    }
}

fn targets(binary: &Binary, survey: &Survey, index: u32) -> [Option<u32>; 2] {
    let cfg = &survey.cfg;
    let block = cfg.block(BlockId(index));
    let next = cfg.blocks().get(index as usize + 1).filter(|next| next.start == block.end).map(|_| index + 1);
    match (block.exit, cfg.successors(BlockId(index))) {
        (Exit::Branch, [taken, _]) => [Some(taken.0), next],
        (Exit::Branch, _) => {
            let target = probity_binary::direct_target(&binary.decoder(&(block.last..block.end)).decode());
            [target.and_then(|target| cfg.block_at(target)).map(|id| id.0), next]
        }
        (Exit::Goto, [to]) => [Some(to.0), None],
        (Exit::Call { .. }, _) => [None, next],
        _ => [None, None],
    }
}
