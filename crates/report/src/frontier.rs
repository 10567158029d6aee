//! Why the branches at the edge of coverage were not covered.

use std::fmt::{self, Formatter};

use probity_base::printable;
use probity_coverage::{Coverage, Gap, Obstacle};
use serde_json::{Value, json};

/// Every one is listed, the one with the most code behind it first.
pub fn write_text(out: &mut Formatter<'_>, coverage: &Coverage, folder: &str) -> fmt::Result {
    let gaps = coverage.frontier();
    let Some(width) = gaps.iter().map(|gap| gap.obstacle.reason.phrase().len()).max() else { return Ok(()) };
    writeln!(out, "behind   {:width$}   branch that went only one way", "why not covered")?;
    for Gap { module, function, site, branch, obstacle } in gaps {
        let more = if obstacle.blocks_behind >= Obstacle::MOST_BLOCKS { "+" } else { "" };
        let behind = format!("{}{more}", obstacle.blocks_behind);
        let place = match &branch.source {
            Some(source) => format!("{}:{}", source.file.strip_prefix(folder).unwrap_or(&source.file), source.line),
            None => format!("{module}+{site:?}"),
        };
        let (reason, name) = (obstacle.reason.phrase(), printable(&function.name));
        writeln!(out, "{behind:>6}   {reason:width$}   {name} at {}", printable(&place))?;
    }
    writeln!(out)
}

pub fn json(coverage: &Coverage) -> Value {
    Value::from_iter(coverage.frontier().into_iter().map(|Gap { module, function, site, branch, obstacle }| {
        json!({
            "module": module,
            "offset": site,
            "function": function.name,
            "file": branch.source.as_ref().map(|source| &*source.file),
            "line": branch.source.as_ref().map(|source| source.line),
            "missing": if branch.taken { "not-taken" } else { "taken" },
            "blocks_behind": obstacle.blocks_behind,
            "reason": obstacle.reason,
        })
    }))
}
