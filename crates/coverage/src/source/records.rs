//! Source coverage in a suite's coverage file: a keyword and a JSON array on each line.
//!
//! ```text
//! source ["/src/a.c","52f1c0de52f1c0de",false]
//! alias ["/link/a.c"]
//! part [3,"main",0,"statement",true]
//! decision [4,"main",0,"cc&",[...]]
//! ```

use std::fmt::{self, Formatter};

use serde_json::{from_str, json};

use super::{Condition, Decision, Logic, Site, SourceCoverage, SourceFile};

pub fn write_records(out: &mut Formatter<'_>, coverage: &SourceCoverage) -> fmt::Result {
    for (path, file) in &coverage.files {
        writeln!(out, "source {}", json!([&**path, file.digest, file.superseded]))?;
        for alias in &file.aliases {
            writeln!(out, "alias {}", json!([alias]))?;
        }
        for ((site, part), reached) in &file.parts {
            writeln!(out, "part {}", json!([site.line, site.function, site.ordinal, part, reached]))?;
        }
        for ((site, shape), decision) in &file.decisions {
            writeln!(out, "decision {}", json!([site.line, site.function, site.ordinal, shape, decision.conditions]))?;
        }
    }
    Ok(())
}

/// Files come in order, so any other record belongs to the last.
pub fn read_record(coverage: &mut SourceCoverage, keyword: &str, rest: &str) -> Option<()> {
    if keyword == "source" {
        let (path, digest, superseded): (String, _, _) = from_str(rest).ok()?;
        let is_last = coverage.files.last_key_value().is_none_or(|(last, _)| **last < *path);
        coverage.files.insert(path.into(), SourceFile { digest, superseded, ..SourceFile::default() });
        return is_last.then_some(());
    }
    let file = coverage.files.last_entry()?.into_mut();
    if keyword == "alias" {
        file.aliases.extend(from_str::<[String; 1]>(rest).ok()?);
    } else if keyword == "part" {
        let (line, function, ordinal, part, reached) = from_str(rest).ok()?;
        file.parts.insert((Site { line, function, ordinal }, part), reached);
    } else {
        let (line, function, ordinal, shape, conditions): (_, _, _, String, Vec<Condition>) = from_str(rest).ok()?;
        Logic::parse(&shape).filter(|logic| logic.conditions() == conditions.len())?;
        file.decisions.insert((Site { line, function, ordinal }, shape), Decision { conditions });
    }
    Some(())
}
