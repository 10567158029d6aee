//! The values of computed fields: lengths, counts and checksums of the parts in a ledger.

use super::ledger::{Ledger, Record, Slot};
use super::number::write;
use crate::model::{Computed, Field, Function, Number, Part, Value};

/// A field's parts hold another that is not settled.
pub(super) struct Blocked;

impl Ledger<'_> {
    /// Whether a field other than `slot` waits in a record, and can change its bytes or, with `sized`, its length.
    pub(super) fn blocks(&self, index: usize, slot: usize, sized: bool) -> bool {
        let record = &self.records[index];
        let others = self.slots.iter().enumerate().skip(record.first_slot).filter(|(other, _)| *other != slot);
        let mut inside = others.map(|(_, other)| other).take_while(|other| (index..record.after).contains(&other.home));
        inside.any(|other| !(other.settled || sized && other.width > 0))
    }

    /// `packed` with its computed numbers right, and whether they all fit. The end of `buffer` is used and restored.
    pub(super) fn evaluate(
        &self,
        slot: usize,
        field: &Field,
        mut packed: u64,
        text: &[u8],
        buffer: &mut Vec<u8>,
    ) -> Result<(u64, bool), Blocked> {
        let mut fits = true;
        for number in field.numbers() {
            let Value::Computed(computed) = number.value else { continue };
            let measure = self.measure(slot, computed, text, buffer)?;
            let product = measure.saturating_mul(computed.times);
            let quotient =
                if computed.per.is_power_of_two() { product >> computed.per.ilog2() } else { product / computed.per };
            let value = quotient.checked_add_signed(computed.plus);
            fits &= quotient * computed.per == product && value.is_some_and(|value| value <= number.mask);
            packed = number.set(packed, value.unwrap_or(0));
        }
        Ok((packed, fits))
    }

    fn measure(&self, slot: usize, computed: &Computed, text: &[u8], buffer: &mut Vec<u8>) -> Result<u64, Blocked> {
        let Slot { home, at, width, .. } = self.slots[slot];
        let (from, mut count, mut length) = (buffer.len(), 0, 0);
        for part in &computed.parts {
            match part {
                Part::Bytes(bytes) => buffer.extend(bytes),
                Part::Field(field) => {
                    let least = |packed, number: Number| match *number.value {
                        Value::Range(low, _) => number.set(packed, low),
                        Value::Computed(_) => packed,
                    };
                    let (packed, _) = self.evaluate(slot, field, field.numbers().fold(0, least), text, buffer)?;
                    write(field, packed, buffer);
                }
                Part::Rule(name) => {
                    for index in self.instances(home, *name) {
                        let Record { start, end, .. } = self.records[index];
                        match computed.function {
                            Function::Count => count += 1,
                            function if self.blocks(index, slot, function == Function::Length) => return Err(Blocked),
                            Function::Length => length += end - start,
                            _ => {
                                let copy = buffer.len();
                                buffer.extend_from_slice(&text[start..end]);
                                if start <= at && at + width <= end {
                                    buffer[copy + at - start..][..width].fill(0);
                                }
                            }
                        }
                    }
                }
            }
        }
        let bytes = &buffer[from..];
        let measure = match computed.function {
            Function::Count => count,
            Function::Length => (length + bytes.len()) as u64,
            Function::Internet => internet_checksum(bytes).into(),
            Function::Crc32 => crc32fast::hash(bytes).into(),
            Function::Adler32 => adler2::adler32_slice(bytes).into(),
        };
        buffer.truncate(from);
        Ok(measure)
    }
}

/// RFC 1071. The sum does not depend on byte order or on the width of its words.
fn internet_checksum(bytes: &[u8]) -> u16 {
    let (words, rest) = bytes.as_chunks::<4>();
    let last = rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    let mut sum = words.iter().fold(last, |sum, word| sum + u64::from(u32::from_le_bytes(*word)));
    while sum > 0xFFFF {
        sum = (sum & 0xFFFF) + (sum >> 16);
    }
    !(sum as u16).swap_bytes()
}
