//! The constructors of expressions, which rewrite toward a normal form.
//!
//! Constants go last and outermost. A constant shift becomes a product or an extract. Extensions, extracts and
//! concatenations cancel, and an equation with a constant is solved as far as its operations are one-to-one.

use crate::arena::{Arena, Expr, Kind, TableId};
use probity_model::op::Binary::{self, *};
use probity_model::op::Unary::{self, *};
use probity_model::op::{mask, signed};

/// The most rewrites that one constructor may cause. Past it, nodes are stored as they are.
const MOST_REWRITES: u32 = 200;

/// The inverse of an odd number, modulo 2^64.
pub(crate) fn inverse(odd: u64) -> u64 {
    (0..5).fold(odd, |guess, _| guess.wrapping_mul(2u64.wrapping_sub(odd.wrapping_mul(guess))))
}

impl Arena {
    /// An operation on one value, with a result of this width.
    pub fn unary(&mut self, op: Unary, a: Expr, width: u8) -> Expr {
        if matches!(op, ZeroExtend | SignExtend) && width == self.width(a) {
            return a;
        }
        self.build(Kind::Unary(op, a), width, |arena| arena.rewrite_unary(op, a, width))
    }

    /// An operation on two values of one width.
    pub fn binary(&mut self, op: Binary, a: Expr, b: Expr) -> Expr {
        debug_assert_eq!(self.width(a), self.width(b), "operands of {op:?}");
        let order = |expr| (self.as_constant(expr).is_some(), expr);
        let (a, b) = if op.commutes() && order(a) > order(b) { (b, a) } else { (a, b) };
        let width = if op.is_comparison() { 1 } else { self.width(a) };
        self.build(Kind::Binary(op, a, b), width, |arena| match arena.as_constant(b) {
            Some(constant) if op == Equal => arena.rewrite_equation(a, constant),
            Some(constant) => arena.rewrite_with_constant(op, a, constant).or_else(|| arena.rewrite_binary(op, a, b)),
            None => arena.rewrite_binary(op, a, b),
        })
    }

    /// [`Arena::binary`] with a constant second operand.
    pub fn with_constant(&mut self, op: Binary, a: Expr, constant: u64) -> Expr {
        let b = self.constant(constant, self.width(a));
        self.binary(op, a, b)
    }

    /// Each bit inverted; of a condition, its opposite.
    pub fn not(&mut self, a: Expr) -> Expr {
        self.unary(Not, a, self.width(a))
    }

    /// The value cut or zero-extended to a width.
    pub fn resize(&mut self, a: Expr, width: u8) -> Expr {
        if width < self.width(a) { self.extract(a, 0, width) } else { self.unary(ZeroExtend, a, width) }
    }

    /// `width` bits, from bit `low` up.
    pub fn extract(&mut self, a: Expr, low: u8, width: u8) -> Expr {
        debug_assert!(low + width <= self.width(a));
        if width == self.width(a) {
            return a;
        }
        self.build(Kind::Extract(a, low), width, |arena| arena.rewrite_extract(a, low, width))
    }

    /// Two values side by side, 64 bits at most.
    pub fn concat(&mut self, high: Expr, low: Expr) -> Expr {
        let width = self.width(high) + self.width(low);
        self.build(Kind::Concat(high, low), width, |arena| arena.rewrite_concat(high, low, width))
    }

    /// `a` if the condition holds, else `b`.
    pub fn ite(&mut self, condition: Expr, a: Expr, b: Expr) -> Expr {
        let width = self.width(a);
        self.build(Kind::Ite(condition, a, b), width, |arena| {
            Some(match (arena.kind(condition), arena.as_constant(a), arena.as_constant(b)) {
                _ if a == b => a,
                (Kind::Constant(holds), ..) => [b, a][holds as usize],
                (Kind::Unary(Not, opposite), ..) => arena.ite(opposite, b, a),
                (_, Some(1), Some(0)) => arena.resize(condition, width),
                (_, Some(ones), Some(0)) if ones == mask(width) => arena.unary(SignExtend, condition, width),
                _ => return None,
            })
        })
    }

