//! Reads Valgrind's suppression files, and matches findings against them.

use super::finding::Action;

/// Why a suppression file cannot be read.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: expected {expected}")]
pub struct SuppressionError {
    line: usize,
    expected: &'static str,
}

/// The names by which a suppression may know one frame.
#[derive(Default)]
pub struct Names {
    pub functions: Vec<String>,
    pub objects: Vec<String>,
    /// The file's name without its folder, and the line.
    pub source: Option<(String, u32)>,
}

#[derive(Debug)]
enum Kind {
    Access(u32),
    Call(String),
    Free,
    Leak,
}

#[derive(Debug)]
enum Pattern {
    Function(String),
    Object(String),
    Source(String, Option<u32>),
    AnyFrames,
}

/// The findings that the user does not want to hear of.
#[derive(Debug, Default)]
pub struct Suppressions(Vec<(Kind, Vec<Pattern>)>);

impl Suppressions {
    /// Adds those of one file. Entries for other tools, and for errors that the check does not see, are passed over.
    pub fn read(&mut self, text: &str) -> Result<(), SuppressionError> {
        let lines =
            text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r')).map(str::trim).zip(1..);
        let mut lines = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
        let fail = |line, expected| SuppressionError { line, expected };
        while let Some((opening, first)) = lines.next() {
            if opening != "{" {
                return Err(fail(first, "`{`, on a line of its own"));
            }
            let mut entry = Vec::new();
            let last = loop {
                match lines.next() {
                    Some(("}", last)) => break last,
                    Some(("{", _)) | None => return Err(fail(first, "a `}` to close this `{`")),
                    Some(line) => entry.push(line),
                }
            };
            let [_name, (heading, number), rest @ ..] = &entry[..] else { return Err(fail(last, "a name and a kind")) };
            let (tools, kind) = heading.split_once(':').ok_or(fail(*number, "a kind such as `Memcheck:Leak`"))?;
            if !tools.split(',').any(|tool| tool.trim() == "Memcheck") {
                continue;
            }
            let (kind, frames) = read_kind(kind.trim(), rest).map_err(|expected| fail(*number, expected))?;
            let pattern = |&(line, number)| read_pattern(line).ok_or(fail(number, "`fun:`, `obj:`, `src:` or `...`"));
            let patterns = frames.iter().map(pattern).collect::<Result<Vec<_>, _>>()?;
            if patterns.iter().all(|pattern| matches!(pattern, Pattern::AnyFrames)) {
                return Err(fail(last, "a frame other than `...`"));
            }
            self.0.extend(kind.map(|kind| (kind, patterns)));
        }
        Ok(())
    }

    /// `stack` is asked only if an entry is of the right kind.
    pub(super) fn hide(&self, action: &Action, stack: impl FnOnce() -> Vec<Names>) -> bool {
        let mut entries = self.0.iter().filter(|(kind, _)| kind.covers(action)).peekable();
        let stack = if entries.peek().is_some() { stack() } else { Vec::new() };
        let is_any = |pattern: &Pattern| matches!(pattern, Pattern::AnyFrames);
        entries.any(|(_, patterns)| matches(patterns, &stack, true, is_any, Pattern::fits))
    }
}

