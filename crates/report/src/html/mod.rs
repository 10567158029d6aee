//! One page that holds everything: the data as JSON, and the scripts of `web/` that draw it.
//!
//! Each listing has JSON of its own, which the page parses only when that is opened. `web/types.d.ts` describes the data.

mod listings;
mod machine;

use std::collections::BTreeSet;

use probity_base::markup;
use probity_coverage::source::Part;
use probity_coverage::{Count, Frame, SourceLine};
use probity_model::ModuleAddress;
use serde::Serialize;
use serde_json::{Value, json};

use crate::defect::without_startup;
use crate::text::{Remarks, common_folder};
use crate::{Report, ShownDefect, summary};

/// What tells a page of probity's from any other.
pub const GENERATOR: &str = r#"<meta name="generator" content="probity">"#;

const STYLE: &str = concat!(include_str!("../../web/style.css"), include_str!("../../web/listing.css"));
const SCRIPTS: [&str; 10] = [
    include_str!("../../web/dom.js"),
    include_str!("../../web/data.js"),
    include_str!("../../web/table.js"),
    include_str!("../../web/plot.js"),
    include_str!("../../web/overview.js"),
    include_str!("../../web/lists.js"),
    include_str!("../../web/syntax.js"),
    include_str!("../../web/details.js"),
    include_str!("../../web/listing.js"),
    include_str!("../../web/main.js"),
];
/// The page can load nothing, and cannot turn a string into markup.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:; \
    require-trusted-types-for 'script'";

/// A file and a line, or a module and an address.
type At<'a> = (&'a str, u64);

#[derive(Serialize)]
struct FunctionRow<'a> {
    name: &'a str,
    at: At<'a>,
    /// Its blocks, or its statements if it has source probes.
    parts: Count,
    ran: bool,
}

pub fn page(report: &Report) -> String {
    let coverage = &report.coverage;
    let (units, listings): (Vec<_>, Vec<_>) = listings::all(report).into_iter().unzip();
    let files = units.iter().filter(|unit| !unit.is_module).map(|unit| unit.path.as_str());
    let folder = common_folder(files);
    let modules = Vec::from_iter(coverage.modules.keys().map(String::as_str)).join(", ");
    let project = report.sources.root().file_name().unwrap_or_default().to_string_lossy();
    let title = if modules.is_empty() { &*project } else { &modules };
    let totals = coverage.totals();
    let gaps = coverage.frontier().into_iter().map(|gap| {
        let at = at(&gap.branch.source, gap.module, gap.site);
        json!({"name": gap.function.name, "at": at, "obstacle": listings::Why::from(gap.obstacle)})
    });
    let suites = report.suites.iter().map(
        |suite| json!({"name": suite.name, "tests": suite.tests, "reach": suite.reach, "timeline": suite.timeline}),
    );
    let data = json!({
        "title": title,
        "version": env!("CARGO_PKG_VERSION"),
        "base": report.changes.as_ref().map(|changes| &changes.base),
        "totals": totals,
        "remarks": Vec::from_iter(Remarks(coverage).to_string().lines()),
        "folder": folder,
        "units": units,
        "functions": functions(report),
        "gaps": Value::from_iter(gaps),
        "defects": Value::from_iter(report.defects.iter().map(defect)),
        "suites": Value::from_iter(suites),
    });

    let mut page = format!(
        "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\n\
         {GENERATOR}\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <link rel=\"icon\" href=\"data:,\">\n<title>Coverage of {}</title>\n<style>\n{STYLE}</style>\n</head>\n<body>\n\
         <noscript><p>{}. The rest of this report needs JavaScript.</p></noscript>\n",
        markup(title),
        summary(&totals),
    );
    embed(&mut page, "report", &data);
    // The overview is drawn while the browser still reads the listings.
    page.extend(["<script>\n\"use strict\";\n"].into_iter().chain(SCRIPTS).chain(["</script>\n"]));
    for (index, listing) in listings.iter().enumerate() {
        embed(&mut page, &format!("listing-{index}"), listing);
    }
    page + "</body>\n</html>\n"
}

/// With no `<` in it, no text can end its element.
fn embed(page: &mut String, id: &str, data: &impl Serialize) {
    let json = serde_json::to_string(data).expect("a report is plain data");
    page.extend(["<script type=\"application/json\" id=\"", id, "\">", &json.replace('<', "\\u003c"), "</script>\n"]);
}

fn at<'a>(source: &'a Option<SourceLine>, module: &'a str, address: ModuleAddress) -> At<'a> {
    source.as_ref().map_or((module, address.0), |source| (&source.file, source.line.into()))
}

fn functions(report: &Report) -> Vec<FunctionRow<'_>> {
    let mut rows = Vec::new();
    for (name, module) in &report.coverage.modules {
        rows.extend(module.functions.iter().map(|(&entry, function)| FunctionRow {
            name: &function.name,
            at: at(&function.source, name, entry),
            parts: function.blocks.values().copied().collect(),
            ran: function.is_covered(),
        }));
    }
    for (path, file) in &report.coverage.source.files {
        for ((site, part), &ran) in &file.parts {
            let current = rows.last_mut().filter(|row| row.name == site.function);
            match (part, current) {
                (Part::Function, _) => {
                    let at = (&**path, site.line.into());
                    rows.push(FunctionRow { name: &site.function, at, parts: Count::default(), ran });
                }
                (Part::Statement, Some(row)) => row.parts.extend([ran]),
                _ => {}
            }
        }
    }
    // The copies of a header's function in several modules are listed once, as the one that ran furthest.
    rows.sort_by_key(|row| std::cmp::Reverse(row.parts.covered));
    let mut seen = BTreeSet::new();
    rows.retain(|row| seen.insert((row.at, row.name)));
    rows
}

fn defect(ShownDefect { defect, case }: &ShownDefect) -> Value {
    let stack = |what: &str, stack: &[Frame]| json!({"what": what, "frames": without_startup(stack)});
    let earlier = defect.history.iter().map(|event| stack(&event.what, &event.stack));
    json!({
        "kind": defect.kind,
        "place": defect.place,
        "detail": defect.detail,
        "fault": defect.fault.map(|fault| fault.to_string()),
        "accepted": defect.accepted,
        "path": defect.input,
        "case": case,
        "stacks": Value::from_iter([stack("", &defect.stack)].into_iter().chain(earlier)),
    })
}
