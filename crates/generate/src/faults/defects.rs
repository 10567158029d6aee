//! Defects under a fault. A crash or a hang is one only if a replay with that fault fails in the same way. A heap defect
//! has the heap check as its only judge.

use std::collections::{BTreeMap, BTreeSet};

use probity_coverage::{Defect, DefectIdentity, Fault};
use probity_model::Case;
use probity_suite::{Behaviour, End, KnownDefect, Sandbox};

use super::time_left;
use crate::crew::Crew;
use crate::defects::native_defect;
use crate::error::Result;
use crate::heap_defects::{self, Rechecked};
use crate::names::Names;
use crate::protocol::{Sighting, Tried};
use crate::session::Session;
use crate::suspects::Suspect;

struct Candidate {
    case: Case,
    /// With its fault.
    defect: Defect,
    /// How a replay must end.
    end: End,
}

#[derive(Default)]
pub struct Suspects {
    /// Those that a replay must judge.
    known: Vec<KnownDefect>,
    /// Known heap defects that stay.
    kept: Vec<KnownDefect>,
    new: BTreeMap<DefectIdentity, Vec<Candidate>>,
    /// New heap defects, which may turn out to need no fault.
    flaws: Vec<(Fault, Suspect)>,
}

impl Suspects {
    /// `tried` has the sealed runs of the `known` defects, in order.
    pub fn new(session: &mut Session, crew: &mut Crew, known: Vec<KnownDefect>, tried: Vec<Tried>) -> Self {
        let of_heap: Vec<_> = known.iter().filter(|known| known.defect.kind.is_of_heap()).collect();
        let rechecked = heap_defects::recheck_under_faults(crew, &session.clock, &mut session.symbolizer, &of_heap);
        let rechecked = rechecked.unwrap_or_else(|error| {
            session.notes.push(format!("the known heap defects with a fault were not checked: {error}"));
            Vec::new()
        });
        let (mut suspects, mut rechecked, mut tried) = (Self::default(), rechecked.into_iter(), tried.into_iter());
        for known in known {
            let of_heap = known.defect.kind.is_of_heap().then(|| rechecked.next().unwrap_or(Rechecked::Unchecked));
            match (of_heap, tried.next()) {
                (Some(Rechecked::Unchecked), _) => suspects.kept.push(known),
                (Some(Rechecked::Found(defect)), _) => suspects.kept.push(as_seen_now(known, *defect)),
                (_, Some(Tried::Failed(sighting))) => {
                    suspects.known.push(as_seen_now(known, Suspect::new(sighting, &mut session.symbolizer).defect));
                }
                _ => suspects.known.push(known),
            }
        }
        suspects
    }

    /// Takes note of the crashes and hangs of sealed runs, and of their heap defects.
    pub fn add_sealed(
        &mut self,
        session: &mut Session,
        failures: Vec<(Fault, Sighting)>,
        flaws: Vec<(Fault, Sighting)>,
    ) {
        let mut suspect = |(fault, sighting)| (fault, Suspect::new(sighting, &mut session.symbolizer));
        self.flaws.extend(flaws.into_iter().map(&mut suspect));
        for (fault, Suspect { case, failure, defect, .. }) in failures.into_iter().map(suspect) {
            self.add(case, fault, defect, failure.crash().unwrap_or(End::Hang));
        }
    }

    /// Whether nothing needs a replay.
    pub fn is_empty(&self) -> bool {
        self.known.is_empty() && self.new.is_empty()
    }

    /// Takes note of a would-be test that crashes only in a replay.
    pub fn add_native(&mut self, case: Case, fault: Fault, behaviour: &Behaviour) {
        if let Some((defect, end)) = native_defect(behaviour).zip(behaviour.crash()) {
            self.add(case, fault, defect, end);
        }
    }

    fn add(&mut self, case: Case, fault: Fault, defect: Defect, end: End) {
        let defect = Defect { fault: Some(fault), ..defect };
        self.new.entry(defect.identity()).or_default().push(Candidate { case, defect, end });
    }

    /// Adds the confirmed ones to `all`, except where that has the same defect without a fault.
    pub fn confirm(self, session: &mut Session, all: &mut Vec<KnownDefect>) -> Result<()> {
        let mut names =
            Names::avoiding(all.iter().chain(&self.known).chain(&self.kept).map(|known| known.name.as_str()));
        let mut reported: BTreeSet<_> = all.iter().map(|known| known.defect.identity()).collect();

        all.extend(self.kept.into_iter().filter(|known| reported.insert(known.defect.identity())));
        let stop = session.clock.stop_after(time_left(session) / 2);
        let ends =
            session.pool.map(&self.known, &stop, |sandbox, known| end_of(sandbox, &known.case, &known.defect))?;
        for (known, end) in self.known.into_iter().zip(ends) {
            if let Some(End::Exit(_)) = end {
                session.note_mended(&known);
            } else if reported.insert(known.defect.identity()) {
                all.push(known);
            }
        }

        for (fault, Suspect { case, defect, .. }) in self.flaws {
            if reported.insert(defect.identity()) {
                let mut plain = heap_defects::examine(session, &case)?.into_iter().flatten().map(|it| it.defect);
                let plain = plain.find(|plain| plain.identity() == defect.identity());
                let defect = plain.unwrap_or(Defect { fault: Some(fault), ..defect });
                all.push(KnownDefect { name: names.next(&crate::names::stem(&defect)), case, defect });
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
            let name = names.next(&crate::names::stem(&defect));
            all.push(KnownDefect { name, case, defect });
        }
        Ok(())
    }
}

/// An edit may have moved a known defect's line.
fn as_seen_now(known: KnownDefect, seen: Defect) -> KnownDefect {
    KnownDefect { defect: Defect { fault: known.defect.fault, accepted: known.defect.accepted, ..seen }, ..known }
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
