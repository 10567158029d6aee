//! The `-- PROGRAM` of `cover` and `mutate`: its options, and what is said of its runs.

use std::ffi::OsString;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use indicatif::ProgressBar;
use probity_base::{counted, printable, show, show_path};
use probity_generate::Request;
use probity_grammar::Language;
use probity_model::Target;
use probity_sentences::{Fault, Finding, Folder, Sample, named_files, trial};

use crate::commands::values::{parse_memory, parse_time};

const HEADING: &str = "Running a parser";
const MOST_OF_A_KIND: usize = 10;
const LONGEST_SHOWN: usize = 200;
const FAULTS: [Fault; 5] = [Fault::Crash, Fault::Hang, Fault::LikelyHang, Fault::AcceptedInvalid, Fault::RejectedValid];

#[derive(clap::Args)]
pub struct Program {
    /// A parser to run in the sandbox. Exit status 0 accepts. @@ stands for the input file; without it the input is standard input
    #[arg(value_name = "PROGRAM", last = true)]
    command: Vec<OsString>,
    /// Write the shrunk inputs here [default for mutate: DIR/findings]
    #[arg(long, value_name = "DIR", requires = "command", help_heading = HEADING)]
    findings: Option<PathBuf>,
    /// A run that takes three times this is a hang [default: 1s]
    #[arg(long, value_name = "T", value_parser = parse_time, requires = "command", help_heading = HEADING)]
    timeout: Option<Duration>,
    /// Memory that a run may use, such as 1G [default: 256M]
    #[arg(long, value_name = "BYTES", value_parser = parse_memory, requires = "command", help_heading = HEADING)]
    memory: Option<u64>,
    /// Add to the environment, which holds only LC_ALL=C and TZ=UTC
    #[arg(long, value_name = "NAME=VALUE", requires = "command", help_heading = HEADING)]
    env: Vec<OsString>,
    /// Copy a file or folder into the scratch folder in which the program starts
    #[arg(long, value_name = "PATH", requires = "command", help_heading = HEADING)]
    file: Vec<PathBuf>,
    /// Runs at a time [default: all cores]
    #[arg(short, long, value_name = "N", requires = "command", help_heading = HEADING)]
    jobs: Option<NonZeroUsize>,
}

pub struct Runner {
    target: Target,
    jobs: usize,
    findings: Option<(Folder, PathBuf)>,
}

impl Program {
    /// `None` if no program was given. Wrong options fail here, before any work is done.
    pub fn runner(&self, findings: Option<PathBuf>) -> anyhow::Result<Option<Runner>> {
        let Some((program, args)) = self.command.split_first() else { return Ok(None) };
        let request = Request {
            program: program.clone(),
            args: args.to_vec(),
            timeout: self.timeout,
            memory: self.memory,
            env: self.env.clone(),
            files: self.file.iter().cloned().chain(named_files(args)).collect(),
            jobs: self.jobs,
            ..Request::default()
        };
        let findings =
            self.findings.clone().or(findings).map(|path| Folder::open(&path, "finding").map(|folder| (folder, path)));
        Ok(Some(Runner { target: request.native_target()?, jobs: request.jobs(), findings: findings.transpose()? }))
    }
}

impl Runner {
    /// Returns whether the program and the grammar agree on all samples, which are stored at `paths`.
    pub fn run(self, language: &Language, samples: &[Sample], paths: &[PathBuf]) -> anyhow::Result<bool> {
        let bar = ProgressBar::new(samples.len() as u64);
        let all = trial(language, &self.target, self.jobs, samples, || bar.inc(1));
        bar.finish_and_clear();
        let all = all?;
        let mut out = io::stdout().lock();
        let mut totals = vec![format!("ran {}", counted(samples.len(), "input"))];
        for fault in FAULTS {
            let mut findings: Vec<_> = all.iter().filter(|found| found.fault == fault).collect();
            findings.sort_by_key(|found| !found.shrunk);
            for found in findings.iter().take(MOST_OF_A_KIND) {
                describe(&mut out, found, samples, paths)?;
            }
            if findings.len() > MOST_OF_A_KIND {
                writeln!(out, "and {} more of this kind", findings.len() - MOST_OF_A_KIND)?;
            }
            let count: usize = findings.iter().map(|found| found.samples.len()).sum();
            totals.extend((count > 0).then(|| format!("{fault}: {count}")));
        }
        totals.extend(all.is_empty().then(|| "the program agrees with the grammar on all".to_owned()));
        writeln!(out, "{}", totals.join("; "))?;
        if let Some((mut folder, path)) = self.findings {
            folder.clear()?;
            for found in &all {
                folder.add(&found.fault.to_string().replace(' ', "-"), &found.input)?;
            }
            let shrunk = all.iter().filter(|found| found.shrunk).count();
            if !all.is_empty() {
                writeln!(out, "{} in {}, {shrunk} of them shrunk", counted(all.len(), "finding"), show_path(&path))?;
            }
        }
        Ok(all.is_empty())
    }
}

fn describe(out: &mut impl Write, found: &Finding, samples: &[Sample], paths: &[PathBuf]) -> io::Result<()> {
    let cut = |bytes: &[u8]| {
        show(&bytes[..bytes.len().min(LONGEST_SHOWN)]) + if bytes.len() > LONGEST_SHOWN { "..." } else { "" }
    };
    writeln!(out, "{}: `{}`", found.fault, cut(&found.input))?;
    let said = found.stderr.split(|&byte| byte == b'\n').find(|line| line.iter().any(u8::is_ascii_alphabetic));
    writeln!(out, "  the program {}{}", found.end, said.map(|line| format!(": {}", cut(line))).unwrap_or_default())?;
    write!(out, "  from {}", show_path(&paths[found.samples[0]]))?;
    if let Sample::Mutant(mutant) = samples[found.samples[0]] {
        write!(out, " ({})", printable(&format!("in {}, {}", mutant.rule, mutant.change)))?;
    }
    match found.samples.len() - 1 {
        0 => writeln!(out),
        others => writeln!(out, " and {others} more"),
    }
}
