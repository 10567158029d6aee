//! The code that sets the probes of a unit's flow graph.
//!
//! In plain C a probe takes 7 bytes on x86-64. A function that has several keeps an address near them in a register,
//! and stores that register's own low byte, which takes 3 or 4.
//!
//! Compilers move other accesses across a volatile store, so a fault could come before the probe of its own statement
//! or after that of the next. A probe therefore tells the optimiser that it touches all memory.

use std::fmt::Write;

use crate::Options;
use crate::edits::{ARRAY, Edits, Slot, set};
use crate::flow::{Placed, Site};
use crate::lex::File;
use crate::runtime::Target;

/// With fewer, loading and saving the register costs more than it gains.
const FEWEST_NEAR: usize = 4;
/// How far a displacement of one byte reaches either way.
const REACH: u32 = 127;

/// How a unit sets its probes.
#[derive(Clone, Copy)]
pub struct Stores {
    /// The optimiser may move no memory access across a probe.
    fenced: bool,
    /// x86-64 assembly may be used.
    assembly: bool,
    /// So may the short form.
    near: bool,
    atomic: bool,
}

impl Stores {
    pub fn new(options: &Options, target: Target, files: &[File]) -> Self {
        // GCC puts the file's name before each piece of assembly that is not empty, without escapes.
        let has_plain_names = !files.iter().flat_map(|file| &file.name).any(|byte| b"\"\\\n".contains(byte));
        let assembly = options.optimised && target.has_store && has_plain_names;
        // Clang takes any assembly to touch all memory, which would cost more than the short form saves.
        let near = assembly && !(target.is_clang && options.fast);
        Self { fenced: options.optimised && !options.fast, assembly, near, atomic: target.watches_threads }
    }

    /// What comes before and after a probe in the expression that sets it.
    pub fn around_probe(self) -> [String; 2] {
        const FENCE: &str = r#"__asm__ __volatile__("":::"memory");"#;
        const MOVE: &str = r#"__asm__ __volatile__("{movb $1,%0|mov byte ptr %0,1}":"=m"("#;
        let [before, after] = if self.atomic { ["__atomic_store_n(&", ",1,0)"] } else { ["", "=1"] };
        match (self.fenced, self.assembly) {
            (true, true) => [format!("__extension__({{{MOVE}"), r#")::"memory");})"#.into()],
            (true, false) => [format!("__extension__({{{FENCE}{before}"), format!("{after};{FENCE}}})")],
            (false, _) => [before.into(), after.into()],
        }
    }

    /// Writes each probe into its site. `tops` has, for each function, the place for its declarations.
    pub fn fill(self, probes: &[Placed], tops: &[Slot], edits: &mut Edits) {
        let clobber = if self.fenced { ":\"memory\"" } else { "" };
        let mut of_function = vec![Vec::new(); tops.len()];
        probes.iter().for_each(|probe| of_function[probe.function].push(probe));
        for (function, probes) in of_function.into_iter().enumerate() {
            let numbers: Vec<_> = probes.iter().map(|probe| probe.number).collect();
            let (base, variable) = (base(&numbers).filter(|_| self.near), format!("__probity_base{function}"));
            if let Some(base) = base {
                // The empty statement hides the value, which the compiler would otherwise load anew for each use.
                let load = format!("__asm__(\"\":\"=r\"({variable}):\"0\"({ARRAY}+{base}));");
                let _ = write!(edits.text(tops[function]), "volatile void*{variable};{load}");
            }
            for probe in probes {
                let store = match base.map(|base| i64::from(probe.number) - i64::from(base)) {
                    Some(offset) => format!(
                        "__extension__({{__asm__ __volatile__(\"{{movb %b0,{offset}(%0)|mov [%0{offset:+}],%b0}}\"\
                     ::\"r\"({variable}){clobber});}})"
                    ),
                    None => set(probe.number),
                };
                let (slot, text) = match probe.site {
                    Site::Statement(slot) => (slot, format!("{store};")),
                    Site::Else(slot) => (slot, format!("else{{{store};}}")),
                    Site::Condition(slot, true) => (slot, format!("&&({store},1)")),
                    Site::Condition(slot, false) => (slot, format!("||({store},0)")),
                    Site::Expression(slot) => (slot, store),
                };
                *edits.text(slot) = text;
            }
        }
    }
}

/// A probe from which all these, in rising order, are in reach. The array starts a page, so the low byte of a probe's
/// address is that of its number, and must not be 0.
fn base(numbers: &[u32]) -> Option<u32> {
    let (&first, &last) = (numbers.first()?, numbers.last()?);
    let mut candidates = last.saturating_sub(REACH).max(first)..=last.min(first + REACH);
    candidates.find(|base| base % 256 != 0).filter(|_| numbers.len() >= FEWEST_NEAR)
}
