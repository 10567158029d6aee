//! Search along grammars for the input and for the command line.
//!
//! It opens with the production suites and the rule mutants. After that it varies the derivation trees of cases in the
//! corpus, with words from the program as names and strings. Cases that other activities find get a tree by parsing.

use std::collections::VecDeque;

use probity_grammar::{Breeder, Criterion, Language, Tree, cover, mutants};
use probity_model::Case;
use rustc_hash::FxHashMap;

use super::arguments::make_valid;
use super::tokens::Tokens;
use super::{BATCH, Mutation, trim};
use crate::Settings;
use crate::bench::{Bench, Shared, Spent};
use crate::search::STEP_FUEL;
use crate::solving::Solving;

/// The price, in fuel, of varying a tree and of parsing, for each byte of the case.
const VARY_COST: u64 = 300;
const PARSE_COST: u64 = 2_000;
/// How many entries are drawn in the hope of one with a tree.
const DRAWS: usize = 8;
/// A tree is many times as large as its case. Past this many bytes of cases all are dropped, to be parsed again.
const MOST_STRAIN_BYTES: usize = 1 << 20;

/// The grammars that a search follows.
#[derive(Clone, Copy, Default)]
pub struct Grammars {
    /// That of the input.
    pub input: Option<&'static Language>,
    /// That of the generated arguments, written as for a shell.
    pub args: Option<&'static Language>,
}

/// The trees of a case's input and of its arguments.
type Trees = [Option<Tree>; 2];

pub(crate) struct Breeding {
    breeders: [Option<Breeder<'static>>; 2],
    openings: VecDeque<Case>,
    /// For entries of the corpus, the case when it was last looked at, and the latest trees that it had.
    strains: FxHashMap<usize, (Case, Trees)>,
    strain_bytes: usize,
}

impl Grammars {
    pub(crate) fn is_empty(self) -> bool {
        self.input.is_none() && self.args.is_none()
    }

    /// The production suites and then the mutants, each beside a sentence of the other grammar.
    fn openings(self, seed: u64, most_args: usize) -> Vec<Case> {
        let languages = [self.input, self.args];
        let suites = languages.map(|language| {
            language
                .and_then(|language| cover(language, Criterion::Production, seed).ok())
                .map_or_else(Vec::new, |suite| suite.sentences)
        });
        let mutated = languages.map(|language| {
            let all = language.and_then(|language| mutants(language, seed).ok());
            Vec::from_iter(all.into_iter().flatten().map(|mutant| mutant.text))
        });
        let mut cases = Vec::new();
        for (side, texts) in [0, 1, 0, 1].into_iter().zip(suites.iter().chain(&mutated)) {
            let others = suites[1 - side].iter().map(Some).cycle().chain(std::iter::repeat(None));
            for (text, other) in texts.iter().zip(others) {
                let mut case = Case::default();
                other.and_then(|other| put(&mut case, 1 - side, other, most_args));
                cases.extend(put(&mut case, side, text, most_args).map(|()| case));
            }
        }
        cases
    }
}

/// Makes a sentence the input (side 0) or the arguments (side 1). Fails on a quote that is not closed.
fn put(case: &mut Case, side: usize, text: &[u8], most_args: usize) -> Option<()> {
    if side == 0 {
        text.clone_into(&mut case.input);
    } else {
        case.args = shlex::bytes::split(text)?;
        make_valid(&mut case.args, most_args);
    }
    Some(())
}

/// The ways in which a grammar might write these arguments: bare, and with either kind of quotes where needed.
pub fn command_lines(args: &[Vec<u8>]) -> impl Iterator<Item = Vec<u8>> {
    ["", "'", "\""].map(str::as_bytes).into_iter().filter_map(move |quote| {
        let is_plain = |arg: &Vec<u8>| shlex::bytes::split(arg).is_some_and(|words| words == std::slice::from_ref(arg));
        let words: Vec<Vec<u8>> =
            args.iter().map(|arg| if is_plain(arg) { arg.clone() } else { [quote, arg, quote].concat() }).collect();
        Some(words.join(&b' ')).filter(|line| shlex::bytes::split(line).is_some_and(|words| words == args))
    })
}

/// A word to put in place of `old`: one that lies near it in the program, any from there, or one that has paid.
fn word(tokens: &Tokens, old: &[u8], rng: &mut fastrand::Rng) -> Option<Vec<u8>> {
    let mut made = Vec::new();
    let near = if rng.bool() { tokens.neighbour(old, rng) } else { None };
    match rng.u8(..8) {
        _ if near.is_some() => return near.map(Vec::from),
        _ if old.first().is_some_and(u8::is_ascii_digit) => super::operators::write_number(&mut made, rng),
        0 => made.push(rng.u8(b'a'..=b'c')),
        1 => made.resize_with(rng.usize(1..4), || tokens.byte(rng)),
        2 | 3 => made.extend(tokens.learnt(rng).or_else(|| tokens.string(rng))?),
        _ => made.extend(tokens.string(rng)?),
    }
    Some(made)
}

impl Breeding {
    pub fn new(grammars: Grammars, settings: &Settings) -> Self {
        let breeders = [grammars.input, grammars.args].map(|language| Some(Breeder::new(language?, settings.seed)));
        let openings = grammars.openings(settings.seed, settings.generated_args).into();
        Self { breeders, openings, strains: FxHashMap::default(), strain_bytes: 0 }
    }

