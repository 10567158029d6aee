//! Chooses the fewest faults that reach what the other tests do not, and records what each does in a replay.

use std::collections::{BTreeMap, BTreeSet};

use probity_model::Probe;
use probity_search::Cover;
use probity_suite::{Behaviour, Observations, SealedRun, Test};

use super::defects::Suspects;
use super::{Faulted, time_left};
use crate::error::Result;
use crate::names::Names;
use crate::protocol::{Gain, Tried};
use crate::reach::FaultFootprint;
use crate::session::Session;

/// How often others are chosen in place of those that make no test.
const MOST_ROUNDS: usize = 3;

impl Faulted {
    /// An old test goes only if it passes and adds nothing. `tried` has their sealed runs, in order.
    pub(super) fn keep_old(&mut self, tried: Vec<Tried>) {
        let mut tried = tried.into_iter();
        for index in 0..self.old_tests.len() {
            let mut stays = self.old_tests[index].passes != Some(true);
            match tried.next() {
                Some(Tried::Exited(gain)) => {
                    stays |= gain.probes.iter().any(|probe| !self.reached.contains(probe));
                    let name = stays.then(|| self.old_tests[index].test.name.clone());
                    self.count(name, gain.probes, gain.source_probes);
                }
                _ => stays = true,
            }
            self.tests.extend(stays.then(|| self.old_tests[index].test.clone()));
        }
        self.staying = self.tests.len();
    }

    pub(super) fn record_new(
        &mut self,
        session: &mut Session,
        mut gains: Vec<Gain>,
        others: &[Test],
        suspects: &mut Suspects,
    ) -> Result<()> {
        let taken = others.iter().chain(self.old_tests.iter().map(|old| &old.test));
        let mut names = Names::avoiding(taken.map(|test| test.name.as_str()));
        let time = time_left(session) / if suspects.is_empty() { 1 } else { 2 };
        let (stop, mut unrecorded) = (session.clock.stop_after(time), 0);
        for _ in 0..MOST_ROUNDS {
            let chosen = take_fewest(&mut gains, &self.reached);
            let seen = session.pool.map(&chosen, &stop, |sandbox, gain| {
                sandbox.under(Some(gain.fault), |sandbox| sandbox.observe(&gain.case))
            })?;
            unrecorded = seen.iter().filter(|seen| seen.is_none()).count();
            for (gain, seen) in chosen.into_iter().zip(seen).filter_map(|(gain, seen)| Some((gain, seen?))) {
                match behaviour(&gain, seen) {
                    Some(Behaviour::Test(expected)) => {
                        let caller = gain.caller.and_then(|at| session.symbolizer.function_name(at, &self.modules));
                        let place = caller.map(|name| format!("-in-{name}")).unwrap_or_default();
                        let name = names.next(&format!("{}-fails{place}", gain.fault.call));
                        self.count(Some(name.clone()), gain.probes, gain.source_probes);
                        self.tests.push(Test { name, case: gain.case, fault: Some(gain.fault), expected });
                    }
                    Some(failure) => suspects.add_native(gain.case, gain.fault, &failure),
                    None => {}
                }
            }
            if unrecorded > 0 {
                break;
            }
        }
        if unrecorded > 0 {
            session.notes.push(format!("faults that there was no time to record: {unrecorded}; run again to add them"));
        }
        Ok(())
    }

    /// A run has a name if it makes a test.
    fn count(&mut self, name: Option<String>, probes: BTreeSet<Probe>, source_probes: Vec<u8>) {
        self.reached.extend(&probes);
        self.source_probes.extend(&source_probes);
        self.footprints.extend(name.map(|name| FaultFootprint { name, probes, source_probes }));
    }
}

/// `None` if the replay exits otherwise than the sealed run, since the coverage is then not its own.
fn behaviour(gain: &Gain, mut seen: Observations) -> Option<Behaviour> {
    if matches!(seen.behaviour(), Behaviour::Test(expected) if expected.status.is_some_and(|it| it != gain.status)) {
        return None;
    }
    seen.add_sealed(&SealedRun { status: gain.status, stdout: &gain.stdout, stderr: &gain.stderr });
    Some(seen.behaviour())
}

/// Takes out the fewest that reach all that any adds to `before`. Of equals the smallest goes first.
fn take_fewest(gains: &mut Vec<Gain>, before: &BTreeSet<Probe>) -> Vec<Gain> {
    gains.sort_by_key(|gain| gain.case.size());
    let mut numbers = BTreeMap::new();
    let mut number = |probe| {
        let next = numbers.len() as u32;
        *numbers.entry(probe).or_insert(next)
    };
    let news = gains.iter().map(|gain| Vec::from_iter(gain.probes.difference(before).copied().map(&mut number)));
    let (news, mut cover) = (Vec::from_iter(news), Cover::default());
    let chosen = cover.choose(&news).into_iter().rev();
    let needed = Vec::from_iter(chosen.filter(|&index| !cover.drop_if_needless(&news[index])));
    let mut all = Vec::from_iter(gains.drain(..).map(Some));
    let taken = needed.into_iter().rev().filter_map(|index| all[index].take()).collect();
    gains.extend(all.into_iter().flatten());
    taken
}
