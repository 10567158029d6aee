//! SSE and AVX floating point, as operations on bit patterns.

use iced_x86::Mnemonic::{self, *};
use probity_model::op::{Binary, Unary};

use super::builder::{Builder, Val, ZERO};
use crate::flags::{Source, Written};
use crate::fused::Fused;
use crate::ir::Op;
use crate::packed::Packed::{self, Each};

/// The scalar fused multiply-adds: the operands that are `a`, `b` and `c`, and a row for singles and one for doubles.
/// Each row has the plain form, then those that negate the addend, the product, and both.
const FUSED: [([usize; 3], [[Mnemonic; 4]; 2]); 3] = [
    (
        [0, 2, 1],
        [
            [Vfmadd132ss, Vfmsub132ss, Vfnmadd132ss, Vfnmsub132ss],
            [Vfmadd132sd, Vfmsub132sd, Vfnmadd132sd, Vfnmsub132sd],
        ],
    ),
    (
        [1, 0, 2],
        [
            [Vfmadd213ss, Vfmsub213ss, Vfnmadd213ss, Vfnmsub213ss],
            [Vfmadd213sd, Vfmsub213sd, Vfnmadd213sd, Vfnmsub213sd],
        ],
    ),
    (
        [1, 2, 0],
        [
            [Vfmadd231ss, Vfmsub231ss, Vfnmadd231ss, Vfnmsub231ss],
            [Vfmadd231sd, Vfmsub231sd, Vfnmadd231sd, Vfnmsub231sd],
        ],
    ),
];

impl Builder<'_> {
    pub(super) fn float(&mut self, name: Mnemonic) -> Option<()> {
        let (scalar, width) = match name {
            Addss | Subss | Mulss | Divss | Minss | Maxss | Cmpss | Comiss | Ucomiss => (true, 32),
            Addsd | Subsd | Mulsd | Divsd | Minsd | Maxsd | Cmpsd | Comisd | Ucomisd => (true, 64),
            Addps | Subps | Mulps | Divps | Minps | Maxps | Cmpps => (false, 32),
            Addpd | Subpd | Mulpd | Divpd | Minpd | Maxpd | Cmppd => (false, 64),
            _ => return None,
        };
        self.emit(Op::CheckFloatMode { at: self.at });
        let op = |this: &mut Self, a, b| {
            let op = match name {
                Addss | Addsd | Addps | Addpd => Each(Binary::FloatAdd),
                Subss | Subsd | Subps | Subpd => Each(Binary::FloatSub),
                Mulss | Mulsd | Mulps | Mulpd => Each(Binary::FloatMul),
                Divss | Divsd | Divps | Divpd => Each(Binary::FloatDiv),
                Minss | Minsd | Minps | Minpd => Packed::Min(Binary::FloatLess),
                Maxss | Maxsd | Maxps | Maxpd => Packed::Max(Binary::FloatLess),
                _ => return this.compare_floats(a, b, width),
            };
            match op {
                Each(op) if scalar => this.binary(op, a, b, width),
                _ => this.packed(op, a, b, width),
            }
        };
        if !scalar {
            self.chunkwise(op);
            return Some(());
        }
        let [a, b] = self.sources();
        if matches!(name, Comiss | Comisd | Ucomiss | Ucomisd) {
            self.set_flags(Source::FloatCompare, Written::All, width, [a[0], b[0], ZERO]);
        } else {
            let result = op(self, a[0], b[0]);
            self.write_lane(a, result, 0, width);
        }
        Some(())
    }

    /// Bits 0 and 1 of the predicate choose a relation, bit 2 negates it, and bit 3 inverts the answer for NaNs.
    fn compare_floats(&mut self, a: Val, b: Val, width: u8) -> Val {
        use Binary::{FloatEqual, FloatLess, FloatUnordered};
        let predicate = self.i.immediate8() & if self.is_avx() { 15 } else { 7 };
        // The relations exclude each other.
        let relations = [
            (FloatEqual, matches!(predicate & 3, 0 | 2)),
            (FloatLess, matches!(predicate & 3, 1 | 2)),
            (FloatUnordered, (predicate & 3 == 3) != (predicate & 8 != 0)),
        ];
        let any = relations.into_iter().filter(|relation| relation.1).fold(ZERO, |any, (op, _)| {
            let holds = self.packed(Each(op), a, b, width);
            self.binary(Binary::Or, any, holds, 64)
        });
        if predicate & 4 == 0 { any } else { self.unary(Unary::Not, any, 64) }
    }

    pub(super) fn fused(&mut self, name: Mnemonic) -> Option<()> {
        let (order, form) = FUSED
            .iter()
            .find_map(|(order, rows)| Some((order, rows.as_flattened().iter().position(|&known| known == name)?)))?;
        let op = Fused { negates_addend: form & 1 != 0, negates_product: form & 2 != 0 };
        let width = if form < 4 { 32 } else { 64 };
        self.emit(Op::CheckFloatMode { at: self.at });
        let vectors = [0, 1, 2].map(|operand| self.vector(operand));
        let operands = order.map(|operand| self.slot(vectors[operand][0]));
        let result = self.define(width, |to| Op::Fused { to, op, operands, width });
        self.write_lane(vectors[0], result, 0, width);
        Some(())
    }

    /// Conversions and square roots.
    pub(super) fn convert(&mut self, name: Mnemonic) -> Option<()> {
        use Unary::{FloatSqrt, FloatToFloat, FloatToInt, IntToFloat};
        let (op, from, to, scalar) = match name {
            Sqrtss => (FloatSqrt, 32, 32, true),
            Sqrtsd => (FloatSqrt, 64, 64, true),
            Cvtss2sd => (FloatToFloat, 32, 64, true),
            Cvtsd2ss => (FloatToFloat, 64, 32, true),
            Cvtsi2ss => (IntToFloat, self.width(self.last_source()), 32, true),
            Cvtsi2sd => (IntToFloat, self.width(self.last_source()), 64, true),
            Cvttss2si => (FloatToInt, 32, self.width(0), true),
            Cvttsd2si => (FloatToInt, 64, self.width(0), true),
            Sqrtps => (FloatSqrt, 32, 32, false),
            Sqrtpd => (FloatSqrt, 64, 64, false),
            Cvtps2pd => (FloatToFloat, 32, 64, false),
            Cvtpd2ps => (FloatToFloat, 64, 32, false),
            Cvtdq2ps => (IntToFloat, 32, 32, false),
            Cvtdq2pd => (IntToFloat, 32, 64, false),
            Cvttps2dq => (FloatToInt, 32, 32, false),
            Cvttpd2dq => (FloatToInt, 64, 32, false),
            _ => return None,
        };
        self.emit(Op::CheckFloatMode { at: self.at });
        let b = self.source();
        if scalar {
            let result = self.convert_with(op, b[0], from, to);
            if op == FloatToInt {
                self.write(0, result);
            } else {
                let a = self.vector(self.last_source() - 1);
                self.write_lane(a, result, 0, to);
            }
            return Some(());
        }
        let source_bits = 8 * self.bytes(1);
        let lane = |this: &mut Self, index: usize| match index * usize::from(from) {
            bit if bit >= source_bits => ZERO,
            bit => {
                let value = this.extract(b[bit / 64], (bit % 64) as u8, from);
                this.convert_with(op, value, from, to)
            }
        };
        self.write_vector(|this, chunk| {
            if to == 64 {
                return lane(this, chunk);
            }
            let (low, high) = (lane(this, 2 * chunk), lane(this, 2 * chunk + 1));
            this.concat(high, low, 32)
        });
        Some(())
    }
}
