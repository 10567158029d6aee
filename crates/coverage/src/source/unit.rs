//! A unit's notes and probes as bytes: a file in a store, or part of what a bare-metal program hands over.
//!
//! ```text
//! probity-unit 1 LENGTH\n    then LENGTH bytes of notes, and either
//! P                          and a byte for each probe, or
//! zeros to the next page     and a byte for each probe, with zeros to the end of that page
//! ```
//!
//! The second form is a store's, where the running program maps the probes over its own.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use probity_base::{LARGEST_STORED, read_within};

use super::{Notes, Part, SourceCoverage, What};
use crate::{Store, StoreError};

/// The folder of units in a store.
pub const UNITS: &str = "units";
/// The section of a program that holds four words for each unit: the address and length of its encoded notes, and the
/// address and number of its probes.
pub const UNITS_SECTION: &str = "probity_units";

const MAGIC: &str = "probity-unit ";
const VERSION: u32 = 1;
const LONGEST_HEADER: usize = 64;
const PAGE: usize = probity_model::PAGE as usize;

/// Why bytes are not a unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnitError {
    /// They start wrongly.
    #[error("not a dump of source probes")]
    NotAUnit,
    /// Another version of probity compiled the program.
    #[error("source probes of format {0} are not known to this probity, which reads format {VERSION}")]
    Version(u32),
    /// They end too soon.
    #[error("the source probes are cut short")]
    CutShort,
    /// They make no sense.
    #[error("the source probes are damaged")]
    Damaged,
}

/// One translation unit after some runs.
struct Unit {
    notes: Notes,
    /// Not 0 for each probe that was reached.
    probes: Vec<u8>,
}

impl Notes {
    /// The header and the notes.
    pub fn encode(&self) -> Vec<u8> {
        let body = postcard::to_stdvec(self).expect("notes are plain data");
        [format!("{MAGIC}{VERSION} {}\n", body.len()).into_bytes(), body].concat()
    }

    /// Reads what [`Self::encode`] wrote, and gives its length.
    pub fn decode(bytes: &[u8]) -> Result<(Notes, usize), UnitError> {
        let rest = bytes.strip_prefix(MAGIC.as_bytes()).ok_or(UnitError::NotAUnit)?;
        let end = rest.iter().take(LONGEST_HEADER).position(|&byte| byte == b'\n').ok_or(UnitError::CutShort)?;
        let mut numbers = rest[..end].split(|&byte| byte == b' ').map(|word| str::from_utf8(word).ok()?.parse().ok());
        match numbers.next().flatten().ok_or(UnitError::Damaged)? {
            VERSION => {}
            other => return Err(UnitError::Version(other)),
        }
        let length = numbers.next().flatten().ok_or(UnitError::Damaged)? as usize;
        let body = rest[end + 1..].get(..length).ok_or(UnitError::CutShort)?;
        let notes = postcard::from_bytes(body).map_err(|_| UnitError::Damaged)?;
        Ok((notes, MAGIC.len() + end + 1 + length))
    }
}

/// A unit as `probity_dump` hands it over.
pub fn dump(encoded_notes: &[u8], probes: &[u8]) -> Vec<u8> {
    [encoded_notes, b"P", probes].concat()
}

/// The names of the functions in all the notes that a program's file holds, and whether all of each name got probes.
pub fn noted_functions(mut program: &[u8]) -> BTreeMap<String, bool> {
    let mut names = BTreeMap::new();
    while let Some(start) = memchr::memmem::find(program, MAGIC.as_bytes()) {
        let (notes, length) = Notes::decode(&program[start..]).unwrap_or((Notes::default(), MAGIC.len()));
        for function in notes.functions {
            let is_unchanged =
                function.items.iter().all(|item| matches!(item.what, What::Part(Part::Unmeasured(_), _)));
            *names.entry(function.name).or_insert(true) &= !is_unchanged;
        }
        program = &program[start + length..];
    }
    names
}

impl Unit {
    /// Reads one unit from the start of `bytes`, and moves past it.
    fn take(bytes: &mut &[u8]) -> Result<Unit, UnitError> {
        let (notes, length) = Notes::decode(bytes)?;
        let count = notes.probes as usize;
        let (start, room) = match bytes.get(length) {
            Some(b'P') => (length + 1, count),
            _ => ((length + 1).next_multiple_of(PAGE), (count + 1).next_multiple_of(PAGE)),
        };
        let probes = bytes.get(start..start + room).ok_or(UnitError::CutShort)?[..count].to_vec();
        *bytes = &bytes[start + room..];
        Ok(Unit { notes, probes })
    }

    fn coverage(&self) -> Result<SourceCoverage, UnitError> {
        self.notes.read(&self.probes).ok_or(UnitError::Damaged)
    }
}

impl SourceCoverage {
    /// Reads what `probity_dump` handed over, once or several times in a row.
    pub fn from_dump(mut bytes: &[u8]) -> Result<SourceCoverage, UnitError> {
        let mut coverage = Unit::take(&mut bytes)?.coverage()?;
        while !bytes.is_empty() {
            coverage.merge_older(Unit::take(&mut bytes)?.coverage()?);
        }
        Ok(coverage)
    }

    /// Reads a file that holds a dump.
    pub fn load_dump(path: &Path) -> Result<SourceCoverage, StoreError> {
        let bytes = read_within(path, LARGEST_STORED).map_err(StoreError::reading(path))?;
        Self::from_dump(&bytes).map_err(|cause| StoreError::Unit { path: path.into(), cause })
    }
}

impl Store {
    /// What source probes wrote. Of a file that was edited between runs, the text that ran last counts.
    pub fn source_coverage(&self) -> Result<SourceCoverage, StoreError> {
        let mut paths = self.list(UNITS)?;
        paths.sort_by_cached_key(|path| Reverse(fs::metadata(path).and_then(|file| file.modified()).ok()));
        let mut coverage = SourceCoverage::default();
        for path in paths {
            coverage.merge_older(SourceCoverage::load_dump(&path)?);
        }
        Ok(coverage)
    }
}
