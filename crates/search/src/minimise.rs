//! Chooses the few cases that keep all coverage, and shrinks them.

use probity_model::{Case, Outcome, Probe};

use crate::joins::joins;
use crate::shrink::Shrinker;
use crate::{Cover, Executor};

/// A way to improve a case, and the most runs that it may take on one. Cheap passes come first, so that an early
/// stop finds every case somewhat improved.
type Pass = (fn(&mut Shrinker) -> Option<()>, u32);
const PASSES: [Pass; 4] = [
    (|shrinker| shrinker.shorten(), 12),
    (|shrinker| shrinker.make_printable(), 12),
    (|shrinker| shrinker.finish(), 2_000),
    (|shrinker| shrinker.make_printable(), 1_000),
];

/// How far apart, in the order of their bytes, the cases are that packing tries to join.
const PARTNER_DISTANCES: [usize; 8] = [1, 1, 2, 61, 3, 17, 5, 151];

/// A case of the minimised suite.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chosen {
    /// The case.
    pub case: Case,
    /// The probes that no other chosen case reaches, sorted.
    pub unique: Vec<Probe>,
}

struct Member {
    case: Case,
    probes: Vec<u32>,
    cost: u64,
}

/// The fewest of `cases` that keep all their probes, shrunk and made printable. Cases that do not exit are left out.
///
/// Each case is run once whatever `stop` says; after that `stop` is asked before every run.
pub fn minimise(
    executor: &mut dyn Executor,
    mut cases: Vec<Case>,
    fuel: u64,
    stop: &mut dyn FnMut() -> bool,
) -> Vec<Chosen> {
    cases.sort_by(|a, b| (a.size(), a).cmp(&(b.size(), b)));
    cases.dedup();
    let measure = |case| {
        let cost = exits(executor, &case, fuel)?;
        Some(Member { case, probes: hit(executor.counters()), cost })
    };
    let members = cases.into_iter().filter_map(measure).collect();
    let mut suite = Suite::choose(members);
    suite.drop_redundant();
    let mut stopped = false;
    let mut stop = || {
        stopped = stopped || stop();
        stopped
    };
    suite.pack(executor, fuel, &mut stop);
    suite.drop_redundant();
    for pass in PASSES {
        for index in 0..suite.members.len() {
            suite.improve(index, pass, executor, fuel, &mut stop);
        }
        suite.drop_redundant();
    }
    let chosen = suite.members.iter().map(|member| {
        let mut unique: Vec<Probe> = suite.unique(member).map(|probe| executor.probes()[probe]).collect();
        unique.sort();
        Chosen { case: member.case.clone(), unique }
    });
    chosen.collect()
}

/// The cost of the run, if it exits.
fn exits(executor: &mut dyn Executor, case: &Case, fuel: u64) -> Option<u64> {
    let run = executor.run(case, fuel);
    matches!(run.outcome, Outcome::Exit(_)).then_some(run.cost)
}

/// Enough for a case that is like one of this cost.
fn fuel_for(cost: u64, most: u64) -> u64 {
    most.min(cost.saturating_mul(2).saturating_add(100_000))
}

fn hit(counters: &[u16]) -> Vec<u32> {
    (0..).zip(counters).filter(|(_, count)| **count != 0).map(|(probe, _)| probe).collect()
}

struct Suite {
    members: Vec<Member>,
    cover: Cover,
}

impl Suite {
    /// Where no candidate reaches anything, the first stays.
    fn choose(candidates: Vec<Member>) -> Self {
        let mut cover = Cover::default();
        let mut chosen = cover.choose(&Vec::from_iter(candidates.iter().map(|member| &member.probes)));
        chosen.extend(chosen.is_empty().then_some(0));
        let mut candidates = Vec::from_iter(candidates.into_iter().map(Some));
        Self { members: chosen.into_iter().filter_map(|index| candidates.get_mut(index)?.take()).collect(), cover }
    }

