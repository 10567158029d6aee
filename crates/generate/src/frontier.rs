//! Adds to a suite's coverage why the branches at its edge were not covered.

use std::time::Duration;

use probity_coverage::Coverage;
use probity_model::{LoadedModule, Probe};
use probity_suite::Test;

use crate::error::Result;
use crate::estimate::{Estimate, can_afford_graph};
use crate::protocol::{Order, answer};
use crate::session::Session;

/// The least fuel for it. A long search gets a fiftieth of its own.
const EFFORT: u64 = 500_000_000;

pub fn explain(
    session: &mut Session,
    tests: &[Test],
    reached: &[Probe],
    modules: &[LoadedModule],
    coverage: &mut Coverage,
) -> Result<()> {
    if !can_afford_graph(modules, session.counts.cost) {
        let note = "so short a search of so large a program does not say why branches are missed; give it more time";
        session.notes.push(note.into());
        return Ok(());
    }
    let effort = EFFORT.max(session.counts.cost / 50);
    let order = |first| Order::Explain {
        tests: tests.iter().map(|test| test.case.clone()).collect(),
        reached: reached.to_vec(),
        effort: if first { effort } else { 0 },
    };
    let patience = if session.clock.is_interrupted() {
        Duration::ZERO
    } else {
        session.clock.spare(Estimate::writing(tests.len()))
    };
    let obstacles = session.crew.call(&session.clock, patience, order, answer!(Explained))?;
    for loaded in modules.iter().filter(|loaded| !loaded.under_test.is_empty()) {
        let build = probity_binary::Binary::open(&loaded.path).ok().map(|binary| binary.build());
        if let Some(module) = coverage.modules.values_mut().find(|module| Some(&module.build) == build.as_ref()) {
            let own = obstacles.iter().filter(|(site, _)| loaded.is_under_test(*site));
            module.obstacles.extend(own.map(|&(site, obstacle)| (loaded.to_module(site), obstacle)));
        }
    }
    Ok(())
}