    /// A table's entry, or zero past its end. The entries must fit the width.
    pub fn lookup(&mut self, table: TableId, index: Expr, width: u8) -> Expr {
        self.intern(Kind::Lookup(table, index), width)
    }

    fn build(&mut self, kind: Kind, width: u8, rewrite: impl FnOnce(&mut Self) -> Option<Expr>) -> Expr {
        let (under_way, done) = self.rewriting;
        let done = if under_way == 0 { 0 } else { done + 1 };
        if done > MOST_REWRITES || kind.operands().all(|operand| self.as_constant(operand).is_some()) {
            return self.intern(kind, width);
        }
        self.rewriting = (under_way + 1, done);
        let rewritten = rewrite(self);
        self.rewriting.0 = under_way;
        rewritten.unwrap_or_else(|| self.intern(kind, width))
    }

    /// The other operand and the constant, if the expression is this operation with a constant.
    pub fn split_constant(&self, op: Binary, expr: Expr) -> Option<(Expr, u64)> {
        match self.kind(expr) {
            Kind::Binary(found, a, b) if found == op => Some((a, self.as_constant(b)?)),
            _ => None,
        }
    }

    fn is_non_negative(&self, a: Expr) -> bool {
        self.bounds(a).most <= mask(self.width(a)) >> 1
    }

    fn rewrite_unary(&mut self, op: Unary, a: Expr, width: u8) -> Option<Expr> {
        Some(match (op, self.kind(a)) {
            (Not, Kind::Unary(Not, x)) | (Neg, Kind::Unary(Neg, x)) => x,
            (ZeroExtend | SignExtend, Kind::Unary(inner, x)) if inner == op => self.unary(op, x, width),
            (SignExtend, _) if self.is_non_negative(a) => self.unary(ZeroExtend, a, width),
            (ZeroExtend, Kind::Extract(x, 0)) if self.bounds(x).most <= mask(self.width(a)) => self.resize(x, width),
            _ => return None,
        })
    }

    fn rewrite_with_constant(&mut self, op: Binary, a: Expr, constant: u64) -> Option<Expr> {
        let (width, bits) = (self.width(a), self.bounds(a).bits);
        let all = mask(width);
        if let (Add | Mul | And | Or | Xor, Some((x, inner))) = (op, self.split_constant(op, a)) {
            return Some(self.with_constant(op, x, op.apply(inner, constant, width)));
        }
        Some(match (op, constant) {
            (Add | Sub | Or | Xor | ShiftLeft | ShiftRight | ShiftRightSigned, 0) => a,
            (Mul | DivUnsigned | DivSigned, 1) => a,
            (And, _) if bits & !constant == 0 => a,
            (Xor, _) if constant == all => self.not(a),
            (Or, _) if constant == all => self.constant(all, width),
            (Sub, _) => self.with_constant(Add, a, constant.wrapping_neg()),
            (ShiftLeft | ShiftRight, _) if constant >= width.into() => self.constant(0, width),
            (ShiftLeft, _) => self.with_constant(Mul, a, 1 << constant),
            (ShiftRight | ShiftRightSigned, _) => {
                let by = constant.min(u64::from(width) - 1) as u8;
                let kept = self.extract(a, by, width - by);
                self.unary(if op == ShiftRight { ZeroExtend } else { SignExtend }, kept, width)
            }
            (And, 1..) if (constant & constant.wrapping_add(1)) == 0 => {
                let kept = self.extract(a, 0, constant.trailing_ones() as u8);
                self.resize(kept, width)
            }
            (DivUnsigned, _) if constant.is_power_of_two() => {
                self.with_constant(ShiftRight, a, constant.trailing_zeros().into())
            }
            (RemUnsigned, _) if constant.is_power_of_two() => self.with_constant(And, a, constant - 1),
            (Mul, _) => {
                let (x, addend) = self.split_constant(Add, a)?;
                let product = self.with_constant(Mul, x, constant);
                self.with_constant(Add, product, addend.wrapping_mul(constant))
            }
            _ => return None,
        })
    }

