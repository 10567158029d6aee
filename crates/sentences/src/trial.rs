//! Feeds sentences to the user's parser in the sandbox, and shrinks those on which it and the grammar disagree.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use probity_grammar::{Language, Mutant, shrink};
use probity_model::{Case, INPUT_NAME, Target};
use probity_suite::{End, NativeRun, Pool, Sandbox, Stop};

use crate::Error;

/// After this many hangs the other sentences get less time, as each might cost a whole timeout.
const MOST_HANGS: usize = 8;
/// That time is so many times the slowest run that ended, and at least such a share of the timeout.
const HASTY_FACTOR: u32 = 10;
const HASTY_SHARE: u32 = 20;
/// The share if no run has ended.
const BLIND_SHARE: u32 = 4;
/// A run that passes the timeout gets this many times as long before it is called a hang.
const PATIENCE: u32 = 3;
/// How many findings are shrunk. A parser that accepts anything would otherwise cost hours.
const MOST_SHRUNK: usize = 200;
/// The runs that shrinking one finding may take, and how many of them one hang counts as.
const SHRINK_RUNS: usize = 400;
const HANG_COST: usize = 200;

/// An input whose validity is known.
#[derive(Clone, Copy)]
pub enum Sample<'a> {
    /// A sentence of the language.
    Sentence(&'a [u8]),
    /// A mutant, valid or not.
    Mutant(&'a Mutant),
}

/// What the parser did wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// A signal killed it, it panicked, a sanitizer stopped it, or it passed a limit.
    Crash,
    /// It did not end.
    Hang,
    /// It did not end in the shorter time that inputs get after many hangs.
    LikelyHang,
    /// It exited with 0 on an invalid input.
    AcceptedInvalid,
    /// It exited with another status on a valid input.
    RejectedValid,
}

/// A fault, with the smallest input found that shows it.
pub struct Finding {
    /// What went wrong.
    pub fault: Fault,
    /// The input.
    pub input: Vec<u8>,
    /// Whether an attempt was made to shrink it.
    pub shrunk: bool,
    /// How the run on that input ended.
    pub end: End,
    /// The start of that run's standard error.
    pub stderr: Vec<u8>,
    /// The positions of the samples that shrank to this input.
    pub samples: Vec<usize>,
}

impl Sample<'_> {
    fn text(&self) -> &[u8] {
        match self {
            Sample::Sentence(text) => text,
            Sample::Mutant(mutant) => &mutant.text,
        }
    }

    fn fault(&self, run: &NativeRun) -> Option<Fault> {
        let valid = !matches!(self, Sample::Mutant(Mutant { valid: false, .. }));
        match run.end {
            End::Exit(0) => (!valid).then_some(Fault::AcceptedInvalid),
            // Sanitizers exit with 1, just as a rejection may.
            End::Exit(_) if has_sanitizer_report(&run.stderr) => Some(Fault::Crash),
            End::Exit(_) => valid.then_some(Fault::RejectedValid),
            End::Hang => Some(Fault::Hang),
            End::Signal(_) | End::Panic(_) | End::Over(_) => Some(Fault::Crash),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Fault::Crash => "crash",
            Fault::Hang => "hang",
            Fault::LikelyHang => "likely hang",
            Fault::AcceptedInvalid => "invalid input accepted",
            Fault::RejectedValid => "valid input rejected",
        })
    }
}

fn has_sanitizer_report(stderr: &[u8]) -> bool {
    String::from_utf8_lossy(stderr).lines().any(|line| line.starts_with("SUMMARY: ") && line.contains("Sanitizer: "))
}

/// The arguments that name files below the working folder, such as the script in `python3 parser.py`. The program
/// starts in a scratch folder, where it needs copies of them.
pub fn named_files(args: &[OsString]) -> impl Iterator<Item = PathBuf> {
    let is_below = |path: &Path| path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    let is_taken = |path: &Path| path.strip_prefix(".").unwrap_or(path).starts_with(INPUT_NAME);
    args.iter().map(PathBuf::from).filter(move |path| is_below(path) && path.is_file() && !is_taken(path))
}

