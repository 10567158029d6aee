//! A command line of GCC or Clang, sorted by what each argument is for.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use probity_base::read_within;

use crate::Error;

/// GCC's own limit.
const MOST_RESPONSE_FILES: usize = 2000;
/// Of all response files together.
const MOST_MEBIBYTES: u64 = 16;

/// Options whose value is the next argument.
const WITH_VALUE: &str = "-A -B -D -F -I -L -T -U -e -l -o -u -x -z -MF -MJ -MQ -MT -Xanalyzer -Xassembler -Xclang \
    -Xlinker -Xpreprocessor -arch -aux-info -dumpbase -dumpbase-ext -dumpdir -idirafter -imacros -imultiarch -imultilib \
    -include -include-pch -iprefix -iquote -isysroot -isystem -isystem-after -ivfsoverlay -iwithprefix \
    -iwithprefixbefore -iwithsysroot -mllvm -resource-dir -rpath -serialize-diagnostics -specs -target -wrapper \
    --config --include --language --output --param --serialize-diagnostics --sysroot";
/// With one of these nothing is compiled.
const NO_CODE: &str = "-E -M -MM -### -fsyntax-only --analyze --help --version -dumpversion -dumpfullversion \
    -dumpmachine -dumpspecs";
const CPP_ENDINGS: &str = "cc cp cxx cpp CPP c++ C ii";
const ASSEMBLY_ENDINGS: &str = "s S sx";

