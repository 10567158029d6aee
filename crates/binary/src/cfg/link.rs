//! Cuts runs of instructions into blocks, gives each to a function, and joins them by edges.

use probity_model::ModuleAddress;

use super::callees::{Resolved, Resolver};
use super::jump_tables::Tables;
use super::sweep::{Code, Flow, Run, Target};
use super::{Block, BlockId, Callee, Cfg, Exit, Function, FunctionId};
use crate::ranges::{self, Span};
use crate::{Binary, Pointer};

/// Bounds the edges of jumps that share a table, which otherwise grow with the square of the code.
const MOST_TABLE_EDGES: usize = 1 << 24;

/// Blocks also start at those of `cuts` that are instructions.
pub fn link(binary: &Binary, code: &Code, tables: &Tables, cuts: &[ModuleAddress]) -> Cfg {
    let pads = binary.landing_pads();
    let mut resolver = Resolver::new(binary, code);
    let entries = entries(binary, code, &mut resolver);
    let jumped_to = code.runs.iter().filter_map(jump_target).chain(tables.targets.iter().flatten().copied());
    let mut leaders: Vec<_> = jumped_to.chain(pads.iter().map(|&(_, pad)| pad)).chain(entries.clone()).collect();
    leaders.extend(cuts);
    leaders.sort_unstable();
    leaders.dedup();

    let runs = cut(binary, &code.runs, &leaders);
    let owners = cold_owners(binary, code, tables, &pads, &entries);
    let mut linker = Linker { code, tables, pads, resolver, runs: &runs, cfg: Cfg::default() };
    linker.add_blocks(&owners, &entries);
    for index in 0..runs.len() {
        let first = linker.cfg.successors.len() as u32;
        linker.cfg.blocks[index].exit = linker.add_edges(index);
        linker.cfg.edges.push(first..linker.cfg.successors.len() as u32);
    }
    let mut cfg = Cfg { imports: linker.resolver.imports, ..linker.cfg };
    super::returns::mark(&mut cfg);
    drop_dead_padding(&mut cfg, &runs, &leaders);
    cfg
}

/// Padding after a call shows as such only once the call is known not to return.
fn drop_dead_padding(cfg: &mut Cfg, runs: &[Run], leaders: &[ModuleAddress]) {
    let mut is_kept = vec![true; runs.len()];
    for (index, run) in runs.iter().enumerate().skip(1) {
        let is_cut_off = matches!(cfg.blocks[index - 1].exit, Exit::Call { returns: false, .. });
        let is_padding = is_cut_off && run.padding_end >= run.end && run.part == runs[index - 1].part;
        is_kept[index] = !is_padding || leaders.binary_search(&run.start).is_ok();
    }
    let kept_before = is_kept.iter().scan(0, |count, &kept| Some(std::mem::replace(count, *count + u32::from(kept))));
    let last = is_kept.iter().filter(|&&kept| kept).count().saturating_sub(1) as u32;
    let new_ids: Vec<_> = kept_before.map(|id| BlockId(id.min(last))).collect();
    let callees = cfg.blocks.iter_mut().filter_map(|block| match &mut block.exit {
        Exit::Call { callee: Callee::Block(id), .. } | Exit::TailCall(Callee::Block(id)) => Some(id),
        _ => None,
    });
    let entries = cfg.functions.iter_mut().map(|function| &mut function.entry);
    for id in callees.chain(entries).chain(&mut cfg.successors) {
        *id = new_ids[id.0 as usize];
    }
    let (mut blocks, mut edges) = (is_kept.iter(), is_kept.iter());
    cfg.blocks.retain(|_| blocks.next() == Some(&true));
    cfg.edges.retain(|_| edges.next() == Some(&true));
}

fn jump_target(run: &Run) -> Option<ModuleAddress> {
    match run.flow {
        Flow::Branch(target) | Flow::Jump(Target::Direct(target)) => Some(target),
        _ => None,
    }
}

