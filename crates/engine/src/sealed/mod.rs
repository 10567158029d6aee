//! The sealed kernel layer: it answers every system call itself, and passes none on.
//!
//! The program may read the machine's ordinary files. What it writes stays in memory, it has no network, and time,
//! randomness and its ids are fixed. All that a run can change is in [`State`], which the snapshot copies.

mod calls;
mod clock;
mod descriptors;
mod fence;
mod guest;
mod identity;
mod instructions;
mod io;
mod launch;
mod mapping;
mod paths;
mod polling;
mod signals;
mod status;
mod surroundings;
mod threads;
mod tree;

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;

use probity_model::{Case, GuestAddress, Outcome, Target};
use rustc_hash::FxHashMap;

use crate::context::{Context, Registers};
use crate::memory::{BadAccess, Memory};
use crate::modules::{Modules, Scope};
pub use launch::{ARGUMENT_SLOT, Launch};
pub use surroundings::Seeds;

const MOST_NOTES: usize = 32;

/// What the kernel layer did to a program that is being interpreted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Bytes of the input were copied or mapped into memory.
    Input {
        /// Where the first of them went.
        to: GuestAddress,
        /// Its offset in the input.
        offset: usize,
        /// How many there were.
        length: usize,
    },
    /// The program learnt where the input ends.
    EndOfInput {
        /// How many more bytes a read asked for; 0 if the size itself was asked for.
        wanted: usize,
    },
    /// A generated argument lies in a zero-padded slot of at least [`crate::ARGUMENT_SLOT`] bytes.
    Argument {
        /// Its index among the generated arguments.
        index: usize,
        /// Its first byte.
        at: GuestAddress,
    },
    /// This memory was overwritten, mapped or unmapped, so it no longer depends on input.
    Overwritten(Range<GuestAddress>),
    /// All registers were replaced: by a thread switch, or a signal handler's start or return.
    RegistersReplaced,
}

/// Why a system call has no plain result.
enum Stop {
    Errno(i32),
    /// The program is over.
    End(Outcome),
    /// The call would observe the input, and there is none yet: this is the place for the snapshot.
    NeedsInput,
    /// The call would block. It is made again after another thread's call, at a signal, or when its time is over.
    Retry,
    /// The call has set the registers itself.
    Switched,
}

type Answer<T = u64> = Result<T, Stop>;

impl From<BadAccess> for Stop {
    fn from(_: BadAccess) -> Self {
        Self::Errno(libc::EFAULT)
    }
}

fn errno<T>(number: i32) -> Answer<T> {
    Err(Stop::Errno(number))
}

#[derive(Clone)]
struct State {
    tree: tree::Tree,
    descriptors: descriptors::Descriptors,
    threads: threads::Threads,
    signals: signals::Signals,
    heap: mapping::Heap,
    /// Nanoseconds since the program started.
    now: u64,
    random: fastrand::Rng,
    /// Bytes that the run may still write.
    output_left: u64,
    /// Whether every call so far has been answered as Linux might.
    is_faithful: bool,
    /// Whether the case has led to a file of the machine.
    has_strayed: bool,
}

/// All of a program's state but its memory.
pub struct Snapshot {
    state: State,
    registers: Registers,
    stream_lengths: [usize; 2],
}

/// A program and the kernel that it sees.
pub struct Sealed {
    pub memory: Memory,
    pub modules: Modules,
    pub context: Context,
    /// Standard output and standard error.
    pub streams: [Vec<u8>; 2],
    /// The byte of standard error whose writing ends a run.
    pub stderr_stop: Option<usize>,
    /// Whether there is an input to observe.
    pub has_input: bool,
    /// The program stands at a system call that would observe the input, and there is none.
    pub needs_input: bool,
    pub surroundings: surroundings::Surroundings,
    cpuid_answers: FxHashMap<(u32, u32), [u32; 4]>,
    state: State,
    /// The tree at the program's start. Holding it makes every change copy the part that it changes.
    first_tree: tree::Tree,
    input: Vec<u8>,
    program: PathBuf,
    /// The text of `/proc/self/environ`, from which sanitizers read their options.
    environment: Vec<u8>,
    host_files: tree::HostFiles,
    fence: fence::Fence,
    notes: BTreeSet<String>,
    effects: Option<Vec<Effect>>,
}

