//! The search, as the supervisor sees it: hands out the budget, keeps and relays finds, replaces workers, and decides
//! when to stop.

use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use probity_model::{Case, LoadedModule};
use probity_suite::Sandbox;

use crate::board::Counts;
use crate::crew::Event;
use crate::error::Result;
use crate::protocol::{Order, Reply};
use crate::session::{Session, timed};
use crate::suspects::Suspect;
use crate::{Ending, Phase};

/// A seat is given up after this many workers in a row died without finishing a run.
const MOST_BARREN_DEATHS: u32 = 8;
/// The finish is rehearsed after these shares of the time that the search seems to have.
const REHEARSALS: [f64; 2] = [0.15, 0.8];
/// How many tests a rehearsal runs natively for each job, and the share of `--time` that this may take.
const SAMPLED_TESTS: usize = 12;
const SAMPLING_SHARE: f64 = 0.03;
/// A worker that is deep in a step when the search ends gets this long, and as long as its successor would take to start.
const PAUSE_GRACE: Duration = Duration::from_millis(100);

/// One worker and its successors.
#[derive(Clone, Default)]
struct Seat {
    state: State,
    /// The work of its dead workers.
    past: Counts,
    workers: u64,
    barren_deaths: u32,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Working,
    /// Until the next order.
    Idle,
    Spent,
    Broken,
    Paused,
}

struct Campaign<'s, 'a> {
    session: &'s mut Session<'a>,
    seats: Vec<Seat>,
    /// The runs behind the suite that is continued. They change the seed, so that the search does not repeat itself.
    earlier_runs: u64,
    rehearsals: usize,
    /// The size of the corpus at the rehearsal that is under way.
    rehearsing: Option<usize>,
    ending: bool,
}

/// Searches until the budget is used up. At most one worker is left, and it is ready for orders.
pub fn search(session: &mut Session, modules: &[LoadedModule], earlier_runs: u64) -> Result<Ending> {
    // What comparing has used of the budget is spread over the seats.
    let (used, count) = (session.counts, session.crew.seats() as u64);
    let seat = |index| {
        let own = |all| portion(all, index, count);
        Seat { past: Counts { runs: own(used.runs), paths: own(used.paths), ..Counts::default() }, ..Seat::default() }
    };
    let seats = (0..count).map(seat).collect();
    let mut campaign = Campaign { session, seats, earlier_runs, rehearsals: 0, rehearsing: None, ending: false };
    (0..campaign.seats.len()).try_for_each(|seat| campaign.begin(seat))?;
    if campaign.session.clock.budget.is_some() {
        let symbolizer = &mut campaign.session.symbolizer;
        // Counting the coverage, writing it and finding the lines that each test reaches cost a little more than this.
        campaign.session.estimate.symbolising = timed(|| symbolizer.prepare_coverage(modules)).1 * 3 / 2;
    }
    let ending = loop {
        campaign.listen()?;
        campaign.session.report(Phase::Searching);
        if let Some(ending) = campaign.ending()? {
            break ending;
        }
    };
    campaign.pause()?;
    let Counts { runs, covered, .. } = campaign.session.counts;
    campaign.session.sample(runs, covered);
    Ok(ending)
}

/// What one seat gets of a budget.
fn portion(budget: u64, seat: u64, seats: u64) -> u64 {
    budget / seats + u64::from(seat < budget % seats)
}

impl Campaign<'_, '_> {
    fn begin(&mut self, index: usize) -> Result<()> {
        let (request, target, seats) = (self.session.request, &self.session.target, self.seats.len() as u64);
        let seat = &mut self.seats[index];
        let share = |budget: Option<std::num::NonZeroU64>, used: u64| {
            budget.map_or(u64::MAX, |all| portion(all.get(), index as u64, seats).saturating_sub(used))
        };
        let settings = request.settings(
            target,
            rustc_hash::FxBuildHasher.hash_one((request.seed, index, seat.workers, self.earlier_runs)),
        );
        let (runs, paths) = (share(request.max_runs, seat.past.runs), share(request.max_paths, seat.past.paths));
        seat.workers += 1;
        seat.state = State::Working;
        let cases = self.session.corpus.cases.clone();
        let grammars = request.grammars.clone();
        self.session.crew.send(index, &Order::Search { settings, grammars, runs, paths, cases })
    }