/// What is called and, where no bounds are known, what code or data points to. Sorted.
fn entries(binary: &Binary, code: &Code, resolver: &mut Resolver) -> Vec<ModuleAddress> {
    let mut entries = Vec::new();
    for run in &code.runs {
        if let Flow::Call(target) = run.flow
            && let Resolved::UnderTest(entry) = resolver.resolve(target)
        {
            entries.push(entry);
        }
    }
    if code.parts.iter().any(|part| !part.bounded) {
        let stored = binary.pointers().iter().filter_map(|(_, pointer)| match pointer {
            Pointer::Local(address) => Some(address),
            _ => None,
        });
        let is_unbounded = |&address: &&ModuleAddress| code.part_at(*address).is_some_and(|it| !code.parts[it].bounded);
        entries.extend(code.taken.iter().chain(stored).filter(is_unbounded));
    }
    entries.sort_unstable();
    entries.dedup();
    entries
}

/// Splits runs at the leaders, and drops padding that nothing runs into.
fn cut(binary: &Binary, runs: &[Run], mut leaders: &[ModuleAddress]) -> Vec<Run> {
    let mut blocks: Vec<Run> = Vec::with_capacity(runs.len() + runs.len() / 4);
    for run in runs {
        leaders = &leaders[leaders.iter().take_while(|&&leader| leader < run.start).count()..];
        let inside = &leaders[..leaders.iter().take_while(|&&leader| leader < run.end).count()];
        let mut keep = |block: Run| {
            let is_run_into = |before: &Run| {
                before.end == block.start
                    && before.part == block.part
                    && matches!(before.flow, Flow::Next | Flow::Branch(_) | Flow::Call(_))
            };
            let is_reached = || inside.binary_search(&block.start).is_ok() || blocks.last().is_some_and(is_run_into);
            if block.padding_end < block.end || is_reached() {
                blocks.push(block);
            }
        };
        let mut start = run.start;
        if inside.last().is_some_and(|&leader| leader > run.start) {
            for instruction in binary.decoder(&(run.start..run.last)) {
                let end = ModuleAddress(instruction.next_ip());
                if inside.binary_search(&end).is_ok() {
                    keep(Run { start, last: ModuleAddress(instruction.ip()), end, flow: Flow::Next, ..*run });
                    start = end;
                }
            }
        }
        keep(Run { start, ..*run });
    }
    blocks
}

/// For each part that is a cold piece of a function, the part in which that function starts.
fn cold_owners(
    binary: &Binary,
    code: &Code,
    tables: &Tables,
    pads: &[(Span, ModuleAddress)],
    called: &[ModuleAddress],
) -> Vec<Option<usize>> {
    let mut owners = vec![None; code.parts.len()];
    let mut is_owner = vec![false; code.parts.len()];
    let mut enter = |from: usize, target: ModuleAddress, may_be_tail_call: bool| {
        if code.parts[from].cold || code.parts[from].span.contains(&target) {
            return;
        }
        let Some(to) = code.part_at(target) else { return };
        let (part, start) = (&code.parts[to], code.parts[to].span.start);
        // A cold part without a frame, when stripped, shows only in how it is entered. It lies before its function.
        let looks_cold = || !may_be_tail_call && to < from && part.bounded && binary.symbols_at(start).is_empty();
        let is_free = owners[to].is_none() && owners[from].is_none() && !is_owner[to];
        if is_free && (part.cold || looks_cold()) && called.binary_search(&start).is_err() {
            (owners[to], is_owner[from]) = (Some(from), true);
        }
    };
    let mut is_table_seen = vec![false; tables.targets.len()];
    for run in &code.runs {
        if let Some(target) = jump_target(run) {
            enter(run.part as usize, target, !matches!(run.flow, Flow::Branch(_)));
        } else if run.flow == Flow::Jump(Target::Computed)
            && let Some(&table) = tables.by_site.get(&run.last)
            && !std::mem::replace(&mut is_table_seen[table], true)
        {
            tables.targets[table].iter().for_each(|&target| enter(run.part as usize, target, false));
        }
    }
    for (calls, pad) in pads {
        code.part_at(calls.start).into_iter().for_each(|from| enter(from, *pad, false));
    }
    owners
}

struct Linker<'a> {
    code: &'a Code,
    tables: &'a Tables,
    pads: Vec<(Span, ModuleAddress)>,
    resolver: Resolver<'a>,
    /// One for each block.
    runs: &'a [Run],
    cfg: Cfg,
}

