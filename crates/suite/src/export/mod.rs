//! Writes a suite as a shell script and a CTest file, which run where probity is not installed.
//!
//! There is no sandbox then. So each test is first run here under a witness, and is left out if it tries to act on
//! anything outside its scratch folder. Nothing that the suite says about itself is trusted for that.

mod data;
mod folder;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use probity_base::show;
use probity_model::{SCRATCH_FOLDER, Target, split_variable};

use crate::disk::names::is_downward;
use crate::error::At;
use crate::replay::PATIENCE;
use crate::{Builds, End, Error, HARNESS_FILES, Result, Sandbox, Suite, Test, file_name, launch};

const SCRIPT: &str = "run.sh";
const CTEST: &str = "CTestTestfile.cmake";
const DATA: &str = "data";
/// The contents of `data/format`.
const FORMAT: &str = "probity-export 1\n";

/// A traced run gets this many times what a test gets.
const TRACING: u32 = 4;

/// Where the script puts the link that gives the program its name, as seen from the scratch folder.
const LINKS: &str = "../bin";
/// What the C library searches if there is no `PATH`.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

/// Variables that name code for the C library, a harness's driver or a wrapper script to load.
const LOADING: [&str; 6] = ["LD_PRELOAD", "LD_AUDIT", "LD_LIBRARY_PATH", "GCONV_PATH", "PROBITY_LIBRARY", "BASH_ENV"];

/// What [`export`] wrote.
#[derive(Debug, Default)]
pub struct Exported<'a> {
    /// The tests that the script runs.
    pub tests: Vec<&'a Test>,
    /// Those among them that the program fails.
    pub failing: Vec<&'a Test>,
    /// The others, each with the reason as one line that is safe to print.
    pub left_out: Vec<(&'a Test, String)>,
}

/// Writes the suite that was read from `source` into `folder`, which must be new, empty or an earlier export.
/// If every test is left out, it writes nothing.
pub fn export<'a>(suite: &'a Suite, source: &Path, folder: &Path) -> Result<Exported<'a>> {
    check_environment(&suite.target, source)?;
    folder::check(folder)?;
    let builds = Builds::of(&suite.target);
    let target = as_in_script(&suite.target);
    let exported = sort_tests(suite, &target);
    builds.check()?;
    let exported = exported?;
    if exported.tests.is_empty() {
        return Ok(exported);
    }

    fs::create_dir_all(folder).at(folder)?;
    let folder = folder.canonicalize().at(folder)?;
    let names = unique_names(&exported.tests);
    let (target, driver) = with_driver(target)?;
    let data = data::files(&target, &names, &exported.left_out, &folder).into_iter().chain(driver);
    let top = [(SCRIPT.into(), include_bytes!("run.sh").to_vec()), (CTEST.into(), ctest_file(names.keys()).into())];
    let files = data.map(|(name, bytes)| (Path::new(DATA).join(name), bytes)).chain(top);
    folder::replace(&folder, files)?;
    Ok(exported)
}

/// The environment is the one way in which a suite's files could become code in a program that does not ask for any.
fn check_environment(target: &Target, source: &Path) -> Result<()> {
    let source = source.canonicalize().at(source)?;
    let is_installed = |path: &[u8]| {
        let path = Path::new(OsStr::from_bytes(path));
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let in_suite =
            real.starts_with(&source) || [SCRATCH_FOLDER, "/proc", "/dev"].iter().any(|at| path.starts_with(at));
        path.is_absolute() && !in_suite && !path.as_os_str().as_bytes().iter().any(|byte| b"$`".contains(byte))
    };
    for entry in &target.env {
        let refuse = |problem| Err(Error::invalid(&source, format!("{}: {problem}", show(entry.as_bytes()))));
        match split_variable(entry.as_bytes()) {
            None => return refuse("a variable must be NAME=VALUE"),
            Some((name, value)) if LOADING.iter().any(|loading| loading.as_bytes() == name) => {
                if !value.split(|byte| b":; ".contains(byte)).all(is_installed) {
                    return refuse("with no sandbox, code is loaded only from absolute paths outside the suite");
                }
            }
            Some((name, _)) if name == b"PS4" || name.starts_with(b"BASH_FUNC_") => {
                return refuse("a wrapper script would run this as code");
            }
            Some(_) => {}
        }
    }
    Ok(())
}

