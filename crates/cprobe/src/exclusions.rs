//! lcov's exclusion comments. The preprocessor drops comments, so they are read from the source file itself.

use std::ops::RangeInclusive;

use crate::lex::lines;

/// The lines of one file that are left out.
#[derive(Default)]
pub struct Exclusions {
    everything: Vec<RangeInclusive<u32>>,
    branches: Vec<RangeInclusive<u32>>,
}

impl Exclusions {
    pub fn read(text: &str) -> Self {
        let mut exclusions = Self::default();
        if !text.contains("LCOV_EXCL_") {
            return exclusions;
        }
        for (line, number) in lines(text).zip(1..) {
            for mark in line.split("LCOV_EXCL_").skip(1) {
                let (ranges, mark) = match mark.strip_prefix("BR_") {
                    Some(mark) => (&mut exclusions.branches, mark),
                    None => (&mut exclusions.everything, mark),
                };
                match ranges.last_mut().filter(|last| *last.end() == u32::MAX) {
                    // As in lcov, the line that stops a section is not part of it.
                    Some(open) if mark.starts_with("STOP") => *open = *open.start()..=number - 1,
                    None if mark.starts_with("START") => ranges.push(number..=u32::MAX),
                    None if mark.starts_with("LINE") => ranges.push(number..=number),
                    _ => {}
                }
            }
        }
        exclusions
    }

    pub fn hides(&self, line: u32, is_branch: bool) -> bool {
        let holds = |ranges: &[RangeInclusive<u32>]| {
            ranges.get(ranges.partition_point(|range| *range.end() < line)).is_some_and(|range| range.contains(&line))
        };
        holds(&self.everything) || is_branch && holds(&self.branches)
    }
}
