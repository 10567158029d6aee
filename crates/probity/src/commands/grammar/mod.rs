//! `probity grammar`: its subcommands, and those that only read.

mod cover;
mod generate;
mod program;
mod source;

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use probity_base::{counted, read_stream_within, read_within, show_path};
use probity_grammar::{Parser, Severity};

pub use source::Source;
use source::shown;

/// The most mebibytes in an input.
const LARGEST_INPUT: u64 = 1024;

const EXAMPLES: &str = "\
Examples:
  probity grammar lint json.abnf
  probity grammar gen json.abnf -n 100 -o inputs
  probity grammar parse JavaParser.g4 --start compilationUnit Main.java
  probity grammar cover json.abnf --criterion production -o suite
  probity grammar mutate json.abnf -o mutants -- ./parser @@

Grammars may be BNF, W3C or ISO EBNF, ABNF or ANTLR 4.
Exit status: 0 if nothing was found, 1 for a finding, 2 for wrong usage or an unusable grammar.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
#[command(defer = true)]
enum Verb {
    /// Find undefined, unreachable, unproductive and duplicate rules
    #[command(
        after_help = "Example:\n  probity grammar lint json.abnf\n\nExit status: 1 for an error, 0 for warnings alone."
    )]
    Lint(Source),
    /// Count terminals, productions and derivations
    #[command(after_help = "Example:\n  probity grammar count json.abnf --start number")]
    Count(Source),
    /// Tell whether inputs are in the language
    #[command(
        after_help = "Example:\n  probity grammar parse json.abnf --tree a.json\n\nExit status: 0 only if all are."
    )]
    Parse {
        #[command(flatten)]
        source: Source,
        /// Files, or folders of them. - is standard input
        #[arg(value_name = "INPUT", required = true)]
        inputs: Vec<PathBuf>,
        /// Print the derivation tree of each accepted input
        #[arg(long)]
        tree: bool,
    },
    /// Generate random sentences
    Gen(generate::Args),
    /// Write a small suite that meets a criterion, or measure given inputs
    Cover(cover::CoverArgs),
    /// Write mutants, sorted into valid and invalid ones
    Mutate(cover::MutateArgs),
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let is_clean = match args.verb {
        Verb::Lint(source) => lint(&source),
        Verb::Count(source) => count(&source),
        Verb::Parse { source, inputs, tree } => parse(&source, &inputs, tree),
        Verb::Gen(args) => generate::run(&args).map(|()| true),
        Verb::Cover(args) => cover::cover(&args),
        Verb::Mutate(args) => cover::mutate(&args),
    }?;
    Ok(ExitCode::from(u8::from(!is_clean)))
}

fn lint(source: &Source) -> anyhow::Result<bool> {
    let found = source.read()?.lint();
    let mut out = io::BufWriter::new(io::stdout().lock());
    found.iter().try_for_each(|found| writeln!(out, "{}", shown(found)))?;
    let count = |severity| found.iter().filter(|found| found.severity == severity).count();
    let errors = count(Severity::Error);
    writeln!(out, "{}, {}", counted(errors, "error"), counted(count(Severity::Warning), "warning"))?;
    out.flush()?;
    Ok(errors == 0)
}

fn count(source: &Source) -> anyhow::Result<bool> {
    let counts = source.checked()?.count();
    let mut out = io::stdout();
    writeln!(out, "rules: {}\nterminals: {}", counts.rules, counts.terminals)?;
    writeln!(out, "productions: {}\nderivations: {}", counts.productions, counts.derivations)?;
    Ok(true)
}

fn parse(source: &Source, inputs: &[PathBuf], print_trees: bool) -> anyhow::Result<bool> {
    let language = source.language()?;
    let mut parser = Parser::new(&language);
    let mut out = io::stdout().lock();
    let (accepted, total) = judge_inputs(inputs, |name, input| {
        if !print_trees {
            return Ok(parser.recognise(input));
        }
        match parser.parse(input) {
            Ok(tree) => {
                if parser.has_substituted() {
                    super::tell(format_args!("note: {name} is so ambiguous that its tree may not be ANTLR's"));
                }
                writeln!(out, "{name}:\n{}", tree.outline(&language)).map(Ok)
            }
            Err(rejection) => Ok(Err(rejection)),
        }
    })?;
    writeln!(out, "{accepted} of {} accepted", counted(total, "input"))?;
    Ok(accepted == total)
}

/// Gives each input to `judge`, and tells of its rejections. Returns how many it accepted, and of how many.
fn judge_inputs(
    inputs: &[PathBuf],
    mut judge: impl FnMut(&str, &[u8]) -> io::Result<Result<(), probity_grammar::Rejection>>,
) -> anyhow::Result<(usize, usize)> {
    let (mut accepted, mut total) = (0, 0);
    for input in inputs {
        let mut files = vec![input.clone()];
        if input.is_dir() {
            let entries = fs::read_dir(input).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
            files = entries.with_context(|| format!("cannot read {}", show_path(input)))?;
            files.retain(|file| !file.is_dir());
            files.sort();
        }
        for file in files {
            let name = show_path(&file);
            let read = if name == "-" {
                read_stream_within(io::stdin(), 0, LARGEST_INPUT)
            } else {
                read_within(&file, LARGEST_INPUT)
            };
            match judge(&name, &read.with_context(|| format!("cannot read {name}"))?)? {
                Ok(()) => accepted += 1,
                Err(rejection) if rejection.undecided => anyhow::bail!("{name}:{rejection}"),
                Err(rejection) => writeln!(io::stdout(), "{name}:{rejection}")?,
            }
            total += 1;
        }
    }
    Ok((accepted, total))
}
