//! Adds what source probes saw to a suite's coverage.

use probity_binary::Binary;
use probity_coverage::source::{SourceCoverage, UNITS_SECTION};
use probity_coverage::{Count, Coverage};
use probity_model::LoadedModule;

/// `dump` is empty for a program without source probes.
pub fn add(coverage: &mut Coverage, dump: &[u8], modules: &[LoadedModule], notes: &mut Vec<String>) {
    if dump.is_empty() {
        return;
    }
    // Without DWARF nothing tells which object code the probes already speak for.
    let binaries = modules.iter().filter_map(|module| Binary::open(&module.path).ok());
    let probed: Vec<_> =
        binaries.filter(|file| file.section(UNITS_SECTION).is_some()).map(|file| file.build()).collect();
    coverage.modules.retain(|_, module| !module.lines.is_empty() || !probed.contains(&module.build));

    let source = SourceCoverage::from_dump(dump).map_err(|error| error.to_string());
    let add = |source| coverage.merge(Coverage { source, ..Coverage::default() }).map_err(|error| error.to_string());
    notes.extend(source.and_then(add).err());
    let Count { covered, total } = coverage.totals().mcdc;
    if covered < total {
        let missing = total - covered;
        notes.push(format!(
            "conditions not shown independent: {missing}; `probity report` says what each needs, and why"
        ));
    }
}
