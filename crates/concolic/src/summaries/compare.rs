//! `memcmp`, `strcmp` and their kin. The result is an expression, so the caller's own branch on it is the decision,
//! and a whole keyword is solved in one step.

use probity_lift::Domain;
use probity_model::op::Binary;
use probity_model::{DecisionKind, GuestAddress, Outcome, gpr};
use probity_solver::Expr;

use crate::domain::{Symbolic, TERM_COST, Traced};
use crate::inputs::{Edit, Place};
use crate::record::Goal;
use crate::trace::Trace;

/// Bytes past this many are taken to stay as they are.
const MOST_BYTES: u64 = 256;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Compare {
    /// It stops at a NUL.
    pub text: bool,
    /// The third argument limits it.
    pub bounded: bool,
    pub any_case: bool,
}

impl Compare {
    pub fn apply(self, trace: &mut Trace, site: GuestAddress, arguments: [Traced; 3]) -> Result<(), Outcome> {
        let used = &arguments[..2 + usize::from(self.bounded)];
        used.iter().for_each(|&argument| trace.symbolic.pin(site, argument));
        let limit = used.get(2).map_or(MOST_BYTES, |limit| limit.number.min(MOST_BYTES));
        let order = self.order(&mut trace.symbolic, site, [arguments[0].number, arguments[1].number], limit);
        let result = trace.call_natively()?;
        if let Some((equal, less)) = order {
            let (arena, number) = (&mut trace.symbolic.record.arena, result as i32);
            let [below, zero, above] = [number.min(-1), 0, number.max(1)].map(|n| arena.constant(n as u64, 32));
            let unequal = arena.ite(less, below, above);
            let expr = arena.ite(equal, zero, unequal);
            // They differ if the locale folds other letters, or if the difference lies past the limit.
            if arena.value(expr) == result {
                trace.state.set_gpr(gpr::RAX, trace.symbolic.traced(expr, result));
            }
        }
        Ok(())
    }

    /// The conditions that the two are equal and that the first is less, if either depends on input.
    fn order(self, symbolic: &mut Symbolic, site: GuestAddress, starts: [u64; 2], limit: u64) -> Option<(Expr, Expr)> {
        let own = starts.map(|start| symbolic.bytes_through(start, limit, |byte| self.text && byte == 0));
        let shadowed = [0, 1].map(|side| symbolic.is_shadowed(starts[side], &own[side]));
        // A string from input may grow past its NUL to match the other.
        let length = match shadowed {
            [false, false] => return None,
            [true, true] => own[0].len().max(own[1].len()),
            [first, _] => own[usize::from(first)].len(),
        };
        let [left, right] = starts.map(|start| {
            let bytes = symbolic.bytes(start, length as u64);
            let exprs = symbolic.exprs(start, &bytes);
            if self.any_case { symbolic.in_lower_case(exprs) } else { exprs }
        });
        let equal = symbolic.all_equal(&left, &right);
        if self.text && shadowed[0] != shadowed[1] && symbolic.record.arena.as_constant(equal) == Some(0) {
            let side = usize::from(shadowed[1]);
            symbolic.offer_replacement(site, starts[side], &own[side], &own[1 - side]);
        }

        let arena = &mut symbolic.record.arena;
        let same = left.iter().zip(&right).take_while(|&(&a, &b)| arena.value(a) == arena.value(b)).count();
        let mut less = arena.constant(0, 1);
        for (&a, &b) in left.iter().zip(&right).take(same + 1).rev() {
            let (tied, lower) = (arena.binary(Binary::Equal, a, b), arena.binary(Binary::LessUnsigned, a, b));
            less = arena.ite(tied, less, lower);
            symbolic.cost += 2 * TERM_COST;
        }
        Some((equal, less))
    }
}

impl Symbolic<'_> {
    fn in_lower_case(&mut self, bytes: Vec<Expr>) -> Vec<Expr> {
        let arena = &mut self.record.arena;
        let table = arena.table(&std::array::from_fn::<_, 256, _>(|byte| (byte as u8).to_ascii_lowercase().into()));
        bytes.into_iter().map(|byte| arena.lookup(table, byte, 8)).collect()
    }

    /// A token that was cut out of the input has a fixed length, so only new text can make it equal another.
    fn offer_replacement(&mut self, site: GuestAddress, start: u64, token: &[u8], wanted: &[u8]) {
        let [token, wanted] = [token, wanted].map(|text| text.strip_suffix(&[0]).unwrap_or(text));
        if let Some(place) = self.place_of_text(start, token) {
            let edit = Edit { places: place..place + token.len() as Place, text: wanted.to_vec() };
            self.record.decide(site, DecisionKind::Summary { choice: 0 }, Goal::Rewrite([edit].into()));
        }
    }
}
