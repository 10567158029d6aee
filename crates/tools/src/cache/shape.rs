//! The sizes of caches.

use std::fmt;
use std::num::NonZeroU64;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const DESCRIPTIONS: &str = "/sys/devices/system/cpu/cpu0/cache";
/// Sixteen bits number the sets of both first-level caches.
pub const MOST_FIRST_LINES: u64 = 1 << 15;
const MOST_LINES: u64 = 1 << 26;
const MOST_WAYS: u64 = 1024;
const LINE_SIZES: std::ops::RangeInclusive<u64> = 16..=4096;

/// One cache. It is written `SIZE,WAYS,LINE`, in bytes, as Cachegrind has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub(super) size: u64,
    pub(super) ways: u64,
    pub(super) line: u64,
}

/// Why there can be no such cache.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadShape(String);

impl Shape {
    fn new(size: u64, ways: u64, line: u64) -> Result<Self, BadShape> {
        Err(BadShape(if !line.is_power_of_two() || !LINE_SIZES.contains(&line) {
            format!("the line size must be a power of two from {} to {}", LINE_SIZES.start(), LINE_SIZES.end())
        } else if !(1..=MOST_WAYS).contains(&ways) {
            format!("there must be from 1 to {MOST_WAYS} ways")
        } else if size == 0 || !size.is_multiple_of(ways * line) {
            format!("the size must be a multiple of ways times line size, which is {}", ways * line)
        } else if size / line > MOST_LINES {
            format!("a cache may have at most {MOST_LINES} lines")
        } else {
            return Ok(Self { size, ways, line });
        }))
    }

    pub(super) fn lines(&self) -> u64 {
        self.size / self.line
    }

    pub(super) fn sets(&self) -> NonZeroU64 {
        NonZeroU64::new(self.lines() / self.ways).expect("a cache has a set")
    }
}

impl FromStr for Shape {
    type Err = BadShape;

    fn from_str(text: &str) -> Result<Self, BadShape> {
        match text.split(',').map(str::parse).collect::<Result<Vec<u64>, _>>().as_deref() {
            Ok(&[size, ways, line]) => Self::new(size, ways, line),
            _ => Err(BadShape("expected size, ways and line size, such as 32768,8,64".into())),
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} B, {} B, {}-way associative", self.size, self.line, self.ways)
    }
}

/// The caches for instructions and for data, and the last level behind both.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Shapes {
    pub(super) i1: Shape,
    pub(super) d1: Shape,
    pub(super) ll: Shape,
}

impl Shapes {
    /// What is not given is as this machine has it.
    pub fn new(i1: Option<Shape>, d1: Option<Shape>, ll: Option<Shape>) -> Result<Self, BadShape> {
        let real: Vec<_> = (0..).map_while(describe).collect();
        let choose = |given: Option<Shape>, name: &str, kind: &str| {
            // The levels are listed in order.
            let found = real.iter().rfind(|(real_kind, _)| real_kind == kind).and_then(|(_, shape)| *shape);
            match given.or(found) {
                None => Err(BadShape(format!("{DESCRIPTIONS} does not describe the {name} cache; give --{name}"))),
                Some(shape) if name != "LL" && shape.lines() > MOST_FIRST_LINES => {
                    Err(BadShape(format!("the {name} cache may have at most {MOST_FIRST_LINES} lines")))
                }
                Some(shape) => Ok(shape),
            }
        };
        Ok(Self {
            i1: choose(i1, "I1", "Instruction")?,
            d1: choose(d1, "D1", "Data")?,
            ll: choose(ll, "LL", "Unified")?,
        })
    }
}

/// The type and shape of one of the first processor's caches.
fn describe(index: u32) -> Option<(String, Option<Shape>)> {
    let read =
        |name| Some(std::fs::read_to_string(format!("{DESCRIPTIONS}/index{index}/{name}")).ok()?.trim().to_owned());
    let number = |name| read(name)?.trim_end_matches('K').parse::<u64>().ok();
    let shape =
        || Shape::new(number("size")? << 10, number("ways_of_associativity")?, number("coherency_line_size")?).ok();
    Some((read("type")?, shape()))
}
