//! `probity grammar gen`: where sentences go.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use probity_base::show;
use probity_grammar::{Generator, Size};
use probity_sentences::{Capture, Folder};

use super::Source;
use crate::commands::tell;

const EXAMPLES: &str = "\
Examples:
  probity grammar gen json.abnf -n 5                   Five sentences, one a line
  probity grammar gen json.abnf -n 1000 -o inputs      One a file
  probity grammar gen json.abnf --size 1G > big.json   One very large sentence
  probity grammar gen tcp.bnf -n 1000 --pcap tcp.pcap  A capture for Wireshark or tcpreplay";

const DEFAULT_COUNT: u64 = 10;
/// Less than this is done before a bar could be read.
const LEAST_FOR_BAR: u64 = 16 << 20;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// How many sentences [default: 10, or 1 with --size]
    #[arg(short = 'n', long, value_name = "COUNT")]
    count: Option<u64>,
    /// Aim at this size for each, such as 500, 64K or 1G (powers of 1024; 1GB is 10^9)
    #[arg(long, value_name = "BYTES", value_parser = crate::commands::values::parse_bytes)]
    size: Option<u64>,
    /// With --size, how deep a sentence may nest [default: 64]
    #[arg(long, value_name = "N", requires = "size")]
    depth: Option<u32>,
    /// Seeds every random choice
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Write one sentence a file
    #[arg(short, long, value_name = "DIR", group = "output")]
    out: Option<PathBuf>,
    /// End each sentence with NUL and not with a line break
    #[arg(short = '0', long, group = "output")]
    null: bool,
    /// Write a packet capture. Sentences are IP packets, and get an Ethernet header
    #[arg(long, value_name = "FILE", group = "output")]
    pcap: Option<PathBuf>,
    /// With --pcap, write sentences as they are under this link type, such as 1 (Ethernet) or 101 (raw IP)
    #[arg(long, value_name = "N", requires = "pcap")]
    link_type: Option<u16>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let language = args.source.language()?;
    let count = args.count.unwrap_or(if args.size.is_some() { 1 } else { DEFAULT_COUNT });
    let size = args.size.map(|bytes| Size { depth: args.depth.unwrap_or(Size::new(bytes).depth), ..Size::new(bytes) });
    let mut sentences =
        Sentences { generator: Generator::new(&language, args.seed), size, bar: bar(args, count), missed: None };
    let mut buffer = Vec::new();
    if let Some(path) = &args.out {
        let mut folder = Folder::open(path, "sentence")?;
        folder.clear()?;
        for _ in 0..count {
            sentences.write(&mut folder.create("")?.0, &mut buffer)?;
        }
    } else if let Some(path) = &args.pcap {
        let mut capture = Capture::new(path, args.link_type);
        for _ in 0..count {
            buffer.clear();
            sentences.append(&mut buffer)?;
            capture.add(&buffer)?;
        }
        capture.finish()?;
    } else {
        print(&mut sentences, count, if args.null { 0 } else { b'\n' })?;
    }
    sentences.bar.finish_and_clear();
    if let Some((written, wanted)) = sentences.missed.zip(args.size) {
        tell(format_args!("warning: a sentence has {written} bytes, which is as near to {wanted} as was found"));
    }
    Ok(())
}

fn print(sentences: &mut Sentences, count: u64, end: u8) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    let mut buffer = Vec::new();
    if out.is_terminal() {
        // Random text must not steer the terminal.
        for _ in 0..count {
            sentences.write(&mut Escaped(&mut out), &mut buffer)?;
            writeln!(out)?;
        }
    } else if sentences.size.is_some() {
        for _ in 0..count {
            sentences.write(&mut out, &mut buffer)?;
            out.write_all(&[end])?;
        }
    } else {
        // Standard output looks for line breaks in all that it is given, and a duplicate of it does not.
        let mut out = std::fs::File::from(std::os::fd::AsFd::as_fd(&out).try_clone_to_owned()?);
        sentences.generator.write_many(count, end, &mut out).map_err(plain_io)?;
    }
    Ok(out.flush()?)
}

struct Sentences<'a> {
    generator: Generator<'a>,
    size: Option<Size>,
    bar: ProgressBar,
    /// The length of the first sentence that was far from the size.
    missed: Option<u64>,
}

impl Sentences<'_> {
    fn append(&mut self, buffer: &mut Vec<u8>) -> anyhow::Result<()> {
        if self.size.is_some() { self.write(buffer, &mut Vec::new()) } else { Ok(self.generator.sentence(buffer)?) }
    }

    fn write(&mut self, out: &mut dyn Write, scratch: &mut Vec<u8>) -> anyhow::Result<()> {
        let Some(size) = self.size else {
            scratch.clear();
            self.generator.sentence(scratch)?;
            return Ok(out.write_all(scratch)?);
        };
        let written = self.generator.write_sized(size, &mut self.bar.wrap_write(out)).map_err(plain_io)?;
        if written.abs_diff(size.bytes) > (size.bytes / 4).max(16) {
            self.missed.get_or_insert(written);
        }
        Ok(())
    }
}

/// Leaves a failed write as that, so that a closed pipe is known for one.
fn plain_io(error: probity_grammar::Error) -> anyhow::Error {
    match error {
        probity_grammar::Error::Io(cause) => cause.into(),
        error => error.into(),
    }
}

struct Escaped<W>(W);

impl<W: Write> Write for Escaped<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write_all(show(bytes).as_bytes()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn bar(args: &Args, count: u64) -> ProgressBar {
    let total = args.size.unwrap_or(0).saturating_mul(count);
    if total < LEAST_FOR_BAR || (args.out.is_none() && args.pcap.is_none() && io::stdout().is_terminal()) {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}");
    ProgressBar::new(total).with_style(style.expect("the template is valid")).with_finish(ProgressFinish::AndClear)
}
