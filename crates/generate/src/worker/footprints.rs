//! Runs each finished test once more, to see what it reaches.

use probity_engine::Watch;
use probity_model::{Case, Outcome};

use super::runner::Runner;
use crate::protocol::{Footprint, Footprints};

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
