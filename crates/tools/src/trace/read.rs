//! Reads a trace file, chunk by chunk.

use std::io::{self, BufRead, Read};

use rustc_hash::FxHashMap;

use super::format::{CHUNK_HEADER, Definition, ENTRY, Entry, MAGIC, VERSION, advance};
use crate::names::{Names, Site};

const LONGEST_FIRST_LINE: u64 = 32;

/// Why a trace cannot be shown.
#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    /// It is some other file.
    #[error("it is not a trace")]
    NotATrace,
    /// A later probity wrote it.
    #[error("it is a trace of version {0}, and this probity reads version {VERSION}")]
    Newer(u32),
    /// A chunk makes no sense.
    #[error("the chunk at byte {0} is damaged")]
    Damaged(u64),
    /// The last chunk is not whole. All before it has been shown.
    #[error("it ends in the middle of the chunk at byte {0}")]
    Truncated(u64),
    /// Reading it, or writing the text, failed.
    #[error("{0}")]
    Io(#[from] io::Error),
}

/// Whose an item is.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Actor {
    pub process: u32,
    pub thread: u64,
}

/// Takes what a trace holds, in order.
pub trait Viewer {
    /// What it keeps for each block.
    type Block;

    fn names(&mut self) -> &mut Names;

    fn define(&mut self, definition: Definition, is_filtered: bool) -> Self::Block;

    /// Only the instructions with these indices ran, but there are words for all.
    fn run(&mut self, actor: Actor, block: &Self::Block, ran: std::ops::Range<usize>, words: &[u64]) -> io::Result<()>;

    fn event(&mut self, actor: Actor, event: &Entry) -> io::Result<()>;
}

struct Defined<B> {
    kept: B,
    instructions: usize,
    words: Vec<u64>,
}

struct Stream<B> {
    actor: Actor,
    hidden: u64,
    is_filtered: bool,
    modules: Vec<u32>,
    blocks: Vec<Defined<B>>,
    last_number: u64,
}

impl<B> Stream<B> {
    fn new(process: u32, hidden: u64, is_filtered: bool) -> Self {
        let actor = Actor { process, thread: process.into() };
        Self { actor, hidden, is_filtered, modules: Vec::new(), blocks: Vec::new(), last_number: 0 }
    }

    /// Takes one entry. `None` if it is damaged.
    fn next(&mut self, bytes: &mut &[u8], viewer: &mut impl Viewer<Block = B>) -> Option<io::Result<()>> {
        let head = take::<u64>(bytes)?;
        if head != ENTRY {
            let block = self.blocks.get_mut(advance(&mut self.last_number, head - 1) as usize)?;
            for word in &mut block.words {
                advance(word, take(bytes)?);
            }
            let next_entry = bytes.strip_prefix(&[ENTRY as u8]).and_then(|mut rest| take(&mut rest));
            let unrun = if let Some(Entry::Cut(unrun)) = next_entry { unrun as usize } else { 0 };
            let end = block.instructions.checked_sub(unrun)?;
            let start = self.hidden.min(end as u64);
            self.hidden -= start;
            return Some(viewer.run(self.actor, &block.kept, start as usize..end, &block.words));
        }
        match take(bytes)? {
            Entry::Start { hidden, is_filtered } => *self = Self::new(self.actor.process, hidden, is_filtered),
            Entry::Module(module) => self.modules.push(viewer.names().adopt(&module)),
            Entry::Block(mut definition) => {
                if let Site(Some(module), _) = &mut definition.site {
                    *module = *self.modules.get(*module as usize)?;
                }
                let (instructions, words) = (definition.instructions.len(), vec![0; definition.operands().count()]);
                self.blocks.push(Defined { kept: viewer.define(definition, self.is_filtered), instructions, words });
            }
            Entry::Thread(thread) => self.actor.thread = thread,
            Entry::Cut(_) => {}
            _ if self.hidden > 0 => {}
            event => {
                if matches!(event, Entry::Exit { .. } | Entry::Killed { .. }) {
                    self.blocks = Vec::new();
                }
                return Some(viewer.event(self.actor, &event));
            }
        }
        Some(Ok(()))
    }
}

fn take<T: serde::de::DeserializeOwned>(bytes: &mut &[u8]) -> Option<T> {
    let value;
    (value, *bytes) = postcard::take_from_bytes(bytes).ok()?;
    Some(value)
}

fn read_up_to(input: &mut impl Read, most: u64, bytes: &mut Vec<u8>) -> io::Result<u64> {
    bytes.clear();
    Ok(input.take(most).read_to_end(bytes)? as u64)
}

pub fn read(mut input: impl BufRead, viewer: &mut impl Viewer) -> Result<(), TraceError> {
    let mut bytes = Vec::new();
    let mut offset = (&mut input).take(LONGEST_FIRST_LINE).read_until(b'\n', &mut bytes)? as u64;
    let version =
        str::from_utf8(&bytes).ok().and_then(|line| line.strip_prefix(MAGIC)?.strip_suffix('\n')?.parse().ok());
    match version {
        Some(VERSION) => {}
        Some(version) if version > VERSION => return Err(TraceError::Newer(version)),
        _ => return Err(TraceError::NotATrace),
    }
    let mut streams = FxHashMap::default();
    while read_up_to(&mut input, CHUNK_HEADER as u64, &mut bytes)? > 0 {
        let &[length, process] = bytes.as_chunks().0 else { return Err(TraceError::Truncated(offset)) };
        let (length, process) = (u64::from(u32::from_le_bytes(length)), u32::from_le_bytes(process));
        if read_up_to(&mut input, length, &mut bytes)? < length {
            return Err(TraceError::Truncated(offset));
        }
        let (stream, mut rest) = (streams.entry(process).or_insert_with(|| Stream::new(process, 0, false)), &bytes[..]);
        while !rest.is_empty() {
            stream.next(&mut rest, viewer).ok_or(TraceError::Damaged(offset))??;
        }
        offset += CHUNK_HEADER as u64 + length;
    }
    Ok(())
}
