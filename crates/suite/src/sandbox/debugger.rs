//! Runs one case under gdb. Each `run` there starts afresh, in a sandbox.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::process::Command;

use probity_coverage::Place;
use probity_model::{Case, Target};
use tempfile::TempDir;

use super::Sandbox;
use super::protocol::{Clock, DEBUGGEE_VARIABLE, Order, Purpose, Setup};
use crate::error::At;
use crate::{Error, Result};

/// Where gdb first stops.
#[derive(Clone, Copy, Debug)]
pub enum FirstStop<'a> {
    /// At `main`, or at a harness's function.
    Main,
    /// At this place, or else at `main` if it cannot be named.
    At(&'a Place),
    /// At a crash.
    Crash,
    /// Where the runtime of Rust or Go starts to end the program, for a panic at this place.
    Panic(&'a Place),
}

/// A gdb that is ready to be started, and the files that it needs while it runs.
pub struct Debugger {
    /// More of gdb's options may be added.
    pub command: Command,
    _folder: TempDir,
}

impl Debugger {
    /// This process must live as long as gdb does, which starts its executable again.
    pub fn new(target: &Target, case: &Case, stop: FirstStop) -> Result<Self> {
        let setup = Setup { purpose: Purpose::Debugging, ..Sandbox::new(target)?.setup() };
        let argv = target.command_line(case).into_iter().map(OsString::into_vec).collect();
        let (input, timeout) = (case.input.clone(), target.limits.timeout);
        let order = Order { argv, input, timeout, clock: Clock::Real, runs_probity: false };
        let folder = tempfile::Builder::new().prefix("probity-").tempdir().map_err(Error::Server)?;
        let file = folder.path().join("order");
        let bytes = postcard::to_stdvec(&(&setup, order)).map_err(std::io::Error::other);
        bytes.and_then(|bytes| std::fs::write(&file, bytes)).at(&file)?;

        let mut name_file = OsString::from(format!("set environment {DEBUGGEE_VARIABLE} "));
        name_file.push(&file);
        let mut command = Command::new("gdb");
        command.arg("-quiet").arg("-ex").arg(name_file);
        let start = if target.harness { probity_binary::HARNESS_FUNCTION } else { "main" };
        let wrapper = format!("set exec-wrapper /proc/{}/exe", std::process::id());
        // Without a root of its own, gdb would look for files in the program's mount namespace.
        let settings = [&wrapper, "set startup-with-shell on", "set sysroot /", "set breakpoint pending on"];
        let breakpoints = Vec::from_iter(breakpoints(stop, start).iter().map(|place| format!("break {place}")));
        for line in settings.into_iter().chain(breakpoints.iter().map(String::as_str)).chain(["run"]) {
            command.args(["-ex", line]);
        }
        command.arg(OsString::from_vec(setup.program));
        Ok(Self { command, _folder: folder })
    }
}

/// A place comes from the suite, so only plain names of it go into a command.
fn breakpoints(stop: FirstStop, start: &str) -> Vec<String> {
    let is_plain = |name: &&str| {
        !name.is_empty()
            && !name.starts_with('-')
            && name.chars().all(|character| character.is_ascii_alphanumeric() || "_-.".contains(character))
    };
    let place = match stop {
        FirstStop::Crash => return Vec::new(),
        FirstStop::Panic(place) if place.file.as_ref().is_some_and(|file| file.ends_with(".go")) => {
            return vec!["runtime.fatalpanic".into(), "runtime.fatalthrow".into()];
        }
        // This is in the C runtime, so it has a name even if the program is stripped.
        FirstStop::Panic(_) => Some("_Unwind_RaiseException".into()),
        FirstStop::Main => None,
        FirstStop::At(Place { file, line, function, .. }) => {
            let file = file.as_deref().and_then(|file| file.rsplit('/').next()).filter(is_plain);
            let function = function.as_deref().filter(is_plain).map(str::to_owned);
            file.zip(*line).map(|(file, line)| format!("{file}:{line}")).or(function)
        }
    };
    vec![place.unwrap_or_else(|| start.into())]
}
