//! The supervisor's questions about heap defects. These seldom show natively, so the heap check is their judge.
//! It also tells a panic that writes no report from an exit.

use std::collections::BTreeSet;
use std::time::Duration;

use probity_binary::Symbolizer;
use probity_coverage::Defect;
use probity_model::{Case, Target};
use probity_suite::{DefectState, KnownDefect};

use crate::clock::Clock;
use crate::crew::Crew;
use crate::error::Result;
use crate::faults;
use crate::protocol::{Order, Setup, Sighting, Started, answer};
use crate::session::Session;
use crate::suspects::Suspect;

/// A checked start takes a few plain ones, and is made only if there is time left for this many.
const CHECKED_START: u32 = 12;

/// `None` if the check cannot be made.
fn check(crew: &mut Crew, clock: &Clock, case: &Case) -> Result<Option<Vec<Sighting>>> {
    crew.call(clock, Duration::ZERO, |_| Order::Check(case.clone()), answer!(Checked))
}

/// The errors that the program makes before the snapshot, which no later run repeats.
fn check_start(setup: &Setup, started: &Started, clock: &Clock, symbolizer: &mut Symbolizer) -> Result<Vec<Suspect>> {
    if !started.may_have_erred {
        return Ok(Vec::new());
    }
    let mut crew = Crew::new(Setup { checks_start: true, ..setup.clone() }, 1);
    let sightings = crate::worker::sightings(crew.first_reply(clock, answer!(CheckedStart))?, &started.modules);
    Ok(sightings.into_iter().map(|sighting| Suspect::new(sighting, symbolizer)).collect())
}

/// Makes suspects of the errors before the snapshot.
pub fn suspect_start(session: &mut Session, started: &Started) {
    let checked = if started.may_have_erred && session.estimate.startup * CHECKED_START > session.clock.left() {
        Err("there was no time".to_owned())
    } else {
        check_start(session.crew.setup(), started, &session.clock, &mut session.symbolizer)
            .map_err(|error| error.to_string())
    };
    match checked {
        Ok(errors) => {
            errors.iter().for_each(|error| drop(session.suspects.add(error.clone())));
            session.errors_at_start = Some(errors);
        }
        Err(why) => session.notes.push(format!("the heap was not checked before the first read of the input: {why}")),
    }
}

/// The same defect, if the case still shows it. An edit may have moved its line.
pub fn find_again(known: &KnownDefect, suspects: impl Iterator<Item = Suspect>) -> Option<Suspect> {
    let (old, is_in) = (&known.defect, |defect: &Defect| defect.place.function == known.defect.place.function);
    let alike = suspects.filter(|suspect| suspect.defect.kind == old.kind && is_in(&suspect.defect));
    alike.min_by_key(|suspect| suspect.defect.identity() != old.identity())
}

/// The errors before the snapshot, and then the heap defects of a case.
fn examine_after(
    at_start: &[Suspect],
    crew: &mut Crew,
    clock: &Clock,
    symbolizer: &mut Symbolizer,
    case: &Case,
) -> Result<Option<Vec<Suspect>>> {
    let Some(sightings) = check(crew, clock, case)? else { return Ok(None) };
    let later = sightings.into_iter().map(|sighting| Suspect::new(sighting, symbolizer));
    Ok(Some(at_start.iter().cloned().chain(later).collect()))
}

/// The heap defects of a case, from the program's start. `None` if the check cannot be made.
pub fn examine(session: &mut Session, case: &Case) -> Result<Option<Vec<Suspect>>> {
    let at_start = session.errors_at_start.as_deref().unwrap_or_default();
    examine_after(at_start, &mut session.crew, &session.clock, &mut session.symbolizer, case)
}

/// What the heap check says of a known defect with a fault.
pub enum Rechecked {
    Unchecked,
    Gone,
    Found(Box<Defect>),
}

