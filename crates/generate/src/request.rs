//! What the user asked for, checked and turned into a target and starting cases.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::num::{NonZeroU64, NonZeroUsize};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use probity_model::{Case, Fixture, INPUT_NAME, Limits, Target, split_variable};
use probity_search::{Settings, Strategy, Technique};

use crate::error::{Error, Result};
use crate::files::{LARGEST_INPUT, LARGEST_TOTAL, is_input, read_files};
use crate::protocol::Setup;

const DEFAULT_TIME: Duration = Duration::from_secs(60);
const FIXED_ENVIRONMENT: [&str; 2] = ["LC_ALL=C", "TZ=UTC"];

/// The options of `probity gen`. Where the suite exists already, those of its target that are left out stay as they
/// were, but for `modules`.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// A path, or a name to look for on PATH.
    pub program: OsString,
    /// The fixed arguments, in which `@@` stands for the input file.
    pub args: Vec<OsString>,
    /// The suite's folder.
    pub out: PathBuf,
    /// The most arguments to generate.
    pub generated_args: usize,
    /// For the whole command. With no budget at all, it is a minute.
    pub time: Option<Duration>,
    /// The most runs that the search may make.
    pub max_runs: Option<NonZeroU64>,
    /// The most symbolic runs that it may make.
    pub max_paths: Option<NonZeroU64>,
    /// Workers; all cores by default.
    pub jobs: Option<NonZeroUsize>,
    /// Seeds every random choice.
    pub seed: u64,
    /// The limit on one run's time.
    pub timeout: Option<Duration>,
    /// The limit on one run's memory, in bytes.
    pub memory: Option<u64>,
    /// Additions to the environment, each as `NAME=VALUE`.
    pub env: Vec<OsString>,
    /// Files and folders to copy into the scratch folder.
    pub files: Vec<PathBuf>,
    /// Additions to the masks.
    pub masks: Vec<String>,
    /// Folders of inputs to start from.
    pub inputs: Vec<PathBuf>,
    /// Dictionaries of words that inputs may hold.
    pub dictionaries: Vec<PathBuf>,
    /// Whether to run the program's `LLVMFuzzerTestOneInput` even though it has a `main` of its own.
    pub harness: bool,
    /// Another program that should behave the same: a path, or a name to look for on PATH.
    pub against: Option<OsString>,
    /// The part of the search to do.
    pub shard: Option<crate::Shard>,
    /// Grammars for the input and the command line.
    pub grammars: crate::GrammarFiles,
    /// How cases are chosen.
    pub strategy: Strategy,
    /// Names of the modules under test; by default all but the language runtimes.
    pub modules: Vec<String>,
    /// Whether to look for tests in which a call fails.
    pub faults: bool,
    /// Techniques to switch off.
    pub without: Vec<Technique>,
}

impl Request {
    /// The time for the whole command, if it is limited.
    pub fn time_budget(&self) -> Option<Duration> {
        self.time.or((self.max_runs.is_none() && self.max_paths.is_none()).then_some(DEFAULT_TIME))
    }

    /// How many workers there are.
    pub fn jobs(&self) -> usize {
        self.jobs.or_else(|| std::thread::available_parallelism().ok()).map_or(1, usize::from)
    }

    /// How many workers search. Solving alone makes no random choices, so a second worker would repeat the first.
    pub(crate) fn searchers(&self) -> usize {
        let most = if self.only_solves() { 1 } else { self.jobs() };
        [self.max_runs, self.max_paths].into_iter().flatten().fold(most as u64, |a, b| a.min(b.get())) as usize
    }

    fn only_solves(&self) -> bool {
        matches!(self.strategy, Strategy::Pshc | Strategy::Dfs)
    }

    /// What each worker is told first.
    pub(crate) fn setup(&self, target: &Target) -> Result<Setup> {
        Ok(Setup {
            target: target.clone(),
            modules: self.modules.clone(),
            words: crate::dictionary::load(&self.dictionaries)?,
            ..Setup::default()
        })
    }

    /// The settings of one worker's search.
    pub(crate) fn settings(&self, target: &Target, seed: u64) -> Settings {
        let (fuel, generated_args) = (target.limits.fuel(), target.generated_args);
        Settings {
            strategy: self.strategy,
            seed,
            fuel,
            generated_args,
            shard: self.shard,
            without: self.without.clone(),
        }
    }

    /// The target, given that of the suite that is continued.
    pub(crate) fn target(&self, earlier: Option<&Target>) -> Result<Target> {
        if self.strategy == Strategy::Random && self.time_budget().is_none() && self.max_runs.is_none() {
            return Err(Error::NoBudget);
        }
        let program = find_program(&self.program)?;
        let mut target = self.target_of(program, earlier)?;
        target.harness |= crate::harness::check(&target)?.is_only_harness();
        Ok(target)
    }

