//! What is run: the program with its fixed surroundings, and the part that varies.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The input file's name in the scratch folder. `@@` becomes this, so no output holds a machine's path.
pub const INPUT_NAME: &str = "input";

/// The working directory as the program sees it.
pub const SCRATCH_FOLDER: &str = "/tmp/probity";

const INPUT_MARK: &[u8] = b"@@";

/// The generated part of one run.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Case {
    /// Standard input, or the file `@@`.
    pub input: Vec<u8>,
    /// Generated arguments, which follow the fixed ones. None holds a NUL.
    pub args: Vec<Vec<u8>>,
}

impl Clone for Case {
    fn clone(&self) -> Self {
        Self { input: self.input.clone(), args: self.args.clone() }
    }

    /// The derived one would allocate.
    fn clone_from(&mut self, other: &Self) {
        self.input.clone_from(&other.input);
        self.args.clone_from(&other.args);
    }
}

impl Case {
    /// The input for 0, and the arguments from 1.
    #[inline]
    pub fn field(&self, index: usize) -> &[u8] {
        if index == 0 { &self.input } else { &self.args[index - 1] }
    }

    /// See [`Self::field`].
    #[inline]
    pub fn field_mut(&mut self, index: usize) -> &mut Vec<u8> {
        if index == 0 { &mut self.input } else { &mut self.args[index - 1] }
    }

    /// A case with no generated arguments.
    pub fn from_input(input: impl Into<Vec<u8>>) -> Self {
        Self { input: input.into(), ..Self::default() }
    }

    /// Bytes of input and arguments together, each argument with its NUL.
    pub fn size(&self) -> usize {
        self.input.len() + self.args.iter().map(|arg| arg.len() + 1).sum::<usize>()
    }
}

/// A file that is in the scratch folder when a run starts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fixture {
    /// Relative to the scratch folder, with no `..`.
    #[serde(with = "crate::raw_path")]
    pub name: PathBuf,
    /// The file's bytes.
    pub contents: Vec<u8>,
}

/// Limits of one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// A run that takes longer is a hang.
    pub timeout: Duration,
    /// Bytes of memory that a run may add.
    pub memory: u64,
    /// Bytes that a run may write, to its streams and files together.
    pub output: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(1), memory: 256 << 20, output: 1 << 20 }
    }
}

impl Limits {
    /// The fuel that stands for the timeout. One unit is about one instruction.
    pub fn fuel(&self) -> u64 {
        (self.timeout.as_nanos() as u64).saturating_mul(2).min(1 << 55)
    }
}

/// The program and everything about its runs that does not vary.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    /// The executable, as an absolute path.
    #[serde(with = "crate::raw_path")]
    pub program: PathBuf,
    /// The name that the program sees as its own.
    pub argv0: OsString,
    /// The fixed arguments, in which `@@` stands for the input file.
    pub args: Vec<OsString>,
    /// The whole environment, each entry as `NAME=VALUE`.
    pub env: Vec<OsString>,
    /// Files in the scratch folder.
    pub fixtures: Vec<Fixture>,
    /// The most arguments that a [`Case`] may add.
    pub generated_args: usize,
    /// Limits of one run.
    pub limits: Limits,
    /// Regular expressions for the parts of its output that are not checked.
    pub masks: Vec<String>,
    /// The names of the modules under test; if none, all but the language runtimes.
    pub modules: Vec<String>,
    /// Whether the program's `LLVMFuzzerTestOneInput` is run in place of its `main`.
    pub harness: bool,
    /// Another program that should behave the same, as an absolute path.
    #[serde(with = "crate::raw_path::optional")]
    pub against: Option<PathBuf>,
}

impl Target {
    /// Adds, at the end, the masks that it does not have yet.
    pub fn add_masks(&mut self, masks: &[String]) {
        for mask in masks {
            if !self.masks.contains(mask) {
                self.masks.push(mask.clone());
            }
        }
    }

    /// Whether the input is the file [`INPUT_NAME`]; standard input is then `/dev/null`.
    pub fn input_is_file(&self) -> bool {
        self.args.iter().any(|arg| find_mark(arg.as_bytes()).is_some())
    }

    /// The whole of `argv` for a case.
    pub fn command_line(&self, case: &Case) -> Vec<OsString> {
        let fixed = self.args.iter().map(|arg| name_input(arg.as_bytes()));
        let rest = fixed.chain(case.args.iter().cloned()).map(OsString::from_vec);
        std::iter::once(self.argv0.clone()).chain(rest).collect()
    }
}

fn find_mark(arg: &[u8]) -> Option<usize> {
    arg.windows(INPUT_MARK.len()).position(|window| window == INPUT_MARK)
}

fn name_input(arg: &[u8]) -> Vec<u8> {
    match find_mark(arg) {
        Some(at) => [&arg[..at], INPUT_NAME.as_bytes(), &name_input(&arg[at + INPUT_MARK.len()..])].concat(),
        None => arg.to_vec(),
    }
}

/// The name and the value in `NAME=VALUE`, as [`Target::env`] has them.
pub fn split_variable(entry: &[u8]) -> Option<(&[u8], &[u8])> {
    let equals = entry.iter().position(|&byte| byte == b'=').filter(|&at| at > 0)?;
    Some((&entry[..equals], &entry[equals + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_fixed_arguments_name_the_input() {
        let target = Target { argv0: "p".into(), args: vec!["-f".into(), "--in=@@,@@".into()], ..Target::default() };
        let case = Case { args: vec![b"@@".to_vec()], ..Case::default() };
        assert!(target.input_is_file());
        assert_eq!(target.command_line(&case), ["p", "-f", "--in=input,input", "@@"]);
    }
}
