//! From preprocessed C to the same with probes, notes and the runtime.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use probity_base::read_within;
use probity_coverage::layout::hash;
use probity_coverage::normalise;
use probity_coverage::source::{At, Item, NotedFile, NotedFunction, Notes, Part, Point, Recording, What};
use rustc_hash::FxHashMap;

use crate::exclusions::Exclusions;
use crate::falls::{Fall, commented_cases};
use crate::lex::{File, lex, lines};
use crate::parse::{Output, STACK_BYTES, parse};
use crate::runtime::{Runtime, Target};
use crate::stores::Stores;
use crate::{Error, Options};

/// The most bytes of preprocessed text that get probes.
pub const LONGEST: usize = 128 << 20;

/// An instrumented unit.
pub struct Instrumented {
    /// What the compiler is given.
    pub text: Vec<u8>,
    pub(crate) target: Target,
    /// A line for each function that got no probes.
    pub warnings: Vec<String>,
    /// Whether control falls into a `case` anywhere, and whether it does where no comment says so.
    pub(crate) falls: bool,
    pub(crate) falls_without_comment: bool,
}

/// Puts probes into a source that was preprocessed with `runtime/target.h` before it.
///
/// `errors` is what the compiler said of an earlier attempt; the functions that it names get no probes.
pub fn instrument(source: &[u8], options: &Options, errors: &[u8]) -> Result<Instrumented, Error> {
    if source.len() > LONGEST {
        return Err(Error::TooLarge);
    }
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        let thread = thread.spawn_scoped(scope, || on_large_stack(source, options, errors))?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn on_large_stack(source: &[u8], options: &Options, errors: &[u8]) -> Result<Instrumented, Error> {
    let lexed = lex(source);
    let (target, first, last) = Target::read(&lexed.tokens).ok_or(Error::NotPreprocessed)?;
    let mut output = parse(&lexed, last + 1, options, target, &places_of_errors(errors, &lexed.files));
    let warnings = output.unmeasured.iter().map(|function| {
        let file = String::from_utf8_lossy(&lexed.files[function.at.file as usize].name);
        format!("{file}:{}: `{}` is not measured: {}", function.at.line, function.name, function.reason)
    });
    let warnings = warnings.collect();

    let stores = Stores::new(options, target, &lexed.files);
    let mut sources = Sources { named: &lexed.files, ..Sources::default() };
    let falls_without_comment = !sources.comment_on_all(&output.falls);
    let notes = take_notes(&mut output, sources, stores);
    let encoded = notes.encode();
    let name = hash(&encoded);
    let array = format!("__probity_{name}");
    let mut text = Vec::with_capacity(source.len() * 5 / 4);
    text.extend_from_slice(&source[..lexed.tokens[first].start as usize]);
    if !notes.functions.is_empty() {
        let (probes, link_time_optimised) = (notes.probes as usize, options.link_time_optimised);
        let runtime = Runtime { target, link_time_optimised, notes: &encoded, probes, name: &name, array: &array };
        text.extend_from_slice(runtime.text().as_bytes());
    }
    output.edits.apply(source, lexed.tokens[last].end as usize, &array, &stores.around_probe(), &mut text);
    Ok(Instrumented { text, target, warnings, falls: !output.falls.is_empty(), falls_without_comment })
}

/// The places of lines such as `a.c:12:3: error: ...`.
fn places_of_errors(errors: &[u8], files: &[File]) -> Vec<At> {
    let place = |line: &[u8]| {
        (0..).zip(files).find_map(|(index, file)| {
            let rest = line.strip_prefix(&file.name[..])?.strip_prefix(b":")?;
            let number = str::from_utf8(rest.split(|&byte| byte == b':').next()?).ok()?;
            Some(At { file: index, line: number.parse().ok()? })
        })
    };
    errors.split(|&byte| byte == b'\n').filter_map(place).collect()
}

/// The working folder as compilers write it into DWARF: `PWD`, with its links, if that leads there.
fn compilation_folder() -> PathBuf {
    let real = std::env::current_dir().unwrap_or_default();
    let named = std::env::var_os("PWD").map(PathBuf::from);
    named.filter(|named| named.is_absolute() && named.canonicalize().is_ok_and(|to| to == real)).unwrap_or(real)
}

/// The files that hold something measured, each read once.
#[derive(Default)]
struct Sources<'a> {
    named: &'a [File],
    numbers: FxHashMap<u32, usize>,
    noted: Vec<NotedFile>,
    exclusions: Vec<Exclusions>,
    commented_cases: Vec<Vec<u32>>,
}

