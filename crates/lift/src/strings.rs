//! `movs`, `stos`, `lods`, `cmps` and `scas`, alone or repeated.
//!
//! A repeated one does a bounded amount of work and then jumps to itself, so that fuel still measures time.

use iced_x86::ConditionCode;
use probity_model::op::Binary;
use probity_model::{GuestAddress, gpr};

use crate::compute::Compute;
use crate::flags::{Record, Source, Written};
use crate::{Domain, State, Value};

const ACCESSES_PER_RUN: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StringKind {
    Move,
    Store,
    Load,
    Compare,
    Scan,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct StringOp {
    pub kind: StringKind,
    /// The size of an element.
    pub bytes: u8,
    /// If repeated, the condition under which a comparison goes on.
    pub repeat: Option<ConditionCode>,
}

impl StringOp {
    /// Says whether the instruction is finished.
    #[inline(never)]
    pub fn run<D: Domain>(
        self,
        site: GuestAddress,
        next: GuestAddress,
        s: &mut State<D::Value>,
        d: &mut D,
    ) -> Result<bool, D::Stop> {
        let Some(go_on) = self.repeat else {
            return self.access(site, self.bytes, s, d).map(|()| true);
        };
        let mut count = d.pinned(site, s.gpr(gpr::RCX));
        for _ in 0..ACCESSES_PER_RUN {
            if count == 0 {
                break;
            }
            let per_word = 8 / self.bytes;
            let elements = if count >= per_word.into() && self.can_go_by_words(s) { per_word } else { 1 };
            self.access(site, elements * self.bytes, s, d)?;
            count -= u64::from(elements);
            s.set_gpr(gpr::RCX, D::Value::constant(count));
            if matches!(self.kind, StringKind::Compare | StringKind::Scan) && count > 0 {
                let condition = s.flags.condition(d, go_on);
                d.branch(site, condition, site, next);
                if condition.concrete() == 0 {
                    return Ok(true);
                }
            }
        }
        Ok(count == 0)
    }

    fn can_go_by_words<V: Value>(self, s: &State<V>) -> bool {
        let distance = s.gpr(gpr::RDI).concrete().wrapping_sub(s.gpr(gpr::RSI).concrete());
        !s.runs_backward() && (self.kind == StringKind::Store || self.kind == StringKind::Move && distance >= 8)
    }

    /// Handles `bytes` at once, and moves the pointers past them.
    fn access<D: Domain>(
        self,
        site: GuestAddress,
        bytes: u8,
        s: &mut State<D::Value>,
        d: &mut D,
    ) -> Result<(), D::Stop> {
        use StringKind::*;
        let (width, rax) = (8 * self.bytes, s.gpr(gpr::RAX));
        let has_source = matches!(self.kind, Move | Load | Compare);
        let value = match has_source {
            true => d.load(site, s.gpr(gpr::RSI), bytes)?,
            false => d.join(bytes / self.bytes, width, |_, _| rax),
        };
        match self.kind {
            Move | Store => d.store(site, s.gpr(gpr::RDI), bytes, value)?,
            Load => s.set_gpr(gpr::RAX, if width < 32 { d.insert(rax, value, 0, width) } else { value }),
            Compare | Scan => {
                let b = d.load(site, s.gpr(gpr::RDI), bytes)?;
                s.flags.set(Written::All, Record { source: Source::Sub, width, a: value, b, result: b });
            }
        }
        let step = if s.runs_backward() { Binary::Sub } else { Binary::Add };
        for (pointer, used) in [(gpr::RSI, has_source), (gpr::RDI, self.kind != Load)] {
            if used {
                s.set_gpr(pointer, d.binary_with(step, s.gpr(pointer), bytes.into(), 64));
            }
        }
        Ok(())
    }
}
