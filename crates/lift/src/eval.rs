//! The evaluator.

use probity_model::GuestAddress;
use probity_model::op::{Binary, mask, signed};

use crate::compute::Compute;
use crate::flags::{Record, Source, Written};
use crate::ir::{Address, Block, End, Op, Slot};
use crate::{Division, Domain, Effects, State, Transfer, Value, packed};

/// MXCSR's control bits, and their usual value: round to nearest, exceptions masked, denormals kept.
const FLOAT_CONTROL: u32 = 0xffc0;
const DEFAULT_FLOAT_CONTROL: u32 = 0x1f80;

/// How a block ended. [`State::rip`] is then the next instruction.
#[derive(Clone, Copy, Debug)]
pub enum Exit<'a> {
    /// By a jump of any kind, or by running on.
    Jump,
    /// By a call, which returns to [`Block::end`].
    Call,
    /// By a return.
    Return,
    /// The next instruction has no semantics, and must run natively.
    Native(&'a Effects),
}

/// Why an instruction was not finished. [`State::rip`] is that instruction, and a native step of it does what the
/// program would: registers are as before it, though flags that the block overwrites unread may be older.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trap<S> {
    /// The divisor is zero, or the quotient does not fit.
    Division,
    /// A vector operand that must be aligned is not.
    Misaligned,
    /// Floating-point arithmetic under a mode other than the default. The program is not at fault.
    FloatMode,
    /// The domain refused an access. Part of a vector may have been stored.
    Stopped(S),
}

impl Block {
    /// Evaluates the block, which must be the one at [`State::rip`].
    #[inline]
    pub fn run<D: Domain>(&self, state: &mut State<D::Value>, d: &mut D) -> Result<Exit<'_>, Trap<D::Stop>> {
        for op in &self.ops {
            if let Err((at, trap)) = step(op, self.start, state, d) {
                state.rip = (self.start + at.into()).0;
                return Err(trap);
            }
        }
        let (site, next) = (self.last(), self.end());
        let branch = |d: &mut D, condition: D::Value, target: u64| {
            d.branch(site, condition, GuestAddress(target), next);
            (if condition.concrete() & 1 == 1 { target } else { next.0 }, Exit::Jump)
        };
        let (rip, exit) = match self.end {
            End::Jump(target) => (target, Exit::Jump),
            End::Call(target) => (target, Exit::Call),
            End::Branch(code, target) => {
                let condition = state.flags.condition(d, code);
                branch(d, condition, target)
            }
            End::BranchOn(condition, target) => branch(d, state[condition], target),
            End::Indirect(kind, target) => {
                d.indirect(site, kind, state[target]);
                let exit = match kind {
                    Transfer::Jump => Exit::Jump,
                    Transfer::Call => Exit::Call,
                    Transfer::Return => Exit::Return,
                };
                (state[target].concrete(), exit)
            }
            End::String(op) => {
                state.rip = site.0;
                let finished = op.run(site, next, state, d).map_err(Trap::Stopped)?;
                (if finished { next.0 } else { site.0 }, Exit::Jump)
            }
            End::Native(ref effects) => (next.0, Exit::Native(effects)),
        };
        state.rip = rip;
        Ok(exit)
    }
}

/// A trap, and the offset of its instruction.
type Failure<D> = (u8, Trap<<D as Domain>::Stop>);

