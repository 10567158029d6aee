//! A symbolic path, as a scheduler sees it: the decisions that depended on input, and a way to change one.

use crate::{Case, GuestAddress, Run};

/// One symbolic run.
pub struct Path {
    /// The decisions that depended on input, in the order in which they were made.
    pub decisions: Vec<Decision>,
    /// The tree of call stacks that [`Decision::context`] indexes.
    pub frames: Vec<CallFrame>,
    /// How the run ended, and its cost in the fuel of a plain run that would take as long.
    pub run: Run,
    /// Holds the path's constraints. It needs no engine, so it outlives later runs.
    pub solver: Box<dyn PathSolver>,
}

/// A call stack: an index into [`Path::frames`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ContextId(pub u32);

/// The innermost call of a call stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallFrame {
    /// Where the call returns.
    pub return_to: GuestAddress,
    /// The rest of the stack.
    pub caller: Option<ContextId>,
}

/// A point at which another input could have made the program do something else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decision {
    /// The instruction. It may be in a runtime library; `context` then leads back to the code under test.
    pub site: GuestAddress,
    /// What was decided.
    pub kind: DecisionKind,
    /// The call stack, as far as it is known.
    pub context: Option<ContextId>,
}

/// What a [`Decision`] decided, and so what solving it asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DecisionKind {
    /// A conditional jump; solving takes the other side.
    Branch {
        /// Whether it jumped.
        taken: bool,
        /// The first instruction of the side not taken.
        other: GuestAddress,
    },
    /// A `cmov` or `setcc`; solving inverts its condition.
    Select {
        /// Whether the condition held.
        taken: bool,
    },
    /// An indirect jump or call; solving gives a case for each other target.
    Jump {
        /// Where it went.
        target: GuestAddress,
    },
    /// A division that did not fail; solving makes it fail.
    Division,
    /// An access to a heap block; solving makes it leave the block.
    Bounds,
    /// A read met the end of the input; solving gives longer inputs.
    EndOfInput,
    /// A choice inside a summarised library function; solving takes another.
    Summary {
        /// Tells this function's choices apart.
        choice: u32,
    },
}

/// Which earlier decisions must stay as they were.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    /// All of them, so that the new run follows the path up to the decision.
    Prefix,
    /// Those of the functions that are still running at the decision.
    Controlling,
    /// None.
    Nothing,
}

/// The solver's answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Cases that should decide otherwise; at least one.
    Found(Vec<Case>),
    /// No input does.
    Infeasible,
    /// The budget ran out.
    GaveUp,
}

/// An answer and its price.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Solved {
    /// The answer.
    pub verdict: Verdict,
    /// In the fuel of a plain run that would take as long. It is counted, not timed, so it repeats exactly.
    pub cost: u64,
}

/// Solves the constraints of one [`Path`].
pub trait PathSolver {
    /// Looks for cases that change the decision at this index of [`Path::decisions`].
    fn solve(&mut self, decision: usize, keep: Keep) -> Solved;

    /// Roughly the bytes that this holds, so that a scheduler can bound the paths that it keeps.
    fn memory(&self) -> usize;
}
