//! Replays a fault: runs a program with real system calls, one of which, or one allocation, fails.
#![allow(unsafe_code)]

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;

use probity_coverage::Fault;
use serde::{Deserialize, Serialize};

use super::Injector;
use crate::{Job, Mode};

/// A fault, and the one process that it is for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FaultJob {
    fault: Fault,
    process: u32,
}

impl FaultJob {
    pub(crate) fn tool(self) -> Injector {
        Injector { fault: (self.process == std::process::id()).then_some(self.fault), ..Injector::default() }
    }
}

/// Turns this process, which must have one thread, into the program. `fault` is JSON, each of `variables` is
/// `NAME=VALUE`, and `arguments` starts with the program's own name. It returns only if it fails.
pub fn exec_with_fault(fault: &str, program: &Path, variables: &[OsString], arguments: &[OsString]) -> io::Result<()> {
    let job = Job::Fault(FaultJob { fault: Fault::bare(serde_json::from_str(fault)?), process: std::process::id() });
    for variable in variables.iter().map(|variable| variable.as_bytes()) {
        let (name, value) =
            probity_model::split_variable(variable).ok_or_else(|| io::Error::other("a variable is not NAME=VALUE"))?;
        // SAFETY: no other thread exists to read the environment.
        unsafe { std::env::set_var(OsStr::from_bytes(name), OsStr::from_bytes(value)) };
    }
    Err(job.command(program, arguments, Mode::Jit).map_err(io::Error::other)?.exec())
}
