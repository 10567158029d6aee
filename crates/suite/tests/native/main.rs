//! Native runs of small C programs, in both kinds of sandbox.

mod confinement;
mod limits;
mod observing;
mod running;
mod witnessing;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use probity_model::{Case, Target};
use probity_suite::{Backend, Error, NativeRun, Sandbox};
use tempfile::TempDir;

/// A folder under /tmp, which the sandbox must not hide, with one of `programs/` built in it.
struct Built {
    folder: TempDir,
    target: Target,
}

fn gcc(source: &str, output: &Path, flags: &[&str]) {
    let file = output.with_extension("c");
    std::fs::write(&file, source).unwrap();
    let mut gcc = Command::new("gcc");
    assert!(
        gcc.args(["-w", "-D_GNU_SOURCE", "-pthread", "-o"])
            .args([output, &file])
            .args(flags)
            .status()
            .unwrap()
            .success()
    );
}

fn build(source: &str) -> Built {
    let folder = tempfile::tempdir_in("/tmp").unwrap();
    let program = folder.path().join("program");
    gcc(source, &program, &[]);
    Built { folder, target: Target { program, argv0: "program".into(), ..Target::default() } }
}

/// One sandbox of each kind that this machine allows.
fn sandboxes(target: &Target) -> Vec<Sandbox> {
    let start = |backend| match Sandbox::with_backend(target, backend) {
        Err(Error::NoSandbox(reason)) => {
            eprintln!("not tested here: {reason}");
            None
        }
        other => Some(other.unwrap()),
    };
    let all: Vec<_> = [Backend::Namespaces, Backend::Landlock].into_iter().filter_map(start).collect();
    assert!(!all.is_empty(), "this machine allows no sandbox");
    all
}

fn words(line: &str) -> Case {
    Case { args: line.split(' ').map(Vec::from).collect(), ..Case::default() }
}

fn stdout(run: &NativeRun) -> &str {
    str::from_utf8(&run.stdout).unwrap()
}

/// The processes on this machine that are running a program.
fn running(program: &Path) -> Vec<PathBuf> {
    let processes = std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    processes.filter(|process| process.join("exe").read_link().is_ok_and(|exe| exe == program)).collect()
}

#[test]
fn all_this_holds_for_an_ordinary_user_too() {
    if !rustix::process::geteuid().is_root() {
        return;
    }
    // The build folder may be closed to others.
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("tests");
    assert!(Command::new("cp").arg(std::env::current_exe().unwrap()).arg(&copy).status().unwrap().success());
    assert!(Command::new("chmod").args(["-R", "a+rx"]).arg(folder.path()).status().unwrap().success());
    let mut tests = Command::new(copy);
    let output =
        tests.arg("--nocapture").uid(65534).gid(65534).current_dir("/").env("TMPDIR", "/tmp").output().unwrap();
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}
