//! The messages of `--faults`.

use std::collections::BTreeSet;

use probity_coverage::Fault;
use probity_model::{Case, GuestAddress, LoadedModule, Probe};
use serde::{Deserialize, Serialize};

use super::Sighting;

#[derive(Clone, Serialize, Deserialize)]
pub struct FaultPlan {
    /// Those of the suite that is continued. They are run whatever the effort.
    pub known: Vec<(Case, Fault)>,
    /// The cases in which new faults are tried.
    pub tests: Vec<Case>,
    /// What the tests without a fault reach.
    pub reached: Vec<Probe>,
    /// The fuel for new faults. Checking the heap under them may take as much again.
    pub effort: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct FaultFindings {
    /// One for each known pair.
    pub known: Vec<Tried>,
    /// No two gain the same.
    pub gains: Vec<Gain>,
    /// Crashes and hangs that follow no heap error.
    pub failures: Vec<(Fault, Sighting)>,
    /// Heap defects, some of which may need no fault.
    pub flaws: Vec<(Fault, Sighting)>,
    /// Whether some call site was not tried at all.
    pub is_cut_short: bool,
    /// Whether some call site was tried, but not under the heap check.
    pub has_unchecked: bool,
    pub modules: Vec<LoadedModule>,
}

#[derive(Serialize, Deserialize)]
pub enum Tried {
    Exited(Gain),
    Failed(Sighting),
    Neither,
}

/// A run with a fault that exited.
#[derive(Serialize, Deserialize)]
pub struct Gain {
    pub case: Case,
    pub fault: Fault,
    /// Where the code under test made the call.
    pub caller: Option<GuestAddress>,
    /// What it reaches and no test without a fault does.
    pub probes: BTreeSet<Probe>,
    pub source_probes: Vec<u8>,
    pub status: u8,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}
