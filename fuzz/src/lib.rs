//! What several fuzz targets need.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use probity_report::{Format, Report};
use tempfile::TempDir;

/// A folder of this process's own.
pub fn scratch() -> &'static Path {
    static FOLDER: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());
    FOLDER.path()
}

/// Writes a file in [`scratch`].
pub fn save(name: &str, contents: &[u8]) -> PathBuf {
    let path = scratch().join(name);
    fs::write(&path, contents).unwrap();
    path
}

/// The first line, which says what the rest is, and the rest.
pub fn heading(data: &[u8]) -> Option<(&str, &[u8])> {
    let end = data.iter().position(|&byte| byte == b'\n')?;
    Some((str::from_utf8(&data[..end]).ok()?, &data[end + 1..]))
}

/// Writes a report in the format that `choice` picks.
pub fn render(report: &Report, choice: usize) {
    use Format::*;
    let formats = [Text, Json, Lcov, Cobertura, Sarif, Drcov, Html];
    let _ = report.render(formats[choice % formats.len()]);
}
