//! The report for a terminal.

use std::cmp::Reverse;
use std::fmt::{self, Display, Formatter};
use std::path::Path;

use probity_base::printable;
use probity_coverage::{Count, Coverage, Totals, Unmeasured};

use crate::Report;

pub const MEASURES: [&str; 7] = ["lines", "functions", "blocks", "branches", "statements", "conditions", "mcdc"];
const MOST_FUNCTIONS: usize = 30;

/// One line, such as `lines 9/10 (90.0%), functions 2/2 (100.0%), ...`. It leaves out what was not measured.
pub fn summary(totals: &Totals) -> String {
    let measured = MEASURES.into_iter().zip(counts(totals)).filter(|(_, count)| count.total > 0);
    let parts: Vec<_> = measured
        .map(|(name, count)| format!("{name} {}/{} ({})", count.covered, count.total, percent(count)))
        .collect();
    if parts.is_empty() { "no code was measured".into() } else { parts.join(", ") }
}

/// In the order of [`MEASURES`].
pub fn counts(totals: &Totals) -> [Count; 7] {
    [totals.lines, totals.functions, totals.blocks, totals.branches, totals.statements, totals.conditions, totals.mcdc]
}

/// Rounded down, so that 100% means all.
pub fn percent(count: Count) -> String {
    let tenths = count.covered * 1000 / count.total;
    format!("{}.{}%", tenths / 10, tenths % 10)
}

pub struct Tables<'a>(pub &'a Report);

impl Display for Tables<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let coverage = &self.0.coverage;
        if let Some(changes) = &self.0.changes {
            writeln!(out, "Only the lines that changed since {} count.\n", printable(&changes.base))?;
        }
        let modules = coverage.modules.iter().map(|(name, module)| (name.as_str(), module.totals()));
        if !coverage.modules.is_empty() {
            write_table(out, "module", modules)?;
        }

        let files = coverage.totals_by_file();
        let folder = common_folder(files.keys().map(|file| &**file));
        if !files.is_empty() {
            let heading = if folder.is_empty() { "file".into() } else { format!("file in {folder}") };
            write_table(out, &heading, files.iter().map(|(file, &totals)| (&file[folder.len()..], totals)))?;
        }
        if self.0.changes.is_some() {
            write_missed_lines(out, coverage, folder)?;
        }
        write_uncovered(out, coverage, folder)?;
        crate::frontier::write_text(out, coverage, folder)?;
        crate::source::write_text(out, &coverage.source, folder)?;

        writeln!(out, "Total: {}", summary(&coverage.totals()))?;
        write!(out, "{}", Remarks(coverage))
    }
}

/// What the totals do not hold, one sentence a line.
pub struct Remarks<'a>(pub &'a Coverage);

impl Display for Remarks<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let coverage = self.0;
        crate::source::write_remarks(out, &coverage.source)?;
        for (name, module) in &coverage.modules {
            let Unmeasured { lines, functions, blocks, branches } = &module.unmeasured;
            if module.lines.is_empty() && lines.is_empty() {
                writeln!(out, "{} has no DWARF, so its lines are not measured.", printable(name))?;
            }
            let sizes = ["lines", "functions", "blocks", "branches"].into_iter();
            let sizes = sizes.zip([lines.len(), functions.len(), blocks.len(), 2 * branches.len()]);
            let parts: Vec<_> =
                sizes.filter(|&(_, size)| size > 0).map(|(name, size)| format!("{name} {size}")).collect();
            if !parts.is_empty() {
                writeln!(out, "Not measured in {}, and in no total: {}", printable(name), parts.join(", "))?;
            }
        }
        Ok(())
    }
}

/// The deepest folder that holds all the files, with its last slash; empty if that is the root.
pub fn common_folder<'a>(mut files: impl Iterator<Item = &'a str> + Clone) -> &'a str {
    let all = files.clone();
    let first = files.next().unwrap_or_default();
    let mut folders = first.rmatch_indices('/').map(|(slash, _)| &first[..=slash]);
    let folder = folders.find(|folder| all.clone().all(|file| file.starts_with(folder)));
    folder.filter(|folder| Path::new(folder).parent().is_some()).unwrap_or_default()
}

/// Names come last, so that a long one does not push the numbers apart.
fn write_table<'a>(
    out: &mut Formatter<'_>,
    heading: &str,
    rows: impl Iterator<Item = (&'a str, Totals)>,
) -> fmt::Result {
    let cell = |count: Count| match count.total {
        0 => "-".into(),
        total => format!("{}/{total} {:>6}", count.covered, percent(count)),
    };
    let mut table = vec![(MEASURES.map(String::from), heading)];
    table.extend(rows.map(|(name, totals)| (counts(&totals).map(cell), name)));
    let widths: [usize; 7] =
        std::array::from_fn(|column| table.iter().map(|(cells, _)| cells[column].len()).max().unwrap_or(0));
    let is_measured: [bool; 7] = std::array::from_fn(|column| table[1..].iter().any(|(cells, _)| cells[column] != "-"));
    for (cells, name) in &table {
        // A measure that no row has gets no column.
        for column in (0..MEASURES.len()).filter(|&column| is_measured[column]) {
            write!(out, "{:>1$}   ", cells[column], widths[column])?;
        }
        writeln!(out, "{}", printable(name))?;
    }
    writeln!(out)
}

fn write_uncovered(out: &mut Formatter<'_>, coverage: &Coverage, folder: &str) -> fmt::Result {
    let mut uncovered = Vec::new();
    for (name, module) in &coverage.modules {
        let functions = module.functions.iter().filter(|(_, function)| !function.is_covered());
        uncovered.extend(functions.map(|(entry, function)| (name, entry, function)));
    }
    if uncovered.is_empty() {
        return Ok(());
    }
    uncovered.sort_by_key(|(_, _, function)| Reverse(function.blocks.len()));
    writeln!(out, "blocks   function that never ran")?;
    for (module, entry, function) in uncovered.iter().take(MOST_FUNCTIONS) {
        let place = match &function.source {
            Some(source) => format!("{}:{}", &source.file[folder.len()..], source.line),
            None => format!("{module}+{entry:?}"),
        };
        writeln!(out, "{:>6}   {} at {}", function.blocks.len(), printable(&function.name), printable(&place))?;
    }
    if uncovered.len() > MOST_FUNCTIONS {
        writeln!(out, "         ... and {} more; --format json lists them all", uncovered.len() - MOST_FUNCTIONS)?;
    }
    writeln!(out)
}

/// A range reaches across the lines that have no code.
fn write_missed_lines(out: &mut Formatter<'_>, coverage: &Coverage, folder: &str) -> fmt::Result {
    let mut rows = String::new();
    for (file, lines) in coverage.lines() {
        for run in Vec::from_iter(lines).chunk_by(|one, next| one.1 == next.1).filter(|run| !run[0].1) {
            let end = run[1..].last().map(|(last, _)| format!("-{last}")).unwrap_or_default();
            rows += &format!("  {}:{}{end}\n", printable(&file[folder.len()..]), run[0].0);
        }
    }
    if rows.is_empty() { Ok(()) } else { writeln!(out, "Changed lines that never ran\n{rows}") }
}
