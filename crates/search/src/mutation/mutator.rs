//! Stacks random changes on a case, favouring the operators that have paid on this program.

use probity_model::Case;

use super::arguments::{ArgumentEditor, make_valid};
use super::operators::{Editor, OPERATORS, Operator};
use super::structure::is_text;
use super::tokens::Tokens;
use crate::bench::Shared;
use crate::lottery::Lottery;
use crate::{CommandOption, Dictionary, Settings, Technique};

/// No mutation makes an input longer than this, unless it already was.
const LONGEST_INPUT: usize = 1 << 16;
/// The bytes that one change may add: at first, and after a long time without a find.
const ROOM: [usize; 2] = [32, 1024];
/// Mutants between two updates of the operators' weights.
const REWEIGH_EVERY: u64 = 1024;

#[derive(Clone, Default)]
struct Tally {
    uses: f64,
    gain: f64,
}

/// How each operator has done on one kind of input.
struct Record {
    tallies: Vec<Tally>,
    lottery: Lottery,
}

impl Record {
    /// An operator's weight is its recent gain for each use, drawn towards the mean of all.
    fn reweigh(&mut self) {
        let (gain, uses) = self.tallies.iter().fold((1.0, 1.0), |sum, tally| (sum.0 + tally.gain, sum.1 + tally.uses));
        let mean = gain / uses;
        let weight = |tally: &Tally| (tally.gain + 2.0) / (tally.uses + 2.0 / mean) + mean / 8.0;
        self.lottery.refill(self.tallies.iter().map(weight));
        if gain > 400.0 {
            for tally in &mut self.tallies {
                tally.gain /= 2.0;
                tally.uses /= 2.0;
            }
        }
    }
}

pub(super) struct Mutator {
    pub tokens: Tokens,
    options: Vec<CommandOption>,
    operators: Vec<Operator>,
    /// For binary data, and for text.
    records: [Record; 2],
    /// The record and the operator of each change that made the latest mutant.
    stack: Vec<(usize, usize)>,
    piece: Vec<u8>,
    mutants: u64,
    /// The number of mutants when one last found a probe.
    last_find: u64,
}

impl Mutator {
    pub fn new(dictionary: Dictionary, settings: &Settings) -> Self {
        let used = OPERATORS.iter().filter(|(_, technique)| technique.is_none_or(|technique| settings.uses(technique)));
        let operators: Vec<Operator> = used.map(|&(operator, _)| operator).collect();
        let record = |_| Record { tallies: vec![Tally::default(); operators.len()], lottery: Lottery::default() };
        let strings = if settings.uses(Technique::Strings) { &dictionary.strings[..] } else { &[] };
        Self {
            tokens: Tokens::from_strings(strings).with_given(dictionary.words),
            options: dictionary.options,
            records: std::array::from_fn(record),
            operators,
            stack: Vec::new(),
            piece: Vec::new(),
            mutants: 0,
            last_find: 0,
        }
    }

    pub fn mutate(&mut self, case: &mut Case, shared: &mut Shared) {
        if self.mutants.is_multiple_of(REWEIGH_EVERY) {
            self.records.iter_mut().for_each(Record::reweigh);
        }
        self.mutants += 1;
        self.stack.clear();
        let longest = case.input.len().max(LONGEST_INPUT);
        let room = self.room(shared);
        let mut changes = [1, 1, 1, 1, 1, 1, 2, 2, 3, 5][shared.rng.usize(..10)];
        while changes > 0 {
            changes -= u32::from(self.change(case, room, shared).is_some());
        }
        case.input.truncate(longest);
        make_valid(&mut case.args, shared.settings.generated_args);
    }

    /// Credits the operators behind the latest mutant.
    pub fn reward(&mut self, gain: f64) {
        for &(record, index) in &self.stack {
            self.records[record].tallies[index].gain += gain.min(2.0) / self.stack.len() as f64;
        }
        if gain >= 1.0 {
            self.last_find = self.mutants;
        }
    }

    /// Inputs grow slowly while nothing is found, and then start small again, with now and then a leap.
    fn room(&self, shared: &mut Shared) -> usize {
        let room = ROOM[0] + (self.mutants - self.last_find) as usize / 128 % (ROOM[1] - ROOM[0]);
        match shared.rng.u16(..1024) {
            0 => room * 64,
            1..=32 => room * 8,
            _ => room,
        }
    }

    fn change(&mut self, case: &mut Case, room: usize, shared: &mut Shared) -> Option<()> {
        let Shared { rng, corpus, settings, .. } = shared;
        let (tokens, corpus, most) = (&self.tokens, &corpus.entries[..], settings.generated_args);
        let field = match if most > 0 { rng.u8(..8) } else { 0 } {
            0 | 1 => 0,
            2..=4 if !case.args.is_empty() => rng.usize(1..=case.args.len()),
            _ => {
                return ArgumentEditor { args: &mut case.args, options: &self.options, rng, tokens, corpus, most }
                    .change();
            }
        };
        let record = usize::from(is_text(case.field(field)));
        let index = self.records[record].lottery.draw(rng)?;
        self.piece.clear();
        self.operators[index](&mut Editor {
            bytes: case.field_mut(field),
            piece: &mut self.piece,
            rng,
            tokens,
            corpus,
            room,
        })?;
        self.records[record].tallies[index].uses += 1.0;
        self.stack.push((record, index));
        Some(())
    }
}
