//! Failures that the engine saw, a few for each kind and place, until they are tried natively.

use std::collections::BTreeMap;

use probity_base::killed_by;
use probity_binary::{Backtrace, Symbolizer};
use probity_coverage::{Defect, DefectIdentity};
use probity_model::{Case, DefectKind};

use crate::protocol::{Failure, Sighting};

/// If the first does not fail natively, another may.
const MOST_AT_ONE_PLACE: usize = 3;

#[derive(Clone)]
pub struct Suspect {
    pub case: Case,
    pub failure: Failure,
    /// The fuel that showed it.
    pub fuel: u64,
    /// What is reported if it is confirmed.
    pub defect: Defect,
}

impl Suspect {
    pub fn new(sighting: Sighting, symbolizer: &mut Symbolizer) -> Self {
        let Sighting { case, failure, fuel, stack, modules, finding, panic } = sighting;
        if let Some(finding) = finding {
            return Self { case, failure, fuel, defect: finding.defect(symbolizer, &modules) };
        }
        let (kind, detail) = match failure {
            Failure::Crash { kind, signal } => (kind, killed_by(signal)),
            Failure::Panic { .. } => (DefectKind::Abort, String::new()),
            Failure::Heap { kind, .. } => (kind, String::new()),
            Failure::Looping => (DefectKind::Hang, "still running at the timeout".into()),
            Failure::Blocked => (DefectKind::Hang, "every thread waits for ever".into()),
        };
        let frames = symbolizer.frames(&Backtrace { addresses: stack }, &modules);
        let defect = match panic {
            Some(panic) => panic.defect(frames),
            None => Defect::new(kind, frames, detail),
        };
        Self { case, failure, fuel, defect }
    }

    pub fn is_hang(&self) -> bool {
        self.defect.kind == DefectKind::Hang
    }
}

/// At each place, the smallest cases come first.
#[derive(Default)]
pub struct Suspects(pub BTreeMap<DefectIdentity, Vec<Suspect>>);

impl Suspects {
    /// Gives the case back if it is kept.
    pub fn add(&mut self, suspect: Suspect) -> Option<Case> {
        let peers = self.0.entry(suspect.defect.identity()).or_default();
        let rank = peers.partition_point(|peer| peer.case.size() <= suspect.case.size());
        if rank >= MOST_AT_ONE_PLACE || peers.iter().any(|peer| peer.case == suspect.case) {
            return None;
        }
        let case = suspect.case.clone();
        peers.insert(rank, suspect);
        peers.truncate(MOST_AT_ONE_PLACE);
        Some(case)
    }

    /// How many places there are.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// How many of them are those of hangs.
    pub fn hangs(&self) -> usize {
        self.0.values().filter(|peers| peers[0].is_hang()).count()
    }
}