    /// The target for native runs alone, which may be a script too.
    pub fn native_target(&self) -> Result<Target> {
        self.target_of(find_program(&self.program)?, None)
    }

    fn target_of(&self, program: PathBuf, earlier: Option<&Target>) -> Result<Target> {
        let argv0 = Path::new(&self.program).file_name().unwrap_or(&self.program).to_owned();
        if let Some(earlier) = earlier.filter(|earlier| earlier.argv0 != argv0 || earlier.args != self.args) {
            let words = std::iter::once(&earlier.argv0).chain(&earlier.args).map(|word| word.to_string_lossy());
            return Err(Error::OtherCommand { folder: self.out.clone(), command: Vec::from_iter(words).join(" ") });
        }
        let fresh = Target { env: FIXED_ENVIRONMENT.map(OsString::from).into(), ..Target::default() };
        let earlier = earlier.unwrap_or(&fresh);
        let last_name = |module: &String| module.rsplit('/').next().unwrap_or(module).to_owned();
        let mut target = Target {
            program,
            argv0,
            args: self.args.clone(),
            env: self.environment(&earlier.env)?,
            fixtures: self.fixtures(&earlier.fixtures)?,
            generated_args: self.generated_args.max(earlier.generated_args).max(self.grammars.generated_args()),
            limits: Limits {
                timeout: self.timeout.unwrap_or(earlier.limits.timeout),
                memory: self.memory.unwrap_or(earlier.limits.memory),
                ..earlier.limits
            },
            harness: self.harness || earlier.harness,
            against: self.against.as_deref().map(find_program).transpose()?.or_else(|| earlier.against.clone()),
            masks: earlier.masks.clone(),
            // A path would not hold on another machine.
            modules: self.modules.iter().map(last_name).collect(),
        };
        target.add_masks(&self.masks);
        Ok(target)
    }

    fn environment(&self, earlier: &[OsString]) -> Result<Vec<OsString>> {
        let mut variables = BTreeMap::new();
        for entry in earlier.iter().chain(&self.env) {
            let malformed = || Error::bad_option("--env", entry, "expected NAME=VALUE");
            variables.insert(split_variable(entry.as_bytes()).ok_or_else(malformed)?.0, entry.clone());
        }
        Ok(variables.into_values().collect())
    }

    /// A path below the working folder keeps its place, so that the same argument finds it. Any other keeps its last name.
    fn fixtures(&self, earlier: &[Fixture]) -> Result<Vec<Fixture>> {
        let mut given: BTreeMap<PathBuf, Vec<u8>> = BTreeMap::new();
        let mut room = LARGEST_TOTAL;
        let suite = self.out.canonicalize().ok();
        let is_fixture =
            |path: &Path| !path.ends_with(".git") && (suite.is_none() || path.canonicalize().ok() != suite);
        for root in &self.files {
            let bad = |cause: String| Error::bad_option("--file", root, cause);
            let is_below = root.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
            let base = if is_below { root } else { Path::new(root.file_name().unwrap_or_default()) };
            for (path, contents) in read_files(root, LARGEST_TOTAL, &mut room, is_fixture).map_err(bad)? {
                let parts = base.components().chain(path.components());
                let name: PathBuf = parts.filter(|part| *part != Component::CurDir).collect();
                if name.starts_with(INPUT_NAME) {
                    return Err(bad(format!("the name {INPUT_NAME:?} is taken by the generated input")));
                }
                if given.get(&name).is_some_and(|other| *other != contents) {
                    return Err(bad(format!("another --file is also called {name:?}")));
                }
                given.insert(name, contents);
            }
        }
        for fixture in earlier {
            given.entry(fixture.name.clone()).or_insert_with(|| fixture.contents.clone());
        }
        Ok(given.into_iter().map(|(name, contents)| Fixture { name, contents }).collect())
    }

    /// The files of `--inputs`, in the order of their names.
    pub(crate) fn starting_cases(&self) -> Result<Vec<Case>> {
        let (mut cases, mut room) = (Vec::new(), LARGEST_TOTAL);
        for root in &self.inputs {
            let files = read_files(root, LARGEST_INPUT, &mut room, is_input);
            let files = files.map_err(|cause| Error::bad_option("--inputs", root, cause))?;
            cases.extend(files.into_iter().map(|(_, contents)| Case::from_input(contents)));
        }
        Ok(cases)
    }
}

fn find_program(name: &OsStr) -> Result<PathBuf> {
    let here = std::env::current_dir().map_err(|cause| Error::Load(name.into(), cause.to_string()))?;
    let path = probity_suite::find_program(Path::new(name), &here);
    if path.is_relative() {
        return Err(Error::NotOnPath(name.into()));
    }
    Ok(path)
}
