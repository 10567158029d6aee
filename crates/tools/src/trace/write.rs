//! Turns a process's records into its stream, and appends that to the file.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::PathBuf;

use super::Written;
use super::format::{CHUNK_HEADER, Definition, ENTRY, Entry, Operand, difference, put_number};
use crate::names::Names;

const FULL_CHUNK: usize = 1 << 16;
const UNDEFINED: u32 = u32::MAX;

/// What each run of a block needs.
struct Known {
    /// In the stream.
    number: u32,
    first_word: u32,
    words: u16,
    accesses: u16,
    instructions: u16,
}

pub struct Writer {
    pub names: Names,
    pub written: Written,
    path: PathBuf,
    /// Not the id of a `vfork` child that borrows this writer.
    process: u32,
    chunk: Vec<u8>,
    blocks: Vec<Known>,
    definitions: Vec<Definition>,
    /// Each block's words of its last run.
    last_words: Vec<u64>,
    last_number: u64,
    thread: Option<u64>,
    defined_modules: u32,
    defined_blocks: u32,
}

impl Writer {
    pub fn new(path: PathBuf, names: Names) -> Self {
        Self {
            names,
            written: Written::default(),
            path,
            process: 0,
            chunk: vec![0; CHUNK_HEADER],
            blocks: Vec::new(),
            definitions: Vec::new(),
            last_words: Vec::new(),
            last_number: 0,
            thread: None,
            defined_modules: 0,
            defined_blocks: 0,
        }
    }

    /// Gives the word that starts the block's records.
    pub fn add_block(&mut self, definition: Definition) -> u64 {
        let words = definition.operands().count();
        self.blocks.push(Known {
            number: UNDEFINED,
            first_word: self.last_words.len() as u32,
            words: words as u16,
            accesses: definition.operands().filter(|&operand| operand != Operand::Count).count() as u16,
            instructions: definition.instructions.len() as u16,
        });
        self.last_words.resize(self.last_words.len() + words, 0);
        self.definitions.push(definition);
        self.blocks.len() as u64 - 1
    }

    pub fn definition(&self, block: usize) -> &Definition {
        &self.definitions[block]
    }

    /// Begins a stream that depends on no earlier one. What has not been flushed is dropped.
    pub fn start(&mut self, hidden: u64, is_filtered: bool) {
        self.chunk.truncate(CHUNK_HEADER);
        self.blocks.iter_mut().for_each(|block| block.number = UNDEFINED);
        self.last_words.fill(0);
        (self.last_number, self.thread, self.defined_modules, self.defined_blocks) = (0, None, 0, 0);
        self.process = std::process::id();
        self.put(&Entry::Start { hidden, is_filtered });
    }

    fn put(&mut self, entry: &Entry) {
        put_number(&mut self.chunk, ENTRY);
        self.chunk = postcard::to_extend(entry, std::mem::take(&mut self.chunk)).expect("a vector can grow");
    }

    fn switch_to(&mut self, thread: u64) {
        if self.thread.replace(thread) != Some(thread) {
            self.put(&Entry::Thread(thread));
        }
    }

    pub fn event(&mut self, thread: u64, event: &Entry) {
        self.switch_to(thread);
        self.put(event);
        if let Entry::Cut(unrun) = event {
            self.written.instructions = self.written.instructions.saturating_sub(*unrun);
        }
    }

    #[cold]
    fn define(&mut self, block: usize) {
        while self.definitions[block].site.0.is_some_and(|module| module >= self.defined_modules) {
            self.put(&Entry::Module(self.names.module(self.defined_modules).clone()));
            self.defined_modules += 1;
        }
        self.put(&Entry::Block(self.definitions[block].clone()));
        self.blocks[block].number = self.defined_blocks;
        self.defined_blocks += 1;
    }

    /// How many instructions the records stand for, and the last block.
    pub fn survey(&self, mut records: &[u64]) -> (u64, Option<usize>) {
        let (mut instructions, mut last) = (0, None);
        while let Some((&index, rest)) = records.split_first() {
            let block = &self.blocks[index as usize];
            (instructions, last) = (instructions + u64::from(block.instructions), Some(index as usize));
            records = rest.get(block.words.into()..).unwrap_or_default();
        }
        (instructions, last)
    }

    /// Gives the last block. Its run stays in the chunk, so that a cut can follow it there.
    pub fn runs(&mut self, thread: u64, mut records: &[u64]) -> Option<usize> {
        if self.chunk.len() >= FULL_CHUNK {
            self.flush();
        }
        self.switch_to(thread);
        let (mut last, mut instructions, mut accesses) = (None, 0, 0);
        let (mut chunk, mut last_number) = (std::mem::take(&mut self.chunk), self.last_number);
        while let Some((&index, rest)) = records.split_first() {
            let index = index as usize;
            if self.blocks[index].number == UNDEFINED {
                self.chunk = chunk;
                self.define(index);
                chunk = std::mem::take(&mut self.chunk);
            }
            let block = &self.blocks[index];
            put_number(&mut chunk, difference(&mut last_number, block.number.into()) + 1);
            let words;
            (words, records) = rest.split_at(rest.len().min(block.words.into()));
            for (last, &word) in self.last_words[block.first_word as usize..].iter_mut().zip(words) {
                put_number(&mut chunk, difference(last, word));
            }
            if records.is_empty() {
                // A fault may have kept some from being recorded.
                chunk.resize(chunk.len() + usize::from(block.words) - words.len(), 0);
            }
            instructions += u64::from(block.instructions);
            accesses += u64::from(block.accesses);
            last = Some(index);
        }
        (self.chunk, self.last_number) = (chunk, last_number);
        self.written.instructions += instructions;
        self.written.accesses += accesses;
        last
    }

    /// After one failure nothing more is written, as the stream could not be read past the gap.
    pub fn flush(&mut self) {
        let length = (self.chunk.len() - CHUNK_HEADER) as u32;
        self.chunk[..CHUNK_HEADER].copy_from_slice([length, self.process].map(u32::to_le_bytes).as_flattened());
        if length > 0 && self.written.failure.is_none() {
            self.written.failure = self.append().err().map(|error| error.to_string());
        }
        self.chunk.truncate(CHUNK_HEADER);
    }

    /// The file is opened each time, so that the program never meets its descriptor.
    fn append(&self) -> io::Result<()> {
        let mut file = OpenOptions::new().append(true).open(&self.path)?;
        probity_base::check_size_limit(file.metadata()?.len() + self.chunk.len() as u64)?;
        file.write_all(&self.chunk)
    }
}
