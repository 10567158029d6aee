//! Compiles one C source.
//!
//! The user must see the diagnostics of their own text, not of ours. So the untouched source is checked too, which also
//! writes any dependency file. Only if that check or the instrumented compilation has something to say is the
//! untouched source compiled for its messages and its status.

use std::ffi::OsString;
use std::fmt::Display;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Output, Stdio};

use super::arguments::{Argument, Arguments, Role};
use super::compiler::Compiler;
use crate::instrument::{Instrumented, instrument};
use crate::runtime::{FILE_NAME, TARGET_HEADER};
use crate::{Error, Options};

const HEADER_NAME: &str = "probity-target.h";
/// All that bears on how a source is read and judged.
const READING: [Role; 3] = [Role::Other, Role::Inclusion, Role::Strictness];
/// Preprocessing has already converted the text. The warnings are what probes would provoke, and the check of the
/// untouched source covers them all.
const FOR_GCC: [&str; 9] = [
    "-finput-charset=UTF-8",
    "-Wno-pedantic",
    "-Wno-declaration-after-statement",
    "-Wno-implicit-fallthrough",
    "-Wno-parentheses",
    "-Wno-unused-value",
    "-Wno-type-limits",
    "-Wno-sign-compare",
    "-Wno-address",
];
/// Clang warns only while it parses, and would expand its own macros a second time.
const FOR_CLANG: [&str; 5] = ["-w", "-Qunused-arguments", "-fbracket-depth=100000", "-Xclang", "-undef"];

pub struct Job<'a> {
    pub compiler: &'a Compiler<'a>,
    pub arguments: &'a Arguments,
    pub options: Options,
    pub warn: &'a mut dyn FnMut(&str),
    /// Known once a source has been preprocessed.
    pub is_clang: bool,
}

/// The source's file name with another ending.
pub fn renamed(source: &Argument, ending: &str) -> PathBuf {
    Path::new(Path::new(&source.path).file_name().unwrap_or_default()).with_extension(ending)
}

fn words<const N: usize>(words: [&str; N]) -> Vec<OsString> {
    words.map(OsString::from).into()
}

