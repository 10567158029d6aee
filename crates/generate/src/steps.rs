//! One `gen` or `merge` from start to end.

use std::path::Path;
use std::time::Instant;

use probity_binary::{Binary, Pointer, Symbolizer};
use probity_coverage::Coverage;
use probity_model::LoadedModule;
use probity_report::{Reach, Timeline};
use probity_suite::{Pool, Suite, SuiteFolder, Summary};

use crate::board::Counts;
use crate::clock::Clock;
use crate::comparing::Comparison;
use crate::corpus::Corpus;
use crate::crew::Crew;
use crate::defects::Defects;
use crate::error::{Error, Result};
use crate::estimate::Estimate;
use crate::protocol::Started;
use crate::session::Session;
use crate::suspects::Suspects;
use crate::{Ending, Generated, Phase, Request, Status, campaign, choice};

/// Suites that take the place of the one in the folder, and of the search.
pub struct Joined {
    pub suite: Suite,
    /// From [`lock_existing`], before the suite in it was read.
    pub folder: Option<SuiteFolder>,
}

/// The folder, if it holds a suite. A new one is made only once the program has proved usable.
pub fn lock_existing(path: &Path) -> Result<Option<SuiteFolder>> {
    let folder = SuiteFolder::is_suite(path).then(|| SuiteFolder::create(path)).transpose()?;
    let files = [
        (probity_coverage::FILE_NAME, Coverage::default().to_string()),
        (Reach::FILE_NAME, Reach::default().to_string()),
        (Timeline::FILE_NAME, Timeline::default().to_string()),
    ];
    if let Some(folder) = &folder {
        files.iter().try_for_each(|(name, ours)| folder.check_version(name, ours))?;
    }
    Ok(folder)
}

/// Locks a folder that held no suite at the start. One that is there now would be lost.
fn lock_new(path: &Path) -> Result<SuiteFolder> {
    let folder = SuiteFolder::create(path)?;
    if SuiteFolder::is_suite(path) {
        return Err(Error::bad_option("-o", path, "another command has just written a suite there; run this again"));
    }
    Ok(folder)
}

/// Writes or continues a suite.
pub fn generate(request: &Request, joined: Option<Joined>, progress: &mut dyn FnMut(&Status)) -> Result<Generated> {
    let clock = Clock::start(request.time_budget()).map_err(Error::Signals)?;
    let (existing, joined) = match joined {
        Some(Joined { suite, folder }) => (folder, Some(suite)),
        None => (lock_existing(&request.out)?, None),
    };
    let earlier = existing.as_ref().map(SuiteFolder::read).transpose()?;
    let target = match &joined {
        Some(joined) => joined.target.clone(),
        None => request.target(earlier.as_ref().map(|suite| &suite.target))?,
    };
    let starting_cases = request.starting_cases()?;
    let mut notes = Vec::new();
    let grammars = request.grammars.load(&mut notes)?;
    let (is_merging, mut earlier) = (joined.is_some(), joined.or(earlier).unwrap_or_default());
    let timeline = Timeline::load(&request.out).unwrap_or_else(|error| {
        notes.push(format!("the plot of coverage over time starts afresh: {error}"));
        Timeline::default()
    });

    let mut crew = Crew::new(request.setup(&target)?, request.searchers());
    let began = Instant::now();
    let started = crew.start(&clock)?;
    let (jobs, timeout, startup) = (request.jobs(), target.limits.timeout, began.elapsed());
    if !may_load_more(&started.modules) {
        check_module_names(request, &started.modules)?;
    }
    let pool = Pool::new(&target, jobs)?;
    if earlier.add_masks(&request.masks)? {
        earlier.target = target.clone();
        earlier.close_masked_gaps(jobs)?;
    }
    let folder = existing.map_or_else(|| lock_new(&request.out), Ok)?;
    folder.flush_ahead();

    let stored = earlier.tests.iter().map(|test| test.case.clone());
    let mut corpus = Corpus::open(&folder, stored, target.generated_args)?;
    starting_cases.iter().try_for_each(|case| corpus.add(case).map(drop))?;

    let mut session = Session {
        request,
        is_merging,
        target,
        clock,
        crew,
        pool,
        symbolizer: Symbolizer::new(),
        corpus,
        suspects: Suspects::default(),
        errors_at_start: None,
        old_tests: Vec::new(),
        estimate: Estimate { jobs, timeout, startup, old_tests: earlier.tests.len(), ..Estimate::default() },
        counts: Counts::default(),
        notes,
        timeline,
        samples: Vec::new(),
        grammars,
        progress,
    };
    // A rebuild can show as any other failure first.
    run(&mut session, &folder, earlier, &started)
        .map_err(|error| session.crew.builds.check().map_or_else(Error::from, |()| error))
}

