//! `probity completions` and `probity man`, both made from the definitions of the options.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Arg, Command};
use roff::{Roff, bold, italic, roman};

const COMPLETIONS_EXAMPLES: &str = "\
Examples:
  probity completions bash > ~/.local/share/bash-completion/completions/probity
  probity completions zsh > ~/.zfunc/_probity
  probity completions fish > ~/.config/fish/completions/probity.fish";

const MAN_EXAMPLES: &str = "\
Examples:
  probity man | man -l -
  probity man > ~/.local/share/man/man1/probity.1";

#[derive(clap::Args)]
#[command(after_help = COMPLETIONS_EXAMPLES)]
pub struct CompletionsArgs {
    /// The shell that is to complete
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
#[command(after_help = MAN_EXAMPLES)]
pub struct ManArgs {}

pub fn completions(args: CompletionsArgs) -> anyhow::Result<ExitCode> {
    // The generators offer hidden commands too, and panic if they cannot write.
    let all = crate::definition();
    let mut visible = Command::new("probity").version(env!("CARGO_PKG_VERSION")).args(all.get_arguments());
    visible = visible.subcommands(crate::subcommands(&all));
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut visible, "probity", &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

pub fn man(_: ManArgs) -> anyhow::Result<ExitCode> {
    let mut root = crate::definition().disable_help_subcommand(true);
    root.build();
    let mut page = Roff::new();
    page.control("TH", ["PROBITY", "1", "\"\"", concat!("probity ", env!("CARGO_PKG_VERSION"))]);
    page.control("SH", ["NAME"]).text([roman(format!("probity - {}", root.get_about().unwrap_or_default()))]);
    page.control("SH", ["SYNOPSIS"]);
    describe(&root, &mut page);
    page.control("SH", ["COMMANDS"]);
    describe_subcommands(&root, &mut page);
    for (section, term, text) in [
        ("FILES", crate::config::FILE, "In the working folder: default options, in a table for each command."),
        ("ENVIRONMENT", "NO_COLOR", "If it is set and not empty, nothing is coloured."),
    ] {
        page.control("SH", [section]).control("TP", []).text([bold(term)]).text([roman(text)]);
    }
    io::stdout().write_all(page.render().as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn describe_subcommands(parent: &Command, page: &mut Roff) {
    for command in crate::subcommands(parent) {
        page.control("SS", command.get_bin_name());
        page.text([roman(format!("{}.", command.get_about().unwrap_or_default()))]).control("PP", []);
        describe(command, page);
        describe_subcommands(command, page);
    }
}

fn describe(command: &Command, page: &mut Roff) {
    let usage = command.clone().render_usage().to_string();
    page.text([bold(usage.trim_start_matches("Usage: "))]);
    let is_top = command.get_bin_name().is_none_or(|name| !name.contains(' '));
    let is_own = |arg: &&Arg| !arg.is_hide_set() && (is_top || !(arg.is_global_set() || arg.get_id() == "help"));
    for arg in command.get_arguments().filter(is_own) {
        let names = arg.get_short().map(|short| format!("-{short}"));
        let names = Vec::from_iter(names.into_iter().chain(arg.get_long().map(|long| format!("--{long}"))));
        let mut heading = Vec::from_iter((!names.is_empty()).then(|| bold(names.join(", ") + " ")));
        let mut help = arg.get_long_help().or(arg.get_help()).unwrap_or_default().to_string();
        if arg.get_action().takes_values() {
            heading.push(italic(arg.get_value_names().map_or(String::new(), |names| names.join(" "))));
            let choices = Vec::from_iter(arg.get_possible_values().iter().map(|value| value.get_name().to_owned()));
            help.extend((!choices.is_empty()).then(|| format!(" [one of: {}]", choices.join(", "))));
            help.extend(arg.get_default_values().iter().map(|value| format!(" [default: {}]", value.display())));
        }
        page.control("TP", []).text(heading).text([roman(help)]);
    }
    for paragraph in command.get_after_help().unwrap_or_default().to_string().split("\n\n") {
        page.control("PP", []);
        if paragraph.starts_with("Example") {
            page.control("nf", []).text([roman(paragraph)]).control("fi", []);
        } else {
            page.text([roman(paragraph)]);
        }
    }
}
