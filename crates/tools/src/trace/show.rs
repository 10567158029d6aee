//! A trace as text: disassembly under the functions and source lines that it came from.

use std::io::{self, BufRead, Write};
use std::ops::Range;

use probity_base::printable;
use probity_engine::iced_x86::{Decoder, DecoderOptions, FlowControl, Formatter, Instruction, IntelFormatter};
use rustc_hash::FxHashMap;

use super::format::{Definition, Entry, Operand};
use super::read::{Actor, TraceError, Viewer, read};
use super::{Sieve, TraceFilter};
use crate::names::{Line, Lines, Names};

const LONGEST_QUOTE: usize = 120;

/// How much of a trace is shown. Each holds the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shown {
    /// System calls, signals and ends.
    SystemCalls,
    /// Each move from one function to another.
    Calls,
    /// Each move to another source line.
    Lines,
    /// Instructions, with their memory accesses.
    Instructions,
}

/// Writes a trace as text. Names and lines come from the files that ran, where they are still the same.
pub fn show_trace(input: impl BufRead, filter: TraceFilter, shown: Shown, out: impl Write) -> Result<(), TraceError> {
    let formatter = probity_binary::intel_formatter();
    let names = Names::new(if shown >= Shown::Lines { Lines::All } else { Lines::None });
    let (sieve, (actor, threads, sources)) = (Sieve(filter, FxHashMap::default()), Default::default());
    let mut text = Text { out, shown, names, sieve, formatter, actor, threads, sources };
    let outcome = read(input, &mut text);
    text.out.flush()?;
    outcome
}

struct Listed {
    text: String,
    line: Option<Line>,
    operands: Vec<Operand>,
    first_word: usize,
}

struct Listing {
    function: usize,
    is_shown: bool,
    /// Whether blocks may be missing before and after this one.
    is_filtered: bool,
    address: u64,
    last: Instruction,
    instructions: Vec<Listed>,
}

/// Where a thread has got to.
#[derive(Default)]
struct Position {
    function: Option<usize>,
    line: Option<Line>,
    /// The last instruction outside a stub.
    last: Instruction,
}

struct Text<W> {
    out: W,
    shown: Shown,
    names: Names,
    sieve: Sieve,
    formatter: IntelFormatter,
    actor: Option<Actor>,
    threads: FxHashMap<Actor, Position>,
    sources: FxHashMap<usize, Vec<String>>,
}

fn read_source(path: &str) -> Vec<String> {
    let bytes = probity_base::read_source(&probity_coverage::restore_path(path)).unwrap_or_default();
    let quote = |line: &str| printable(&String::from_iter(line.trim().replace('\t', " ").chars().take(LONGEST_QUOTE)));
    String::from_utf8_lossy(&bytes).lines().map(quote).collect()
}

impl<W: Write> Text<W> {
    /// Starts a line, under a heading if the thread has changed.
    fn line(&mut self, actor: Actor) -> io::Result<&mut W> {
        if self.actor.replace(actor) != Some(actor) {
            writeln!(self.out, "process {}, thread {}", actor.process, actor.thread)?;
        }
        Ok(&mut self.out)
    }

    fn move_to(&mut self, actor: Actor, block: &Listing) -> io::Result<()> {
        let position = self.threads.entry(actor).or_default();
        let is_stub = self.names.is_stub(block.function);
        let before = if is_stub { position.last } else { std::mem::replace(&mut position.last, block.last) };
        let is_new = position.function.replace(block.function) != Some(block.function);
        let way = match before.flow_control() {
            _ if is_stub => "in",
            FlowControl::Call if before.near_branch_target() == block.address => "call",
            _ if block.is_filtered => "in",
            _ if before.is_call_near() || before.is_call_near_indirect() => "call",
            FlowControl::Return => "return to",
            _ => "in",
        };
        if block.is_shown && (is_new || way != "in") && (!is_stub || self.shown == Shown::Instructions) {
            position.line = None;
            let function = self.names.function(block.function);
            let place = printable(&format!("{} ({})", function.name, self.names.module_name(function.module)));
            writeln!(self.line(actor)?, "  {way} {place}")?;
        }
        Ok(())
    }

