//! The JSON report.

use probity_coverage::{Coverage, ModuleCoverage, SourceLine};
use serde_json::{Value, json};

const VERSION: u32 = 1;

pub fn report(coverage: &Coverage) -> Value {
    let lines = coverage.lines();
    let files = coverage.totals_by_file().into_iter().map(|(file, totals)| {
        let numbers = |wanted: bool| -> Vec<u32> {
            let lines = lines.get(&file).into_iter().flatten();
            lines.filter(|&(_, &ran)| ran == wanted).map(|(&line, _)| line).collect()
        };
        let counts = numbers(true).into_iter().filter_map(|line| {
            Some((line.to_string(), coverage.line_count(&SourceLine { file: file.clone(), line })?))
        });
        json!({
            "file": &*file,
            "totals": totals,
            "covered_lines": numbers(true),
            "uncovered_lines": numbers(false),
            "source_probes": coverage.source.files.get(&file).map(crate::source::json),
            "line_counts": Value::from_iter(counts),
        })
    });
    json!({
        "version": VERSION,
        "totals": coverage.totals(),
        "modules": Value::from_iter(coverage.modules.iter().map(|(name, data)| module(name, data))),
        "files": Value::from_iter(files),
        "frontier": crate::frontier::json(coverage),
    })
}

fn module(name: &str, module: &ModuleCoverage) -> Value {
    let functions = module.functions.iter().map(|(entry, function)| {
        json!({
            "name": function.name,
            "offset": entry,
            "file": function.source.as_ref().map(|source| &*source.file),
            "line": function.source.as_ref().map(|source| source.line),
            "covered": function.is_covered(),
            "count": module.counts.blocks.get(entry),
        })
    });
    let unmeasured = &module.unmeasured;
    let lines = unmeasured.lines.iter().map(|source| json!({"file": &*source.file, "line": source.line}));
    json!({
        "name": name,
        "build": module.build,
        "totals": module.totals(),
        "functions": Value::from_iter(functions),
        "not_measured": {
            "lines": Value::from_iter(lines),
            "functions": unmeasured.functions,
            "blocks": unmeasured.blocks,
            "branches": unmeasured.branches,
        },
    })
}