    fn unique(&self, member: &Member) -> impl Iterator<Item = usize> {
        self.cover.unique(&member.probes).map(|probe| probe as usize)
    }

    fn drop_redundant(&mut self) {
        for index in (0..self.members.len()).rev() {
            if self.members.len() > 1 && self.cover.drop_if_needless(&self.members[index].probes) {
                self.members.remove(index);
            }
        }
    }

    /// Replaces pairs of members by one case that does the work of both.
    fn pack(&mut self, executor: &mut dyn Executor, fuel: u64, stop: &mut dyn FnMut() -> bool) {
        // Cases that are alike are likely to join.
        let mut alike = Vec::from_iter(0..self.members.len());
        alike.sort_by_key(|&index| (&self.members[index].case.args, &self.members[index].case.input));
        let mut is_gone = vec![false; alike.len()];
        'packing: for distance in PARTNER_DISTANCES {
            for place in 0..alike.len() {
                let (guest, host) = (alike[place], alike[(place + distance) % alike.len()]);
                if guest == host || is_gone[guest] || is_gone[host] {
                    continue;
                }
                for case in joins(&self.members[guest].case, &self.members[host].case) {
                    if stop() {
                        break 'packing;
                    }
                    if self.replace_pair([guest, host], case, executor, fuel) {
                        is_gone[guest] = true;
                        break;
                    }
                }
            }
            alike.retain(|&index| !is_gone[index]);
        }
        let mut is_gone = is_gone.into_iter();
        self.members.retain(|_| is_gone.next() == Some(false));
    }

    /// Puts a case in the host's place and empties the guest, if it reaches all that only those two do.
    fn replace_pair(&mut self, pair: [usize; 2], case: Case, executor: &mut dyn Executor, fuel: u64) -> bool {
        let [guest, host] = self.members.get_disjoint_mut(pair).expect("two different members");
        let Some(cost) = exits(executor, &case, fuel_for(guest.cost + host.cost, fuel)) else { return false };
        let counters = executor.counters();
        let is_kept = |own: &Member, other: &Member| {
            own.probes
                .iter()
                .filter(|&&probe| counters[probe as usize] == 0)
                .all(|probe| self.cover.holders(*probe) > 1 + u32::from(other.probes.binary_search(probe).is_ok()))
        };
        if !is_kept(guest, host) || !is_kept(host, guest) {
            return false;
        }
        (host.case, host.cost) = (case, cost);
        self.set_probes(pair[0], &[]);
        self.set_probes(pair[1], counters);
        true
    }

    fn set_probes(&mut self, index: usize, counters: &[u16]) {
        let member = &mut self.members[index];
        self.cover.remove(&member.probes);
        member.probes = hit(counters);
        self.cover.add(&member.probes);
    }

    /// Changes one member in any way that keeps the probes that it alone reaches.
    fn improve(
        &mut self,
        index: usize,
        (pass, mut runs): Pass,
        executor: &mut dyn Executor,
        fuel: u64,
        stop: &mut dyn FnMut() -> bool,
    ) {
        let member = &self.members[index];
        let needed: Vec<usize> = self.unique(member).collect();
        let fuel = fuel_for(member.cost, fuel);
        let mut counters = None;
        let mut accept = |case: &Case| {
            runs = runs.checked_sub(1).filter(|_| !stop())?;
            let exited = exits(executor, case, fuel).is_some();
            let accepted = exited && needed.iter().all(|&probe| executor.counters()[probe] != 0);
            if accepted {
                counters = Some(executor.counters().to_vec());
            }
            Some(accepted)
        };
        let mut shrinker = Shrinker { case: member.case.clone(), accept: &mut accept };
        pass(&mut shrinker);
        let case = shrinker.case;
        if let Some(counters) = counters {
            self.members[index].case = case;
            self.set_probes(index, &counters);
        }
    }
}