/// Runs the samples, and gives what the parser did wrong, the worst first. Exit status 0 accepts an input, and any
/// other rejects it. `tick` is called after each sample.
pub fn trial(
    language: &Language,
    target: &Target,
    jobs: usize,
    samples: &[Sample],
    tick: impl Fn() + Sync,
) -> Result<Vec<Finding>, Error> {
    let mut pool = Pool::new(target, jobs)?;
    let (hangs, slowest) = (AtomicUsize::new(0), AtomicU64::new(0));
    let judge = |sandbox: &mut Sandbox, index: usize, patience| {
        let (sample, start) = (samples[index], Instant::now());
        let run = sandbox.run_patiently(&Case::from_input(sample.text()), patience)?;
        if run.end == End::Hang {
            hangs.fetch_add(1, Relaxed);
        } else {
            slowest.fetch_max(start.elapsed().as_micros() as u64, Relaxed);
        }
        tick();
        Ok(sample.fault(&run).map(|fault| Finding { samples: vec![index], ..finding(fault, sample.text(), run) }))
    };
    let runs = pool.map(&Vec::from_iter(0..samples.len()), &Stop::default(), |sandbox, &index| {
        (hangs.load(Relaxed) < MOST_HANGS).then(|| judge(sandbox, index, PATIENCE)).transpose()
    })?;
    let left = Vec::from_iter((0..samples.len()).filter(|&index| !matches!(runs[index], Some(Some(_)))));
    let (mut found, mut likely) = (Vec::from_iter(runs.into_iter().filter_map(|run| run??)), Vec::new());
    if !left.is_empty() {
        let (mut hasty, timeout) = (target.clone(), target.limits.timeout);
        let enough = match slowest.load(Relaxed) {
            0 => timeout / BLIND_SHARE,
            slowest => Duration::from_micros(slowest) * HASTY_FACTOR,
        };
        hasty.limits.timeout = enough.clamp(timeout / HASTY_SHARE, timeout.saturating_mul(PATIENCE));
        let runs = Pool::new(&hasty, jobs)?.map(&left, &Stop::default(), |sandbox, &index| judge(sandbox, index, 1))?;
        for next in runs.into_iter().flatten().flatten() {
            match next.fault {
                Fault::Hang => likely.push(Finding { fault: Fault::LikelyHang, ..next }),
                _ => found.push(next),
            }
        }
    }
    let mut findings = varied_first(found, samples);

    let chosen = findings.len().min(MOST_SHRUNK);
    let shrunk = pool.map(&findings[..chosen], &Stop::default(), |sandbox, found| {
        shrunk(language, sandbox, samples[found.samples[0]], found)
    })?;
    findings.splice(..chosen, shrunk.into_iter().flatten());
    findings.extend(likely);
    findings.sort_by(|a, b| {
        (a.fault, a.input.len(), &a.input, &a.samples).cmp(&(b.fault, b.input.len(), &b.input, &b.samples))
    });
    findings.dedup_by(|next, kept| {
        let same = (next.fault, &next.input) == (kept.fault, &kept.input);
        if same {
            kept.samples.append(&mut next.samples);
            kept.shrunk |= next.shrunk;
        }
        same
    });
    Ok(findings)
}

fn finding(fault: Fault, input: &[u8], mut run: NativeRun) -> Finding {
    const KEPT: usize = 1024;
    run.stderr.truncate(KEPT);
    run.stderr.shrink_to_fit();
    Finding { fault, input: input.to_vec(), shrunk: false, end: run.end, stderr: run.stderr, samples: Vec::new() }
}

/// Puts one finding for each fault and rule first, then a second of each, and so on.
fn varied_first(mut findings: Vec<Finding>, samples: &[Sample]) -> Vec<Finding> {
    findings.sort_by_key(|found| (found.fault, found.input.len()));
    let mut seen: BTreeMap<(Fault, &str), usize> = BTreeMap::new();
    let rank = |found: Finding| {
        let rule = if let Sample::Mutant(mutant) = samples[found.samples[0]] { mutant.rule.as_str() } else { "" };
        (*seen.entry((found.fault, rule)).and_modify(|count| *count += 1).or_default(), found)
    };
    let mut ranked: Vec<_> = findings.into_iter().map(rank).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, found)| found).collect()
}

fn shrunk(
    language: &Language,
    sandbox: &mut Sandbox,
    sample: Sample,
    found: &Finding,
) -> probity_suite::Result<Finding> {
    let (mut left, mut failure) = (SHRINK_RUNS, None);
    let mut kept = BTreeMap::from([(found.input.clone(), found.stderr.clone())]);
    let keep = |input: &[u8]| {
        if left == 0 {
            return false;
        }
        let Ok(run) = sandbox
            .run_patiently(&Case::from_input(input), PATIENCE)
            .map_err(|error| (failure, left) = (Some(error), 0))
        else {
            return false;
        };
        left = left.saturating_sub(if run.end == End::Hang { HANG_COST } else { 1 });
        let same = run.end == found.end && sample.fault(&run) == Some(found.fault);
        if same {
            kept.insert(input.to_vec(), finding(found.fault, &[], run).stderr);
        }
        same
    };
    let input = match sample {
        Sample::Sentence(text) => shrink(language, text, keep),
        Sample::Mutant(mutant) => mutant.shrink(language, keep),
    };
    let stderr = kept.remove(&input).unwrap_or_default();
    failure.map_or(Ok(Finding { input, stderr, shrunk: true, samples: found.samples.clone(), ..*found }), Err)
}
