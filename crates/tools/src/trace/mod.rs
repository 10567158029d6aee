//! The trace: every instruction, memory access and system call, by thread.

mod format;
mod read;
mod show;
mod write;

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use probity_binary::module_is_named;
use probity_engine::iced_x86::Encoder;
use probity_engine::tool::{Block, Ending, Guest, Tool, accesses};
use probity_model::gpr::RCX;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::counting::{is_fault, is_repeated};
use crate::names::{Lines, Names, Site};
use crate::results::{ResultFolder, Slot};
use format::{Definition, Entry, MAGIC, Operand, Traced, VERSION};
pub use read::TraceError;
pub use show::{Shown, show_trace};
use write::Writer;

/// Which code is traced, or shown. An empty list allows all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TraceFilter {
    /// Programs and libraries.
    pub modules: Vec<String>,
    /// Demangled names.
    pub functions: Vec<String>,
}

/// A filter, with what it has said of each module.
struct Sieve(TraceFilter, FxHashMap<Option<u32>, bool>);

impl Sieve {
    fn allows_all(&self) -> bool {
        self.0.modules.is_empty() && self.0.functions.is_empty()
    }

    fn allows(&mut self, site: Site, names: &mut Names) -> bool {
        let Self(TraceFilter { modules, functions }, verdicts) = self;
        let is_named = || modules.is_empty() || modules.iter().any(|name| module_is_named(names.path(site.0), name));
        *verdicts.entry(site.0).or_insert_with(is_named)
            && (functions.is_empty() || {
                let function = names.function_at(site);
                functions.contains(&names.function(function).name)
            })
    }
}

/// The settings of a trace.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TraceJob {
    /// Where each process leaves what it has [`Written`].
    pub results: ResultFolder,
    /// From [`create_trace`].
    pub file: OsString,
    /// The code to trace. System calls and signals are traced wherever they happen.
    pub filter: TraceFilter,
    /// Keep only so many instructions from the end of each process.
    pub last: Option<u64>,
}

/// Starts a trace file, and gives its absolute path.
pub fn create_trace(path: &Path) -> io::Result<OsString> {
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    writeln!(File::create(path)?, "{MAGIC}{VERSION}")?;
    Ok(path.canonicalize()?.into())
}

/// What one process wrote.
#[derive(Default, Serialize, Deserialize)]
pub struct Written {
    /// How many instructions.
    pub instructions: u64,
    /// How many memory accesses.
    pub accesses: u64,
    /// Why it stopped writing, if it did.
    pub failure: Option<String>,
}

enum Piece {
    Runs { records: Vec<u64>, instructions: u64 },
    Event(Entry),
}

impl Piece {
    fn instructions(&self) -> u64 {
        if let Self::Runs { instructions, .. } = self { *instructions } else { 0 }
    }
}

/// The latest pieces, by thread.
struct Tail {
    pieces: VecDeque<(u64, Piece)>,
    instructions: u64,
    wanted: u64,
}

impl Tail {
    /// Under a filter there can be many events to each instruction.
    const SPARE_PIECES: u64 = 1 << 16;

    fn push(&mut self, thread: u64, piece: Piece) {
        if let (Piece::Event(Entry::Cut(unrun)), Some((_, Piece::Runs { instructions, .. }))) =
            (&piece, self.pieces.back_mut())
        {
            *instructions -= unrun;
            self.instructions -= unrun;
        }
        // The newest piece may yet be cut, so it does not count.
        while let Some((_, oldest)) = self.pieces.front()
            && self.pieces.len() > 1
            && (self.instructions - oldest.instructions() >= self.wanted
                || self.pieces.len() as u64 / 4 > self.wanted.saturating_add(Self::SPARE_PIECES))
        {
            self.instructions -= oldest.instructions();
            self.pieces.pop_front();
        }
        self.instructions += piece.instructions();
        self.pieces.push_back((thread, piece));
    }
}

pub struct Tracer {
    slot: Slot,
    sieve: Sieve,
    writer: Writer,
    tail: Option<Tail>,
    /// The thread and block of the last run, until an event follows it.
    last_run: Option<(u64, usize)>,
    /// The process, if its stream has ended.
    ended: Option<u32>,
}

impl TraceJob {
    pub(crate) fn tool(self) -> Tracer {
        let mut tracer = Tracer {
            slot: self.results.slot(),
            sieve: Sieve(self.filter, FxHashMap::default()),
            writer: Writer::new(self.file.into(), Names::new(Lines::None)),
            tail: self.last.map(|wanted| Tail { pieces: VecDeque::new(), instructions: 0, wanted }),
            last_run: None,
            ended: None,
        };
        tracer.start(0);
        tracer
    }
}

