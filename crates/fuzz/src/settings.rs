//! `probity.toml`. Its reader belongs to the command line, which is no library, so this stands in for what it needs:
//! commands that have one of each kind of argument.

use std::env::{current_dir, set_current_dir};
use std::path::PathBuf;

use clap::{Arg, ArgAction, Command, value_parser};

use crate::{config, save, scratch};

pub mod commands {
    pub const DEFAULT_SUITE: &str = "probity-suite";
}

pub fn subcommands(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|inner| inner.get_name() != "help")
}

/// The length picks the command line that is completed.
pub fn read(data: &[u8]) {
    let lines = ["gen", "gen --jobs 1 -- ./prog", "report", "report --format json a", "grammar count"];
    let words = ["probity"].into_iter().chain(lines[data.len() % lines.len()].split(' '));
    save(config::FILE, data);
    let before = current_dir().unwrap();
    set_current_dir(scratch()).unwrap();
    let completed = config::complete(&definition(), words.map(Into::into).collect());
    set_current_dir(before).unwrap();
    match completed {
        Ok(config::Completed { words, origins }) => {
            assert!(!origins.concat().contains(char::is_control));
            let _ = definition().try_get_matches_from(words);
        }
        Err(error) => assert!(format!("{error:#}").contains(config::FILE)),
    }
}

fn definition() -> Command {
    let option = |name: &'static str| Arg::new(name).long(name);
    let generate = Command::new("gen").args([
        option("out").default_value(commands::DEFAULT_SUITE).value_parser(value_parser!(PathBuf)),
        option("jobs").value_parser(value_parser!(u16).range(1..=1024)),
        option("faults").action(ArgAction::SetTrue).conflicts_with("jobs"),
        option("env").action(ArgAction::Append),
        Arg::new("command").action(ArgAction::Append).last(true),
    ]);
    let report = Command::new("report").args([
        Arg::new("folders").value_name("STORE|SUITE").action(ArgAction::Append),
        option("format").value_parser(["text", "json"]),
        option("path").visible_alias("include").action(ArgAction::Append).value_delimiter(','),
        option("fail-under").value_parser(value_parser!(f64)),
    ]);
    let grammar = Command::new("grammar").subcommand(Command::new("count").arg(Arg::new("file")));
    Command::new("probity").subcommands([generate, report, grammar])
}
