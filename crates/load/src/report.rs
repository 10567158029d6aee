//! What became of the requests.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde_json::{Value, json};

const JSON_VERSION: u32 = 1;
/// The most failed requests that are kept for each outcome, and their most bytes together.
const MOST_KEPT: u64 = 1000;
const MOST_KEPT_BYTES: usize = 256 << 20;
const PERCENTILES: [(&str, f64); 5] = [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p99.9", 0.999), ("max", 1.0)];

/// How one request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// With a whole response.
    Status(u16),
    /// The server reset or closed the connection before the response was whole.
    Reset,
    /// The response was not whole in time.
    Timeout,
    /// The response was not HTTP/1.x.
    Malformed,
    /// A mutant got no HTTP response, as is right for one that is cut short or is no longer HTTP/1.x. Or a request
    /// that must not be sent twice met a server that closes each connection after one response, without saying so.
    Unanswered,
}

/// A request that drew a 5xx or an error.
#[derive(Clone, Debug)]
pub struct Failure {
    /// What it drew.
    pub outcome: Outcome,
    /// Its bytes.
    pub request: Vec<u8>,
}

/// The result of a run.
#[derive(Debug)]
pub struct Report {
    /// How many requests ended in each way.
    pub outcomes: BTreeMap<Outcome, u64>,
    /// The first failed requests of each outcome.
    pub failures: Vec<Failure>,
    /// How many requests were mutants.
    pub mutated: u64,
    /// How many were sent a second time, because the server closed a kept-alive connection without saying so.
    pub resent: u64,
    /// How many were due under a fixed rate, and found no free connection before the time was up.
    pub unsent: u64,
    /// How many connections were opened.
    pub connections: u64,
    /// From the first request to the last response.
    pub elapsed: Duration,
    /// Why the run ended early, if no further connection could be made.
    pub aborted: Option<String>,
    /// In microseconds, for whole responses.
    latencies: Histogram<u64>,
    kept_bytes: usize,
    /// The first requests that the server may have dropped, with the outcomes that they are counted under.
    doubtful: Vec<Failure>,
}

impl Outcome {
    /// Whether the request got no response and should have.
    pub fn is_error(self) -> bool {
        matches!(self, Outcome::Reset | Outcome::Timeout | Outcome::Malformed)
    }

    fn is_failure(self) -> bool {
        self.is_error() || matches!(self, Outcome::Status(500..=599))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Outcome::Status(status) => write!(f, "{status}"),
            Outcome::Reset => f.write_str("reset"),
            Outcome::Timeout => f.write_str("timeout"),
            Outcome::Malformed => f.write_str("malformed"),
            Outcome::Unanswered => f.write_str("unanswered"),
        }
    }
}

impl Report {
    pub(crate) fn new() -> Self {
        Report {
            outcomes: BTreeMap::new(),
            failures: Vec::new(),
            mutated: 0,
            resent: 0,
            unsent: 0,
            connections: 1,
            elapsed: Duration::ZERO,
            aborted: None,
            latencies: Histogram::new(3).expect("three digits are allowed"),
            kept_bytes: 0,
            doubtful: Vec::new(),
        }
    }

    pub(crate) fn add(&mut self, outcome: Outcome, request: &[u8], latency: Duration) {
        let count = self.outcomes.entry(outcome).or_default();
        *count += 1;
        if outcome.is_failure() && *count <= MOST_KEPT && self.kept_bytes < MOST_KEPT_BYTES {
            self.kept_bytes += request.len();
            self.failures.push(Failure { outcome, request: request.to_vec() });
        }
        if let Outcome::Status(_) = outcome {
            self.latencies.record(latency.as_micros() as u64).expect("the histogram grows as needed");
        }
    }

    /// Keeps a request that was just added, in case it turns out to have been dropped.
    pub(crate) fn doubt(&mut self, outcome: Outcome, request: &[u8]) {
        if !outcome.is_failure() && (self.doubtful.len() as u64) < MOST_KEPT && self.kept_bytes < MOST_KEPT_BYTES {
            self.kept_bytes += request.len();
            self.doubtful.push(Failure { outcome, request: request.to_vec() });
        }
    }

