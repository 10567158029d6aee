//! `probity grammar cover` and `mutate`.

use std::io::{self, Write};
use std::path::PathBuf;

use probity_base::{counted, printable, show_path};
use probity_grammar::{Criterion, Language, Measure, Score};
use probity_sentences::{Sample, write_mutants, write_sentences};

use super::program::Program;
use super::{Source, judge_inputs};

const COVER_EXAMPLES: &str = "\
Examples:
  probity grammar cover json.abnf --criterion production -o suite
  probity grammar cover json.abnf --criterion k-path -k 3 -o suite -- ./parser @@
  probity grammar cover json.abnf --criterion terminal --measure tests/*.json

Exit status: 1 if a measured input is not in the language, or if the program rejects a sentence or crashes.";

const MUTATE_EXAMPLES: &str = "\
Examples:
  probity grammar mutate json.abnf -o mutants
  probity grammar mutate json.abnf -o mutants -- ./parser @@

Exit status: 1 if the program accepts an invalid mutant, rejects a valid one or crashes.";

const MOST_LISTED: usize = 200;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Name {
    /// Each terminal at least once
    Terminal,
    /// Each alternative, and each option or repetition both ways
    Production,
    /// Every sentence, within a bound if there are too many
    Derivation,
    /// Each chain of K symbols, one inside the other
    KPath,
    /// Each pair of choices that can be made together
    Pairwise,
}

#[derive(clap::Args)]
#[command(after_help = COVER_EXAMPLES, group = clap::ArgGroup::new("task").required(true))]
pub struct CoverArgs {
    #[command(flatten)]
    source: Source,
    /// What to cover
    #[arg(long, value_name = "C", default_value = "production")]
    criterion: Name,
    /// For k-path, the length of the chains
    #[arg(short, long, value_name = "K", default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..=16))]
    k: u8,
    /// For derivation, the most sentences
    #[arg(long, value_name = "N", default_value_t = Criterion::DERIVATION_LIMIT)]
    limit: usize,
    /// Write the suite here, one sentence a file
    #[arg(short, long, value_name = "DIR", group = "task")]
    out: Option<PathBuf>,
    /// Score these files or folders, and list what they miss
    #[arg(long, value_name = "INPUT", num_args = 1.., group = "task", conflicts_with = "command")]
    measure: Vec<PathBuf>,
    /// List every requirement that is not met, however many
    #[arg(long)]
    all: bool,
    /// Seeds every random choice
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    program: Program,
}

#[derive(clap::Args)]
#[command(after_help = MUTATE_EXAMPLES)]
pub struct MutateArgs {
    #[command(flatten)]
    source: Source,
    /// Write valid/, invalid/ and manifest.json here
    #[arg(short, long, value_name = "DIR")]
    out: PathBuf,
    /// Seeds every random choice
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    program: Program,
}

pub fn cover(args: &CoverArgs) -> anyhow::Result<bool> {
    let language = args.source.language()?;
    let criterion = match args.criterion {
        Name::Terminal => Criterion::Terminal,
        Name::Production => Criterion::Production,
        Name::Derivation => Criterion::Derivation { limit: args.limit },
        Name::KPath => Criterion::KPath(args.k.into()),
        Name::Pairwise => Criterion::Pairwise,
    };
    let Some(out) = &args.out else {
        let mut measure = Measure::new(&language, criterion)?;
        let (accepted, total) = judge_inputs(&args.measure, |_, input| Ok(measure.add(input)))?;
        print_score(&language, &measure.score(), &counted(accepted, "input"), args.all)?;
        return Ok(accepted == total);
    };
    let runner = args.program.runner(None)?;
    let suite = probity_grammar::cover(&language, criterion, args.seed)?;
    let paths = write_sentences(out, &suite.sentences)?;
    print_score(
        &language,
        &suite.score,
        &format!("{} in {}", counted(paths.len(), "sentence"), show_path(out)),
        args.all,
    )?;
    let samples: Vec<_> = suite.sentences.iter().map(|text| Sample::Sentence(text)).collect();
    runner.map_or(Ok(true), |runner| runner.run(&language, &samples, &paths))
}

pub fn mutate(args: &MutateArgs) -> anyhow::Result<bool> {
    let language = args.source.language()?;
    let runner = args.program.runner(Some(args.out.join("findings")))?;
    let mutants = probity_grammar::mutants(&language, args.seed)?;
    let paths = write_mutants(&args.out, language.grammar(), &mutants)?;
    let valid = mutants.iter().filter(|mutant| mutant.valid).count();
    let (all, folder) = (counted(mutants.len(), "mutant"), show_path(&args.out));
    writeln!(io::stdout(), "{all} in {folder}: {valid} valid, {} invalid", mutants.len() - valid)?;
    let samples: Vec<_> = mutants.iter().map(Sample::Mutant).collect();
    runner.map_or(Ok(true), |runner| runner.run(&language, &samples, &paths))
}

fn print_score(language: &Language, score: &Score, subject: &str, all: bool) -> io::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    let listed = if all { score.missed.len() } else { score.missed.len().min(MOST_LISTED) };
    for missed in &score.missed[..listed] {
        let place = missed.span.map(|span| format!("{}: ", language.grammar().place(span))).unwrap_or_default();
        let line = match &missed.why {
            Some(why) => format!("{place}cannot be met: {} ({why})", missed.what),
            None => format!("{place}missed: {}", missed.what),
        };
        writeln!(out, "{}", printable(&line))?;
    }
    if listed < score.missed.len() {
        writeln!(out, "and {} more, which --all lists", score.missed.len() - listed)?;
    }
    if let Some(bound) = &score.bound {
        writeln!(out, "{bound}")?;
    }
    // Rounded down, so that 100% means all.
    let share = (1000 * score.met).checked_div(score.total).unwrap_or(1000) as f64 / 10.0;
    writeln!(out, "{subject}: {} of {} met ({share}%)", score.met, counted(score.total, "requirement"))?;
    out.flush()
}
