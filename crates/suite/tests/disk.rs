//! A suite's folder keeps what it is given, and harms nothing else.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use probity_model::{Case, DefectKind, Fixture, Target};
use probity_suite::{Defect, Expectation, KnownDefect, Pattern, Result, Suite, SuiteFolder, Test};

fn test(name: &str) -> Test {
    let (stdout, stderr) = (Pattern::Exact(b"one\r\ntwo\n".to_vec()), Pattern::Unchecked);
    let expected =
        Expectation { status: Some(0), stdout, stderr, files: Default::default(), allows_other_files: false };
    Test {
        name: name.into(),
        case: Case { input: b"a\r\nb\n".to_vec(), args: vec![vec![], vec![0xff]] },
        fault: None,
        expected,
    }
}

fn suite(project: &Path, names: &[&str]) -> Suite {
    let odd = |text: &str| OsString::from_vec([text.as_bytes(), b"\\\xff"].concat());
    let target = Target {
        program: project.canonicalize().unwrap().join(odd("program")),
        argv0: odd("./program"),
        args: vec![odd("-"), "@@".into()],
        env: vec![odd("A=")],
        fixtures: vec![Fixture { name: odd("data/file").into(), contents: b"x\n".to_vec() }],
        generated_args: 2,
        ..Target::default()
    };
    let defect = Defect { input: Some("defects/abort".into()), ..Defect::new(DefectKind::Abort, Vec::new(), "") };
    let defects = vec![KnownDefect { name: "abort".into(), case: test("").case, defect }];
    Suite { target, tests: names.iter().map(|name| test(name)).collect(), defects, ..Suite::default() }
}

fn write(path: &Path, suite: &Suite) -> Result<()> {
    SuiteFolder::create(path)?.write(suite, &[("coverage.json", b"{}")])
}

fn read(path: &Path) -> Result<Suite> {
    SuiteFolder::open(path)?.read()
}

/// A project folder, with a suite of the tests `a` and `b` in it.
fn project() -> (tempfile::TempDir, PathBuf) {
    let project = tempfile::tempdir().unwrap();
    let path = project.path().join("suite");
    write(&path, &suite(project.path(), &["a", "b"])).unwrap();
    (project, path)
}

fn edit(file: &Path, old: &str, new: &str) {
    let text = fs::read_to_string(file).unwrap();
    assert!(text.contains(old));
    fs::write(file, text.replace(old, new)).unwrap();
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let inside =
        |path: PathBuf| if path.is_dir() { contents(&path) } else { [(path.clone(), fs::read(path).unwrap())].into() };
    fs::read_dir(folder).unwrap().flat_map(|entry| inside(entry.unwrap().path())).collect()
}

#[test]
fn a_suite_comes_back_and_has_the_fixed_files() {
    let (project, path) = project();
    assert_eq!(read(&path).unwrap(), suite(project.path(), &["a", "b"]));
    assert_eq!(fs::read(path.join("inputs/a")).unwrap(), b"a\r\nb\n");
    assert_eq!(fs::read(path.join("args/a")).unwrap(), b"\0\xff\0");
    let summary: serde_json::Value = serde_json::from_slice(&fs::read(path.join("summary.json")).unwrap()).unwrap();
    assert_eq!((&summary["tests"], &summary["defects"][0]["input"]), (&2.into(), &"defects/abort".into()));
    assert_eq!(summary["partly_checked"], serde_json::json!(["a", "b"]));
}

#[test]
fn it_survives_git_with_line_ending_conversion_and_a_move() {
    let ((project, path), elsewhere) = (project(), tempfile::tempdir().unwrap());
    SuiteFolder::create(&path).unwrap().corpus().unwrap();
    let git = |words: &str| {
        let mut git = Command::new("git");
        git.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).current_dir(&project);
        git.args(["-c", "core.autocrlf=true"]).args(words.split(' ')).output().map(|run| assert!(run.status.success()))
    };
    let Ok(()) = git("init") else { return };
    git("add .").and(git(&format!("checkout-index -a --prefix={}/", elsewhere.path().display()))).unwrap();
    assert_eq!(read(&elsewhere.path().join("suite")).unwrap(), suite(elsewhere.path(), &["a", "b"]));
    assert!(!elsewhere.path().join("suite/.probity-work").exists());
}

