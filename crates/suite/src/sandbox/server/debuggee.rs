//! Confines this process and becomes the program, as gdb's `exec-wrapper`.
//!
//! gdb must stay the parent, so there is no server and no pid namespace. The filter alone keeps signals in.

use std::convert::Infallible;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use super::spawn::give_up_rights;
use super::{confine, filter, prepare};
use crate::sandbox::protocol::{Order, Setup};

/// `file` holds the setup and the order. A scratch folder on the host is made beside it.
pub fn become_program(file: &Path) -> io::Result<Infallible> {
    let (setup, order): (Setup, Order) = postcard::from_bytes(&std::fs::read(file)?).map_err(io::Error::other)?;
    let (scratch, rules) = confine(&setup, file.parent().unwrap_or(file))?;
    let (stdin, _) = prepare(&setup, &scratch, &order)?;
    // So that a signal to its group reaches nothing else. It fails if gdb has made it a session's leader.
    let _ = rustix::process::setpgid(None, None);
    filter::install(&setup)?;
    give_up_rights(rules.as_ref())?;

    let mut program = Command::new(OsStr::from_bytes(&setup.program));
    let mut argv = order.argv.iter().map(|arg| OsStr::from_bytes(arg));
    program.arg0(argv.next().unwrap_or_default()).args(argv).stdin(stdin).env_clear();
    for (name, value) in setup.env.iter().filter_map(|entry| probity_model::split_variable(entry)) {
        program.env(OsStr::from_bytes(name), OsStr::from_bytes(value));
    }
    Err(program.exec())
}
