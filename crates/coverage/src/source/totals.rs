//! How source coverage enters the totals. Where a file has source probes, they speak for it: its object code holds the
//! probes' own jumps.

use std::path::Path;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Condition, Part, SourceFile};
use crate::{Coverage, Totals};

impl SourceFile {
    /// Adds all but its lines, which [`Coverage::lines`] has.
    pub(crate) fn add_to(&self, totals: &mut Totals) {
        for ((_, part), &reached) in &self.parts {
            match part {
                Part::Function => totals.functions.extend([reached]),
                Part::Statement => totals.statements.extend([reached]),
                Part::Outcome(_) => totals.branches.extend([reached]),
                Part::Unmeasured(_) => {}
            }
        }
        let conditions = self.decisions.values().flat_map(|decision| &decision.conditions);
        let counted = conditions.filter(|condition| !condition.constant);
        totals.conditions.extend(counted.clone().flat_map(|condition| condition.seen));
        totals.mcdc.extend(counted.map(Condition::is_independent));
    }
}

impl Coverage {
    /// Drops the object code of the files that have source probes.
    pub(crate) fn prefer_source(&mut self) {
        let files = &self.source.files;
        if files.is_empty() {
            return;
        }
        // The notes resolve links in a path, and DWARF does not.
        let aliases: FxHashSet<_> = files.values().flat_map(|file| &file.aliases).map(String::as_str).collect();
        let is_link_to_probed =
            |file: &str| Path::new(file).canonicalize().is_ok_and(|real| files.contains_key(&*real.to_string_lossy()));
        let mut verdicts = FxHashMap::default();
        let mut is_probed = |file: &Arc<str>| {
            files.contains_key(file)
                || aliases.contains(&**file)
                || *verdicts.entry(file.clone()).or_insert_with(|| is_link_to_probed(file))
        };
        let parts = files.values().flat_map(|file| file.parts.keys());
        let functions = parts.filter(|(_, part)| matches!(part, Part::Function | Part::Unmeasured(_)));
        let names: FxHashSet<_> = functions.map(|(site, _)| site.function.as_str()).collect();
        self.modules.retain(|_, module| {
            let had_functions = !module.functions.is_empty();
            module.lines.retain(|file, _| !is_probed(file));
            module.functions.retain(|entry, function| match &function.source {
                Some(start) => !is_probed(&start.file),
                // The name is `f.part.0` or the like for a compiler's copy of `f`.
                None => {
                    let name = function.name.split('.').next().unwrap_or_default();
                    !(module.probed.contains(entry) && names.contains(name))
                }
            });
            !(had_functions && module.functions.is_empty())
        });
    }
}