/// The target as far as a shell can give it: `argv[0]` is a plain name, found by a `PATH` that comes first.
fn as_in_script(target: &Target) -> Target {
    let name = Path::new(&target.argv0).file_name().filter(|name| !name.as_bytes().contains(&b'='));
    let own_path = target.env.iter().find_map(|entry| entry.as_bytes().strip_prefix(b"PATH="));
    let mut path = OsString::from(format!("PATH={LINKS}:"));
    path.push(own_path.map_or(DEFAULT_PATH.as_ref(), OsStr::from_bytes));
    let others = target.env.iter().filter(|entry| !entry.as_bytes().starts_with(b"PATH=")).cloned();
    let (argv0, env) = (name.unwrap_or("program".as_ref()).into(), [path].into_iter().chain(others).collect());
    Target { argv0, env, ..target.clone() }
}

/// The target with the environment that it is launched in, and the files that a harness needs. The script puts those
/// beside the scratch folder, and names the build to test in `PROBITY_LIBRARY`.
fn with_driver(target: Target) -> Result<(Target, data::Files)> {
    let Target { mut env, limits, .. } = launch(&target)?;
    let [(driver, _), _] = HARNESS_FILES;
    let mut files = Vec::new();
    for entry in &mut env {
        let Some(list) = entry.as_bytes().strip_prefix(b"LD_PRELOAD=") else { continue };
        let mut libraries = Vec::from_iter(list.split(|&byte| byte == b':').map(Vec::from));
        if let Some(library) = libraries.iter_mut().find(|library| library.ends_with(driver.as_bytes())) {
            *library = format!("../{driver}").into();
            *entry = OsString::from_vec([&b"LD_PRELOAD="[..], &libraries.join(&b':')].concat());
            files.extend(HARNESS_FILES.map(|(name, bytes)| (name.into(), bytes.to_vec())));
        }
    }
    env.retain(|entry| files.is_empty() || !entry.as_bytes().starts_with(b"PROBITY_LIBRARY="));
    Ok((Target { env, limits, ..target }, files))
}

fn sort_tests<'a>(suite: &'a Suite, in_script: &Target) -> Result<Exported<'a>> {
    let (mut witnessed, mut plain) = (Sandbox::new(in_script)?.witnessing()?, Sandbox::new(&suite.target)?);
    let mut exported = Exported::default();
    for test in &suite.tests {
        let reason = if test.fault.is_some() {
            Some("makes a call fail, which only probity can do".to_owned())
        } else if let Some(status @ 129..=192) = test.expected.status {
            Some(format!("expects status {status}, which a shell cannot tell from a signal"))
        } else if !test.expected.files.keys().all(|name| is_downward(OsStr::from_bytes(name).as_ref())) {
            Some("expects a file outside its scratch folder".to_owned())
        } else {
            match witnessed.run_patiently(&test.case, PATIENCE * TRACING) {
                Err(Error::Trespass(deed)) => Some(deed),
                Err(error) => return Err(error),
                Ok(run) if test.expected.matches(&run) => None,
                Ok(run) if !matches!(run.end, End::Exit(_)) => {
                    Some(format!("{}, so not all it does is known", run.end))
                }
                Ok(_) if test.expected.matches(&plain.run_patiently(&test.case, PATIENCE)?) => {
                    Some("depends on its exact environment, name or folder, which a script cannot give it".to_owned())
                }
                Ok(_) => {
                    exported.failing.push(test);
                    None
                }
            }
        };
        match reason {
            Some(reason) => exported.left_out.push((test, reason)),
            None => exported.tests.push(test),
        }
    }
    Ok(exported)
}

/// Names that mean nothing to a shell, to TAP or to CMake. Those that `gen` gives stay as they are.
fn unique_names<'a>(tests: &[&'a Test]) -> BTreeMap<String, &'a Test> {
    let mut names = BTreeMap::new();
    for (number, &test) in tests.iter().enumerate() {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        let stays = test.name.bytes().all(is_plain) && !test.name.starts_with('-');
        let mut name = if stays { test.name.clone() } else { file_name(&test.name) };
        while names.contains_key(&name) {
            name += &format!("_{number}");
        }
        names.insert(name, test);
    }
    names
}

fn ctest_file<'a>(names: impl Iterator<Item = &'a String>) -> String {
    let start = "\
# Written by `probity export`. Run ctest in this folder, or include() this file in a CMake project.
# PROBITY_PROGRAM, a CMake or environment variable, names the build to test by its absolute path.
set(probity_program \"$ENV{PROBITY_PROGRAM}\")
if(DEFINED PROBITY_PROGRAM)
  set(probity_program \"${PROBITY_PROGRAM}\")
endif()
set(probity_script run.sh)
if(CMAKE_CURRENT_LIST_DIR)
  set(probity_script \"${CMAKE_CURRENT_LIST_DIR}/run.sh\")
endif()
";
    let test =
        |name| format!("add_test(probity.{name} /bin/sh \"${{probity_script}}\" \"${{probity_program}}\" {name})\n");
    start.to_owned() + &String::from_iter(names.map(test))
}
