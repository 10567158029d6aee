//! Counts the direct calls, indirect calls and returns in each file of a program.
//!
//!     cargo run --example calls -- /bin/ls -l

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use probity_engine::iced_x86::FlowControl;
use probity_engine::open::{self, Mode};
use probity_engine::tool::{Block, Ending, Guest, Point, Tool};

/// Three counters for each file. Translated code adds to them for as long as the process lives.
#[derive(Default)]
struct Calls(BTreeMap<PathBuf, &'static [AtomicU64; 3]>);

impl Tool for Calls {
    fn instrument(&mut self, block: &mut Block) {
        // Only a block's last instruction can be a call or a return.
        let kind = match block.last().flow_control() {
            _ if block.last().is_call_near() => 0,
            FlowControl::IndirectCall => 1,
            FlowControl::Return => 2,
            _ => return,
        };
        let file = block.module().map_or("generated code".into(), |(_, module)| module.path.clone());
        let counters = *self.0.entry(file).or_insert_with(|| Box::leak(Box::default()));
        block.count(Point::Before(block.instructions().len() - 1), &counters[kind]);
    }

    fn forked(&mut self) {
        self.0.values().copied().flatten().for_each(|counter| counter.store(0, Relaxed));
    }

    fn end(&mut self, _: Ending, _: &mut dyn Guest) {
        for (file, counters) in &self.0 {
            let [direct, indirect, returns] = counters.each_ref().map(|counter| counter.swap(0, Relaxed));
            eprintln!("{}: {direct} direct calls, {indirect} indirect calls, {returns} returns", file.display());
        }
    }
}

fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    // Each process of the program is this executable again.
    if let Some(host) = open::hosted() {
        host.run(Box::new(Calls::default()));
    }
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let program = arguments.first().ok_or("usage: calls PATH [ARGUMENT...]")?;
    let status = open::command(program.as_ref(), &arguments, Mode::Jit, "".as_ref())?.status()?;
    Ok(status.code().map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)))
}
