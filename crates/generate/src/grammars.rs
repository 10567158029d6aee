//! The grammars of the input and of the command line: loading them, and how far the tests cover them.

use std::ffi::OsString;
use std::path::Path;

use probity_grammar::{Criterion, Language, Measure, ReadOptions, read};
use probity_model::Case;
use probity_search::{Grammars, command_lines};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// The most words of a sentence that become arguments.
const MOST_WORDS: usize = 64;
/// A longer input does not count towards grammar coverage, so that measuring takes no time from the search.
const LONGEST_MEASURED: usize = 1 << 14;

/// The files of `--grammar` and `--args-grammar`. Each worker reads them for itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GrammarFiles {
    /// The grammar of the input.
    pub input: Option<OsString>,
    /// The grammar of the generated arguments.
    pub args: Option<OsString>,
    /// The start rule of the input's grammar or, if there is none, of the other.
    pub start: Option<String>,
}

/// How far a suite's tests cover the productions of a grammar.
#[derive(Clone, Debug, Serialize)]
pub struct GrammarCoverage {
    /// What the grammar describes: `input` or `arguments`.
    pub of: &'static str,
    /// The productions that the tests use.
    pub covered: usize,
    /// All productions.
    pub total: usize,
    /// The tests that are in the language.
    pub sentences: usize,
}

impl GrammarFiles {
    /// The fewest arguments that a case must be able to have.
    pub(crate) fn generated_args(&self) -> usize {
        if self.args.is_some() { MOST_WORDS } else { 0 }
    }

    /// Compiles the grammars, which then last as long as the process, and adds their warnings to `notes`.
    pub(crate) fn load(&self, notes: &mut Vec<String>) -> Result<Grammars> {
        let mut start = self.start.clone();
        let mut load = |option, file: &Option<OsString>| {
            let language = file.as_ref().map(|file| {
                compile(Path::new(file), start.take(), notes).map_err(|cause| Error::bad_option(option, file, cause))
            });
            Ok::<_, Error>(language.transpose()?.map(|language| &*Box::leak(Box::new(language))))
        };
        Ok(Grammars { input: load("--grammar", &self.input)?, args: load("--args-grammar", &self.args)? })
    }
}

fn compile(path: &Path, start: Option<String>, notes: &mut Vec<String>) -> Result<Language, String> {
    let first_line = |message: &probity_grammar::Diagnostic| {
        probity_base::printable(message.to_string().lines().next().unwrap_or_default()).to_string()
    };
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return Err("it is no regular file".to_owned());
    }
    let loaded = read(path, &ReadOptions { start, ..ReadOptions::default() }).map_err(|fault| first_line(&fault))?;
    let warnings = loaded.check().map_err(|messages| {
        let fault = messages.iter().find(|message| message.severity == probity_grammar::Severity::Error);
        format!("{}; see `probity grammar lint`", fault.map(first_line).unwrap_or_default())
    })?;
    notes.extend(warnings.iter().map(first_line));
    let language = Language::new(loaded.grammar).map_err(|error| error.to_string())?;
    probity_grammar::Generator::new(&language, 0).sentence(&mut Vec::new()).map_err(|error| error.to_string())?;
    Ok(language)
}

/// The production coverage of each grammar by some cases.
pub(crate) fn coverage(grammars: Grammars, cases: &[&Case]) -> Vec<GrammarCoverage> {
    let measure = |of, language: Option<&Language>, texts: fn(&Case) -> Vec<Vec<u8>>| {
        let mut measure = Measure::new(language?, Criterion::Production).ok()?;
        let mut is_sentence = |text: &Vec<u8>| text.len() <= LONGEST_MEASURED && measure.add(text).is_ok();
        let sentences = cases.iter().filter(|case| texts(case).iter().any(&mut is_sentence)).count();
        let score = measure.score();
        Some(GrammarCoverage { of, covered: score.met, total: score.total, sentences })
    };
    let input = measure("input", grammars.input, |case| vec![case.input.clone()]);
    let args = measure("arguments", grammars.args, |case| command_lines(&case.args).collect());
    input.into_iter().chain(args).collect()
}
