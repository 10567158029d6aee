//! `probity merge`: joins suites of one program, and finishes the result as `gen` finishes a suite that it continues.

use std::collections::{BTreeMap, BTreeSet};
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};

use probity_coverage::Coverage;
use probity_model::Target;
use probity_suite::{Suite, SuiteFolder};

use crate::error::{Error, Result};
use crate::names::Names;
use crate::steps::{Joined, lock_existing};
use crate::{Generated, Request, Status};

/// The options of `probity merge`.
#[derive(Clone, Debug, Default)]
pub struct Merge {
    /// The suites' folders.
    pub suites: Vec<PathBuf>,
    /// The folder of the result. A suite that is there already is joined too.
    pub out: PathBuf,
    /// The build to judge by, in place of the one that the suites name. They may then be of different builds.
    pub program: Option<PathBuf>,
    /// Native runs at once; all cores by default.
    pub jobs: Option<NonZeroUsize>,
}

struct Part<'a> {
    folder: &'a Path,
    suite: Suite,
    /// The build of each module under test, by its file name.
    builds: BTreeMap<String, String>,
}

/// Writes the joined suite. No expected result changes. It treats `progress` and signals as [`crate::generate`] does.
pub fn merge(merge: &Merge, progress: &mut dyn FnMut(&Status)) -> Result<Generated> {
    let mut seen = BTreeSet::new();
    let out = lock_existing(&merge.out)?;
    let others = merge.suites.iter().map(|folder| (folder, None));
    let folders = out.iter().map(|locked| (&merge.out, Some(locked))).chain(others);
    let folders = folders.filter(|(folder, _)| seen.insert(folder.canonicalize().unwrap_or_else(|_| folder.into())));
    let read = |(folder, locked)| match locked {
        Some(locked) => Part::read(PathBuf::as_path(folder), locked),
        None => Part::read(PathBuf::as_path(folder), &SuiteFolder::open(PathBuf::as_path(folder))?),
    };
    let parts = folders.map(read).collect::<Result<Vec<_>>>()?;
    let [first, others @ ..] = &parts[..] else { return Err(Error::bad_option("merge", "", "expected a suite")) };
    for other in others {
        let builds = || first.other_build(other).filter(|_| merge.program.is_none());
        if let Some(difference) = other_setting(&first.suite.target, &other.suite.target).or_else(builds) {
            return Err(Error::Unlike(first.folder.into(), other.folder.into(), difference));
        }
    }

    let targets = || parts.iter().map(|part| &part.suite.target);
    let others = || targets().filter_map(|target| target.against.as_ref());
    let mut target = Target { against: present(others()).or(others().next().cloned()), ..first.suite.target.clone() };
    let program = merge.program.clone().or_else(|| present(targets().map(|target| &target.program)));
    probity_suite::use_program(&mut target, program.as_deref())?;
    crate::harness::check(&target)?;

    let request = Request {
        out: merge.out.clone(),
        jobs: merge.jobs,
        modules: target.modules.clone(),
        // With a counted budget no clock cuts the work short.
        max_runs: Some(NonZeroU64::MIN),
        ..Request::default()
    };
    crate::steps::generate(&request, Some(Joined { suite: join(target, parts), folder: out }), progress)
}

fn present<'a>(mut paths: impl Iterator<Item = &'a PathBuf>) -> Option<PathBuf> {
    paths.find(|path| path.is_absolute() && path.is_file()).cloned()
}

impl<'a> Part<'a> {
    fn read(folder: &'a Path, locked: &SuiteFolder) -> Result<Self> {
        let suite = locked.read()?;
        let coverage = Coverage::load(folder).map_err(|cause| Error::bad_option("merge", folder, cause))?;
        Ok(Self { folder, suite, builds: coverage.modules.into_iter().map(|(name, it)| (name, it.build)).collect() })
    }

    fn other_build(&self, other: &Self) -> Option<String> {
        let shared =
            Vec::from_iter(self.builds.iter().filter_map(|(name, build)| Some((name, build, other.builds.get(name)?))));
        if shared.is_empty() && self.builds != other.builds {
            return Some(format!("they cover other modules, {:?} and {:?}", self.builds.keys(), other.builds.keys()));
        }
        let (name, ..) = shared.into_iter().find(|(_, ours, theirs)| ours != theirs)?;
        Some(format!("they are of different builds of {name:?}; if it is one program, choose a build with --program"))
    }
}

/// The first setting in which two targets differ, in words.
fn other_setting(a: &Target, b: &Target) -> Option<String> {
    fn compare<T: PartialEq + std::fmt::Debug>(what: &str, a: T, b: T) -> Option<String> {
        (a != b).then(|| format!("they differ in {what}: {a:?} and {b:?}"))
    }
    let mut fixtures = a.fixtures.iter().chain(&b.fixtures);
    let fixture = fixtures.find(|fixture| !a.fixtures.contains(fixture) || !b.fixtures.contains(fixture));
    let against = a.against.as_ref().zip(b.against.as_ref());
    [
        compare("the program", &a.argv0, &b.argv0),
        compare("the fixed arguments", &a.args, &b.args),
        compare("--env", &a.env, &b.env),
        fixture.map(|fixture| format!("they differ in --file: {:?}", fixture.name)),
        compare("--args", a.generated_args, b.generated_args),
        compare("--timeout", a.limits.timeout, b.limits.timeout),
        compare("--memory", a.limits.memory, b.limits.memory),
        compare("the limit on output", a.limits.output, b.limits.output),
        compare("--module", &a.modules, &b.modules),
        compare("--mask", &a.masks, &b.masks),
        compare("--harness", a.harness, b.harness),
        against.and_then(|(a, b)| compare("--against", a.file_name()?, b.file_name()?)),
    ]
    .into_iter()
    .flatten()
    .next()
}

/// Of tests with one case, and of defects at one place, the first stays. An accepted defect goes before others.
fn join(target: Target, parts: Vec<Part>) -> Suite {
    let mut joined = Suite { target, ..Suite::default() };
    for Part { suite, .. } in parts {
        joined.tests.extend(suite.tests);
        joined.defects.extend(suite.defects);
        joined.summary.runs = joined.summary.runs.saturating_add(suite.summary.runs);
        joined.summary.paths = joined.summary.paths.saturating_add(suite.summary.paths);
    }
    let (mut cases, mut places) = (BTreeSet::new(), BTreeSet::new());
    joined.tests.retain(|test| cases.insert((test.case.clone(), test.fault.map(|fault| fault.to_string()))));
    joined.defects.sort_by_key(|known| known.defect.accepted.is_none());
    joined.defects.retain(|known| places.insert((known.defect.identity(), known.defect.fault.is_some())));
    make_unique(joined.tests.iter_mut().map(|test| &mut test.name).collect());
    make_unique(joined.defects.iter_mut().map(|known| &mut known.name).collect());
    joined
}

/// A name that has come before gets another number.
fn make_unique(names: Vec<&mut String>) {
    let (mut free, mut seen) = (Names::avoiding(names.iter().map(|name| name.as_str())), BTreeSet::new());
    for name in names.into_iter().filter(|name| !seen.insert(name.to_lowercase())) {
        let stem = name.rsplit_once('-').filter(|(_, number)| number.parse::<u32>().is_ok());
        *name = free.next(stem.map_or(name, |(stem, _)| stem));
    }
}
