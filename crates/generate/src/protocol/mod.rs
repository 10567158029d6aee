//! What the supervisor and a worker say to each other. Both are the same build, so nothing here has a version.

mod comparing;
mod faults;

use std::io::{self, Read};
use std::time::Duration;

use probity_coverage::{Fault, Panic};
use probity_model::{Case, DefectKind, GuestAddress, LoadedModule, Outcome, Probe, Target};
use probity_search::Settings;
use probity_suite::{End, Leeway};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use comparing::{Edge, Gave, Measured, Round, RoundReport};
pub use faults::{FaultFindings, FaultPlan, Gain, Tried};

/// A function that takes the contents out of one kind of [`Reply`], and refuses the others.
macro_rules! answer {
    ($kind:ident) => {
        |reply| if let $crate::protocol::Reply::$kind(contents) = reply { Some(contents) } else { None }
    };
}
pub(crate) use answer;

/// The first message to a worker.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Setup {
    pub target: Target,
    /// The `--module` names.
    pub modules: Vec<String>,
    /// Cases that ended earlier workers, and which this one must not run in that way.
    pub poison: Vec<(Activity, Case)>,
    /// The words of `--dict`.
    pub words: Vec<Vec<u8>>,
    /// The worker runs to the snapshot under the heap check, answers [`Reply::CheckedStart`], and does no more.
    pub checks_start: bool,
}

/// A program at its snapshot.
#[derive(Serialize, Deserialize)]
pub struct Started {
    pub modules: Vec<LoadedModule>,
    /// Whether it has used the heap in a way that only a checked start can judge.
    pub may_have_erred: bool,
}

/// A way to run a case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Activity {
    Run = 1,
    Trace = 2,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Search from these cases until `runs` or `paths` are used up. Other orders are served between steps.
    Search { settings: Settings, grammars: crate::GrammarFiles, runs: u64, paths: u64, cases: Vec<Case> },
    /// Another worker's find.
    Import(Case),
    /// End the search. Answered by [`Reply::Paused`].
    Pause,
    /// Find where a case fails, and spend up to `effort` fuel on shrinking it. Answered by [`Reply::Examined`].
    Examine { case: Case, fuel: u64, effort: u64 },
    /// Find a case's heap defects. Answered by [`Reply::Checked`].
    Check(Case),
    /// The same for each of these, with its call failing. Answered by [`Reply::CheckedUnder`].
    CheckUnder(Vec<(Case, Option<Fault>)>),
    /// Spend up to `effort` fuel on shrinking a case with this heap defect. Answered by [`Reply::Examined`].
    ShrinkChecked { case: Case, failure: Failure, effort: u64 },
    /// Choose the fewest candidates that reach what `kept` does not, and spend up to `effort` fuel on shrinking them.
    /// Answered by [`Reply::Selected`].
    Select { kept: Vec<Case>, candidates: Vec<Case>, effort: u64 },
    /// Say what each case gives. Answered by [`Reply::Gave`].
    Give(Vec<Case>),
    /// Drop the tests that add nothing, last first, and measure the others. Answered by [`Reply::Reviewed`].
    Review(Vec<Entrant>),
    /// Play one round against another program. Answered by [`Reply::Compared`].
    Compare(Round),
    /// Run a case for comparing it. Answered by [`Reply::Measured`].
    Measure { case: Case, fuel: u64, in_order: bool, leeway: Leeway },
    /// Find the call of each of these faults in this build. Answered by [`Reply::Located`].
    Locate(Vec<(Case, Fault)>),
    /// Run cases with a call failing. Answered by [`Reply::Faulted`].
    Fault(FaultPlan),
    /// Say why the tests take some of the branches that they reach only one way, with up to `effort` fuel. Answered by
    /// [`Reply::Explained`].
    Explain { tests: Vec<Case>, reached: Vec<Probe>, effort: u64 },
    /// Say what each of these tests reaches. Answered by [`Reply::Footprints`].
    Footprints(Vec<Case>),
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Ready(Started),
    /// What the heap check found before the snapshot.
    CheckedStart(Vec<probity_tools::Finding>),
    CannotLoad(String),
    EndedEarly(EarlyEnd),
    Kept(Case),
    /// The search has reached more edges, after this many of its runs.
    Grew {
        runs: u64,
        edges: u64,
    },
    Failed(Sighting),
    /// The case does not exit, and there is no more to say of it.
    Unfit(Case),
    /// Nothing is left to try after this many orders.
    Idle {
        orders: u64,
    },
    /// The runs or paths are used up.
    Spent,
    Paused {
        notes: Vec<String>,
    },
    Examined(Option<Sighting>),
    /// `None` if the check cannot be made.
    Checked(Option<Vec<Sighting>>),
    /// `None` where the check could not be made.
    CheckedUnder(Vec<Option<Vec<Sighting>>>),
    /// The heap check found this in a case that may still make a test.
    Flawed(Sighting),
    Selected {
        cases: Vec<Case>,
        took: Duration,
    },
    /// `None` where a native run might well give something else.
    Gave(Vec<Option<probity_suite::NativeRun>>),
    Reviewed(Review),
    Footprints(Footprints),
    Compared(RoundReport),
    Measured(Measured, Vec<LoadedModule>),
    Located(Vec<Fault>),
    Faulted(FaultFindings),
    Explained(Vec<(GuestAddress, probity_coverage::Obstacle)>),
}

