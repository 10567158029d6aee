//! The lines that have changed since a git revision, and coverage narrowed to them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use probity_base::printable;
use probity_coverage::{Coverage, SourceLine};

use crate::hunks::{hunks, path_of};
use crate::{Error, Sources};

/// Every option that a user's configuration could otherwise change. With other marks, no content looks like a heading.
const DIFF: &str = "diff --merge-base --unified=0 --inter-hunk-context=0 --find-renames --no-prefix --no-relative \
    --no-color --no-ext-diff --no-textconv --ignore-cr-at-eol --submodule=diff \
    --output-indicator-new=> --output-indicator-old=< --end-of-options";

/// The new and edited lines of the source files.
#[derive(Clone, Debug)]
pub struct Changes {
    /// The revision, as the user named it.
    pub base: String,
    /// By the path that the compiler recorded. The ranges are sorted.
    pub files: BTreeMap<Arc<str>, Vec<Range<u32>>>,
}

impl Changes {
    /// Compares the working tree with the point at which `HEAD` left `base`. Files that git does not track yet are new.
    pub fn since(base: &str, sources: &Sources, coverage: &Coverage) -> Result<Self, Error> {
        let top = git(sources.root(), ["rev-parse", "--show-toplevel"])?;
        let top = path_of(top.strip_suffix(b"\n").unwrap_or(&top));
        let mut changed = hunks(&git(&top, DIFF.split_whitespace().chain([base, "--"]))?);
        for new in git(&top, ["ls-files", "-z", "--others", "--exclude-standard"])?.split(|&byte| byte == 0) {
            changed.entry(path_of(new)).or_default().push(1..u32::MAX);
        }
        let lines = coverage.lines();
        let name = |file| Some(sources.locate(file).canonicalize().ok()?.strip_prefix(&top).ok()?.to_owned());
        let names = Vec::from_iter(lines.keys().filter_map(|file| Some((file, name(file)?))));
        if names.is_empty() {
            return Err(if lines.is_empty() { Error::NoLines("--diff") } else { Error::OtherRepository(top) });
        }
        let files = names.into_iter().filter_map(|(file, name)| Some((file.clone(), changed.get(&name)?.clone())));
        Ok(Self { base: base.into(), files: files.collect() })
    }

    fn contains(&self, file: &str, line: u32) -> bool {
        let ranges = self.files.get(file).map_or(&[][..], Vec::as_slice);
        ranges.get(ranges.partition_point(|range| range.end <= line)).is_some_and(|range| range.contains(&line))
    }

    /// Keeps what is on a changed line, and the functions of object code that hold one.
    pub fn narrow(&self, coverage: &mut Coverage) {
        let is_changed = |source: &SourceLine| self.contains(&source.file, source.line);
        coverage.source.files.retain(|path, file| {
            file.parts.retain(|(site, _), _| self.contains(path, site.line));
            file.decisions.retain(|(site, _), _| self.contains(path, site.line));
            !(file.parts.is_empty() && file.decisions.is_empty())
        });
        coverage.modules.retain(|_, module| {
            module.lines.retain(|file, lines| {
                lines.retain(|&line, _| self.contains(file, line));
                !lines.is_empty()
            });
            let starts: BTreeSet<_> =
                module.functions.values().filter_map(|function| function.source.clone()).collect();
            let lines = module.lines.iter().flat_map(|(file, lines)| lines.keys().map(move |&line| (file, line)));
            let holders: BTreeSet<_> = lines
                .filter_map(|(file, line)| {
                    starts.range(..=SourceLine { file: file.clone(), line }).last().filter(|start| start.file == *file)
                })
                .collect();
            module.functions.retain(|_, function| {
                function.branches.retain(|_, branch| branch.source.as_ref().is_some_and(is_changed));
                !function.branches.is_empty() || function.source.as_ref().is_some_and(|start| holders.contains(start))
            });
            let lines = std::mem::take(&mut module.unmeasured).lines;
            module.unmeasured.lines = lines.into_iter().filter(is_changed).collect();
            !(module.lines.is_empty() && module.unmeasured.lines.is_empty())
        });
    }
}

fn git<'a>(folder: &Path, arguments: impl IntoIterator<Item = &'a str>) -> Result<Vec<u8>, Error> {
    let output = Command::new("git").current_dir(folder).args(arguments).output().map_err(Error::NoGit)?;
    let message = String::from_utf8_lossy(&output.stderr);
    let message = printable(message.lines().next().unwrap_or_default());
    if output.status.success() { Ok(output.stdout) } else { Err(Error::Git(message)) }
}