#[test]
fn writing_again_removes_our_files_and_keeps_the_users() {
    let (project, path) = project();
    fs::create_dir(path.join(".git")).unwrap();
    for name in ["README", ".git/HEAD", ".gitattributes", "inputs/mine", "inputs/c"] {
        fs::write(path.join(name), "theirs").unwrap();
    }
    let mut next = suite(project.path(), &["b", "c"]);
    next.defects.clear();
    next.target.fixtures[0].name = "data".into();
    write(&path, &next).unwrap();
    assert_eq!(read(&path).unwrap(), next);
    for name in ["README", ".git/HEAD", ".gitattributes", "inputs/mine", "inputs/c.kept-1"] {
        assert_eq!(fs::read(path.join(name)).unwrap(), b"theirs", "{name}");
    }
    assert!(["inputs/a", "args/a", "expected/a", "defects"].iter().all(|name| !path.join(name).exists()));
}

#[test]
fn a_write_that_fails_changes_nothing() {
    let (project, path) = project();
    fs::create_dir(path.join("args/z")).unwrap();
    fs::create_dir(path.join("blocked")).unwrap();
    let before = contents(&path);
    for names in [&["c", "z"][..], &["c", "c"], &["../c"]] {
        write(&path, &suite(project.path(), names)).unwrap_err();
    }
    SuiteFolder::create(&path).unwrap().write(&suite(project.path(), &["c"]), &[("blocked", b"")]).unwrap_err();
    assert_eq!(contents(&path), before);
}

#[test]
fn a_folder_that_is_not_ours_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("suite.json"), r#"{"name": "probity-suite"}"#).unwrap();
    let before = contents(folder.path());
    assert!(write(folder.path(), &Suite::default()).unwrap_err().to_string().contains("left alone"));
    assert_eq!(contents(folder.path()), before);
}

#[test]
fn a_writer_excludes_all_others_and_readers_share() {
    let (_project, path) = project();
    let writer = SuiteFolder::create(&path).unwrap();
    assert!(read(&path).unwrap_err().to_string().contains("in use"));
    drop(writer);
    let _reader = SuiteFolder::open(&path).unwrap();
    assert!(read(&path).is_ok() && SuiteFolder::edit(&path).is_err());
}

#[test]
fn a_newer_version_is_refused_by_name() {
    let (_project, path) = project();
    edit(&path.join("suite.json"), r#""version": 1"#, r#""version": 2"#);
    assert!(read(&path).unwrap_err().to_string().contains("probity-suite version 2"));
    assert!(SuiteFolder::create(&path).is_err());
}

#[test]
fn a_suite_from_elsewhere_leads_nowhere_else() {
    let tampering: [fn(&Path, &Path); 7] = [
        |path, _| edit(&path.join("suite.json"), "data/file", "../../outside/a"),
        |path, _| edit(&path.join("summary.json"), "defects/abort", "defects/../../outside/a"),
        |path, outside| fs::remove_dir_all(path.join("inputs")).and(symlink(outside, path.join("inputs"))).unwrap(),
        |path, outside| {
            fs::remove_file(path.join("inputs/a")).and(symlink(outside.join("a"), path.join("inputs/a"))).unwrap()
        },
        |path, outside| {
            fs::remove_dir_all(path.join(".probity-work")).and(symlink(outside, path.join(".probity-work"))).unwrap()
        },
        |path, outside| symlink(outside.join("a"), path.join(".probity-work/corpus")).unwrap(),
        |path, _| {
            fs::create_dir(path.join(".probity-work/pending")).unwrap();
            fs::write(path.join(".probity-work/pending/changes"), "-inputs/../../outside/a\0").unwrap();
        },
    ];
    for (number, tamper) in tampering.iter().enumerate() {
        let (project, path) = project();
        let outside = project.path().join("outside");
        fs::create_dir(&outside).and(fs::write(outside.join("a"), "precious")).unwrap();
        let before = contents(&outside);
        tamper(&path, &outside);
        let corpus = SuiteFolder::create(&path).and_then(|folder| folder.corpus()).map(drop);
        let results = [read(&path).map(drop), corpus, write(&path, &suite(project.path(), &["a"]))];
        assert!(results.iter().any(Result::is_err), "{number}");
        assert_eq!(contents(&outside), before, "{number}");
    }
}

#[test]
fn the_corpus_goes_on_after_a_cut_at_any_byte() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join(".probity-work/corpus");
    let open = || SuiteFolder::create(folder.path()).unwrap().corpus().unwrap();
    let cases = [test("").case, Case::default(), Case::from_input([7; 200])];
    let (mut corpus, _) = open();
    corpus.replace(&cases[..1]).unwrap();
    cases[1..].iter().for_each(|case| corpus.append(case).unwrap());
    assert_eq!(open().1, cases);
    let whole = fs::read(&file).unwrap();
    for length in 0..whole.len() {
        fs::write(&file, &whole[..length]).unwrap();
        let (mut corpus, kept) = open();
        assert!(cases.starts_with(&kept) && (length < 100 || kept.len() == 2));
        corpus.append(&cases[0]).unwrap();
        assert_eq!(open().1, [&kept, &cases[..1]].concat());
    }
}