type Lines<'a> = &'a [(&'a str, usize)];

/// The kind, if it is one that the check reports, and the lines that follow what it needs.
fn read_kind<'a>(name: &str, lines: Lines<'a>) -> Result<(Option<Kind>, Lines<'a>), &'static str> {
    let size = |prefix| name.strip_prefix(prefix).and_then(|size: &str| size.parse().ok());
    Ok(match (name, lines) {
        ("Leak", [(kinds, _), rest @ ..]) if kinds.starts_with("match-leak-kinds:") => {
            let mut kinds = kinds["match-leak-kinds:".len()..].split(',').map(str::trim);
            if !kinds.clone().all(|it| ["definite", "indirect", "possible", "reachable", "all", "none"].contains(&it)) {
                return Err("leak kinds such as `definite` or `all` on the next line");
            }
            (kinds.any(|kind| matches!(kind, "definite" | "all")).then_some(Kind::Leak), rest)
        }
        ("Leak", _) => (Some(Kind::Leak), lines),
        ("Free", _) => (Some(Kind::Free), lines),
        ("Param", [(call, _), rest @ ..]) => {
            let name = call.trim_start_matches("socketcall.").split(['(', ' ']).next().unwrap_or_default();
            (Some(Kind::Call(name.into())), rest)
        }
        ("FishyValue" | "BadAlignment" | "BadSize" | "SizeMismatch" | "AlignMismatch", _) => {
            (None, &lines[usize::from(lines.first().is_some_and(|(line, _)| read_pattern(line).is_none()))..])
        }
        ("Cond" | "Jump" | "Overlap" | "Mempool" | "User" | "CoreMem" | "ReallocZero", _) => (None, lines),
        _ if size("Value").is_some() => (None, lines),
        _ => (Some(Kind::Access(size("Addr").ok_or("one of Memcheck's kinds, such as `Addr4` or `Leak`")?)), lines),
    })
}

fn read_pattern(line: &str) -> Option<Pattern> {
    Some(match line.split_once(':').map(|(key, value)| (key, value.trim())) {
        Some(("fun", name)) => Pattern::Function(name.into()),
        Some(("obj", path)) => Pattern::Object(path.into()),
        Some(("src", place)) => match place.rsplit_once(':') {
            Some((file, line)) => Pattern::Source(file.into(), Some(line.parse().ok()?)),
            None => Pattern::Source(place.into(), None),
        },
        _ => (line == "...").then_some(Pattern::AnyFrames)?,
    })
}

impl Kind {
    fn covers(&self, action: &Action) -> bool {
        match (self, action) {
            (Self::Access(wanted), Action::Access(bytes)) => wanted == bytes,
            (Self::Call(wanted), Action::Call(name)) => wanted == name,
            // The size of an access in Valgrind's own string functions says nothing about the program.
            (Self::Access(_), Action::String) | (Self::Free, Action::Free) | (Self::Leak, Action::Lose(_)) => true,
            _ => false,
        }
    }
}

impl Pattern {
    fn fits(&self, frame: &Names) -> bool {
        match self {
            Self::Function(wanted) => frame.functions.iter().any(|name| glob(wanted, name)),
            Self::Object(wanted) => frame.objects.iter().any(|path| glob(wanted, path)),
            Self::Source(wanted, line) => (frame.source.as_ref())
                .is_some_and(|(file, own)| glob(wanted, file) && line.is_none_or(|line| line == *own)),
            Self::AnyFrames => true,
        }
    }
}

fn glob(pattern: &str, text: &str) -> bool {
    matches(pattern.as_bytes(), text.as_bytes(), false, |&it| it == b'*', |&it, &byte| it == b'?' || it == byte)
}

/// Whether the patterns match all the items or, with `prefix`, the first ones. A star stands for any number of them.
fn matches<P, I>(
    patterns: &[P],
    items: &[I],
    prefix: bool,
    is_star: impl Fn(&P) -> bool,
    fits: impl Fn(&P, &I) -> bool,
) -> bool {
    let (mut pattern, mut item, mut last_star) = (0, 0, None);
    loop {
        match (patterns.get(pattern), items.get(item)) {
            (None, next) if prefix || next.is_none() => return true,
            (Some(star), _) if is_star(star) => (pattern, last_star) = (pattern + 1, Some((pattern + 1, item))),
            (Some(wanted), Some(next)) if fits(wanted, next) => (pattern, item) = (pattern + 1, item + 1),
            _ => match last_star {
                Some((after, taken)) if taken < items.len() => {
                    (pattern, item, last_star) = (after, taken + 1, Some((after, taken + 1)));
                }
                _ => return false,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hides(entry: &str, action: Action, stack: &str) -> bool {
        let mut suppressions = Suppressions::default();
        suppressions.read(&format!("\u{feff}# comment\r\n{{\r\nname\n{}\n}}", entry.replace(' ', "\n"))).unwrap();
        let names = |name: &str| Names {
            functions: vec![name.into()],
            objects: vec![format!("/lib/{name}.so")],
            source: Some((format!("{name}.c"), 7)),
        };
        suppressions.hide(&action, || stack.split(' ').map(names).collect())
    }

    #[test]
    fn frames_match_from_the_innermost() {
        let free = |frames: &str| hides(&format!("Memcheck:Free {frames}"), Action::Free, "free a b main");
        assert!(
            ["fun:free", "fun:fr?e obj:*/a.so", "... fun:b src:main.c:7", "fun:* ... fun:a ..."].into_iter().all(free)
        );
        assert!(
            !["fun:a", "fun:fre", "... fun:b fun:a", "... src:main.c:8", "... fun:main fun:*"].into_iter().any(free)
        );
    }

    #[test]
    fn kinds_match_their_own_actions() {
        let leak = || Action::Lose(Default::default());
        assert!(hides("Memcheck:Addr4 fun:f", Action::Access(4), "f"));
        assert!(!hides("Memcheck:Addr4 fun:f", Action::Access(8), "f"));
        assert!(!hides("Helgrind:Race fun:f", Action::Access(8), "f"));
        assert!(hides("Memcheck:Param write(buf) fun:f", Action::Call("write".into()), "f"));
        assert!(hides("Memcheck:Leak match-leak-kinds:possible,definite fun:f", leak(), "f"));
        assert!(!hides("Memcheck:Leak match-leak-kinds:reachable fun:f", leak(), "f"));
    }

    #[test]
    fn any_line_end_ends_a_comment() {
        for end in ["\n", "\r\n", "\r"] {
            let read = |text: &str| {
                let mut suppressions = Suppressions::default();
                suppressions.read(&text.replace(' ', end)).map(|()| suppressions.0.len()).map_err(|error| error.line)
            };
            assert_eq!(read("#comment { a Memcheck:Leak fun:f } "), Ok(1));
            assert_eq!(read("#comment  { a Memcheck:Lek fun:f } "), Err(5));
        }
    }

    #[test]
    fn an_error_names_its_line() {
        let line = |text: &str| Suppressions::default().read(&text.replace(' ', "\n")).unwrap_err().line;
        assert_eq!(line("x"), 1);
        assert_eq!(line(" { a Memcheck:Leak fun:f"), 2);
        assert_eq!(line("{ a Memcheck:Lek fun:f }"), 3);
        assert_eq!(line("{ a Memcheck:Leak fun:f fn:g }"), 5);
    }

    #[test]
    fn globs_agree_with_a_plain_recursion() {
        fn plain(pattern: &[u8], text: &[u8]) -> bool {
            match pattern {
                [] => text.is_empty(),
                [b'*', rest @ ..] => (0..=text.len()).any(|skipped| plain(rest, &text[skipped..])),
                [it, rest @ ..] => text.first().is_some_and(|own| [*own, b'?'].contains(it)) && plain(rest, &text[1..]),
            }
        }
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut pick = |from: &str| {
                String::from_iter(
                    (0..random.usize(..7)).filter_map(|_| random.choice(from.chars().collect::<Vec<_>>())),
                )
            };
            let (pattern, text) = (pick("ab*?"), pick("ab"));
            assert_eq!(glob(&pattern, &text), plain(pattern.as_bytes(), text.as_bytes()), "{pattern} {text}");
        }
    }
}
