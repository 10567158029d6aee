//! `strtol`, `strtod` and their kin, through which `atoi` and `scanf` also read.
//!
//! The result is a variable of its own. A new value for it is printed over the old text, which may grow or shrink.

use probity_lift::{Domain, Value};
use probity_model::op::{from_float, mask};
use probity_model::{DecisionKind, GuestAddress, Outcome, gpr};

use crate::domain::{Symbolic, Traced};
use crate::inputs::{Edit, Meaning, Notation, Place};
use crate::record::Goal;
use crate::trace::Trace;

/// The most bytes of blanks and digits that are looked at.
const LONGEST_NUMBER: u64 = 512;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Reader {
    Integer { signed: bool },
    Float { width: u8 },
}

pub(super) fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

fn digits(text: &[u8], radix: u32) -> usize {
    text.iter().take_while(|&&byte| char::from(byte).is_digit(radix)).count()
}

fn sign(text: &[u8]) -> usize {
    matches!(text, [b'+' | b'-', ..]).into()
}

/// The length of the integer that starts the text, and the radix of its digits.
fn integer_length(text: &[u8], base: u32) -> (usize, u32) {
    let (prefix, radix) = match (base, &text[sign(text)..]) {
        (0 | 16, [b'0', b'x' | b'X', digit, ..]) if digit.is_ascii_hexdigit() => (2, 16),
        (0, [b'0', ..]) => (0, 8),
        (0, _) => (0, 10),
        _ => (0, base),
    };
    let start = sign(text) + prefix;
    (Some(digits(&text[start..], radix)).filter(|&count| count > 0).map_or(0, |count| start + count), radix)
}

/// The length of the decimal float that starts the text.
fn float_length(text: &[u8]) -> usize {
    let whole = digits(&text[sign(text)..], 10);
    let mut end = sign(text) + whole;
    let fraction = if text.get(end) == Some(&b'.') { Some(digits(&text[end + 1..], 10)) } else { None };
    if whole + fraction.unwrap_or(0) == 0 {
        return 0;
    }
    end += fraction.map_or(0, |count| count + 1);
    match &text[end..] {
        [b'e' | b'E', exponent @ ..] if integer_length(exponent, 10).0 > 0 => end + 1 + integer_length(exponent, 10).0,
        _ => end,
    }
}

impl Reader {
    /// Says whether the function has been run. Digits that are no plain copy of input are left to the interpreter.
    pub fn apply(self, trace: &mut Trace, site: GuestAddress, [start, _, base]: [Traced; 3]) -> Result<bool, Outcome> {
        let symbolic = &mut trace.symbolic;
        let all = symbolic.text(start.number, LONGEST_NUMBER);
        let blanks = all.iter().take_while(|&&byte| is_space(byte)).count();
        let (address, text) = (start.number + blanks as u64, &all[blanks..]);
        let (length, radix, notation) = match (self, base.number as u32) {
            (Self::Integer { signed }, base @ (0 | 2..=36)) => {
                let (length, radix) = integer_length(text, base);
                (length, radix, Notation::Integer { radix: if base == 0 { 10 } else { base }, signed })
            }
            (Self::Integer { .. }, _) => return Ok(false),
            (Self::Float { width }, _) => (float_length(text), 10, Notation::Float { width }),
        };
        let seen = &all[..all.len().min(blanks + length + 1)];
        let zero = if seen == b"0\0" { symbolic.scanned_zero() } else { None };
        if zero.is_none() && !symbolic.is_shadowed(start.number, seen) {
            return trace.call_natively().map(|_| true);
        }
        let place = match text.first() {
            Some(&first) if length == 0 => symbolic.place_at(address, first),
            _ => symbolic.place_of_text(address, &text[..length]),
        };
        let Some(place) = place.or(zero) else { return Ok(false) };
        let places = place..place + length as Place;
        symbolic.pin(site, start);
        let texts: &[&[u8]] = if length == 0 { &[b"1"] } else { &[b"?", b"99999999999999999999", b"-1"] };
        let edits = texts.iter().map(|text| Edit { places: places.clone(), text: text.to_vec() }).collect();
        symbolic.record.decide(site, DecisionKind::Summary { choice: (length > 0).into() }, Goal::Rewrite(edits));
        symbolic.hold_digits(start.number, seen, blanks + length, radix);

        let integer = trace.call_natively()?;
        let (mut vector, symbolic) = (trace.state.vector(0), &mut trace.symbolic);
        let (value, width) = match self {
            Self::Integer { .. } => (integer, 64),
            Self::Float { width } => (vector[0].number & mask(width), width),
        };
        let (meaning, record) = (Meaning::Number(places, notation), &mut symbolic.record);
        let variable = record.inputs.variable(&mut record.arena, meaning, value, width);
        if record.arena.value(variable) != value {
            return Ok(true);
        }
        if let Self::Integer { .. } = self {
            trace.state.set_gpr(gpr::RAX, symbolic.traced(variable, value));
        } else if is_decimal(&text[..length], value, width) {
            let rest = Traced::constant(vector[0].number >> 32);
            let rest = symbolic.expr(rest, 32);
            let expr = if width == 32 { symbolic.record.arena.concat(rest, variable) } else { variable };
            vector[0] = symbolic.traced(expr, vector[0].number);
            trace.state.set_vector(0, vector);
        }
        Ok(true)
    }
}

/// Whether the library read just this text, and not a hexadecimal float or a word such as `inf`.
fn is_decimal(text: &[u8], value: u64, width: u8) -> bool {
    let parsed = str::from_utf8(text).ok().and_then(|text| text.parse().ok()).unwrap_or(0.0);
    from_float(parsed, width).abs_diff(value) <= 1
}

impl Symbolic<'_> {
    /// Keeps solutions from changing a number through its bytes, or through the byte that ends it.
    fn hold_digits(&mut self, start: u64, seen: &[u8], end: usize, radix: u32) {
        let bytes = self.exprs(start, seen);
        bytes[..end].iter().for_each(|&byte| self.record.pin(byte));
        if let Some(&next) = bytes.get(end) {
            let is_digit = std::array::from_fn::<_, 256, _>(|byte| digits(&[byte as u8], radix) as u64);
            let table = self.record.arena.table(&is_digit);
            let continues = self.record.arena.lookup(table, next, 1);
            self.record.prefer(continues);
        }
    }
}
