//! `probity load`: its options.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use clap::builder::{RangedU64ValueParser, TypedValueParser};
use probity_base::{counted, show_path};
use probity_load::Settings;
use probity_sentences::Folder;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::grammar::Source;
use super::values::parse_time;

const EXAMPLES: &str = "\
Examples:
  probity load http.bnf --to localhost:8080                      As fast as it goes, for 10 seconds
  probity load http.bnf --to localhost:8080 --rate 500 --time 1m
  probity load http.bnf --to localhost:8080 -n 10000 --mutate 5%

Requests are real and may change the server's data. Ctrl-C reports what has been sent.
Exit status: 0 if all went well, 1 for a 5xx, a reset or a time-out, 2 for wrong usage or if no connection can be made.";

const MOST_CONNECTIONS: u64 = 65_535;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// The server. Requests go nowhere else, in plain HTTP/1.x
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_server)]
    to: String,
    /// How many requests
    #[arg(short = 'n', long, value_name = "COUNT", conflicts_with = "time")]
    count: Option<u64>,
    /// How long to send them, such as 30, 90s or 5m [default: 10s, unless there is a count]
    #[arg(long, value_name = "T", value_parser = parse_time)]
    time: Option<Duration>,
    /// The most connections at a time
    #[arg(short, long, value_name = "N", default_value = "10")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=MOST_CONNECTIONS).try_map(NonZeroUsize::try_from))]
    connections: NonZeroUsize,
    /// Requests a second. Latency then counts from when each was due [default: as fast as responses come]
    #[arg(long, value_name = "N", value_parser = parse_rate)]
    rate: Option<f64>,
    /// The share of requests to mutate, such as 0.05 or 5%
    #[arg(long, value_name = "SHARE", default_value = "0", value_parser = parse_share)]
    mutate: f64,
    /// A request that takes longer is a time-out
    #[arg(long, value_name = "T", default_value = "5s", value_parser = parse_time)]
    timeout: Duration,
    /// Seeds the requests
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Where to save requests that drew a 5xx, a reset or a time-out. They replace those of an earlier run
    #[arg(short, long, value_name = "DIR", default_value = "probity-load")]
    out: PathBuf,
    /// Also write the report as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let language = args.source.language()?;
    let mut folder = Folder::open(&args.out, "request")?;
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, stop.clone())?;
        signal_hook::flag::register(signal, stop.clone())?;
    }
    let Args { count, time, connections, rate, timeout, seed, .. } = args;
    let settings = Settings { server: args.to, count, time, connections, rate, mutated: args.mutate, timeout, seed };
    let report = probity_load::run(&language, &settings, &stop)?;

    let mut text = report.to_string();
    for failure in &report.failures {
        folder.add(&failure.outcome.to_string(), &failure.request)?;
    }
    if !report.failures.is_empty() {
        let failed = counted(report.failed() as usize, "failed request");
        text += &format!("saved        {} of {failed} in {}\n", report.failures.len(), show_path(&args.out));
    }
    let printed = io::stdout().write_all(text.as_bytes());
    if let Some(path) = &args.json {
        super::output::write_whole(path, report.json().as_ref())?;
    }
    printed?;
    Ok(ExitCode::from(u8::from(report.failed() > 0 || report.aborted.is_some())))
}

fn parse_server(text: &str) -> Result<String, &'static str> {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok() => {
            Ok(text.to_owned())
        }
        _ => Err("expected HOST:PORT, such as localhost:8080, with no scheme or path; paths come from the grammar"),
    }
}

fn parse_rate(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|rate| (1e-3..=1e9).contains(rate)).ok_or("expected a number from 0.001 to 1000000000")
}

fn parse_share(text: &str) -> Result<f64, &'static str> {
    let share = text
        .strip_suffix('%')
        .map_or_else(|| text.parse(), |percent| percent.parse().map(|percent: f64| percent / 100.0));
    share.ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("expected a share from 0 to 1, or from 0% to 100%")
}