/// Checks each known heap defect with its fault, in a [`faults::crew`].
pub fn recheck_under_faults(
    crew: &mut Crew,
    clock: &Clock,
    symbolizer: &mut Symbolizer,
    known: &[&KnownDefect],
) -> Result<Vec<Rechecked>> {
    if known.is_empty() {
        return Ok(Vec::new());
    }
    let runs = known.iter().flat_map(|known| [known.defect.fault, None].map(|fault| (known.case.clone(), fault)));
    let checked =
        crew.call(clock, Duration::ZERO, |_| Order::CheckUnder(runs.clone().collect()), answer!(CheckedUnder))?;
    let mut checked = checked.into_iter().map(|sightings| {
        sightings.map(|all| Vec::from_iter(all.into_iter().map(|sighting| Suspect::new(sighting, symbolizer))))
    });
    let judge = |known: &&KnownDefect| {
        let (Some(faulted), Some(plain)) = (checked.next().flatten(), checked.next().flatten()) else {
            return Rechecked::Unchecked;
        };
        // Another defect of the same function, which needs no fault, does not stand for this one.
        let mut others: BTreeSet<_> = plain.iter().map(|suspect| suspect.defect.identity()).collect();
        others.remove(&known.defect.identity());
        let found = find_again(known, faulted.into_iter().filter(|it| !others.contains(&it.defect.identity())));
        found.map_or(Rechecked::Gone, |suspect| Rechecked::Found(suspect.defect.into()))
    };
    Ok(known.iter().map(judge).collect())
}

/// The first heap error of a case.
pub fn first_error(session: &mut Session, case: &Case) -> Result<Option<Defect>> {
    let first = check(&mut session.crew, &session.clock, case)?.into_iter().flatten().find(Sighting::is_heap_error);
    Ok(first.map(|sighting| Suspect::new(sighting, &mut session.symbolizer).defect))
}

/// Runs the defects that a native replay could not judge under the heap check, and sets their states.
pub fn replay_heap_defects(target: &Target, defects: &mut [(&KnownDefect, DefectState)]) -> Result<()> {
    let (clock, mut symbolizer) = (Clock::unlimited(), Symbolizer::new());
    let unchecked = defects.iter_mut().filter(|(_, state)| *state == DefectState::Unchecked);
    let (faulted, unchecked): (Vec<_>, Vec<_>) = unchecked.partition(|(known, _)| known.defect.fault.is_some());

    let known: Vec<_> = faulted.iter().map(|(known, _)| *known).collect();
    let rechecked = recheck_under_faults(&mut faults::crew(target, &target.modules), &clock, &mut symbolizer, &known)?;
    for ((_, state), rechecked) in faulted.into_iter().zip(rechecked) {
        *state = match rechecked {
            Rechecked::Unchecked => DefectState::Unchecked,
            Rechecked::Gone => DefectState::Fixed,
            Rechecked::Found(_) => DefectState::StillFound,
        };
    }

    if unchecked.is_empty() {
        return Ok(());
    }
    let mut crew = Crew::new(Setup { target: target.clone(), modules: target.modules.clone(), ..Setup::default() }, 1);
    let started = crew.start(&clock)?;
    let at_start = check_start(crew.setup(), &started, &clock, &mut symbolizer)?;
    for (known, state) in unchecked {
        let Some(suspects) = examine_after(&at_start, &mut crew, &clock, &mut symbolizer, &known.case)? else {
            continue;
        };
        let still_there = if known.defect.is_unreported_panic() {
            let order = |_| Order::Examine { case: known.case.clone(), fuel: target.limits.fuel(), effort: 0 };
            crew.call(&clock, Duration::ZERO, order, answer!(Examined))?.map(|_| DefectState::StillPanics)
        } else {
            find_again(known, suspects.into_iter()).map(|_| DefectState::StillFound)
        };
        *state = still_there.unwrap_or(DefectState::Fixed);
    }
    Ok(())
}
