//! Random sentences.

mod batch;
mod grow;
mod machine;
pub(crate) mod plan;
mod render;
mod rewind;
mod setbacks;
mod speller;
mod tables;
pub(crate) mod walker;

use std::hash::BuildHasher;
use std::io::Write;

use rustc_hash::{FxBuildHasher, FxHashSet};

use crate::model::ExprId;
use crate::{Error, Language};
use batch::Batch;
use machine::Budget;
pub(crate) use speller::{Lexicon, Spelling};
use walker::{Aim, Job, Walker};

/// How many times a sentence is begun before the generator gives up.
const ATTEMPTS: usize = 50;
/// So many sentences at the start avoid repeating each other, with this many draws each.
const DISTINCT_SENTENCES: u32 = 512;
const DISTINCT_DRAWS: usize = 16;
/// Text is written out in pieces of about this size.
const PIECE: usize = 1 << 16;
/// A sentence of a given size is tried again if it is short and misses by more than this share.
const TOLERANCE: f64 = 0.03;
/// But not once the attempts have taken so many steps.
const MOST_RETRY_STEPS: u64 = 1 << 20;

/// How large a sentence is to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    /// The length aimed at.
    pub bytes: u64,
    /// How many times rules may lie within themselves. The items of a list are not within each other.
    pub depth: u32,
}

impl Size {
    /// The depth unless another is asked for.
    pub const DEPTH: u32 = 64;

    /// A length, at the usual depth.
    pub fn new(bytes: u64) -> Self {
        Self { bytes, depth: Self::DEPTH }
    }
}

/// Makes random sentences of a language. A seed decides them all.
pub struct Generator<'a> {
    walker: Walker<'a>,
    budget: Budget,
    /// Whether the machine can make whole sentences.
    is_plain: bool,
    /// Digests of the first sentences.
    seen: FxHashSet<u64>,
    distinct_left: u32,
    /// For the sentences after those.
    batch: Option<Batch>,
}

impl<'a> Generator<'a> {
    /// A generator at the start of the series that `seed` stands for.
    pub fn new(language: &'a Language, seed: u64) -> Self {
        // Avoiding repeats would bend the odds that a grammar states.
        let has_weights = (0..=language.root.0).any(|id| language.has_weights(ExprId(id)));
        let mut walker = Walker::new(language, seed);
        Self {
            batch: Batch::new(language, &mut walker.machine),
            walker,
            budget: Budget::usual(language, language.root),
            is_plain: language.plain[language.root.index()],
            seen: FxHashSet::default(),
            distinct_left: if has_weights { 0 } else { DISTINCT_SENTENCES },
        }
    }

    /// Appends the next sentence to `out`.
    #[inline]
    pub fn sentence(&mut self, out: &mut Vec<u8>) -> Result<(), Error> {
        if let Some((text, _)) = self.take(1, 0) {
            out.extend_from_slice(&text[..text.len() - 1]);
            return Ok(());
        } else if self.distinct_left == 0 {
            return self.draw(out);
        }
        self.distinct_left -= 1;
        let start = out.len();
        for _ in 0..DISTINCT_DRAWS {
            out.truncate(start);
            self.draw(out)?;
            if self.seen.insert(FxBuildHasher.hash_one(&out[start..])) {
                break;
            }
        }
        Ok(())
    }

    /// Writes the next sentences, each followed by `end`. They are those of [`Generator::sentence`], but come faster.
    pub fn write_many(&mut self, mut count: u64, end: u8, out: &mut dyn Write) -> Result<(), Error> {
        let mut piece = Vec::with_capacity(2 * PIECE);
        while count > 0 {
            if let Some((text, taken)) = self.take(count as usize, end) {
                piece.extend_from_slice(text);
                count -= taken as u64;
            } else {
                self.sentence(&mut piece)?;
                piece.push(end);
                count -= 1;
            }
            if piece.len() >= PIECE || count == 0 {
                out.write_all(&piece)?;
                piece.clear();
            }
        }
        Ok(())
    }

    /// Up to so many sentences, if they come from the batch by now. See [`Batch::take`].
    #[inline]
    fn take(&mut self, most: usize, end: u8) -> Option<(&[u8], usize)> {
        self.batch.take_if(|batch| batch.is_empty() && !batch.pays());
        let (batch, walker) = (self.batch.as_mut().filter(|_| self.distinct_left == 0)?, &mut self.walker);
        if batch.is_empty() {
            batch.refill(&mut walker.machine, &mut walker.ledger, &mut walker.rng);
        }
        Some(batch.take(most, end))
    }

    /// Writes one sentence of about the given size, and gives its length. That falls short only where the language
    /// has no such sentence, the depth does not allow one, or a subtraction excludes the long texts that were tried.
    ///
    /// Memory stays constant, except that a part under a subtraction, or one whose length or checksum a field holds, is
    /// kept until it ends.
    pub fn write_sized(&mut self, size: Size, out: &mut dyn Write) -> Result<u64, Error> {
        let walker = &mut self.walker;
        let mut job =
            Job { builds_tree: false, size: Some(size), ..Job::new(walker.language.root, Aim::Until(size.bytes)) };
        let mut best: Result<Vec<u8>, Error> = Err(Error::Stuck(String::new()));
        let mut steps = 0;
        for _ in 0..ATTEMPTS {
            let outcome = walker.run(job, Some(out));
            steps += walker.steps;
            if walker.has_written() {
                outcome?;
                out.write_all(&walker.text)?;
                return Ok(walker.length());
            }
            // A part may have outgrown the field that holds its length.
            if let (Some(_), Aim::Until(end)) = (walker.ledger.fault, job.aim) {
                job.aim = Aim::Until(end / if end > 1 << 20 { 16 } else { 4 } * 3);
            }
            let miss = |text: &Vec<u8>| size.bytes.abs_diff(text.len() as u64);
            if best.as_ref().map_or(true, |best| outcome.is_ok() && miss(&walker.text) < miss(best)) {
                best = outcome.map(|()| std::mem::take(&mut walker.text));
            }
            if best
                .as_ref()
                .is_ok_and(|best| steps > MOST_RETRY_STEPS || miss(best) as f64 <= TOLERANCE * size.bytes as f64)
            {
                break;
            }
        }
        let text = best?;
        out.write_all(&text)?;
        Ok(text.len() as u64)
    }

    #[inline]
    fn draw(&mut self, out: &mut Vec<u8>) -> Result<(), Error> {
        let (walker, start) = (&mut self.walker, out.len());
        let root = walker.language.root;
        if self.is_plain {
            if walker.language.scopes.involves(root) {
                walker.ledger.clear();
            }
            walker.run_machine(root, self.budget, out);
            let Some(field) = walker.ledger.fault else { return Ok(()) };
            out.truncate(start);
            return Err(walker.stuck(field));
        }
        walker.insist(Job { builds_tree: false, ..Job::new(root, walker.natural(root)) })?;
        out.extend(&walker.text);
        Ok(())
    }
}
