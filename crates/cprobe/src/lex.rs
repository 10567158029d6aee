//! Splits preprocessed C into tokens. Line markers and pragmas are trivia: they only say where a token came from.

use probity_coverage::source::At;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Word,
    Number,
    Character,
    String,
    Punctuator,
    End,
}

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub kind: Kind,
    /// A digraph has the text of what it stands for.
    pub text: &'a [u8],
    pub start: u32,
    pub end: u32,
    /// Where text that should come before it goes: ahead of any pragma that must stay next to it.
    pub lead: u32,
    pub at: At,
    /// Whether an OpenMP or OpenACC directive precedes it.
    pub parallel: bool,
}

/// A file that line markers name.
pub struct File {
    pub name: Vec<u8>,
    /// Whether it is a system header. GCC also flags a user's line that holds a system macro, so only the first marker
    /// for a file counts.
    pub system: bool,
}

pub struct Lexed<'a> {
    /// The last is [`Kind::End`].
    pub tokens: Vec<Token<'a>>,
    pub files: Vec<File>,
}

const DIGRAPHS: [(&[u8], &[u8]); 4] = [(b"<%", b"{"), (b"%>", b"}"), (b"<:", b"["), (b":>", b"]")];
const LOOP_PRAGMAS: [&[u8]; 8] =
    [b"GCC unroll", b"GCC ivdep", b"GCC novector", b"clang loop", b"unroll", b"nounroll", b"omp ", b"acc "];

struct Lexer<'a> {
    text: &'a [u8],
    next: usize,
    at: At,
    files: Vec<File>,
    file_numbers: FxHashMap<&'a [u8], u32>,
    bound: bool,
    parallel: bool,
}

/// `text` must be shorter than 4 GiB.
pub fn lex(text: &[u8]) -> Lexed<'_> {
    let files = vec![File { name: b"<input>".to_vec(), system: false }];
    let at = At { file: 0, line: 1 };
    let mut lexer = Lexer { text, next: 0, at, files, file_numbers: Default::default(), bound: false, parallel: false };
    let mut tokens: Vec<Token> = Vec::with_capacity(text.len() / 4);
    loop {
        let previous_end = lexer.next;
        lexer.skip_trivia();
        let (start, at) = (lexer.next, lexer.at);
        let (kind, spelling) = lexer.token();
        let lead = if std::mem::take(&mut lexer.bound) { previous_end } else { start } as u32;
        let parallel = std::mem::take(&mut lexer.parallel);
        tokens.push(Token { kind, text: spelling, start: start as u32, end: lexer.next as u32, lead, at, parallel });
        if kind == Kind::End {
            return Lexed { tokens, files: lexer.files };
        }
    }
}

/// The lines of a source as a compiler counts them: a carriage return alone ends one too.
pub fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().flat_map(|line| line.split('\r'))
}

fn is_word_byte(byte: u8) -> bool {
    // A backslash starts a universal character name.
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'\\' | 0x80..)
}

