//! Fused multiply-add, which rounds once.
//!
//! No term has three operands, so the expression is a product and a sum, which round twice. Where that changes this
//! run's number, the expression makes an exception for it.

use probity_model::op::{Binary, from_float, mask, to_float};

use crate::compute::Compute;
use crate::{Domain, Value};

/// `a * b + c`, with the product or the addend negated.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fused {
    pub negates_product: bool,
    pub negates_addend: bool,
}

impl Fused {
    #[inline(never)]
    pub fn apply<D: Domain>(self, d: &mut D, operands @ [a, b, c]: [D::Value; 3], width: u8) -> D::Value {
        let exact = self.exact(operands.map(|operand| operand.concrete() & mask(width)), width);
        if operands.iter().all(|operand| operand.is_constant()) {
            return D::Value::constant(exact);
        }
        let mut product = d.binary(Binary::FloatMul, a, b, width);
        if self.negates_product {
            product = d.binary_with(Binary::FloatMul, product, from_float(-1.0, width), width);
        }
        let sum = d.binary(if self.negates_addend { Binary::FloatSub } else { Binary::FloatAdd }, product, c, width);
        if sum.concrete() == exact {
            return sum;
        }
        let is_this_run = d.binary_with(Binary::Equal, sum, sum.concrete(), width);
        d.ite(is_this_run, D::Value::constant(exact), sum, width)
    }

    fn exact(self, operands @ [a, b, c]: [u64; 3], width: u8) -> u64 {
        let (sign, quiet) = (1 << (width - 1), if width == 32 { 1 << 22 } else { 1 << 51 });
        // x86 gives the first NaN, and never negates it.
        if let Some(nan) = operands.into_iter().find(|&operand| to_float(operand, width).is_nan()) {
            return nan | quiet;
        }
        let signed = [a ^ (sign * u64::from(self.negates_product)), b, c ^ (sign * u64::from(self.negates_addend))];
        let result = if width == 32 {
            let [a, b, c] = signed.map(|bits| f32::from_bits(bits as u32));
            a.mul_add(b, c).to_bits().into()
        } else {
            let [a, b, c] = signed.map(f64::from_bits);
            a.mul_add(b, c).to_bits()
        };
        if to_float(result, width).is_nan() { from_float(f64::NEG_INFINITY, width) | quiet } else { result }
    }
}
