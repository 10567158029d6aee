//! Finds out which lines or blocks each test reaches, for reports.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use probity_binary::{Binary, Symbolizer};
use probity_coverage::Coverage;
use probity_coverage::source::SourceCoverage;
use probity_model::{LoadedModule, ModuleAddress, Probe};
use probity_report::{Places, Reach};
use probity_suite::Test;

use crate::error::Result;
use crate::estimate::Estimate;
use crate::faults::Faulted;
use crate::protocol::{Footprint, Footprints, Order, answer};
use crate::session::Session;

/// Running the tests for it gets this long even when the time is up.
const SHORTEST_TIME: Duration = Duration::from_millis(100);

/// What a test with a fault adds to the others.
pub struct FaultFootprint {
    pub name: String,
    pub probes: BTreeSet<Probe>,
    /// A dump of what its source probes saw.
    pub source_probes: Vec<u8>,
}

/// A module under test, with its name in the coverage and the number of the line that each address stands for.
struct Module<'a> {
    loaded: &'a LoadedModule,
    name: &'a str,
    lines: Vec<(ModuleAddress, u32)>,
}

/// `tests` are those without a fault. Any that there is no time for are left out.
pub fn measure(session: &mut Session, coverage: &Coverage, tests: &[Test], faulted: &Faulted) -> Result<Reach> {
    let order = |first| Order::Footprints(tests.iter().filter(|_| first).map(|test| test.case.clone()).collect());
    let patience = session.clock.spare(Estimate::writing(tests.len())).max(SHORTEST_TIME);
    let Footprints { startup, probes, cases } =
        session.crew.call(&session.clock, patience, order, answer!(Footprints))?;

    let places = Places::of(coverage);
    let module = |loaded| Module::new(loaded, coverage, &places, &mut session.symbolizer);
    let modules = Vec::from_iter(faulted.modules.iter().filter_map(module));
    let numbers = |probe: &Probe| modules.iter().find_map(|module| module.numbers(*probe, &places)).unwrap_or_default();
    let (startup, probes) =
        (Vec::from_iter(startup.iter().flat_map(numbers)), Vec::from_iter(probes.iter().map(numbers)));
    let mut plain = BTreeMap::new();
    for (test, footprint) in tests.iter().zip(cases) {
        let Some(Footprint { hits, lines }) = footprint else { continue };
        let mut own = startup.clone();
        own.extend(hits.iter().filter_map(|&hit| probes.get(hit as usize)).flatten());
        own.extend(lines.iter().flat_map(|(file, lines)| lines.iter().filter_map(|&line| places.line(file, line))));
        plain.insert(test.name.clone(), own);
    }
    let with_faults = faulted.footprints.iter().map(|FaultFootprint { name, probes, source_probes }| {
        let mut own = Vec::from_iter(probes.iter().flat_map(numbers));
        for (path, file) in SourceCoverage::from_dump(source_probes).unwrap_or_default().files {
            own.extend(
                file.lines().into_iter().filter(|&(_, ran)| ran).filter_map(|(line, _)| places.line(&path, line)),
            );
        }
        (name.clone(), own)
    });
    let with_faults = with_faults.collect();
    let paths: BTreeSet<_> = modules.iter().map(|module| module.loaded.path.clone()).collect();
    Ok(Reach::new(places, Vec::from_iter(paths), plain, with_faults))
}

impl<'a> Module<'a> {
    fn new(
        loaded: &'a LoadedModule,
        coverage: &'a Coverage,
        places: &Places,
        symbolizer: &mut Symbolizer,
    ) -> Option<Self> {
        let binary = Binary::open(&loaded.path).ok().filter(|_| !loaded.under_test.is_empty())?;
        let build = binary.build();
        let (name, module) = coverage.modules.iter().find(|(_, module)| module.build == build)?;
        let lines = if module.lines.is_empty() { Vec::new() } else { symbolizer.line_addresses(loaded) };
        // Where a file has source probes, they speak for it.
        let lines = lines.into_iter().filter(|(_, source)| module.lines.contains_key(&source.file));
        let lines = lines.filter_map(|(address, source)| Some((address, places.line(&source.file, source.line)?)));
        Some(Self { loaded, name, lines: lines.collect() })
    }

    /// The places in a block of this module.
    fn numbers(&self, probe: Probe, places: &Places) -> Option<Vec<u32>> {
        let Probe::Block { start, end } = probe else { return None };
        let [start, end] =
            self.loaded.is_under_test(start).then(|| [start, end].map(|at| self.loaded.to_module(at)))?;
        let [first, last] = [start, end].map(|at| self.lines.partition_point(|&(address, _)| address < at));
        let lines = self.lines.get(first..last)?.iter().map(|&(_, number)| number);
        Some(lines.chain(places.blocks(self.name, start, end)).collect())
    }
}