impl Tracer {
    fn start(&mut self, hidden: u64) {
        self.writer.start(hidden, !self.sieve.allows_all());
    }

    /// Whether this is a `vfork` child that has outlived the stream. The process itself goes on if an `exec` fails.
    fn is_left_behind(&mut self) -> bool {
        self.ended.take_if(|process| *process == std::process::id());
        self.ended.is_some()
    }

    fn event(&mut self, thread: u64, event: Entry) {
        if self.is_left_behind() {
            return;
        }
        self.last_run = None;
        match &mut self.tail {
            Some(tail) => tail.push(thread, Piece::Event(event)),
            None => self.writer.event(thread, &event),
        }
    }

    /// Ends the last run at the instruction that faulted.
    fn cut(&mut self, signal: i32, guest: &dyn Guest) {
        let Some((thread, block)) = self.last_run.filter(|run| run.0 == guest.thread()) else { return };
        let Definition { address, instructions, .. } = self.writer.definition(block);
        let mut addresses = instructions
            .iter()
            .scan(*address, |next, instruction| Some(std::mem::replace(next, *next + u64::from(instruction.length))));
        if is_fault(signal, guest.cpu()) && addresses.any(|address| address == guest.cpu().rip) {
            let unrun = addresses.count() as u64;
            self.event(thread, Entry::Cut(unrun));
        }
    }

    fn write_tail(&mut self) {
        let Some(tail) = &mut self.tail else { return };
        let hidden = std::mem::take(&mut tail.instructions).saturating_sub(tail.wanted);
        let pieces = std::mem::take(&mut tail.pieces);
        self.start(hidden);
        for (thread, piece) in pieces {
            match piece {
                Piece::Runs { records, .. } => _ = self.writer.runs(thread, &records),
                Piece::Event(event) => self.writer.event(thread, &event),
            }
        }
        self.writer.written.instructions -= hidden;
    }
}

impl Tool for Tracer {
    fn instrument(&mut self, block: &mut Block) {
        let site = self.writer.names.site_of(block);
        if !self.sieve.allows(site, &mut self.writer.names) {
            return;
        }
        let mut encoder = Encoder::new(64);
        let instructions = block.instructions().iter().map(|instruction| {
            // Bytes that are no instruction stay without code.
            let is_valid = encoder.encode(instruction, instruction.ip()).is_ok();
            let code = Some(encoder.take_buffer()).filter(|_| is_valid).unwrap_or_default();
            let count = is_repeated(instruction).then_some(Operand::Count);
            let operands = accesses(instruction).into_iter().map(Operand::from).chain(count).collect();
            Traced { length: instruction.len() as u8, code, operands }
        });
        let definition = Definition { site, address: block.range().start.0, instructions: instructions.collect() };
        block.record(0, self.writer.add_block(definition));
        for (index, instruction) in block.instructions().iter().enumerate() {
            block.record_accesses(index);
            if is_repeated(instruction) {
                block.record_register(index, RCX);
            }
        }
    }

    fn recorded(&mut self, thread: u64, records: &[u64]) {
        if self.is_left_behind() {
            return;
        }
        let last = match &mut self.tail {
            Some(tail) => {
                let (instructions, last) = self.writer.survey(records);
                tail.push(thread, Piece::Runs { records: records.into(), instructions });
                last
            }
            None => self.writer.runs(thread, records),
        };
        self.last_run = last.map(|block| (thread, block));
    }

    fn system_call(&mut self, guest: &mut dyn Guest) {
        let (number, arguments) = guest.cpu().system_call();
        self.event(guest.thread(), Entry::SystemCall { number: number as u64, arguments });
        // The call may never return, and the process be killed without notice.
        if self.tail.is_none() {
            self.writer.flush();
        }
    }

    fn signalled(&mut self, signal: i32, guest: &mut dyn Guest) {
        self.cut(signal, guest);
        self.event(guest.thread(), Entry::Handler { signal });
    }

    fn not_followed(&mut self, _: &std::path::Path, _: &str) {
        self.slot.miss();
    }

    fn forked(&mut self) {
        self.slot.forked();
        (self.writer.written, self.ended) = Default::default();
        self.start(0);
        if let Some(tail) = &mut self.tail {
            (tail.pieces, tail.instructions) = Default::default();
        }
    }

    fn end(&mut self, ending: Ending, guest: &mut dyn Guest) {
        let event = match ending {
            Ending::Exit(status) => Entry::Exit { status },
            Ending::Exec => Entry::Exec,
            Ending::Signal(signal) => {
                self.cut(signal, guest);
                Entry::Killed { signal }
            }
        };
        self.event(guest.thread(), event);
        self.write_tail();
        self.writer.flush();
        self.slot.leave(&self.writer.written);
        self.ended = Some(std::process::id());
    }
}
