//! The edges that probes watch, and the facts that a run can show about them.

use std::ops::Range;

use probity_binary::{Binary, Block, BlockId, Exit, Survey};
use probity_coverage::SourceLine;
use probity_coverage::legend::{Event, Fact, Legend};
use probity_model::ModuleAddress;

use super::stretches::{self, Stretch};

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
    /// Nothing in it can stop, so once it is entered its successor is too.
    pub runs_on: bool,
}

pub struct Graph<'a> {
    pub survey: &'a Survey,
    pub blocks: &'a [Block],
    /// Whether each block may be patched.
    pub is_usable: Vec<bool>,
    /// In the order of their addresses.
    pub stretches: Vec<Stretch>,
    /// By block and [`Side`].
    targets: Vec<[Option<u32>; 2]>,
    /// Grouped by target; `first_incoming` says where each group starts.
    incoming: Vec<Edge>,
    first_incoming: Vec<u32>,
    /// A block's facts are its entry, its stretches, and the outcomes of its conditional jump.
    first_fact: Vec<u32>,
}

impl<'a> Graph<'a> {
    pub fn new(
        binary: &Binary,
        survey: &'a Survey,
        statements: &[(ModuleAddress, SourceLine)],
        text: &Range<u64>,
    ) -> Self {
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
        let (stretches, first_fact) = (Vec::new(), vec![0]);
        let mut graph = Graph { survey, blocks, is_usable, stretches, targets, incoming, first_incoming, first_fact };
        graph.add_facts(binary, statements);
        graph
    }

    fn add_facts(&mut self, binary: &Binary, mut statements: &[(ModuleAddress, SourceLine)]) {
        for (block, from) in self.blocks.iter().zip(0..) {
            let count = |list: &[(ModuleAddress, _)], end| list.iter().take_while(|it| it.0 < end).count();
            statements = &statements[count(statements, block.start)..];
            let (own, before) = (&statements[..count(statements, block.end)], self.stretches.len());
            let is_branch = block.exit == Exit::Branch;
            if self.is_usable[from as usize] && own.last().is_some_and(|last| last.0 > block.start) {
                let is_followed = is_branch || self.own_target(Edge { from, side: Side::Taken }).is_some();
                stretches::cut(binary, (block, from), own, is_followed, &mut self.stretches);
            }
            let facts = 1 + (self.stretches.len() - before) as u32 + 2 * u32::from(is_branch);
            self.first_fact.push(self.block_fact(from) + facts);
        }
    }

    /// The indices of the stretches that start in some code.
    pub fn stretches_in(&self, code: Range<ModuleAddress>) -> Range<usize> {
        let [first, end] = [code.start, code.end].map(|at| self.stretches.partition_point(|it| it.start < at));
        first..end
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

    /// That of the stretch with this index.
    pub fn stretch_fact(&self, index: usize) -> u32 {
        let block = self.stretches[index].block;
        let earlier = index - self.stretches.partition_point(|it| it.block < block);
        self.block_fact(block) + 1 + earlier as u32
    }

    /// That of the block's last stretch, or else of the block.
    fn end_fact(&self, block: u32) -> u32 {
        self.block_fact(block + 1) - if self.block(block).exit == Exit::Branch { 3 } else { 1 }
    }

    /// The most that is shown by following an edge.
    pub fn edge_fact(&self, edge: Edge) -> u32 {
        match self.block(edge.from).exit {
            Exit::Branch => self.end_fact(edge.from) + 1 + edge.side as u32,
            _ => self.block_fact(self.target(edge).unwrap_or(edge.from)),
        }
    }

    /// The `bare` stretches, which have no probe, become part of what is before them.
    pub fn legend(&self, known: &[Known], bare: &[usize], probes: Vec<Option<u32>>) -> Legend {
        let dropped: Vec<_> = bare.iter().map(|&index| self.stretch_fact(index)).collect();
        let renumber = |fact: u32| fact - dropped.partition_point(|&it| it <= fact) as u32;
        let kept = self.stretches.iter().enumerate().filter(|(index, _)| bare.binary_search(index).is_err());
        let (mut kept, mut facts, mut last) = (kept.peekable(), Vec::new(), ModuleAddress(0));
        let mut add = |at: ModuleAddress, event, measured, implies: [Option<u32>; 2]| {
            let distance = |fact| renumber(fact).wrapping_sub(facts.len() as u32) as i32;
            let implies = implies.map(|fact| fact.map_or(0, distance));
            facts.push(Fact { advance: at.0 - last.0, event, measured, implies });
            last = at;
        };
        for ((block, known), from) in self.blocks.iter().zip(known).zip(0..) {
            let reached = |side| {
                self.target(Edge { from, side }).filter(|&to| self.is_usable[to as usize]).map(|to| self.block_fact(to))
            };
            let mut before = match self.ways_into(from) {
                Some(&[edge]) if self.block(edge.from).exit == Exit::Branch => Some(self.edge_fact(edge)),
                Some(&[edge]) => Some(self.end_fact(edge.from)),
                _ => None,
            };
            let is_seen = self.survey.resolvers.binary_search(&self.function_start(from)).is_err();
            let after = reached(Side::Taken).filter(|_| known.runs_on);
            let (mut start, mut measured) = (block.start, known.block);
            let code = |start: ModuleAddress, end: ModuleAddress| Event::Block((end.0 - start.0) as u32);
            while let Some((index, next)) = kept.next_if(|(_, next)| next.block == from) {
                add(start, code(start, next.start), measured && is_seen, [before, None]);
                (start, measured, before) = (next.start, true, Some(self.stretch_fact(index) - 1));
            }
            add(start, code(start, block.end), measured && is_seen, [before, after]);
            if block.exit == Exit::Branch {
                for (side, event) in [(Side::Taken, Event::Taken), (Side::Next, Event::NotTaken)] {
                    add(
                        block.last,
                        event,
                        known.edges[side as usize] && is_seen,
                        [Some(self.end_fact(from)), reached(side)],
                    );
                }
            }
        }
        Legend { facts, probes: probes.into_iter().map(|fact| fact.map(renumber)).collect() }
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
