//! Cobertura's XML, as `coverage-04.dtd` has it. A folder is a package, and a file is a class.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::time::UNIX_EPOCH;

use probity_base::markup;
use probity_coverage::Count;

use crate::Report;
use crate::record::{Record, records};

pub struct Document<'a>(pub &'a Report);

impl Display for Document<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let sources = &self.0.sources;
        let mut packages = BTreeMap::<String, Vec<(String, Record)>>::new();
        for (file, mut record) in records(&self.0.coverage) {
            // Here a branch belongs to a line, and optimised code has branches on lines that start no statement.
            record.branches.retain(|line, _| record.lines.contains_key(line));
            let file = sources.relative(&file);
            let folder = file.rsplit_once('/').map_or(".", |(folder, _)| folder);
            packages.entry(folder.into()).or_default().push((file, record));
        }
        let all = Rates::of(packages.values().flatten().map(|(_, record)| record));
        let Rates { lines, branches } = all;
        writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
        write!(out, r#"<coverage {all} lines-covered="{}" lines-valid="{}" "#, lines.covered, lines.total)?;
        write!(out, r#"branches-covered="{}" branches-valid="{}" "#, branches.covered, branches.total)?;
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        writeln!(out, r#"version="probity {}" timestamp="{now}">"#, env!("CARGO_PKG_VERSION"))?;
        writeln!(out, "<sources><source>{}</source></sources>", markup(&sources.root().to_string_lossy()))?;
        writeln!(out, "<packages>")?;
        for (folder, files) in &packages {
            let rates = Rates::of(files.iter().map(|(_, record)| record));
            writeln!(out, r#"<package name="{}" {rates}><classes>"#, markup(folder))?;
            files.iter().try_for_each(|(file, record)| write_class(out, &markup(file), record))?;
            writeln!(out, "</classes></package>")?;
        }
        writeln!(out, "</packages>\n</coverage>")
    }
}

fn write_class(out: &mut Formatter<'_>, file: &str, record: &Record) -> fmt::Result {
    writeln!(out, r#"<class name="{file}" filename="{file}" {}>"#, Rates::of([record].into_iter()))?;
    writeln!(out, "<methods>")?;
    for (name, (line, calls)) in &record.functions {
        let rates = Rates { lines: Count::from_iter([*calls > 0]), branches: Count::default() };
        write!(out, r#"  <method name="{}" signature="" {rates}>"#, markup(name))?;
        writeln!(out, r#"<lines><line number="{line}" hits="{calls}" branch="false"/></lines></method>"#)?;
    }
    writeln!(out, "</methods>\n<lines>")?;
    for (line, hits) in &record.lines {
        write!(out, r#"  <line number="{line}" hits="{hits}" "#)?;
        match outcomes(record.branches.get(line).into_iter()) {
            Count { total: 0, .. } => writeln!(out, r#"branch="false"/>"#)?,
            Count { covered, total } => {
                writeln!(out, r#"branch="true" condition-coverage="{}% ({covered}/{total})"/>"#, covered * 100 / total)?
            }
        }
    }
    writeln!(out, "</lines>\n</class>")
}

fn outcomes<'a>(lines: impl Iterator<Item = &'a Vec<Vec<u64>>>) -> Count {
    lines.flatten().flatten().map(|&count| count > 0).collect()
}

/// The attributes that every level has.
#[derive(Clone, Copy)]
struct Rates {
    lines: Count,
    branches: Count,
}

impl Rates {
    fn of<'a>(records: impl Iterator<Item = &'a Record> + Clone) -> Self {
        Self {
            lines: records.clone().flat_map(|record| record.lines.values()).map(|&hits| hits > 0).collect(),
            branches: outcomes(records.flat_map(|record| record.branches.values())),
        }
    }
}

impl Display for Rates {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let rate = |count: Count| if count.total == 0 { 1.0 } else { count.covered as f64 / count.total as f64 };
        write!(out, r#"line-rate="{}" branch-rate="{}" complexity="0""#, rate(self.lines), rate(self.branches))
    }
}
