//! The check with one call made to fail.
//!
//! Calls must have the numbers that they have without the check. There, `new` counts through the `malloc` that it calls.
//! Here it calls none, so it is counted by itself, unless it is the one to fail: then the real operator runs.

use probity_coverage::{Call, Fault};
use probity_engine::tool::{Guest, Tool};
use probity_model::gpr::{RAX, RSP};

use super::allocation::Allocator;
use super::heap::Family;
use super::library::Hook;
use super::{HeapCheck, Site};
use crate::fault::Injector;

#[derive(Default)]
pub struct Failing {
    pub injector: Injector,
    /// The operator that was left to run and fail.
    operator: Option<Family>,
    /// Where its `malloc` returns to. After a `new_handler`, it calls from there again.
    retry: Option<u64>,
}

impl HeapCheck {
    /// Sets the fault of the next run, which must start at the entry point. Code that was translated before the first
    /// call of this must be forgotten.
    pub fn inject(&mut self, fault: Option<Fault>) {
        let failing = self.failing.get_or_insert_default();
        failing.injector.aim(fault);
        (failing.operator, failing.retry) = (None, None);
    }

    pub(super) fn serve_failing(&mut self, failing: &mut Failing, tag: u64, guest: &mut dyn Guest) {
        if Injector::owns(tag) {
            return failing.injector.called(tag, guest);
        }
        let Site::Function(Hook::Allocator(allocator, way_out)) = self.sites[tag as usize] else {
            return self.serve(tag, guest);
        };
        let return_address = guest.word(guest.cpu().gpr[RSP]);
        match allocator {
            Allocator::New { family, .. } if failing.injector.fails_next(Call::Malloc) => {
                // `new[]` goes on to `new`.
                failing.operator.get_or_insert(family);
                return;
            }
            Allocator::C(_) if failing.operator.is_some() => failing.retry = failing.retry.or(return_address),
            _ => {}
        }
        self.serve(tag, guest);
        if guest.cpu().rip != way_out.0 {
            return;
        }
        if let Allocator::New { .. } = allocator {
            failing.injector.count(Call::Malloc);
        } else if let Some(family) = failing.operator.filter(|_| return_address == failing.retry)
            && let Some(id) = self.live_block(guest.cpu().gpr[RAX])
        {
            self.heap.block(id).family = family;
        }
    }
}
