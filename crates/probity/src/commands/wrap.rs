//! What the commands that wrap a COMMAND share: they end as it ended, and fail with the statuses of `env`.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus};

use probity_binary::Unwatchable;
use probity_tools::{Job, Mode, Refusal};

/// The status for a failure of probity itself.
pub const FAILED: u8 = 125;
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

/// The command could not be started.
#[derive(Debug, thiserror::Error)]
#[error("cannot run {program:?}: {cause}")]
pub struct CannotRun {
    /// As it was given.
    pub program: PathBuf,
    /// What `exec` said.
    pub cause: std::io::Error,
}

/// The file that `exec` would run. A 32-bit or setuid program is refused.
pub fn find_command(name: &OsStr) -> anyhow::Result<PathBuf> {
    let cannot_run = |cause| CannotRun { program: name.into(), cause };
    let path = probity_suite::find_program(Path::new(name), &std::env::current_dir()?);
    if path.is_relative() {
        return Err(cannot_run(rustix::io::Errno::NOENT.into()).into());
    }
    rustix::fs::access(&path, rustix::fs::Access::EXEC_OK).map_err(|errno| cannot_run(errno.into()))?;
    match Unwatchable::of(&path) {
        Some(reason) => anyhow::bail!("cannot instrument {path:?}: {reason}"),
        None => Ok(path),
    }
}

/// Runs the command in the engine, under the job's tool, and waits for it. `program` is from [`find_command`].
pub fn run_watched(program: &Path, command: &[OsString], job: &Job, mode: Mode) -> anyhow::Result<ExitStatus> {
    let cannot_run = |program, cause| anyhow::Error::new(CannotRun { program, cause });
    let mut host = job.command(program, command, mode).map_err(|refusal| match refusal {
        Refusal::Unusable { path, source } => cannot_run(path, source),
        other => other.into(),
    })?;
    let mut child = host.spawn().map_err(|cause| cannot_run(program.into(), cause))?;
    probity_patch::forward_signals(child.id() as i32);
    Ok(child.wait()?)
}

/// Ends as the command ended, by the same signal too, or says why it did not run.
pub fn end_as(outcome: anyhow::Result<ExitStatus>) -> ExitCode {
    match outcome {
        Ok(status) => match status.signal() {
            Some(signal) => probity_patch::die_by(signal),
            None => ExitCode::from(status.code().map_or(FAILED, |code| code as u8)),
        },
        Err(error) => {
            super::tell_error(&error);
            ExitCode::from(match error.downcast_ref::<CannotRun>() {
                Some(failure) if failure.cause.kind() == std::io::ErrorKind::NotFound => NOT_FOUND,
                Some(_) => CANNOT_RUN,
                None => FAILED,
            })
        }
    }
}
