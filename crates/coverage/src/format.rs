//! Coverage as text: one record a line, in a fixed order, so that it diffs well.
//!
//! ```text
//! probity-coverage 1
//! module "divide"
//! build "6f1c03"
//! file "/src/divide.c"
//! lines +3 +4 -6
//! function 0:3 1139 "main"
//! blocks +0 -1c +2a
//! branches +-1a@0:4
//! obstacles 1a:12:infeasible
//! end
//! ```
//!
//! Names are JSON strings, and `+` marks what ran. A place is `FILE:LINE`, with the module's files numbered from 0,
//! or `?`. Addresses are hexadecimal, and those of blocks and branches are relative to their function. A branch has a
//! mark for jumping, then one for falling through. An obstacle is a branch, the blocks behind it and the
//! reason. `end` shows that the file is whole.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};
use std::str::FromStr;
use std::sync::Arc;

use probity_model::ModuleAddress;

use crate::{Branch, Coverage, Function, ModuleCoverage, Obstacle, SourceLine};

const MAGIC: &str = "probity-coverage";
const VERSION: u32 = 1;
const ITEMS_IN_A_ROW: usize = 16;

/// Why text is not coverage data.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    /// The first line is wrong.
    #[error("not a probity coverage file")]
    NotCoverage,
    /// Another version of probity wrote it.
    #[error("coverage format {0} is not known to this probity, which reads format {VERSION}")]
    Version(u32),
    /// This line, counted from 1, is malformed or out of place.
    #[error("line {0} is damaged")]
    Damaged(usize),
    /// The last record is missing.
    #[error("the file is cut short")]
    CutShort,
}

impl Display for Coverage {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "{MAGIC} {VERSION}")?;
        for (name, module) in &self.modules {
            writeln!(out, "module {}\nbuild {}", quote(name), quote(&module.build))?;
            write_module(out, module)?;
        }
        crate::source::write_records(out, &self.source)?;
        writeln!(out, "end")
    }
}

fn write_module(out: &mut Formatter<'_>, module: &ModuleCoverage) -> fmt::Result {
    let sources = module.functions.values().flat_map(|function| {
        function.branches.values().map(|branch| &branch.source).chain([&function.source]).flatten()
    });
    let files: BTreeSet<_> = module.lines.keys().chain(sources.map(|source| &source.file)).collect();
    let files = Vec::from_iter(files);
    let place = |source: &Option<SourceLine>| match source {
        Some(source) => format!("{}:{}", files.partition_point(|&file| *file < source.file), source.line),
        None => "?".into(),
    };
    for &file in &files {
        writeln!(out, "file {}", quote(file))?;
        let lines = module.lines.get(file).into_iter().flatten();
        write_rows(out, "lines", lines, |out, (line, &ran)| write!(out, "{}{line}", mark(ran)))?;
    }
    for (entry, function) in &module.functions {
        // Cold parts can lie before the entry.
        let relative = |address: &ModuleAddress| match address.0.checked_sub(entry.0) {
            Some(after) => format!("{after:x}"),
            None => format!("~{:x}", entry.0 - address.0),
        };
        writeln!(out, "function {} {:x} {}", place(&function.source), entry.0, quote(&function.name))?;
        write_rows(out, "blocks", &function.blocks, |out, (start, &ran)| {
            write!(out, "{}{}", mark(ran), relative(start))
        })?;
        write_rows(out, "branches", &function.branches, |out, (site, branch)| {
            write!(out, "{}{}{}", mark(branch.taken), mark(branch.not_taken), relative(site))?;
            if branch.source.is_some() { write!(out, "@{}", place(&branch.source)) } else { Ok(()) }
        })?;
        let obstacles = function.branches.keys().filter_map(|site| module.obstacles.get_key_value(site));
        write_rows(out, "obstacles", obstacles, |out, (site, obstacle)| {
            write!(out, "{}:{}:", relative(site), obstacle.blocks_behind)?;
            serde::Serialize::serialize(&obstacle.reason, out)
        })?;
    }
    Ok(())
}

