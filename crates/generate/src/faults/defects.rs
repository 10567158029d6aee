//! Crashes and hangs under a fault. Each is a defect only if a replay with that fault fails in the same way.

use std::collections::{BTreeMap, BTreeSet};

use probity_coverage::{Defect, DefectIdentity, Fault};
use probity_model::Case;
use probity_suite::{Behaviour, End, KnownDefect, Sandbox};

use super::time_left;
use crate::defects::native_defect;
use crate::error::Result;
use crate::names::Names;
use crate::protocol::{Failure, Sighting};
use crate::session::Session;
use crate::suspects::Suspect;
use crate::worker::Tried;

struct Candidate {
    case: Case,
    /// With its fault.
    defect: Defect,
    /// How a replay must end.
    end: End,
}

pub struct Suspects {
    known: Vec<KnownDefect>,
    new: BTreeMap<DefectIdentity, Vec<Candidate>>,
}

impl Suspects {
    /// `tried` has the sealed runs of the `known` defects, in order.
    pub fn new(
        session: &mut Session,
        mut known: Vec<KnownDefect>,
        tried: Vec<Tried>,
        failures: Vec<(Fault, Sighting)>,
    ) -> Self {
        for (known, tried) in known.iter_mut().zip(tried) {
            if let Tried::Failed(sighting) = tried {
                // An edit may have moved its line.
                let placed = Suspect::new(sighting, &mut session.symbolizer).defect;
                known.defect = Defect { fault: known.defect.fault, accepted: known.defect.accepted.take(), ..placed };
            }
        }
        let mut suspects = Self { known, new: BTreeMap::new() };
        for (fault, sighting) in failures {
            let Suspect { case, failure, defect, .. } = Suspect::new(sighting, &mut session.symbolizer);
            let end = if let Failure::Crash { signal, .. } = failure { End::Signal(signal) } else { End::Hang };
            suspects.add(case, fault, defect, end);
        }
        suspects
    }

    pub fn is_empty(&self) -> bool {
        self.known.is_empty() && self.new.is_empty()
    }

    /// Takes note of a would-be test that crashes only in a replay.
    pub fn add_native(&mut self, case: Case, fault: Fault, behaviour: &Behaviour) {
        if let (Some(defect), &Behaviour::Crash(signal)) = (native_defect(behaviour), behaviour) {
            self.add(case, fault, defect, End::Signal(signal));
        }
    }

    fn add(&mut self, case: Case, fault: Fault, defect: Defect, end: End) {
        let defect = Defect { fault: Some(fault), ..defect };
        self.new.entry(defect.identity()).or_default().push(Candidate { case, defect, end });
    }

    /// Adds the confirmed ones to `all`, except where that has the same defect without a fault.
    pub fn confirm(self, session: &mut Session, all: &mut Vec<KnownDefect>) -> Result<()> {
        let mut names = Names::avoiding(all.iter().chain(&self.known).map(|known| known.name.as_str()));
        let mut reported: BTreeSet<_> = all.iter().map(|known| known.defect.identity()).collect();

        let stop = session.clock.stop_after(time_left(session) / 2);
        let ends =
            session.pool.map(&self.known, &stop, |sandbox, known| end_of(sandbox, &known.case, &known.defect))?;
        for (known, end) in self.known.into_iter().zip(ends) {
            if let Some(End::Exit(_)) = end {
                session.notes.push(format!("the known defect {} no longer shows", known.name));
            } else if reported.insert(known.defect.identity()) {
                all.push(known);
            }
        }

        let unreported = self.new.into_iter().filter(|(identity, _)| !reported.contains(identity));
        let mut new: Vec<_> = unreported.map(|(_, candidates)| candidates).collect();
        new.sort_by_key(|candidates| candidates[0].end == End::Hang);
        let stop = session.clock.stop_after(time_left(session));
        let verdicts = session.pool.map(&new, &stop, |sandbox, candidates| first_to_fail(sandbox, candidates))?;
        let untried = verdicts.iter().filter(|verdict| verdict.is_none()).count();
        if untried > 0 {
            session.notes.push(format!("failures under a fault that there was no time to confirm: {untried}"));
        }
        for (mut candidates, verdict) in new.into_iter().zip(verdicts) {
            let Some(Candidate { case, defect, .. }) = verdict.flatten().map(|at| candidates.remove(at)) else {
                continue;
            };
            let name = names.next(&crate::defects::stem(&defect));
            all.push(KnownDefect { name, case, defect });
        }
        Ok(())
    }
}

fn end_of(sandbox: &mut Sandbox, case: &Case, defect: &Defect) -> probity_suite::Result<End> {
    sandbox.under(defect.fault, |sandbox| Ok(sandbox.run(case)?.end))
}

fn first_to_fail(sandbox: &mut Sandbox, candidates: &[Candidate]) -> probity_suite::Result<Option<usize>> {
    for (index, Candidate { case, defect, end }) in candidates.iter().enumerate() {
        if end_of(sandbox, case, defect)? == *end {
            return Ok(Some(index));
        }
    }
    Ok(None)
}
