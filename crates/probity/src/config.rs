//! `probity.toml`: a project's options, in a table for each command.
//!
//! A key is the long name of an option, or the name of an argument. The definitions that parse the command line say
//! which exist and what they take, so there is no second list. What the command line lacks is added to it.

use std::ffi::OsString;
use std::ops::Range;

use anyhow::{Context, anyhow, ensure};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};
use probity_base::{printable, read_within};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::commands::DEFAULT_SUITE;

/// It is looked for in the working folder alone, so its paths mean what they would on the command line.
pub const FILE: &str = "probity.toml";
/// The id of the option that has it ignored.
const IGNORE: &str = "no_config";
/// The one key outside a table. It stands for the suite of every command.
const SUITE: &str = "suite";
const LARGEST_MEBIBYTES: u64 = 1;

/// A key of the file, checked.
struct Setting<'a> {
    command: &'a Command,
    arg: &'a Arg,
    /// As words of a command line.
    words: Vec<String>,
    line: usize,
}

/// A command line with the file's settings added.
pub struct Completed {
    pub words: Vec<OsString>,
    /// For each setting that was used, its place and its words.
    pub origins: Vec<String>,
}

/// Adds the settings of the file, if there is one, that the command line neither gives nor contradicts.
pub fn complete(root: &Command, words: Vec<OsString>) -> anyhow::Result<Completed> {
    let mut completed = Completed { words, origins: Vec::new() };
    if !std::path::Path::new(FILE).exists() {
        return Ok(completed);
    }
    // With errors ignored, only asking for help fails.
    let Ok(matches) = root.clone().ignore_errors(true).try_get_matches_from(&completed.words) else {
        return Ok(completed);
    };
    let mut root = root.clone();
    root.build();
    let (mut command, mut given, mut depth) = (&root, &matches, 1);
    while let Some((inner, matches)) =
        given.subcommand().and_then(|(name, m)| Some((command.find_subcommand(name)?, m)))
    {
        (command, given, depth) = (inner, matches, depth + 1);
    }
    if command.is_hide_set() || is_given(given, IGNORE) || is_given(&matches, IGNORE) {
        return Ok(completed);
    }
    let text = read().with_context(|| format!("cannot read {FILE}"))?;
    let settings = Reader { text: &text }.settings(&root, command)?;
    completed.add(settings.iter().filter(|setting| std::ptr::eq(setting.command, command)), given, depth);
    Ok(completed)
}

fn read() -> anyhow::Result<String> {
    ensure!(std::fs::metadata(FILE)?.is_file(), "it is not a regular file");
    String::from_utf8(read_within(FILE.as_ref(), LARGEST_MEBIBYTES)?).context("save it as UTF-8")
}

fn is_given(matches: &ArgMatches, id: &str) -> bool {
    matches.try_contains_id(id).is_ok() && matches.value_source(id) == Some(ValueSource::CommandLine)
}

impl Completed {
    /// `depth` words name the command.
    fn add<'a>(&mut self, settings: impl Iterator<Item = &'a Setting<'a>>, given: &ArgMatches, depth: usize) {
        let mut settings = Vec::from_iter(settings);
        // Of two for one argument, the first is from the command's own table.
        settings.sort_by_key(|setting| (setting.arg.get_index(), setting.arg.get_id()));
        settings.dedup_by_key(|setting| setting.arg.get_id());
        for Setting { command, arg, words, line } in settings {
            let excludes = |one: &Arg, other: &Arg| command.get_arg_conflicts_with(one).contains(&other);
            let mut given = command.get_arguments().filter(|other| is_given(given, other.get_id().as_str()));
            if words.is_empty() || given.any(|other| other == *arg || excludes(arg, other) || excludes(other, arg)) {
                continue;
            }
            let dashes = self.words.iter().position(|word| word == "--");
            let at = if !arg.is_positional() {
                depth
            } else if arg.is_trailing_var_arg_set() || arg.is_last_set() {
                self.words.extend(dashes.is_none().then(|| "--".into()));
                self.words.len()
            } else {
                dashes.unwrap_or(self.words.len())
            };
            self.words.splice(at..at, words.iter().map(OsString::from));
            self.origins.push(format!("{FILE}:{line} adds {}", printable(&words.join(" "))));
        }
    }
}

fn key_of(arg: &Arg) -> &str {
    arg.get_long().unwrap_or(arg.get_id().as_str())
}

fn names_suite(arg: &Arg) -> bool {
    arg.get_default_values() == [DEFAULT_SUITE] || arg.get_value_names().is_some_and(|names| names == ["STORE|SUITE"])
}

struct Reader<'t> {
    text: &'t str,
}

