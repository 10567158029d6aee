//! One connection, and the request that is in flight on it.

use std::ffi::c_int;
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::time::Instant;

use mio::net::TcpStream;
use rustix::ioctl::{Getter, Opcode, ioctl};

use crate::response::Response;

/// After this many full reads the other connections get their turn, so an endless body can still time out.
const MOST_READS: usize = 16;

/// Why a request is no longer in flight.
pub(crate) enum End {
    Answered,
    /// The server closed the connection in an orderly way.
    Closed,
    Reset,
    Malformed,
    Timeout,
    NotConnected(io::Error),
}

pub(crate) struct Flight {
    /// When latency counts from.
    pub due: Instant,
    /// When it began to be sent.
    pub sent: Instant,
    pub mutated: bool,
    /// Whether we have told the server that no more is coming.
    pub shut: bool,
    /// Whether the server may have read it before, on a connection that it then closed.
    pub is_repeat: bool,
}

#[derive(Default)]
pub(crate) struct Connection {
    pub stream: Option<TcpStream>,
    /// Whether the stream is known to have connected.
    pub connected: bool,
    /// How many responses the stream has carried.
    pub answered: u64,
    pub request: Vec<u8>,
    written: usize,
    pub response: Response,
    pub flight: Option<Flight>,
    /// Whether there may be bytes to read that no event will announce.
    pub unread: bool,
}

impl Connection {
    /// Starts, or starts again, to send `request`.
    pub fn restart(&mut self) -> Option<End> {
        (self.written, self.unread) = (0, false);
        self.response.expect(&self.request);
        self.write()
    }

    /// Sends what the socket will take.
    pub fn write(&mut self) -> Option<End> {
        let stream = self.stream.as_mut()?;
        while self.written < self.request.len() {
            match stream.write(&self.request[self.written..]) {
                Ok(count) => (self.written, self.connected) = (self.written + count, true),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if !self.connected && !is_reset(&error) => return Some(End::NotConnected(error)),
                // The server may have answered before it closed, so reading decides.
                Err(_) => {
                    self.unread = true;
                    break;
                }
            }
        }
        None
    }

    pub fn is_sent(&self) -> bool {
        self.written == self.request.len()
    }

    /// Whether the server's system has acknowledged none of the request. It would have with its last packet, so a
    /// connection that it closed in that state was closed before the request came.
    #[allow(unsafe_code)]
    pub fn is_unreceived(&self) -> bool {
        const SIOCOUTQ: Opcode = 0x5411;
        // SAFETY: the request writes one `int`, the number of bytes that are not yet acknowledged.
        let waiting = |stream| unsafe { ioctl(stream, Getter::<SIOCOUTQ, c_int>::new()) };
        self.stream.as_ref().and_then(|stream| waiting(stream).ok()).is_some_and(|bytes| bytes as usize >= self.written)
    }

    /// Whether the request's method promises that sending it twice does no more than once (RFC 9110 section 9.2.2).
    pub fn is_idempotent(&self) -> bool {
        let methods = ["GET ", "HEAD ", "OPTIONS ", "TRACE ", "PUT ", "DELETE "];
        methods.iter().any(|method| self.request.trim_ascii_start().starts_with(method.as_bytes()))
    }

    /// Tells the server that the request is all there is.
    pub fn shut(&mut self) {
        if let Some((stream, flight)) = self.stream.as_ref().zip(self.flight.as_mut()) {
            flight.shut = stream.shutdown(Shutdown::Write).is_ok();
        }
    }

    /// Reads what has come. Unless the server is `closing`, a short read shows that there is no more.
    pub fn read(&mut self, buffer: &mut [u8], closing: bool) -> Option<End> {
        let stream = self.stream.as_mut()?;
        self.unread = false;
        for _ in 0..MOST_READS {
            match stream.read(buffer) {
                Ok(0) if self.response.ends_with_close() => return Some(End::Answered),
                Ok(0) => return Some(End::Closed),
                Ok(count) => match self.response.feed(&buffer[..count]) {
                    Ok(true) => {
                        self.response.keep_alive &= !closing;
                        return Some(End::Answered);
                    }
                    Ok(false) if count < buffer.len() && !closing => return None,
                    Ok(false) => {}
                    Err(_) => return Some(End::Malformed),
                },
                Err(error) if error.kind() == ErrorKind::WouldBlock => return None,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if !self.connected && !is_reset(&error) => return Some(End::NotConnected(error)),
                Err(_) => return Some(End::Reset),
            }
        }
        self.unread = true;
        None
    }

    /// Whether a connection with nothing in flight is still open and silent.
    pub fn is_quiet(&self) -> bool {
        self.stream
            .as_ref()
            .is_some_and(|stream| stream.peek(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock))
    }

    pub fn close(&mut self) {
        (self.stream, self.connected, self.answered, self.unread) = (None, false, 0, false);
    }
}

fn is_reset(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::BrokenPipe)
}
