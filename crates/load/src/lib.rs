//! HTTP traffic from a grammar.
//!
//! [`run`] sends each sentence, byte for byte, as one HTTP/1.x request to the one server that the caller names. One
//! thread drives all connections, each with at most one request in flight. Redirects are counted and not followed.

mod client;
mod connection;
mod report;
mod response;

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use probity_grammar::Language;

pub use report::{Failure, Outcome, Report};

const DEFAULT_TIME: Duration = Duration::from_secs(10);

/// What to send, and where.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The server, as `HOST:PORT`.
    pub server: String,
    /// The most requests.
    pub count: Option<u64>,
    /// How long to start new requests. With no count either, it is 10 seconds.
    pub time: Option<Duration>,
    /// The most connections at a time.
    pub connections: NonZeroUsize,
    /// Requests a second, above zero. Latency then counts from when a request was due, so a slow server cannot hide its queue.
    pub rate: Option<f64>,
    /// The share of requests that are mutated, from 0 to 1.
    pub mutated: f64,
    /// How long a request may take, from connecting to the end of its response.
    pub timeout: Duration,
    /// Seeds the requests.
    pub seed: u64,
}

/// Why there is no report.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The server's name is malformed or unknown.
    #[error("cannot find the server {0:?}, which should be HOST:PORT")]
    Address(String, #[source] io::Error),
    /// The first connection failed.
    #[error("cannot connect to {0}")]
    Connect(String, #[source] io::Error),
    /// No request could be generated.
    #[error(transparent)]
    Grammar(#[from] probity_grammar::Error),
    /// Waiting for the sockets failed.
    #[error("cannot wait for the server")]
    Poll(#[from] io::Error),
}

/// Sends requests until the count or the time is reached or `stop` is set, then waits for those in flight.
pub fn run(language: &Language, settings: &Settings, stop: &AtomicBool) -> Result<Report, Error> {
    let server = &settings.server;
    let addresses = server.to_socket_addrs().map_err(|cause| Error::Address(server.clone(), cause))?;
    let mut first = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in addresses {
        first =
            first.or_else(|_| TcpStream::connect_timeout(&address, settings.timeout).map(|stream| (stream, address)));
    }
    let (stream, address) = first.map_err(|cause| Error::Connect(server.clone(), cause))?;
    let time = settings.time.or(settings.count.is_none().then_some(DEFAULT_TIME));
    client::Client::new(language, &Settings { time, ..settings.clone() }, stream, address)?.run(stop)
}