fn listed(list: &str, word: &[u8]) -> bool {
    list.split(' ').any(|entry| entry.as_bytes() == word)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A C source.
    C,
    /// A source in this other language.
    Foreign(&'static str),
    /// Any other input, or an option for the linker alone.
    Link,
    Output,
    /// `-c` or `-S`.
    Stage,
    /// `-MD` and its kin.
    Dependencies,
    /// It adds text to the source, which must happen only once.
    Inclusion,
    /// It makes warnings errors.
    Strictness,
    Other,
}

/// An option with its value, or an input.
#[derive(Clone, Debug)]
pub struct Argument {
    pub role: Role,
    /// Once a language has been named, each input has its own `-x` before it.
    pub words: Vec<OsString>,
    /// An input's or the output's.
    pub path: OsString,
}

pub struct Arguments {
    pub all: Vec<Argument>,
    /// Whether the command line was, and so may have to be, in a file.
    pub from_file: bool,
}

impl Arguments {
    /// `is_cpp_driver`: such a one takes `.c` for C++.
    pub fn parse(words: &[OsString], is_cpp_driver: bool) -> Result<Self, Error> {
        let (words, from_file) = expand(words)?;
        let (mut all, mut language) = (Vec::new(), None::<OsString>);
        let mut rest = &words[..];
        while let [first, after @ ..] = rest {
            let word = first.as_bytes();
            let is_wrapped_inclusion =
                word == b"-Xclang" && after.first().is_some_and(|next| next.as_bytes().starts_with(b"-include"));
            let length = if is_wrapped_inclusion { 4 } else { 1 + usize::from(listed(WITH_VALUE, word)) };
            let Some((own, later)) = rest.split_at_checked(length) else {
                // The compiler will say that the value is missing.
                return Ok(Self { all: Vec::new(), from_file });
            };
            rest = later;
            let value = |names: [&str; 3]| {
                let joined = names.iter().find_map(|name| word.strip_prefix(name.as_bytes()))?;
                Some(own.get(1).cloned().unwrap_or_else(|| OsStr::from_bytes(joined).into()))
            };
            if let Some(named) = value(["--language=", "--language", "-x"]) {
                language = Some(named);
            } else if let Some(path) = value(["--output=", "--output", "-o"]) {
                all.push(Argument { role: Role::Output, words: own.into(), path });
            } else if word == b"-" || !word.starts_with(b"-") {
                all.push(input(first, language.as_deref(), is_cpp_driver));
            } else {
                let role = if is_wrapped_inclusion { Role::Inclusion } else { role_of_option(word) };
                all.push(Argument { role, words: own.into(), path: OsString::new() });
            }
        }
        Ok(Self { all, from_file })
    }

    /// The options, without their values.
    pub fn options(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.all.iter().map(|argument| argument.words[0].as_bytes()).filter(|word| word.starts_with(b"-"))
    }

    pub fn has(&self, option: &str) -> bool {
        self.options().any(|word| word == option.as_bytes())
    }

    pub fn makes_code(&self) -> bool {
        !self.options().any(|word| listed(NO_CODE, word) || word.starts_with(b"-print-"))
    }

    pub fn is_optimised(&self) -> bool {
        self.options().rfind(|word| word.starts_with(b"-O")).is_some_and(|level| level != b"-O0")
    }

    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &Argument> {
        self.all.iter().filter(move |argument| argument.role == role)
    }

    /// The words of the arguments that have one of these roles, in their order.
    pub fn words(&self, roles: &[Role]) -> Vec<OsString> {
        self.all
            .iter()
            .filter(|argument| roles.contains(&argument.role))
            .flat_map(|argument| argument.words.clone())
            .collect()
    }
}

fn role_of_option(word: &[u8]) -> Role {
    let starts = |prefixes: &str| prefixes.split(' ').any(|prefix| word.starts_with(prefix.as_bytes()));
    match word {
        b"-c" | b"-S" => Role::Stage,
        b"-Xlinker" | b"-e" | b"-u" | b"-z" | b"-rpath" => Role::Link,
        _ if starts("-l -L -T -Wl,") => Role::Link,
        _ if starts("-M -Wp,-M") => Role::Dependencies,
        _ if starts("-include --include= -imacros") || word == b"--include" => Role::Inclusion,
        _ if starts("-Werror -pedantic-errors") => Role::Strictness,
        _ => Role::Other,
    }
}

fn input(path: &OsString, language: Option<&OsStr>, is_cpp_driver: bool) -> Argument {
    let ending = Path::new(path).extension().unwrap_or_default().as_bytes();
    let role = match language.map(OsStr::as_bytes).filter(|named| named != b"none") {
        Some(b"c") => Role::C,
        Some(b"c++" | b"c++-cpp-output") => Role::Foreign("C++"),
        Some(b"assembler" | b"assembler-with-cpp") => Role::Foreign("assembly"),
        Some(b"cpp-output") => Role::Foreign("already preprocessed"),
        Some(_) => Role::Link,
        None if ending == b"c" && !is_cpp_driver => Role::C,
        None if ending == b"c" || listed(CPP_ENDINGS, ending) => Role::Foreign("C++"),
        None if listed(ASSEMBLY_ENDINGS, ending) => Role::Foreign("assembly"),
        None if ending == b"i" => Role::Foreign("already preprocessed"),
        None => Role::Link,
    };
    let words = match language {
        Some(language) => vec!["-x".into(), language.into(), path.clone()],
        None => vec![path.clone()],
    };
    Argument { role, words, path: path.clone() }
}

/// Replaces each `@FILE` by the words in it. As in GCC, one that cannot be read stays.
fn expand(words: &[OsString]) -> Result<(Vec<OsString>, bool), Error> {
    let (mut pending, mut expanded, mut files) = (Vec::from_iter(words.iter().rev().cloned()), Vec::new(), 0);
    let mut room = MOST_MEBIBYTES << 20;
    while let Some(word) = pending.pop() {
        let Some(path) = word.as_bytes().strip_prefix(b"@").map(|path| Path::new(OsStr::from_bytes(path))) else {
            expanded.push(word);
            continue;
        };
        let too_long = || Error::LongResponse { path: path.into(), mebibytes: MOST_MEBIBYTES };
        match read_within(path, MOST_MEBIBYTES) {
            Ok(_) if files == MOST_RESPONSE_FILES => return Err(Error::ResponseFiles { path: path.into(), files }),
            Ok(text) => {
                files += 1;
                room = room.checked_sub(text.len() as u64).ok_or_else(too_long)?;
                pending.extend(split(&text).into_iter().rev());
            }
            Err(cause) if cause.kind() == ErrorKind::FileTooLarge => return Err(too_long()),
            Err(_) => expanded.push(word),
        }
    }
    Ok((expanded, files > 0))
}

/// Unlike in a shell, a backslash escapes inside single quotes too.
fn split(text: &[u8]) -> Vec<OsString> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<Vec<u8>>, None);
    let mut bytes = text.iter().copied();
    while let Some(byte) = bytes.next() {
        if quote.is_none() && byte.is_ascii_whitespace() {
            words.extend(word.take());
            continue;
        }
        let word = word.get_or_insert_default();
        match byte {
            b'\\' => word.extend(bytes.next()),
            b'\'' | b'"' if quote.is_none() => quote = Some(byte),
            _ if quote == Some(byte) => quote = None,
            _ => word.push(byte),
        }
    }
    words.into_iter().chain(word).map(OsString::from_vec).collect()
}

/// The text of a response file that holds these words.
pub fn join(words: &[OsString]) -> Vec<u8> {
    let mut text = Vec::new();
    for word in words {
        let escaped =
            word.as_bytes().iter().flat_map(|&byte| b"\\\"".contains(&byte).then_some(b'\\').into_iter().chain([byte]));
        text.extend([b'"'].into_iter().chain(escaped).chain(*b"\"\n"));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_response_file_gives_back_its_words() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..500 {
            let mut word =
                |length| OsString::from_vec((0..length).map(|_| b"a \n'\"\\@\xff"[rng.usize(..8)]).collect());
            let words: Vec<_> = (0..6).map(&mut word).collect();
            assert_eq!(split(&join(&words)), words);
        }
        assert_eq!(split(br#"-DA='b c' d\ e "" 'it\'s'"#), ["-DA=b c", "d e", "", "it's"]);
    }
}
