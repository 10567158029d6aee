//! Gives any bytes to each of probity's readers, and then uses what was read. A fault is a panic, a crash or a hang.
//!
//! libFuzzer comes here from `fuzz/`, and `probity gen` from the example `read`.

mod c;
#[path = "../../probity/src/config.rs"]
mod config;
mod elf;
mod folder;
mod grammar;
mod settings;
mod text;
mod trace;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use probity_grammar::Notation;
use probity_report::{Format, Report};
use settings::{commands, subcommands};
use tempfile::TempDir;

/// Takes one input.
pub type Reader = fn(&[u8]);

const READERS: [(&str, Reader); 17] = [
    ("abnf", |data| grammar::read(Notation::Abnf, data)),
    ("antlr", |data| grammar::read(Notation::Antlr, data)),
    ("bnf", |data| grammar::read(Notation::Bnf, data)),
    ("c", c::read),
    ("coverage", text::coverage),
    ("dictionary", text::dictionary),
    ("diff", text::diff),
    ("dump", text::dump),
    ("elf", elf::read),
    ("iso", |data| grammar::read(Notation::Iso, data)),
    ("loader", elf::load),
    ("mask", text::mask),
    ("store", folder::store),
    ("suite", folder::suite),
    ("suppressions", text::suppressions),
    ("toml", settings::read),
    ("trace", trace::read),
];

/// The reader of this name, with the files that it needs in place. Panics if there is none.
pub fn prepare(name: &str) -> Reader {
    let found = READERS.iter().find(|reader| reader.0 == name);
    let (_, reader) = found.unwrap_or_else(|| panic!("name one of the readers {:?}", READERS.map(|reader| reader.0)));
    if matches!(name, "store" | "suite") {
        folder::copy_sample(name);
    }
    *reader
}

/// A folder of this process's own.
fn scratch() -> &'static Path {
    static FOLDER: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());
    FOLDER.path()
}

/// Writes a file in [`scratch`].
fn save(name: impl AsRef<Path>, contents: &[u8]) -> PathBuf {
    let path = scratch().join(name);
    fs::write(&path, contents).unwrap();
    path
}

/// Writes a report in the format that `choice` picks.
fn render(report: &Report, choice: usize) {
    use Format::*;
    let formats = [Text, Json, Lcov, Cobertura, Sarif, Drcov, Html];
    let _ = report.render(formats[choice % formats.len()]);
}
