//! Summaries of the C library's functions.
//!
//! A summary says what a function means for input and lets the real one run natively, so its effects are exact. That
//! replaces vector code, whose conditions depend on alignment, with plain conditions on bytes, and keeps allocation
//! and output from adding conditions at all.

mod compare;
mod library;
mod numbers;
mod scanf;
mod search;

use probity_lift::Domain;
use probity_model::{GuestAddress, Outcome, gpr};

pub(crate) use library::Library;

use crate::domain::{CELL_COST, Symbolic, Traced};
use crate::inputs::Place;
use crate::shadow::Source;
use crate::trace::Trace;

/// Summaries look at no more of a string than this. The rest of it is left free of conditions.
const LONGEST_TEXT: u64 = 1 << 16;

/// What kind of function it is.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Summary {
    /// It neither moves input nor decides anything worth solving.
    Opaque,
    /// As `Opaque`, but it writes a string to its first argument.
    Format,
    /// It gives a new block whose size is the product of this many arguments.
    Allocate(usize),
    Reallocate,
    /// `memmove` and its kin.
    Move,
    /// `memset`.
    Fill,
    /// `strcpy` and its kin.
    CopyText {
        bounded: bool,
        append: bool,
    },
    Search(search::Search),
    Compare(compare::Compare),
    Number(numbers::Reader),
    Scan(scanf::From),
    /// It returns the address of a function of this kind.
    Resolver(&'static Summary),
}

impl Summary {
    /// Says whether the function has been run. If not, it is to be interpreted.
    pub fn apply(self, trace: &mut Trace, site: GuestAddress, stdin: Option<u64>) -> Result<bool, Outcome> {
        let arguments = [gpr::RDI, gpr::RSI, gpr::RDX].map(|index| trace.state.gpr(index));
        let [first, second, third] = arguments.map(|argument| argument.number);
        let symbolic = &mut trace.symbolic;
        match self {
            Self::Opaque | Self::Resolver(_) => {}
            Self::Format => {
                trace.call_natively()?;
                let written = trace.symbolic.text(first, LONGEST_TEXT).len();
                trace.symbolic.shadow.clear(first, written as u64);
                return Ok(true);
            }
            Self::Allocate(factors) => {
                let size = if factors == 1 { arguments[0] } else { symbolic.product(arguments[0], arguments[1]) };
                if let block @ 1.. = trace.call_natively()? {
                    trace.symbolic.shadow.clear(block, size.number);
                    trace.symbolic.blocks.add(block, size);
                }
                return Ok(true);
            }
            Self::Reallocate => {
                let block = trace.call_natively()?;
                if block != 0 {
                    trace.symbolic.blocks.add(block, arguments[1]);
                }
                match block {
                    block if block == 0 || block == first => {}
                    block if first == 0 => trace.symbolic.shadow.clear(block, second),
                    // Cells from past the old block's end disagree with the new block, or lie where it is unset.
                    block => trace.symbolic.copy(block, first, second),
                }
                return Ok(true);
            }
            Self::Move => {
                arguments[..2].iter().for_each(|&address| symbolic.bound_call(site, address, arguments[2]));
                arguments.into_iter().for_each(|argument| symbolic.pin(site, argument));
                symbolic.copy(first, second, third);
            }
            Self::Fill => {
                symbolic.bound_call(site, arguments[0], arguments[2]);
                arguments.into_iter().for_each(|argument| symbolic.pin(site, argument));
                symbolic.shadow.clear(first, third);
            }
            Self::CopyText { bounded, append } => symbolic.copy_text(site, arguments, bounded, append),
            Self::Search(search) => search.apply(symbolic, site, arguments),
            Self::Compare(compare) => return compare.apply(trace, site, arguments).map(|()| true),
            Self::Number(reader) => {
                // The snapshot may lie inside the first `scanf`, whose call was then never seen.
                symbolic.scanned = symbolic.scanned.or(stdin);
                return reader.apply(trace, site, arguments);
            }
            Self::Scan(from) => {
                from.offer_sample(symbolic, site, [first, second], stdin);
                return Ok(false);
            }
        }
        trace.call_natively().map(|_| true)
    }
}

impl Symbolic<'_> {
    /// Up to `most` bytes of memory, as far as they can be read, and through the first for which `is_last` holds.
    fn bytes_through(&mut self, address: u64, most: u64, is_last: impl Fn(u8) -> bool) -> Vec<u8> {
        // Aligned, so that no piece crosses into a page that cannot be read.
        const PIECE: u64 = 64;
        let (mut bytes, mut buffer, most) = (Vec::new(), [0; PIECE as usize], most.min(LONGEST_TEXT));
        while (bytes.len() as u64) < most {
            let at = address.wrapping_add(bytes.len() as u64);
            let piece = &mut buffer[..(PIECE - at % PIECE).min(most - bytes.len() as u64) as usize];
            if self.machine.read(GuestAddress(at), piece).is_err() {
                break;
            }
            let last = piece.iter().position(|&byte| is_last(byte));
            bytes.extend(&piece[..last.map_or(piece.len(), |last| last + 1)]);
            if last.is_some() {
                break;
            }
        }
        self.cost += 100 + bytes.len() as u64;
        bytes
    }

    fn bytes(&mut self, address: u64, most: u64) -> Vec<u8> {
        self.bytes_through(address, most, |_| false)
    }

    /// A string with its NUL.
    fn text(&mut self, address: u64, most: u64) -> Vec<u8> {
        self.bytes_through(address, most, |byte| byte == 0)
    }

    fn is_shadowed(&self, address: u64, bytes: &[u8]) -> bool {
        self.shadow.any(address, bytes.len() as u64)
    }

    /// The place in the case of the byte at an address, if it is an unchanged copy.
    fn place_at(&mut self, address: u64, byte: u8) -> Option<Place> {
        match self.shadow.get(address, byte)? {
            Source::Case(place) => Some(place),
            Source::Part(..) => {
                let expr = self.byte(address, byte);
                self.record.inputs.place_of(&self.record.arena, expr)
            }
        }
    }

    /// The place in the case where the text at an address starts, if it is an unchanged copy.
    fn place_of_text(&mut self, address: u64, text: &[u8]) -> Option<Place> {
        let mut bytes = text.iter().zip(0..);
        let place = bytes.find_map(|(&byte, at)| self.place_at(address + u64::from(at), byte)?.checked_sub(at))?;
        self.record.inputs.text_from(place).starts_with(text).then_some(place)
    }

    fn copy(&mut self, to: u64, from: u64, length: u64) {
        let cells = self.shadow.copy(to, from, length) as u64;
        self.cost += 2 * CELL_COST * cells;
        self.transfers += cells;
    }

    fn copy_text(&mut self, site: GuestAddress, [to, from, limit]: [Traced; 3], bounded: bool, append: bool) {
        [to, from].into_iter().chain(bounded.then_some(limit)).for_each(|argument| self.pin(site, argument));
        let limit = if bounded { limit.number } else { u64::MAX };
        let kept = if append { self.text(to.number, u64::MAX).len().saturating_sub(1) as u64 } else { 0 };
        let (to, text) = (to.number.wrapping_add(kept), self.text(from.number, limit));
        self.require_length(from.number, &text);
        self.shadow.clear(to, if bounded && !append { limit } else { text.len() as u64 + u64::from(bounded) });
        self.copy(to, from.number, text.len() as u64);
    }
}
