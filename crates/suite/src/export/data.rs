//! The files that an exported script reads. None of them is shell code.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use probity_model::{INPUT_NAME, Target, split_variable};

use crate::disk::names::portable_program;
use crate::masks::MASKED;
use crate::replay::PATIENCE;
use crate::{Entry, Pattern, Test};

pub type Files = Vec<(PathBuf, Vec<u8>)>;

/// The unit of `ulimit -f`.
const BLOCK: u64 = 512;
const UNCHECKED: &str = "unchecked";

/// One line from which `printf %b` gets the bytes back.
fn word(bytes: &[u8]) -> String {
    let escape = |&byte: &u8| match byte {
        b' '..=b'~' if byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\0{byte:03o}"),
    };
    bytes.iter().map(escape).collect::<String>() + "\n"
}

/// By path within the data folder. The first variable of `target` is its `PATH`.
pub fn files(target: &Target, tests: &BTreeMap<String, &Test>, left_out: &[(&Test, String)], folder: &Path) -> Files {
    let path = target.env.first().and_then(|entry| split_variable(entry.as_bytes())).unwrap_or_default().1;
    let program = portable_program(&target.program, &target.argv0, folder);
    // The script has only the wall clock, which a busy machine stretches.
    let seconds = target.limits.timeout.saturating_mul(PATIENCE).as_secs().min(1 << 30) + 10;
    let inputs = tests.values().map(|test| test.case.input.len());
    let largest = inputs.chain(target.fixtures.iter().map(|fixture| fixture.contents.len())).max().unwrap_or(0);
    let blocks = (target.limits.output.min(1 << 40) + largest as u64) / BLOCK + 2;
    // A mask has no control character, so it cannot end the command that holds it.
    let masks = target.masks.iter().map(|mask| format!("s\x01{mask}\x01{MASKED}\x01g\n"));
    let texts = [
        ("format", super::FORMAT.to_owned()),
        (".gitattributes", "* -text\n".to_owned()),
        ("program", word(program.as_os_str().as_bytes())),
        ("argv0", word(target.argv0.as_bytes())),
        ("path", word(path)),
        ("limits", format!("{seconds} {blocks}\n")),
        ("masks.sed", masks.collect()),
        ("list", tests.keys().map(|name| format!("{name}\n")).collect()),
        ("left-out", left_out.iter().map(|(test, reason)| format!("{} {reason}\n", test.name)).collect()),
    ];
    let mut files = Files::from_iter(texts.map(|(name, text)| (name.into(), text.into())));
    files.extend(target.input_is_file().then(|| ("input-is-file".into(), Vec::new())));
    files.extend(target.fixtures.iter().map(|file| (Path::new("fixtures").join(&file.name), file.contents.clone())));
    for (name, test) in tests {
        files.push((Path::new("inputs").join(name), test.case.input.clone()));
        let folder = Path::new("tests").join(name);
        // A stream has a folder of its own, in which the script can compare many tests at once.
        let is_stream = |file: &Path| ["stdout", "stderr"].map(Path::new).contains(&file);
        let place = |file: PathBuf| if is_stream(&file) { file.join(name) } else { folder.join(file) };
        files.extend(test_files(target, test).into_iter().map(|(file, bytes)| (place(file), bytes)));
    }
    files
}

fn test_files(target: &Target, test: &Test) -> Files {
    let expected = &test.expected;
    let command = target.env.iter().skip(1).cloned().chain(target.command_line(&test.case));
    let status = expected.status.map_or(UNCHECKED.to_owned(), |status| status.to_string());
    let mut files = vec![
        ("command".into(), String::from_iter(command.map(|part| word(part.as_bytes()))).into()),
        ("status".into(), word(status.as_bytes()).into()),
    ];
    files.extend(pattern_files("stdout", &expected.stdout));
    files.extend(pattern_files("stderr", &expected.stderr));

    let mut entries = if expected.allows_other_files { BTreeMap::new() } else { starting_entries(target) };
    entries.extend(expected.files.iter().map(|(name, entry)| (name.as_slice(), entry.kind())));
    let mut list = String::new();
    for (number, (&name, kind)) in (1..).zip(&entries) {
        list += &format!("{kind} {}", word(name));
        let contents = expected.files.get(name).and_then(Entry::contents);
        files.extend(contents.into_iter().flat_map(|pattern| pattern_files(&format!("file-{number}"), pattern)));
    }
    files.push(("files".into(), list.into()));
    let present = entries.values().filter(|&&kind| kind != Entry::<()>::Removed.kind()).count();
    let present = if expected.allows_other_files { UNCHECKED.to_owned() } else { present.to_string() };
    files.push(("entries".into(), word(present.as_bytes()).into()));
    files
}

/// What the scratch folder holds at first, each with the script's word for finding it unchanged.
fn starting_entries(target: &Target) -> BTreeMap<&[u8], &'static str> {
    let mut entries = BTreeMap::from_iter(target.input_is_file().then_some((INPUT_NAME.as_bytes(), "input")));
    for fixture in &target.fixtures {
        let folders = fixture.name.ancestors().skip(1).map(Path::as_os_str).filter(|folder| !folder.is_empty());
        entries.extend(folders.map(|folder| (OsStr::as_bytes(folder), "folder")));
        entries.insert(fixture.name.as_os_str().as_bytes(), "fixture");
    }
    entries
}

/// The contents with `?` for each unchecked line, and the `sed` commands that put it in the actual ones. Both are
/// compared with a line feed added, so the last line that `sed` sees is empty unless the contents lack one.
fn pattern_files(name: &str, pattern: &Pattern) -> Files {
    let Some(lines) = pattern.lines() else { return vec![(format!("{name}.any").into(), Vec::new())] };
    let (mut contents, mut commands) = (Vec::new(), String::new());
    for (number, line) in (1..).zip(&lines) {
        let is_last = number == lines.len();
        contents.extend(line.unwrap_or(if is_last { b"?" } else { b"?\n" }));
        if line.is_none() {
            if is_last {
                commands += "${\n/^$/d\n}\n";
            }
            commands += &format!("{number}s/.*/?/\n");
        }
    }
    let gaps = (!commands.is_empty()).then(|| (format!("{name}.sed").into(), commands.into()));
    [(name.into(), contents)].into_iter().chain(gaps).collect()
}
