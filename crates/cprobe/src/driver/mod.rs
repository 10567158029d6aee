//! The wrapper: it takes a compiler's command line, and does what that would do, with probes in each C source.

mod arguments;
mod compiler;
mod source;

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, ExitStatus};

use arguments::{Argument, Arguments, Role};
use compiler::{Compiler, cannot_run};
use source::Job;

use crate::{Error, Options};

/// Programs that take the compiler as their first argument.
const LAUNCHERS: [&str; 4] = ["ccache", "sccache", "distcc", "icecc"];

/// What to compile, and how.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The compiler and its arguments; not empty.
    pub command: Vec<OsString>,
    /// Also measure conditions and MC/DC.
    pub mcdc: bool,
    /// Add run-time checks.
    pub checks: bool,
    /// When optimising, leave out the probes that only a crash needs.
    pub fast: bool,
}

/// Does what the command would do, with probes, and gives the compiler's status. With `emit`, writes the instrumented
/// sources there instead. `warn` is told of all that is not measured.
pub fn compile(
    request: &Request,
    emit: Option<&mut dyn Write>,
    warn: &mut dyn FnMut(&str),
) -> Result<ExitStatus, Error> {
    let name = |word: &OsString| Path::new(word).file_name().unwrap_or_default().to_string_lossy().into_owned();
    let launchers = request.command.iter().take_while(|word| LAUNCHERS.contains(&&*name(word))).count();
    let (command, words) = request.command.split_at(request.command.len().min(launchers + 1));
    let arguments = Arguments::parse(words, command.last().is_some_and(|last| name(last).contains("++")))?;
    let sources: Vec<_> = arguments.with_role(Role::C).collect();
    if emit.is_some() && sources.is_empty() {
        return Err(Error::NothingToEmit);
    }

    let inputs = || arguments.all.iter().filter(|argument| !argument.path.is_empty() && argument.role != Role::Output);
    let links = arguments.with_role(Role::Stage).next().is_none();
    let is_refused = !links
        && arguments.with_role(Role::Output).next().is_some()
        && inputs().filter(|input| input.role != Role::Link).count() > 1;
    let measures = arguments.makes_code() && !is_refused && !inputs().any(is_configuration_test);
    for input in inputs().filter(|_| measures) {
        if let Role::Foreign(language) = input.role {
            warn(&format!("{} is {language}, so it is compiled unchanged and not measured", input.path.display()));
        }
    }
    if emit.is_none() && (!measures || sources.is_empty()) {
        return Command::new(&command[0]).args(&request.command[1..]).status().map_err(cannot_run(command));
    }

    let compiler = Compiler::new(command, arguments.from_file, inputs().any(|input| input.path == "-"))?;
    let options = Options {
        mcdc: request.mcdc,
        checks: request.checks,
        exact: request.checks || !arguments.is_optimised(),
        fast: request.fast,
        optimised: arguments.is_optimised(),
        parallel: arguments.options().any(|word| word.starts_with(b"-fopenmp") || word == b"-fopenacc"),
        link_time_optimised: arguments.options().any(|word| word.starts_with(b"-flto")),
    };
    let mut job = Job { compiler: &compiler, arguments: &arguments, options, warn, is_clang: false };
    match emit {
        Some(out) => first_failure(sources.iter().map(|source| job.emit(source, out))),
        None if links => compile_and_link(&mut job),
        None => {
            let output = arguments.words(&[Role::Stage, Role::Output]);
            let compiled = first_failure(sources.iter().map(|source| job.build(source, &output)))?;
            let others = arguments.all.iter().filter(|argument| argument.role != Role::C);
            let others: Vec<_> = others.flat_map(|argument| argument.words.clone()).collect();
            let has_others = inputs().any(|input| input.role != Role::C);
            first_failure([Ok(compiled)].into_iter().chain(has_others.then(|| compiler.show(&others))))
        }
    }
}

/// What autoconf and CMake compile to learn about the compiler must behave just as it does, and is no one's code.
fn is_configuration_test(input: &Argument) -> bool {
    let path = std::path::absolute(&input.path).unwrap_or_default();
    let is_cmakes =
        |part: &[u8]| matches!(part, b"CMakeTmp" | b"CMakeScratch" | b"CompilerIdC" | b"CMakeCCompilerABI.c");
    path.file_stem().is_some_and(|stem| stem == "conftest") || path.iter().any(|part| is_cmakes(part.as_bytes()))
}

/// Like a compiler, it goes on to the other sources after one fails.
fn first_failure(mut results: impl Iterator<Item = Result<ExitStatus, Error>>) -> Result<ExitStatus, Error> {
    results.try_fold(ExitStatus::default(), |first, next| next.map(|next| if first.success() { next } else { first }))
}

fn compile_and_link(job: &mut Job) -> Result<ExitStatus, Error> {
    let (mut words, mut statuses) = (Vec::new(), Vec::new());
    // A `.dwo` file would go with the temporary object, so its contents stay in the program.
    let splits_dwarf = job.arguments.options().any(|word| word.starts_with(b"-gsplit-dwarf"));
    if splits_dwarf {
        (job.warn)("-gsplit-dwarf needs -c here, so the debug information stays in the program");
    }
    for argument in &job.arguments.all {
        if argument.role == Role::C {
            let object = job.compiler.temporary(source::renamed(argument, "o"))?.into_os_string();
            let mut output = vec!["-c".into(), "-o".into(), object.clone()];
            output.extend(splits_dwarf.then(|| "-gno-split-dwarf".into()));
            statuses.push(job.build(argument, &output));
            words.extend(["-x".into(), "none".into(), object]);
        } else {
            words.extend_from_slice(&argument.words);
        }
    }
    let compiled = first_failure(statuses.into_iter())?;
    if !compiled.success() {
        return Ok(compiled);
    }
    words.extend(job.is_clang.then(|| "-Qunused-arguments".into()));
    job.compiler.show(&words)
}
