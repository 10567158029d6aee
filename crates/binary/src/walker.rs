//! Takes stacks by the million, as a heap check must.
//!
//! Nearly every frame is found by adding a constant to `rsp` or `rbp`. That rule is worked out once for each address,
//! which leaves a look-up and one or two loads for each frame.

use std::cell::OnceCell;
use std::sync::Arc;

use gimli::{CfaRule, Register, RegisterRule, UnwindContext};
use probity_model::{Cpu, GuestAddress, LoadedModule, ModuleAddress, gpr};
use rustc_hash::FxHashMap;

use crate::unwind::{RBP, RIP, RSP, Unwinder, has_frame_pointer};
use crate::{Backtrace, Binary};

/// How to get from a function to its caller. The return address lies just below the caller's `rsp`.
#[derive(Clone, Copy)]
struct Rule {
    /// Whether `size` is added to `rbp` rather than `rsp`, to give the caller's `rsp`.
    from_rbp: bool,
    size: i32,
    /// Where the caller's `rbp` lies from there; 0 if it is unchanged.
    saved_rbp: i16,
}

/// Walks the stacks of one running program, whose list of modules only grows.
#[derive(Default)]
pub struct Walker {
    /// By module index.
    files: Vec<OnceCell<Option<Arc<Binary>>>>,
    rules: FxHashMap<u64, Option<Rule>>,
}

impl Walker {
    /// Fills `stack` as far as plain frames lead, and gives its depth. Addresses are as in a [`Backtrace`].
    #[inline]
    pub fn walk(
        &mut self,
        cpu: &Cpu,
        modules: &[LoadedModule],
        word: impl Fn(u64) -> Option<u64>,
        stack: &mut [GuestAddress],
    ) -> usize {
        self.notice(modules);
        let mut frame = Some((cpu.rip, cpu.gpr[gpr::RSP], cpu.gpr[gpr::RBP]));
        for (depth, slot) in stack.iter_mut().enumerate() {
            let Some((place, rsp, rbp)) = frame else { return depth };
            *slot = GuestAddress(place);
            let rule = self.rules.get(&place).copied().unwrap_or_else(|| self.learn(place, modules));
            frame = rule.and_then(|rule| {
                let top = if rule.from_rbp { rbp } else { rsp }.wrapping_add_signed(rule.size.into());
                let rbp = if rule.saved_rbp == 0 { rbp } else { word(top.wrapping_add_signed(rule.saved_rbp.into()))? };
                (top > rsp).then_some((word(top.wrapping_sub(8))?.checked_sub(1)?, top, rbp))
            });
        }
        stack.len()
    }

    /// The whole stack, through signal handlers and unusual frames too. It is far slower than [`Self::walk`].
    pub fn unwind(
        &mut self,
        cpu: &Cpu,
        modules: &[LoadedModule],
        mut read: impl FnMut(GuestAddress, &mut [u8]) -> bool,
    ) -> Backtrace {
        self.notice(modules);
        Unwinder { locate: &|address| self.locate(address, modules), read: &mut read }.unwind(cpu)
    }

    /// A new module may lie where another was.
    #[inline]
    fn notice(&mut self, modules: &[LoadedModule]) {
        if self.files.len() != modules.len() {
            self.files.resize_with(modules.len(), OnceCell::new);
            self.rules.clear();
        }
    }

    fn locate(&self, address: u64, modules: &[LoadedModule]) -> Option<(&Binary, ModuleAddress)> {
        let (index, module) = LoadedModule::at(modules, GuestAddress(address))?;
        let binary = self.files[index].get_or_init(|| Binary::shared(&module.path).ok()).as_deref()?;
        Some((binary, module.to_module(GuestAddress(address))))
    }

    #[cold]
    fn learn(&mut self, place: u64, modules: &[LoadedModule]) -> Option<Rule> {
        let rule = self.locate(place, modules).and_then(|(binary, address)| rule_at(binary, address));
        self.rules.insert(place, rule);
        rule
    }
}

fn rule_at(binary: &Binary, address: ModuleAddress) -> Option<Rule> {
    let Some(entry) = binary.frame_entry(address) else {
        return has_frame_pointer(binary, address).then_some(Rule { from_rbp: true, size: 16, saved_rbp: -16 });
    };
    let (frames, mut context) = (binary.frames()?, UnwindContext::new());
    let description = frames.description(entry)?;
    let row = description.unwind_info_for_address(&frames.section, &frames.bases, &mut context, address.0).ok()?;
    let &CfaRule::RegisterAndOffset { register: Register(base), offset } = row.cfa() else { return None };
    let saved = |wanted: usize| {
        row.registers().find_map(|(register, rule)| match rule {
            RegisterRule::Offset(offset) if usize::from(register.0) == wanted => Some(*offset),
            _ => None,
        })
    };
    let (size, saved_rbp) = (offset.try_into().ok()?, saved(RBP).unwrap_or(0).try_into().ok()?);
    let is_plain = [RBP, RSP].contains(&base.into()) && saved(RIP) == Some(-8);
    is_plain.then_some(Rule { from_rbp: usize::from(base) == RBP, size, saved_rbp })
}
