//! The tracefile format of `geninfo(1)`.

use std::fmt::{self, Formatter};

use probity_base::printable;
use probity_coverage::Count;

use crate::Report;
use crate::record::{Record, records};

/// Readers open each source file by its name, so bytes that are not UTF-8 stay as they are.
pub fn tracefile(report: &Report) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (file, record) in records(&report.coverage) {
        bytes.extend(b"TN:\nSF:");
        for chunk in report.sources.locate(&file).as_os_str().as_encoded_bytes().utf8_chunks() {
            bytes.extend([printable(chunk.valid()).as_bytes(), chunk.invalid()].concat());
        }
        bytes.extend(format!("\n{}end_of_record\n", fmt::from_fn(|out| write_record(out, &record))).bytes());
    }
    bytes
}

fn write_record(out: &mut Formatter<'_>, record: &Record) -> fmt::Result {
    for (name, (line, _)) in &record.functions {
        writeln!(out, "FN:{line},{name}")?;
    }
    for (name, (_, calls)) in &record.functions {
        writeln!(out, "FNDA:{calls},{name}")?;
    }
    write_count(out, "FN", record.functions.values().map(|&(_, calls)| calls > 0).collect())?;
    for (line, branches) in &record.branches {
        for (number, branch) in branches.iter().enumerate() {
            for (side, count) in branch.iter().enumerate() {
                let count = if branch.iter().all(|&count| count == 0) { "-".into() } else { count.to_string() };
                writeln!(out, "BRDA:{line},{number},{side},{count}")?;
            }
        }
    }
    write_count(out, "BR", record.branches.values().flatten().flatten().map(|&count| count > 0).collect())?;
    for (line, count) in &record.lines {
        writeln!(out, "DA:{line},{count}")?;
    }
    write_count(out, "L", record.lines.values().map(|&count| count > 0).collect())
}

fn write_count(out: &mut Formatter<'_>, prefix: &str, count: Count) -> fmt::Result {
    writeln!(out, "{prefix}F:{}\n{prefix}H:{}", count.total, count.covered)
}
