//! Turns the code that ran into a module's coverage of blocks, branches, functions and lines.

use std::collections::BTreeMap;
use std::sync::Arc;

use probity_coverage::{Branch, Function, ModuleCoverage, Observed, SourceLine};
use probity_model::ModuleAddress;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::line_table::{LineTable, Row};
use crate::ranges::{self, Span};
use crate::source_probes::SourceProbes;
use crate::{Binary, BlockId, Cfg, Exit, source_path};

/// One function's code.
#[derive(Default)]
struct Shape {
    blocks: Vec<Span>,
    branches: BTreeMap<ModuleAddress, Branch>,
    a_return: Option<ModuleAddress>,
}

/// What coverage is counted against. For a large module it takes seconds to read.
pub struct Outline {
    cfg: Cfg,
    table: LineTable,
    /// The starts of the blocks that control both runs into and jumps to. Sorted.
    joins: Vec<ModuleAddress>,
}

impl Outline {
    pub fn read(binary: &Binary, under_test: &[Span]) -> Self {
        let (cfg, table) = (Cfg::build(binary, under_test), LineTable::read(binary));
        // They matter only to lines.
        let joins = if table.is_empty() { Vec::new() } else { joins(&cfg) };
        Self { cfg, table, joins }
    }
}

fn joins(cfg: &Cfg) -> Vec<ModuleAddress> {
    // For each block, whether the one before leads to it, and whether another does.
    let mut ways = vec![[false; 2]; cfg.blocks().len()];
    for (block, id) in cfg.blocks().iter().zip((0..).map(BlockId)) {
        for &next in cfg.successors(id) {
            ways[next.0 as usize][usize::from(cfg.block(next).start != block.end)] = true;
        }
    }
    cfg.blocks().iter().zip(ways).filter(|(_, ways)| *ways == [true; 2]).map(|(block, _)| block.start).collect()
}