fn write_rows<T>(
    out: &mut Formatter<'_>,
    keyword: &str,
    items: impl IntoIterator<Item = T>,
    write_item: impl Fn(&mut Formatter<'_>, T) -> fmt::Result,
) -> fmt::Result {
    let mut items = items.into_iter().peekable();
    while items.peek().is_some() {
        out.write_str(keyword)?;
        for item in items.by_ref().take(ITEMS_IN_A_ROW) {
            out.write_str(" ")?;
            write_item(out, item)?;
        }
        out.write_str("\n")?;
    }
    Ok(())
}

fn mark(ran: bool) -> char {
    if ran { '+' } else { '-' }
}

fn quote(text: &str) -> serde_json::Value {
    text.into()
}

impl FromStr for Coverage {
    type Err = FormatError;

    fn from_str(text: &str) -> Result<Self, FormatError> {
        let mut lines = text.lines();
        let version = lines.next().and_then(|line| line.strip_prefix(MAGIC)?.trim().parse().ok());
        match version.ok_or(FormatError::NotCoverage)? {
            VERSION => {}
            other => return Err(FormatError::Version(other)),
        }
        let mut parser = Parser::default();
        for (line, number) in lines.zip(2..) {
            parser.record(line).ok_or(FormatError::Damaged(number))?;
        }
        if parser.ended { Ok(parser.coverage) } else { Err(FormatError::CutShort) }
    }
}

#[derive(Default)]
struct Parser {
    coverage: Coverage,
    module: Option<String>,
    files: Vec<Arc<str>>,
    function: Option<ModuleAddress>,
    ended: bool,
}

impl Parser {
    fn record(&mut self, line: &str) -> Option<()> {
        let (keyword, rest) = line.split_once(' ').unwrap_or((line, ""));
        match keyword {
            _ if self.ended => return None,
            "end" => self.ended = true,
            "source" | "alias" | "part" | "decision" => {
                crate::source::read_record(&mut self.coverage.source, keyword, rest)?
            }
            "module" => {
                let name = unquote(rest).filter(|name| !self.coverage.modules.contains_key(name))?;
                self.coverage.modules.insert(name.clone(), ModuleCoverage::default());
                (self.module, self.files, self.function) = (Some(name), Vec::new(), None);
            }
            _ => self.module_record(keyword, rest)?,
        }
        Some(())
    }

    fn module_record(&mut self, keyword: &str, rest: &str) -> Option<()> {
        let module = self.coverage.modules.get_mut(self.module.as_ref()?)?;
        match keyword {
            "build" => module.build = unquote(rest)?,
            "file" => self.files.push(unquote(rest)?.into()),
            "lines" => {
                let lines = module.lines.entry(self.files.last()?.clone()).or_default();
                for item in rest.split(' ') {
                    let (ran, line) = take_mark(item)?;
                    lines.insert(line.parse().ok()?, ran);
                }
            }
            "function" => {
                let (place, rest) = rest.split_once(' ')?;
                let (entry, name) = rest.split_once(' ')?;
                let entry = parse_address(ModuleAddress(0), entry)?;
                let source = parse_place(&self.files, place)?;
                module.functions.insert(entry, Function { name: unquote(name)?, source, ..Function::default() });
                self.function = Some(entry);
            }
            "blocks" => {
                let entry = self.function?;
                let blocks = &mut module.functions.get_mut(&entry)?.blocks;
                for item in rest.split(' ') {
                    let (ran, start) = take_mark(item)?;
                    blocks.insert(parse_address(entry, start)?, ran);
                }
            }
            "branches" => {
                let entry = self.function?;
                let branches = &mut module.functions.get_mut(&entry)?.branches;
                for item in rest.split(' ') {
                    let (item, place) = item.split_once('@').unwrap_or((item, "?"));
                    let (taken, item) = take_mark(item)?;
                    let (not_taken, site) = take_mark(item)?;
                    let source = parse_place(&self.files, place)?;
                    branches.insert(parse_address(entry, site)?, Branch { taken, not_taken, source });
                }
            }
            "obstacles" => {
                for item in rest.split(' ') {
                    let [site, behind, reason] = Vec::from_iter(item.split(':'))[..] else { return None };
                    let reason = serde_json::from_value(quote(reason)).ok()?;
                    let obstacle = Obstacle { blocks_behind: behind.parse().ok()?, reason };
                    module.obstacles.insert(parse_address(self.function?, site)?, obstacle);
                }
            }
            _ => return None,
        }
        Some(())
    }
}

fn unquote(text: &str) -> Option<String> {
    serde_json::from_str(text).ok()
}

fn take_mark(item: &str) -> Option<(bool, &str)> {
    Some((item.starts_with('+'), item.strip_prefix(['+', '-'])?))
}

fn parse_address(base: ModuleAddress, text: &str) -> Option<ModuleAddress> {
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let address = match text.strip_prefix('~') {
        Some(before) => base.0.checked_sub(hex(before)?),
        None => base.0.checked_add(hex(text)?),
    };
    address.map(ModuleAddress)
}

fn parse_place(files: &[Arc<str>], text: &str) -> Option<Option<SourceLine>> {
    if text == "?" {
        return Some(None);
    }
    let (file, line) = text.split_once(':')?;
    Some(Some(SourceLine { file: files.get(file.parse::<usize>().ok()?)?.clone(), line: line.parse().ok()? }))
}