    fn quote(&mut self, actor: Actor, line: Line) -> io::Result<()> {
        if self.threads.entry(actor).or_default().line.replace(line) == Some(line) {
            return Ok(());
        }
        let path = self.names.file(line.file);
        let source = self.sources.entry(line.file).or_insert_with(|| read_source(path));
        let quote = source.get((line.number as usize).wrapping_sub(1)).map_or("", String::as_str);
        let text = format!("{}:{}  {quote}", printable(path), line.number);
        writeln!(self.line(actor)?, "    {}", text.trim_end())
    }
}

impl<W: Write> Viewer for Text<W> {
    type Block = Listing;

    fn names(&mut self) -> &mut Names {
        &mut self.names
    }

    fn define(&mut self, Definition { site, address, instructions }: Definition, is_filtered: bool) -> Listing {
        let (function, is_shown) = (self.names.function_at(site), self.sieve.allows(site, &mut self.names));
        let (mut offset, mut first_word, mut last) = (0, 0, Instruction::new());
        let instructions = Vec::from_iter(instructions.into_iter().map(|traced| {
            last = Decoder::with_ip(64, &traced.code, address.wrapping_add(offset), DecoderOptions::NONE).decode();
            let mut text = format!("{:#14x}  ", last.ip());
            self.formatter.format(&last, &mut text);
            let line = is_shown.then(|| self.names.line_at(site.plus(offset))).flatten();
            let listed = Listed { text, line, operands: traced.operands, first_word };
            (offset, first_word) = (offset + u64::from(traced.length), first_word + listed.operands.len());
            listed
        }));
        Listing { function, is_shown, is_filtered, address, last, instructions }
    }

    fn run(&mut self, actor: Actor, block: &Listing, ran: Range<usize>, words: &[u64]) -> io::Result<()> {
        if ran.is_empty() || self.shown < Shown::Calls {
            return Ok(());
        }
        self.move_to(actor, block)?;
        for listed in block.instructions[ran].iter().filter(|_| block.is_shown) {
            listed.line.map_or(Ok(()), |line| self.quote(actor, line))?;
            if self.shown < Shown::Instructions {
                continue;
            }
            let out = self.line(actor)?;
            write!(out, "      {:width$}", listed.text, width = if listed.operands.is_empty() { 0 } else { 56 })?;
            for (operand, word) in listed.operands.iter().zip(&words[listed.first_word..]) {
                match operand {
                    Operand::Read(bytes) => write!(out, "  reads {bytes} at {word:#x}"),
                    Operand::Write(bytes) => write!(out, "  writes {bytes} at {word:#x}"),
                    Operand::Change(bytes) => write!(out, "  changes {bytes} at {word:#x}"),
                    Operand::Count => write!(out, "  up to {word} times"),
                }?;
            }
            writeln!(out)?;
        }
        Ok(())
    }

    fn event(&mut self, actor: Actor, event: &Entry) -> io::Result<()> {
        let text = match *event {
            Entry::SystemCall { number, arguments } => {
                let name = syscalls::Sysno::new(number as usize).map_or(number.to_string(), |call| call.name().into());
                format!("system call {name}({})", arguments.map(|argument| format!("{argument:#x}")).join(", "))
            }
            Entry::Handler { signal } => format!("handler for signal {signal}"),
            Entry::Exit { status } => format!("exit with status {status}"),
            Entry::Killed { signal } => probity_base::killed_by(signal),
            _ => "exec".into(),
        };
        if !matches!(event, Entry::SystemCall { .. }) {
            self.threads.remove(&actor);
        }
        writeln!(self.line(actor)?, "  {text}")
    }
}
