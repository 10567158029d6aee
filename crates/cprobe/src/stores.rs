//! The code that sets the probes of a unit's flow graph.
//!
//! In plain C a probe takes 7 bytes on x86-64. A function that has several keeps an address near them in a register,
//! and stores that register's own low byte, which takes 3 or 4.

use std::fmt::Write;

use crate::edits::{ARRAY, Edits, Slot, set};
use crate::flow::{Placed, Site};

/// With fewer, loading and saving the register costs more than it gains.
const FEWEST_NEAR: usize = 4;
/// How far a displacement of one byte reaches either way.
const REACH: u32 = 127;

/// Writes each probe into its site. `tops` has, for each function, the place for its declarations; `near` says whether
/// the short form may be used.
pub fn fill(probes: &[Placed], tops: &[Slot], near: bool, edits: &mut Edits) {
    let mut of_function = vec![Vec::new(); tops.len()];
    probes.iter().for_each(|probe| of_function[probe.function].push(probe));
    for (function, probes) in of_function.into_iter().enumerate() {
        let numbers: Vec<_> = probes.iter().map(|probe| probe.number).collect();
        let (base, variable) = (base(&numbers).filter(|_| near), format!("__probity_base{function}"));
        if let Some(base) = base {
            // The empty statement hides the value, which the compiler would otherwise load anew for each use.
            let load = format!("__asm__(\"\":\"=r\"({variable}):\"0\"({ARRAY}+{base}));");
            let _ = write!(edits.text(tops[function]), "volatile void*{variable};{load}");
        }
        for probe in probes {
            let store = match base.map(|base| i64::from(probe.number) - i64::from(base)) {
                Some(offset) => format!(
                    "__extension__({{__asm__ __volatile__(\"{{movb %b0,{offset}(%0)|mov [%0{offset:+}],%b0}}\"\
                     ::\"r\"({variable}));}})"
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

/// A probe from which all these, in rising order, are in reach. The array starts a page, so the low byte of a probe's
/// address is that of its number, and must not be 0.
fn base(numbers: &[u32]) -> Option<u32> {
    let (&first, &last) = (numbers.first()?, numbers.last()?);
    let mut candidates = last.saturating_sub(REACH).max(first)..=last.min(first + REACH);
    candidates.find(|base| base % 256 != 0).filter(|_| numbers.len() >= FEWEST_NEAR)
}
