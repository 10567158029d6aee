//! Searches both programs at once. Each searcher has a partner that runs the other program, and the two swap all their
//! runs after each round. Rounds are counted in fuel and end together, so the result repeats for a seed.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::num::NonZeroU64;
use std::time::Duration;

use probity_model::Case;
use probity_search::Settings;

use super::Other;
use crate::Phase;
use crate::crew::{Crew, Event};
use crate::error::Result;
use crate::protocol::{Gave, Order, Reply, Round, RoundReport};
use crate::session::Session;

/// The search is given up after this many workers have died.
const MOST_DEATHS: usize = 20;

/// A worker and its successors. Those at even places run our program, and each has its partner next to it.
#[derive(Default)]
struct Player {
    has_begun: bool,
    /// How many of the corpus's cases it has.
    imported: usize,
    to_check: Vec<(Case, Gave)>,
    /// Its own runs from before the leeway changed.
    to_repeat: Vec<Case>,
}

/// Searches for `time`, or for half of a counted budget. Finds join the corpus. Gives cases that seem to differ.
pub fn search(session: &mut Session, other: &mut Other, time: Duration) -> Result<BTreeSet<Case>> {
    let half = |budget: Option<NonZeroU64>| budget.map_or(u64::MAX, |all| all.get() / 2);
    let (most_runs, most_paths) = (half(session.request.max_runs), half(session.request.max_paths));
    let seats = other.crew.as_ref().map_or(0, Crew::seats);
    let mut players = Vec::from_iter((0..2 * seats).map(|_| Player::default()));
    let (mut differing, mut deaths, mut is_last) = (BTreeSet::new(), 0, false);
    while let Some(their_crew) = &mut other.crew {
        let share = |left: u64| if is_last { 0 } else { left / players.len() as u64 };
        let allowance = (share(most_runs - session.counts.runs), share(most_paths - session.counts.paths));
        for (place, player) in players.iter_mut().enumerate() {
            let round = Round {
                begin: (!player.has_begun)
                    .then(|| (settings(session, place, deaths), session.request.grammars.clone())),
                imports: session.corpus.cases[player.imported..].to_vec(),
                theirs: std::mem::take(&mut player.to_check),
                again: std::mem::take(&mut player.to_repeat),
                leeway: other.pair.leeway.clone(),
                allowance,
            };
            (player.has_begun, player.imported) = (true, session.corpus.cases.len());
            let crew = if place % 2 == 0 { &mut session.crew } else { &mut *their_crew };
            crew.send(place / 2, &Order::Compare(round))?;
        }

        let ours = reports(&mut session.crew, seats)?;
        let theirs = reports(their_crew, seats)?;
        let mut is_exhausted = true;
        for (place, report) in ours.into_iter().zip(theirs).flat_map(<[_; 2]>::from).enumerate() {
            let Some(report) = report else {
                (players[place], deaths, is_exhausted) = (Player::default(), deaths + 1, false);
                continue;
            };
            is_exhausted &= report.is_exhausted && report.kept.is_empty();
            if place == 0 {
                session.counts.covered = report.covered;
            }
            session.counts.runs += report.runs;
            session.counts.paths += report.paths;
            // The search that follows places the crashes.
            for case in report.kept.iter().chain(&report.crashes) {
                session.corpus.add(case)?;
            }
            differing.extend(report.differing);
            players[place ^ 1].to_check = report.tried;
        }
        session.report(Phase::Comparing);

        let has_runs = players.iter().any(|player| !player.to_check.is_empty());
        if is_last && (!has_runs || session.clock.is_in_a_hurry()) {
            break;
        }
        if !is_last && other.learn_leeway(session, time)? {
            for place in 0..players.len() {
                players[place ^ 1].to_repeat = players[place].to_check.drain(..).map(|(case, _)| case).collect();
            }
        }
        let is_spent = allowance.0 == 0 || allowance.1 == 0 || session.clock.elapsed() >= time;
        is_last |= is_exhausted || is_spent || deaths >= MOST_DEATHS || session.clock.is_interrupted();
    }
    Ok(differing)
}

fn settings(session: &Session, place: usize, deaths: usize) -> Settings {
    let seed = (session.request.seed, place, deaths, session.corpus.cases.len(), "comparing");
    session.request.settings(&session.target, rustc_hash::FxBuildHasher.hash_one(seed))
}

/// Waits for the first `seats` workers. One that dies has no report.
fn reports(crew: &mut Crew, seats: usize) -> Result<Vec<Option<RoundReport>>> {
    let mut reports = Vec::from_iter((0..seats).map(|_| None));
    let mut awaited = BTreeSet::from_iter(0..seats);
    while !awaited.is_empty() {
        match crew.poll(|seat| !awaited.contains(&seat))? {
            Some((seat, Event::Reply(Reply::Compared(report)))) => {
                awaited.remove(&seat);
                reports[seat] = Some(report);
            }
            Some((seat, Event::Died(_))) => drop(awaited.remove(&seat)),
            _ => {}
        }
    }
    Ok(reports)
}
