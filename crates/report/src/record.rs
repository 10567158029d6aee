//! Coverage by source file, as lcov and Cobertura want it. What ran without being counted has a count of 1.

use std::collections::BTreeMap;
use std::iter::repeat;
use std::sync::Arc;

use probity_base::printable;
use probity_coverage::source::{Part, SourceFile};
use probity_coverage::{Coverage, SourceLine};

#[derive(Default)]
pub struct Record {
    /// By name, which is a function's key in both formats: the first line, and the calls of all copies.
    pub functions: BTreeMap<String, (u32, u64)>,
    /// By line: how often each branch had each of its outcomes.
    pub branches: BTreeMap<u32, Vec<Vec<u64>>>,
    /// How often each line ran.
    pub lines: BTreeMap<u32, u64>,
}

/// One for each file that has lines.
pub fn records(coverage: &Coverage) -> Vec<(Arc<str>, Record)> {
    let mut records = BTreeMap::<&str, Record>::new();
    let modules = coverage.modules.values();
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
    records.extend(coverage.source.files.iter().map(|(path, file)| (&**path, Record::of_source(file))));
    let with_lines = coverage.lines().into_iter().map(|(file, lines)| {
        let count = |(line, ran): (u32, bool)| {
            (line, coverage.line_count(&SourceLine { file: file.clone(), line }).unwrap_or(ran.into()))
        };
        let record =
            Record { lines: lines.into_iter().map(count).collect(), ..records.remove(&*file).unwrap_or_default() };
        (file, record)
    });
    with_lines.collect()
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
}
