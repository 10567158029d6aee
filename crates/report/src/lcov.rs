//! The tracefile format of `geninfo(1)`. What ran without being counted has a count of 1.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::iter::repeat;

use probity_coverage::source::{Part, SourceFile};
use probity_coverage::{Count, Coverage, SourceLine};

use crate::printable;

pub struct Tracefile<'a>(pub &'a Coverage);

#[derive(Default)]
struct Record {
    /// By name, which is a function's key in this format: the first line, and the calls of all copies.
    functions: BTreeMap<String, (u32, u64)>,
    /// By line: how often each branch had each of its outcomes.
    branches: BTreeMap<u32, Vec<Vec<u64>>>,
}

impl Display for Tracefile<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let mut records = BTreeMap::<&str, Record>::new();
        let modules = self.0.modules.values();
        for (counts, (entry, function)) in modules.flat_map(|module| repeat(&module.counts).zip(&module.functions)) {
            if let Some(source) = &function.source {
                let functions = &mut records.entry(&source.file).or_default().functions;
                // lcov 1 ends a name at its first comma.
                let mut name = printable(&function.name).replace(',', ";");
                if functions.get(&name).is_some_and(|&(line, _)| line != source.line) {
                    name = format!("{name}:{}", source.line);
                }
                let (_, calls) = functions.entry(name).or_insert((source.line, 0));
                *calls = counts
                    .blocks
                    .get(entry)
                    .map_or(u64::from(function.is_covered()).max(*calls), |more| calls.saturating_add(*more));
            }
            for (&site, branch) in &function.branches {
                if let Some(source) = &branch.source {
                    let count = |taken, seen| counts.outcomes.get(&(site, taken)).copied().unwrap_or(u64::from(seen));
                    let outcomes = vec![count(true, branch.taken), count(false, branch.not_taken)];
                    records.entry(&source.file).or_default().branches.entry(source.line).or_default().push(outcomes);
                }
            }
        }
        records.extend(self.0.source.files.iter().map(|(path, file)| (&**path, Record::of_source(file))));
        for (file, lines) in self.0.lines() {
            writeln!(out, "TN:\nSF:{}", printable(&file))?;
            records.remove(&*file).unwrap_or_default().write(out)?;
            for (&line, &ran) in &lines {
                let count = self.0.line_count(&SourceLine { file: file.clone(), line });
                writeln!(out, "DA:{line},{}", count.unwrap_or(ran.into()))?;
            }
            write_count(out, "L", lines.into_values().collect())?;
            writeln!(out, "end_of_record")?;
        }
        Ok(())
    }
}

impl Record {
    /// The outcomes on a line make one branch, since those of a `switch` lie on many.
    fn of_source(file: &SourceFile) -> Self {
        let mut record = Self::default();
        for ((site, part), &reached) in &file.parts {
            match part {
                Part::Function => drop(record.functions.insert(printable(&site.function), (site.line, reached.into()))),
                Part::Outcome(_) => {
                    record.branches.entry(site.line).or_insert(vec![Vec::new()])[0].push(reached.into())
                }
                Part::Statement | Part::Unmeasured(_) => {}
            }
        }
        record
    }

    fn write(&self, out: &mut Formatter<'_>) -> fmt::Result {
        for (name, (line, _)) in &self.functions {
            writeln!(out, "FN:{line},{name}")?;
        }
        for (name, (_, calls)) in &self.functions {
            writeln!(out, "FNDA:{calls},{name}")?;
        }
        write_count(out, "FN", self.functions.values().map(|&(_, calls)| calls > 0).collect())?;
        for (line, branches) in &self.branches {
            for (number, branch) in branches.iter().enumerate() {
                for (side, count) in branch.iter().enumerate() {
                    let count = if branch.iter().all(|&count| count == 0) { "-".into() } else { count.to_string() };
                    writeln!(out, "BRDA:{line},{number},{side},{count}")?;
                }
            }
        }
        write_count(out, "BR", self.branches.values().flatten().flatten().map(|&count| count > 0).collect())
    }
}

fn write_count(out: &mut Formatter<'_>, prefix: &str, count: Count) -> fmt::Result {
    writeln!(out, "{prefix}F:{}\n{prefix}H:{}", count.total, count.covered)
}
