//! Listings of machine code, for the functions that have no source and for the source files that are lost.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::fmt::Write;

use probity_base::printable;
use probity_binary::{Binary, SourceLines};
use probity_coverage::{Function, ModuleCoverage};
use probity_model::ModuleAddress;

use super::listings::{Jump, Listing};
use crate::Report;

/// Holds each module's graph and line tables from the time that they are first needed.
pub struct Disassembler<'a>(BTreeMap<&'a str, Module<'a>>);

struct Module<'a> {
    coverage: &'a ModuleCoverage,
    /// By the file in which they start, or the empty string.
    functions: BTreeMap<&'a str, Vec<(ModuleAddress, &'a Function)>>,
    binary: Option<&'a Binary>,
    code: Option<probity_binary::Listing<'a>>,
    lines: OnceCell<Option<SourceLines>>,
}

impl<'a> Disassembler<'a> {
    pub fn new(report: &'a Report) -> Self {
        let modules = report.coverage.modules.iter().map(|(name, coverage)| {
            let mut functions = BTreeMap::<_, Vec<_>>::new();
            for (&entry, function) in &coverage.functions {
                functions
                    .entry(function.source.as_ref().map_or("", |at| &*at.file))
                    .or_default()
                    .push((entry, function));
            }
            let binary = report.binary_of(coverage);
            (name.as_str(), Module { coverage, functions, binary, code: None, lines: OnceCell::new() })
        });
        Self(modules.collect())
    }

    /// The functions that start in a source file, if there are any and their instructions are at hand.
    pub fn file(&mut self, path: &str) -> Option<Listing<'a>> {
        let mut listing = Listing::default();
        self.0
            .values_mut()
            .filter(|module| module.binary.is_some())
            .for_each(|module| module.list(Some(path), &mut listing));
        (!listing.marks.is_empty()).then_some(listing)
    }

    /// The functions of a module that have no source.
    pub fn module(&mut self, name: &str) -> Listing<'a> {
        let mut listing = Listing::default();
        if let Some(module) = self.0.get_mut(name) {
            module.list(None, &mut listing);
            let warning = "The build that was measured was not found, so only its blocks are shown. See --program.";
            listing.warning = module.binary.is_none().then_some(warning);
        }
        Listing { lines: Vec::new(), ..listing }
    }
}

impl Module<'_> {
    fn list(&mut self, file: Option<&str>, listing: &mut Listing) {
        for (entry, function) in self.functions.remove(file.unwrap_or_default()).unwrap_or_default() {
            if !listing.marks.is_empty() {
                add_row(listing, ModuleAddress(0), 0, ' ', "");
            }
            let mut line = function.source.as_ref().map_or(0, |source| source.line);
            add_row(listing, entry, line, ' ', &format!("{}:", printable(&function.name)));
            for (&start, &ran) in &function.blocks {
                for (address, text) in self.instructions(function, start) {
                    if let Some((path, now)) = file.and_then(|_| self.source_of(address)) {
                        let before = std::mem::replace(&mut line, if Some(&*path) == file { now } else { 0 });
                        if line != before && line > 0 {
                            add_row(listing, ModuleAddress(0), line, ' ', &format!("; line {line}"));
                        }
                    }
                    let row = add_row(listing, address, line, if ran { '+' } else { '-' }, &format!("    {text}"));
                    listing.counts.extend(self.coverage.counts.blocks.get(&start).map(|&count| (row, count)));
                    let branch = function.branches.get(&address);
                    listing.jumps.extend(branch.map(|branch| Jump::new(row, address, branch, self.coverage)));
                }
            }
        }
    }

    /// Without the file, the coverage still tells where the block starts and whether a jump ends it.
    fn instructions(&mut self, function: &Function, start: ModuleAddress) -> Vec<(ModuleAddress, String)> {
        if let Some(binary) = self.binary {
            return self.code.get_or_insert_with(|| probity_binary::Listing::new(binary)).block(start);
        }
        let next = function.blocks.range(start..).nth(1).map_or(ModuleAddress(u64::MAX), |(&next, _)| next);
        let jump = function.branches.range(start..next).next().map(|(&site, _)| (site, "(conditional jump)".into()));
        let block = jump.as_ref().is_none_or(|(site, _)| *site != start).then(|| (start, "(block)".into()));
        block.into_iter().chain(jump).collect()
    }

    fn source_of(&self, address: ModuleAddress) -> Option<(String, u32)> {
        self.lines.get_or_init(|| SourceLines::new(self.binary?)).as_ref()?.at(address)
    }
}

/// Gives the row's number.
fn add_row(listing: &mut Listing, address: ModuleAddress, line: u32, mark: char, text: &str) -> u32 {
    writeln!(listing.text, "{}", printable(text)).unwrap_or(());
    listing.marks.push(mark);
    listing.addresses.push(address.0);
    listing.lines.push(line);
    listing.marks.len() as u32
}
