//! The supervisor's end of one worker process.
//!
//! A thread writes to the worker and another reads from it, so neither process ever waits for the other's attention.

use std::io::{self, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::WORKER_COMMAND;
use crate::board::Board;
use crate::protocol::{self, Order, Reply, Setup};
use crate::suspension::now;

/// A reply and the process that made it; no reply stands for the end of that process.
pub type Post = (u32, Option<Reply>);

/// Dropping it ends the process.
pub struct Link {
    pub board: Board,
    /// How many orders have been sent.
    pub orders: u64,
    child: Child,
    outbox: Sender<Vec<u8>>,
    /// The last beat that was seen, and when.
    pulse: (u64, Instant),
}

impl Link {
    /// The worker dies with the thread that calls this.
    pub fn spawn(setup: &Setup, inbox: Sender<Post>) -> io::Result<Self> {
        let (board, board_file) = Board::create()?;
        let (mut socket, theirs) = UnixStream::pair()?;
        let mut reader = BufReader::new(socket.try_clone()?);
        let (outbox, messages) = mpsc::channel();
        outbox.send(protocol::encode(setup)?).map_err(io::Error::other)?;

        // This path is the running build even after the file has been replaced. The worker stays in our process group,
        // so that Ctrl-Z stops it too.
        let child = Command::new("/proc/self/exe")
            .arg0("probity")
            .arg(WORKER_COMMAND)
            .stdin(OwnedFd::from(theirs))
            .stdout(board_file)
            .spawn()?;
        let link = Self { board, orders: 0, child, outbox, pulse: (0, now()) };

        let id = link.id();
        thread::Builder::new().spawn(move || messages.iter().try_for_each(|message| socket.write_all(&message)))?;
        thread::Builder::new().spawn(move || {
            while let Ok(reply) = protocol::receive(&mut reader) {
                inbox.send((id, Some(reply))).ok()?;
            }
            inbox.send((id, None)).ok()
        })?;
        Ok(link)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn send(&mut self, order: &Order) -> io::Result<()> {
        let message = protocol::encode(order)?;
        self.orders += 1;
        self.board.header().orders.set(self.orders);
        // If the worker is dead, the reading thread reports it.
        let _ = self.outbox.send(message);
        Ok(())
    }

    /// How long the worker has shown no sign of life. A worker that rests has no need to.
    pub fn silence(&mut self, resting: bool) -> Duration {
        let beats = self.board.header().beats.get();
        if resting || beats != self.pulse.0 {
            self.pulse = (beats, now());
        }
        now() - self.pulse.1
    }

    /// Its end is then reported like any other, after everything that it has sent.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
    }

    /// Takes the worker off the CPU, or lets it go on. That time does not count as silence.
    pub fn freeze(&mut self, frozen: bool) {
        let _ = kill_process(Pid::from_child(&self.child), if frozen { Signal::STOP } else { Signal::CONT });
        self.silence(true);
    }

    pub fn reap(&mut self) -> io::Result<ExitStatus> {
        self.kill();
        self.child.wait()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let _ = self.reap();
    }
}