pub fn measure(binary: &Binary, outline: &Outline, hits: Observed) -> ModuleCoverage {
    let Outline { cfg, table, .. } = outline;
    let (ran, watchers, tally) = (ranges::union(hits.code), hits.watchers, Tally::new(&hits.code_counts));
    let shapes = shapes(binary, cfg, &ran, &hits.outcomes);
    let starts: Vec<_> = shapes.keys().map(|&entry| start_line(table, entry)).collect();
    let files_with_functions: FxHashSet<Arc<str>> = starts.iter().flatten().map(|start| start.file.clone()).collect();
    // The rows of a file share one string, so its address stands for it.
    let mut verdicts = FxHashMap::default();
    let mut is_own = |source: &SourceLine| {
        *verdicts.entry(source.file.as_ptr()).or_insert_with(|| {
            !source_path::is_toolchain(&source.file)
                && (!source_path::is_installed_header(&source.file) || files_with_functions.contains(&source.file))
        })
    };

    let probed = SourceProbes::read(binary)
        .map(|probes| probes.spoken_for(shapes.iter().map(|(&entry, it)| (entry, &*it.blocks))));
    let mut module = ModuleCoverage { build: binary.build(), probed: probed.unwrap_or_default(), ..Default::default() };
    let (unmeasured, counts) = (&mut module.unmeasured, &mut module.counts);
    for ((entry, mut shape), start) in shapes.into_iter().zip(&starts) {
        let mut lines = lines(binary, outline, entry, &shape, start.as_ref());
        let has_lines = !lines.is_empty();
        lines.retain(|(source, _)| is_own(source));
        // An instance of a standard template, with none of the program inlined into it.
        if has_lines && lines.is_empty() {
            continue;
        }
        let mut line_counts = BTreeMap::<_, u64>::new();
        for (source, address) in lines {
            let has_run = ranges::contains(&ran, address);
            if has_run || watchers.iter().any(|blind| !ranges::contains(&blind.code, address)) {
                *module.lines.entry(source.file.clone()).or_default().entry(source.line).or_default() |= has_run;
            } else {
                unmeasured.lines.insert(source.clone());
            }
            if let Some(count) = tally.at(address) {
                line_counts.entry(source).and_modify(|most| *most = count.max(*most)).or_insert(count);
            }
        }
        for (source, count) in line_counts {
            let sum = counts.lines.entry(source.clone()).or_default();
            *sum = sum.saturating_add(count);
        }
        shape.branches.retain(|site, branch| {
            branch.source = table.row_at(*site).map(|row| &row.source).filter(|source| is_own(source)).cloned();
            let is_watched = watchers.iter().any(|blind| blind.branches.binary_search(site).is_err());
            let is_known = is_watched || branch.taken && branch.not_taken;
            unmeasured.branches.extend((!is_known).then_some(site));
            is_known
        });
        let mut blocks = BTreeMap::new();
        for block in &shape.blocks {
            let touches = |spans: &[Span]| !ranges::overlapping(spans, block, Span::clone).is_empty();
            if touches(&ran) || watchers.iter().any(|blind| !touches(&blind.code)) {
                blocks.insert(block.start, touches(&ran));
            } else {
                unmeasured.blocks.insert(block.start);
            }
            counts.blocks.extend(tally.at(block.start).map(|count| (block.start, count)));
        }
        if blocks.is_empty() && !shape.blocks.is_empty() {
            unmeasured.functions.insert(entry);
            continue;
        }
        let source = start.clone().filter(&mut is_own);
        module
            .functions
            .insert(entry, Function { name: binary.name_at(entry), source, blocks, branches: shape.branches });
    }
    counts.outcomes.extend(hits.outcome_counts);
    // A line that did not run where it is watched may have run where it is not.
    unmeasured.lines.retain(|source| {
        let Some(file) = module.lines.get_mut(&source.file) else { return true };
        let has_run = file.get(&source.line) == Some(&true);
        if !has_run {
            file.remove(&source.line);
        }
        !has_run
    });
    module.lines.retain(|_, file| !file.is_empty());
    module
}

pub fn line_addresses(binary: &Binary, outline: &Outline) -> Vec<(ModuleAddress, SourceLine)> {
    let mut all = Vec::new();
    for (entry, shape) in shapes(binary, &outline.cfg, &[], &[]) {
        let start = start_line(&outline.table, entry);
        let lines = lines(binary, outline, entry, &shape, start.as_ref());
        all.extend(lines.into_iter().map(|(source, address)| (address, source.clone())));
    }
    all.sort_by_key(|&(address, _)| address);
    all
}

/// How often each instruction ran: the count from each of these addresses up to the next.
struct Tally(Vec<(ModuleAddress, u64)>);

impl Tally {
    fn new(blocks: &[(Span, u64)]) -> Self {
        let steps = blocks.iter().flat_map(|(block, count)| [(block.start, *count), (block.end, count.wrapping_neg())]);
        let mut steps: Vec<_> = steps.collect();
        steps.sort_unstable();
        let mut level = 0u64;
        for (_, step) in &mut steps {
            level = level.wrapping_add(*step);
            *step = level;
        }
        Self(steps)
    }

    fn at(&self, address: ModuleAddress) -> Option<u64> {
        let before = &self.0[..self.0.partition_point(|&(start, _)| start <= address)];
        before.last().map(|&(_, count)| count).filter(|&count| count > 0)
    }
}

