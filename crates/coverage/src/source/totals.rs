//! How source coverage enters the totals. Where a file has source probes, they speak for it: its object code holds the
//! probes' own jumps.

use super::{Condition, Part, SourceFile};
use crate::{Coverage, Function, SourceLine, Totals};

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
        let is_probed = |source: &Option<SourceLine>| source.as_ref().is_some_and(|at| files.contains_key(&at.file));
        self.modules.retain(|_, module| {
            let had_functions = !module.functions.is_empty();
            module.lines.retain(|file, _| !files.contains_key(file));
            module.functions.retain(|_, Function { source, .. }| !is_probed(source));
            !(had_functions && module.functions.is_empty())
        });
    }
}
