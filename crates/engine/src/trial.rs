//! One sealed run from the program's first instruction, in surroundings and with a schedule of the caller's choice.
//!
//! Fuel ends a thread's turn only at a loop or a call. To switch between any two instructions, the last few of a turn
//! are stepped.

use std::path::Path;

use fastrand::Rng;
use probity_model::{Outcome, Target};

use crate::cache::Watch;
use crate::context::Context;
use crate::dispatch::{Dispatcher, SLICE, Until, Watcher};
use crate::machine::{Claim, StartError};
use crate::modules::Scope;
use crate::sealed::{Sealed, Seeds};
use crate::tool::{Guest, Tool};

/// Time passes only after so much fuel, so that a little more or less work shows on no clock.
const TICK: u64 = 256 * SLICE;
/// Schedules that step all the way do so for this many instructions.
const MOST_STEPS: u64 = 50_000;
/// One schedule in so many does not.
const COARSE_SCHEDULES: u64 = 4;
/// One in how many of the program's own instructions is followed by a switch. Each thread has its own odds, because
/// a race needs one thread to stop in the right place while the others go a long way.
const STEPS_PER_SWITCH: [u32; 6] = [3, 6, 24, 128, 1024, 1024];
/// In the runtime libraries switches are rarer by one of these factors.
const LIBRARY_FACTORS: [u32; 3] = [32, 1024, 1024];
const LAST_STEPS: u32 = 32;

/// When the running thread gives way to another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Schedule {
    /// When it blocks, or after some 50 million instructions.
    #[default]
    Long,
    /// Also after some 200,000, and when it starts a thread.
    Short,
    /// At random places, between any two instructions. A tool does not see all that runs.
    Random {
        /// Chooses the places.
        seed: u64,
        /// After so many switches it goes on as [`Schedule::Short`].
        switches: u64,
    },
}

/// All in which one [`Trial`] differs from another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Variation {
    /// For what the kernel tells the program.
    pub seeds: Seeds,
    /// For its threads.
    pub schedule: Schedule,
}

/// A sealed program that runs once. As with a [`crate::Machine`], a process holds one at a time.
pub struct Trial {
    dispatcher: Dispatcher,
    schedule: Schedule,
    chance: Rng,
    fuel: u64,
    cost: u64,
    steps: u64,
    switches: u64,
    had_threads: bool,
    _claim: Claim,
}

/// What a run draws on. The input is asked for when the program first looks at it.
pub struct Supplies<'a, 'i> {
    /// Gives standard input, or the input file.
    pub input: &'a dyn Fn() -> &'i [u8],
    /// Watches the run.
    pub tool: Option<&'a mut dyn Tool>,
}

impl Trial {
    /// Loads the program, to start in this folder or else in the scratch folder.
    pub fn new(target: &Target, scope: Scope, folder: Option<&Path>, variation: Variation) -> Result<Self, StartError> {
        let claim = Claim::new()?;
        let mut guest = Sealed::new(Context::new(), target, scope);
        guest.vary(variation.seeds, target);
        guest.surroundings.thread_start_fuel = SLICE as i64;
        folder.into_iter().for_each(|folder| guest.start_in(folder));
        guest.load(target, false).map_err(StartError::Load)?;
        let schedule = variation.schedule;
        let chance = Rng::with_seed(if let Schedule::Random { seed, .. } = schedule { seed } else { 0 }).fork();
        let (dispatcher, fuel) = (Dispatcher::new(guest), target.limits.fuel());
        Ok(Self {
            dispatcher,
            schedule,
            chance,
            fuel,
            cost: 0,
            steps: 0,
            switches: 0,
            had_threads: false,
            _claim: claim,
        })
    }

    /// Runs to the end.
    pub fn finish(&mut self, supplies: &mut Supplies) -> Outcome {
        loop {
            if let Err(outcome) = self.take_turn(supplies).and_then(|switches| self.switch(switches)) {
                return outcome;
            }
        }
    }