/// The functions of the graph by entry, with what ran outside the graph added.
fn shapes(
    binary: &Binary,
    cfg: &Cfg,
    ran: &[Span],
    outcomes: &[(ModuleAddress, bool)],
) -> BTreeMap<ModuleAddress, Shape> {
    let entry_of = |block: &crate::Block| cfg.block(cfg.functions()[block.function.0 as usize].entry).start;
    let owner = |address| {
        let start = binary.function_bounds(address).or_else(|| binary.gap_at(address)).map_or(address, |it| it.start);
        cfg.block_at(address).or(cfg.block_at(start)).map_or(start, |block| entry_of(cfg.block(block)))
    };
    let mut shapes = BTreeMap::<_, Shape>::new();
    for blocks in cfg.blocks().chunk_by(|a, b| a.function == b.function) {
        let shape = shapes.entry(entry_of(&blocks[0])).or_default();
        for block in blocks {
            shape.blocks.push(block.start..block.end);
            match block.exit {
                Exit::Branch => drop(shape.branches.insert(block.last, Branch::default())),
                Exit::Return => shape.a_return = Some(block.last),
                _ => {}
            }
        }
    }
    let known = ranges::union(cfg.blocks().iter().map(|block| block.start..block.end));
    for missing in ranges::subtract(ran, &known) {
        shapes.entry(owner(missing.start)).or_default().blocks.push(missing);
    }
    for &(site, taken) in outcomes {
        let branch = shapes.entry(owner(site)).or_default().branches.entry(site).or_default();
        *(if taken { &mut branch.taken } else { &mut branch.not_taken }) = true;
    }
    shapes
}

/// The line of a function's name, which gcov counts where the line table has the opening brace.
fn start_line(table: &LineTable, entry: ModuleAddress) -> Option<SourceLine> {
    /// A declaration further up than this is taken to be in another file.
    const LONGEST_HEADING: u32 = 64;
    let first = &table.rows_in(&(entry..entry + 1)).first().or_else(|| table.row_at(entry))?.source;
    let declared = table.declarations.get(&entry).and_then(|declaration| declaration.line);
    let line = declared.filter(|&line| line <= first.line && first.line - line <= LONGEST_HEADING);
    Some(SourceLine { file: first.file.clone(), line: line.unwrap_or(first.line) })
}

/// A function's lines, each with an address that runs when the line does. A line may come several times.
///
/// A statement is left out if the file shows that its address can also run without it.
fn lines<'a>(
    binary: &Binary,
    Outline { table, joins, .. }: &'a Outline,
    entry: ModuleAddress,
    shape: &Shape,
    start: Option<&'a SourceLine>,
) -> Vec<(&'a SourceLine, ModuleAddress)> {
    if table.is_folded(entry) {
        return Vec::new();
    }
    let declaration = table.declarations.get(&entry);
    let opening = table.rows_in(&(entry..entry + 1)).first().filter(|_| declaration.is_some());
    let closing = shape.a_return.filter(|_| declaration.is_some_and(|it| it.is_plain_gcc));
    let closing = closing.and_then(|address| table.row_at(address));
    let rows = shape.blocks.iter().flat_map(|block| table.rows_in(block));
    // gcov counts a closing brace only where it stands for a `return` that was left out.
    let closing =
        closing.filter(|brace| !rows.clone().any(|row| is_same_place(row, brace) && row.starts_with_nop(binary)));
    let is_brace = |row| [opening, closing].into_iter().flatten().any(|brace| is_same_place(row, brace));
    let statements = shape.blocks.iter().flat_map(|block| {
        let rows = table.rows_in(block);
        // Where two ways meet, a line that has no code there may be the end of one way or the start of what follows.
        let is_doubtful = move |row: &Row| {
            row.span.end == block.start
                && joins.binary_search(&block.start).is_ok()
                && !rows.iter().any(|other| !other.span.is_empty() && other.source == row.source)
        };
        rows.iter().filter(move |row| row.is_statement && !is_doubtful(row))
    });
    let statements = statements.filter(|row| !is_brace(row)).map(|row| (&row.source, row.span.start));
    statements.chain(start.map(|start| (start, entry))).collect()
}

/// Without columns, a statement on a brace's line cannot be told from the brace.
fn is_same_place(a: &Row, b: &Row) -> bool {
    std::ptr::eq(a, b) || a.column > 0 && a.column == b.column && a.source == b.source
}
