//! The tracefile format of `geninfo(1)`. Counts are 0 or 1, as probity records only whether something ran.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use probity_coverage::{Branch, Count, Coverage};

use crate::printable;

pub struct Tracefile<'a>(pub &'a Coverage);

#[derive(Default)]
struct Record<'a> {
    /// By name, which is a function's key in this format: the first line, and whether any copy ran.
    functions: BTreeMap<String, (u32, bool)>,
    branches: BTreeMap<u32, Vec<&'a Branch>>,
}

impl Display for Tracefile<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let mut records = BTreeMap::<&str, Record>::new();
        for function in self.0.functions() {
            if let Some(source) = &function.source {
                let functions = &mut records.entry(&source.file).or_default().functions;
                // lcov 1 ends a name at its first comma.
                let mut name = printable(&function.name).replace(',', ";");
                if functions.get(&name).is_some_and(|&(line, _)| line != source.line) {
                    name = format!("{name}:{}", source.line);
                }
                functions.entry(name).or_insert((source.line, false)).1 |= function.is_covered();
            }
            for branch in function.branches.values() {
                if let Some(source) = &branch.source {
                    records.entry(&source.file).or_default().branches.entry(source.line).or_default().push(branch);
                }
            }
        }
        for (file, lines) in self.0.lines() {
            writeln!(out, "TN:\nSF:{}", printable(&file))?;
            records.remove(&*file).unwrap_or_default().write(out)?;
            for (line, &ran) in &lines {
                writeln!(out, "DA:{line},{}", u8::from(ran))?;
            }
            write_count(out, "L", lines.into_values().collect())?;
            writeln!(out, "end_of_record")?;
        }
        Ok(())
    }
}

impl Record<'_> {
    fn write(&self, out: &mut Formatter<'_>) -> fmt::Result {
        for (name, (line, _)) in &self.functions {
            writeln!(out, "FN:{line},{name}")?;
        }
        for (name, &(_, ran)) in &self.functions {
            writeln!(out, "FNDA:{},{name}", u8::from(ran))?;
        }
        write_count(out, "FN", self.functions.values().map(|&(_, ran)| ran).collect())?;
        for (line, branches) in &self.branches {
            for (number, branch) in branches.iter().enumerate() {
                let reached = branch.taken || branch.not_taken;
                for (side, seen) in branch.outcomes().into_iter().enumerate() {
                    let count = if seen {
                        "1"
                    } else if reached {
                        "0"
                    } else {
                        "-"
                    };
                    writeln!(out, "BRDA:{line},{number},{side},{count}")?;
                }
            }
        }
        write_count(out, "BR", self.branches.values().flatten().flat_map(|branch| branch.outcomes()).collect())
    }
}

fn write_count(out: &mut Formatter<'_>, prefix: &str, count: Count) -> fmt::Result {
    writeln!(out, "{prefix}F:{}\n{prefix}H:{}", count.total, count.covered)
}
