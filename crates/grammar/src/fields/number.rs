//! A numeric field as one integer, and that integer as bytes.

use std::io::Write;

use fastrand::Rng;

use crate::language::draw::draw_number;
use crate::model::{ByteOrder, CharSet, Field, Value};

/// The fewest bytes that a field takes.
pub(crate) fn least_width(field: &Field) -> usize {
    match field {
        Field::Binary { bits, .. } => bits.iter().map(|bit| bit.0 as usize).sum::<usize>() / 8,
        Field::Digits { width, .. } => *width as usize,
        Field::Copy(_) => 0,
    }
}

/// The values of a field that is one byte of a range.
pub(crate) fn as_byte_range(field: &Field) -> Option<CharSet> {
    let Field::Binary { bits, .. } = field else { return None };
    if let [(8, Value::Range(low, high))] = bits[..] { Some(CharSet::range(low as u32, high as u32)) } else { None }
}

/// Draws the numbers that have a range, and leaves the computed ones 0.
pub(crate) fn draw(field: &Field, rng: &mut Rng) -> u64 {
    let is_text = matches!(field, Field::Digits { .. });
    field.numbers().fold(0, |packed, number| match *number.value {
        Value::Range(low, high) => number.set(packed, draw_number(low, high, is_text, rng)),
        Value::Computed(_) => packed,
    })
}

/// Appends a field's bytes.
pub(crate) fn write(field: &Field, packed: u64, out: &mut Vec<u8>) {
    let width = least_width(field);
    // Writing to a vector cannot fail.
    let _ = match field {
        Field::Binary { order, .. } => {
            let bytes = if *order == ByteOrder::Big {
                (packed << (64 - 8 * width)).to_be_bytes()
            } else {
                packed.to_le_bytes()
            };
            out.extend_from_slice(&bytes);
            return out.truncate(out.len() - 8 + width);
        }
        Field::Digits { radix: 8, .. } => write!(out, "{packed:0width$o}"),
        Field::Digits { radix: 16, .. } => write!(out, "{packed:0width$x}"),
        Field::Digits { .. } => write!(out, "{packed:0width$}"),
        Field::Copy(_) => Ok(()),
    };
}

/// The ways to read a numeric field at the start of `text`, shortest first: each a width and a value within range.
pub(crate) fn read(field: &Field, text: &[u8]) -> Vec<(usize, u64)> {
    let least = least_width(field);
    let mut readings = Vec::new();
    match *field {
        Field::Binary { order, .. } => readings.extend(text.get(..least).map(|bytes| {
            let add = |sum: u64, &byte: &u8| sum << 8 | u64::from(byte);
            (least, if order == ByteOrder::Big { bytes.iter().fold(0, add) } else { bytes.iter().rev().fold(0, add) })
        })),
        Field::Digits { radix, .. } => {
            let most = if text.first() == Some(&b'0') { least } else { usize::MAX };
            let values = text.iter().take(most).scan(0_u64, |sum, &byte| {
                *sum = sum.checked_mul(radix.into())?.checked_add(char::from(byte).to_digit(radix)?.into())?;
                Some(*sum)
            });
            readings.extend((1..).zip(values).filter(|&(width, _)| width >= least));
        }
        Field::Copy(_) => {}
    }
    readings.retain(|&(_, packed)| {
        field.numbers().all(
            |number| !matches!(*number.value, Value::Range(low, high) if !(low..=high).contains(&number.of(packed))),
        )
    });
    readings
}
