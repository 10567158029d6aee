//! Defects in the Static Analysis Results Interchange Format, version 2.1.0.

use std::collections::BTreeSet;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use probity_base::printable;
use probity_coverage::{Defect, Frame, Place};
use serde_json::{Value, json};

use crate::defect::without_startup;
use crate::{Report, Sources, defect_heading};

const SCHEMA: &str = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
const ROOT: &str = "SRCROOT";
const IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

pub fn log(report: &Report) -> Value {
    let defects = || report.defects.iter().map(|shown| &shown.defect);
    let kinds: BTreeSet<_> = defects().map(|defect| defect.kind.to_string()).collect();
    let rules = kinds.iter().map(|kind| json!({"id": kind, "shortDescription": {"text": kind.replace('-', " ")}}));
    let root = report.sources.root().join("");
    json!({
        "$schema": SCHEMA,
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {"name": "probity", "version": env!("CARGO_PKG_VERSION"), "rules": Value::from_iter(rules)}},
            "originalUriBaseIds": {ROOT: artifact(&root.to_string_lossy())},
            "results": Value::from_iter(defects().map(|defect| result(defect, &report.sources))),
        }],
    })
}

fn result(defect: &Defect, sources: &Sources) -> Value {
    let stack = |what: &str, stack: &[Frame]| {
        let frames = without_startup(stack).iter().map(|frame| json!({"location": location(&frame.place, sources)}));
        json!({"message": message(what), "frames": Value::from_iter(frames)})
    };
    let earlier = defect.history.iter().map(|event| stack(&event.what, &event.stack));
    let fault = defect.fault.map(|fault| fault.to_string());
    let input = defect.input.as_ref().map(|input| format!("input: {input}"));
    let detail = Some(defect.detail.clone()).filter(|detail| !detail.is_empty());
    let text = Vec::from_iter([Some(defect_heading(defect)), detail, fault, input].into_iter().flatten()).join("; ");
    let acceptance =
        defect.accepted.iter().map(|why| json!({"kind": "external", "status": "accepted", "justification": why}));
    json!({
        "suppressions": Value::from_iter(acceptance),
        "ruleId": defect.kind,
        "level": "error",
        "message": message(&text),
        "locations": [location(&defect.place, sources)],
        "stacks": Value::from_iter([stack(&defect.kind.to_string(), &defect.stack)].into_iter().chain(earlier)),
        "properties": {"input": defect.input},
    })
}

/// In a message, square brackets would make a link and braces a placeholder.
fn message(text: &str) -> Value {
    let text = printable(text).replace('[', "\\[").replace(']', "\\]");
    json!({"text": text.replace('{', "{{").replace('}', "}}")})
}

fn location(place: &Place, sources: &Sources) -> Value {
    let physical = match (&place.file, place.line, &place.module) {
        (Some(file), Some(line @ 1..), _) => {
            json!({"artifactLocation": artifact(&sources.relative(file)), "region": {"startLine": line}})
        }
        (_, _, Some(module)) => {
            json!({"artifactLocation": {"uri": encoded(module)}, "address": {"absoluteAddress": place.offset}})
        }
        _ => json!({"address": {"absoluteAddress": place.offset}}),
    };
    let function = place.function.iter().map(|name| json!({"name": name, "kind": "function"}));
    json!({"physicalLocation": physical, "logicalLocations": Value::from_iter(function)})
}

fn artifact(path: &str) -> Value {
    if path.starts_with('/') {
        json!({"uri": format!("file://{}", encoded(path))})
    } else {
        json!({"uri": encoded(path), "uriBaseId": ROOT})
    }
}

fn encoded(path: &str) -> String {
    utf8_percent_encode(path, IN_PATHS).to_string()
}
