//! Whether two programs behave the same on a case, natively. What varies from run to run in either is left out.

use std::path::Path;

use probity_binary::Binary;
use probity_model::{Case, Target};

use crate::expectation::lines;
use crate::text::{show, show_path};
use crate::{Behaviour, DefectState, End, Expectation, KnownDefect, NativeRun, Pattern, Result, Sandbox};

const LONGEST_QUOTE: usize = 60;
/// The other program may be a slower build.
const PATIENCE: u32 = 2;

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
}

impl Pair {
    /// Fails if either cannot be run.
    pub fn new(target: &Target, other: &Path) -> Result<Self> {
        let mut folders = other.components().zip(target.program.components());
        let shared = folders.position(|(theirs, ours)| theirs != ours).unwrap_or(0);
        let name = show_path(&other.components().skip(shared).collect::<std::path::PathBuf>());
        Ok(Self { ours: Sandbox::new(target)?, theirs: Sandbox::new(&other_target(target, other))?, name })
    }

    /// A sentence on how they differ, if they always do. A case on which the first fails is a defect of another kind.
    pub fn difference(&mut self, case: &Case) -> Result<Option<String>> {
        let (ours, theirs) = (self.ours.run(case)?, self.theirs.run_patiently(case, PATIENCE)?);
        if ours == theirs || !matches!(ours.end, End::Exit(_)) || matches!(theirs.end, End::Over(_)) {
            return Ok(None);
        }
        let ends = format!("the program {}, but {} {}", ours.end, self.name, theirs.end);
        let Behaviour::Test(of_ours) = self.ours.observe(case)?.behaviour() else { return Ok(None) };
        // To see a hang again would take as long again.
        if theirs.end == End::Hang {
            return Ok(Some(ends));
        }
        Ok(match self.theirs.observe_patiently(case, PATIENCE)?.behaviour() {
            Behaviour::Crash(_) => Some(ends),
            Behaviour::Test(of_theirs) if !of_ours.matches(&theirs) && !of_theirs.matches(&ours) => {
                Some(if of_theirs.allows_end(ours.end) { self.describe(&of_theirs, &ours, &theirs) } else { ends })
            }
            _ => None,
        })
    }

    fn describe(&self, expected: &Expectation, ours: &NativeRun, theirs: &NativeRun) -> String {
        let streams = [
            ("stdout", &expected.stdout, &ours.stdout, &theirs.stdout),
            ("stderr", &expected.stderr, &ours.stderr, &theirs.stderr),
        ];
        for (stream, pattern, ours, theirs) in streams {
            if let Some((number, [ours, theirs])) = first_change(pattern, ours, theirs) {
                return format!("line {number} of {stream} is {ours}, but {theirs} from {}", self.name);
            }
        }
        let mut names = ours.files.keys().chain(theirs.files.keys());
        let name = names.find(|&name| ours.files.get(name) != theirs.files.get(name)).map(|name| show(name));
        format!("{} leaves the file {} otherwise", self.name, name.unwrap_or_default())
    }
}

/// The number of the first line that differs and does not vary, and how it reads on each side.
fn first_change(pattern: &Pattern, ours: &[u8], theirs: &[u8]) -> Option<(usize, [String; 2])> {
    let stable = pattern.lines().filter(|_| !pattern.matches(ours))?;
    let [ours, theirs] = [ours, theirs].map(|bytes| Vec::from_iter(lines(bytes)));
    let differs = |&index: &usize| ours.get(index) != theirs.get(index) && stable.get(index) != Some(&None);
    let index = (0..ours.len().max(theirs.len())).find(differs).unwrap_or(ours.len().min(theirs.len()));
    let both = [ours.get(index), theirs.get(index)];
    let alike = both[0].zip(both[1]).map_or(0, |(a, b)| a.iter().zip(*b).take_while(|(a, b)| a == b).count());
    Some((index + 1, both.map(|line| line.map_or("missing".into(), |line| quote(line, alike)))))
}

/// The part of a line around `focus`.
fn quote(line: &[u8], focus: usize) -> String {
    let start = if line.len() > LONGEST_QUOTE { focus.saturating_sub(LONGEST_QUOTE / 2) } else { 0 };
    let end = line.len().min(start + LONGEST_QUOTE);
    let dots = |is_cut| if is_cut { "..." } else { "" };
    format!("{}\"{}\"{}", dots(start > 0), show(&line[start..end]), dots(end < line.len()))
}

/// Sets the states of the differences that a replay of `target` could not judge. `own` is the suite's own program,
/// which takes the other's place when it is the other that is tested.
pub fn replay_differences(target: &Target, own: &Path, defects: &mut [(&KnownDefect, DefectState)]) -> Result<()> {
    let mut open = defects.iter_mut().filter(|(_, state)| *state == DefectState::Uncompared).peekable();
    let (Some(other), Some(_)) = (&target.against, open.peek()) else { return Ok(()) };
    let is_tested = other.canonicalize().ok() == target.program.canonicalize().ok();
    let mut pair = Pair::new(target, if is_tested { own } else { other })?;
    for (known, state) in open {
        *state = if pair.difference(&known.case)?.is_some() { DefectState::StillDiffers } else { DefectState::Fixed };
    }
    Ok(())
}
