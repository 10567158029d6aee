//! Vector moves and integer arithmetic.

use iced_x86::Mnemonic::{self, *};
use probity_model::op::{Binary, mask};

use super::builder::{Builder, Val, ZERO};
use crate::flags::{Source, Written};
use crate::ir::{Op, Slot};
use crate::packed::Packed::{self, *};
use crate::scramble::Scramble;

/// The operations that treat all lanes alike, and the width of a lane.
fn lanewise(name: Mnemonic) -> Option<(Packed, u8)> {
    use Binary::{Add, And, Equal, LessSigned, LessUnsigned, Mul, Or, Sub, Xor};
    let op = match name {
        Pandn | Andnps | Andnpd => AndNot,
        Pand | Andps | Andpd => Each(And),
        Por | Orps | Orpd => Each(Or),
        Pxor | Xorps | Xorpd => Each(Xor),
        Paddb | Paddw | Paddd | Paddq => Each(Add),
        Psubb | Psubw | Psubd | Psubq => Each(Sub),
        Pmullw | Pmulld => Each(Mul),
        Pmulhw => Each(Binary::MulHighSigned),
        Pmulhuw => Each(Binary::MulHighUnsigned),
        Pcmpeqb | Pcmpeqw | Pcmpeqd | Pcmpeqq => Each(Equal),
        Pcmpgtb | Pcmpgtw | Pcmpgtd | Pcmpgtq => Each(LessSigned),
        Vpsllvd | Vpsllvq => Each(Binary::ShiftLeft),
        Vpsrlvd | Vpsrlvq => Each(Binary::ShiftRight),
        Vpsravd => Each(Binary::ShiftRightSigned),
        Pminub | Pminuw | Pminud => Min(LessUnsigned),
        Pminsb | Pminsw | Pminsd => Min(LessSigned),
        Pmaxub | Pmaxuw | Pmaxud => Max(LessUnsigned),
        Pmaxsb | Pmaxsw | Pmaxsd => Max(LessSigned),
        Paddusb | Paddusw => SaturateUnsigned(Add),
        Psubusb | Psubusw => SaturateUnsigned(Sub),
        Paddsb | Paddsw => SaturateSigned(Add),
        Psubsb | Psubsw => SaturateSigned(Sub),
        Pavgb | Pavgw => Average,
        Pabsb | Pabsw | Pabsd => Absolute,
        _ => return None,
    };
    let width = match name {
        // Logic is cut as its usual operands are, so that a lane's expression does not take in its neighbours.
        Pand | Pandn | Por | Pxor => 8,
        Paddb | Psubb | Pcmpeqb | Pcmpgtb | Pminub | Pminsb | Pmaxub | Pmaxsb | Paddusb | Psubusb | Paddsb | Psubsb
        | Pavgb | Pabsb => 8,
        Paddw | Psubw | Pcmpeqw | Pcmpgtw | Pminuw | Pminsw | Pmaxuw | Pmaxsw | Paddusw | Psubusw | Paddsw | Psubsw
        | Pavgw | Pabsw | Pmullw | Pmulhw | Pmulhuw => 16,
        Paddd | Psubd | Pcmpeqd | Pcmpgtd | Pminud | Pminsd | Pmaxud | Pmaxsd | Pabsd | Pmulld | Vpsllvd | Vpsrlvd
        | Vpsravd => 32,
        _ => 64,
    };
    Some((op, width))
}

/// Multiplying by this copies a number into every lane.
fn ones(width: u8) -> u64 {
    u64::MAX / mask(width)
}

