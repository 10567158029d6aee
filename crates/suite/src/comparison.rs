//! Whether two programs behave the same on a case, natively. What varies from run to run in either is left out.

use std::path::Path;

use probity_base::{show, show_path};
use probity_binary::Binary;
use probity_model::{Case, Target};

use crate::diff::clip;
use crate::{
    Behaviour, DefectState, End, Expectation, KnownDefect, Leeway, NativeRun, Outlet, Pattern, Result, Sandbox, Suite,
};

const LONGEST_QUOTE: usize = 60;
/// The other program may be a slower build.
const PATIENCE: u32 = 2;
/// How the detail of the difference starts that is set aside for all others.
const EVERY_INPUT: &str = "on every input tried: ";
/// How many of several cases are asked what differs on every input.
const MOST_SAMPLES: usize = 16;

/// Whether this is the difference that every input shows, such as a version in a banner.
pub fn is_on_every_input(known: &KnownDefect) -> bool {
    known.defect.detail.starts_with(EVERY_INPUT)
}

/// The same target with another program. That need not be a harness because the first is one.
pub fn other_target(target: &Target, program: &Path) -> Target {
    let harness = target.harness && Binary::open(program).is_ok_and(|binary| binary.linkage().has_harness);
    Target { program: program.into(), harness, against: None, ..target.clone() }
}

/// A sandbox for a program, and one for another that should behave the same.
pub struct Pair {
    ours: Sandbox,
    theirs: Sandbox,
    name: String,
    /// What is not counted as a difference.
    pub leeway: Leeway,
    /// Of the cases that the leeway was learnt from, that with the fewest differences, and their number.
    plainest: Option<(usize, Case)>,
}

impl Pair {
    /// Fails if either cannot be run.
    pub fn new(target: &Target, other: &Path) -> Result<Self> {
        let mut folders = other.components().zip(target.program.components());
        let shared = folders.position(|(theirs, ours)| theirs != ours).unwrap_or(0);
        let name = show_path(&other.components().skip(shared).collect::<std::path::PathBuf>());
        let (ours, theirs) = (Sandbox::new(target)?, Sandbox::new(&other_target(target, other))?);
        Ok(Self { ours, theirs, name, leeway: Leeway::default(), plainest: None })
    }

    fn run(&mut self, case: &Case) -> Result<[NativeRun; 2]> {
        Ok([self.ours.run(case)?, self.theirs.run_patiently(case, PATIENCE)?])
    }

    /// Sets aside what differs on a sample of these cases and on all earlier ones. Once that is nothing, it runs none.
    pub fn find_constants(&mut self, cases: &[Case], is_late: &dyn Fn() -> bool) -> Result<()> {
        for case in cases.iter().step_by(cases.len().div_ceil(MOST_SAMPLES).max(1)) {
            let is_first = self.plainest.is_none();
            if !is_first && self.leeway.constants() == 0 || is_late() {
                break;
            }
            let [ours, theirs] = &self.run(case)?;
            let (End::Exit(_), End::Exit(_)) = (ours.end, theirs.end) else { continue };
            let mut seen = Leeway::between([ours, theirs]);
            if self.plainest.as_ref().is_none_or(|(fewest, _)| seen.constants() < *fewest) {
                self.plainest = Some((seen.constants(), case.clone()));
            }
            if is_first && seen.constants() > 0 {
                let again = self.run(case)?;
                seen.forget_varying([[ours, &again[0]], [theirs, &again[1]]]);
            }
            self.leeway.narrow(seen, is_first);
        }
        Ok(())
    }

    /// What has been set aside by [`Self::find_constants`], as a case that shows it and a sentence. `known` is
    /// preferred as that case.
    pub fn constant_difference(&mut self, known: Option<&Case>) -> Result<Option<(Case, String)>> {
        let Some((_, plainest)) = self.plainest.as_ref().filter(|_| self.leeway.constants() > 0) else {
            return Ok(None);
        };
        let case = known.unwrap_or(plainest).clone();
        Ok(self.difference_beyond(&Leeway::default(), &case)?.map(|how| (case, format!("{EVERY_INPUT}{how}"))))
    }

    /// Adds to the leeway the lines that vary from run to run on this case.
    pub fn find_varying(&mut self, case: &Case) -> Result<()> {
        let (first, second) = (self.run(case)?, self.run(case)?);
        first.iter().zip(&second).for_each(|runs| self.leeway.add_varying(runs.into()));
        Ok(())
    }

    /// A sentence on how they differ, if they always do. A case on which the first fails is a defect of another kind.
    pub fn difference(&mut self, case: &Case) -> Result<Option<String>> {
        self.difference_beyond(&self.leeway.clone(), case)
    }

