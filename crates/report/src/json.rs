//! The JSON report.

use probity_coverage::{Coverage, ModuleCoverage};
use serde_json::{Value, json};

const VERSION: u32 = 1;

pub fn report(coverage: &Coverage) -> Value {
    let lines = coverage.lines();
    let files = coverage.totals_by_file().into_iter().map(|(file, totals)| {
        let numbers = |wanted: bool| -> Vec<u32> {
            let lines = lines.get(&file).into_iter().flatten();
            lines.filter(|&(_, &ran)| ran == wanted).map(|(&line, _)| line).collect()
        };
        json!({"file": &*file, "totals": totals, "covered_lines": numbers(true), "uncovered_lines": numbers(false)})
    });
    json!({
        "version": VERSION,
        "totals": coverage.totals(),
        "modules": Value::from_iter(coverage.modules.iter().map(|(name, data)| module(name, data))),
        "files": Value::from_iter(files),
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
        })
    });
    json!({"name": name, "build": module.build, "totals": module.totals(), "functions": Value::from_iter(functions)})
}
