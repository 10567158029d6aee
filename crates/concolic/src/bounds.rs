//! Asks whether an access can leave its heap block, when its address, its length or the block's size depends on input.
//!
//! The aim is to land just outside, where the heap check is sure to see it and to name the right block.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use probity_lift::Value;
use probity_model::op::Binary;
use probity_model::{ContextId, DecisionKind, GuestAddress};
use rustc_hash::FxHashMap;

use crate::domain::{Symbolic, TERM_COST, Traced};

/// The heap check forbids at least this much on each side of a block.
const NEAR: u64 = 16;
/// An index into large elements cannot land that near.
const FAR: u64 = 1024;
/// A loop asks much the same each time round.
const MOST_AT_ONE_SITE: u8 = 3;

/// The blocks that the trace has seen made. One that is freed stays until another takes its place.
#[derive(Default)]
pub(crate) struct Blocks {
    /// Those from before the snapshot, in order.
    pub startup: Rc<[Range<GuestAddress>]>,
    sizes: BTreeMap<u64, Traced>,
    /// Holds all those whose size depends on input.
    varying: Option<Range<u64>>,
    asked: FxHashMap<(GuestAddress, Option<ContextId>), u8>,
}

impl Blocks {
    pub fn add(&mut self, start: u64, size: Traced) {
        let end = start.saturating_add(size.number.max(1));
        while let Some((&covered, _)) = self.sizes.range(start..end).next() {
            self.sizes.remove(&covered);
        }
        self.sizes.insert(start, size);
        if !size.is_constant() {
            let old = self.varying.take().unwrap_or(start..end);
            self.varying = Some(old.start.min(start)..old.end.max(end));
        }
    }

    fn find(&self, address: u64) -> Option<(u64, Traced)> {
        let startup = self.startup[..self.startup.partition_point(|block| block.start.0 <= address)].last();
        let startup = startup.map(|block| (block.start.0, Traced::constant(block.end.0 - block.start.0)));
        let own = self.sizes.range(..=address).next_back().map(|(&start, &size)| (start, size));
        own.into_iter().chain(startup).find(|(start, size)| address - start < size.number)
    }
}

impl Symbolic<'_> {
    /// Before an instruction's access, and before its address is pinned.
    #[inline(always)]
    pub fn bound_access(&mut self, site: GuestAddress, address: Traced, bytes: u8) {
        if !address.is_constant() || self.blocks.varying.as_ref().is_some_and(|range| range.contains(&address.number)) {
            self.bound(site, None, address, Traced::constant(bytes.into()));
        }
    }

    /// The same for a library function's, whose callers are told apart.
    pub fn bound_call(&mut self, site: GuestAddress, address: Traced, length: Traced) {
        if !address.is_constant() || !length.is_constant() || self.blocks.varying.is_some() {
            let context = self.record.calls.context();
            self.bound(site, context, address, length);
        }
    }

    /// `count` times `size`, as `calloc` has it.
    pub fn product(&mut self, count: Traced, size: Traced) -> Traced {
        let number = count.number.wrapping_mul(size.number);
        if count.is_constant() && size.is_constant() {
            return Traced::constant(number);
        }
        let (count, size) = (self.expr(count, 64), self.expr(size, 64));
        let product = self.record.arena.binary(Binary::Mul, count, size);
        self.traced(product, number)
    }

    #[inline(never)]
    fn bound(&mut self, site: GuestAddress, context: Option<ContextId>, address: Traced, length: Traced) {
        // An index that is already out of bounds still has its block as the base.
        let base = || Some(self.record.arena.split_constant(Binary::Add, address.expr?)?.1);
        let Some((start, size)) = self.blocks.find(address.number).or_else(|| self.blocks.find(base()?)) else {
            return;
        };
        if [address, length, size].into_iter().all(Traced::is_constant) {
            return;
        }
        let asked = self.blocks.asked.entry((site, context)).or_default();
        if *asked == MOST_AT_ONE_SITE {
            return;
        }
        *asked += 1;
        self.cost += 10 * TERM_COST;
        let [address, length, size] = [address, length, size].map(|value| self.expr(value, 64));
        let arena = &mut self.record.arena;
        let offset = arena.with_constant(Binary::Sub, address, start);
        let end = arena.binary(Binary::Add, offset, length);
        if arena.range(offset).1.saturating_add(arena.range(length).1) <= arena.range(size).0 {
            return;
        }
        let last = arena.with_constant(Binary::Sub, end, 1);
        let after = arena.binary(Binary::Sub, last, size);
        let before = arena.with_constant(Binary::Add, offset, NEAR);
        let aims = [(after, NEAR), (before, NEAR), (after, FAR)];
        let aims = aims.map(|(distance, most)| arena.with_constant(Binary::LessUnsigned, distance, most));
        self.record.decide_each(site, DecisionKind::Bounds, aims.map(|aim| self.record.aim(aim)).into());
    }
}
