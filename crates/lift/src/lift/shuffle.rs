//! Vector instructions that rearrange lanes. Each is a rule that says where a lane of the result comes from.

use iced_x86::Mnemonic::{self, *};
use probity_model::op::Binary;

use super::builder::{Builder, Val, ZERO};
use super::operands::Vector;
use crate::ir::{Op, Slot};
use crate::packed::Packed;

/// Where a lane comes from: a lane of the first source or the second, or nowhere.
#[derive(Clone, Copy)]
enum Origin {
    A(usize),
    B(usize),
    Zero,
}
use Origin::{A, B, Zero};

/// A byte of a chunk, unless it is zero.
type Byte = Option<(Val, u8)>;

impl Builder<'_> {
    pub(super) fn shuffle(&mut self, name: Mnemonic) -> Option<()> {
        let immediate = usize::from(self.i.immediate8());
        let bit = |index: usize| immediate >> (index % 8) & 1;
        let pair = |index: usize| immediate >> (index % 4 * 2) & 3;
        match name {
            Punpcklbw => self.interleave(1, false),
            Punpcklwd => self.interleave(2, false),
            Punpckldq | Unpcklps => self.interleave(4, false),
            Punpcklqdq | Unpcklpd => self.interleave(8, false),
            Punpckhbw => self.interleave(1, true),
            Punpckhwd => self.interleave(2, true),
            Punpckhdq | Unpckhps => self.interleave(4, true),
            Punpckhqdq | Unpckhpd => self.interleave(8, true),
            Movhlps => self.permute(8, |lane| if lane == 0 { B(1) } else { A(1) }),
            Movddup => self.permute(8, |lane| B(lane & !1)),
            Movsldup => self.permute(4, |lane| B(lane & !1)),
            Movshdup => self.permute(4, |lane| B(lane | 1)),
            Pshufd | Vpermilps if self.has_immediate() => self.permute(4, |lane| B(lane & !3 | pair(lane))),
            Vpermilpd if self.has_immediate() => self.permute(8, |lane| B(lane & !1 | bit(lane))),
            Pshuflw | Pshufhw => self
                .permute(2, |lane| B(if (lane & 4 != 0) == (name == Pshufhw) { lane & !3 | pair(lane) } else { lane })),
            Shufps => self.permute(4, |lane| [A, B][lane / 2 % 2](lane & !3 | pair(lane))),
            Shufpd => self.permute(8, |lane| [A, B][lane % 2](lane & !1 | bit(lane))),
            Vpermq | Vpermpd => self.permute(8, |lane| B(pair(lane))),
            Vperm2i128 | Vperm2f128 => self.permute(16, |lane| match bit(4 * lane + 3) {
                0 => [A, B][bit(4 * lane + 1)](bit(4 * lane)),
                _ => Zero,
            }),
            Vinserti128 | Vinsertf128 => self.permute(16, |lane| if lane == bit(0) { B(0) } else { A(lane) }),
            Insertps => {
                let inserted = B(if self.is_memory(self.last_source()) { 0 } else { pair(3) });
                self.permute(4, |lane| match bit(lane) {
                    1 => Zero,
                    _ if lane == pair(2) => inserted,
                    _ => A(lane),
                });
            }
            Pblendw => self.permute(2, |lane| [A, B][bit(lane)](lane)),
            Vpblendd | Blendps => self.permute(4, |lane| [A, B][bit(lane)](lane)),
            Blendpd => self.permute(8, |lane| [A, B][bit(lane)](lane)),
            Pslldq => self.permute(1, |lane| if lane % 16 >= immediate { B(lane - immediate) } else { Zero }),
            Psrldq => self.permute(1, |lane| if lane % 16 + immediate < 16 { B(lane + immediate) } else { Zero }),
            Palignr => self.permute(1, |lane| match lane % 16 + immediate {
                0..16 => B(lane + immediate),
                16..32 => A(lane + immediate - 16),
                _ => Zero,
            }),
            Vpbroadcastb => self.permute(1, |_| B(0)),
            Vpbroadcastw => self.permute(2, |_| B(0)),
            Vpbroadcastd | Vbroadcastss => self.permute(4, |_| B(0)),
            Vpbroadcastq | Vbroadcastsd => self.permute(8, |_| B(0)),
            Vbroadcasti128 | Vbroadcastf128 => self.permute(16, |_| B(0)),
            Pmovzxbw | Pmovsxbw => self.widen(1, 2, name == Pmovsxbw),
            Pmovzxbd | Pmovsxbd => self.widen(1, 4, name == Pmovsxbd),
            Pmovzxbq | Pmovsxbq => self.widen(1, 8, name == Pmovsxbq),
            Pmovzxwd | Pmovsxwd => self.widen(2, 4, name == Pmovsxwd),
            Pmovzxwq | Pmovsxwq => self.widen(2, 8, name == Pmovsxwq),
            Pmovzxdq | Pmovsxdq => self.widen(4, 8, name == Pmovsxdq),
            Packuswb => self.narrow(Packed::NarrowUnsigned, 1),
            Packusdw => self.narrow(Packed::NarrowUnsigned, 2),
            Packsswb => self.narrow(Packed::NarrowSigned, 1),
            Packssdw => self.narrow(Packed::NarrowSigned, 2),
            Pshufb => {
                let [a, b] = self.sources();
                self.write_vector(|this, chunk| {
                    let [low, high, control] = [a[chunk & !1], a[chunk | 1], b[chunk]].map(|value| this.slot(value));
                    this.define(64, |to| Op::Shuffle { to, low, high, control })
                });
            }
            _ => return None,
        }
        Some(())
    }

    fn interleave(&mut self, bytes: usize, high: bool) {
        let lanes = 16 / bytes;
        let first = if high { lanes / 2 } else { 0 };
        self.permute(bytes, |lane| [A, B][lane % 2](lane - lane % lanes + first + lane % lanes / 2));
    }

    fn widen(&mut self, from: usize, to: usize, signed: bool) {
        // A signed lane goes to the top of its place, and an arithmetic shift brings it down.
        let (ratio, b) = (to / from, self.source());
        let place = if signed { ratio - 1 } else { 0 };
        let spread = self.arrange([b, b], from, |lane| if lane % ratio == place { B(lane / ratio) } else { Zero });
        let counts = Val::Number((0..8).step_by(to).map(|byte| (8 * (to - from) as u64) << (8 * byte)).sum());
        self.write_vector(|this, chunk| match signed {
            true => this.packed(Packed::Each(Binary::ShiftRightSigned), spread[chunk], counts, 8 * to as u8),
            false => spread[chunk],
        });
    }

    fn narrow(&mut self, clamp: Packed, bytes: usize) {
        let (mut sources, chunks, half) = (self.sources(), self.chunks(), 8 / bytes);
        for value in sources.iter_mut().flat_map(|source| &mut source[..chunks]) {
            *value = self.packed(clamp, *value, ZERO, 16 * bytes as u8);
        }
        let result =
            self.arrange(sources, bytes, |lane| [A, B][lane / half % 2](lane - lane % (2 * half) + lane % half * 2));
        self.write_vector(|_, chunk| result[chunk]);
    }

    /// Writes lanes of this many bytes by a rule. An instruction's only source is `B`.
    fn permute(&mut self, bytes: usize, rule: impl Fn(usize) -> Origin) {
        let sources = if self.last_source() == 0 { [self.source(); 2] } else { self.sources() };
        let result = self.arrange(sources, bytes, rule);
        self.write_vector(|_, chunk| result[chunk]);
    }

    fn arrange(&mut self, [a, b]: [Vector; 2], bytes: usize, rule: impl Fn(usize) -> Origin) -> Vector {
        let plan = |chunk: usize| -> [Byte; 8] {
            std::array::from_fn(|index| {
                let byte = 8 * chunk + index;
                let (source, lane) = match rule(byte / bytes) {
                    A(lane) => (a, lane),
                    B(lane) => (b, lane),
                    Zero => return None,
                };
                let from = lane * bytes + byte % bytes;
                Some((source[from / 8], from as u8 % 8))
            })
        };
        let mut result = [ZERO; 4];
        for chunk in 0..self.chunks() {
            result[chunk] = if chunk > 0 && plan(chunk) == plan(0) { result[0] } else { self.assemble(plan(chunk)) };
        }
        result
    }

    /// One chunk, by the cheapest operations that give these bytes.
    fn assemble(&mut self, bytes: [Byte; 8]) -> Val {
        if let Some((value, _)) = contiguous(&bytes) {
            return value;
        }
        if let (Some(low), Some(high)) = (contiguous(&bytes[..4]), contiguous(&bytes[4..])) {
            let [low, high] =
                [low, high].map(|(value, byte)| if byte == 0 { value } else { self.extract(value, 8 * byte, 32) });
            return self.concat(high, low, 32);
        }
        let (mut from, mut used) = ([Slot::ZERO; 4], 0);
        let indices = bytes.map(|byte| {
            let Some((value, index)) = byte else { return u8::MAX };
            let slot = self.slot(value);
            let position = from[..used].iter().position(|&known| known == slot).unwrap_or(used);
            (from[position], used) = (slot, used.max(position + 1));
            8 * position as u8 + index
        });
        self.define(64, |to| Op::Pick { to, from, indices })
    }
}

/// Where these bytes start, if they lie in a row in one chunk.
fn contiguous(bytes: &[Byte]) -> Option<(Val, u8)> {
    let follows = |(byte, step): (&Byte, u8)| *byte == bytes[0].map(|(value, first)| (value, first + step));
    bytes.iter().zip(0..).all(follows).then(|| bytes[0].unwrap_or((ZERO, 0)))
}
