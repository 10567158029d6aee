//! Logic gates and arithmetic circuits as clauses. Gates on constants fold, and equal gates are shared.

use rustc_hash::FxHashMap;

/// A SAT variable, negative if it is inverted.
pub(crate) type Literal = i32;

/// A number, least significant bit first.
pub(crate) type Bits = Vec<Literal>;

pub(crate) const TRUE: Literal = 1;
pub(crate) const FALSE: Literal = -1;

pub(crate) fn constant(value: u64, width: usize) -> Bits {
    (0..width).map(|bit| if bit < 64 && value >> bit & 1 == 1 { TRUE } else { FALSE }).collect()
}

pub(crate) fn inverted(a: &[Literal]) -> Bits {
    a.iter().map(|bit| -bit).collect()
}

pub(crate) fn extended(a: &[Literal], fill: Literal, width: usize) -> Bits {
    a.iter().copied().chain(std::iter::repeat(fill)).take(width).collect()
}

pub(crate) struct Gates {
    /// Each clause ends with 0.
    pub clauses: Vec<Literal>,
    last: Literal,
    known: FxHashMap<[Literal; 3], Literal>,
}

impl Gates {
    pub fn new() -> Self {
        Self { clauses: vec![TRUE, 0], last: TRUE, known: FxHashMap::default() }
    }

    pub fn fresh(&mut self) -> Literal {
        self.last += 1;
        self.last
    }

    pub fn require(&mut self, any: &[Literal]) {
        self.clauses.extend(any);
        self.clauses.push(0);
    }

    fn gate(&mut self, key: [Literal; 3], define: impl FnOnce(&mut Self, Literal)) -> Literal {
        if let Some(&output) = self.known.get(&key) {
            return output;
        }
        let output = self.fresh();
        self.known.insert(key, output);
        define(self, output);
        output
    }

    pub fn and(&mut self, a: Literal, b: Literal) -> Literal {
        match (a, b) {
            _ if a == FALSE || b == FALSE || a == -b => FALSE,
            (TRUE, other) | (other, TRUE) => other,
            _ if a == b => a,
            _ => self.gate([a.min(b), a.max(b), 0], |gates, out| {
                gates.clauses.extend([-out, a, 0, -out, b, 0, out, -a, -b, 0]);
            }),
        }
    }

    pub fn or(&mut self, a: Literal, b: Literal) -> Literal {
        -self.and(-a, -b)
    }

    pub fn xor(&mut self, a: Literal, b: Literal) -> Literal {
        let (low, high) = (a.abs().min(b.abs()), a.abs().max(b.abs()));
        self.select(low, -high, high) * a.signum() * b.signum()
    }

    /// `a` if the condition holds, else `b`.
    pub fn select(&mut self, condition: Literal, a: Literal, b: Literal) -> Literal {
        match (condition, a, b) {
            _ if a == b => a,
            (TRUE, ..) => a,
            (FALSE, ..) => b,
            _ if a == TRUE || a == condition => self.or(condition, b),
            _ if a == FALSE || a == -condition => self.and(-condition, b),
            (_, _, TRUE) => self.or(-condition, a),
            (_, _, FALSE) => self.and(condition, a),
            (c, ..) => self.gate([c, a, b], |gates, out| {
                gates.clauses.extend([-c, -a, out, 0, -c, a, -out, 0, c, -b, out, 0, c, b, -out, 0]);
            }),
        }
    }

    pub fn select_bits(&mut self, condition: Literal, a: &[Literal], b: &[Literal]) -> Bits {
        a.iter().zip(b).map(|(&a, &b)| self.select(condition, a, b)).collect()
    }

    /// The entry at `index`, or false past the end, as a balanced tree.
    pub fn lookup(&mut self, mut entries: Bits, index: &[Literal]) -> Literal {
        for &bit in index {
            let pick = |pair: &[Literal]| self.select(bit, *pair.get(1).unwrap_or(&FALSE), pair[0]);
            entries = entries.chunks(2).map(pick).collect();
        }
        *entries.first().unwrap_or(&FALSE)
    }

    pub fn equal(&mut self, a: &[Literal], b: &[Literal]) -> Literal {
        a.iter().zip(b).fold(TRUE, |so_far, (&a, &b)| {
            let differ = self.xor(a, b);
            self.and(so_far, -differ)
        })
    }

    pub fn less(&mut self, a: &[Literal], b: &[Literal]) -> Literal {
        a.iter().zip(b).fold(FALSE, |so_far, (&a, &b)| {
            let differ = self.xor(a, b);
            self.select(differ, b, so_far)
        })
    }

    pub fn add(&mut self, a: &[Literal], b: &[Literal], mut carry: Literal) -> Bits {
        let add_bit = |(&a, &b): (&Literal, &Literal)| {
            let differ = self.xor(a, b);
            let sum = self.xor(differ, carry);
            carry = self.select(differ, carry, if b.abs() == TRUE { b } else { a });
            sum
        };
        a.iter().zip(b).map(add_bit).collect()
    }

    pub fn negate_if(&mut self, condition: Literal, a: &[Literal]) -> Bits {
        let flipped: Bits = a.iter().map(|&bit| self.xor(bit, condition)).collect();
        self.add(&flipped, &constant(0, a.len()), condition)
    }

    pub fn multiply(&mut self, a: &[Literal], b: &[Literal]) -> Bits {
        let mut product = constant(0, a.len());
        for (shift, &bit) in b.iter().enumerate().filter(|&(_, &bit)| bit != FALSE) {
            let row: Bits = a[..a.len() - shift].iter().map(|&a| self.and(a, bit)).collect();
            let sum = self.add(&product[shift..], &row, FALSE);
            product[shift..].copy_from_slice(&sum);
        }
        product
    }

    /// The unsigned quotient and remainder, stated as `a = quotient * b + remainder`, which is smaller than a
    /// circuit that divides and lets the solver reason in both directions.
    pub fn divide(&mut self, a: &[Literal], b: &[Literal]) -> (Bits, Bits) {
        let used = |bits: &[Literal]| bits.iter().rposition(|&bit| bit != FALSE).map_or(0, |top| top + 1);
        let (width, wide) = (a.len(), (used(a) + used(b) + 1).max(a.len()));
        let [quotient, remainder] =
            [used(a), used(b)].map(|bits| extended(&(0..bits).map(|_| self.fresh()).collect::<Bits>(), FALSE, wide));
        let divisor = extended(b, FALSE, wide);
        let product = self.multiply(&quotient, &divisor);
        let sum = self.add(&product, &remainder, FALSE);
        let (exact, small) = (self.equal(&sum, &extended(a, FALSE, wide)), self.less(&remainder, &divisor));
        let by_zero = self.equal(b, &constant(0, width));
        self.require(&[by_zero, exact]);
        self.require(&[by_zero, small]);
        (self.select_bits(by_zero, &vec![TRUE; width], &quotient), self.select_bits(by_zero, a, &remainder))
    }

    pub fn shift_right(&mut self, a: &[Literal], count: &[Literal], fill: Literal) -> Bits {
        count.iter().enumerate().fold(a.to_vec(), |value, (stage, &bit)| {
            let shifted = extended(&value[(1usize << stage).min(a.len())..], fill, a.len());
            self.select_bits(bit, &shifted, &value)
        })
    }

    pub fn trailing_zeros(&mut self, a: &[Literal]) -> Bits {
        let from_top = a.iter().enumerate().rev();
        from_top.fold(constant(a.len() as u64, a.len()), |count, (at, &bit)| {
            self.select_bits(bit, &constant(at as u64, a.len()), &count)
        })
    }
}