    fn rewrite_binary(&mut self, op: Binary, a: Expr, b: Expr) -> Option<Expr> {
        let width = self.width(a);
        Some(match op {
            And | Or if a == b => a,
            Sub | Xor if a == b => self.constant(0, width),
            Equal | LessUnsigned | LessSigned if a == b => self.constant((op == Equal).into(), 1),
            Add | Sub if self.as_constant(b).is_none() => return self.rewrite_sum(op, a, b),
            LessSigned | DivSigned | RemSigned if self.is_non_negative(a) && self.is_non_negative(b) => match op {
                LessSigned => self.binary(LessUnsigned, a, b),
                DivSigned => self.binary(DivUnsigned, a, b),
                _ => self.binary(RemUnsigned, a, b),
            },
            Equal | LessUnsigned | LessSigned | And | Or | Xor => {
                let extension = if op == LessSigned { SignExtend } else { ZeroExtend };
                let (a, b) = self.narrow_both(extension, a, b)?;
                let narrow = self.binary(op, a, b);
                if op.is_comparison() { narrow } else { self.resize(narrow, width) }
            }
            _ => return None,
        })
    }

    /// Both operands at a smaller width, if each is an extension or a constant that fits.
    fn narrow_both(&mut self, extension: Unary, a: Expr, b: Expr) -> Option<(Expr, Expr)> {
        let inner = |expr| match self.kind(expr) {
            Kind::Unary(op, x) if op == extension => Some(self.width(x)),
            _ => None,
        };
        let (narrow, wide) = (inner(a).max(inner(b))?, self.width(a));
        let fits = |value: u64| extension.apply(value & mask(narrow), narrow, wide) == value;
        let narrows = |expr| inner(expr).is_some() || self.as_constant(expr).is_some_and(fits);
        (narrows(a) && narrows(b)).then(|| (self.extract(a, 0, narrow), self.extract(b, 0, narrow)))
    }

    fn rewrite_sum(&mut self, op: Binary, a: Expr, b: Expr) -> Option<Expr> {
        let [(x, left), (y, right)] = [a, b].map(|expr| self.split_constant(Add, expr).unwrap_or((expr, 0)));
        if (x, y) != (a, b) {
            let sum = self.binary(op, x, y);
            return Some(self.with_constant(Add, sum, op.apply(left, right, 64)));
        }
        let [(x, left), (y, right)] = [a, b].map(|expr| self.split_constant(Mul, expr).unwrap_or((expr, 1)));
        Some(match (op, self.kind(a)) {
            _ if x == y => self.with_constant(Mul, x, op.apply(left, right, 64)),
            (Sub, Kind::Binary(Add, x, y)) if x == b => y,
            (Sub, Kind::Binary(Add, x, y)) if y == b => x,
            _ => return None,
        })
    }

    fn rewrite_equation(&mut self, a: Expr, constant: u64) -> Option<Expr> {
        let width = self.width(a);
        let (x, value) = match self.kind(a) {
            _ if width == 1 => return Some(if constant == 1 { a } else { self.not(a) }),
            Kind::Unary(op @ (Not | Neg), x) => (x, op.apply(constant, width, width)),
            Kind::Unary(op @ (ZeroExtend | SignExtend), x) => {
                if op.apply(constant & mask(self.width(x)), self.width(x), width) != constant {
                    return Some(self.constant(0, 1));
                }
                (x, constant)
            }
            Kind::Unary(TrailingZeros, x) if constant < width.into() => {
                (self.extract(x, 0, constant as u8 + 1), 1 << constant)
            }
            Kind::Binary(op, x, y) => match (op, self.as_constant(y)) {
                (Add, Some(addend)) => (x, constant.wrapping_sub(addend)),
                (Xor, Some(key)) => (x, constant ^ key),
                (Mul, Some(factor)) if factor != 0 && constant.trailing_zeros() >= factor.trailing_zeros() => {
                    let zeros = factor.trailing_zeros();
                    let kept = self.extract(x, 0, width - zeros as u8);
                    (kept, (constant >> zeros).wrapping_mul(inverse(factor >> zeros)))
                }
                (Sub | Xor, None) if constant == 0 => return Some(self.binary(Equal, x, y)),
                (Or, None) if constant == 0 || self.bounds(x).bits & self.bounds(y).bits == 0 => {
                    let left = constant & self.bounds(x).bits;
                    return Some(self.both_equal((x, left), (y, constant & !left)));
                }
                _ => return None,
            },
            Kind::Concat(high, low) => {
                return Some(self.both_equal((high, constant >> self.width(low)), (low, constant)));
            }
            Kind::Ite(condition, x, y) => {
                let (to_known, known, other) = match self.as_constant(x) {
                    Some(known) => (condition, known, y),
                    None => (self.not(condition), self.as_constant(y)?, x),
                };
                let otherwise = self.with_constant(Equal, other, constant);
                let (op, first) = if known == constant { (Or, to_known) } else { (And, self.not(to_known)) };
                return Some(self.binary(op, first, otherwise));
            }
            _ => return None,
        };
        Some(self.with_constant(Equal, x, value))
    }

