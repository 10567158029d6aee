//! The text of a dictionary file.

pub const LONGEST_WORD: usize = 4096;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// An error holds the line's number.
pub fn parse(text: &[u8]) -> Result<Vec<Vec<u8>>, (usize, String)> {
    if text.starts_with(b"\xff\xfe") || text.starts_with(b"\xfe\xff") || text.iter().take(2).any(|&byte| byte == 0) {
        return Err((1, "the file is UTF-16; save it as UTF-8".into()));
    }
    let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
    let lines = text.split(|&byte| byte == b'\n');
    let lines = lines.flat_map(|line| line.strip_suffix(b"\r").unwrap_or(line).split(|&byte| byte == b'\r'));
    let entries = (1..).zip(lines.map(<[u8]>::trim_ascii)).filter(|(_, line)| !matches!(line, [] | [b'#', ..]));
    entries.map(|(number, line)| parse_entry(line).map_err(|problem| (number, problem))).collect()
}

/// As in libFuzzer, the word is all from the first quote to the last, and the name with any `@level` is ignored.
fn parse_entry(line: &[u8]) -> Result<Vec<u8>, String> {
    let Some(open) = line.iter().position(|&byte| byte == b'"') else {
        let is_curly = String::from_utf8_lossy(line).contains(['“', '”', '„']);
        return Err(
            if is_curly { "the quotes are curly; write \"" } else { "expected \"word\" or name=\"word\"" }.into()
        );
    };
    let mut rest = line[open + 1..].strip_suffix(b"\"").ok_or("the line must end with the word's closing quote")?;
    let mut word = Vec::new();
    while let Some((byte, after)) = next_byte(rest)? {
        word.push(byte);
        rest = after;
    }
    if word.len() > LONGEST_WORD { Err(format!("the word is over {LONGEST_WORD} bytes")) } else { Ok(word) }
}

fn next_byte(text: &[u8]) -> Result<Option<(u8, &[u8])>, &'static str> {
    const BAD_ESCAPE: &str = r#"a backslash must begin \\, \" or \x with two hex digits"#;
    let digit = |byte: u8| char::from(byte).to_digit(16).map(|value| value as u8).ok_or(BAD_ESCAPE);
    match *text {
        [] => Ok(None),
        [b'\\', b'x', high, low, ref rest @ ..] => Ok(Some((digit(high)? << 4 | digit(low)?, rest))),
        [b'\\', byte @ (b'\\' | b'"'), ref rest @ ..] => Ok(Some((byte, rest))),
        [b'\\', ..] => Err(BAD_ESCAPE),
        [byte, ref rest @ ..] => Ok(Some((byte, rest))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_entry_is_read() {
        let text =
            "\u{feff}# a comment\r\n\r\nplain=\"if\"\r\n  deep@2 = \"a b\"  \n\"\\xF7\\x0a\"\r\"\\\"q\\\\\"\n\"a\"b\"";
        assert_eq!(parse(text.as_bytes()).unwrap(), [&b"if"[..], b"a b", b"\xf7\n", b"\"q\\", b"a\"b"]);
    }

    #[test]
    fn an_error_names_its_line_and_cause() {
        for (line, cause) in [
            ("word", "expected"),
            ("k=“word”", "curly"),
            ("\"open", "closing quote"),
            ("\"", "closing quote"),
            ("\"a\" # why", "closing quote"),
            (r#""\n""#, "backslash"),
            (r#""\x4""#, "backslash"),
            (r#""\xg0""#, "backslash"),
            (r#""a\""#, "backslash"),
        ] {
            let (number, problem) = parse(format!("\"good\"\r\n\n{line}\n").as_bytes()).unwrap_err();
            assert!(number == 3 && problem.contains(cause), "{line}: {number}: {problem}");
        }
    }

    #[test]
    fn any_words_come_back_and_no_damage_panics() {
        let mut random = fastrand::Rng::with_seed(9);
        for _ in 0..2000 {
            let mut byte = || if random.bool() { random.u8(..) } else { b"\\\"#x= "[random.usize(..6)] };
            let words: Vec<Vec<u8>> = (1..5).map(|length| (0..length).map(|_| byte()).collect()).collect();
            let mut text = String::new();
            for word in &words {
                text += ["\"", "name=\"", "\tname@1 = \"", "# \"no\"\n\""][random.usize(..4)];
                text.extend(word.iter().map(|&byte| match byte {
                    b'\\' | b'"' => format!("\\{}", char::from(byte)),
                    b' '..=b'~' if random.bool() => char::from(byte).into(),
                    _ => format!("\\x{byte:02X}"),
                }));
                text += ["\"\n", "\" \r\n"][random.usize(..2)];
            }
            assert_eq!(parse(text.as_bytes()), Ok(words), "{text}");

            let mut damaged = text.clone().into_bytes();
            damaged[random.usize(..text.len())] = random.u8(..);
            damaged.truncate(random.usize(..=text.len()));
            assert!(parse(&damaged).err().is_none_or(|(line, _)| (1..=text.lines().count() + 1).contains(&line)));
        }
    }
}