    fn send(&mut self, seat: usize, order: &Order) -> Result<()> {
        if self.seats[seat].state == State::Idle {
            self.seats[seat].state = State::Working;
        }
        self.session.crew.send(seat, order)
    }

    fn is_searching(&self, seat: usize) -> bool {
        matches!(self.seats[seat].state, State::Working | State::Idle)
    }

    /// Deals with one event, if one comes soon.
    fn listen(&mut self) -> Result<()> {
        match self.session.crew.poll(|seat| self.seats[seat].state != State::Working)? {
            Some((seat, Event::Reply(reply))) => self.hear(seat, reply)?,
            Some((seat, Event::Died(counts))) => self.replace(seat, counts)?,
            None => {}
        }
        let crew = &self.session.crew;
        let present = (0..self.seats.len()).filter_map(|seat| crew.link(seat)).map(|link| link.board.counts());
        self.session.counts =
            self.seats.iter().map(|seat| seat.past).chain(present).fold(Counts::default(), Counts::plus);

        let Session { estimate, corpus, suspects, .. } = &mut *self.session;
        (estimate.cases, estimate.hangs) = (corpus.cases.len(), suspects.hangs());
        estimate.crashes = suspects.len() - estimate.hangs;
        Ok(())
    }

    fn hear(&mut self, seat: usize, reply: Reply) -> Result<()> {
        let session = &mut *self.session;
        match reply {
            Reply::Kept(case) => self.keep(seat, case)?,
            Reply::Grew { runs, edges } => {
                // The finder's own board may have moved on, and a search with one job must repeat exactly.
                let others =
                    (0..self.seats.len()).filter(|&other| other != seat).filter_map(|other| session.crew.link(other));
                let counts = others.map(|link| link.board.counts()).chain(self.seats.iter().map(|seat| seat.past));
                let counts = counts.fold(Counts { runs, covered: edges, ..Counts::default() }, Counts::plus);
                session.sample(counts.runs, counts.covered);
            }
            Reply::Unfit(case) => session.corpus.remove(&case),
            Reply::Failed(sighting) => {
                session.corpus.remove(&sighting.case);
                self.hear(seat, Reply::Flawed(sighting))?;
            }
            Reply::Flawed(sighting) => {
                if let Some(case) = session.suspects.add(Suspect::new(sighting, &mut session.symbolizer)) {
                    session.corpus.save(&case)?;
                }
            }
            Reply::Idle { orders } if session.crew.link(seat).is_some_and(|link| link.orders == orders) => {
                self.seats[seat].state = State::Idle;
            }
            Reply::Spent if !self.ending => self.seats[seat].state = State::Spent,
            Reply::Paused { notes } => {
                session.crew.notes.extend(notes);
                self.seats[seat].state = State::Paused;
            }
            Reply::Selected { cases, took } => self.learn_from_rehearsal(&cases, took)?,
            _ => {}
        }
        Ok(())
    }

    fn keep(&mut self, finder: usize, case: Case) -> Result<()> {
        if !self.session.corpus.add(&case)? || self.ending {
            return Ok(());
        }
        let others: Vec<_> = (0..self.seats.len()).filter(|&seat| seat != finder && self.is_searching(seat)).collect();
        let order = Order::Import(case);
        others.into_iter().try_for_each(|seat| self.send(seat, &order))
    }

    fn replace(&mut self, index: usize, counts: Counts) -> Result<()> {
        let was_searching = self.is_searching(index);
        let seat = &mut self.seats[index];
        seat.past = seat.past.plus(counts);
        seat.barren_deaths = if counts.runs == 0 { seat.barren_deaths + 1 } else { 0 };
        self.rehearsing = None;
        if let Some(case) = self.session.crew.last_cases.last() {
            self.session.corpus.save(case)?;
        }
        if seat.barren_deaths >= MOST_BARREN_DEATHS {
            seat.state = State::Broken;
        } else if was_searching && !self.ending {
            self.begin(index)?;
        }
        Ok(())
    }