    /// Counts the doubtful requests with these outcomes as resets instead.
    pub(crate) fn settle_doubts(&mut self, was_dropped: impl Fn(Outcome) -> bool) {
        for Failure { outcome, request } in std::mem::take(&mut self.doubtful) {
            self.kept_bytes -= request.len();
            if was_dropped(outcome) {
                self.outcomes.entry(outcome).and_modify(|count| *count -= 1);
                self.add(Outcome::Reset, &request, Duration::ZERO);
            }
        }
        self.outcomes.retain(|_, count| *count > 0);
    }

    fn count(&self, wanted: impl Fn(Outcome) -> bool) -> u64 {
        self.outcomes.iter().filter(|(outcome, _)| wanted(**outcome)).map(|(_, count)| count).sum()
    }

    /// How many requests were sent.
    pub fn requests(&self) -> u64 {
        self.count(|_| true)
    }

    /// How many drew a reset, a time-out or a malformed response.
    pub fn errors(&self) -> u64 {
        self.count(Outcome::is_error)
    }

    /// How many drew an error or a 5xx.
    pub fn failed(&self) -> u64 {
        self.count(Outcome::is_failure)
    }

    /// The latency that this share of the responses kept within, to three digits.
    pub fn latency(&self, quantile: f64) -> Duration {
        Duration::from_micros(self.latencies.value_at_quantile(quantile))
    }

    fn throughput(&self) -> f64 {
        self.requests() as f64 / self.elapsed.as_secs_f64().max(1e-9)
    }

    fn milliseconds(&self) -> impl Iterator<Item = (&'static str, f64)> {
        let known = PERCENTILES.into_iter().filter(|_| !self.latencies.is_empty());
        known.map(|(name, quantile)| (name, self.latency(quantile).as_micros() as f64 / 1e3))
    }

    fn tally(&self, wanted: impl Fn(Outcome) -> bool) -> impl Iterator<Item = (String, u64)> {
        self.outcomes
            .iter()
            .filter(move |(outcome, _)| wanted(**outcome))
            .map(|(outcome, &count)| (outcome.to_string(), count))
    }

    /// The report for scripts.
    pub fn json(&self) -> String {
        let report = json!({
            "version": JSON_VERSION,
            "requests": self.requests(),
            "errors": self.errors(),
            "statuses": Value::from_iter(self.tally(|outcome| matches!(outcome, Outcome::Status(_)))),
            "error_kinds": Value::from_iter(self.tally(Outcome::is_error)),
            "unanswered": self.count(|outcome| outcome == Outcome::Unanswered),
            "mutated": self.mutated,
            "resent": self.resent,
            "unsent": self.unsent,
            "connections": self.connections,
            "seconds": self.elapsed.as_secs_f64(),
            "requests_per_second": self.throughput(),
            "latency_ms": Value::from_iter(self.milliseconds()),
            "aborted": self.aborted,
        });
        format!("{report:#}\n")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn row(f: &mut fmt::Formatter<'_>, name: &str, items: impl Iterator<Item = String>) -> fmt::Result {
            let items: Vec<_> = items.collect();
            writeln!(f, "{name:<12} {}", if items.is_empty() { "none".to_owned() } else { items.join(", ") })
        }
        let counts = |(name, count)| format!("{name}: {count}");
        let (requests, seconds) = (self.requests(), self.elapsed.as_secs_f64());
        writeln!(f, "requests     {requests} in {seconds:.2} s, {:.0} a second", self.throughput())?;
        writeln!(f, "connections  {}", self.connections)?;
        row(f, "latency", self.milliseconds().map(|(name, time)| format!("{name} {time:.2} ms")))?;
        row(f, "statuses", self.tally(|outcome| matches!(outcome, Outcome::Status(_))).map(counts))?;
        row(f, "errors", self.tally(Outcome::is_error).map(counts))?;
        if self.mutated > 0 {
            writeln!(f, "mutated      {}", self.mutated)?;
        }
        if let Some(unanswered) = self.outcomes.get(&Outcome::Unanswered) {
            writeln!(f, "unanswered   {unanswered}: mutants, or requests on a connection that the server was closing")?;
        }
        if self.resent > 0 {
            writeln!(f, "resent       {}, after the server closed a kept-alive connection", self.resent)?;
        }
        if self.unsent > 0 {
            writeln!(f, "unsent       {}: the rate needs more connections or a faster server", self.unsent)?;
        }
        self.aborted.iter().try_for_each(|why| writeln!(f, "ended early  {why}"))
    }
}
