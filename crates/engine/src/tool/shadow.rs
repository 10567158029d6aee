//! Shadow memory: one bit for each byte of the address space, set where an access is forbidden.

use std::io;
use std::ops::Range;

use probity_model::GuestAddress;

use crate::host::{self, Area};
use crate::layout::{page_down, page_up};

/// It starts below 2 GiB, so that one instruction can index it. Only the pages that are written take memory.
pub const SHADOW: Range<u64> = 0x7fff_8000..0x7fff_8000 + (USER_SPACE >> 3) + 4096;
const USER_SPACE: u64 = 1 << 47;
/// Allowing this many bytes of shadow or more gives their pages back.
const WORTH_DISCARDING: u64 = 1 << 16;

/// The bytes that [`super::Block::check_accesses`] objects to; at first, none. A process has at most one, which
/// must live for as long as the checked code can run.
pub struct Shadow {
    _area: Area,
}

impl Shadow {
    /// Reserves an eighth of the address space.
    pub fn new() -> io::Result<Self> {
        Area::at(SHADOW, libc::PROT_READ | libc::PROT_WRITE).map(|area| Self { _area: area })
    }

    /// Forbids the bytes.
    pub fn forbid(&mut self, range: Range<GuestAddress>) {
        self.set(range, 0xff);
    }

    /// Allows them.
    pub fn allow(&mut self, range: Range<GuestAddress>) {
        self.set(range, 0);
    }

    fn set(&mut self, range: Range<GuestAddress>, bits: u8) {
        let Some((address, length, [first, last])) = locate(&range) else { return };
        // SAFETY: the bytes are within the area. Translated code reads them meanwhile, which harms nothing.
        let bytes = unsafe { std::slice::from_raw_parts_mut(address as *mut u8, length) };
        let (kept_first, kept_last) = (bytes[0] & !first, bytes[length - 1] & !last);
        let pages = page_up(address + 1)..page_down(address + length as u64 - 1);
        if bits == 0 && pages.end > pages.start + WORTH_DISCARDING {
            host::discard(&pages);
            bytes[1..(pages.start - address) as usize].fill(0);
            bytes[(pages.end - address) as usize..length - 1].fill(0);
        } else if length > 2 {
            bytes[1..length - 1].fill(bits);
        }
        bytes[0] = kept_first | bits & first;
        bytes[length - 1] = kept_last | bits & last;
    }

    /// The first forbidden byte of the range.
    pub fn first_forbidden(&self, range: Range<GuestAddress>) -> Option<GuestAddress> {
        // SAFETY: `self` keeps the area mapped.
        unsafe { Self::scan(&range) }
    }

    /// # Safety
    /// A shadow must be alive.
    pub(crate) unsafe fn scan(range: &Range<GuestAddress>) -> Option<GuestAddress> {
        let (address, length, [first, _]) = locate(range)?;
        // SAFETY: the bytes are within the area.
        let bytes = unsafe { std::slice::from_raw_parts(address as *const u8, length) };
        let (index, bits) = match bytes[0] & first {
            0 => bytes.iter().copied().enumerate().skip(1).find(|(_, bits)| *bits != 0)?,
            bits => (0, bits),
        };
        let found = GuestAddress((range.start.0 / 8 + index as u64) * 8 + u64::from(bits.trailing_zeros()));
        (found < range.end).then_some(found)
    }
}

/// The address and number of a range's shadow bytes, and its bits of the first and the last.
fn locate(range: &Range<GuestAddress>) -> Option<(u64, usize, [u8; 2])> {
    let (start, last) = (range.start.0, range.end.0.min(USER_SPACE).checked_sub(1)?);
    let length = (last / 8 + 1).checked_sub(start / 8).filter(|_| start <= last)? as usize;
    let (first_bits, last_bits) = (0xff << (start % 8), 0xff >> (7 - last % 8));
    let bits = if length == 1 { [first_bits & last_bits; 2] } else { [first_bits, last_bits] };
    Some((SHADOW.start + start / 8, length, bits))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_list_of_bytes() {
        let mut random = fastrand::Rng::with_seed(2);
        let (mut shadow, mut forbidden) = (Shadow::new().unwrap(), vec![false; 1 << 21]);
        let at = |offset: usize| GuestAddress(0x7f00_0000_0003 + offset as u64);
        for round in 0..3000 {
            let most = if round % 100 == 0 { 1 << 20 } else { 40 };
            let mut pick = || (random.usize(0..100), random.usize(0..most));
            let ((start, length), (from, span)) = (pick(), pick());
            let forbids = round % 3 == 0;
            if forbids {
                shadow.forbid(at(start)..at(start + length))
            } else {
                shadow.allow(at(start)..at(start + length))
            }
            forbidden[start..start + length].fill(forbids);
            let expected = (from..from + span).find(|&offset| forbidden[offset]);
            assert_eq!(shadow.first_forbidden(at(from)..at(from + span)), expected.map(at));
        }
    }
}
