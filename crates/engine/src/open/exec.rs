//! Starting a program under the engine: the first one, and each that it executes.
//!
//! The real `execve` starts the host's own executable with the program's arguments and environment. A few more
//! variables tell the new host its job, and hide those that would steer the host's own dynamic linker.

use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use libc::*;
use probity_binary::Unwatchable;

use super::process::lock;
use super::signals::set_real_mask;
use super::thread::Thread;
use super::{Answer, Mode, pass};
use crate::image::Image;
use crate::tool::Ending;
use crate::unchecked::Unchecked;

/// Starts the names of all the host's own variables.
pub const OWN: &str = "PROBITY_HOST_";
pub const HIDDEN: &str = "PROBITY_HOST_HIDES_";
pub const PROGRAM: &str = "PROBITY_HOST_PROGRAM";
/// The path as it was given, which may be a script's.
pub const INVOKED: &str = "PROBITY_HOST_INVOKED";
pub const SETTINGS: &str = "PROBITY_HOST_SETTINGS";
/// `i` to interpret; and what Rust's runtime undoes: `p` if SIGPIPE is ignored, and each closed standard descriptor.
pub const FLAGS: &str = "PROBITY_HOST_FLAGS";

/// As in Linux: how deep scripts may interpret scripts, and how much of the first line counts.
const MOST_SCRIPTS: usize = 5;
const FIRST_LINE: u64 = 256;

/// What every process of one command is told.
#[derive(Clone)]
pub struct Job {
    pub mode: Mode,
    pub settings: OsString,
}

/// Why a program cannot be run under the engine.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// It could not be run at all.
    #[error("{}: {source}", path.display())]
    Unusable {
        /// The program, or an interpreter that it names.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// It can run only as it is.
    #[error("cannot watch {}: {}", .0.display(), .1)]
    Unwatchable(PathBuf, Unwatchable),
}

/// The arguments of a real `execve` of the host.
pub struct Exec {
    _texts: Vec<CString>,
    arguments: Vec<u64>,
    environment: Vec<u64>,
}

impl Exec {
    fn new(
        job: &Job,
        path: &Path,
        arguments: Vec<Vec<u8>>,
        environment: Vec<Vec<u8>>,
        ignores_pipe: bool,
    ) -> Result<Self, Refusal> {
        let (program, arguments) = resolve(path, arguments)?;
        // SAFETY: this only asks about a descriptor.
        let is_closed = |number: &i32| unsafe { fcntl(*number, F_GETFD) } != 0;
        let mut flags: String = (0..3).filter(is_closed).map(|number| number.to_string()).collect();
        flags.extend(
            [(job.mode == Mode::Interpret, 'i'), (ignores_pipe, 'p')].iter().filter(|flag| flag.0).map(|flag| flag.1),
        );
        let own = [
            (PROGRAM, program.as_os_str()),
            (INVOKED, path.as_os_str()),
            (SETTINGS, &job.settings),
            (FLAGS, flags.as_ref()),
        ];
        let own = own.map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat());
        let steers_host = |variable: &[u8]| {
            ["LD_", "GLIBC_", "MALLOC_", OWN].iter().any(|start| variable.starts_with(start.as_bytes()))
        };
        let hide =
            |variable: Vec<u8>| if steers_host(&variable) { [HIDDEN.as_bytes(), &variable].concat() } else { variable };
        let count = arguments.len();
        let texts = arguments.into_iter().chain(environment.into_iter().map(hide)).chain(own);
        let texts: Vec<_> = texts.map(|text| CString::new(text).unwrap_or_default()).collect();
        let list = |texts: &[CString]| texts.iter().map(|text| text.as_ptr() as u64).chain([0]).collect();
        Ok(Self { arguments: list(&texts[..count]), environment: list(&texts[count..]), _texts: texts })
    }

    fn arguments(&self) -> [u64; 6] {
        [
            c"/proc/thread-self/exe".as_ptr() as u64,
            self.arguments.as_ptr() as u64,
            self.environment.as_ptr() as u64,
            0,
            0,
            0,
        ]
    }
}

/// A command that runs the program under the engine, with this process's environment in its order.
///
/// `arguments` starts with the program's own name. Every process of the program gets `settings` from
/// [`super::Host::settings`]. Arguments and variables that are added to the command afterwards have no effect.
pub fn command(program: &Path, arguments: &[OsString], mode: Mode, settings: &OsStr) -> Result<Command, Refusal> {
    let environment = std::env::vars_os().map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat());
    let arguments = arguments.iter().map(|argument| argument.as_bytes().to_vec()).collect();
    let exec = Exec::new(&Job { mode, settings: settings.into() }, program, arguments, environment.collect(), false)?;
    let mut command = Command::new(program);
    let run_host = move || {
        let [host, arguments, environment, ..] = exec.arguments();
        // SAFETY: it takes no pointers. SIGKILL is the one signal that the parent cannot pass on itself.
        unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) };
        // SAFETY: all three point to what `exec` holds.
        unsafe { syscall(SYS_execve, host, arguments, environment) };
        Err(io::Error::last_os_error())
    };
    // SAFETY: the closure makes two system calls, and allocates nothing.
    unsafe { command.pre_exec(run_host) };
    Ok(command)
}

