//! The least coverage that a build must have.

use std::str::FromStr;

use probity_coverage::{Count, Totals};

use crate::Error;
use crate::text::{MEASURES, counts, percent};

/// A percentage, such as `80` or `branches=62.5`. Alone it is of lines, or of blocks where there is no DWARF.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Threshold {
    measure: Option<&'static str>,
    percent: f64,
}

impl FromStr for Threshold {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, number) = text.split_once('=').map_or((None, text), |(name, number)| (Some(name), number));
        let known = |name| MEASURES.into_iter().find(|&measure| measure == name);
        let measure = name.map(|name| known(name).ok_or(format!("the measures are {}", MEASURES.join(", "))));
        let percent = number.trim_end_matches('%').parse().ok().filter(|percent| (0.0..=100.0).contains(percent));
        Ok(Self { measure: measure.transpose()?, percent: percent.ok_or("a percentage is from 0 to 100")? })
    }
}

impl Threshold {
    /// A sentence if `counted` falls short. `measured` are the totals before a diff narrowed them: a change without
    /// code passes, and a measure that the program lacks is an error.
    pub fn shortfall(&self, measured: &Totals, counted: &Totals) -> Result<Option<String>, Error> {
        let has_only_blocks = measured.lines.total == 0 && measured.blocks.total > 0;
        let measure = self.measure.unwrap_or(if has_only_blocks { "blocks" } else { "lines" });
        let count = |totals| MEASURES.into_iter().zip(counts(totals)).find(|&(name, _)| name == measure);
        count(measured).filter(|(_, count)| count.total > 0).ok_or(Error::NotMeasured(measure))?;
        let is_short = |&(_, count): &(_, Count)| {
            count.total > 0 && (count.covered * 100) as f64 / (count.total as f64) < self.percent
        };
        Ok(count(counted).filter(is_short).map(|(_, count)| {
            format!("{measure} {}/{} ({}) is under {}%", count.covered, count.total, percent(count), self.percent)
        }))
    }
}
