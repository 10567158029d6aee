//! What the search needs from whatever runs the program.

use probity_model::{Case, Compare, GuestAddress, Path, Probe, Run, TextCompare};

/// Runs cases of one program, deterministically, and describes its code.
pub trait Executor {
    /// Runs a case with coverage counters. A run that uses up `fuel` ends as a hang.
    fn run(&mut self, case: &Case, fuel: u64) -> Run;

    /// The hit counts of the last [`run`](Self::run). The slice only ever grows.
    fn counters(&self) -> &[u16];

    /// What each counter counts: branches, selects and entries. An index never changes its meaning.
    fn probes(&self) -> &[Probe];

    /// Runs a case and logs the operands of its comparisons.
    fn log_compares(&mut self, case: &Case, fuel: u64) -> Run;

    /// The integer comparisons of the last [`log_compares`](Self::log_compares), in order.
    fn compares(&self) -> &[Compare];

    /// The text comparisons of the last [`log_compares`](Self::log_compares), in order.
    fn text_compares(&self) -> &[TextCompare];

    /// Runs a case symbolically. `fuel` is as much as its plain run may use.
    fn trace(&mut self, case: &Case, fuel: u64) -> Path;

    /// The block that holds this address, or `None` outside the code under test. Answers are cached by the caller.
    fn block(&mut self, at: GuestAddress) -> Option<Block>;

    /// Words and options from the code under test. Asked once, after the first run.
    fn dictionary(&mut self) -> Dictionary;

    /// False while the graph of a large program is not yet worth building. The dictionary then lacks what comes from
    /// the code, and the search does not solve unless it has nothing else.
    fn knows_code(&self) -> bool;
}

/// A node of the control-flow graph: a straight run of instructions that ends at its first jump or call, or earlier.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Block {
    /// The first instruction.
    pub start: GuestAddress,
    /// Just past the last.
    pub end: GuestAddress,
    /// Where control goes next without returning: the sides of a branch, the cases of a jump table, a tail call's
    /// target, or the instruction after a call that returns.
    pub successors: Vec<GuestAddress>,
    /// The conditional jump that ends the block, if one does. Its side not taken is `end`.
    pub branch: Option<GuestAddress>,
    /// The function that the block ends by calling, if that is known.
    pub callee: Option<GuestAddress>,
}

/// What the program's files say about its input.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dictionary {
    /// Strings in the read-only data of the code under test, in address order.
    pub strings: Vec<Vec<u8>>,
    /// Words that the user gave.
    pub words: Vec<Vec<u8>>,
    /// Options from `getopt` and `getopt_long` tables.
    pub options: Vec<CommandOption>,
}

/// One command-line option.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommandOption {
    /// As it is typed, with its dashes: `-k` or `--key`.
    pub name: Vec<u8>,
    /// Whether it takes a value.
    pub value: OptionValue,
}

/// Whether an option takes a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OptionValue {
    /// It takes none.
    None,
    /// It needs one, attached or as the next argument.
    Required,
    /// It may have one attached.
    Optional,
}