impl Builder<'_> {
    pub(super) fn vector_move(&mut self, name: Mnemonic) -> Option<()> {
        let immediate = self.i.immediate8();
        match name {
            Movaps | Movapd | Movups | Movupd | Movdqa | Movdqu | Lddqu | Movntps | Movntpd | Movntdq | Movntdqa => {
                self.move_chunks(0);
            }
            Vextracti128 | Vextractf128 => self.move_chunks(2 * usize::from(immediate & 1)),
            Movd | Movss => self.move_scalar(name == Movss, 32),
            Movq | Movsd => self.move_scalar(name == Movsd, 64),
            Movlps | Movlpd | Movhps | Movhpd if self.is_memory(0) => {
                self.extract_lane(u8::from(matches!(name, Movhps | Movhpd)), 64);
            }
            Movlps | Movlpd => self.insert_lane(0, 64),
            Movhps | Movhpd | Movlhps => self.insert_lane(1, 64),
            Pinsrb => self.insert_lane(immediate, 8),
            Pinsrw => self.insert_lane(immediate, 16),
            Pinsrd => self.insert_lane(immediate, 32),
            Pinsrq => self.insert_lane(immediate, 64),
            Pextrb => self.extract_lane(immediate, 8),
            Pextrw => self.extract_lane(immediate, 16),
            Pextrd | Extractps => self.extract_lane(immediate, 32),
            Pextrq => self.extract_lane(immediate, 64),
            Pmovmskb => self.sign_mask(8),
            Movmskps => self.sign_mask(32),
            Movmskpd => self.sign_mask(64),
            _ => return None,
        }
        Some(())
    }

    /// Copies the source from chunk `first` on.
    fn move_chunks(&mut self, first: usize) {
        if self.is_memory(0) {
            self.store_vector(Slot::vector(self.i.op1_register().number(), first));
        } else if self.is_memory(1) {
            let to = Slot::vector(self.i.op0_register().number(), 0);
            self.load_vector(to, self.chunks());
            self.write_vector(|_, chunk| Val::In(to.plus(chunk as u8), 64));
        } else {
            let a = self.source();
            self.write_vector(|_, chunk| a[first + chunk]);
        }
    }

    fn move_scalar(&mut self, merges: bool, width: u8) {
        if !self.i.op0_register().is_vector_register() {
            self.extract_lane(0, width);
        } else if merges && !self.is_memory(1) {
            self.insert_lane(0, width);
        } else {
            let a = self.source();
            self.write_vector(|this, chunk| if chunk == 0 { this.lane(a, 0, width) } else { ZERO });
        }
    }

    fn insert_lane(&mut self, lane: u8, width: u8) {
        let [a, b] = self.sources();
        self.write_lane(a, b[0], lane, width);
    }

    fn extract_lane(&mut self, lane: u8, width: u8) {
        let a = self.source();
        let value = self.lane(a, lane, width);
        self.write(0, value);
    }

    fn sign_mask(&mut self, width: u8) {
        let (first, chunks) = (Slot::vector(self.i.op1_register().number(), 0), self.bytes(1) as u8 / 8);
        let bits = self.define(32, |to| Op::SignMask { to, first, chunks, width });
        self.write(0, bits);
    }

    pub(super) fn vector_arithmetic(&mut self, name: Mnemonic) -> Option<()> {
        use Binary::{Add, And, Mul, ShiftLeft, ShiftRight, ShiftRightSigned};
        match name {
            Psllw => self.shift_lanes(ShiftLeft, 16),
            Pslld => self.shift_lanes(ShiftLeft, 32),
            Psllq => self.shift_lanes(ShiftLeft, 64),
            Psrlw => self.shift_lanes(ShiftRight, 16),
            Psrld => self.shift_lanes(ShiftRight, 32),
            Psrlq => self.shift_lanes(ShiftRight, 64),
            Psraw => self.shift_lanes(ShiftRightSigned, 16),
            Psrad => self.shift_lanes(ShiftRightSigned, 32),
            Pmuludq | Pmuldq => self.chunkwise(|this, a, b| {
                let [a, b] =
                    [a, b].map(|x| if name == Pmuldq { this.sign_extend(x, 32, 64) } else { this.extract(x, 0, 32) });
                this.binary(Mul, a, b, 64)
            }),
            Pmaddwd => self.chunkwise(|this, a, b| {
                let [low, high] = [0, 32].map(|pair| {
                    let [first, second] = [pair, pair + 16].map(|low| {
                        let [a, b] = [a, b].map(|x| {
                            let word = this.extract(x, low, 16);
                            this.sign_extend(word, 16, 32)
                        });
                        this.binary(Mul, a, b, 32)
                    });
                    this.binary(Add, first, second, 32)
                });
                this.concat(high, low, 32)
            }),
            Psadbw => self.chunkwise(|this, a, b| {
                let distances = this.packed(Distance, a, b, 8);
                (0..8).fold(ZERO, |sum, lane| {
                    let distance = this.extract(distances, 8 * lane, 8);
                    this.binary(Add, distance, sum, 16)
                })
            }),
            Pclmulqdq => {
                let ([a, b], choice, at) = (self.sources(), usize::from(self.i.immediate8()), self.at);
                self.write_vector(|this, chunk| {
                    let (a, b) = (this.slot(a[chunk & 2 | choice & 1]), this.slot(b[chunk & 2 | choice >> 4 & 1]));
                    let op = Scramble::Carryless { high: chunk & 1 == 1 };
                    this.define(64, |to| Op::Scramble { to, op, a, b, width: 64, at })
                });
            }
            Pblendvb => self.blend_by_sign(8),
            Blendvps => self.blend_by_sign(32),
            Blendvpd => self.blend_by_sign(64),
            Ptest => {
                let ([a, b], mut common, mut outside) = (self.sources(), ZERO, ZERO);
                for chunk in 0..self.chunks() {
                    let (both, only) = (self.binary(And, a[chunk], b[chunk], 64), self.and_not(a[chunk], b[chunk], 64));
                    common = self.binary(Binary::Or, common, both, 64);
                    outside = self.binary(Binary::Or, outside, only, 64);
                }
                self.set_flags(Source::Zeros, Written::All, 64, [outside, ZERO, common]);
            }
            _ => match lanewise(name)? {
                (op @ Each(Binary::LessSigned), width) => self.chunkwise(|this, a, b| this.packed(op, b, a, width)),
                (Absolute, width) => self.chunkwise(|this, _, b| this.packed(Absolute, ZERO, b, width)),
                (op, width) => self.chunkwise(|this, a, b| this.packed(op, a, b, width)),
            },
        }
        Some(())
    }

    pub(super) fn chunkwise(&mut self, mut op: impl FnMut(&mut Self, Val, Val) -> Val) {
        let [a, b] = self.sources();
        self.write_vector(|this, chunk| op(this, a[chunk], b[chunk]));
    }

    fn shift_lanes(&mut self, op: Binary, width: u8) {
        let (a, count) = if self.has_immediate() {
            (self.source(), Val::Number(self.i.immediate8().into()))
        } else {
            let [a, b] = self.sources();
            (a, self.packed(Min(Binary::LessUnsigned), b[0], Val::Number(width.into()), 64))
        };
        let counts = self.binary_with(Binary::Mul, count, ones(width), 64);
        self.write_vector(|this, chunk| this.packed(Each(op), a[chunk], counts, width));
    }

    fn blend_by_sign(&mut self, width: u8) {
        let first = u32::from(self.is_avx());
        let (a, b) = (self.vector(first), self.vector(first + 1));
        let control = if self.is_avx() { self.i.op3_register().number() } else { 0 };
        self.write_vector(|this, chunk| {
            let chosen = this.packed(Each(Binary::LessSigned), Val::In(Slot::vector(control, chunk), 64), ZERO, width);
            let kept = this.packed(AndNot, chosen, a[chunk], width);
            let taken = this.packed(Each(Binary::And), chosen, b[chunk], width);
            this.packed(Each(Binary::Or), kept, taken, width)
        });
    }
}
