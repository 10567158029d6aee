//! Varies one factor at a time.

use probity_engine::{Schedule, StartError};

use crate::fresh::ZEROS;
use crate::{Factor, Parting, Recipe, Subject, Witness};

/// The fuel that the runs for one factor may use together, if that allows at least [`FEWEST_TRIES`].
const FUEL_PER_FACTOR: u64 = 2_000_000_000;
const FEWEST_TRIES: u64 = 6;
const USUAL_TRIES: u64 = 64;
/// What fresh memory holds matters at once or not at all, and a race seldom shows.
const TRIES_PER_FILL: u64 = 6;
const SCHEDULES_PER_TRY: u64 = 4;

/// How hard to look.
pub struct Effort<'a> {
    /// How many values each factor takes. By default it follows from the length of a run.
    pub tries: Option<u64>,
    /// How many other behaviours to look for, for each cause.
    pub behaviours: usize,
    /// Whether to find where the runs part.
    pub locates: bool,
    /// Asked before each run.
    pub gives_up: &'a dyn Fn() -> bool,
}

/// A factor that changes the behaviour.
pub struct Cause {
    /// What was varied.
    pub factor: Factor,
    /// At least two, which differ in that factor alone, and each in its behaviour.
    pub witnesses: Vec<Witness>,
    /// Of the first two.
    pub parting: Option<Parting>,
}

/// What the runs showed.
pub struct Findings {
    /// The run with nothing varied.
    pub plain: Witness,
    /// In the order of [`Factor::ALL`].
    pub causes: Vec<Cause>,
    /// How many runs there were.
    pub runs: u64,
    /// Whether all factors were tried before the search gave up.
    pub is_complete: bool,
}

impl Subject<'_> {
    /// Finds the factors that the program's behaviour depends on.
    pub fn shake(&mut self, effort: &Effort) -> Result<Findings, StartError> {
        // With long turns, the little more or less work that another address makes does not move a thread switch.
        let mut plain = self.run(Recipe::default())?;
        let short = plain.had_threads.then(|| self.run(plain.recipe.scheduled(Schedule::Short))).transpose()?;
        if let Some(short) = short.as_ref().filter(|_| plain.cost > self.fuel()) {
            plain = short.clone();
        }
        let tries = effort.tries.unwrap_or((FUEL_PER_FACTOR / plain.cost.max(1)).clamp(FEWEST_TRIES, USUAL_TRIES));
        let (mut usual, mut causes) = (plain.clone(), Vec::new());
        for factor in Factor::ALL {
            let is_fill = matches!(factor, Factor::UninitialisedStack | Factor::UninitialisedHeap);
            let mut witnesses = match (factor, &short) {
                (Factor::Schedule, None) => continue,
                (Factor::Schedule, Some(short)) => {
                    self.vary(short, factor, tries.saturating_mul(SCHEDULES_PER_TRY), effort)?
                }
                _ if is_fill => self.vary(&usual, factor, effort.tries.unwrap_or(TRIES_PER_FILL), effort)?,
                _ => self.vary(&usual, factor, tries, effort)?,
            };
            if factor == Factor::Schedule && witnesses.len() == 1 && witnesses[0].behaviour != plain.behaviour {
                witnesses.push(plain.clone());
            }
            let [one, other, ..] = &witnesses[..] else { continue };
            let parting = match factor {
                _ if !effort.locates => None,
                Factor::Schedule => self.find_switch(one, other)?,
                _ => self.part(one, other)?,
            };
            if is_fill {
                // From now on no address or random number is left lying where the program would read it.
                usual = self.run(usual.recipe.with(factor, ZEROS))?;
            }
            causes.push(Cause { factor, witnesses, parting });
        }
        let is_complete = !(effort.gives_up)();
        if is_complete && self.allocators.is_empty() {
            self.notes.push("no symbol names malloc, so the contents of fresh heap were not varied".into());
        }
        Ok(Findings { plain, causes, runs: self.runs, is_complete })
    }

    /// The usual witness, and those of other behaviours.
    fn vary(
        &mut self,
        usual: &Witness,
        factor: Factor,
        tries: u64,
        effort: &Effort,
    ) -> Result<Vec<Witness>, StartError> {
        let mut witnesses = vec![usual.clone()];
        // Each run that never ends costs the whole timeout.
        let mut last_seed = if usual.cost > self.fuel() { tries.min(2) } else { tries };
        for seed in 1..=tries {
            if seed > last_seed || witnesses.len() > effort.behaviours || (effort.gives_up)() {
                break;
            }
            let witness = self.run(usual.recipe.with(factor, seed))?;
            if witnesses.iter().all(|known| known.behaviour != witness.behaviour) {
                last_seed = if witness.cost > self.fuel() { seed } else { last_seed };
                witnesses.push(witness);
            }
        }
        Ok(witnesses)
    }
}