    fn ending(&mut self) -> Result<Option<Ending>> {
        let Session { clock, estimate, counts, .. } = &*self.session;
        let any = |state| self.seats.iter().any(|seat| seat.state == state);
        if clock.is_interrupted() {
            return Ok(Some(Ending::Interrupted));
        }
        if !any(State::Working) {
            let reasons = [(State::Spent, Ending::Budget), (State::Idle, Ending::Exhausted)];
            return Ok(Some(reasons.into_iter().find(|&(state, _)| any(state)).map_or(Ending::Broken, |(_, why)| why)));
        }
        let Some(budget) = clock.budget else { return Ok(None) };
        let used = clock.elapsed().div_duration_f64(budget - estimate.finishing(budget));
        if used >= 1.0 && (counts.runs > 0 || clock.left().is_zero()) {
            return Ok(Some(Ending::Budget));
        }
        if self.rehearsing.is_none()
            && estimate.cases > 0
            && REHEARSALS.get(self.rehearsals).is_some_and(|&at| used >= at)
        {
            self.rehearse()?;
        }
        Ok(None)
    }

    /// Has a worker choose tests from the corpus as it is, to see how many there are and how long that takes.
    fn rehearse(&mut self) -> Result<()> {
        let Some(seat) = (0..self.seats.len()).find(|&seat| self.is_searching(seat)) else { return Ok(()) };
        let candidates = crate::choice::candidates(self.session);
        (self.rehearsals, self.rehearsing) = (self.rehearsals + 1, Some(candidates.len()));
        self.send(seat, &Order::Select { kept: self.session.old_cases(), candidates, effort: 0 })
    }

    fn learn_from_rehearsal(&mut self, tests: &[Case], took: Duration) -> Result<()> {
        let Session { clock, crew, estimate, pool, .. } = &mut *self.session;
        let (Some(cases), Some(budget)) = (self.rehearsing.take(), clock.budget) else { return Ok(()) };
        estimate.choosing = took.div_f64(cases as f64);
        estimate.tests_per_case = tests.len() as f64 / cases as f64;
        if self.ending {
            return Ok(());
        }

        let every = tests.len().div_ceil(SAMPLED_TESTS * estimate.jobs).max(1);
        let sample: Vec<_> = tests.iter().step_by(every).collect();
        let leash = estimate.leash();
        let stop = clock.stop_after(budget.mul_f64(SAMPLING_SHARE).max(3 * leash));
        let observe = |sandbox: &mut Sandbox, case: &&Case| {
            let (seen, took) = timed(|| sandbox.observe_within(case, leash, false));
            seen.map(|seen| seen.map(|_| took))
        };
        let (times, all) = crew.frozen(|| timed(|| pool.map(&sample, &stop, observe)));
        let times: Vec<_> = times?.into_iter().flatten().collect();
        estimate.has_stragglers = times.contains(&None);
        let mut times: Vec<_> = times.into_iter().flatten().collect();
        times.sort();
        if !sample.is_empty() {
            estimate.observing = times.get(times.len() / 2).unwrap_or(&all).div_f64(estimate.jobs as f64);
        }
        Ok(())
    }

    fn pause(&mut self) -> Result<()> {
        self.ending = true;
        let present = |campaign: &Self| {
            Vec::from_iter((0..campaign.seats.len()).filter(|&seat| campaign.session.crew.link(seat).is_some()))
        };
        for seat in present(self) {
            self.seats[seat].state = State::Working;
            self.send(seat, &Order::Pause)?;
        }
        let (start, all_at_rest) = (Instant::now(), self.session.clock.left() == Duration::MAX);
        let grace = if all_at_rest { Duration::MAX } else { PAUSE_GRACE + self.session.estimate.startup };
        while start.elapsed() < grace && present(self).iter().any(|&seat| self.seats[seat].state != State::Paused) {
            self.listen()?;
        }
        let finisher = present(self).into_iter().find(|&seat| self.seats[seat].state == State::Paused);
        present(self)
            .into_iter()
            .filter(|&seat| Some(seat) != finisher)
            .for_each(|seat| self.session.crew.dismiss(seat));
        Ok(())
    }
}