impl Linker<'_> {
    fn add_blocks(&mut self, owners: &[Option<usize>], entries: &[ModuleAddress]) {
        let Cfg { blocks, functions, .. } = &mut self.cfg;
        let mut function_of_part = vec![None; owners.len()];
        for (index, run) in self.runs.iter().enumerate() {
            let part = run.part as usize;
            let is_entry = function_of_part[part].is_none()
                || !self.code.parts[part].bounded && entries.binary_search(&run.start).is_ok();
            if is_entry && owners[part].is_none() {
                function_of_part[part] = Some(FunctionId(functions.len() as u32));
                functions.push(Function { entry: BlockId(index as u32) });
            }
            let function = function_of_part[part].unwrap_or(FunctionId(0));
            blocks.push(Block { start: run.start, last: run.last, end: run.end, function, exit: Exit::Trap });
        }
        for (block, run) in blocks.iter_mut().zip(self.runs) {
            if let Some(function) = owners[run.part as usize].and_then(|owner| function_of_part[owner]) {
                block.function = function;
            }
        }
    }

    /// Most jumps are short, so the search starts near their source.
    fn block_near(&self, index: usize, address: ModuleAddress) -> Option<BlockId> {
        const REACH: usize = 64;
        let first = index.saturating_sub(REACH);
        let near = &self.cfg.blocks[first..self.cfg.blocks.len().min(index + REACH)];
        let found = ranges::position(near, address, |block| block.start..block.end);
        found.map(|offset| BlockId((first + offset) as u32)).or_else(|| self.cfg.block_at(address))
    }

    fn add_edges(&mut self, index: usize) -> Exit {
        let run = self.runs[index];
        let next = self.runs.get(index + 1).filter(|next| next.start == run.end);
        let next_in_part = next.filter(|next| next.part == run.part).map(|_| BlockId(index as u32 + 1));
        let next = next.map(|_| BlockId(index as u32 + 1));
        match run.flow {
            Flow::Next => self.go_to(index, next),
            Flow::Branch(target) => {
                self.cfg.successors.extend(self.block_near(index, target).into_iter().chain(next));
                Exit::Branch
            }
            Flow::Jump(Target::Computed) => {
                let table = self.tables.by_site.get(&run.last);
                if let Some(&table) = table.filter(|_| self.cfg.successors.len() < MOST_TABLE_EDGES) {
                    let targets = self.tables.targets[table].iter();
                    let targets: Vec<_> = targets.filter_map(|&target| self.block_near(index, target)).collect();
                    self.cfg.successors.extend(targets);
                }
                Exit::Switch
            }
            Flow::Jump(Target::Direct(target)) if self.code.part_at(target).is_some() => {
                self.go_to(index, self.block_near(index, target))
            }
            Flow::Jump(target) => Exit::TailCall(self.callee(target)),
            Flow::Call(target) => {
                let pad = ranges::position(&self.pads, run.last, |(calls, _)| calls.clone());
                let pad = pad.and_then(|pad| self.block_near(index, self.pads[pad].1));
                self.cfg.successors.extend(next_in_part.into_iter().chain(pad));
                Exit::Call { callee: self.callee(target), returns: next_in_part.is_some() }
            }
            Flow::Return => Exit::Return,
            Flow::Trap => Exit::Trap,
        }
    }

    fn go_to(&mut self, index: usize, target: Option<BlockId>) -> Exit {
        let Some(target) = target else { return Exit::Trap };
        let function = self.cfg.block(target).function;
        if function != self.cfg.blocks[index].function && self.cfg.functions[function.0 as usize].entry == target {
            // Running off the end of a function is what `__builtin_unreachable` compiles to.
            let runs_off = self.runs[index].flow == Flow::Next;
            return if runs_off { Exit::Trap } else { Exit::TailCall(Callee::Block(target)) };
        }
        self.cfg.successors.push(target);
        Exit::Goto
    }

    fn callee(&mut self, target: Target) -> Callee {
        match self.resolver.resolve(target) {
            Resolved::UnderTest(address) => self.cfg.block_at(address).map_or(Callee::Unknown, Callee::Block),
            Resolved::Import(id) => Callee::Import(id),
            Resolved::Unknown => Callee::Unknown,
        }
    }
}
