//! The control-flow graph of the code under test, recovered without running it.
//!
//! `sweep` decodes each function from end to end, `jump_tables` reads the targets of its switches, `link` cuts the
//! result into blocks and joins them, and `returns` finds the calls that never come back.

mod callees;
mod jump_tables;
mod link;
mod returns;
mod survey;
mod sweep;

use std::ops::Range;

use probity_model::ModuleAddress;

pub use survey::Survey;

use crate::{Binary, ranges};

/// An index into [`Cfg::blocks`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlockId(pub u32);

/// An index into [`Cfg::functions`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FunctionId(pub u32);

/// A function outside the graph; see [`Cfg::import_name`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ImportId(pub u32);

/// What a call reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callee {
    /// Code under test in this module.
    Block(BlockId),
    /// Another module, through the PLT or GOT, or the linked-in runtime.
    Import(ImportId),
    /// Whatever a pointer says.
    Unknown,
}

/// How a block ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// It runs or jumps into its one successor.
    Goto,
    /// A conditional jump. The successors are the side taken, then the other; one outside the graph is left out.
    Branch,
    /// An indirect jump. The successors are the distinct targets of its table. With none, it may be a tail call.
    Switch,
    /// A call. The successors are the next block if it returns, then the landing pad if there is one.
    Call {
        /// What is called.
        callee: Callee,
        /// Whether it can come back.
        returns: bool,
    },
    /// A jump to another function. There are no successors.
    TailCall(Callee),
    /// A return.
    Return,
    /// `ud2`, `hlt`, `int3`, or bytes that are no instruction.
    Trap,
}

/// Instructions that run one after another, up to a jump, a call or a jump's target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    /// The first instruction.
    pub start: ModuleAddress,
    /// The last instruction.
    pub last: ModuleAddress,
    /// Just past the last.
    pub end: ModuleAddress,
    /// The function that it belongs to, also if it is in a cold part.
    pub function: FunctionId,
    /// How it ends.
    pub exit: Exit,
}

/// A function under test.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Function {
    /// Its first block.
    pub entry: BlockId,
}

/// An instruction that names the address of data.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Reference {
    pub data: ModuleAddress,
    pub site: ModuleAddress,
}

/// The control-flow graph of one module's code under test.
#[derive(Default)]
pub struct Cfg {
    blocks: Vec<Block>,
    /// For each block, its part of `successors`.
    edges: Vec<Range<u32>>,
    successors: Vec<BlockId>,
    functions: Vec<Function>,
    imports: Vec<String>,
    /// Sorted.
    pub(crate) references: Vec<Reference>,
}

impl Cfg {
    /// Recovers the graph of these parts of a file.
    pub fn build(binary: &Binary, under_test: &[Range<ModuleAddress>]) -> Cfg {
        let code = sweep::sweep(binary, &ranges::union(under_test.iter().cloned()));
        let cfg = link::link(binary, &code, &jump_tables::read(binary, &code), &[]);
        Cfg { references: code.references, ..cfg }
    }

    /// All blocks, sorted by address. Padding is in none.
    pub fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    /// One block.
    pub fn block(&self, id: BlockId) -> &Block {
        &self.blocks[id.0 as usize]
    }

    /// Where control goes from a block, calls aside; [`Exit`] gives the order.
    pub fn successors(&self, id: BlockId) -> &[BlockId] {
        let edges = &self.edges[id.0 as usize];
        &self.successors[edges.start as usize..edges.end as usize]
    }

    /// The block that holds an address.
    pub fn block_at(&self, address: ModuleAddress) -> Option<BlockId> {
        ranges::position(&self.blocks, address, |block| block.start..block.end).map(|index| BlockId(index as u32))
    }

    /// All functions, sorted by entry.
    pub fn functions(&self) -> &[Function] {
        &self.functions
    }

    /// The mangled name of a function outside the graph.
    pub fn import_name(&self, id: ImportId) -> &str {
        &self.imports[id.0 as usize]
    }
}
