//! The text of `expected/NAME`: one line for each line of output, so that it diffs as the output would.

use probity_base::{escape, unescape};

use crate::{Entry, Expectation, Files, Pattern};

const UNCHECKED: &str = "? unchecked: differs from run to run";
const UNCHECKED_LINE: &str = "? line unchecked: differs from run to run";
const OTHER_FILES: &str = "other files unchecked";

pub fn write(expected: &Expectation) -> String {
    let mut lines =
        vec![format!("status {}", expected.status.map_or("unchecked".to_owned(), |status| status.to_string()))];
    for (name, pattern) in [("stdout", &expected.stdout), ("stderr", &expected.stderr)] {
        lines.push(name.to_owned());
        write_pattern(pattern, &mut lines);
    }
    for (name, entry) in &expected.files {
        lines.push(format!("{} {}", entry.kind(), escape(name)));
        entry.contents().into_iter().for_each(|pattern| write_pattern(pattern, &mut lines));
    }
    lines.extend(expected.allows_other_files.then(|| OTHER_FILES.to_owned()));
    lines.join("\n") + "\n"
}

/// As its file states it.
impl std::fmt::Display for Expectation {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&write(self))
    }
}

fn write_pattern(pattern: &Pattern, text: &mut Vec<String>) {
    let Some(lines) = pattern.lines() else { return text.push(UNCHECKED.to_owned()) };
    text.extend(lines.into_iter().map(|line| match line {
        None => UNCHECKED_LINE.to_owned(),
        Some(b"\n") => "|".to_owned(),
        Some([start @ .., b'\n']) => format!("| {}", escape(start)),
        Some(unended) => format!("\\ {}", escape(unended)),
    }));
}

/// A line with its number.
type Line<'a> = (usize, &'a str);

/// The error names the line.
pub fn parse(text: &str) -> Result<Expectation, String> {
    let lines: Vec<Line> = (1..).zip(text.lines()).filter(|(_, line)| !line.is_empty()).collect();
    let (mut status, mut stdout, mut stderr) = (None, None, None);
    let (mut files, mut allows_other_files) = (Files::new(), false);
    for section in lines.chunk_by(|_, (_, next)| next.starts_with(['|', '\\', '?'])) {
        let (heading @ (number, title), body) = (section[0], &section[1..]);
        let (word, rest) = title.split_once(' ').unwrap_or((title, ""));
        let mut add_file = |entry| Ok::<_, String>(files.insert(bytes(heading, rest)?, entry).is_some());
        let is_repeated = match (word, rest, body) {
            ("status", "unchecked", []) => status.replace(None).is_some(),
            ("status", _, []) => {
                let value = rest.parse().map_err(|_| format!("line {number}: a status is from 0 to 255"))?;
                status.replace(Some(value)).is_some()
            }
            ("stdout", "", _) => stdout.replace(parse_pattern(body)?).is_some(),
            ("stderr", "", _) => stderr.replace(parse_pattern(body)?).is_some(),
            ("file", _, _) => add_file(Entry::File(parse_pattern(body)?))?,
            ("link", _, _) => add_file(Entry::Link(parse_pattern(body)?))?,
            ("folder", _, []) => add_file(Entry::Folder)?,
            ("special", _, []) => add_file(Entry::Special)?,
            ("removed", _, []) => add_file(Entry::Removed)?,
            (_, _, []) if title == OTHER_FILES => std::mem::replace(&mut allows_other_files, true),
            _ => return Err(format!("line {number}: not a heading, or one that takes no contents")),
        };
        if is_repeated {
            return Err(format!("line {number}: this heading has come before"));
        }
    }
    let missing = |heading| format!("the `{heading}` heading is missing");
    Ok(Expectation {
        status: status.ok_or_else(|| missing("status"))?,
        stdout: stdout.ok_or_else(|| missing("stdout"))?,
        stderr: stderr.ok_or_else(|| missing("stderr"))?,
        files,
        allows_other_files,
    })
}

fn bytes((number, _): Line, text: &str) -> Result<Vec<u8>, String> {
    unescape(text).ok_or_else(|| format!(r"line {number}: a backslash must start \\, \t, \n, \r or \xNN"))
}

fn parse_pattern(body: &[Line]) -> Result<Pattern, String> {
    if matches!(body, [(_, line)] if line.starts_with("? unchecked")) {
        return Ok(Pattern::Unchecked);
    }
    let parse_line = |&line @ (number, text): &Line| match text.split_once(' ').unwrap_or((text, "")) {
        ("|", rest) => Ok(Some([bytes(line, rest)?, vec![b'\n']].concat())),
        ("\\", rest) if body.last() == Some(&line) => bytes(line, rest).map(Some),
        ("?", rest) if rest.starts_with("line") => Ok(None),
        _ => Err(format!(r"line {number}: expected `| TEXT`, `? line`, a last `\ TEXT` or a lone `? unchecked`")),
    };
    body.iter().map(parse_line).collect::<Result<_, _>>().map(Pattern::from_lines)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn some_bytes(random: &mut fastrand::Rng) -> Vec<u8> {
        (0..random.usize(..8)).map(|_| b"a \n\n\r\\|?\0\xff"[random.usize(..10)]).collect()
    }

    fn some_pattern(random: &mut fastrand::Rng) -> Pattern {
        let bytes = some_bytes(random);
        let lines = crate::expectation::lines(&bytes).map(|line| (random.u8(..4) > 0).then(|| line.to_vec())).collect();
        if random.u8(..6) == 0 { Pattern::Unchecked } else { Pattern::from_lines(lines) }
    }

    fn some_expectation(random: &mut fastrand::Rng) -> Expectation {
        let entries = [Entry::File(()), Entry::Link(()), Entry::Folder, Entry::Special, Entry::Removed];
        let files = (0..random.usize(..3))
            .map(|_| (some_bytes(random), entries[random.usize(..5)].map(|()| some_pattern(random))))
            .collect();
        let (stdout, stderr) = (some_pattern(random), some_pattern(random));
        Expectation {
            status: random.bool().then(|| random.u8(..)),
            stdout,
            stderr,
            files,
            allows_other_files: random.bool(),
        }
    }

    #[test]
    fn the_text_comes_back_even_with_other_line_endings() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..3000 {
            let expected = some_expectation(&mut random);
            let text = write(&expected);
            assert_eq!(parse(&text).as_ref(), Ok(&expected), "{text}");
            assert_eq!(parse(&text.replace('\n', "\r\n")), Ok(expected));
        }
    }

    #[test]
    fn damage_is_named_by_line() {
        for (text, error) in [
            ("status 256\n", "line 1"),
            ("| x\n", "line 1"),
            ("status 0\nstdout\n| \\q\n", "line 3"),
            ("status 0\nstdout\n<<<<<<< HEAD\n", "line 3"),
            ("status 0\nstdout\nstdout\n", "line 3"),
            ("status 0\nstdout\n", "`stderr`"),
            ("", "`status`"),
        ] {
            assert!(parse(text).unwrap_err().contains(error), "{text:?}");
        }
    }
}
