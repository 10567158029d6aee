//! Search by mutation: random changes, operands of comparisons, and climbing towards guards.

mod arguments;
mod distance;
mod entries;
pub(crate) mod grammar;
mod mutator;
mod operands;
mod operators;
mod structure;
mod tokens;

use probity_model::{Case, Outcome};

use crate::Technique;
use crate::bench::{Bench, Shared, Spent};
use crate::corpus::Entry;
use crate::search::STEP_FUEL;
use distance::Goals;
pub(crate) use entries::trim;
use entries::{colour, stretch};
use mutator::Mutator;
use operands::{Edit, Operands};
pub(crate) use tokens::common;

/// The most mutants made of one case in one step.
const BATCH: usize = 128;
/// How many of a case's first words and marks are looked at for keywords.
const SWEPT_WORDS: usize = 24;
/// How much a case may grow at once without coming closer to its goal.
const DRIFT_BYTES: usize = 3;

pub(crate) struct Mutation {
    mutator: Mutator,
    goals: Goals,
    operands: Option<Operands>,
    /// How far the entries that claim a probe, and those that claim a record, have had their comparisons logged.
    logged: [usize; 2],
    /// Entries that edits have just made. They are logged first, as the next step is often of the same kind.
    leads: Vec<usize>,
    /// Edits still to be tried, and the case that they apply to.
    edits: (Case, Vec<Edit>),
    mutant: Case,
}

impl Mutation {
    pub fn new(bench: &mut Bench) -> Self {
        Self {
            mutator: Mutator::new(bench.executor.dictionary(), &bench.shared.settings),
            goals: Goals::default(),
            operands: None,
            logged: [0; 2],
            leads: Vec::new(),
            edits: Default::default(),
            mutant: Case::default(),
        }
    }

    /// Learns tokens from a change that paid.
    pub fn learn(&mut self, before: &Case, after: &Case, shared: &mut Shared) {
        if shared.settings.uses(Technique::Tokens) {
            for index in 0..=before.args.len().min(after.args.len()) {
                self.mutator.tokens.learn_change(before.field(index), after.field(index), &mut shared.rng);
            }
        }
    }

    /// Runs a batch of random mutants of one entry, or of the empty case while no run has exited.
    pub fn havoc(&mut self, bench: &mut Bench) -> Result<(), Spent> {
        let index = bench.shared.draw_entry();
        let trims = index.filter(|_| bench.shared.settings.uses(Technique::Trimming));
        if let Some(index) = index {
            trim(index, bench);
        }
        let mut parent = index.map_or_else(Case::default, |index| {
            let entry = &mut bench.shared.corpus.entries[index];
            entry.visits += 1;
            entry.case.clone()
        });
        if index.is_some_and(|index| bench.shared.corpus.entries[index].visits == 1) {
            self.sweep_keywords(&parent, bench)?;
        }
        let end = bench.shared.stats.cost + STEP_FUEL;
        for _ in 0..BATCH {
            self.mutant.clone_from(&parent);
            self.mutator.mutate(&mut self.mutant, bench.shared);
            if self.mutant == parent {
                continue;
            }
            let gain = bench.shared.gain;
            let trial = bench.try_case(&self.mutant)?;
            if let Some(kept) = trial.kept {
                self.mutator.reward(bench.shared.gain - gain);
                if bench.shared.gain - gain >= 1.0 {
                    self.learn(&parent, &self.mutant.clone(), bench.shared);
                }
                stretch(kept, bench)?;
            } else if trims.is_some_and(|index| bench.reduce(index, &self.mutant, trial)) {
                parent.clone_from(&self.mutant);
            }
            if bench.shared.stats.cost >= end {
                break;
            }
        }
        trims.inspect(|&index| bench.report_reduced(index));
        Ok(())
    }

    /// A word that survived trimming and is one of the program's strings is likely to be from a table of keywords.
    /// This tries the rest of that table in its place.
    fn sweep_keywords(&mut self, parent: &Case, bench: &mut Bench) -> Result<(), Spent> {
        let mut start = 0;
        for word in parent.input.split(|&byte| !structure::is_word(byte)).take(SWEPT_WORDS) {
            for keyword in self.mutator.tokens.table_around(word) {
                self.mutant.clone_from(parent);
                self.mutant.input.splice(start..start + word.len(), keyword.iter().copied());
                bench.try_case(&self.mutant)?;
            }
            start += word.len() + 1;
        }
        Ok(())
    }

