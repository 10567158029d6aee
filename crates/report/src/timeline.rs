//! How coverage grew during each search of a suite.
//!
//! ```text
//! probity-timeline 1
//! search 1:12:0.01 40:31:0.02 90211:33:9.20
//! ```
//!
//! A sample is the runs so far, the edges reached, and the seconds. A search with only a counted budget has no seconds,
//! so that its suite repeats byte for byte.

use std::fmt::{self, Display, Formatter};
use std::path::Path;

use serde::Serialize;

use crate::Error;
use crate::stored::read_lines;

const HEADING: &str = "probity-timeline 1";
/// Of the samples within one such share of a search, and of its edges, only the last is kept.
const STEPS: u64 = 40;
const MOST_SEARCHES: usize = 50;

/// A moment of a search.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Sample {
    /// Since this search began.
    pub runs: u64,
    /// Edges that had been reached.
    pub edges: u64,
    /// Since `gen` began.
    pub seconds: Option<f64>,
}

/// The latest searches, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Timeline(Vec<Vec<Sample>>);

impl Timeline {
    /// Its name in a suite.
    pub const FILE_NAME: &str = "timeline.txt";

    /// Reads the file of a suite; empty if there is none.
    pub fn load(suite: &Path) -> Result<Self, Error> {
        let sample = |word: &str| {
            let mut fields = word.splitn(3, ':');
            let (runs, edges) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
            Some(Sample { runs, edges, seconds: fields.next().map(str::parse).transpose().ok()? })
        };
        let mut searches = Vec::new();
        read_lines(&suite.join(Self::FILE_NAME), HEADING, |line| {
            searches.push(line.strip_prefix("search ")?.split(' ').map(sample).collect::<Option<_>>()?);
            Some(())
        })?;
        Ok(Self(searches))
    }

    /// Adds a search, whose last sample is its end.
    pub fn add(&mut self, samples: &[Sample]) {
        let Some(end) = samples.last() else { return };
        let cell = |sample: &Sample| (sample.runs * STEPS / end.runs.max(1), sample.edges * STEPS / end.edges.max(1));
        self.0.push(samples.chunk_by(|one, next| cell(one) == cell(next)).filter_map(<[_]>::last).copied().collect());
        self.0.drain(..self.0.len().saturating_sub(MOST_SEARCHES));
    }
}

impl Display for Timeline {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "{HEADING}")?;
        for search in &self.0 {
            out.write_str("search")?;
            for Sample { runs, edges, seconds } in search {
                write!(out, " {runs}:{edges}")?;
                seconds.iter().try_for_each(|seconds| write!(out, ":{seconds:.2}"))?;
            }
            writeln!(out)?;
        }
        Ok(())
    }
}
