//! Probes in a process: one that is started and followed, or one that is already running.
//!
//! The tracer only carries the runtime in and calls it. It leaves no breakpoint, and a thread that it borrows finds its
//! own way back, so probity can be killed at any moment.

mod attach;
mod follow;
mod memory;
mod modules;
mod remote;
mod restart;
mod stopped;
#[allow(unsafe_code)]
mod sys;

pub use attach::Attachment;
pub use follow::run;
pub use sys::signals::{Interruptions, die_by, forward_signals};

/// What to change so that probity may trace a process.
fn forbidden(pid: i32) -> crate::Error {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let is_root = rustix::process::geteuid().is_root();
    let owner = memory::status(pid, "Uid").and_then(|owner| owner.parse().ok());
    let advice = match (memory::status(pid, "TracerPid").filter(|tracer| tracer != "0"), scope.trim()) {
        (Some(tracer), _) => format!("process {tracer} is already tracing it; detach that debugger first"),
        (_, "3") => "kernel.yama.ptrace_scope is 3, which only a reboot lowers; use `probity rewrite` or --mode jit".into(),
        _ if !is_root && owner != Some(rustix::process::getuid().as_raw()) => "the process belongs to another user; run probity as root".into(),
        (_, "1" | "2") if !is_root => "run probity as root, or allow it with `sysctl kernel.yama.ptrace_scope=0`".into(),
        _ => "probity needs CAP_SYS_PTRACE (run it as root; in a container, add --cap-add=SYS_PTRACE), and a seccomp or security policy that allows the call".into(),
    };
    crate::Error::Forbidden { advice }
}
