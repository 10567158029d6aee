//! What a patcher must know beyond the graph: which blocks are surely code, and where control may enter unseen.
//!
//! The graph may miss an edge and still guide a search. A patch over a missed entrance breaks the program, so here
//! every address that anything might name counts as one.

use object::{LittleEndian as LE, elf, read::elf::SectionHeader};
use probity_model::ModuleAddress;

use super::sweep::{Code, Flow, Target};
use super::{BlockId, Callee, Cfg, Exit, jump_tables, link, sweep};
use crate::elf::file_backed;
use crate::ranges::{self, Span};
use crate::{Binary, Pointer, SymbolKind};

/// A graph whose blocks are also cut at every possible entrance.
pub struct Survey {
    /// The graph.
    pub cfg: Cfg,
    /// For each block, whether control flow from a known function proves it to be instructions.
    pub is_certain: Vec<bool>,
    /// For each block, whether it can be entered other than by a direct jump, falling into it, or a call's return.
    pub is_open: Vec<bool>,
    /// The addresses in the code that a symbol, a pointer or an operand names. Sorted.
    pub named: Vec<ModuleAddress>,
    /// The functions that the loader calls to choose an implementation, before anything else runs. Sorted.
    pub resolvers: Vec<ModuleAddress>,
    /// The calls, and other instructions, from which an exception can be caught. Sorted.
    pub guarded: Vec<Span>,
}

impl Survey {
    /// Surveys these parts of a file.
    pub fn build(binary: &Binary, under_test: &[Span]) -> Survey {
        let code = sweep::sweep(binary, &ranges::union(under_test.iter().cloned()));
        let (guarded, pads): (Vec<_>, Vec<_>) = binary.landing_pads().into_iter().unzip();
        let stored = stored_addresses(binary, &code);
        let called = code.runs.iter().filter_map(|run| match run.flow {
            Flow::Call(Target::Direct(callee)) => Some(callee),
            _ => None,
        });
        let symbols = binary.symbols().iter().map(|symbol| symbol.address);
        let mut named: Vec<_> = called.chain(symbols).chain([binary.entry()]).collect();
        named.extend([&stored, &code.taken, &code.mentioned, &code.read, &pads].into_iter().flatten());
        // A leading `nop` makes the next address look like a return into the function. Go starts goroutines with one.
        let starts = code.parts.iter().map(|part| part.span.start);
        named.extend(starts.filter(|&start| binary.array_at(start) == Some([0x90])).map(|start| start + 1));
        named.retain(|&address| binary.is_code(address));
        named.sort_unstable();
        named.dedup();

        let cfg = link::link(binary, &code, &jump_tables::read(binary, &code), &named);
        let is_certain = certain_blocks(binary, &code, &cfg, &stored, &pads);
        let mut is_open = vec![false; cfg.blocks.len()];
        let starts = named.iter().copied().chain(code.parts.iter().map(|part| part.span.start));
        let entries = cfg.functions.iter().map(|function| function.entry);
        for id in starts.filter_map(|address| block_starting(&cfg, address)).chain(entries) {
            is_open[id.0 as usize] = true;
        }
        for (block, id) in cfg.blocks.iter().zip((0..).map(BlockId)) {
            if !is_certain[id.0 as usize] || matches!(block.exit, Exit::Switch | Exit::Trap) {
                for next in cfg.successors(id).iter().copied().chain(falls_into(&cfg, id)) {
                    is_open[next.0 as usize] = true;
                }
            }
        }
        Survey { cfg, is_certain, is_open, named, resolvers: resolvers(binary), guarded }
    }
}

fn block_starting(cfg: &Cfg, address: ModuleAddress) -> Option<BlockId> {
    cfg.block_at(address).filter(|&id| cfg.block(id).start == address)
}

/// The block after a call or a trap, either of which may come back whatever the graph says.
fn falls_into(cfg: &Cfg, id: BlockId) -> Option<BlockId> {
    let (block, next) = (cfg.block(id), cfg.blocks.get(id.0 as usize + 1)?);
    (matches!(block.exit, Exit::Call { .. } | Exit::Trap) && next.start == block.end).then_some(BlockId(id.0 + 1))
}

/// The code that data may point to: by a relocation, by a plain word, or as a table of offsets from its own start.
fn stored_addresses(binary: &Binary, code: &Code) -> Vec<ModuleAddress> {
    let mut found = Vec::new();
    for (_, pointer) in binary.pointers() {
        if let Pointer::Local(address) | Pointer::Ifunc(address) = pointer {
            found.push(*address);
        }
    }
    if binary.is_fixed() || binary.sections().is_empty() {
        let loaded = ranges::union(binary.segments(elf::PT_LOAD).map(file_backed));
        let known_code = ranges::union(code.parts.iter().filter(|part| part.bounded).map(|part| part.span.clone()));
        for data in ranges::subtract(&loaded, &known_code) {
            let (words, _) = binary.bytes_in(&(data.start + data.start.0.wrapping_neg() % 8..data.end)).as_chunks();
            found.extend(
                words.iter().map(|&word| ModuleAddress(u64::from_le_bytes(word))).filter(|&to| binary.is_code(to)),
            );
        }
    }
    let mut tables: Vec<_> = code.references.iter().map(|reference| reference.data).collect();
    tables.dedup();
    for (index, &table) in tables.iter().enumerate() {
        let end = tables.get(index + 1).copied().unwrap_or(ModuleAddress(u64::MAX));
        let (offsets, _) = binary.bytes_in(&(table..end)).as_chunks();
        let targets = offsets.iter().map(|&offset| table + i32::from_le_bytes(offset) as u64);
        found.extend(targets.take_while(|&to| binary.is_code(to) || binary.is_code(to + u64::MAX)));
    }
    found
}