fn run(session: &mut Session, folder: &SuiteFolder, mut earlier: Suite, started: &Started) -> Result<Generated> {
    session.report(Phase::Starting);
    crate::heap_defects::suspect_start(session, started);
    let with_faults = crate::faults::Known::take_from(&mut earlier);
    session.estimate.set_aside = with_faults.time(session.request);
    if session.is_merging {
        earlier.tests = choice::sift(session, earlier.tests)?;
    }
    session.old_tests = choice::replay(session, earlier.tests)?;
    let comparison = Comparison::begin(session, &mut earlier.defects)?;
    session.estimate.set_aside += comparison.time(session);
    let ending = if session.is_merging {
        Ending::Merged
    } else {
        campaign::search(session, &started.modules, earlier.summary.runs)?
    };

    session.report(Phase::Confirming);
    let mut defects = Defects::confirm(session, earlier.defects)?;
    let choice = choice::make_tests(session, &mut defects)?;
    let (mut defects, untried) = defects.finish(session)?;
    defects.extend(comparison.finish(session, &choice.tests)?);
    let faulted = crate::faults::add(session, with_faults, &choice, &mut defects)?;

    let mut coverage =
        session.symbolizer.coverage(&faulted.modules, choice.reached.iter().chain(&faulted.reached).copied())?;
    crate::frontier::explain(session, &choice.tests, &choice.reached, &choice.modules, &mut coverage)?;
    let source_probes = [&choice.source_probes[..], &faulted.source_probes].concat();
    crate::source_coverage::add(&mut coverage, &source_probes, &faulted.modules, &mut session.notes);
    let reach = crate::reach::measure(session, &coverage, &choice.tests, &faulted)?.to_string();
    session.timeline.add(&session.samples);
    let timeline = session.timeline.to_string();
    let totals = coverage.totals();
    let grammars =
        crate::grammars::coverage(session.grammars, &Vec::from_iter(choice.tests.iter().map(|test| &test.case)));
    let mut summary = Summary {
        runs: earlier.summary.runs.saturating_add(session.counts.runs),
        paths: earlier.summary.paths.saturating_add(session.counts.paths),
        more: [("coverage".to_owned(), serde_json::json!(totals))].into_iter().collect(),
    };
    summary.more.extend((!grammars.is_empty()).then(|| ("grammars".to_owned(), serde_json::json!(grammars))));
    let tests = choice.tests.into_iter().chain(faulted.tests).collect();
    let suite = Suite { target: session.target.clone(), tests, defects, summary };
    let files = [
        (probity_coverage::FILE_NAME, &coverage.to_string()),
        (Reach::FILE_NAME, &reach),
        (Timeline::FILE_NAME, &timeline),
    ];
    session.crew.builds.check()?;
    folder.write(&suite, &files.map(|(name, text)| (name, text.as_bytes())))?;

    let mut notes = std::mem::take(&mut session.notes);
    notes.extend(
        session.corpus.compact(&untried).err().map(|error| format!("the working corpus was not compacted: {error}")),
    );
    notes.extend(crate::unstable::explain(&suite, &session.clock));
    if !untried.is_empty() {
        notes.push(format!("suspected defects that there was no time to confirm: {}; run again", untried.len()));
    }
    notes.extend(check_module_names(session.request, &choice.modules).err().map(|error| error.to_string()));
    if let Some(last) = session.crew.deaths.last() {
        let deaths = session.crew.deaths.len();
        notes.push(format!("workers that died and were replaced: {deaths} (the last by {last})"));
    }
    notes.extend(std::mem::take(&mut session.crew.notes));
    let failing = session.old_tests.iter().chain(&faulted.old_tests).filter(|old| old.passes == Some(false));
    let acceptable_tests = failing.clone().filter(|old| old.exited).count();
    let failing_tests = failing.map(|old| old.test.name.clone()).collect();
    let with_input =
        |known: probity_suite::KnownDefect| probity_coverage::Defect { input: Some(known.path()), ..known.defect };
    Ok(Generated {
        status: session.report(Phase::Recording),
        ending,
        tests: suite.tests.len(),
        old_tests: choice.old_tests + faulted.staying,
        inexact_tests: suite.tests.iter().filter(|test| !test.expected.is_exact()).count(),
        failing_tests,
        acceptable_tests,
        totals,
        grammars,
        defects: suite.defects.into_iter().map(with_input).collect(),
        notes,
    })
}

fn check_module_names(request: &Request, modules: &[LoadedModule]) -> Result<()> {
    let is_loaded = |name: &&String| modules.iter().any(|module| probity_binary::module_is_named(&module.path, name));
    let Some(name) = request.modules.iter().find(|name| !is_loaded(name)) else { return Ok(()) };
    let loaded: Vec<_> = modules.iter().filter_map(|module| module.path.file_name()).collect();
    Err(Error::bad_option("--module", name, format!("the program loads no such module, only {loaded:?}")))
}

/// Whether a module might still be loaded after the input has been read.
fn may_load_more(modules: &[LoadedModule]) -> bool {
    let own = modules.iter().filter(|module| !probity_binary::is_runtime_library(&module.path));
    own.filter_map(|module| Binary::open(&module.path).ok()).any(|binary| {
        binary.pointers().iter().any(|(_, pointer)| matches!(pointer, Pointer::Import(name) if name == "dlopen"))
    })
}
