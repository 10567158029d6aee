//! Runs the user's compiler.

use std::cell::Cell;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Output, Stdio};

use tempfile::TempDir;

use super::arguments::join;
use crate::Error;

pub struct Compiler<'a> {
    /// The program, after any launcher.
    command: &'a [OsString],
    folder: TempDir,
    files: Cell<u32>,
    by_response_file: bool,
    /// A copy of standard input, which each run reads from its start.
    input: Option<PathBuf>,
}

pub fn cannot_run(command: &[OsString]) -> impl Fn(io::Error) -> Error {
    move |cause| Error::CannotRun { program: command[0].clone().into(), cause }
}

impl<'a> Compiler<'a> {
    pub fn new(command: &'a [OsString], by_response_file: bool, reads_input: bool) -> Result<Self, Error> {
        let folder = tempfile::Builder::new().prefix("probity-cc").tempdir()?;
        let input = reads_input.then(|| folder.path().join("input"));
        if let Some(copy) = &input {
            io::copy(&mut io::stdin(), &mut File::create(copy)?)?;
        }
        Ok(Self { command, folder, files: Cell::new(0), by_response_file, input })
    }

    /// A path in a new temporary folder, so that the name is free to match a source's.
    pub fn temporary(&self, name: impl Into<PathBuf>) -> Result<PathBuf, Error> {
        let folder = self.folder.path().join(self.files.replace(self.files.get() + 1).to_string());
        fs::create_dir(&folder)?;
        Ok(folder.join(name.into()))
    }

    fn prepare(&self, words: &[OsString]) -> Result<Command, Error> {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]);
        if self.by_response_file {
            let path = self.temporary("arguments")?;
            fs::write(&path, join(words))?;
            command.arg(OsString::from_iter(["@".as_ref(), path.as_os_str()]));
        } else {
            command.args(words);
        }
        if let Some(input) = &self.input {
            command.stdin(File::open(input)?);
        }
        Ok(command)
    }

    /// Runs it for the user to see.
    pub fn show(&self, words: &[OsString]) -> Result<ExitStatus, Error> {
        self.prepare(words)?.status().map_err(cannot_run(self.command))
    }

    /// Starts it with its messages kept back.
    pub fn start(&self, words: &[OsString], stdout: Stdio) -> Result<Child, Error> {
        self.prepare(words)?.stdout(stdout).stderr(Stdio::piped()).spawn().map_err(cannot_run(self.command))
    }

    /// Runs it with its messages kept back.
    pub fn quietly(&self, words: &[OsString], stdout: Stdio) -> Result<Output, Error> {
        Ok(self.start(words, stdout)?.wait_with_output()?)
    }
}