impl Reader<'_> {
    fn line(&self, span: Range<usize>) -> usize {
        1 + self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count()
    }

    fn error(&self, span: Range<usize>, problem: &str) -> anyhow::Error {
        let line = self.line(span);
        let has = |odd: &[char]| self.text.lines().nth(line - 1).is_some_and(|line| line.contains(odd));
        let hint = if has(&['“', '”', '‘', '’']) {
            " (TOML takes only straight quotes)"
        } else if has(&['\u{a0}']) {
            " (the line has a no-break space)"
        } else {
            ""
        };
        anyhow!("{FILE}:{line}: {}{hint}", printable(problem))
    }

    /// Those of every command, so that a mistake shows at once, and then the suite for the one that is `running`.
    fn settings<'a>(&self, root: &'a Command, running: &'a Command) -> anyhow::Result<Vec<Setting<'a>>> {
        let parsed = DeTable::parse(self.text);
        let mut top =
            parsed.map_err(|error| self.error(error.span().unwrap_or_default(), error.message()))?.into_inner();
        let suite = top.remove(SUITE);
        let mut settings = Vec::new();
        self.table(root, &top, &mut settings)?;
        if let Some(value) = suite {
            if !value.get_ref().is_str() {
                return Err(self.error(value.span(), "`suite` takes the path of a folder, in quotes"));
            }
            for arg in running.get_arguments().filter(|arg| names_suite(arg)) {
                settings.push(self.setting(running, arg, &value)?);
            }
        }
        Ok(settings)
    }

    fn table<'a>(&self, command: &'a Command, table: &DeTable, settings: &mut Vec<Setting<'a>>) -> anyhow::Result<()> {
        let is_settable = |arg: &&Arg| !arg.is_global_set() && !["help", "version"].contains(&key_of(arg));
        let args = || command.get_arguments().filter(is_settable);
        for (key, value) in table {
            let name: &str = key.get_ref();
            let is_named =
                |arg: &&Arg| key_of(arg) == name || arg.get_all_aliases().is_some_and(|all| all.contains(&name));
            match (crate::subcommands(command).find(|inner| inner.get_name() == name), args().find(is_named)) {
                (Some(inner), _) => {
                    let table = value.get_ref().as_table();
                    let table = table.ok_or_else(|| self.error(key.span(), &format!("`{name}` must be a table")))?;
                    self.table(inner, table, settings)?;
                }
                (None, Some(arg)) => settings.push(self.setting(command, arg, value)?),
                (None, None) => {
                    let tables = crate::subcommands(command).map(|inner| format!("[{}]", inner.get_name()));
                    let keys = args().filter(|arg| !arg.is_hide_set()).map(|arg| key_of(arg).to_owned());
                    let known = Vec::from_iter(keys.chain(tables)).join(", ");
                    let owner = command.get_bin_name().unwrap_or("probity");
                    return Err(self.error(key.span(), &format!("`{owner}` has no `{name}`, only: {known}")));
                }
            }
        }
        Ok(())
    }

    fn setting<'a>(&self, command: &'a Command, arg: &'a Arg, value: &Spanned<DeValue>) -> anyhow::Result<Setting<'a>> {
        let key = key_of(arg);
        let refuse = |problem: &str| self.error(value.span(), &format!("`{key}` {problem}"));
        let words = match (value.get_ref(), arg.get_action()) {
            (DeValue::Boolean(is_set), ArgAction::SetTrue) => Vec::from_iter(is_set.then(|| format!("--{key}"))),
            (_, ArgAction::SetTrue) => return Err(refuse("takes true or false")),
            (DeValue::Array(items), ArgAction::Append) => {
                items.iter().map(|item| self.word(arg, item)).collect::<anyhow::Result<_>>()?
            }
            (DeValue::String(_), _) if arg.is_trailing_var_arg_set() || arg.is_last_set() => {
                return Err(refuse(r#"takes a list of words, such as ["./prog", "@@"]"#));
            }
            _ => vec![self.word(arg, value)?],
        };
        Ok(Setting { command, arg, words, line: self.line(value.span()) })
    }

    /// One value as a word of a command line, once the argument's own parser has taken it.
    fn word(&self, arg: &Arg, value: &Spanned<DeValue>) -> anyhow::Result<String> {
        let key = key_of(arg);
        let text = match value.get_ref() {
            DeValue::String(text) => Some(text.to_string()),
            DeValue::Integer(number) => {
                i128::from_str_radix(number.as_str(), number.radix()).ok().map(|n| n.to_string())
            }
            DeValue::Float(number) => Some(number.as_str().to_owned()),
            _ => None,
        };
        let text = text.ok_or_else(|| self.error(value.span(), &format!("`{key}` takes one string or number here")))?;
        let alone = Arg::new("value").value_parser(arg.get_value_parser().clone());
        let alone = Command::new(FILE).arg(alone.value_delimiter(arg.get_value_delimiter()));
        if let Err(error) = alone.try_get_matches_from([FILE, "--", &text]) {
            let choices = Vec::from_iter(arg.get_possible_values().iter().map(|value| value.get_name().to_owned()));
            let expected = if choices.is_empty() { "a value".into() } else { format!("one of {}", choices.join(", ")) };
            let cause = std::error::Error::source(&error).map_or(format!("expected {expected}"), ToString::to_string);
            return Err(self.error(value.span(), &format!("`{key}` cannot be {text:?}: {cause}")));
        }
        Ok(if arg.is_positional() { text } else { format!("--{key}={text}") })
    }
}
