//! Tells new crashes and hangs from those already reported.

use probity_model::{Crash, DefectKind, GuestAddress};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::coverage::Seen;

/// A fault inside a library may have many callers, so each place is reported for several sets of probes.
const REPORTS_A_PLACE: u32 = 6;

#[derive(Default)]
pub(crate) struct Failures {
    crashes: FxHashMap<(DefectKind, GuestAddress), (u32, Seen)>,
    /// What runs covered that were cut off and then given more fuel.
    pub cut_off: Seen,
    /// Probes in the loops of the hangs reported.
    spinning: FxHashSet<usize>,
}

impl Failures {
    pub fn is_new_crash(&mut self, crash: Crash, counters: &[u16]) -> bool {
        // A stack runs out at any instruction of the recursion.
        let place = if crash.kind == DefectKind::StackExhaustion { GuestAddress(0) } else { crash.at };
        let (reports, seen) = self.crashes.entry((crash.kind, place)).or_default();
        let new = *reports == 0 || *reports < REPORTS_A_PLACE && seen.lacks_probe(counters);
        if new {
            *reports += 1;
            seen.absorb(counters, false);
        }
        new
    }

    /// Whether the run spent its fuel in a loop that no earlier hang did.
    pub fn is_new_hang(&mut self, counters: &[u16]) -> bool {
        let most = counters.iter().copied().max().unwrap_or(0);
        // A loop with no branch in it, or a wait, shows in no counter.
        if most < 64 {
            return self.spinning.insert(usize::MAX);
        }
        let hot = || (0..counters.len()).filter(|&probe| counters[probe] > most / 4);
        let new = !hot().any(|probe| self.spinning.contains(&probe));
        self.spinning.extend(hot());
        new
    }
}
