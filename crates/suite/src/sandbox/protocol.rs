//! The messages between a [`Sandbox`](super::Sandbox) and its server.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use probity_model::Limits;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Backend;
use crate::NativeRun;

/// Set in the environment of a process that is to be a server.
pub const SERVER_VARIABLE: &str = "PROBITY_SANDBOX_SERVER";

/// Set, to the path of a file, in the environment of a process that is to become the program under a debugger.
pub const DEBUGGEE_VARIABLE: &str = "PROBITY_SANDBOX_DEBUGGEE";

/// What a sandbox is for.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    #[default]
    Running,
    /// Each run is traced, and ends with [`Reply::Trespassed`] if it tries to act on anything outside.
    Witnessing,
    /// There is no server: the process becomes the program.
    Debugging,
}

/// The first message. The answer is a `Result<(), String>`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub backend: Backend,
    pub purpose: Purpose,
    pub program: Vec<u8>,
    pub fixed_args: Vec<Vec<u8>>,
    pub env: Vec<Vec<u8>>,
    /// Names and contents.
    pub fixtures: Vec<(Vec<u8>, Vec<u8>)>,
    pub input_is_file: bool,
    pub limits: Limits,
}

/// Each later message.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Answered by one [`Reply`].
    Run(Order),
    /// Ends the run in progress, if there is one.
    Cancel,
}

/// The date and time of day that a run sees.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Clock {
    Real,
    /// Another, in every program of the run, which is followed for that.
    Shifted,
    /// Another, but not in the programs that it executes. The run is not followed.
    ShiftedAtStart,
}

/// One run.
#[derive(Serialize, Deserialize)]
pub struct Order {
    pub argv: Vec<Vec<u8>>,
    pub input: Vec<u8>,
    pub timeout: Duration,
    pub clock: Clock,
    /// Whether to start the server's own executable, with no environment, in place of the program.
    pub runs_probity: bool,
}

/// What became of an [`Order`].
#[derive(Serialize, Deserialize)]
pub enum Reply {
    Ran(NativeRun),
    Cancelled,
    /// What the run tried to do outside.
    Trespassed(String),
    /// `execve` failed with this error number.
    CannotStart(i32),
    Broken(String),
}

pub fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut frame = postcard::to_extend(message, vec![0; 8]).map_err(io::Error::other)?;
    let length = frame.len() as u64 - 8;
    frame[..8].copy_from_slice(&length.to_le_bytes());
    socket.write_all(&frame)
}

pub fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<T> {
    let mut length = [0; 8];
    socket.read_exact(&mut length)?;
    let mut frame = vec![0; u64::from_le_bytes(length) as usize];
    socket.read_exact(&mut frame)?;
    postcard::from_bytes(&frame).map_err(io::Error::other)
}
