//! Carries a command's choice of tool into every process of the program.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use probity_engine::open::{self, Mode, Refusal};
use probity_engine::tool::Tool;
use serde::{Deserialize, Serialize};

use crate::CoverageJob;

/// A tool and its settings.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Job {
    /// Adds to a coverage store.
    Coverage(CoverageJob),
    /// Finds heap errors and leaks.
    Check(crate::CheckJob),
    /// Counts instructions.
    Profile(crate::ProfileJob),
    /// Simulates caches.
    Cache(crate::CacheJob),
    /// Writes a trace.
    Trace(crate::TraceJob),
    /// Makes one call fail.
    Fault(crate::FaultJob),
}

impl Job {
    /// The command that runs the program under this tool. `arguments` starts with the program's own name.
    pub fn command(&self, program: &Path, arguments: &[OsString], mode: Mode) -> Result<Command, Refusal> {
        let settings = serde_json::to_string(self).expect("a job has only string keys, and its paths are OsStrings");
        let command = open::command(program, arguments, mode, settings.as_ref())?;
        if matches!(self, Self::Cache(_)) {
            fix_addresses();
        }
        Ok(command)
    }

    fn tool(self) -> Result<Box<dyn Tool>, Box<dyn std::error::Error>> {
        Ok(match self {
            Self::Coverage(job) => Box::new(job.tool()?),
            Self::Check(job) => Box::new(job.tool()?),
            Self::Profile(job) => Box::new(job.tool()),
            Self::Cache(job) => Box::new(job.tool()),
            Self::Fault(job) => Box::new(job.tool()),
            Self::Trace(job) => Box::new(job.tool()),
        })
    }
}

/// Turns the randomising of addresses off for what this thread starts, where the system allows that, since misses can
/// depend on them.
#[allow(unsafe_code)]
fn fix_addresses() {
    const ONLY_ASK: libc::c_ulong = 0xffff_ffff;
    // SAFETY: the call touches no memory.
    unsafe { libc::personality((libc::personality(ONLY_ASK) | libc::ADDR_NO_RANDOMIZE) as libc::c_ulong) };
}

/// Becomes the watched program, if this process was started for that. Call it first thing in `main`.
pub fn host_if_asked() {
    let Some(host) = open::hosted() else { return };
    match serde_json::from_slice(host.settings().as_bytes()).map_err(Into::into).and_then(Job::tool) {
        Ok(tool) => host.run(tool),
        Err(error) => open::give_up(error),
    }
}