    /// Runs some of the opening cases, and tells whether any were left.
    pub fn open(&mut self, bench: &mut Bench, solving: &mut Solving) -> Result<bool, Spent> {
        let (any, end) = (!self.openings.is_empty(), bench.shared.stats.cost + STEP_FUEL);
        while let Some(case) = self.openings.front().filter(|_| bench.shared.stats.cost < end) {
            let trial = bench.try_case(case)?;
            if trial.kept.is_some() {
                solving.start_from(case, trial, bench.shared);
            }
            self.openings.pop_front();
        }
        Ok(any)
    }

    /// Runs a batch of variations of one entry's trees, or now and then of fresh ones.
    pub fn step(&mut self, mutation: &Mutation, bench: &mut Bench) -> Result<(), Spent> {
        let drawn = if bench.shared.rng.u8(..16) == 0 { None } else { (0..DRAWS).find_map(|_| self.draw(bench)) };
        let (parent, parent_trees) = drawn.unwrap_or_default();
        let (end, mut text) = (bench.shared.stats.cost + 2 * STEP_FUEL, Vec::new());
        for _ in 0..BATCH {
            let (mut case, mut trees) = (parent.clone(), parent_trees.clone());
            let Shared { rng, settings, stats, .. } = &mut *bench.shared;
            let side = if self.breeders.iter().all(Option::is_some) {
                rng.usize(..2)
            } else {
                usize::from(self.breeders[0].is_none())
            };
            let (Some(breeder), tree) = (&mut self.breeders[side], &mut trees[side]) else { break };
            let changes = [1, 1, 1, 1, 1, 2, 2, 4][rng.usize(..8)];
            let mut words = |old: &[u8]| word(&mutation.mutator.tokens, old, rng);
            match tree {
                Some(tree) => (0..changes).for_each(|_| breeder.vary(tree, &mut words)),
                None => *tree = breeder.fresh(&mut words),
            }
            text.clear();
            tree.iter().for_each(|tree| breeder.render(tree, &mut text));
            stats.cost += VARY_COST * (8 + text.len() as u64);
            if put(&mut case, side, &text, settings.generated_args).is_some()
                && case != parent
                && let Some(index) = bench.try_case(&case)?.kept
            {
                self.keep(index, case, trees);
            }
            if bench.shared.stats.cost >= end {
                break;
            }
        }
        Ok(())
    }

    /// Draws an entry, and gives its case and trees if it has any.
    fn draw(&mut self, bench: &mut Bench) -> Option<(Case, Trees)> {
        let index = bench.shared.draw_entry()?;
        self.look_at(index, bench.shared);
        trim(index, bench);
        self.look_at(index, bench.shared);
        let (case, trees) = self.strains.get(&index).filter(|(_, trees)| trees.iter().any(Option::is_some))?;
        bench.shared.corpus.entries[index].visits += 1;
        Some((case.clone(), trees.clone()))
    }

    /// Parses an entry that is new or has changed. One that was shortened out of the language keeps its old trees.
    fn look_at(&mut self, index: usize, shared: &mut Shared) {
        let case = &shared.corpus.entries[index].case;
        if self.strains.get(&index).is_some_and(|known| known.0 == *case) {
            return;
        }
        shared.stats.cost += PARSE_COST * case.size().min(1 << 13) as u64;
        let [old_input, old_args] =
            self.strains.get_mut(&index).map(|known| std::mem::take(&mut known.1)).unwrap_or_default();
        let [input, args] = &mut self.breeders;
        let input = input.as_mut().and_then(|breeder| breeder.parse(&case.input));
        let args = args.as_mut().and_then(|breeder| command_lines(&case.args).find_map(|line| breeder.parse(&line)));
        self.keep(index, case.clone(), [input.or(old_input), args.or(old_args)]);
    }

    fn keep(&mut self, index: usize, case: Case, trees: Trees) {
        for (breeder, tree) in self.breeders.iter_mut().zip(&trees) {
            breeder.iter_mut().zip(tree).for_each(|(breeder, tree)| breeder.adopt(tree));
        }
        if self.strain_bytes > MOST_STRAIN_BYTES {
            (self.strains, self.strain_bytes) = Default::default();
        }
        self.strain_bytes += case.size();
        self.strain_bytes -= self.strains.insert(index, (case, trees)).map_or(0, |(old, _)| old.size());
    }
}
