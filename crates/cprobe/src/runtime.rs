//! The runtime. Each object file carries it, so a program links as before, whoever links it.

use probity_coverage::source::{UNITS, UNITS_SECTION};
use probity_coverage::{DEFAULT_STORE, STORE_VARIABLE, layout};
use probity_model::SCRATCH_FOLDER;

use crate::edits::literal;
use crate::lex::Token;

/// The header that is included before each source.
pub const TARGET_HEADER: &str = include_str!("../runtime/target.h");
/// The file to which the runtime's lines are put down.
pub const FILE_NAME: &str = "<probity>";

const COMMON: &str = include_str!("../runtime/common.c");
const LINUX: &str = include_str!("../runtime/linux.c");
const BARE: &str = include_str!("../runtime/bare.c");
const ATTACH: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/attach"));
const PAGE: usize = 4096;
const COMPLAINT: &str =
    "probity: cannot write to the store, so this run's coverage is lost; set PROBITY_COV to another\n";

/// What the compiler said of itself and its target.
#[derive(Clone, Copy, Debug, Default)]
pub struct Target {
    /// Hosted x86-64 Linux.
    pub has_store: bool,
    /// Hosted Linux on anything else, where a user may expect a store in vain.
    pub is_other_linux: bool,
    pub is_clang: bool,
    /// ThreadSanitizer would report two threads that set one probe with plain stores.
    pub watches_threads: bool,
}

impl Target {
    /// Finds the words of [`TARGET_HEADER`], and gives the indices of the first and the last.
    pub fn read(tokens: &[Token]) -> Option<(Target, usize, usize)> {
        let first = tokens.iter().position(|token| token.text == b"__probity_begin")?;
        let last = first + tokens[first..].iter().position(|token| token.text == b"__probity_end")?;
        let says = |word: &str| tokens[first..last].iter().any(|token| token.text == word.as_bytes());
        let target = Target {
            has_store: says("__probity_has_store"),
            is_other_linux: says("__probity_other_linux"),
            is_clang: says("__probity_clang"),
            watches_threads: says("__probity_thread_sanitizer"),
        };
        Some((target, first, last))
    }
}

/// One unit's copy of the runtime.
pub struct Runtime<'a> {
    pub target: Target,
    pub link_time_optimised: bool,
    pub notes: &'a [u8],
    pub probes: usize,
    /// The unit's name in a store.
    pub name: &'a str,
    pub array: &'a str,
}

impl Runtime<'_> {
    /// The text, as a system header, of which compilers say nothing.
    pub fn text(&self) -> String {
        let mut text = format!("\n# 1 \"{FILE_NAME}\" 3\n");
        for template in [COMMON, if self.target.has_store { LINUX } else { BARE }] {
            let mut pieces = template.split("FILL_");
            text.extend(pieces.next());
            for piece in pieces {
                let rest = piece.trim_start_matches(|letter: char| letter.is_ascii_uppercase() || letter == '_');
                text.extend([&self.fill(&piece[..piece.len() - rest.len()]), rest]);
            }
        }
        text
    }

    fn fill(&self, word: &str) -> String {
        let alignment = if self.target.has_store { PAGE } else { 1 };
        match word {
            "ALIGNMENT" => alignment.to_string(),
            "ARRAY" => self.array.into(),
            "ATTACH" => literal(attach().as_bytes()),
            "COUNT" => self.probes.to_string(),
            "NAME" => self.name.into(),
            "NOTES" => literal(self.notes),
            "NOTES_LENGTH" => self.notes.len().to_string(),
            "ROOM" => (self.probes + 1).next_multiple_of(alignment).to_string(),
            "SHARED" => self.shared(),
            "UNITS_SECTION" => UNITS_SECTION.into(),
            _ => unreachable!("the templates have no word {word}"),
        }
    }

    /// The attributes of `probity_dump`, of which a program keeps one copy. Left unoptimised, it compiles at once.
    fn shared(&self) -> String {
        // Link-time optimisation drops the copies itself, and a bare target's linker script may not know the section.
        let once = self.target.has_store && !self.link_time_optimised;
        let section = if once { ", section(\".gnu.linkonce.t.probity_dump\")" } else { "" };
        let plain = if self.target.is_clang { "optnone" } else { "optimize(\"O0\")" };
        format!(
            "__attribute__((weak, visibility(\"hidden\"), noinline, no_instrument_function, \
             no_profile_instrument_function, {plain}{section}))"
        )
    }
}

/// Assembly that defines `__probity_attach`, in a group of which the linker keeps one.
fn attach() -> String {
    let (variable, units) = (format!("{STORE_VARIABLE}="), format!("{UNITS}/"));
    // In the order of `enum word` in attach.c.
    let words = [&variable, SCRATCH_FOLDER, DEFAULT_STORE, &units, layout::VERSION_FILE, layout::VERSION, COMPLAINT];
    let bytes = literal(&[ATTACH, words.join("\0").as_bytes()].concat());
    let name = "__probity_attach";
    format!(
        ".ifndef {name}\n.pushsection .text.{name},\"axG\",@progbits,{name},comdat\n.weak {name}\n.hidden {name}\n\
         .type {name},@function\n{name}:.asciz {bytes}\n.size {name},.-{name}\n.popsection\n.endif"
    )
}
