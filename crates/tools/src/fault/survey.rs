//! Watches sealed runs for the search for faults: which calls a run makes, and what it reaches when one fails.

use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU64, Ordering};

use probity_binary::Walker;
use probity_coverage::{Call, Fault};
use probity_engine::iced_x86::FlowControl;
use probity_engine::tool::{Block, Guest, Point, Tool};
use probity_model::{GuestAddress, LoadedModule, Probe};
use rustc_hash::FxHashMap;

use super::Injector;

/// How many calls at each site a run lists.
const CALLS_PER_SITE: usize = 3;
/// Deep enough to get from a system call out of the C and C++ libraries.
const MOST_FRAMES: usize = 24;

/// Where a call is made from. Several frames tell the callers of a wrapper apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallSite {
    /// The kind of call.
    pub call: Call,
    /// The innermost frames in the code under test.
    pub frames: [Option<GuestAddress>; 3],
}

/// The tool, for a machine whose snapshot is at the entry point.
#[derive(Default)]
pub struct FaultSurvey {
    injector: Injector,
    walker: Walker,
    counters: FxHashMap<Probe, &'static AtomicU64>,
    visits: FxHashMap<CallSite, Vec<NonZeroU64>>,
    calls: Vec<(CallSite, Fault)>,
}

impl FaultSurvey {
    /// Gets ready for a run.
    pub fn begin(&mut self, fault: Option<Fault>) {
        self.injector.aim(fault);
        self.counters.values().for_each(|counter| counter.store(0, Ordering::Relaxed));
        self.visits.clear();
        self.calls.clear();
    }

    /// The first few calls at each site, in order, if the last run had no fault.
    pub fn calls(&self) -> &[(CallSite, Fault)] {
        &self.calls
    }

    /// The numbers of all calls at each site, if the last run had no fault.
    pub fn visits(&self) -> impl Iterator<Item = (&CallSite, &Vec<NonZeroU64>)> {
        self.visits.iter()
    }

    /// The blocks and branches under test that the last run reached.
    pub fn reached(&self) -> impl Iterator<Item = Probe> {
        self.counters.iter().filter(|(_, counter)| counter.load(Ordering::Relaxed) != 0).map(|(&probe, _)| probe)
    }

    /// How many probes there are.
    pub fn probes(&self) -> usize {
        self.counters.len()
    }

    fn count(&mut self, block: &mut Block, point: Point, probe: Probe) {
        let counter = *self.counters.entry(probe).or_insert_with(|| Box::leak(Box::<AtomicU64>::default()));
        block.count(point, counter);
    }

    fn site(&mut self, call: Call, guest: &dyn Guest) -> CallSite {
        let (mut stack, modules) = ([GuestAddress(0); MOST_FRAMES], guest.modules());
        let depth = self.walker.walk(guest.cpu(), modules, |address| guest.word(address), &mut stack);
        let mut own = stack[..depth].iter().filter(|&&at| LoadedModule::any_tests(modules, at));
        CallSite { call, frames: std::array::from_fn(|_| own.next().copied()) }
    }
}

impl Tool for FaultSurvey {
    fn instrument(&mut self, block: &mut Block) {
        let (range, site) = (block.range(), GuestAddress(block.last().ip()));
        if block.module().is_some_and(|(_, module)| module.is_under_test(range.start)) {
            self.count(block, Point::Before(0), Probe::Block { start: range.start, end: range.end });
            if block.last().flow_control() == FlowControl::ConditionalBranch {
                self.count(block, Point::Taken, Probe::Branch { site, taken: true });
                self.count(block, Point::NotTaken, Probe::Branch { site, taken: false });
            }
        }
        self.injector.instrument(block);
    }

    fn called(&mut self, tag: u64, guest: &mut dyn Guest) {
        let Some(this) = self.injector.meet(tag, guest) else { return };
        if self.injector.fault.is_none() {
            let site = self.site(this.call, guest);
            let visits = self.visits.entry(site).or_default();
            visits.push(this.number);
            self.calls.extend((visits.len() <= CALLS_PER_SITE).then_some((site, this)));
        }
    }
}
