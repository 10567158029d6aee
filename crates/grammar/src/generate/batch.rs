//! Makes short sentences many at a time.
//!
//! One sentence is a chain of look-ups that each wait for the last, and it ends in a mispredicted branch. Here a lane's
//! stack starts with the root many times over, so that an end is only a height, and several lanes look
//! up their entries together.

use std::hint::select_unpredictable;
use std::mem::swap;

use fastrand::Rng;

use super::machine::{Budget, Lookup, Machine};
use super::tables::{ACTION, Entry, PUSHES, ROOM};
use crate::Language;
use crate::fields::Ledger;

const LANES: usize = 4;
/// The sentences in a lane.
const SENTENCES: usize = 255;
/// Sentences that may be longer are made one at a time.
const MOST_FUEL: i64 = 1 << 14;
/// An action stops all lanes, so they pay only where fewer than one in so many bytes needs one.
const BYTES_AN_ACTION: usize = 128;

/// How far a lane is.
#[derive(Clone, Copy, Default)]
struct Progress {
    height: usize,
    length: usize,
    /// The sentences that are not finished.
    left: usize,
    fuel: i64,
}

impl Progress {
    /// Notes the length, and moves on to the next sentence if one has just ended. A spare byte follows each.
    #[inline]
    fn settle(&mut self, ends: &mut [usize; SENTENCES + 1], fuel: i64) {
        ends[self.left % ends.len()] = self.length;
        let has_ended = self.height < self.left;
        self.left -= usize::from(has_ended);
        self.length += usize::from(has_ended);
        self.fuel = select_unpredictable(has_ended, fuel, self.fuel);
    }
}

struct Lane {
    stack: Vec<u32>,
    /// The sentences, and room after them.
    text: Vec<u8>,
    /// Where each sentence ends, by how many were left when it began.
    ends: [usize; SENTENCES + 1],
    progress: Progress,
}

impl Lane {
    /// The entry for the next step, if the tables have one and there is room for it.
    #[inline(always)]
    fn look_up<'t>(&self, lookup: Lookup<'t>, luck: [u8; 8]) -> Option<&'t Entry> {
        let Progress { height, length, fuel, .. } = self.progress;
        let top = self.stack.get(height.wrapping_sub(1)..)?.first_chunk::<PUSHES>()?;
        lookup.entry(top[0], fuel <= 0, luck).filter(|_| length + ROOM <= self.text.len())
    }

    /// Takes the step to an entry that was looked up, which leaves the stack so high.
    #[inline(always)]
    fn step(&mut self, lookup: Lookup, entry: &Entry, height: usize, luck: [u8; 8], fuel: i64) {
        let mut at = self.progress;
        self.stack[at.height - 1..][..PUSHES].copy_from_slice(&entry.pushes);
        if let Some(room) = self.text[at.length..].first_chunk_mut() {
            *room = entry.text;
            lookup.fill_holes(entry, luck, room);
        }
        at.height = height;
        at.length += usize::from(entry.length);
        at.fuel -= 1 + i64::from(entry.length);
        at.settle(&mut self.ends, fuel);
        self.progress = at;
    }
}

pub(super) struct Batch {
    lanes: [Lane; LANES],
    root: u32,
    fuel: i64,
    /// The lane that is finished, and how many of its sentences have not been taken.
    finished: usize,
    untaken: usize,
    /// The bytes of all finished lanes, and the actions so far.
    bytes: usize,
    actions: usize,
    scratch: Vec<u8>,
}

impl Batch {
    /// `None` unless the machine can make whole sentences, which are short and have no fields.
    pub fn new(language: &Language, machine: &mut Machine) -> Option<Self> {
        let (root, fuel) = (language.root, Budget::usual(language, language.root).fuel);
        if !language.plain[root.index()] || language.scopes.involves(root) || fuel > MOST_FUEL {
            return None;
        }
        let lanes = [(); LANES].map(|()| Lane {
            stack: vec![0; 2 * SENTENCES],
            text: Vec::new(),
            ends: [0; _],
            progress: Progress::default(),
        });
        let mut batch = Self {
            lanes,
            root: machine.tables.node_symbol(root),
            fuel,
            finished: 0,
            untaken: 0,
            bytes: 0,
            actions: 0,
            scratch: Vec::new(),
        };
        (0..LANES).for_each(|lane| batch.restart(lane));
        Some(batch)
    }

    fn restart(&mut self, lane: usize) {
        self.lanes[lane].stack[..SENTENCES].fill(self.root);
        self.lanes[lane].progress = Progress { height: SENTENCES, length: 0, left: SENTENCES, fuel: self.fuel };
    }

    /// Whether [`Batch::refill`] must come before more can be taken.
    pub fn is_empty(&self) -> bool {
        self.untaken == 0
    }

    /// Whether this is faster than making one sentence at a time.
    pub fn pays(&self) -> bool {
        self.actions * BYTES_AN_ACTION <= LANES * self.bytes
    }

    /// The next sentences, at least one and at most `most`, each followed by `end`. Also how many they are.
    pub fn take(&mut self, most: usize, end: u8) -> (&[u8], usize) {
        let (Lane { text, ends, .. }, count) = (&mut self.lanes[self.finished], most.min(self.untaken));
        let start = ends.get(self.untaken + 1).map_or(0, |before| before + 1);
        self.untaken -= count;
        ends[self.untaken + 1..][..count].iter().for_each(|&at| text[at] = end);
        (&text[start..=ends[self.untaken + 1]], count)
    }

    /// Runs the lanes until one is finished.
    pub fn refill(&mut self, machine: &mut Machine, ledger: &mut Ledger, rng: &mut Rng) {
        self.restart(self.finished);
        loop {
            let stopped = self.follow_tables(Lookup::new(&machine.tables), rng);
            let Lane { stack, text, ends, progress: at } = &mut self.lanes[stopped];
            if at.left == 0 {
                (self.finished, self.untaken, self.bytes) = (stopped, SENTENCES, self.bytes + at.length);
                return;
            }
            self.actions += usize::from(stack[at.height - 1] & ACTION != 0);
            self.scratch.clear();
            if text.len() >= at.length + ROOM {
                let mut budget = Budget { fuel: at.fuel, height: usize::MAX };
                swap(stack, &mut machine.stack);
                at.height = machine.unblock(at.height, &mut budget, &mut self.scratch, ledger, rng);
                swap(stack, &mut machine.stack);
                at.fuel = budget.fuel;
            }
            let end = at.length + self.scratch.len();
            if text.len() < end + ROOM {
                text.resize(2 * end + ROOM, 0);
            }
            text[at.length..end].copy_from_slice(&self.scratch);
            at.length = end;
            at.settle(ends, self.fuel);
        }
    }

    /// Runs until a lane cannot go on by the tables, and gives which.
    #[inline]
    fn follow_tables(&mut self, lookup: Lookup, rng: &mut Rng) -> usize {
        let (mut own_rng, blank) = (rng.clone(), Entry::default());
        loop {
            let mut steps = [(&blank, 0, [0; 8]); LANES];
            for (index, (lane, step)) in self.lanes.iter().zip(&mut steps).enumerate() {
                let luck = own_rng.u64(..).to_le_bytes();
                let Some(entry) = lane.look_up(lookup, luck) else {
                    *rng = own_rng;
                    return index;
                };
                // Reading each entry here has them all fetched from memory at once.
                *step = (entry, lane.progress.height - 1 + usize::from(entry.push_count), luck);
            }
            for (lane, (entry, height, luck)) in self.lanes.iter_mut().zip(steps) {
                lane.step(lookup, entry, height, luck, self.fuel);
            }
        }
    }
}
