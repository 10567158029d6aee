//! The supervisor's questions about heap defects. These seldom show natively, so the heap check is their judge.

use std::time::Duration;

use probity_binary::Symbolizer;
use probity_coverage::Defect;
use probity_model::{Case, Target};
use probity_suite::{DefectState, KnownDefect};

use crate::clock::Clock;
use crate::crew::Crew;
use crate::error::Result;
use crate::protocol::{Order, Reply, Setup, Sighting};
use crate::session::Session;
use crate::suspects::Suspect;

fn check(crew: &mut Crew, clock: &Clock, case: &Case) -> Result<Vec<Sighting>> {
    let answer = |reply| if let Reply::Checked(sightings) = reply { Some(sightings) } else { None };
    crew.call(clock, Duration::ZERO, |_| Order::Check(case.clone()), answer)
}

/// The same defect, if the case still shows it. An edit may have moved its line.
fn find_again(known: &KnownDefect, sightings: Vec<Sighting>, symbolizer: &mut Symbolizer) -> Option<Suspect> {
    let suspects = sightings.into_iter().map(|sighting| Suspect::new(sighting, symbolizer));
    let (old, is_in) = (&known.defect, |defect: &Defect| defect.place.function == known.defect.place.function);
    let alike = suspects.filter(|suspect| suspect.defect.kind == old.kind && is_in(&suspect.defect));
    alike.min_by_key(|suspect| suspect.defect.identity() != old.identity())
}

pub fn examine_known(session: &mut Session, known: &KnownDefect) -> Result<Option<Suspect>> {
    let sightings = check(&mut session.crew, &session.clock, &known.case)?;
    Ok(find_again(known, sightings, &mut session.symbolizer))
}

/// The first heap error of a case.
pub fn first_error(session: &mut Session, case: &Case) -> Result<Option<Defect>> {
    let first = check(&mut session.crew, &session.clock, case)?.into_iter().find(Sighting::is_heap_error);
    Ok(first.map(|sighting| Suspect::new(sighting, &mut session.symbolizer).defect))
}

/// Runs the heap defects that a native replay could not judge under the heap check, and sets their states.
pub fn replay_heap_defects(target: &Target, defects: &mut [(&KnownDefect, DefectState)]) -> Result<()> {
    let mut crew = Crew::new(Setup { target: target.clone(), modules: target.modules.clone(), ..Setup::default() }, 1);
    let (clock, mut symbolizer) = (Clock::unlimited(), Symbolizer::new());
    for (known, state) in defects.iter_mut().filter(|(_, state)| *state == DefectState::Unchecked) {
        let is_there = find_again(known, check(&mut crew, &clock, &known.case)?, &mut symbolizer).is_some();
        *state = if is_there { DefectState::StillFound } else { DefectState::Fixed };
    }
    Ok(())
}
