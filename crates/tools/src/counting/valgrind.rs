//! The file formats of Callgrind and Cachegrind.

use std::io::{self, Write};

use probity_base::printable;
use rustc_hash::FxHashSet;

use super::{Costs, Counts};
use crate::names::{Line, Names, Site};

const NO_FILE: &str = "???";

/// All calls from one instruction to one function.
pub struct Call {
    pub site: Site,
    pub callee: usize,
    /// The line at which the callee starts.
    pub callee_line: u32,
    pub times: u64,
    /// The instructions that ran until they returned.
    pub inclusive: u64,
}

fn numbers(counts: &impl Counts) -> String {
    counts.as_ref().iter().map(|count| format!(" {count}")).collect()
}

fn file_name(names: &Names, file: Option<usize>) -> &str {
    file.map_or(NO_FILE, |file| names.file(file))
}

fn write_missing<C>(costs: &Costs<C>, out: &mut impl Write) -> io::Result<()> {
    match costs.missing {
        0 => Ok(()),
        missing => writeln!(out, "desc: Incomplete: processes counted in part or not at all: {missing}"),
    }
}

/// Callgrind's name compression: a name is spelled out once, and then known by its number.
struct Labels<'a, W> {
    names: &'a Names,
    out: W,
    spelled: FxHashSet<(&'static str, usize)>,
}

impl<W: Write> Labels<'_, W> {
    fn label(&mut self, key: &str, kind: &'static str, number: Option<usize>, name: &str) -> io::Result<()> {
        let number = number.map_or(1, |number| number + 2);
        match self.spelled.insert((kind, number)) {
            true => writeln!(self.out, "{key}=({number}) {}", printable(name)),
            false => writeln!(self.out, "{key}=({number})"),
        }
    }

    fn file(&mut self, key: &str, file: Option<usize>) -> io::Result<()> {
        self.label(key, "fl", file, file_name(self.names, file))
    }

    fn function(&mut self, [module_key, file_key, function_key]: [&str; 3], number: usize) -> io::Result<()> {
        let function = self.names.function(number);
        let path = self.names.path(function.module).to_string_lossy();
        self.label(module_key, "ob", function.module.map(|module| module as usize), &path)?;
        self.file(file_key, function.file)?;
        self.label(function_key, "fn", Some(number), &function.name)
    }
}

/// `calls` are in the order of their sites.
pub fn write_callgrind(costs: &Costs<[u64; 1]>, calls: &[Call], command: &str, mut out: impl Write) -> io::Result<()> {
    writeln!(out, "# callgrind format\nversion: 1\ncreator: probity\ncmd: {}", printable(command))?;
    write_missing(costs, &mut out)?;
    writeln!(out, "positions: instr line\nevents: Ir\nsummary:{}\n", numbers(&costs.total()))?;
    let names = &costs.names;
    let mut labels = Labels { names, out, spelled: FxHashSet::default() };
    let (mut function, mut file) = (None, None);
    for cost in &costs.instructions {
        if function.replace(cost.function) != Some(cost.function) {
            labels.function(["ob", "fl", "fn"], cost.function)?;
            file = names.function(cost.function).file;
        }
        if let Some(line) = cost.line.filter(|line| Some(line.file) != file) {
            file = Some(line.file);
            labels.file("fi", file)?;
        }
        let position = format!("{:#x} {}", cost.site.1, cost.line.map_or(0, |line| line.number));
        writeln!(labels.out, "{position}{}", numbers(&cost.counts))?;
        let from_here = &calls[calls.partition_point(|call| call.site < cost.site)..];
        for call in from_here.iter().take_while(|call| call.site == cost.site) {
            labels.function(["cob", "cfi", "cfn"], call.callee)?;
            let target = names.function_start(call.callee).1;
            writeln!(labels.out, "calls={} {target:#x} {}", call.times.max(1), call.callee_line)?;
            writeln!(labels.out, "{position} {}", call.inclusive)?;
        }
    }
    writeln!(labels.out, "totals:{}", numbers(&costs.total()))
}

/// Writes what follows the `desc` lines.
pub fn write_cachegrind(
    costs: &Costs<impl Counts>,
    events: &str,
    command: &str,
    mut out: impl Write,
) -> io::Result<()> {
    write_missing(costs, &mut out)?;
    writeln!(out, "cmd: {}\nevents: {events}", printable(command))?;
    let mut sums = costs.sums(|cost| Some((cost.function, cost.line)));
    sums.sort_by_key(|(key, _)| *key);
    let mut heading = None;
    for ((function, line), counts) in sums {
        let file = line.map(|Line { file, .. }| file);
        if heading.replace((function, file)) != Some((function, file)) {
            let names = [file_name(&costs.names, file), &costs.names.function(function).name].map(printable);
            writeln!(out, "fl={}\nfn={}", names[0], names[1])?;
        }
        writeln!(out, "{}{}", line.map_or(0, |line| line.number), numbers(&counts))?;
    }
    writeln!(out, "summary:{}", numbers(&costs.total()))
}