impl Sealed {
    pub fn new(context: Context, target: &Target, scope: Scope) -> Self {
        let surroundings = surroundings::Surroundings::default();
        let state = State {
            tree: tree::Tree::new(target),
            descriptors: descriptors::Descriptors::new(target),
            threads: threads::Threads::new(surroundings.process_id),
            signals: signals::Signals::default(),
            heap: mapping::Heap::default(),
            now: 0,
            random: fastrand::Rng::with_seed(1),
            output_left: target.limits.output,
            is_faithful: true,
            has_strayed: false,
        };
        Self {
            memory: Memory::new(target.limits.memory),
            modules: Modules::new(scope),
            context,
            streams: Default::default(),
            stderr_stop: None,
            has_input: false,
            needs_input: false,
            surroundings,
            cpuid_answers: FxHashMap::default(),
            first_tree: state.tree.clone(),
            state,
            input: Vec::new(),
            program: target.program.canonicalize().unwrap_or_else(|_| target.program.clone()),
            environment: target.env.iter().flat_map(|entry| [entry.as_encoded_bytes(), &[0]].concat()).collect(),
            host_files: tree::HostFiles::default(),
            fence: fence::Fence::new(target),
            notes: BTreeSet::new(),
            effects: None,
        }
    }

    pub fn take_snapshot(&mut self) -> Snapshot {
        self.map_heap_ahead();
        self.memory.take_snapshot();
        (self.has_input, self.needs_input) = (true, false);
        let stream_lengths = self.streams.each_ref().map(Vec::len);
        Snapshot { state: self.state.clone(), registers: self.context.save(), stream_lengths }
    }

    pub fn restore(&mut self, snapshot: &Snapshot, case: &Case, record_effects: bool) {
        self.memory.restore();
        self.state.clone_from(&snapshot.state);
        self.context.load(&snapshot.registers);
        for (stream, length) in self.streams.iter_mut().zip(snapshot.stream_lengths) {
            stream.truncate(length);
        }
        self.input.clone_from(&case.input);
        self.fence.args.get_or_insert_default().clone_from(&case.args);
        self.effects = record_effects.then(Vec::new);
    }

    pub fn random(&mut self) -> &mut fastrand::Rng {
        &mut self.state.random
    }

    /// Tells the user, once, of something that the seal refused or does not model.
    pub fn note(&mut self, sentence: String) {
        self.state.is_faithful = false;
        if self.notes.len() < MOST_NOTES {
            self.notes.insert(sentence);
        }
    }

    pub fn is_faithful(&self) -> bool {
        self.state.is_faithful
    }

    pub fn notes(&self) -> Vec<String> {
        self.notes.iter().cloned().chain(self.fence.note()).collect()
    }

    pub fn record(&mut self, effect: Effect) {
        if let Some(effects) = &mut self.effects {
            effects.push(effect);
        }
    }

    fn record_overwritten(&mut self, range: &Range<u64>) {
        self.record(Effect::Overwritten(GuestAddress(range.start)..GuestAddress(range.end)));
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        self.effects.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// The program's memory, for a system call's result.
    fn output(&mut self, address: u64, length: usize) -> Result<&mut [u8], BadAccess> {
        self.record_overwritten(&(address..address.saturating_add(length as u64)));
        self.memory.bytes_mut(address, length)
    }

    fn put(&mut self, address: u64, bytes: &[u8]) -> Result<(), BadAccess> {
        self.output(address, bytes.len())?.copy_from_slice(bytes);
        Ok(())
    }

    pub fn put_words(&mut self, address: u64, words: &[u64]) -> Result<(), BadAccess> {
        let (slots, _) = self.output(address, 8 * words.len())?.as_chunks_mut();
        slots.iter_mut().zip(words).for_each(|(slot, word)| *slot = word.to_le_bytes());
        Ok(())
    }

    /// Writes a result that the caller need not want, and succeeds.
    fn offer(&mut self, address: u64, words: &[u64]) -> Answer {
        if address != 0 {
            self.put_words(address, words)?;
        }
        Ok(0)
    }
}
