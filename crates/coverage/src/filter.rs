//! Narrows coverage to some source files.

use crate::{Coverage, SourceLine};

impl Coverage {
    /// Keeps the code of the files that `keep` accepts. It is asked with `None` about code that has no source.
    pub fn keep_files(&mut self, keep: impl Fn(Option<&str>) -> bool) {
        let keeps = |source: Option<&SourceLine>| keep(source.map(|source| &*source.file));
        self.source.files.retain(|file, _| keep(Some(file)));
        for module in self.modules.values_mut() {
            module.lines.retain(|file, _| keep(Some(file)));
            module.unmeasured.lines.retain(|source| keeps(Some(source)));
            module.counts.lines.retain(|source, _| keeps(Some(source)));
            module.functions.retain(|_, function| keeps(function.source.as_ref()));
            for function in module.functions.values_mut() {
                function.branches.retain(|_, branch| branch.source.is_none() || keeps(branch.source.as_ref()));
            }
        }
        self.modules.retain(|_, module| {
            keep(None)
                || !(module.lines.is_empty() && module.functions.is_empty() && module.unmeasured.lines.is_empty())
        });
    }
}
