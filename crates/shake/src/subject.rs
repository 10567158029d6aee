//! The program under study, and what one run of it shows.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use probity_binary::{Backtrace, Symbolizer};
use probity_coverage::{Defect, Place};
use probity_engine::tool::{Block, Guest, Tool};
use probity_engine::{Scope, StartError, Supplies, Trial};
use probity_model::{DefectKind, ModuleAddress, Outcome, Target};
use rustc_hash::FxHashMap;

use crate::Recipe;
use crate::fresh::{Allocators, Fresh};
use crate::parting::Route;

/// What a user would see of a run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Behaviour {
    /// How it ended. A crash has no address here.
    pub end: Outcome,
    /// Standard output and standard error.
    pub streams: [Vec<u8>; 2],
    /// The files that it left, which were only in memory.
    pub files: BTreeMap<PathBuf, Vec<u8>>,
}

/// A behaviour, and the way to it.
#[derive(Clone, Debug)]
pub struct Witness {
    /// It gives this behaviour each time.
    pub recipe: Recipe,
    /// What the run did.
    pub behaviour: Behaviour,
    /// Where it crashed, if it did.
    pub place: Option<Place>,
    pub(crate) cost: u64,
    pub(crate) switches: u64,
    pub(crate) had_threads: bool,
}

/// A program with its input.
pub struct Subject<'a> {
    target: &'a Target,
    folder: Option<&'a Path>,
    input: &'a dyn Fn() -> &'a [u8],
    /// Each file's code under test.
    scopes: Arc<Mutex<FxHashMap<PathBuf, Vec<Range<ModuleAddress>>>>>,
    symbolizer: Symbolizer,
    pub(crate) allocators: Allocators,
    pub(crate) notes: Vec<String>,
    pub(crate) runs: u64,
}

struct Watcher<'a> {
    fresh: Fresh<'a>,
    route: Option<&'a mut Route>,
}

impl Tool for Watcher<'_> {
    fn instrument(&mut self, block: &mut Block) {
        self.fresh.instrument(block);
        self.route.iter_mut().for_each(|route| route.instrument(block));
    }

    fn called(&mut self, tag: u64, guest: &mut dyn Guest) {
        self.fresh.called(tag, guest);
    }

    fn recorded(&mut self, _: u64, records: &[u64]) {
        self.route.iter_mut().for_each(|route| route.follow(records));
    }
}

impl<'a> Subject<'a> {
    /// It runs in `folder`, or else in the scratch folder. `input` is asked only if the program looks at it.
    pub fn new(target: &'a Target, folder: Option<&'a Path>, input: &'a dyn Fn() -> &'a [u8]) -> Self {
        let (scopes, symbolizer, allocators, notes) = Default::default();
        Self { target, folder, input, scopes, symbolizer, allocators, notes, runs: 0 }
    }

    /// What the seal refused or did not model in any run, one sentence each.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// A run that costs more was stopped by the timeout.
    pub(crate) fn fuel(&self) -> u64 {
        self.target.limits.fuel()
    }

    fn scope(&self) -> Scope {
        let (known, mut ask, mut is_first) = (self.scopes.clone(), probity_binary::scope(Vec::new()), true);
        Box::new(move |path| {
            let is_own = std::mem::take(&mut is_first) || !probity_binary::is_runtime_library(path);
            let mut known = known.lock().unwrap_or_else(PoisonError::into_inner);
            known.entry(path.into()).or_insert_with(|| if is_own { ask(path) } else { Vec::new() }).clone()
        })
    }

    /// Loads the program for a recipe, and lets `drive` run it.
    pub(crate) fn try_out<T>(
        &mut self,
        recipe: Recipe,
        route: Option<&mut Route>,
        drive: impl FnOnce(&mut Trial, &mut Supplies) -> T,
    ) -> Result<(Trial, T), StartError> {
        let mut trial = Trial::new(self.target, self.scope(), self.folder, recipe.variation)?;
        let is_watched = recipe.stack != 0 || recipe.heap != 0 || route.is_some();
        let mut watcher = Watcher { fresh: Fresh::new(&mut self.allocators, recipe.stack, recipe.heap), route };
        let tool = is_watched.then_some(&mut watcher as &mut dyn Tool);
        let result = drive(&mut trial, &mut Supplies { input: self.input, tool });
        self.runs += 1;
        self.notes.extend(Vec::from_iter(trial.notes().into_iter().filter(|note| !self.notes.contains(note))));
        Ok((trial, result))
    }

    /// Runs the program once.
    pub fn run(&mut self, recipe: Recipe) -> Result<Witness, StartError> {
        let (trial, mut end) = self.try_out(recipe, None, |trial, supplies| trial.finish(supplies))?;
        let mut streams = trial.streams().clone();
        let mut files = trial.files().map(|(path, contents)| (path.into(), contents.into())).collect();
        let mut place = None;
        match &mut end {
            Outcome::Crash(crash) => (crash.at, place) = (Default::default(), Some(self.place_of(trial.guest()))),
            // How far it got before a limit stopped it is an accident.
            Outcome::Hang | Outcome::Passed(_) => (streams, files) = Default::default(),
            Outcome::Exit(_) | Outcome::Signalled(_) => {}
        }
        let (behaviour, cost) = (Behaviour { end, streams, files }, trial.cost());
        Ok(Witness { recipe, behaviour, place, cost, switches: trial.switches(), had_threads: trial.had_threads() })
    }

    /// The innermost place on the thread's stack that is in the program's own code.
    pub(crate) fn place_of(&mut self, guest: &dyn Guest) -> Place {
        let stack = self.symbolizer.unwind(guest.cpu(), guest.modules(), |at, into| guest.read(at, into).is_ok());
        self.blame(&stack, guest)
    }

    pub(crate) fn blame(&mut self, stack: &Backtrace, guest: &dyn Guest) -> Place {
        Defect::new(DefectKind::Heisenbug, self.symbolizer.frames(stack, guest.modules()), "").place
    }
}
