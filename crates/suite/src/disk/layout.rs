//! Which files make up a suite.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use probity_model::{Case, Fixture, Target};

use super::expected;
use super::manifest::{MANIFEST, Manifest, SUMMARY, SummaryFile, Text, read_json, to_json};
use super::names::{check_fixture_name, check_name, find_program};
use super::tree::Tree;
use crate::{Defect, Error, KnownDefect, Masks, Result, Suite, Summary, Test};

/// The folders for the input and the arguments of a case.
type CaseFolders = [&'static str; 2];

pub const INPUTS: &str = "inputs";
const TESTS: CaseFolders = [INPUTS, "args"];
const DEFECTS: CaseFolders = ["defects", "defect-args"];
const EXPECTED: &str = "expected";
const FIXTURES: &str = "fixtures";

/// The folders for the tests of one sort.
#[derive(Clone, Copy)]
struct Shelf {
    cases: CaseFolders,
    expected: &'static str,
    faults: Option<&'static str>,
}

const PLAIN: Shelf = Shelf { cases: TESTS, expected: EXPECTED, faults: None };
const FAULTS: &str = "faults";
const FAULTED: Shelf =
    Shelf { cases: ["faults/inputs", "faults/args"], expected: "faults/expected", faults: Some("faults/calls") };

fn shelf(test: &Test) -> Shelf {
    if test.fault.is_some() { FAULTED } else { PLAIN }
}

pub const GIT_ATTRIBUTES: &str = ".gitattributes";

/// Whether probity ever writes a file of this name. `.git`, above all, is not one.
pub fn may_write(name: &Path) -> bool {
    let is_top_level = name.iter().count() == 1 && !name.as_os_str().as_bytes().starts_with(b".");
    let mut folders = TESTS.into_iter().chain(DEFECTS).chain([EXPECTED, FIXTURES, FAULTS]);
    is_top_level || name == Path::new(GIT_ATTRIBUTES) || folders.any(|folder| name.starts_with(folder))
}

fn inside(folder: &str, name: impl AsRef<Path>) -> PathBuf {
    Path::new(folder).join(name)
}

/// Every file of a suite that is to lie in `root`.
pub fn files(suite: &Suite, root: &Path) -> Result<BTreeMap<PathBuf, Vec<u8>>> {
    let mut files = BTreeMap::new();
    let mut add_case = |[inputs, args]: CaseFolders, name: &str, case: &Case| {
        check_name(name)?;
        if suite.target.generated_args > 0 || !case.args.is_empty() {
            files.insert(inside(args, name), case.args.iter().flat_map(|arg| arg.iter().copied().chain([0])).collect());
        }
        let twin = files.insert(inside(inputs, name), case.input.clone());
        twin.map_or(Ok(()), |_| Err(Error::invalid(inside(inputs, name), "two cases have this name")))
    };
    suite.tests.iter().try_for_each(|test| add_case(shelf(test).cases, &test.name, &test.case))?;
    suite.defects.iter().try_for_each(|known| add_case(DEFECTS, &known.name, &known.case))?;
    for test in &suite.tests {
        files.extend(shelf(test).faults.map(|folder| (inside(folder, &test.name), to_json(&test.fault))));
    }
    for Fixture { name, contents } in &suite.target.fixtures {
        check_fixture_name(name)?;
        files.insert(inside(FIXTURES, name), contents.clone());
    }
    files.insert(MANIFEST.into(), to_json(&Manifest::new(&suite.target, root)));
    files.extend(result_files(suite));
    Ok(files)
}

/// The files that depend on what the tests expect.
pub fn result_files(suite: &Suite) -> impl Iterator<Item = (PathBuf, Vec<u8>)> {
    let with_input =
        |known: &KnownDefect| Defect { input: Some(format!("{}/{}", DEFECTS[0], known.name)), ..known.defect.clone() };
    let partly_checked = suite.tests.iter().filter(|test| !test.expected.is_exact()).map(|test| test.name.clone());
    let mut more = suite.summary.more.clone();
    more.retain(|key, _| !["runs", "paths", "tests", "partly_checked", "defects"].contains(&key.as_str()));
    let summary = SummaryFile {
        runs: suite.summary.runs,
        paths: suite.summary.paths,
        tests: suite.tests.len(),
        partly_checked: partly_checked.collect::<BTreeSet<_>>().into_iter().collect(),
        defects: suite.defects.iter().map(with_input).collect(),
        more,
    };
    let tests = suite
        .tests
        .iter()
        .map(|test| (inside(shelf(test).expected, &test.name), expected::write(&test.expected).into_bytes()));
    tests.chain([(SUMMARY.into(), to_json(&summary))])
}

/// The files that belong to the suite now in a folder. Any others were put there by the user.
pub fn owned_files(tree: &Tree) -> Result<BTreeSet<PathBuf>> {
    let mut owned = BTreeSet::new();
    if tree.has(MANIFEST) {
        for Text(name) in Manifest::read(tree)?.fixtures {
            check_fixture_name(name.as_ref())?;
            owned.insert(inside(FIXTURES, name));
        }
        for (name, Shelf { cases, expected, faults }) in test_names(tree)? {
            owned.extend(cases.into_iter().chain([expected]).chain(faults).map(|folder| inside(folder, &name)));
        }
        for defect in read_json::<SummaryFile>(tree, SUMMARY)?.defects {
            let name = defect_name(tree, &defect)?;
            owned.extend(DEFECTS.map(|folder| inside(folder, &name)));
        }
    }
    Ok(owned)
}

/// A test is a file in an `expected/`, other than a hidden one or an editor's backup. They come sorted.
fn test_names(tree: &Tree) -> Result<BTreeMap<String, Shelf>> {
    let mut tests = BTreeMap::new();
    for shelf in [PLAIN, FAULTED] {
        let names = tree.list(shelf.expected)?.into_iter().filter_map(|name| name.into_string().ok());
        for name in names.filter(|name| check_name(name).is_ok() && !name.ends_with('~')) {
            if tests.insert(name.clone(), shelf).is_some() {
                return Err(Error::invalid(tree.root.join(inside(shelf.expected, name)), "two tests have this name"));
            }
        }
    }
    Ok(tests)
}

fn defect_name(tree: &Tree, defect: &Defect) -> Result<String> {
    let name = defect.input.as_ref().and_then(|input| input.strip_prefix(DEFECTS[0])?.strip_prefix('/'));
    let name = name.filter(|name| check_name(name).is_ok()).map(str::to_owned);
    name.ok_or_else(|| Error::invalid(tree.root.join(SUMMARY), "a defect's input must be a file in defects/"))
}

pub fn read(tree: &Tree) -> Result<Suite> {
    let target = read_target(tree)?;
    let SummaryFile { runs, paths, defects, more, .. } = read_json(tree, SUMMARY)?;
    let read_test = |(name, shelf): (String, Shelf)| {
        let file = inside(shelf.expected, &name);
        let text = String::from_utf8(tree.read(&file)?).map_err(|error| error.to_string());
        let expected = text.and_then(|text| expected::parse(&text));
        let expected = expected.map_err(|problem| Error::invalid(tree.root.join(file), problem))?;
        let fault = shelf.faults.map(|folder| read_json(tree, &format!("{folder}/{name}"))).transpose()?;
        Ok(Test { case: read_case(tree, shelf.cases, &name)?, name, fault, expected })
    };
    let read_defect = |defect| {
        let name = defect_name(tree, &defect)?;
        Ok(KnownDefect { case: read_case(tree, DEFECTS, &name)?, name, defect })
    };
    Ok(Suite {
        target,
        tests: test_names(tree)?.into_iter().map(read_test).collect::<Result<_>>()?,
        defects: defects.into_iter().map(read_defect).collect::<Result<_>>()?,
        summary: Summary { runs, paths, more },
    })
}

fn read_target(tree: &Tree) -> Result<Target> {
    let manifest = Manifest::read(tree)?;
    let limits =
        manifest.limits().ok_or_else(|| Error::invalid(tree.root.join(MANIFEST), "the timeout is out of range"))?;
    Masks::new(&manifest.masks).map_err(|error| Error::invalid(tree.root.join(MANIFEST), error))?;
    let read_fixture = |Text(name)| {
        check_fixture_name(name.as_ref())?;
        Ok(Fixture { contents: tree.read(inside(FIXTURES, &name))?, name: name.into() })
    };
    Ok(Target {
        program: find_program(manifest.program.0.as_ref(), &tree.root),
        argv0: manifest.argv0.0,
        args: manifest.args.into_iter().map(|arg| arg.0).collect(),
        env: manifest.env.into_iter().map(|entry| entry.0).collect(),
        fixtures: manifest.fixtures.into_iter().map(read_fixture).collect::<Result<_>>()?,
        generated_args: manifest.generated_args,
        limits,
        masks: manifest.masks,
        modules: manifest.modules,
        harness: manifest.harness,
        against: manifest.against.map(|other| find_program(other.0.as_ref(), &tree.root)),
    })
}

fn read_case(tree: &Tree, [inputs, args]: CaseFolders, name: &str) -> Result<Case> {
    let file = inside(args, name);
    let bytes = if tree.has(&file) { tree.read(&file)? } else { Vec::new() };
    let args = bytes.split_inclusive(|&byte| byte == 0).map(|arg| arg.strip_suffix(&[0]).map(Vec::from));
    let args =
        args.collect::<Option<_>>().ok_or_else(|| Error::invalid(tree.root.join(file), "does not end in NUL"))?;
    Ok(Case { input: tree.read(inside(inputs, name))?, args })
}