    /// Runs up to the last switch of a random schedule, and leaves the thread that is about to give way.
    pub fn run_to_last_switch(&mut self, supplies: &mut Supplies) -> Result<(), Outcome> {
        loop {
            let is_random = self.take_turn(supplies)?;
            if is_random && matches!(self.schedule, Schedule::Random { switches, .. } if self.switches + 1 == switches)
            {
                return Ok(());
            }
            self.switch(is_random)?;
        }
    }

    /// Gives whether the turn ended at a random place.
    fn take_turn(&mut self, supplies: &mut Supplies) -> Result<bool, Outcome> {
        let has_threads = self.dispatcher.guest.thread_count() > 1;
        self.had_threads |= has_threads;
        let seed = match self.schedule {
            Schedule::Random { seed, switches } if has_threads && self.switches < switches => seed,
            _ => return self.execute(supplies, Until::InputNeeded, SLICE).map(|()| false),
        };
        if seed.is_multiple_of(COARSE_SCHEDULES) || self.steps >= MOST_STEPS {
            let fuel = SLICE >> self.chance.u32(..=SLICE.ilog2());
            self.execute(supplies, Until::InputNeeded, fuel)?;
            for _ in 0..self.chance.u32(..LAST_STEPS) {
                self.execute(supplies, Until::Stepped, SLICE)?;
            }
            return Ok(true);
        }
        loop {
            self.execute(supplies, Until::Stepped, SLICE)?;
            self.steps += 1;
            let guest = &self.dispatcher.guest;
            let mut habits = Rng::with_seed(seed.rotate_left(32) ^ guest.thread());
            let mut odds = STEPS_PER_SWITCH[habits.usize(..STEPS_PER_SWITCH.len())];
            if !guest.modules.is_under_test(guest.context.cpu.rip) {
                odds *= LIBRARY_FACTORS[habits.usize(..LIBRARY_FACTORS.len())];
            }
            if self.chance.u32(..odds) == 0 || self.steps == MOST_STEPS {
                return Ok(true);
            }
        }
    }

    fn switch(&mut self, is_random: bool) -> Result<(), Outcome> {
        self.switches += u64::from(is_random);
        match self.schedule {
            Schedule::Long => Ok(()),
            _ => self.dispatcher.guest.preempt(if is_random { self.chance.usize(..1 << 16) } else { 0 }),
        }
    }

    /// With no more than a slice of fuel, the dispatcher switches no thread that could go on.
    fn execute(&mut self, supplies: &mut Supplies, until: Until, fuel: u64) -> Result<(), Outcome> {
        let watcher = supplies.tool.as_mut().map_or(Watcher::Probes(Watch::Nothing), |tool| Watcher::Tool(&mut **tool));
        let (used, ended) = self.dispatcher.execute(watcher, until, fuel);
        let (guest, ticks) = (&mut self.dispatcher.guest, self.cost / TICK);
        self.cost += used + 1;
        match ended {
            Err(Outcome::Hang) if !guest.is_deadlocked() => {}
            ended => ended?,
        }
        if guest.needs_input {
            guest.give_input((supplies.input)());
        }
        match () {
            _ if self.cost > self.fuel => Err(Outcome::Hang),
            _ if self.cost / TICK > ticks => guest.end_slices(TICK / SLICE),
            _ => Ok(()),
        }
    }

    /// The program, in the thread that ran last.
    pub fn guest(&self) -> &dyn Guest {
        &self.dispatcher.guest
    }

    /// The fuel used so far.
    pub fn cost(&self) -> u64 {
        self.cost
    }

    /// How often a random schedule has switched threads.
    pub fn switches(&self) -> u64 {
        self.switches
    }

    /// Whether there has been more than one thread.
    pub fn had_threads(&self) -> bool {
        self.had_threads
    }

    /// What it wrote to standard output and standard error.
    pub fn streams(&self) -> &[Vec<u8>; 2] {
        &self.dispatcher.guest.streams
    }

    /// The fixtures and the files that it made, by path.
    pub fn files(&self) -> impl Iterator<Item = (&Path, &[u8])> {
        self.dispatcher.guest.files()
    }

    /// What the seal refused or did not model, one sentence each.
    pub fn notes(&self) -> Vec<String> {
        self.dispatcher.guest.notes()
    }
}