/// Follows `#!` lines as the kernel does, to the executable and its arguments.
fn resolve(path: &Path, mut arguments: Vec<Vec<u8>>) -> Result<(PathBuf, Vec<Vec<u8>>), Refusal> {
    let mut path = path.to_path_buf();
    for _ in 0..=MOST_SCRIPTS {
        let unusable = |source| Refusal::Unusable { path: path.clone(), source };
        let (file, head) = open_executable(&path).map_err(unusable)?;
        let Some(line) = head.strip_prefix(b"#!") else {
            check_program(&path, &file)?;
            return Ok((path, arguments));
        };
        let line = line.split(|&byte| byte == b'\n' || byte == 0).next().unwrap_or_default();
        let mut words =
            trim(line).splitn(2, is_blank).map(|word| trim(word).to_vec()).filter(|word| !word.is_empty()).peekable();
        let interpreter = words.peek().cloned().ok_or_else(|| unusable(io::Error::from_raw_os_error(ENOEXEC)))?;
        arguments.splice(..arguments.len().min(1), words.chain([path.into_os_string().into_vec()]));
        path = OsString::from_vec(interpreter).into();
    }
    Err(Refusal::Unusable { path, source: io::Error::from_raw_os_error(ELOOP) })
}

fn is_blank(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

/// A carriage return is not blank to the kernel.
fn trim(text: &[u8]) -> &[u8] {
    let text = &text[text.iter().take_while(|byte| is_blank(byte)).count()..];
    &text[..text.len() - text.iter().rev().take_while(|byte| is_blank(byte)).count()]
}

fn open_executable(path: &Path) -> io::Result<(File, Vec<u8>)> {
    let name = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the name is a C string.
    if !path.metadata()?.is_file() || unsafe { faccessat(AT_FDCWD, name.as_ptr(), X_OK, AT_EACCESS) } != 0 {
        return Err(io::Error::from_raw_os_error(EACCES));
    }
    let (file, mut head) = (File::options().read(true).custom_flags(O_NONBLOCK).open(path)?, Vec::new());
    (&file).take(FIRST_LINE).read_to_end(&mut head)?;
    Ok((file, head))
}

fn check_program(path: &Path, file: &File) -> Result<(), Refusal> {
    let unusable = |path: &Path, source| Refusal::Unusable { path: path.into(), source };
    if let Some(reason) = Unwatchable::of(path) {
        return Err(Refusal::Unwatchable(path.into(), reason));
    }
    let image = Image::read(file).ok().filter(Image::is_x86_64_program);
    let image = image.ok_or_else(|| unusable(path, io::Error::from_raw_os_error(ENOEXEC)))?;
    let interpreter = image
        .interpreter
        .map(|interpreter| open_executable(&interpreter).map_err(|error| unusable(&interpreter, error)));
    interpreter.transpose().map(drop)
}

fn texts(list: u64) -> Answer<Vec<Vec<u8>>> {
    let pointers = (list..).step_by(8).take_while(|_| list != 0).map(|at| Unchecked.load(at, 8));
    pointers.take_while(|pointer| *pointer != Ok(0)).map(|pointer| Ok(Unchecked.text(pointer?)?)).collect()
}

impl Thread {
    /// `execveat`. Where the engine cannot follow, the kernel gets the call as it is, and so gives its own error.
    pub(super) fn execute(&mut self, folder: u64, name: u64, [arguments, environment]: [u64; 2], flags: i32) -> Answer {
        let mut path = PathBuf::from(OsString::from_vec(Unchecked.text(name)?));
        if self.names_program(name) {
            path.clone_from(&self.process.program);
        } else if path.is_relative() && folder as i32 != AT_FDCWD {
            let start = Path::new(&format!("/proc/thread-self/fd/{}", folder as i32)).read_link().unwrap_or_default();
            path = if path.as_os_str().is_empty() { start } else { start.join(path) };
        }
        let ignores_pipe = lock(&self.actions)[SIGPIPE as usize - 1].handler as usize == SIG_IGN;
        let exec = Exec::new(&self.process.job, &path, texts(arguments)?, texts(environment)?, ignores_pipe);
        if let Err(Refusal::Unwatchable(program, reason)) = &exec {
            self.engine().tool.not_followed(program, &reason.to_string());
        }
        if !self.is_borrower && !matches!(exec, Err(Refusal::Unusable { .. })) {
            let mut engine = self.halt_others();
            self.tell(&mut engine, |tool, guest| tool.end(Ending::Exec, guest));
        }
        // The child of a `vfork` must leave nothing allocated that its parent cannot free.
        drop(path);
        self.exec = exec.ok();
        let failure = set_real_mask(self.signals.blocked).and_then(|_| match &self.exec {
            Some(exec) => pass(SYS_execve, exec.arguments()),
            None => pass(SYS_execveat, [folder, name, arguments, environment, flags as u64, 0]),
        });
        self.apply_mask();
        failure
    }
}