impl Sources<'_> {
    /// The file's number in the notes.
    fn number(&mut self, file: u32) -> usize {
        *self.numbers.entry(file).or_insert_with(|| {
            let name = Path::new(OsStr::from_bytes(&self.named[file as usize].name));
            let path = name.canonicalize().or_else(|_| std::path::absolute(name)).unwrap_or_else(|_| name.into());
            // `#line` can name anything, a pipe too.
            let bytes = path.is_file().then(|| read_within(&path, LONGEST as u64 >> 20).ok()).flatten();
            let text = String::from_utf8_lossy(bytes.as_deref().unwrap_or_default());
            self.exclusions.push(Exclusions::read(&text));
            self.commented_cases.push(commented_cases(lines(&text)));
            let digest = bytes.as_deref().map(hash).unwrap_or_default();
            let path = path.to_string_lossy().into_owned();
            let alias = Some(normalise(&compilation_folder().join(name).to_string_lossy()));
            self.noted.push(NotedFile { alias: alias.filter(|alias| *alias != path), path, digest });
            self.noted.len() - 1
        })
    }

    /// The place as the notes give it; `None` if a comment excludes it.
    fn place(&mut self, at: At, is_branch: bool) -> Option<At> {
        let file = self.number(at.file);
        (!self.exclusions[file].hides(at.line, is_branch)).then_some(At { file: file as u32, ..at })
    }

    /// A comment speaks only for the first case of a line.
    fn comment_on_all(&mut self, falls: &[Fall]) -> bool {
        falls.iter().all(|&Fall { at, starts_line }| {
            let file = self.number(at.file);
            starts_line && self.commented_cases[file].binary_search(&at.line).is_ok()
        })
    }
}

/// Decides which places get probes, puts those in, and says what they mean.
fn take_notes(output: &mut Output, mut sources: Sources, stores: Stores) -> Notes {
    let live = output.flow.live();
    let mut needed = vec![false; live.len()];
    output.findings.retain_mut(|finding| {
        let is_branch = matches!(finding.what, What::Decision(_) | What::Part(Part::Outcome(_), _));
        let Some(at) = sources.place(finding.at, is_branch).filter(|_| live[finding.node as usize]) else {
            return false;
        };
        finding.at = at;
        nodes_of(&mut finding.what).iter().for_each(|&node| needed[node as usize] = true);
        true
    });

    let mut plan = std::mem::take(&mut output.flow).plan(&live, &needed, output.probes);
    output.probes += plan.probes.len() as u32;
    stores.fill(&plan.probes, &output.tops, &mut output.edits);
    let never = plan.add(Point::Any(Vec::new()));
    let name = |name: &&[u8]| NotedFunction { name: String::from_utf8_lossy(name).into(), items: Vec::new() };
    let mut functions: Vec<_> = output.functions.iter().map(name).collect();
    for mut finding in output.findings.drain(..) {
        nodes_of(&mut finding.what).iter_mut().for_each(|node| *node = plan.point(*node).unwrap_or(never));
        functions[finding.function].items.push(Item { at: finding.at, what: finding.what, arm: finding.arm });
    }
    for function in output.unmeasured.drain(..) {
        let what = What::Part(Part::Unmeasured(function.reason), never);
        let items = Vec::from_iter(sources.place(function.at, false).map(|at| Item { at, what, arm: 0 }));
        functions.push(NotedFunction { name: function.name, items });
    }
    Notes { probes: output.probes, files: sources.noted, points: plan.points, functions }
}

fn nodes_of(what: &mut What) -> &mut [u32] {
    match what {
        What::Part(_, node) => std::slice::from_mut(node),
        What::Decision(decision) => match &mut decision.recording {
            Recording::Points(nodes) => nodes,
            Recording::Ways(_) | Recording::Rows(_) => &mut [],
        },
    }
}
