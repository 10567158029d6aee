//! Runs each finished test once more, to see what it reaches.

use probity_engine::Watch;
use probity_model::{Case, Outcome, Probe};
use serde::{Deserialize, Serialize};

use super::runner::Runner;

#[derive(Default, Serialize, Deserialize)]
pub struct Footprints {
    /// What every run has reached by the snapshot.
    pub startup: Vec<Probe>,
    pub probes: Vec<Probe>,
    /// In the order of the cases, as far as there was time; `None` for one that does not exit.
    pub cases: Vec<Option<Footprint>>,
}

#[derive(Serialize, Deserialize)]
pub struct Footprint {
    /// Indices into [`Footprints::probes`].
    pub hits: Vec<u32>,
    /// The lines that source probes saw, by file.
    pub lines: Vec<(String, Vec<u32>)>,
}

pub fn take(runner: &mut Runner, cases: &[Case], is_late: impl Fn() -> bool) -> Footprints {
    let cases = cases.iter().take_while(|_| !is_late()).map(|case| {
        let Outcome::Exit(_) = runner.run_watching(case, Watch::Blocks, runner.fuel).outcome else { return None };
        Some(Footprint {
            hits: runner.hits(Watch::Blocks).collect(),
            lines: runner.source_probes.lines(&runner.machine),
        })
    });
    let (cases, machine) = (cases.collect(), &runner.machine);
    Footprints { startup: machine.startup_probes().to_vec(), probes: machine.probes(Watch::Blocks).to_vec(), cases }
}