impl Job<'_> {
    /// The source as the compiler reads it, with the target's header in it.
    fn preprocess(&self, source: &Argument) -> Result<Output, Error> {
        let header = self.compiler.temporary(HEADER_NAME)?;
        fs::write(&header, TARGET_HEADER)?;
        let mut options = self.arguments.words(&[Role::Other, Role::Inclusion]);
        // It would drop the line markers.
        options.retain(|option| option != "-P");
        let ours = vec!["-E".into(), "-w".into(), "-include".into(), header.clone().into()];
        let mut output = self.compiler.quietly(&[ours, options, source.words.clone()].concat(), Stdio::piped())?;
        // The header's name changes with every run, and a build should not.
        let (ending, text) = (format!("/{HEADER_NAME}\""), &mut output.stdout);
        let find = |text: &[u8], part: &[u8]| text.windows(part.len()).position(|window| window == part);
        while let Some(at) = find(text, b"__probity_end").and_then(|end| find(&text[..end], ending.as_bytes())) {
            let line = text[..at].iter().rposition(|&byte| byte == b'\n').unwrap_or(0);
            let start = line + find(&text[line..at], b"\"").unwrap_or(0);
            text.splice(start..at + ending.len(), format!("\"{FILE_NAME}\"").into_bytes());
        }
        Ok(output)
    }

    pub fn emit(&mut self, source: &Argument, out: &mut dyn Write) -> Result<ExitStatus, Error> {
        let preprocessed = self.preprocess(source)?;
        if !preprocessed.status.success() {
            return self
                .compiler
                .show(&[self.arguments.words(&READING), words(["-fsyntax-only"]), source.words.clone()].concat());
        }
        let instrumented = instrument(&preprocessed.stdout, &self.options, b"")?;
        instrumented.warnings.iter().for_each(|warning| (self.warn)(warning));
        out.write_all(&instrumented.text)?;
        Ok(preprocessed.status)
    }

    /// `output` holds the options that say what to make, and where.
    pub fn build(&mut self, source: &Argument, output: &[OsString]) -> Result<ExitStatus, Error> {
        let reading = [self.arguments.words(&READING), source.words.clone()].concat();
        let plain = [&reading, &self.arguments.words(&[Role::Dependencies]), output].concat();
        let preprocessed = self.preprocess(source)?;
        if !preprocessed.status.success() {
            return self.compiler.show(&plain);
        }
        let mut instrumented = match instrument(&preprocessed.stdout, &self.options, b"") {
            Err(reason @ Error::TooLarge) => {
                self.warn_unchanged(source, reason);
                return self.compiler.show(&plain);
            }
            result => result?,
        };
        self.is_clang = instrumented.target.is_clang;
        let lenient = if self.is_clang { words(["-Qunused-arguments"]) } else { Vec::new() };

        let naming = self.arguments.words(&[Role::Dependencies, Role::Stage, Role::Output]);
        let check = [&reading[..], &lenient, &naming, &words(["-fsyntax-only"])].concat();
        let checking = self.compiler.start(&check, Stdio::null())?;
        let compiled = self.compile(source, &instrumented, output, &[]);
        let (checked, mut compiled) = (checking.wait_with_output()?, compiled?);
        if !checked.status.success() {
            self.remove_output(source);
            return self.compiler.show(&[plain, lenient].concat());
        }

        let may_warn = !compiled.stderr.is_empty() || self.may_warn_of_fall(&instrumented);
        if may_warn || !checked.stderr.is_empty() {
            let aside = vec!["-S".into(), "-o".into(), self.compiler.temporary(renamed(source, "s"))?.into()];
            let aside = if self.is_clang && !may_warn { words(["-fsyntax-only"]) } else { aside };
            let status = self.compiler.show(&[&reading[..], &lenient, &aside].concat())?;
            if !status.success() {
                self.remove_output(source);
                return Ok(status);
            }
        }

        if !compiled.status.success() {
            compiled = self.compile(source, &instrumented, output, &words(["-w"]))?;
        }
        if !compiled.status.success() {
            instrumented = instrument(&preprocessed.stdout, &self.options, &compiled.stderr)?;
            compiled = self.compile(source, &instrumented, output, &words(["-w"]))?;
        }
        if !compiled.status.success() {
            let status = self.compiler.show(&[plain, lenient, words(["-w"])].concat())?;
            if status.success() {
                let messages = String::from_utf8_lossy(&compiled.stderr);
                let error = messages.lines().find(|line| line.contains("rror")).unwrap_or("the compiler failed");
                self.warn_unchanged(source, error);
            }
            return Ok(status);
        }
        instrumented.warnings.iter().for_each(|warning| (self.warn)(warning));
        if instrumented.target.is_other_linux {
            (self.warn)("only x86-64 programs write to a store; this one must call `probity_dump`");
        }
        Ok(compiled.status)
    }

    /// GCC finds these too late for the check, and probes hide them from it.
    fn may_warn_of_fall(&self, unit: &Instrumented) -> bool {
        let may_warn = |option: &[u8]| match option {
            b"-W" | b"-Wextra" | b"-Werror=extra" => unit.falls_without_comment,
            _ if option.ends_with(b"fallthrough=4") || option.ends_with(b"fallthrough=5") => unit.falls,
            _ => option.windows(20).any(|part| part == b"implicit-fallthrough") && unit.falls_without_comment,
        };
        !self.is_clang && self.arguments.options().any(may_warn)
    }

    fn warn_unchanged(&mut self, source: &Argument, reason: impl Display) {
        (self.warn)(&format!("{} is compiled unchanged and not measured: {reason}", source.path.display()));
    }

    fn compile(
        &self,
        source: &Argument,
        unit: &Instrumented,
        output: &[OsString],
        more: &[OsString],
    ) -> Result<Output, Error> {
        // The compiler names its output after its input.
        let path = self.compiler.temporary(renamed(source, "i"))?;
        fs::write(&path, &unit.text)?;
        let ours = if self.is_clang { words(FOR_CLANG) } else { words(FOR_GCC) };
        let options = self.arguments.words(&[Role::Other]);
        self.compiler.quietly(&[&options[..], &ours, more, output, &[path.into()]].concat(), Stdio::inherit())
    }

    /// After a failure, `make` must not find an output that looks new.
    fn remove_output(&self, source: &Argument) {
        let named = self.arguments.with_role(Role::Output).last().map(|output| PathBuf::from(&output.path));
        let path = named.unwrap_or_else(|| renamed(source, if self.arguments.has("-S") { "s" } else { "o" }));
        if self.arguments.with_role(Role::Stage).next().is_some() && path.is_file() && path != Path::new("-") {
            let _ = fs::remove_file(path);
        }
    }
}
