//! Runs in which one call fails. The server starts `probity` itself for them, which becomes the program.

use std::ffi::OsString;
use std::time::Duration;

use probity_coverage::Fault;
use probity_model::{Case, Target};

use super::Sandbox;

/// The running executable must take `FAULT_COMMAND --env=NAME=VALUE... -- FAULT PROGRAM ARGV...`.
pub const FAULT_COMMAND: &str = "with-fault";

/// What such a run gets beyond its timeout, for translating the program's code.
pub(super) const TRANSLATING: Duration = Duration::from_millis(500);

impl Sandbox {
    /// Does `work` with this fault in each of its runs.
    pub fn under<T>(&mut self, fault: Option<Fault>, work: impl FnOnce(&mut Self) -> T) -> T {
        self.fault = fault;
        let result = work(self);
        self.fault = None;
        result
    }
}

/// The environment goes as arguments, or its `LD_` variables would act on `probity`.
pub(super) fn command_line(target: &Target, case: &Case, fault: Fault) -> Vec<OsString> {
    let mut words = vec![OsString::from("probity"), FAULT_COMMAND.into()];
    words.extend(target.env.iter().map(|variable| OsString::from_iter(["--env=".as_ref(), variable.as_os_str()])));
    words.extend(["--".into(), serde_json::json!(fault).to_string().into(), target.program.clone().into()]);
    words.extend(target.command_line(case));
    words
}