/// The program ended before it looked at its input.
#[derive(Serialize, Deserialize)]
pub struct EarlyEnd {
    pub outcome: Outcome,
    pub stderr: Vec<u8>,
    pub notes: Vec<String>,
}

/// A failure as the engine saw it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sighting {
    pub case: Case,
    pub failure: Failure,
    /// The fuel that showed it.
    pub fuel: u64,
    /// Innermost first, starting at a place that does not depend on where the fuel or the stack ran out.
    pub stack: Vec<GuestAddress>,
    pub modules: Vec<LoadedModule>,
    /// For [`Failure::Heap`], in place of `stack`.
    pub finding: Option<probity_tools::Finding>,
    /// For [`Failure::Panic`].
    pub panic: Option<Box<Panic>>,
}

impl Sighting {
    /// Whether it is a heap defect other than a leak.
    pub fn is_heap_error(&self) -> bool {
        matches!(self.failure, Failure::Heap { kind, .. } if kind != DefectKind::Leak)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Failure {
    Crash {
        kind: DefectKind,
        signal: i32,
    },
    /// A panic with this [`Panic::site`], which natively ends so: in a mere exit, if it writes no report.
    Panic {
        site: u64,
        end: End,
    },
    /// It was still running when the fuel ran out. It may be merely slow.
    Looping,
    /// Every thread waits for ever.
    Blocked,
    /// The heap check found this, with this innermost frame in the code under test.
    Heap {
        kind: DefectKind,
        site: Option<GuestAddress>,
    },
}

impl Failure {
    /// How a native run must end, if it is a crash or a panic.
    pub fn crash(self) -> Option<End> {
        match self {
            Self::Crash { signal, .. } => Some(End::Signal(signal)),
            Self::Panic { end, .. } => Some(end),
            Self::Looping | Self::Blocked | Self::Heap { .. } => None,
        }
    }
}

/// A test that is put up for review.
#[derive(Serialize, Deserialize)]
pub struct Entrant {
    pub case: Case,
    /// It stays even if it adds nothing.
    pub pinned: bool,
    /// Its expected results are still being worked out.
    pub is_new: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Review {
    /// One for each entrant; `None` if it is dropped.
    pub tests: Vec<Option<Reviewed>>,
    /// The blocks and branches that the remaining tests reach.
    pub reached: Vec<Probe>,
    /// A dump of what their source probes saw.
    pub source_probes: Vec<u8>,
    pub modules: Vec<LoadedModule>,
    pub notes: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Reviewed {
    /// The places that this test alone reaches.
    pub unique: Vec<GuestAddress>,
    pub repeats: Vec<Repeat>,
}

/// The status and the streams of a sealed run that may count as a repeat of the native ones.
pub type Repeat = (u8, [Vec<u8>; 2]);

#[derive(Default, Serialize, Deserialize)]
pub struct Footprints {
    /// What every run has reached by the snapshot.
    pub startup: Vec<Probe>,
    pub probes: Vec<Probe>,
    /// In the order of the cases, as far as there was time; `None` for one that does not exit.
    pub cases: Vec<Option<Footprint>>,
}

#[derive(Serialize, Deserialize)]
pub struct Footprint {
    /// Indices into [`Footprints::probes`].
    pub hits: Vec<u32>,
    /// The lines that source probes saw, by file.
    pub lines: Vec<(String, Vec<u32>)>,
}

/// The bytes of a message, which say themselves where they end. Postcard would not do, as it cannot flatten a defect.
pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    rmp_serde::to_vec(message).map_err(io::Error::other)
}

/// Waits for the next message.
pub fn receive<T: DeserializeOwned>(from: &mut impl Read) -> io::Result<T> {
    rmp_serde::from_read(from).map_err(io::Error::other)
}