    fn both_equal(&mut self, first: (Expr, u64), second: (Expr, u64)) -> Expr {
        let [first, second] = [first, second].map(|(expr, value)| self.with_constant(Equal, expr, value));
        self.binary(And, first, second)
    }

    fn rewrite_extract(&mut self, a: Expr, low: u8, width: u8) -> Option<Expr> {
        let end = low + width;
        Some(match self.kind(a) {
            Kind::Extract(x, inner) => self.extract(x, inner + low, width),
            Kind::Concat(high, rest) => match self.width(rest) {
                split if end <= split => self.extract(rest, low, width),
                split if low >= split => self.extract(high, low - split, width),
                split => {
                    let (high, rest) = (self.extract(high, 0, end - split), self.extract(rest, low, split - low));
                    self.concat(high, rest)
                }
            },
            Kind::Unary(op @ (ZeroExtend | SignExtend), x) => match self.width(x) {
                split if end <= split => self.extract(x, low, width),
                split if low >= split && op == ZeroExtend => self.constant(0, width),
                split => {
                    let low = low.min(split - 1);
                    let kept = self.extract(x, low, split - low);
                    self.unary(op, kept, width)
                }
            },
            Kind::Binary(op @ (And | Or | Xor), x, y) => match self.as_constant(y) {
                Some(constant) => {
                    let x = self.extract(x, low, width);
                    self.with_constant(op, x, constant >> low)
                }
                None if op != And && self.bounds(x).bits >> low & mask(width) == 0 => self.extract(y, low, width),
                None if op != And && self.bounds(y).bits >> low & mask(width) == 0 => self.extract(x, low, width),
                None => return None,
            },
            Kind::Binary(op @ (Add | Mul), x, y) => match self.as_constant(y)? {
                constant if low == 0 => {
                    let x = self.extract(x, 0, width);
                    self.with_constant(op, x, constant)
                }
                factor if op == Mul && factor.is_power_of_two() && factor.trailing_zeros() <= low.into() => {
                    self.extract(x, low - factor.trailing_zeros() as u8, width)
                }
                _ => return None,
            },
            _ => return None,
        })
    }

    fn rewrite_concat(&mut self, high: Expr, low: Expr, width: u8) -> Option<Expr> {
        let low_width = self.width(low);
        Some(match (self.kind(high), self.kind(low)) {
            (Kind::Constant(0), _) => self.resize(low, width),
            (Kind::Unary(ZeroExtend, x), _) => {
                let joined = self.concat(x, low);
                self.resize(joined, width)
            }
            (Kind::Extract(x, at), _) if at >= low_width && self.extract(x, at - low_width, low_width) == low => {
                self.extract(x, at - low_width, width)
            }
            (Kind::Unary(SignExtend, sign), _) if self.width(sign) == 1 => {
                let is_sign = self.value(sign) == u64::from(signed(self.value(low), low_width) < 0)
                    && self.extract(low, low_width - 1, 1) == sign;
                is_sign.then(|| self.unary(SignExtend, low, width))?
            }
            _ => return None,
        })
    }
}