    fn difference_beyond(&mut self, leeway: &Leeway, case: &Case) -> Result<Option<String>> {
        let whole = self.run(case)?;
        let [ours, theirs] = whole.clone().map(|run| leeway.strip_run(run));
        if ours == theirs || !matches!(ours.end, End::Exit(_)) || matches!(theirs.end, End::Over(_)) {
            return Ok(None);
        }
        let ends = format!("the program {}, but {} {}", whole[0].end, self.name, whole[1].end);
        let Behaviour::Test(of_ours) = self.ours.observe(case)?.behaviour() else { return Ok(None) };
        // To see a hang again would take as long again.
        if theirs.end == End::Hang {
            return Ok(Some(ends));
        }
        Ok(match self.theirs.observe_patiently(case, PATIENCE)?.behaviour() {
            Behaviour::Crash(_) | Behaviour::Panic(..) => Some(ends),
            Behaviour::Test(of_theirs) => {
                let expected =
                    [leeway.strip_expectation(of_ours, &whole[0]), leeway.strip_expectation(of_theirs, &whole[1])];
                match !expected[0].matches(&theirs) && !expected[1].matches(&ours) {
                    true if expected[1].allows_end(ours.end) => Some(self.describe(leeway, &expected, &whole)),
                    differs => differs.then_some(ends),
                }
            }
            _ => None,
        })
    }

    /// The leeway has been taken out of `expected`, but not out of the runs.
    fn describe(&self, leeway: &Leeway, expected: &[Expectation; 2], [ours, theirs]: &[NativeRun; 2]) -> String {
        let streams = [
            ("stdout", Outlet::Stdout, expected.each_ref().map(|it| &it.stdout), [&ours.stdout, &theirs.stdout]),
            ("stderr", Outlet::Stderr, expected.each_ref().map(|it| &it.stderr), [&ours.stderr, &theirs.stderr]),
        ];
        for (stream, outlet, patterns, bytes) in streams {
            if let Some((number, [ours, theirs])) = first_change(leeway, outlet, patterns, bytes) {
                return format!("line {number} of {stream} is {ours}, but {theirs} from {}", self.name);
            }
        }
        let [ours, theirs] = [ours, theirs].map(|run| leeway.strip_run(run.clone()));
        let mut names = ours.files.keys().chain(theirs.files.keys());
        let name = names.find(|&name| ours.files.get(name) != theirs.files.get(name)).map(|name| show(name));
        format!("{} leaves the file {} otherwise", self.name, name.unwrap_or_default())
    }
}

/// The number of the first line that differs, and neither varies nor is set aside, and how it reads on each side.
fn first_change(
    leeway: &Leeway,
    outlet: Outlet,
    patterns: [&Pattern; 2],
    bytes: [&Vec<u8>; 2],
) -> Option<(usize, [String; 2])> {
    let stable = [patterns[0].lines()?, patterns[1].lines()?];
    let kept = bytes.map(|bytes| Vec::from_iter(leeway.kept(outlet, bytes)));
    let at = |index: usize| kept.each_ref().map(|lines| lines.get(index).map(|&(_, line)| line));
    let varies = |index: usize| stable.iter().any(|lines| lines.get(index) == Some(&None));
    let differs = |&index: &usize| matches!(at(index), [a, b] if a != b && (!varies(index) || a.and(b).is_none()));
    let index = (0..kept[0].len().max(kept[1].len())).find(differs)?;
    let (both, &(number, _)) = (at(index), kept[0].get(index).or(kept[1].get(index))?);
    let quote = |side: usize| {
        let (other, quoted) = (both[1 - side].unwrap_or_default(), |part: &[u8]| format!("\"{}\"", show(part)));
        both[side].map_or("missing".into(), |line| clip(line, other, LONGEST_QUOTE, quoted))
    };
    Some((number, [0, 1].map(quote)))
}

/// Sets the states of the differences that a replay of some or all of `suite` could not judge. `own` is the suite's own program,
/// which takes the other's place when it is the other that is tested.
pub fn replay_differences(suite: &Suite, own: &Path, defects: &mut [(&KnownDefect, DefectState)]) -> Result<()> {
    let target = &suite.target;
    let mut open = defects.iter_mut().filter(|(_, state)| *state == DefectState::Uncompared).peekable();
    let (Some(other), Some(_)) = (&target.against, open.peek()) else { return Ok(()) };
    let is_tested = other.canonicalize().ok() == target.program.canonicalize().ok();
    let mut pair = Pair::new(target, if is_tested { own } else { other })?;
    // It is learnt afresh, as a version in a banner changes with each build.
    if let Some(constant) = suite.defects.iter().find(|known| is_on_every_input(known)) {
        let cases = [&constant.case].into_iter().chain(suite.tests.iter().map(|test| &test.case));
        pair.find_constants(&Vec::from_iter(cases.cloned()), &|| false)?;
    }
    for (known, state) in open {
        let leeway = if is_on_every_input(known) { Leeway::default() } else { pair.leeway.clone() };
        *state = if pair.difference_beyond(&leeway, &known.case)?.is_some() {
            DefectState::StillDiffers
        } else {
            DefectState::Fixed
        };
    }
    Ok(())
}
