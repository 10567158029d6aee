//! Which tests of a suite reach which code, with one line for each test so that it diffs well.
//!
//! ```text
//! probity-reach 1
//! places 52f1c0de52f1c0de
//! module "/src/divide"
//! all acbe
//! test "main-1" cb
//! ```
//!
//! [`Places`] numbers the lines and blocks of the suite's coverage, and `places` is their hash. `all` is the set that
//! every test without a fault reaches, and such a test has the rest of its own. A set is the lengths of the runs of places
//! that are by turns outside and inside it. Each length is in base 26, in letters, of which only the last is small.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::path::{Path, PathBuf};

use probity_coverage::{Coverage, layout};
use probity_model::ModuleAddress;
use serde::Serialize;
use serde_json::Value;

use crate::Error;
use crate::stored::read_lines;

const HEADING: &str = "probity-reach 1";

/// By the name of a test.
type Sets = BTreeMap<String, Vec<u32>>;

/// The lines of each source file in order, then the blocks of each module's functions that have no source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Places {
    files: BTreeMap<String, Group>,
    modules: BTreeMap<String, Group>,
    count: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
struct Group {
    /// The number of its first place.
    first: u32,
    /// Lines or addresses, sorted.
    keys: Vec<u64>,
}

impl Places {
    /// Numbers the places of a suite's own coverage.
    pub fn of(coverage: &Coverage) -> Self {
        let mut count = 0;
        let mut group = |mut keys: Vec<u64>| {
            keys.sort_unstable();
            count += keys.len() as u32;
            Group { first: count - keys.len() as u32, keys }
        };
        let files = coverage.lines().into_iter();
        let files = files.map(|(file, lines)| (file.to_string(), group(lines.into_keys().map(u64::from).collect())));
        let files = files.collect();
        let modules = coverage.modules.iter().map(|(name, module)| {
            let sourceless = module.functions.values().filter(|function| function.source.is_none());
            (name.clone(), group(sourceless.flat_map(|function| function.blocks.keys()).map(|start| start.0).collect()))
        });
        Self { files, modules: modules.collect(), count }
    }

    /// The number of a line, if it has code.
    pub fn line(&self, file: &str, line: u32) -> Option<u32> {
        let group = self.files.get(file)?;
        Some(group.first + group.keys.binary_search(&line.into()).ok()? as u32)
    }

    /// The numbers of the blocks without source that start from `start` up to `end`.
    pub fn blocks(&self, module: &str, start: ModuleAddress, end: ModuleAddress) -> std::ops::Range<u32> {
        let Some(Group { first, keys }) = self.modules.get(module) else { return 0..0 };
        let number = |address: ModuleAddress| first + keys.partition_point(|&key| key < address.0) as u32;
        number(start)..number(end)
    }

    fn hash(&self) -> String {
        let keys = self.files.values().chain(self.modules.values()).flat_map(|group| &group.keys);
        layout::hash(&Vec::from_iter(keys.flat_map(|key| key.to_le_bytes())))
    }
}

/// The places that each test reaches.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Reach {
    /// Where the modules were when they ran.
    #[serde(skip)]
    pub modules: Vec<PathBuf>,
    places: Places,
    /// Like the sets of `tests`, the sorted numbers at which it by turns begins and ends.
    all: Vec<u32>,
    tests: Sets,
}

impl Reach {
    /// Its name in a suite.
    pub const FILE_NAME: &str = "reach.txt";

    /// Each test comes with the numbers of its places, in any order. Those `with_faults` have no part in `all`.
    pub fn new(places: Places, modules: Vec<PathBuf>, mut tests: Sets, mut with_faults: Sets) -> Self {
        for numbers in tests.values_mut().chain(with_faults.values_mut()) {
            numbers.sort_unstable();
            numbers.dedup();
        }
        let mut takers = vec![0; places.count as usize];
        tests.values().flatten().for_each(|&number| takers[number as usize] += 1);
        let everyone = tests.len().max(1);
        let is_common = |number: &u32| takers[*number as usize] == everyone;
        tests.values_mut().for_each(|numbers| numbers.retain(|number| !is_common(number)));
        let tests = tests.into_iter().chain(with_faults).map(|(name, numbers)| (name, bounds(numbers.into_iter())));
        Self { modules, all: bounds((0..places.count).filter(is_common)), places, tests: tests.collect() }
    }

    /// Reads the file of a suite that has this coverage. If there is none for that, it knows no tests.
    pub fn load(suite: &Path, coverage: &Coverage) -> Result<Self, Error> {
        let (mut reach, mut is_current) = (Self { places: Places::of(coverage), ..Self::default() }, false);
        read_lines(&suite.join(Self::FILE_NAME), HEADING, |line| {
            match line.split_once(' ')? {
                ("places", hash) => is_current = hash == reach.places.hash(),
                ("module", path) => {
                    reach.modules.push(probity_coverage::restore_path(serde_json::from_str::<String>(path).ok()?))
                }
                ("all", set) => reach.all = decode(set)?,
                ("test", rest) => {
                    let (name, set) = rest.rsplit_once(' ')?;
                    reach.tests.insert(serde_json::from_str(name).ok()?, decode(set)?);
                }
                _ => return None,
            }
            Some(())
        })?;
        Ok(if is_current { reach } else { Self { modules: reach.modules, ..Self::default() } })
    }
}

impl Display for Reach {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "{HEADING}\nplaces {}", self.places.hash())?;
        self.modules.iter().try_for_each(|path| writeln!(out, "module {}", Value::from(path.to_string_lossy())))?;
        writeln!(out, "all {}", encode(&self.all))?;
        self.tests.iter().try_for_each(|(name, set)| writeln!(out, "test {} {}", Value::from(&**name), encode(set)))
    }
}

fn bounds(sorted: impl Iterator<Item = u32>) -> Vec<u32> {
    let mut bounds = Vec::new();
    for number in sorted {
        match bounds.last_mut() {
            Some(end) if *end == number => *end += 1,
            _ => bounds.extend([number, number + 1]),
        }
    }
    bounds
}

fn encode(bounds: &[u32]) -> String {
    let (mut text, mut before) = (String::new(), 0);
    for &bound in bounds {
        let length = bound - std::mem::replace(&mut before, bound);
        for power in (0..=length.max(1).ilog(26)).rev() {
            text.push(char::from(if power == 0 { b'a' } else { b'A' } + (length / 26u32.pow(power) % 26) as u8));
        }
    }
    if text.is_empty() { "-".into() } else { text }
}

fn decode(text: &str) -> Option<Vec<u32>> {
    let (mut bounds, mut length) = (Vec::<u32>::new(), 0u32);
    for letter in text.trim_start_matches('-').chars() {
        length = length.checked_mul(26)?.checked_add(letter.to_digit(36)?.checked_sub(10)?)?;
        if letter.is_ascii_lowercase() {
            bounds.push(bounds.last().unwrap_or(&0).checked_add(std::mem::take(&mut length))?);
        }
    }
    (length == 0 && bounds.len() % 2 == 0).then_some(bounds)
}
