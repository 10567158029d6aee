//! Reads the option values that several commands take.

use std::time::Duration;

const LONGEST_TIME: Duration = Duration::from_secs(366 * 24 * 3600);
const LEAST_MEMORY: u64 = 1 << 20;

pub fn parse_time(text: &str) -> Result<Duration, String> {
    let time = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    let usable = time.filter(|time| (Duration::from_millis(1)..=LONGEST_TIME).contains(time));
    usable.ok_or_else(|| "expected a time from 1ms to a year, such as 30, 0.5, 90s or 5m".into())
}

/// As for `dd`, 1M and 1MiB are 2^20 bytes, and 1MB is 10^6.
pub fn parse_bytes(text: &str) -> Result<u64, String> {
    let config = parse_size::Config::new();
    let config = if text.ends_with(['b', 'B']) { config.with_decimal() } else { config.with_binary() };
    config.parse_size(text).map_err(|_| "expected bytes, or a number with a unit, such as 500, 64K or 1G".into())
}

pub fn parse_memory(text: &str) -> Result<u64, String> {
    let bytes = parse_bytes(text).ok().filter(|&bytes| bytes >= LEAST_MEMORY);
    bytes.ok_or_else(|| "expected at least 1M, as bytes or with a unit, such as 512M or 2G".into())
}

pub fn parse_mask(text: &str) -> probity_suite::Result<String> {
    probity_suite::Masks::new(&[text.to_owned()]).map(|_| text.to_owned())
}

#[test]
fn a_unit_means_the_same_for_memory_and_for_sizes() {
    for parse in [parse_bytes, parse_memory] {
        assert_eq!(["2M", "2MiB", "2MB"].map(parse), [2 << 20, 2 << 20, 2_000_000].map(Ok));
    }
}
