//! Makes one list of defects out of what the processes of a checked command left.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use probity_base::counted;
use probity_binary::{Backtrace, Binary, Symbolizer};
use probity_coverage::{Defect, Event};
use probity_model::{DefectKind, LoadedModule};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::finding::{Action, Loss};
use super::job::ProcessResult;
use super::suppressions::Names;
use super::{Finding, Suppressions};
use crate::{Results, start_at_recursion};

/// A leak shows this many further stacks that lead to the same line.
const MOST_OTHER_STACKS: usize = 3;
/// Suppressions that Valgrind writes may name the library that holds its own `malloc` and string functions.
const VALGRIND_LIBRARY: &str = "/usr/libexec/valgrind/vgpreload_memcheck-amd64-linux.so";

/// What all the processes of a command showed.
#[derive(Debug, Serialize)]
pub struct Verdict {
    /// Each once, in the order in which they showed.
    pub defects: Vec<Defect>,
    /// How many more the suppressions hid.
    pub suppressed: usize,
    /// What was not checked, one sentence each.
    pub notes: BTreeSet<String>,
    /// Whether the heap of every program was checked, to its end.
    pub complete: bool,
    /// Whether the command's own process ran a program whose heap could not be checked.
    #[serde(skip)]
    pub missed_command: bool,
}

impl Verdict {
    /// Names, suppresses and merges the findings that the processes left.
    pub fn collect(results: &Results, suppressions: &Suppressions) -> io::Result<Self> {
        let collected = results.collect::<ProcessResult>()?;
        let all = &collected.results;
        let complete = collected.missing == 0 && !all.iter().any(|result| result.is_blind || result.has_blind_child);
        let missed_command = all.iter().any(|result| result.is_blind && result.process == all[0].process);
        let (mut namer, mut notes, mut hidden) = (Namer::default(), BTreeSet::new(), BTreeSet::new());
        let (mut defects, mut places) = (Vec::<(Defect, Loss)>::new(), BTreeMap::new());
        for (process, mut result) in collected.results.into_iter().enumerate() {
            notes.extend(result.notes);
            if !result.findings.is_empty() {
                result.modules.iter_mut().enumerate().for_each(|(index, module)| namer.find_own_code(index, module));
            }
            for mut finding in result.findings {
                if finding.kind == DefectKind::StackExhaustion {
                    start_at_recursion(&mut finding.stack, &result.modules);
                }
                let defect = finding.defect(&mut namer.symbolizer, &result.modules);
                if suppressions.hide(&finding.action, || namer.names(&finding, &result.modules)) {
                    hidden.insert(defect.identity());
                    continue;
                }
                let (index, first_process) = *places.entry(defect.identity()).or_insert((defects.len(), process));
                match (defects.get_mut(index), finding.action) {
                    (None, Action::Lose(loss)) => defects.push((defect, loss)),
                    (None, _) => defects.push((defect, Loss::default())),
                    // Another process may have lost its copies of the very same blocks.
                    (Some((first, total)), Action::Lose(loss)) if process == first_process => {
                        *total = total.plus(loss);
                        first.detail = total.describe();
                        if first.history.len() < MOST_OTHER_STACKS {
                            first.history.push(Event { what: "also allocated".into(), stack: defect.stack });
                        }
                    }
                    _ => {}
                }
            }
        }
        if collected.missing > 0 {
            let programs = counted(collected.missing as u64, "program");
            notes.insert(format!("the check of {programs} did not finish: killed, or still running"));
        }
        let defects = defects.into_iter().map(|(defect, _)| defect).collect();
        Ok(Self { defects, suppressed: hidden.len(), notes, complete, missed_command })
    }
}

#[derive(Default)]
struct Namer {
    symbolizer: Symbolizer,
    files: FxHashMap<PathBuf, Option<Binary>>,
}

impl Namer {
    fn file(&mut self, path: &Path) -> Option<&Binary> {
        self.files.entry(path.into()).or_insert_with(|| Binary::open(path).ok()).as_ref()
    }

    fn find_own_code(&mut self, index: usize, module: &mut LoadedModule) {
        if index == 0 || !probity_binary::is_runtime_library(&module.path) {
            let own = self.file(&module.path).map(Binary::code_under_test).unwrap_or_default();
            module.under_test = own.iter().map(|part| module.to_guest(part.start)..module.to_guest(part.end)).collect();
        }
    }

    fn names(&mut self, finding: &Finding, modules: &[LoadedModule]) -> Vec<Names> {
        let mut stack = Vec::new();
        for &address in &finding.stack {
            let module = LoadedModule::at(modules, address).map(|(_, module)| module);
            for frame in self.symbolizer.frames(&Backtrace { addresses: vec![address] }, modules) {
                let file = frame.place.file.as_deref().and_then(|file| file.rsplit('/').next());
                stack.push(Names {
                    functions: frame.place.function.into_iter().chain(["???".into()]).collect(),
                    objects: vec![module.map_or("???".into(), |module| module.path.to_string_lossy().into())],
                    source: file.map(String::from).zip(frame.place.line),
                });
            }
            if let Some((module, outermost)) = module.zip(stack.last_mut())
                && let Some(binary) = self.file(&module.path)
                && let Some(function) = binary.function_bounds(module.to_module(address))
            {
                outermost.functions.extend(binary.symbols_at(function.start).iter().map(|symbol| symbol.name.clone()));
            }
        }
        if let Some(first) = stack.first_mut().filter(|_| !matches!(finding.action, Action::Access(_))) {
            first.objects.push(VALGRIND_LIBRARY.into());
            // One piece of code serves as both.
            if first.functions.iter().any(|name| name == "memcpy") {
                first.functions.push("memmove".into());
            }
        }
        stack
    }
}