    /// Tries the edits that one entry's comparisons suggest.
    pub fn replace_operands(&mut self, bench: &mut Bench) -> Result<(), Spent> {
        if self.edits.1.is_empty() {
            return self.find_edits(bench);
        }
        let end = bench.shared.stats.cost + STEP_FUEL;
        while bench.shared.stats.cost < end
            && let Some(edit) = self.edits.1.pop()
        {
            self.mutant.clone_from(&self.edits.0);
            edit.apply(&mut self.mutant);
            arguments::make_valid(&mut self.mutant.args, bench.shared.settings.generated_args);
            let kept = bench.try_case(&self.mutant)?.kept;
            self.leads.extend(kept.filter(|&index| bench.shared.corpus.entries[index].claims_record()));
        }
        Ok(())
    }

    /// Logs a lead, or the oldest entry that has not been logged, or else any.
    fn find_edits(&mut self, bench: &mut Bench) -> Result<(), Spent> {
        let Some(operands) = &mut self.operands else {
            bench.log_compares(&Case::default())?;
            self.operands = Some(Operands::new(bench));
            return Ok(());
        };
        let entries = &bench.shared.corpus.entries;
        let next = |logged: &mut usize, wanted: fn(&Entry) -> bool| {
            let next = (*logged..entries.len()).find(|&index| wanted(&entries[index]));
            *logged = next.map_or(entries.len(), |index| index + 1);
            next
        };
        let [probes, records] = &mut self.logged;
        let waiting = self.leads.pop().or_else(|| next(probes, Entry::claims_probe));
        let waiting = waiting.or_else(|| bench.shared.rng.bool().then(|| next(records, Entry::claims_record))?);
        let (mut plain, mut case) = (Case::default(), Case::default());
        if let Some(index) = waiting.or_else(|| bench.shared.draw_entry()) {
            trim(index, bench);
            plain = bench.shared.corpus.entries[index].case.clone();
            case = colour(index, bench)?;
        }
        bench.log_compares(&case)?;
        self.goals.observe(&case, None, bench);
        let edits = operands.edits(&case, &mut self.mutator.tokens, bench);
        // Random bytes lead nowhere, but a checksum's operand is right only for them.
        plain.input.resize(case.input.len(), 0);
        self.edits = (if waiting.is_some() || bench.shared.rng.bool() { plain } else { case }, edits);
        Ok(())
    }

    /// Mutates the case that is closest to turning one guard, and goes on from each mutant that is closer.
    pub fn climb(&mut self, bench: &mut Bench) -> Result<(), Spent> {
        let shared = &mut *bench.shared;
        let drifts = shared.rng.bool();
        let chosen = self.goals.choose(drifts, &shared.coverage, &mut shared.rng).filter(|_| shared.rng.u8(..8) != 0);
        let Some((aim, mut parent)) = chosen else {
            let case = shared.draw_entry().map(|index| shared.corpus.entries[index].case.clone()).unwrap_or_default();
            bench.log_compares(&case)?;
            self.goals.observe(&case, None, bench);
            return Ok(());
        };
        let mut steps = 0;
        let end = bench.shared.stats.cost + STEP_FUEL;
        while bench.shared.stats.cost < end {
            self.mutant.clone_from(&parent);
            self.mutator.mutate(&mut self.mutant, bench.shared);
            if bench.log_compares(&self.mutant)?.outcome == Outcome::Hang {
                continue;
            }
            let advance = self.goals.observe(&self.mutant, Some(aim), bench);
            if advance.closer || advance.turned {
                bench.try_case(&self.mutant)?;
            }
            // Changes that only pay together, as in a state machine, are gathered by drifting at the same distance.
            // Added bytes must add comparisons, or they are never looked at.
            let compares = bench.executor.compares().len();
            let growth = self.mutant.size().saturating_sub(parent.size());
            let drift = drifts && advance.level && growth <= compares.abs_diff(steps).min(DRIFT_BYTES);
            if advance.closer || drift {
                parent.clone_from(&self.mutant);
                steps = compares;
            }
        }
        if drifts {
            self.goals.drift_to(aim, parent);
        }
        Ok(())
    }
}
