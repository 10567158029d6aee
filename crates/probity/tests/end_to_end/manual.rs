//! Runs the `sh` blocks of the README and of each page under docs/, as a reader would.
//!
//! A page's blocks run in order in one bash, in a new folder that holds `examples/`, the tutorial's program as `prog`,
//! `parser`, `parser2` and `app`, an `input` for it, and `json.abnf`. Each line must exit with 0, or with N if its
//! comment says `exit status N`; a plain `probity gen` may also exit with 1. `gen` gets a small, counted budget. A block
//! that opens with `sh no-run` is left out, and so is a `cargo` command, as cargo is running this test.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::project::{Ended, Project};

const TUTORIAL: &str = "docs/tutorial.md";
const NOBODY: u32 = 65534;

const JSON: &str = r#"value = object / array / number / "true"
object = "{" [ member *( "," member ) ] "}"
member = %x22 *%x61-7A %x22 ":" value
array = "[" [ value *( "," value ) ] "]"
number = 1*%x30-39
"#;

/// Stands first on PATH, so that it also serves `make` and `parallel`.
const SHORT_GEN: &str = r#"#!/bin/bash
[ "$1" = gen ] || exec "$PROBITY" "$@"
shift
words=()
while [ $# -gt 0 ] && [ "$1" != -- ]; do
    case $1 in --time | --max-runs | --jobs | -j) shift ;; *) words+=("$1") ;; esac
    shift
done
exec "$PROBITY" gen --max-runs "$RUNS" --jobs 1 "${words[@]}" "$@"
"#;

fn top() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// The page's blocks as one script that stops at the first wrong status.
fn script(page: &Path) -> String {
    let text = fs::read_to_string(top().join(page)).unwrap().replace("\\\n", "");
    let blocks = text.split("\n```").skip(1).step_by(2).filter_map(|block| block.strip_prefix("sh\n"));
    let checked = |line: &str| {
        let (command, comment) = line.split_once(" # ").unwrap_or((line, ""));
        match comment.split_once("exit status ").and_then(|(_, rest)| rest.chars().next()) {
            Some(status) => format!("status=0; {command} || status=$?; [ $status = {status} ]\n"),
            None if command.starts_with("probity gen") => format!("{command} || [ $? = 1 ]\n"),
            // `set -e` overlooks all but the last command of such a list.
            None if command.contains(" && ") && !command.ends_with(['&', '|']) => format!("{command} || false\n"),
            None => format!("{line}\n"),
        }
    };
    blocks.flat_map(str::lines).filter(|line| !line.starts_with("cargo ")).map(checked).collect()
}

fn shell(project: &Project, script: &str) -> Command {
    let mut bash = Command::new("bash");
    bash.args(["-exc", &format!("exec 2>&1\n{script}")]).current_dir(project.path(""));
    bash
}

/// With `user`, as that user and with a copy of probity, as the build folder may be closed to others.
fn run_page(page: &Path, runs: u32, user: Option<u32>) -> Ended {
    let project = Project::new(&fs::read_to_string(top().join("examples/tutorial/tally.c")).unwrap(), "");
    project.write("input", "add 5\ntake 2\n");
    project.write("json.abnf", JSON);
    project.write(".bin/probity", SHORT_GEN);
    let mut stage =
        "chmod +x .bin/probity; cp -R \"$0\" .; for n in parser parser2 app; do cp prog $n; done".to_owned();
    let mut probity = PathBuf::from(env!("CARGO_BIN_EXE_probity"));
    if let Some(user) = user {
        fs::copy(std::mem::replace(&mut probity, project.path(".bin/real")), project.path(".bin/real")).unwrap();
        stage += &format!("; chown -R {user} .");
    }
    Ended::from(shell(&project, &stage).arg(top().join("examples")).output().unwrap()).exits(0);

    let mut bash = shell(&project, &script(page));
    let path = format!("{}:{}", project.path(".bin").display(), std::env::var("PATH").unwrap());
    bash.env("PATH", path).env("PROBITY", probity).env("RUNS", runs.to_string()).env("HOME", project.path(""));
    if let Some(user) = user {
        bash.uid(user).gid(user).env("TMPDIR", "/tmp");
    }
    bash.output().unwrap().into()
}

#[test]
fn the_commands_of_each_page_run() {
    let docs = top().join("docs").read_dir().unwrap().map(|entry| Path::new("docs").join(entry.unwrap().file_name()));
    let pages = docs.filter(|page| page.extension().is_some_and(|it| it == "md") && page != Path::new(TUTORIAL));
    // To try one page, name it in the variable PAGE.
    let only = std::env::var("PAGE").unwrap_or_default();
    let pages = pages.chain(["README.md".into()]).filter(|page| page.to_string_lossy().contains(&only));
    let pages = Vec::from_iter(pages.filter(|page| !script(page).is_empty()));
    assert!(!pages.is_empty());
    let failures = pages.iter().filter_map(|page| {
        let ended = run_page(page, 1000, None);
        (ended.status != Some(0)).then(|| format!("{}:\n{}", page.display(), ended.text))
    });
    let failures = Vec::from_iter(failures);
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn an_ordinary_user_can_follow_the_tutorial() {
    let user = rustix::process::geteuid().is_root().then_some(NOBODY);
    let ended = run_page(TUTORIAL.as_ref(), 20_000, user).exits(0);
    ended.says("division-by-zero in apply").says("SIGFPE").says("| total at <masked>: ").says("Result: PASS");
}
