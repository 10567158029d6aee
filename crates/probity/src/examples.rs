//! Checks the commands that the help and the manual show against the definitions of the options.

use std::path::Path;

use clap::Command;
use clap::error::ErrorKind;

/// Where a shell would end a command's words.
const OPERATORS: [&str; 7] = ["|", "&&", "||", ">", "<", "2>", "&"];

/// The words of the `probity` command that a line starts with, less any prompt. A comment follows two spaces.
fn command_in(line: &str) -> Option<Vec<String>> {
    let line = line.trim().trim_start_matches("$ ").trim_start_matches("- run: ");
    let command = line.split("  ").next().filter(|command| command.starts_with("probity "))?;
    let words = shlex::split(command).unwrap_or_else(|| panic!("a shell cannot read: {line}"));
    Some(words.into_iter().take_while(|word| !OPERATORS.contains(&word.as_str())).collect())
}

fn assert_parses(words: &[String], place: &str) {
    // A `probity.toml` may give what is missing.
    let is_fine =
        |kind| matches!(kind, ErrorKind::DisplayHelp | ErrorKind::DisplayVersion) || words == ["probity", "gen"];
    if let Err(error) = crate::definition().try_get_matches_from(words) {
        assert!(is_fine(error.kind()), "{place}: {}\n{error}", words.join(" "));
    }
}

/// Each command with the words that name it, `probity` itself first.
fn all_commands(command: &Command, name: String) -> Vec<(String, Command)> {
    let mut command = command.clone();
    command.build();
    let inner =
        crate::subcommands(&command).flat_map(|inner| all_commands(inner, format!("{name} {}", inner.get_name())));
    [(name.clone(), command.clone())].into_iter().chain(inner).collect()
}

fn pages() -> Vec<(String, String)> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let docs = top.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.filter(|path| path.extension().is_some_and(|it| it == "md")).chain([top.join("README.md")]);
    pages.map(|path| (path.display().to_string(), std::fs::read_to_string(path).unwrap())).collect()
}

#[test]
fn the_help_of_each_command_has_an_example_that_parses() {
    for (name, mut command) in all_commands(&crate::definition(), "probity".into()) {
        let examples = Vec::from_iter(command.render_help().to_string().lines().filter_map(command_in));
        examples.iter().for_each(|words| assert_parses(words, &format!("{name} --help")));
        assert!(examples.iter().any(|words| words.join(" ").starts_with(&name)), "{name} --help has no example");
    }
}

#[test]
fn each_command_has_one_description() {
    let (listed, mut built) = (crate::definition(), crate::definition());
    built.build();
    for (listed, built) in crate::subcommands(&listed).zip(crate::subcommands(&built)) {
        assert_eq!(listed.get_about(), built.get_about());
    }
}

#[test]
fn each_command_is_in_the_manual() {
    let pages = pages();
    for (name, _) in all_commands(&crate::definition(), "probity".into()) {
        assert!(pages.iter().any(|(_, text)| text.contains(&name)), "no page shows {name}");
    }
}

#[test]
fn commands_parse_even_in_blocks_that_are_not_run() {
    for (page, text) in pages() {
        let blocks = text.split("\n```").skip(1).step_by(2);
        for block in blocks.filter(|block| ["sh", "console", "yaml"].iter().any(|kind| block.starts_with(kind))) {
            let block = block.replace("\\\n", "");
            let lines = block.lines().filter(|line| !line.trim_start_matches("$ ").contains(['$', '{']));
            lines.filter_map(command_in).for_each(|words| assert_parses(&words, &page));
        }
    }
}