fn resolvers(binary: &Binary) -> Vec<ModuleAddress> {
    let symbols = binary.symbols().iter().filter(|symbol| symbol.kind == SymbolKind::Ifunc);
    let relocated = binary.pointers().iter().filter_map(|(_, pointer)| match pointer {
        Pointer::Ifunc(resolver) => Some(*resolver),
        _ => None,
    });
    let mut all: Vec<_> = symbols.map(|symbol| symbol.address).chain(relocated).collect();
    all.sort_unstable();
    all
}

fn certain_blocks(
    binary: &Binary,
    code: &Code,
    cfg: &Cfg,
    stored: &[ModuleAddress],
    pads: &[ModuleAddress],
) -> Vec<bool> {
    let mut is_barred = vec![false; cfg.blocks.len()];
    for address in doubts(binary, code, cfg) {
        let Some(part) = code.part_at(address).map(|part| &code.parts[part].span) else { continue };
        let first = cfg.blocks.partition_point(|block| block.start < part.start);
        if is_barred.get(first) == Some(&false) {
            is_barred[first..cfg.blocks.partition_point(|block| block.start < part.end)].fill(true);
        }
    }
    let mut jumps_through_pointer = vec![false; cfg.functions.len()];
    for block in cfg.blocks.iter().filter(|block| block.exit == Exit::Switch) {
        jumps_through_pointer[block.function.0 as usize] = true;
    }
    // A label without a size may name data, so it takes a call to vouch for it.
    let is_sized = |start| binary.symbols_at(start).iter().any(|it| it.size > 0 && it.kind != SymbolKind::Data);
    let starts = code.parts.iter().filter(|part| part.bounded).map(|part| part.span.start);
    let starts = starts.filter(|&start| binary.frame_entry(start).is_some() || is_sized(start));
    let mut pending: Vec<_> = starts.chain(pads.iter().copied()).filter_map(|at| block_starting(cfg, at)).collect();
    let labels =
        stored.iter().filter(|&&at| binary.frame_entry(at).is_some()).filter_map(|&at| block_starting(cfg, at));
    pending.extend(labels.filter(|&id| jumps_through_pointer[cfg.block(id).function.0 as usize]));

    let mut is_certain = vec![false; cfg.blocks.len()];
    while let Some(id) = pending.pop() {
        if is_barred[id.0 as usize] || std::mem::replace(&mut is_certain[id.0 as usize], true) {
            continue;
        }
        let block = cfg.block(id);
        pending.extend(cfg.successors(id));
        if let Exit::Call { callee: Callee::Block(callee), .. } | Exit::TailCall(Callee::Block(callee)) = block.exit {
            pending.push(callee);
        }
        // A compiler that does not know a callee never returns leaves code after the call.
        let is_compiled = |next: &BlockId| {
            let after = cfg.block(*next).start;
            code.taken.binary_search(&after).is_err()
                && binary.frame_entry(block.last).is_some_and(|it| it.span.contains(&after))
        };
        if matches!(block.exit, Exit::Call { returns: false, .. }) {
            pending.extend(falls_into(cfg, id).filter(is_compiled));
        }
    }
    is_certain
}

/// Addresses in the functions that hold data, or that were not decoded the way they run.
fn doubts(binary: &Binary, code: &Code, cfg: &Cfg) -> Vec<ModuleAddress> {
    let is_inside = |address| {
        code.part_at(address).is_some_and(|it| code.parts[it].bounded && code.parts[it].span.start != address)
    };
    let mut doubts = code.read.clone();
    doubts.extend(code.parts.iter().filter(|part| part.has_invalid).map(|part| part.span.start));
    let data = binary.symbols().iter().filter(|symbol| symbol.kind == SymbolKind::Data);
    doubts.extend(data.map(|symbol| symbol.address).filter(|&address| binary.is_code(address)));
    for run in &code.runs {
        match run.flow {
            // Such a call puts the address of inline data on the stack.
            Flow::Call(Target::Direct(to)) if code.parts[run.part as usize].span.contains(&to) && is_inside(to) => {
                doubts.push(to)
            }
            Flow::Call(Target::Direct(to)) | Flow::Jump(Target::Direct(to)) | Flow::Branch(to) => {
                doubts.extend(cfg.block_at(to).filter(|&id| cfg.block(id).start != to).map(|_| to));
            }
            _ => {}
        }
    }
    // With the address of a label in hand, a function can compute any other.
    for (block, id) in cfg.blocks.iter().zip((0..).map(BlockId)) {
        if block.exit == Exit::Switch && cfg.successors(id).is_empty() {
            let Some(part) = code.part_at(block.last).map(|part| &code.parts[part].span) else { continue };
            let labels = ranges::overlapping(&code.taken, part, |&label| label..label + 1);
            doubts.extend(labels.iter().find(|&&label| is_inside(label) && block_starting(cfg, label).is_some()));
        }
    }
    // The kernel restarts these sequences by their addresses, so none of their instructions may move.
    if let Some((_, section)) = binary.sections().section_by_name(LE, b"__rseq_cs") {
        let slots = (0..section.sh_size(LE).min(binary.data().len() as u64) / 8)
            .map(|index| ModuleAddress(section.sh_addr(LE)) + 8 * index);
        doubts.extend(slots.filter_map(|slot| binary.pointer_at(slot)));
    }
    doubts
}