impl<'a> Lexer<'a> {
    fn rest(&self) -> &'a [u8] {
        &self.text[self.next..]
    }

    fn rest_of_line(&mut self) -> &'a [u8] {
        let line = self.rest().split(|&byte| byte == b'\n').next().unwrap_or_default();
        self.next += line.len();
        line
    }

    fn skip_past(&mut self, end: &[u8]) {
        let rest = self.rest();
        let length = rest.windows(end.len()).position(|window| window == end).map_or(rest.len(), |at| at + end.len());
        self.at.line = self.at.line.wrapping_add(rest[..length].iter().filter(|&&byte| byte == b'\n').count() as u32);
        self.next += length;
    }

    fn skip_trivia(&mut self) {
        loop {
            match self.rest() {
                [b'\n', ..] => {
                    self.at.line = self.at.line.wrapping_add(1);
                    self.next += 1;
                }
                [b' ' | b'\t' | b'\r' | 0x0b | 0x0c, ..] => self.next += 1,
                [b'#', ..] => {
                    let line = self.rest_of_line();
                    self.directive(line[1..].trim_ascii());
                }
                [b'/', b'/', ..] => drop(self.rest_of_line()),
                [b'/', b'*', ..] => {
                    self.next += 2;
                    self.skip_past(b"*/");
                }
                _ => return,
            }
        }
    }

    fn directive(&mut self, line: &'a [u8]) {
        if let Some(pragma) = line.strip_prefix(b"pragma").map(<[u8]>::trim_ascii) {
            self.bound |= LOOP_PRAGMAS.iter().any(|start| pragma.starts_with(start));
            self.parallel |= pragma.starts_with(b"omp ") || pragma.starts_with(b"acc ");
            return;
        }
        let mut parts = line.strip_prefix(b"line ").unwrap_or(line).splitn(2, |&byte| byte == b' ');
        let Some(number) = parts.next().and_then(|digits| str::from_utf8(digits).ok()?.parse::<u32>().ok()) else {
            return;
        };
        // The marker's own newline is still to come.
        self.at.line = number.wrapping_sub(1);
        let Some(rest) = parts.next().and_then(|rest| rest.strip_prefix(b"\"")) else { return };
        let (name, flags) = rest.split_at(rest.iter().rposition(|&byte| byte == b'"').unwrap_or(0));
        self.at.file = *self.file_numbers.entry(name).or_insert_with(|| {
            self.files.push(File { name: unescape(name), system: flags.contains(&b'3') });
            self.files.len() as u32 - 1
        });
    }

    fn token(&mut self) -> (Kind, &'a [u8]) {
        let rest = self.rest();
        let start = self.next;
        let kind = match rest {
            [] => Kind::End,
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => self.number(),
            [b'"' | b'\'', ..] => self.quoted(),
            [first, ..] if is_word_byte(*first) => {
                let length = rest.iter().position(|&byte| !is_word_byte(byte)).unwrap_or(rest.len());
                self.next += length;
                match (&rest[..length], rest.get(length)) {
                    (b"L" | b"u" | b"U" | b"u8", Some(b'"' | b'\'')) => self.quoted(),
                    (b"R" | b"LR" | b"uR" | b"UR" | b"u8R", Some(b'"')) => self.raw_string(),
                    _ => Kind::Word,
                }
            }
            _ => {
                if let Some((_, meaning)) = DIGRAPHS.iter().find(|(digraph, _)| rest.starts_with(digraph)) {
                    self.next += 2;
                    return (Kind::Punctuator, meaning);
                }
                self.next += match rest {
                    [b'.', b'.', b'.', ..] | [b'<', b'<', b'=', ..] | [b'>', b'>', b'=', ..] => 3,
                    [b'-', b'>', ..] => 2,
                    [first @ (b'+' | b'-' | b'<' | b'>' | b'&' | b'|'), second, ..] if first == second => 2,
                    [first, b'=', ..] if b"+-*/%&|^<>=!".contains(first) => 2,
                    _ => 1,
                };
                Kind::Punctuator
            }
        };
        (kind, &self.text[start..self.next])
    }

    fn number(&mut self) -> Kind {
        loop {
            self.next += match self.rest() {
                [b'e' | b'E' | b'p' | b'P', b'+' | b'-', ..] => 2,
                [b'\'', digit, ..] if digit.is_ascii_alphanumeric() => 2,
                [byte, ..] if is_word_byte(*byte) || *byte == b'.' => 1,
                _ => return Kind::Number,
            };
        }
    }

    fn quoted(&mut self) -> Kind {
        let quote = self.text[self.next];
        self.next += 1;
        loop {
            match self.rest() {
                [b'\\', _, ..] => self.next += 2,
                [] | [b'\n', ..] => break,
                [byte, ..] => {
                    self.next += 1;
                    if *byte == quote {
                        break;
                    }
                }
            }
        }
        if quote == b'"' { Kind::String } else { Kind::Character }
    }

    fn raw_string(&mut self) -> Kind {
        let delimiter = self.rest()[1..].split(|&byte| byte == b'(').next().unwrap_or_default();
        self.skip_past(&[b")", delimiter, b"\""].concat());
        Kind::String
    }
}

/// Undoes the escapes of a line marker's file name.
fn unescape(mut name: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    loop {
        let (byte, length) = match *name {
            [] => return plain,
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => ((a & 3) << 6 | (b & 7) << 3 | c & 7, 4),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', byte, ..] => (byte, 2),
            [byte, ..] => (byte, 1),
        };
        plain.push(byte);
        name = &name[length..];
    }
}