#[inline(always)]
fn step<D: Domain>(op: &Op, start: GuestAddress, s: &mut State<D::Value>, d: &mut D) -> Result<(), Failure<D>> {
    let site = |at: u8| start + at.into();
    let stopped = |at: u8| move |stop| (at, Trap::Stopped(stop));
    let constant = D::Value::constant;
    match *op {
        Op::Constant { to, number } => s[to] = constant(number),
        Op::Move { to, a } => s[to] = s[a],
        Op::Unary { to, op, a, from, width } => s[to] = d.unary(op, s[a], from, width),
        Op::Binary { to, op, a, b, width } => s[to] = d.binary(op, s[a], s[b], width),
        Op::BinaryWith { to, op, a, width, number } => s[to] = d.binary(op, s[a], constant(number), width),
        Op::AddScaled { to, a, b, shift } => {
            let scaled = d.binary_with(Binary::ShiftLeft, s[b], shift.into(), 64);
            s[to] = d.binary(Binary::Add, s[a], scaled, 64);
        }
        Op::Extract { to, a, low, width } => s[to] = d.extract(s[a], low, width),
        Op::Concat { to, high, high_width, low, low_width } => s[to] = d.concat(s[high], high_width, s[low], low_width),
        Op::Insert { to, whole, part, low, width } => s[to] = d.insert(s[whole], s[part], low, width),
        Op::Ite { to, condition, then, otherwise, width } => s[to] = d.ite(s[condition], s[then], s[otherwise], width),
        Op::Packed { to, op, a, b, width } => s[to] = op.apply(d, s[a], s[b], width),
        Op::SignMask { to, first, chunks, width } => {
            s[to] = d.join(chunks, 64 / width, |d, chunk| packed::sign_mask(d, s[first.plus(chunk)], width));
        }
        Op::Pick { to, from, indices } => s[to] = packed::pick(d, from.map(|slot| s[slot]), indices),
        Op::Shuffle { to, low, high, control } => s[to] = packed::shuffle(d, s[low], s[high], s[control]),
        Op::Scramble { to, op, a, b, width, at } => s[to] = op.apply(d, site(at), s[a], s[b], width),
        Op::Fused { to, op, operands, width } => s[to] = op.apply(d, operands.map(|slot| s[slot]), width),
        Op::Load { to, address, bytes, at } => {
            let address = d.offset(s[address.base], address.displacement);
            s[to] = d.load(site(at), address, bytes).map_err(stopped(at))?;
        }
        Op::Store { value, address, bytes, at } => {
            let address = d.offset(s[address.base], address.displacement);
            d.store(site(at), address, bytes, s[value]).map_err(stopped(at))?;
        }
        Op::LoadVector { first, address, chunks, aligned, at } => {
            check_alignment::<D>(s, address, chunks, aligned, at)?;
            let mut loaded = [constant(0); 4];
            for (chunk, value) in (0..chunks).zip(&mut loaded) {
                let address = d.offset(s[address.base], address.displacement.wrapping_add(8 * i64::from(chunk)));
                *value = d.load(site(at), address, 8).map_err(stopped(at))?;
            }
            for (chunk, value) in (0..chunks).zip(loaded) {
                s[first.plus(chunk)] = value;
            }
        }
        Op::StoreVector { first, address, chunks, aligned, at } => {
            check_alignment::<D>(s, address, chunks, aligned, at)?;
            for chunk in 0..chunks {
                let address = d.offset(s[address.base], address.displacement.wrapping_add(8 * i64::from(chunk)));
                d.store(site(at), address, 8, s[first.plus(chunk)]).map_err(stopped(at))?;
            }
        }
        Op::ZeroUpperHalves => {
            for index in 0..16 {
                (s[Slot::vector(index, 2)], s[Slot::vector(index, 3)]) = (constant(0), constant(0));
            }
        }
        Op::SetFlags { source, written, width, a, b, result, unless_zero } => {
            if !unless_zero || s[b].concrete() != 0 {
                let record = Record { source, width, a: s[a], b: s[b], result: s[result] };
                s.flags.set(written, record);
            }
        }
        Op::CompareWith { a, width, number } => {
            let record = Record { source: Source::Sub, width, a: s[a], b: constant(number), result: constant(0) };
            s.flags.set(Written::All, record);
        }
        Op::Condition { to, code } => s[to] = condition(s, d, code),
        Op::Select { to, code, at } => {
            let condition = condition(s, d, code);
            s[to] = d.select(site(at), condition);
        }
        Op::Divide { first, signed, high, low, divisor, width, at } => {
            let division = Division { signed, width, high: Some(s[high]), low: s[low], divisor: s[divisor] };
            (s[first], s[first.plus(1)]) = divide(d, site(at), division).ok_or((at, Trap::Division))?;
        }
        Op::CheckFloatMode { at } => {
            if s.mxcsr & FLOAT_CONTROL != DEFAULT_FLOAT_CONTROL {
                return Err((at, Trap::FloatMode));
            }
        }
    }
    Ok(())
}

#[inline(never)]
fn condition<D: Domain>(s: &State<D::Value>, d: &mut D, code: iced_x86::ConditionCode) -> D::Value {
    s.flags.condition(d, code)
}

#[inline(always)]
fn check_alignment<D: Domain>(
    s: &State<D::Value>,
    address: Address,
    chunks: u8,
    aligned: bool,
    at: u8,
) -> Result<(), Failure<D>> {
    let address = s[address.base].concrete().wrapping_add_signed(address.displacement);
    if aligned && address & (8 * u64::from(chunks) - 1) != 0 { Err((at, Trap::Misaligned)) } else { Ok(()) }
}

/// The quotient and remainder, or `None` where the CPU traps.
#[inline(never)]
fn divide<D: Domain>(d: &mut D, site: GuestAddress, division: Division<D::Value>) -> Option<(D::Value, D::Value)> {
    let Division { signed: is_signed, width, high, low, divisor } = division;
    let number = |value: D::Value| match is_signed {
        true => i128::from(signed(value.concrete(), width)),
        false => i128::from(value.concrete() & mask(width)),
    };
    let high = high.filter(|&high| number(high) != number(low) >> width);
    d.division(site, Division { high, ..division });
    let (div, rem) = match is_signed {
        true => (Binary::DivSigned, Binary::RemSigned),
        false => (Binary::DivUnsigned, Binary::RemUnsigned),
    };
    let Some(high) = high else {
        let overflows = number(divisor) == -1 && number(low) == -1 << (width - 1);
        return (number(divisor) != 0 && !overflows)
            .then(|| (d.binary(div, low, divisor, width), d.binary(rem, low, divisor, width)));
    };
    let dividend = number(high) << width | i128::from(low.concrete() & mask(width));
    let quotient = match is_signed {
        true => dividend.checked_div(number(divisor))?,
        false => (dividend as u128).checked_div(number(divisor) as u128)? as i128,
    };
    if number(D::Value::constant(quotient as u64)) != quotient {
        return None;
    }
    if width == 64 {
        let [_, low, divisor] = [high, low, divisor].map(|operand| d.pinned(site, operand));
        let remainder = low.wrapping_sub((quotient as u64).wrapping_mul(divisor));
        return Some((D::Value::constant(quotient as u64), D::Value::constant(remainder)));
    }
    let (dividend, divisor) = (d.concat(high, width, low, width), d.widen(divisor, is_signed, width, 2 * width));
    let [quotient, remainder] = [div, rem].map(|op| {
        let wide = d.binary(op, dividend, divisor, 2 * width);
        d.extract(wide, 0, width)
    });
    Some((quotient, remainder))
}
